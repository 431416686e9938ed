"""A running flow, as its consumer sees it."""

import sys
from collections.abc import AsyncGenerator, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any, cast

import trio
from trio.lowlevel import enable_ki_protection

from .._base.checks import check_count
from .._base.contexts import async_context
from .._base.signals import Draining
from .._base.variance import T_co
from .._chain.errors import SenderFailed
from .._control.decisions import Decision
from .engine.lifetime import Execution
from .engine.links import Link, LinkEnd
from .plan import Plan
from .statistics import Outcome, RunStatistics
from .tracking.tracker import Envelope


class Run(LinkEnd[T_co]):
    """A receive channel of a flow's results, made by `Flow.open`.

    Where a chain would raise `SenderFailed`, a run raises the failure itself.
    """

    __slots__ = ("_execution",)

    def __init__(self, execution: Execution) -> None:
        assert isinstance(execution.outlet, Link)
        super().__init__(execution.outlet)
        self._execution = execution
        self._yield_every *= 2  # its link may hold that much more, and is refilled in one pass

    def __repr__(self) -> str:
        names = " -> ".join(stage.name for stage in self.statistics().stages)
        return f"<Run of {names}: {self.outcome}>"

    @property
    def outcome(self) -> Outcome:
        """One of "running", "exhausted", "stopped", "cancelled" and "failed"."""
        return self._execution.outcome

    @property
    def decisions(self) -> tuple[Decision, ...]:
        """What the controller has lately done for ``workers=Auto(...)`` and ``pace=``."""
        return self._execution.steering.decisions

    def statistics(self) -> RunStatistics:
        """Describe the run and each stage. This also works after the block has ended."""
        return self._execution.statistics()

    def measure_latency(self) -> None:
        """From now on, keep the histograms in `StageStatistics`. ``observe`` calls it."""
        for segment in self._execution.segments:
            segment.measure_latency()

    async def wait(self) -> RunStatistics:
        """Discard the remaining results, and return the statistics once all work has ended.

        Raises:
            Exception: The run's failure, as `receive` would raise it.
        """
        with suppress(trio.EndOfChannel):
            while True:
                await self.receive_many(sys.maxsize)
        await self._execution.join()
        return self.statistics()

    @enable_ki_protection
    def stop(self) -> None:
        """Stop reading the source. All that was read is finished, and then the run ends.

        With ``ack`` or ``resume``, what no slow call has begun on is given back.
        """
        self._execution.stop()

    def close(self) -> None:
        """Cancel the work, as leaving the block does."""
        self._leave(None)

    @enable_ki_protection
    def _leave(self, error: BaseException | None) -> None:
        link, execution = self._link, self._execution
        has_read_all = not link.chain.held
        if has_read_all and link.closed and link.failure is None:
            execution.finish()
        execution.leave(error, has_read_all=has_read_all)
        link.leave(self, execution)

    def _closed_error(self) -> Exception:
        return trio.ClosedResourceError("the run is closed, as it is once its block has been left")

    def _wind_down(self) -> None:
        self.stop()

    def _explain(self, error: Exception) -> BaseException:
        if isinstance(error, trio.EndOfChannel):
            self._execution.finish()
            return error
        if self._closed:
            return error
        cause = error.__cause__
        is_failure = isinstance(error, SenderFailed) and isinstance(cause, Exception)
        return self._execution.hand_over(cause if is_failure and cause is not None else error)


class TrackedRun[T](Run[T]):
    """Its link holds envelopes. They pass the end when the task that took them comes back."""

    __slots__ = ("_in_hand", "_release")
    _has_envelopes = True

    def __init__(self, execution: Execution) -> None:
        super().__init__(execution)
        self._in_hand: dict[object, list[Envelope]] = {}
        self._release = execution.tracker.release

    def _come_back(self) -> None:
        if envelopes := self._in_hand.pop(_consumer(), None):
            self._execution.tracker.pass_the_end(envelopes)

    def _unpack(self, envelope: Any) -> T:
        self._in_hand[_consumer()] = [envelope]
        return cast(T, envelope[0])

    @enable_ki_protection
    async def receive(self) -> T:
        self._come_back()
        return self._unpack(await Run.receive(self))

    @enable_ki_protection
    async def __anext__(self) -> T:
        task, in_hand = _consumer(), self._in_hand  # `_come_back` and `_unpack`, inlined
        for envelope in in_hand.pop(task, ()):
            self._release(envelope[1])
        taken: Any = await Run.__anext__(self)
        in_hand[task] = [taken]
        item: T = taken[0]
        return item

    def _poll(self) -> T:
        self._come_back()
        return super()._poll()

    @enable_ki_protection
    def receive_nowait(self) -> T:
        return self._unpack(super().receive_nowait())

    @enable_ki_protection
    async def receive_many(self, max_items: int) -> list[T]:
        check_count("max_items", max_items)
        await self.receive()
        envelopes = self._in_hand[_consumer()]
        if not self._closed:
            self._chain.take_more(envelopes, max_items - 1)
        return list(map(itemgetter(0), envelopes))

    def _check_can_share(self, reader: str) -> None:
        raise ValueError(
            f"{reader} can't tell when it has finished with the items of a run that has ack or "
            "resume; add the stages to that run's own flow, or merge() the flows"
        )


def _consumer() -> object:
    try:
        return trio.lowlevel.current_task()
    except RuntimeError:  # `receive_nowait` needs no task
        return None


@async_context
async def open_run(plan: Plan, drain_on: Sequence[int]) -> AsyncGenerator[Run[Any]]:
    with Draining(drain_on) as draining:
        execution = Execution(plan)
        run: Run[Any] = (Run if execution.books is None else TrackedRun)(execution)
        async with execution:
            if drain_on:
                execution.start_helper(lambda: draining.watch(run.stop), name="chanflow signals")
            with run:
                execution.start_segments()
                yield run
