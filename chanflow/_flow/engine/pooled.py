"""A pooled stage's own task, which takes finished calls through the operator.

Workers never wait for the output. They file entries in the outbox, and the window, which
moves only when entries have left, is what holds them back.
"""

import math
from collections import deque
from typing import Any, cast

import attrs
import trio

from ..._base.cancelling import is_cancellation
from ..._base.contexts import open_bare_nursery
from ..._base.stopwatch import Stopwatch
from ..._base.turns import TURN_SECONDS
from ..._control.scaling import Load
from ..._workers.jobs.lanes import Job
from ..stages import OperatorStage
from ..statistics import StageStatistics
from ..tracking.tracker import Envelope
from .driver import Driver
from .links import Link
from .outlets import Asking
from .segment import Ended
from .shared import Shared
from .steps import Step
from .tracked_workers import TrackedPool
from .workers import StagePool


class PooledSegment(Driver):
    def __init__(self, shared: Shared, link: Link, stage: OperatorStage) -> None:
        super().__init__(shared, link.shape, [link], timed=False)
        self.name = stage.name
        self._link = link
        self._step = self.add(stage._replace(fn=None))  # the workers call it
        self._step.fn = self._apply
        self._tracked: TrackedPool | None = None
        if (brake := self._step.brake) is not None:
            self._tracked = TrackedPool(self, link, stage, shared.tracker, brake)
            self._step.fn = self._apply_tracked
        self._pool = pool = self._tracked or StagePool(self, link, stage)
        self._entries: deque[tuple[Job, Any]] = deque()  # those that the loop is going through
        self._position_applied = 0
        self._blocked = 0.0  # as of the last look
        self._alive = Stopwatch(self.now)
        if pool.resources is not None:
            shared.resources.append(pool.resources)
        if link.demand is not None:
            link.demand.adjust = lambda _: pool.can_start()

    async def work(self) -> None:
        pool, workers = self._pool, self._step.stage.options.workers
        pool.intake.limit = int(min(pool.intake.limit, self.items_needed()))
        async with open_bare_nursery() as nursery:
            pool.start(nursery)
            scaling = trio.CancelScope()
            if pool.throttle is not None:
                scaling = self.shared.steering.steer(pool, workers, self._load)
            try:
                with self._alive:
                    await super().work()
                if pool.resources is not None:  # clean-up after a `take` may yet fail the run
                    await self.shared.until(lambda: all(each.finished for each in self.upstream()))
                (pool.close if pool.intake.drained else pool.cancel)()
            except Ended as ended:
                self.end(ended.error)  # now, as resources wait to hear what comes of it
                pool.cancel()
            except BaseException as error:
                if not is_cancellation(error):
                    self.shared.doom(error)
                pool.cancel()
                raise
            finally:
                scaling.cancel()
                pool.trips.close()

    async def feed(self) -> None:
        pool, intake, trips = self._pool, self._pool.intake, self._pool.trips
        while True:
            if trips.wanted_window:
                intake.fill()  # a link holds too little for one trip
            if self.outlet.demand is not None:
                self._fit_window(self.outlet.demand)
            pool.dispatch()
            if intake.drained:  # last, since taking from the input may be what finds its end
                break
            if await self._pass_on():
                await self._end_stretch()
                intake.passed = pool.outbox.wanted
            elif self.strict_chains:
                await self._wait_a_while()
            else:
                await self.bell.wait()
                self.shared.turn.restart()
        assert intake.ending is not None
        if not isinstance(intake.ending, trio.EndOfChannel):
            raise Ended.upstream(intake.ending, self.origin)

    async def _wait_a_while(self) -> None:
        pool, intake = self._pool, self._pool.intake
        # A quick call that turns out slow must not keep the window narrow.
        is_narrowed = self.outlet.demand and pool.is_quick and intake.started > intake.passed
        seconds = TURN_SECONDS if is_narrowed else math.inf
        with trio.move_on_after(min(seconds, intake.seconds_to_rate() or math.inf)) as patience:
            await self.bell.wait()
        pool.is_quick &= not (is_narrowed and patience.cancelled_caught)
        self.shared.turn.restart()

    @property
    def is_slow(self) -> bool:
        return not self._pool.is_quick

    def _fit_window(self, demand: Asking) -> None:
        """Past a strict chain, quick calls wait for demand. Slow ones keep ahead of it."""
        pool, intake = self._pool, self._pool.intake
        if demand.is_open:
            pool.set_window()
        if pool.is_quick:
            intake.window = min(intake.window, demand.credit)
        elif self.outlet.blocked_seconds > self._blocked + TURN_SECONDS and pool.is_backed_up():
            intake.window = max(1, intake.started - intake.passed)
        else:
            intake.window = max(1, intake.window)
        self._blocked = self.outlet.blocked_seconds

    async def _pass_on(self) -> bool:
        """Take the next finished work through the operator, and say whether there was any."""
        pool = self._pool
        # Into a full output, small pieces keep the window moving and the workers even.
        most = max(self.outlet.room, 1 + self.shape.capacity // 8)
        if self.strict_chains:
            most = self.outlet.stride()
        streamed, entries, failure = pool.outbox.take(most)
        if not (streamed or entries or failure):
            return False
        if pool.bare and self._tracked is None:
            self._copy(entries)
        elif pool.bare and self._tracked is not None and not self.shared.tracker.is_stopping:
            self._copy(self._tracked.packed(entries))
        else:
            if pool.bare:
                first = pool.outbox.wanted - len(entries)
                entries = [((position, None), each) for position, each in enumerate(entries, first)]
            self._begin_stretch(self.origin)
            items = (job[1] for job, _ in entries)
            if self._tracked is not None:
                streamed = self._tracked.taken(streamed)
                items = (pool.intake.unfinished[job[0]] for job, _ in entries)
            await self._give(self._step, streamed)
            self._entries.extend(entries)
            await self._push(self.origin, items)
        if failure is not None:
            if not isinstance(failure.error, Exception):
                raise cast(Ended, failure.error)
            await self._report(self._step, failure.item, failure.error)
        return True

    def _apply(self, item: Any) -> Any:
        (self._position_applied, _), result = self._entries.popleft()
        self._pool.intake.unfinished.pop(self._position_applied, None)
        return self._step.operator.apply(item, result)

    def _apply_tracked(self, envelope: Envelope) -> Any:
        assert self._tracked is not None
        (self._position_applied, _), result = self._entries.popleft()
        del self._pool.intake.unfinished[self._position_applied]
        return self._step.operator.apply(envelope, self._tracked.passed(envelope, result))

    def _seconds_per_call(self, step: Step) -> float:
        assert self._tracked is not None
        return self._tracked.seconds_per_call()

    def _position(self, step: Step) -> int:
        return self._position_applied

    def measure_latency(self) -> None:
        self._pool.measure_latency()

    def stop(self) -> None:
        self._pool.stop()

    def interrupt(self) -> None:
        super().interrupt()
        self._pool.intake.limit = 0

    def cancel(self) -> None:
        super().cancel()
        self._pool.cancel()

    def satisfy(self) -> None:
        super().satisfy()
        if self._pool.resources is not None:
            self._pool.resources.succeed()

    def _load(self) -> Load:
        load, intake = self._link.load(), self._pool.intake
        return attrs.evolve(
            load,
            fill=max(load.fill, min(1.0, intake.pending / self._link.shape.capacity)),
            backlog=load.backlog + intake.pending,
            arrived=load.arrived + intake.added,
            blocked_time=self.outlet.blocked_seconds,
            emitted=intake.passed,
        )

    @property
    def pressure(self) -> float:  # type: ignore[override]
        hindered = self._pool.intake.starved.seconds + self.outlet.blocked_seconds
        return max(0.0, self._alive.seconds - hindered)

    def items_behind(self, results: float) -> float:
        unseen = self._received - self.origin.given - self._pool.failed
        return super().items_behind(results) + unseen

    @property
    def _received(self) -> int:
        return self._link.chain.delivered + self._pool.intake.added - self._pool.intake.skipped

    def surplus(self, over: bool) -> int:
        unfinished = self._link.shape.surplus(self._pool.intake.unfinished.values()) if over else 0
        return super().surplus(over) + self._pool.surplus + unfinished

    def statistics(self, over: bool) -> list[StageStatistics]:
        pool, intake = self._pool, self._pool.intake
        _, (step, entered, produced) = self.origin.count()
        received = self._received
        waits, calls = pool.histograms()
        figures = {
            "wait_times": waits,
            "call_times": calls,
            "failed": step.failed + pool.failed,
            "workers": pool.size,
            "busy": pool.mean_busy_time(),
            "paused": pool.is_paused and not over,
            "starved": intake.starved.seconds,
        }
        unseen = received - entered - pool.failed
        return [self._describe(step, received, produced, unseen, over, **figures)]
