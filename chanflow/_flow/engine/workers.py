"""A stage's workers: they make its calls, and file what comes of them in the outbox."""

import math
from collections.abc import Awaitable, Callable
from functools import partial
from types import CoroutineType
from typing import Any

from trio.lowlevel import disable_ki_protection, enable_ki_protection

from ..._base.kinds import is_async, is_awaitable
from ..._base.mistakes import SyncFunctionError
from ..._base.nothing import NOTHING, do_nothing
from ..._base.raising import raise_as_is
from ..._chain.send import SendChain
from ..._control.auto import Auto, bounds_of
from ..._remote.calls import Listing
from ..._workers.blame import Record
from ..._workers.calls import Caller
from ..._workers.generators import gathering
from ..._workers.jobs.expanding import ExpandingIntake
from ..._workers.jobs.intake import Intake, Supply
from ..._workers.jobs.lanes import Job
from ..._workers.jobs.outbox import Outbox, Special, UnorderedOutbox
from ..._workers.jobs.sizes import Sizes
from ..._workers.jobs.trips import Trips
from ..._workers.latency import QUICK_SECONDS
from ..._workers.offload.chunks import Chunk, LostResult
from ..._workers.pool import Seat
from ..._workers.pumps import Pack, pour_into
from ..._workers.tasks import Handler, TaskPool
from ..operators.base import Gives
from ..operators.expand import Expand
from ..stages import OperatorStage
from .links import Link
from .segment import Segment, absorbs

_TIMED_TOGETHER = 16


