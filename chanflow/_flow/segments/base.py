"""What every segment does at its edges.

However a segment ends, it cancels everything upstream, closes its inlets, and closes or
fails its outlet. That alone takes a run down from any point.
"""

from abc import ABC, abstractmethod
from inspect import isawaitable
from typing import Any

import attrs
import trio

from ..._base.grace import Grace
from ..._base.turns import current_turn
from ..._chain.labelled import build_chain
from ..._chain.options import ChainOptions
from ..._chain.state import Chain
from ..._control.controller import Controller
from ..._workers.calls import not_an_ending
from ..failures import Failures, StageFailed, can_absorb, is_from_cleanup, leaves
from ..meters import Inlet, Meter, Outlet, Stopwatch
from ..stages import CallStage, Failure
from ..statistics import Progress


@attrs.define
class Shared:
    """What the segments of one run share."""

    controller: Controller
    failures: Failures = attrs.Factory(Failures)
    grace: Grace = attrs.Factory(Grace)


class Segment(ABC):
    outlet: Outlet

    def __init__(self, shared: Shared, capacity: int) -> None:
        self.shared = shared
        self.capacity = capacity
        self.meters: list[Meter] = []
        self.has_results = True
        self.ends_in_buffer = False
        self.now = now = current_turn().now
        self.starved = Stopwatch(now)
        self.blocked = Stopwatch(now)
        self.alive = Stopwatch(now)
        self._scope = trio.CancelScope()
        self._inputs: list[tuple[Segment, Inlet]] = []

    @property
    def name(self) -> str:
        return " + ".join(meter.name for meter in self.meters)

    def open_outlet(self, options: ChainOptions) -> Chain[Any]:
        chain = build_chain(options)
        self.outlet = Outlet(chain)
        self.outlet.blocked = self.blocked
        self.meters[-1].link = chain if self.has_results else None
        return chain

    def read_from(self, upstream: "Segment") -> Inlet:
        inlet = Inlet(upstream.outlet._chain)
        inlet.starved = self.starved
        self._inputs.append((upstream, inlet))
        return inlet

    @abstractmethod
    async def work(self) -> None: ...

    def refresh(self) -> None:
        """Bring the meters up to date."""
        for meter in self.meters:
            meter.starved = self.starved.seconds
            meter.blocked = self.blocked.seconds

    @property
    def unhindered(self) -> float:
        return max(0.0, self.alive.seconds - self.starved.seconds - self.blocked.seconds)

    def stop(self) -> None:  # noqa: B027
        """Take on no new work, and finish the rest."""

    def progress(self) -> Progress | None:
        return None

    def cancel(self) -> None:
        self._scope.cancel()
        self.cancel_upstream()

    def cancel_upstream(self) -> None:
        inputs, self._inputs = self._inputs, []
        for upstream, inlet in inputs:
            upstream.cancel()
            try:
                inlet.close()
                if inlet._chain.open_receivers:  # clones that user code left open
                    inlet._chain.discard_all("closed")
            except Exception as error:  # from a buffer's on_drop
                self.shared.failures.cleanup_errors.append(error)

    async def run(self) -> None:
        ending: BaseException | None = None
        try:
            with self._scope, self.alive:
                await self.work()
        except BaseException as escaped:
            ending, for_nursery = self._sort(escaped)
            if for_nursery is not None:
                raise for_nursery from for_nursery.__cause__
        finally:
            self.cancel_upstream()
            chain = self.outlet._chain
            if ending is None and self._scope.cancel_called:
                ending = RuntimeError("the run was cancelled")  # a buffer may pass it on
            if ending is not None and not chain.sealed:
                chain.failure = ending
            self.outlet.close()
            chain.seal()  # even if user code left clones open

    def _sort(self, escaped: BaseException) -> tuple[BaseException, BaseException | None]:
        """Return what the outlet fails with, and what must go on: Ctrl-C, a cancellation."""
        errors = list(leaves(escaped))
        failures = [error.error for error in errors if isinstance(error, StageFailed)]
        strays = [not_an_ending(error) for error in errors if isinstance(error, Exception)]
        for error in strays:
            error.add_note(f"while setting up or cleaning up stage {self.name!r}")
        self.shared.failures.cleanup_errors += strays
        rest = [error for error in errors if not isinstance(error, Exception | StageFailed)]
        rest.sort(key=lambda error: isinstance(error, trio.Cancelled))
        return [*failures, *strays, *rest][0], rest[0] if rest else None

    async def emit(self, items: list[Any]) -> None:
        """Send ``items``. This is no checkpoint if they all fit."""
        link = self.outlet._chain
        if len(link.buffer) + len(items) <= link.room:
            link.buffer.extend(items)
            return
        try:
            await (self.outlet.send(items[0]) if len(items) == 1 else self.outlet.send_many(items))
        except Exception as error:  # a buffer's policy, or its key function
            raise self.output_failed(error) from None

    def emit_at_once(self, item: Any) -> bool:
        """Send ``item`` if that takes no waiting, and runs no code of the user's."""
        link = self.outlet._chain
        if len(link.buffer) < link.room:
            link.buffer.append(item)
            return True
        if self.ends_in_buffer or link.refusing:
            return False
        return link.offer(item, None) is None

    def output_failed(self, error: Exception) -> StageFailed:
        name = self.outlet._chain.options.name or "buffer"
        return self.shared.failures.record(not_an_ending(error), name, None)

    def failed(self, meter: Meter, position: int | None, error: Exception) -> StageFailed:
        """Record a failure that ends the run, and stop the work upstream of it."""
        self.cancel_upstream()
        if is_from_cleanup(error):
            self.shared.failures.cleanup_errors.append(error)
        return self.shared.failures.record(not_an_ending(error), meter.name, position)

    def absorbs(self, stage: CallStage, error: Exception) -> bool:
        return stage.on_error is not None and can_absorb(error) and not is_from_cleanup(error)

    async def report(self, stage: CallStage, meter: Meter, item: Any, error: Exception) -> None:
        assert stage.on_error is not None
        failure = not_an_ending(error)
        assert isinstance(failure, Exception)
        try:
            result = stage.on_error(Failure(stage.name, item, failure))
            if isawaitable(result):
                await result
        except Exception as handler_error:
            handler_error.add_note("raised by on_error")
            raise self.failed(meter, None, handler_error) from None
