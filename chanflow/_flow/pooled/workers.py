"""What a stage's worker does with one job."""

from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from inspect import isawaitable
from types import CoroutineType
from typing import Any

import attrs
from trio.lowlevel import checkpoint_if_cancelled

from ..._base.nothing import NOTHING
from ..._chain.opening import open_ends
from ..._chain.options import ChainOptions
from ..._chain.send import SendChain
from ..._workers.calls import Caller, open_caller, with_leading
from ..._workers.chunks import LostResult
from ..._workers.functions import SyncFunctionError
from ..._workers.pool import Seat
from ..._workers.tasks import Handler, TaskPool
from ..meters import Meter
from ..segments.base import Segment, Shared
from ..segments.closing import close_iterator, iterating
from ..segments.pumps import pump_in_thread
from ..stages import CallStage, Verb
from .expanding import ExpandingIntake, HoldingAdds
from .intake import Intake, Job, Lanes, RateLine
from .outbox import NO_RESULT, Absorbed, Outbox, Special, Stream
from .trips import Trips


class StagePool(TaskPool):
    abandons_jobs = True

    def __init__(
        self, segment: Segment, stage: CallStage, meter: Meter, intake: Intake, outbox: Outbox
    ) -> None:
        grace = segment.shared.grace if stage.call.resource else None
        super().__init__(stage.name, intake.take, grace)
        self._segment = segment
        self._stage = stage
        self._meter = meter
        self._intake = intake
        self._outbox = outbox
        self.trips = Trips(intake, self._succeed_all)
        self._rate_lanes = Lanes()
        call = stage.call
        # An attempt that can be undone, or that runs in another process, yields nothing early.
        whole = bool(call.retry or call.timeout) or call.run_in not in (None, "thread")
        self._lists = stage.verb is Verb.FLAT_MAP and whole
        self._streams = stage.verb is Verb.FLAT_MAP and not whole
        self._holds_adds = stage.verb is Verb.EXPAND and bool(call.retry or call.run_in)
        self._chunked = bool(call.run_in) and not (call.timeout or call.rate or self._streams)
        if self._chunked:
            self._take = lambda: self.trips.take(self.size)
        self._bare = stage.verb is Verb.MAP and stage.key is None
        self._busy_before = self._mean_busy = 0.0
        intake.on_ready = self._on_ready
        intake.on_end = outbox.bell.ring
        intake.on_bad_key = self._fail

    def resize(self, size: int) -> None:
        if self.size:
            self._mean_busy = self.mean_busy_time()
            self._busy_before = self.statistics().busy_time
        super().resize(size)
        self._set_window()

    def _set_window(self) -> None:
        usual = max(self._segment.capacity, 4 * self.size, self.trips.wanted_window)
        self._intake.window = self._stage.window or usual

    def _on_ready(self) -> None:
        self.notify()
        if self.trips.wanted_window:
            self._outbox.bell.ring()

    def mean_busy_time(self) -> float:
        return self._mean_busy + (self.statistics().busy_time - self._busy_before) / self.size

    def _may_retire(self) -> bool:
        # The others may all be generators that wait for a job that was set aside.
        return not (self._streams and self._intake.ready)

    def _bind(self, leading: tuple[Any, ...]) -> Callable[[Any], Any]:
        stage, intake = self._stage, self._intake
        fn = with_leading(stage.fn, leading)
        if self._holds_adds:
            return HoldingAdds(fn, stage.name, stage.max_pending)
        if isinstance(intake, ExpandingIntake):
            return lambda item: fn(item, intake.add)
        if self._lists:
            return _Listing(fn) if stage.call.run_in else _listing_on_loop(fn, self._segment.shared)
        return fn

    @asynccontextmanager
    async def open_worker(self, seat: Seat) -> AsyncIterator[Handler]:
        async with open_caller(self._bind, self._stage.call, self, seat) as caller:
            if self._chunked:
                yield self._in_chunks(seat, caller)
            else:
                yield self._one_at_a_time(seat, caller)

    def _one_at_a_time(self, seat: Seat, caller: Caller) -> Handler:
        stage, intake, outbox = self._stage, self._intake, self._outbox
        call, must_await = caller.call, stage.must_await
        ready, numbered = intake.ready, intake.numbered
        in_order, entries = self._bare and stage.ordered, outbox.entries
        rate_key = None if self._streams or not stage.call.rate else stage.call.rate.key
        line = None if rate_key is None else RateLine(self._rate_lanes, rate_key, intake)
        if line is not None:
            caller.on_allowed = line.leave

        async def handle(job: Job) -> None:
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
                                await self._stream(job, result)
                            else:
                                self._succeed(job, result)
                    except Exception as error:
                        self._fail(job, error)
                    if line:
                        line.leave()
                    if not self.finish(seat, done):
                        return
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
                    self._succeed(job, await caller.attempts(job[1], first_error))
                except Exception as error:
                    self._fail(job, error)
            self.finish(seat, done)

        return handle

    def _succeed_all(self, jobs: list[Job], results: list[Any]) -> None:
        put = self._outbox.put
        for job, result in zip(jobs, results, strict=True):
            if type(result) is LostResult:
                self._fail(job, result.error)
            elif self._bare:
                put(job[0], result)
            else:
                self._succeed(job, result)

    def _succeed(self, job: Job, result: Any) -> None:
        position, item = job
        verb = self._stage.verb
        try:
            if verb is Verb.FILTER:
                result = item if result else NO_RESULT
            elif verb is Verb.FOR_EACH:
                result = NO_RESULT
            elif verb is Verb.FLAT_MAP:
                result = Special(list(result))
            elif isinstance(self._intake, ExpandingIntake):
                result = self._finish_expanding(self._intake, result)
        except Exception as error:
            self._fail(job, error)
        else:
            self._outbox.put(position, result)
            self._intake.release(position)

    def _finish_expanding(self, intake: ExpandingIntake, result: Any) -> Any:
        if self._holds_adds:
            result, added = result
            for item in added:
                intake.add(item)
        if intake.overflow is not None:  # the function swallowed it
            raise intake.overflow
        return result

    def _fail(self, job: Job, error: Exception, stream: Stream | None = None) -> None:
        position, item = job
        intake = self._intake
        self._meter.failed += 1
        if self._segment.absorbs(self._stage, error):
            entry = Special(Absorbed(item, error))
            if stream is None:
                self._outbox.put(position, entry)
        else:
            intake.last_wanted = min(intake.last_wanted, position)
            failure = self._segment.failed(self._meter, position, error)
            entry = Special(failure)
            if stream is None:
                self._outbox.put_failure(position, failure, intake.started)
        if stream is not None:
            stream.last_entry = entry
        intake.release(position)

    async def _stream(self, job: Job, results: Any) -> None:
        """Pass a generator's results on as they come."""
        if not self._stage.ordered:
            await self._pour(results, self._segment.outlet)
            self._succeed(job, ())
            return
        tx, rx = open_ends(ChainOptions(self._segment.capacity))
        stream = Stream(rx)
        self._outbox.put(job[0], Special(stream))
        with tx:
            try:
                await self._pour(results, tx)
            except Exception as error:
                self._fail(job, error, stream)
            else:
                self._intake.release(job[0])

    async def _pour(self, results: Any, tx: SendChain[Any]) -> None:
        shared = self._segment.shared
        poured = 0

        def count() -> bool:
            nonlocal poured
            poured += 1
            return True

        async def send(result: Any) -> None:
            self._meter.produced += 1
            try:
                await tx.send(result)
            except Exception as error:
                raise self._segment.output_failed(error) from None

        if isinstance(results, AsyncIterable):
            async with iterating(results, shared) as async_iterator:
                async for result in async_iterator:
                    await send(result)
        elif self._stage.call.run_in:
            try:
                await pump_in_thread(results, tx, count, shared)
            finally:
                self._meter.produced += poured
        else:
            iterator = iter(results)
            try:
                for result in iterator:
                    await send(result)
            finally:
                close_iterator(iterator, shared)


@attrs.frozen
class _Listing:
    fn: Callable[[Any], Iterable[Any]]

    def __call__(self, item: Any) -> list[Any]:
        return list(self.fn(item))


def _listing_on_loop(fn: Callable[[Any], Any], shared: Shared) -> Callable[[Any], Any]:
    async def finish(results: Any) -> list[Any]:
        if isawaitable(results):
            results = await results
        if not isinstance(results, AsyncIterable):
            return list(results)
        async with iterating(results, shared) as iterator:
            return [result async for result in iterator]

    def call(item: Any) -> Any:
        results = fn(item)
        waits = isawaitable(results) or isinstance(results, AsyncIterable)
        return finish(results) if waits else list(results)

    return call
