"""What every segment does at its edges.

However a segment ends, it cancels everything upstream, leaves its input links, and closes or
fails its outlet. That alone takes a run down from any point. A failure travels down the links
behind the results that came before it, and is raised only if the consumer reads that far.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import trio
from trio.lowlevel import enable_ki_protection

from ..._base.bell import Bell
from ..._base.cancelling import is_from_cleanup
from ..._base.raising import add_note, leaves, raise_as_is
from ..._chain.state import Chain
from ..._workers.functions import is_items_own, not_an_ending
from ..stages import OperatorStage
from ..statistics import StageStatistics
from .links import Link, LinkEnd, Sender, cause_of
from .outlets import Outlet
from .shape import Shape
from .shared import Shared
from .steps import Step


class Ended(BaseException):
    """Ends a segment early, past the ``except Exception`` around users' code.

    Attributes:
        error: The failure, or None if an operator has given its last.
        step: This one and those after it still give up what they hold.
    """

    def __init__(self, error: BaseException | None, step: Step | None = None) -> None:
        self.error = error
        self.step = step

    @classmethod
    def upstream(cls, ending: Exception, step: Step | None = None) -> Ended:
        """Pass on the failure that a link ended with."""
        return cls(cause_of(ending), step)


class Segment(ABC):
    """One task's share of a run.

    Attributes:
        strict_chains: The chains upstream that it must not read ahead of.
        bell: Wakes it when there is demand, or finished work.
    """

    name: str
    outlet: Outlet
    pressure = 0.0  # the time for which it held the run up, if that is more than its busy time

    def __init__(self, shared: Shared, shape: Shape, inputs: Sequence[Link]) -> None:
        self.shared = shared
        self.shape = shape  # of its results
        self.now = shared.turn.now
        self.bell = Bell()
        self.cancelled = self.finished = False
        self.inlets: list[LinkEnd[Any]] = []
        self.strict_chains: tuple[Chain[Any], ...] = ()
        self._scope: trio.CancelScope | None = None
        for link in inputs:
            link.readers.append(self)
            self.inlets.append(LinkEnd(link))
            self.strict_chains += link.strict_chains

    @abstractmethod
    async def work(self) -> None: ...

    @abstractmethod
    def statistics(self, over: bool) -> list[StageStatistics]:
        """One for each of its stages. Nothing counts as abandoned until the run is ``over``."""

    @abstractmethod
    def items_behind(self, results: float) -> float:
        """How many of its input's items are not finished, if that many of its results aren't."""

    def surplus(self, over: bool) -> int:
        """The `Shape.surplus` of what it has lost."""
        return 0

    @property
    def is_slow(self) -> bool:
        """Whether its calls take longer than a turn."""
        return False

    def on_demand(self) -> None:
        self.bell.ring()

    @abstractmethod
    def may_end_early(self) -> bool: ...

    def items_needed(self) -> float:
        return math.inf

    def measure_latency(self) -> None:  # noqa: B027
        pass

    def stop(self) -> None:  # noqa: B027
        """Take on no new work, and finish the rest."""

    def interrupt(self) -> None:
        """Start nothing more. Unlike `cancel`, this is safe inside someone else's cancellation."""
        self.cancelled = True

    def cancel(self) -> None:
        self.interrupt()
        if self._scope is not None:
            self._scope.cancel()
        self.cancel_upstream()

    def cancel_upstream(self) -> None:
        for inlet in self.inlets:
            inlet._link.leave(inlet, self.shared)

    def upstream(self) -> Iterator[Sender]:
        for inlet in self.inlets:
            yield inlet._link.sender
            yield from inlet._link.sender.upstream()

    def satisfy(self) -> None:
        """A stage here or downstream has had enough, so the work up to it has gone well."""
        for inlet in self.inlets:
            inlet._link.sender.satisfy()

    async def run_cancellably(self, cue: trio.Event | None = None) -> None:
        with trio.CancelScope() as self._scope:
            if self.cancelled:
                self._scope.cancel()
            if cue is not None:
                with suppress(trio.Cancelled):  # it must still close its source and its outlet
                    await cue.wait()
            await self.run()

    @enable_ki_protection
    async def run(self) -> None:
        """Only Ctrl-C, a cancellation and their like are raised. The outlet gets any failure."""
        ending = None
        try:
            await self.work()
        except BaseException as escaped:
            ending, fatal = self._sort(escaped)
            if fatal is not None:
                raise_as_is(fatal)
        finally:
            self.finished = True
            self.end(ending)

    def end(self, failure: BaseException | None) -> None:
        if self.outlet.closed:
            return
        if self.cancelled:  # a buffer's Redirect may pass this on
            failure = RuntimeError("the run was cancelled") if failure is None else failure
        elif failure is not None and not self.outlet.may_end_early():
            self.shared.doom(None if isinstance(failure, trio.Cancelled) else failure)
        self.cancel_upstream()
        self.outlet.close(failure)

    def _sort(self, escaped: BaseException) -> tuple[BaseException | None, BaseException | None]:
        """Return what the outlet fails with, and what must be raised further."""
        failures, fatal = [], []
        for error in leaves(escaped):
            if isinstance(error, Ended):
                failures.append(error.error)
            elif isinstance(error, Exception):
                failures.append(error := self.blame(error))
                self.shared.fail(error)
            else:
                fatal.append(error)
        fatal.sort(key=lambda error: isinstance(error, trio.Cancelled))
        return [*failures, *fatal][0], fatal[0] if fatal else None

    def crash(self, error: BaseException) -> None:
        """End at once, and fail the run, with an error that belongs to no item."""
        (self.shared.fail if isinstance(error, Exception) else self.shared.doom)(error)
        self.end(error)
        self.cancel()

    def blame(self, error: BaseException) -> BaseException:
        failure = not_an_ending(error)
        add_note(failure, f"while setting up or cleaning up stage {self.name!r}")
        return failure

    def failed(
        self, name: str, position: int | None, error: Exception, step: Step | None = None
    ) -> Ended:
        """Record a failure that ends the segment, and stop the work upstream of it."""
        failure = not_an_ending(error)
        self.shared.record(failure, name, position)
        if is_from_cleanup(error):
            self.shared.fail(failure)
        elif not (self.cancelled or self._may_be_cut_off(step)):
            self.shared.doom(failure)
        self.cancel_upstream()
        return Ended(failure, step)

    def _may_be_cut_off(self, step: Step | None) -> bool:
        """Whether a ``take`` may have enough before a failure in ``step`` reaches it."""
        later = step.later() if step else ()
        return any(each.operator.can_end for each in later) or self.outlet.may_end_early()


def absorbs(stage: OperatorStage, error: Exception) -> bool:
    """Whether the stage's ``on_error`` takes ``error``."""
    return stage.options.on_error is not None and is_items_own(error) and not is_from_cleanup(error)
