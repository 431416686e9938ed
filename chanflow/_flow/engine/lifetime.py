"""One run of a plan: starting its segments, ending them, and what it has to report."""

from functools import partial
from typing import Self

import attrs
from trio.lowlevel import checkpoint_if_cancelled, enable_ki_protection

from ..._base.cancelling import is_cancellation
from ..._base.raising import raise_as_is
from ..._base.turns import require_trio
from ..plan import Plan
from ..stages import BufferStage, OperatorStage, WriteStage
from ..statistics import Outcome, Progress, RunStatistics, StageStatistics
from ..tracking.books import Books
from .exits import tracked_outlet
from .fork import Fork
from .inline import InlineSegment
from .links import Buffer
from .outlets import Collecting, Outlet
from .shared import Shared
from .wiring import Wiring


class Execution(Shared):
    """With no ``outlet``, the results go to a link that a `Run` will read."""

    def __init__(self, plan: Plan, outlet: Outlet | None = None, *, timed: bool = True) -> None:
        super().__init__(_books_for(plan) if plan.is_tracked else None, timed=timed)
        _claim(plan)
        if outlet is not None and self.books is not None:
            outlet = tracked_outlet(outlet, self.books.tracker)
        self.outcome: Outcome = "running"
        self._stopped = False
        self._raised: BaseException | None = None
        self._began = self.turn.now()
        self._ended: float | None = None
        wiring = Wiring(self)
        self._in_caller = None if outlet is None else wiring.to_outlet(plan, outlet)
        self.outlet = wiring.to_consumer(plan) if outlet is None else outlet
        self.segments, self._sources, self._cues = wiring.segments, wiring.sources, wiring.cues

    async def __aenter__(self) -> Self:
        needs_tasks = len(self.segments) > 1 or self.may_linger or self.outlet.is_awaited
        return await super().__aenter__() if needs_tasks or self.books else self

    def start_segments(self) -> None:
        if self.books is not None:
            self.books.start(self)
        for segment in self.segments:
            if segment is not self._in_caller:
                work = partial(segment.run_cancellably, self._cues.get(segment))
                self.start(work, f"chanflow stage {segment.name}")
        for outlet in (segment.outlet for segment in self.segments):
            if isinstance(outlet, Buffer) and outlet.stage.pace is not None:
                self.steering.pace(outlet.chain, outlet.stage.pace)  # which may raise

    @enable_ki_protection
    async def run_to_the_end(self) -> Self:
        """Run the last segment in the caller's task. If it is all there is, open no nursery."""
        last = self.segments[-1]
        async with self:
            try:
                self.start_segments()
                await (last.run_cancellably if self.has_nursery else last.run)()
                if last.cancelled or self.outlet.failure is None:
                    await checkpoint_if_cancelled()
            except BaseException as error:
                self.leave(error, has_read_all=True)
                last.cancel()
                raise
            if self.outlet.failure is not None:
                raise_as_is(self.hand_over(self.outlet.failure))
            self.finish()
        return self

    async def join(self) -> None:
        """Wait until every segment has ended. Raise any error from their clean-up."""
        await self.until(lambda: self.is_idle)
        await self.wind_up(went_well=False)
        if self.failure is not None and self.outcome != "failed":
            self.outcome = "failed"
            raise_as_is(self.hand_over(self.failure))

    async def wind_up(self, *, went_well: bool) -> None:
        if self.books is not None:
            if went_well and isinstance(self.outlet, Collecting):
                self.tracker.pass_the_end(results := self.outlet.pending)
                results[:] = [envelope[0] for envelope in results]
            await self.books.close(self)

    def stop(self) -> None:
        if not self.outlet.closed:
            require_trio()  # from another thread, it would fail half way
            self._stopped = True
            if self.books is not None:
                self.tracker.is_stopping = True
            for segment in self.segments:
                segment.stop()

    def finish(self) -> None:
        """The consumer has had every result."""
        self._conclude("stopped" if self._stopped else "exhausted")

    def hand_over(self, failure: BaseException) -> BaseException:
        """The consumer is getting ``failure``."""
        self._conclude("failed")
        self._raised = failure
        self.note_other_failures(failure)
        self.doom(failure)
        self.withdraw(failure)  # the consumer may catch it
        return failure

    def leave(self, error: BaseException | None, *, has_read_all: bool) -> None:
        """The consumer has gone before the end, with ``error`` if it has one."""
        if self.outcome != "running":
            return
        cancelled = error is not None and is_cancellation(error)
        is_cause = has_read_all or any(each.reader.has_senders for each, _ in self._sources)
        if cancelled and is_cause and self.failure is not None:
            # Others have felt the failure, so it may well be why the consumer is being cancelled.
            self.fail(self.hand_over(self.failure))
        else:
            self._conclude("cancelled")
            self.doom(None if cancelled else error)

    def on_helper_failed(self, error: BaseException) -> None:
        self.segments[-1].crash(error)

    def on_interrupted(self) -> None:
        for segment in self.segments:
            segment.interrupt()

    def on_cancelled(self) -> None:
        self.doom(None)
        for segment in self.segments:
            segment.cancel()

    def conclude(self, from_body: BaseException | None, from_tasks: list[BaseException]) -> None:
        self._ended = self.turn.now()
        if self._raised is not None:
            self.note_other_failures(self._raised)
        try:
            super().conclude(from_body, from_tasks)
        except Exception:
            self.outcome = "failed"
            raise

    def _conclude(self, outcome: Outcome) -> None:
        self.outcome = outcome if self.outcome == "running" else self.outcome

    def statistics(self) -> RunStatistics:
        over = self._ended is not None or (self.is_idle and self.outcome != "running")
        stages, pressures, surplus = list[StageStatistics](), [], 0
        for segment in self.segments:
            figures = segment.statistics(over)
            pressures += [(max(each.busy, segment.pressure), each.name) for each in figures]
            if isinstance(segment, InlineSegment) and segment.only_forwards:
                abandoned = stages[-1].abandoned + figures[0].abandoned
                figures = [
                    attrs.evolve(stages.pop(), emitted=figures[0].emitted, abandoned=abandoned)
                ]
            stages += figures
            surplus += segment.surplus(over) + segment.outlet.surplus
            if isinstance(segment.outlet, Buffer):
                stages.append(segment.outlet.statistics())
        pressures.append((self.outlet.blocked_seconds, "consumer"))
        pressure, bottleneck = max(pressures, key=lambda pair: pair[0])
        return RunStatistics(
            stages=tuple(stages),
            lost=surplus + sum(stage.dropped + stage.failed + stage.abandoned for stage in stages),
            bottleneck=bottleneck if pressure else None,
            outcome=self.outcome,
            elapsed=(self.turn.now() if self._ended is None else self._ended) - self._began,
            progress=self._progress(),
            skipped=0 if self.books is None else self.books.skipped,
        )

    def _progress(self) -> Progress | None:
        behind, parts = self._items_behind(), []
        for source, size in self._sources:
            finished = max(0, source.origin.given - round(behind[source]))
            told = None if size is None else Progress(finished, size, "items")
            parts.append(told or source.reader.progress(finished))
        known = [part for part in parts if part is not None]
        if len(known) < len(parts) or len({part.unit for part in known}) > 1:
            return None
        done, total = sum(part.done for part in known), sum(part.total for part in known)
        return Progress(done, total, known[0].unit)

    def _items_behind(self) -> dict[object, float]:
        """For each segment, how many of the items that it has taken are not finished."""
        behind: dict[object, float] = {}
        for segment in reversed(self.segments):
            if isinstance(fork := segment.outlet, Fork):
                behind[segment] = fork.together(behind[arm] for arm in fork.arms)
            behind[segment] = items = segment.items_behind(behind.get(segment, 0))
            taken = sum(inlet._chain.delivered for inlet in segment.inlets)
            for inlet in segment.inlets:
                behind[inlet._link.sender] = items * inlet._chain.delivered / (taken or 1)
        return behind


def _books_for(plan: Plan) -> Books:
    sources = sum(each.source.is_tracked for each in plan.with_inputs())
    return Books(sources, next(iter(plan.state_files), None))


def _claim(plan: Plan) -> None:
    """Refuse a plan that can't run, or can't run again."""
    plans = plan.with_inputs()
    writes = plan.is_tracked
    for each in plans:
        for stage in each.stages:
            if type(stage) is not OperatorStage:
                writes |= type(stage) is WriteStage
                if type(stage) is BufferStage:
                    stage.check_can_open()
    if writes:
        plan.check_files_differ()
    for each in plans:
        each.source.claim()