class StagePool(TaskPool):
    """An entry in the outbox is ``(job, result)``, or if `bare`, just the result."""

    abandons_jobs = True
    files_in_bulk = True

    def __init__(self, segment: Segment, link: Link, stage: OperatorStage) -> None:
        self._segment = segment
        self._stage = stage
        options, call, operator = stage.options, stage.options.call, stage.operator
        self._link = link
        self._shape = shape = link.shape
        self._sizes = None
        if call.run_in not in (None, "thread"):
            self._sizes = Sizes()
            link.narrow(self._sizes.most_items)
        # An attempt that can be undone, or that runs in another process, yields nothing early.
        whole = bool(call.retry or call.timeout) or call.run_in not in (None, "thread")
        self._iterates = operator.gives is Gives.ITERATED
        self.streams = self._iterates and not whole
        self.bare = operator.gives_the_result and not shape.depth
        self.bare &= options.ordered or not shape.is_tracked  # the order tells whose result it is
        self._must_await = options.must_await
        self.failed = self.surplus = 0
        self.outbox = (Outbox if options.ordered else UnorderedOutbox)(segment.bell)
        rx, in_bulk = segment.inlets[0], not link.is_buffer
        supply = Supply(
            rx, in_bulk, shape.depth > 0, options.key, options.per_key, call, shape.is_tracked
        )
        self.intake = Intake(supply, self)
        is_auto = isinstance(options.workers, Auto)
        if isinstance(operator, Expand):
            self.files_in_bulk = False
            may_repeat = bool(call.retry or (is_auto and call.patience))
            self.intake = ExpandingIntake(
                supply, self, operator.unique, operator.max_pending, may_repeat
            )
        self.trips = Trips(self.intake, self._succeed_all, self.start_helper)
        self._chunked = bool(call.run_in) and not (call.timeout or call.rate or self.streams)
        take = (lambda: self.trips.take(self.size)) if self._chunked else self.intake.take
        assert stage.fn is not None
        super().__init__(
            stage.name, take, link.chain, stage.fn, call, segment.shared, is_auto=is_auto
        )
        self.resize(bounds_of(options.workers)[0])

    def resize(self, size: int) -> None:
        super().resize(size)
        self.set_window()

    def set_window(self) -> None:
        # A pool that is held near a back end's limit has no spare workers to widen the window
        # with, so one slow call would stall it. In order, it gets the room of its maximum.
        options, shape = self._stage.options, self._shape
        each = 4 if shape.scale == 1 else 2
        most = bounds_of(options.workers)[1]
        is_wide = options.ordered and self._sizes is None
        for_workers = each * (most if is_wide else min(2 * self.size, most))
        for_speed = max(shape.capacity, self.trips.wanted_window // shape.scale)
        if self._sizes is not None:
            for_speed = min(for_speed, self._sizes.most_items, self._sizes.most_results)
        self.intake.window = options.window or max(for_workers, for_speed)

    def _arrival_of(self, seat: Seat) -> float | None:
        """Most of ``expand``'s items never were in the queue."""
        return None if isinstance(self.intake, ExpandingIntake) else super()._arrival_of(seat)

    def new_record(self, seat: Seat) -> Record:
        # As if it had been overtaken already, so that it starts no pause.
        return Record(first_stamp=-1) if self.intake.has_failing_key(seat.position) else Record()

    def check_plain(self, result: object) -> None:
        if self._must_await and not (self.streams and is_async(result)):
            raise SyncFunctionError(self.name)

    def on_chunk_done(self, chunk: Chunk) -> None:
        super().on_chunk_done(chunk)
        if self._sizes is not None and self._sizes.learn(chunk.item_bytes, chunk.result_bytes):
            self._link.narrow(self._sizes.most_items)
            self._segment.outlet.narrow(self._sizes.most_results)
            self.set_window()
            self.outbox.bell.ring()

    def can_start(self) -> int:
        """How many more items could start at once."""
        intake = self.intake
        room = intake.window - (intake.started - intake.passed)
        return 1 if intake.lanes else min(room, (1 + len(self._idle)) * self.trips.size)

    def is_backed_up(self) -> bool:
        return self.outbox.wanted != self.intake.passed or self.outbox.has_finished_work()

    def on_ready(self) -> None:
        self.notify()
        has_ended = self.intake.ending is not None
        if has_ended or self.trips.wanted_window or self._segment.strict_chains:
            self.outbox.bell.ring()

    def on_rate_reached(self) -> None:
        self.outbox.bell.ring()

    def on_allowed(self, seat: Seat) -> None:
        self.intake.allow(seat.position)

    def on_crash(self, error: BaseException) -> None:
        self._segment.crash(self._segment.blame(error) if isinstance(error, Exception) else error)

    def _may_retire(self) -> bool:
        # The others may all be generators that wait for a job that was set aside.
        return not (self.streams and self.intake.ready)

    def wrap(self, fn: Callable[..., Any]) -> Callable[[Any], Any]:
        if isinstance(self.intake, ExpandingIntake):
            return self.intake.wrap(fn)
        if self._iterates and not self.streams:
            run_in, shared = self._stage.options.call.run_in, self._segment.shared
            fn = Listing(fn) if run_in else fn
            # What is async is left for the loop, which only a thread of ours can arrange.
            return gathering(fn, shared) if run_in in (None, "thread") else fn
        return fn

    def make_handler(self, seat: Seat, caller: Caller) -> Handler:
        if self._chunked:
            return lambda jobs: self._make_trip(seat, caller, jobs)
        return self._one_at_a_time(seat, caller)

    def _one_at_a_time(self, seat: Seat, caller: Caller) -> Handler:
        intake, outbox, options, turn = self.intake, self.outbox, self._stage.options, self._turn
        call, now, entries = caller.call, self.now, outbox.entries
        bypassed = self.throttle if call is caller.fn else None
        # A scaling policy and a link's demand need each slow call's own time.
        singly = isinstance(options.workers, Auto) or bool(self._segment.strict_chains)
        simply_filed = self.bare and options.ordered and not intake.lanes

        @disable_ki_protection
        async def handle(job: Job) -> None:
            calls, due = 0, turn.deadline
            began = seat.busy_since or 0.0
            while job is not NOTHING:
                seat.position = position = job[0]
                if position >= intake.limit:
                    intake.release(position)
                    break
                try:
                    if bypassed is not None and bypassed.is_engaged:
                        due = -math.inf  # this worker may have to retire
                        result = await caller.attempts(job[1])
                    else:
                        try:
                            result = call(job[1])
                            if type(result) is CoroutineType or is_awaitable(result):
                                result = await result
                            else:
                                self.check_plain(result)
                        except Exception as error:
                            if bypassed is None:
                                raise
                            result = await caller.attempts(job[1], error)
                    if simply_filed:  # `_succeed`, inlined
                        entries[position] = result
                        if position == outbox.wanted:
                            outbox.bell.ring()
                    elif self._iterates and type(result) is not list:
                        await self._stream(seat, job, result, caller)
                    else:
                        self._succeed(job, result)
                except Exception as error:
                    self.fail(job, error)
                calls += 1
                ended = now()
                if ended > due or calls == _TIMED_TOGETHER:  # a slow call outlasts any turn
                    is_slow = self.latency is not None and ended - began > QUICK_SECONDS
                    if is_slow or singly or calls == _TIMED_TOGETHER or ended > turn.deadline:
                        if not self.finish(seat, calls, ended - began if is_slow else 0.0):
                            return
                        calls = 0
                    due = turn.deadline
                began = ended
                job = intake.numbered.popleft() if intake.numbered else intake.take()
            self.finish(seat, calls)

        return handle

    async def _make_trip(self, seat: Seat, caller: Caller, jobs: list[Job]) -> None:
        seat.position = jobs[0][0]
        done, unfinished = await self.trips.make(jobs, caller, self.size)
        self.set_window()
        slow_last = self.trips.slow_last if unfinished is None else 0
        if unfinished is not None:
            job, attempts = unfinished[0], caller.attempts(unfinished[0][1], unfinished[1])
            del unfinished  # the error's traceback will hold this frame
            seat.position = job[0]
            done += 1
            try:
                self._succeed(job, await attempts)
            except Exception as error:
                self.fail(job, error)
        self.finish(seat, done, slow_last)

    @enable_ki_protection
    async def _stream(self, seat: Seat, job: Job, results: Any, caller: Caller) -> None:
        """Pass a generator's results on as they come. The operator is then left with none."""
        tx = self.outbox.open_stream(job[0], self._segment.shape.capacity)
        try:
            if self.throttle is None:
                await self._pour(job, results, caller, tx, do_nothing)
            else:
                await self._pour_throttled(seat, job, results, caller, tx)
        except Exception as error:
            self.fail(job, error)
        else:
            self._succeed(job, () if tx._chain.offered else [])  # see `FlatMap.is_spent`
        tx.close()

    def _pour(
        self,
        job: Job,
        results: Any,
        caller: Caller,
        tx: SendChain[Any],
        on_first: Callable[[], None],
    ) -> Awaitable[None]:
        shared = self._segment.shared
        return pour_into(tx, results, caller.offload, shared, on_first, self._packer(job))

    def _packer(self, job: Job) -> Pack | None:
        return None

    def stop(self) -> None:
        self.intake.stop()

    async def _pour_throttled(
        self, seat: Seat, job: Job, results: Any, caller: Caller, tx: SendChain[Any]
    ) -> None:
        """Until a generator has given a result, it is an attempt that can be made again."""
        throttle, record = self.throttle, self.new_record(seat)
        assert throttle is not None
        throttle.stop_holding()
        on_first = partial(throttle.stream, seat)
        while True:
            try:
                await self._pour(job, results, caller, tx, on_first)
            except Exception as error:
                if throttle.end_stream(seat):
                    raise_as_is(caller.give_up(error))
                results = await caller.attempts(job[1], error, record)
            else:
                throttle.end_stream(seat)
                return

    def _succeed_all(self, jobs: list[Job], results: list[Any]) -> None:
        if self.files_in_bulk and LostResult not in map(type, results):
            entries = results if self.bare else list(zip(jobs, results, strict=True))
            self.outbox.put_all(jobs, entries)
            for position, _ in jobs if self.intake.lanes else ():
                self.intake.release(position)
            return
        for job, result in zip(jobs, results, strict=True):
            try:
                if type(result) is LostResult:
                    raise result.error
                self._succeed(job, result)
            except Exception as error:
                self.fail(job, error)

    def _succeed(self, job: Job, result: Any) -> None:
        intake = self.intake
        if type(intake) is ExpandingIntake:
            result = intake.unwrap(result)
        self.outbox.put(job[0], result if self.bare else (job, result))
        if intake.lanes:
            intake.release(job[0])

    @enable_ki_protection
    def fail(self, job: Job, error: Exception) -> None:
        (position, item), intake = job, self.intake
        self.failed += 1
        item = intake.unfinished.pop(position, item)  # in its envelope, if it has one
        self.surplus += self._shape.surplus([item])
        if absorbs(self._stage, error):
            self.outbox.put(position, Special(item, error))
        else:
            intake.limit = min(intake.limit, position)
            ending = self._segment.failed(self.name, position, error)
            self.outbox.put_failure(position, Special(item, ending), intake.started)
        intake.release(position, has_failed=True)
