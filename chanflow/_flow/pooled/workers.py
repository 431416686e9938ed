"""What a stage's worker does with one job."""

from collections.abc import AsyncIterable, AsyncIterator, Callable
from contextlib import asynccontextmanager
from inspect import isawaitable
from types import CoroutineType
from typing import Any

from trio.lowlevel import checkpoint_if_cancelled

from ..._base.nothing import NOTHING
from ..._control.auto import Auto, bounds_of
from ..._workers.calls import Caller, open_caller, with_leading
from ..._workers.functions import SyncFunctionError
from ..._workers.pool import Seat
from ..._workers.tasks import Handler, TaskPool
from ..stages import Verb
from .expanding import ExpandingIntake, HoldingAdds
from .generators import Listing, listing_on_loop, stream_results
from .lanes import Job, Lanes, RateLine
from .results import Results
from .trips import Trips

_UNTIMED_CALLS = 16


class StagePool(TaskPool):
    abandons_jobs = True

    def __init__(self, results: Results) -> None:
        self._results = results
        self._stage = stage = results.stage
        self._intake = intake = results.intake
        self._shared = results.segment.shared
        call = stage.call
        super().__init__(stage.name, intake.take, self._shared.grace if call.resource else None)
        self.trips = Trips(intake, results.succeed_all)
        self._rate_lanes = Lanes()
        # An attempt that can be undone, or that runs in another process, yields nothing early.
        whole = bool(call.retry or call.timeout) or call.run_in not in (None, "thread")
        self._lists = stage.verb is Verb.FLAT_MAP and whole
        self._streams = stage.verb is Verb.FLAT_MAP and not whole
        self._chunked = bool(call.run_in) and not (call.timeout or call.rate or self._streams)
        if self._chunked:
            self._take = lambda: self.trips.take(self.size)
        self._busy_before = self._mean_busy = 0.0
        intake.on_ready = self._on_ready

    def resize(self, size: int) -> None:
        if self.size:
            self._mean_busy = self.mean_busy_time()
            self._busy_before = self.statistics().busy_time
        super().resize(size)
        self._set_window()

    def _set_window(self) -> None:
        # A pool that is held near a back end's limit has no spare workers to widen the window
        # with, so one slow call would stall it. It gets twice the room, up to its maximum's.
        for_workers = min(8 * self.size, 4 * bounds_of(self._stage.workers)[1])
        usual = max(self._results.segment.capacity, for_workers, self.trips.wanted_window)
        self._intake.window = self._stage.window or usual

    def _on_ready(self) -> None:
        self.notify()
        if self.trips.wanted_window:
            self._results.outbox.bell.ring()

    def mean_busy_time(self) -> float:
        return self._mean_busy + (self.statistics().busy_time - self._busy_before) / self.size

    def _may_retire(self) -> bool:
        # The others may all be generators that wait for a job that was set aside.
        return not (self._streams and self._intake.ready)

    def _bind(self, leading: tuple[Any, ...]) -> Callable[[Any], Any]:
        stage, intake = self._stage, self._intake
        fn = with_leading(stage.fn, leading)
        if self._results.holds_adds:
            return HoldingAdds(fn, stage.name, stage.max_pending)
        if isinstance(intake, ExpandingIntake):
            return lambda item: fn(item, intake.add)
        if self._lists:
            return Listing(fn) if stage.call.run_in else listing_on_loop(fn, self._shared)
        return fn

    @asynccontextmanager
    async def open_worker(self, seat: Seat) -> AsyncIterator[Handler]:
        async with open_caller(self._bind, self._stage.call, self, seat) as caller:
            if self._chunked:
                yield self._in_chunks(seat, caller)
            else:
                yield self._one_at_a_time(seat, caller)

    def _one_at_a_time(self, seat: Seat, caller: Caller) -> Handler:
        stage, intake, outbox = self._stage, self._intake, self._results.outbox
        call, must_await = caller.call, stage.must_await
        turn, now = self._turn, self.now
        stride = 1 if isinstance(stage.workers, Auto) else _UNTIMED_CALLS
        ready, numbered = intake.ready, intake.numbered
        in_order, entries = self._results.bare and stage.ordered, outbox.entries
        rate_key = None if self._streams or not stage.call.rate else stage.call.rate.key
        line = None if rate_key is None else RateLine(self._rate_lanes, rate_key, intake.put_back)
        if line is not None:
            caller.on_allowed = line.leave

        async def handle(job: Job) -> None:
            untimed = stride
            try:
                while True:
                    position, item = job
                    done = 1
                    try:
                        if (line and not line.enter(job)) or position > intake.last_wanted:
                            done = 0
                        else:
                            result = call(item)
                            if type(result) is CoroutineType or isawaitable(result):
                                result = await result
                            elif must_await and not self._is_async_stream(result):
                                raise SyncFunctionError(self.name)
                            if in_order:  # Outbox.put, inlined
                                entries[position] = result
                                if position == outbox.wanted:
                                    outbox.bell.ring()
                            elif self._streams and type(result) is not list:
                                await stream_results(self._results, job, result)
                            else:
                                self._results.succeed(job, result)
                    except Exception as error:
                        self._results.fail(job, error)
                    if line:
                        line.leave()
                    # Only a scaling policy needs each call's time. Otherwise one sum will do.
                    untimed -= 1
                    if untimed <= 0 or now() > turn.deadline:
                        if not self.finish(seat, done):
                            return
                        untimed = stride
                    job = numbered.popleft() if numbered and not ready else intake.take()
                    if job is NOTHING:
                        return
                    await checkpoint_if_cancelled()
            finally:
                caller.timeout.stand_down()

        return handle

    def _is_async_stream(self, result: object) -> bool:
        return self._streams and isinstance(result, AsyncIterable)

    def _in_chunks(self, seat: Seat, caller: Caller) -> Handler:
        async def handle(jobs: list[Job]) -> None:
            done, failure = await self.trips.make(jobs, caller, self.size)
            self._set_window()
            if failure is not None:
                job, first_error = failure
                done += 1
                try:
                    self._results.succeed(job, await caller.attempts(job[1], first_error))
                except Exception as error:
                    self._results.fail(job, error)
            self.finish(seat, done)

        return handle
