"""The one worker pool: how many workers there are, who is idle, and where time goes.

A worker is a `Seat`. Subclasses say who sits in it: a task of the pool's (`TaskPool`),
or, in a service, the caller.

- A seat retires only between jobs, and no job starts while too many seats are live.
- The most recently idle seat gets the next job, so spare ones stay idle and can be told.
"""

import math
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import attrs
from trio.lowlevel import Task, enable_ki_protection

from .._base.nothing import NOTHING
from .._base.turns import TURN_SECONDS, current_turn
from .blame import Record
from .bottom import Kind
from .cores import Cores
from .latency import QUICK_SECONDS, Histogram, Latency
from .offload.chunks import Chunk
from .options import CallOptions
from .throttle import Throttle

RETIRE: Any = sentinel("RETIRE")

# Bounds a turn of calls that never wait, on virtual time, where the clock doesn't.
_JOBS_A_TURN = 250


@attrs.frozen
class PoolStatistics:
    """A snapshot of a worker pool. Times are seconds, summed over its workers.

    Attributes:
        name: The handler's or the stage's name.
        workers: The pool's size. Just after it shrinks, more than this may still be busy.
        busy: Workers that are in a call.
        idle: Workers that are waiting for an item.
        completed: Items whose call has ended.
        call_time: Time spent in those calls.
        call_time_squared: The sum of their squared times, which gives their spread.
        busy_time: Like ``call_time``, with the running calls so far.
        resting_time: Time spent waiting for a retry, a rate, a pause or a process to start.
        paused: Whether it is waiting for a back end that refuses every call.
        wait_times: From each item's coming into the queue to the start of its call. None until
            ``measure_latency()`` has been called.
        call_times: Likewise, of the calls, each with all its attempts.
    """

    name: str
    workers: int
    busy: int
    idle: int
    completed: int
    call_time: float
    call_time_squared: float
    busy_time: float
    resting_time: float
    paused: bool = False
    wait_times: Histogram | None = None
    call_times: Histogram | None = None


@attrs.define
class Failures:
    """Running totals, kept while a pool has a throttle."""

    attempts: int = 0
    refusals: int = 0
    timeouts: int = 0
    items: int = 0  # that were given up
    seconds: float = 0.0


class Seat:
    __slots__ = (
        "arrived",
        "busy_since",
        "deadline",
        "failing_time",
        "position",
        "resting_since",
        "slow_from",
        "task",
    )

    task: Task

    def __init__(self) -> None:
        self.busy_since: float | None = None  # moved forward by each rest
        self.resting_since: float | None = None
        self.failing_time = 0.0  # in its job's earlier attempts, while latency is measured
        self.slow_from = QUICK_SECONDS  # such a job is tallied by itself; 0 after a failure
        self.arrived: float | None = None  # its request, if it waited in a service
        self.position = 0  # of its job, in a pool that numbers them
        self.deadline = math.inf  # of its caller, in a service with a throttle


class Pool(ABC):
    """It is also a `Listener`, so a chain can hand an item straight to an idle seat."""

    # False where each item has a caller, who wants a seat only when its call can start, and
    # its error at once.
    may_delay_items = True
    takes_lists = False  # the items of a job go to one call

    # With all of its subclasses' attributes in one dictionary, CPython would read them slowly.
    __slots__ = (
        "_call_time", "_call_time_squared", "_closed", "_completed", "_idle", "_live", "_next_look",
        "_next_pause", "_resting_time", "_seats", "_take", "_turn", "backing_off", "cores",
        "failures", "is_quick", "latency", "name", "now", "options", "rates", "size", "throttle",
    )  # fmt: skip

    def __init__(
        self, name: str, take: Callable[[], Any], options: CallOptions, *, is_auto: bool
    ) -> None:
        self.name = name
        self.options = options
        self.rates = options.make_rates()
        self.throttle = None
        if is_auto or options.retry:
            self.throttle = Throttle(
                self._calling_seats,
                options.patience,
                narrows=is_auto,
                can_give_up=self.may_delay_items,
            )
        self.failures = Failures()
        self.latency: Latency | None = None
        self.backing_off = 0
        self.cores = Cores() if is_auto and options.run_in == "process" else None
        # Returns a job or NOTHING. After NOTHING, `notify` or `hand` follows when there is one.
        self._take = take
        self.size = 0
        self._turn = current_turn()
        self.now = self._turn.now
        self._seats: dict[Seat, None] = {}  # includes those that are still retiring
        self._live = 0
        self._idle: OrderedDict[Seat, float] = OrderedDict()  # since when; newest last
        self._closed = False
        self.is_quick = True  # its last calls, if any, took less than a turn each
        self._completed = 0
        self._next_look = self._next_pause = _JOBS_A_TURN  # in completed items
        self._call_time = self._call_time_squared = self._resting_time = 0.0

    @abstractmethod
    def _hire(self, seat: Seat) -> None: ...

    @abstractmethod
    def _resume(self, seat: Seat, job: Any) -> None:
        """Give an idle seat a job, or RETIRE, or NOTHING to make it look for itself."""

    @enable_ki_protection
    def resize(self, size: int) -> None:
        self.size = size
        while self._idle and self._live > size:
            self._live -= 1
            self._resume(self._idle.popitem(False)[0], RETIRE)
        self._top_up()

    @enable_ki_protection
    def close(self) -> None:
        """There will be no more jobs, so each seat retires when it is free."""
        self._closed = True
        while self._idle:
            self._live -= 1
            self._resume(self._idle.popitem()[0], RETIRE)

    def _top_up(self) -> None:
        while len(self._seats) < self.size and not self._closed:
            seat = Seat()
            self._seats[seat] = None
            self._live += 1
            self._hire(seat)

    @enable_ki_protection
    def _vacate(self, seat: Seat) -> None:
        del self._seats[seat]
        self._top_up()

    def _next_job(self, seat: Seat) -> Any:
        """Return a job, or RETIRE, or NOTHING: then the seat is idle until it is resumed."""
        if self._live <= self.size or not self._may_retire():
            job = self._take()
            if job is not NOTHING:
                return job
            if not self._closed:
                self._idle[seat] = self.now()
                return NOTHING
        self._live -= 1
        return RETIRE

    def _may_retire(self) -> bool:
        return True

    def on_allowed(self, seat: Seat) -> None:  # noqa: B027
        """A rate has let this seat's call start."""

    def check_plain(self, result: object) -> None:  # noqa: B027
        """A call has returned something that can't be awaited."""

    def on_chunk_done(self, chunk: Chunk) -> None:
        if self.cores is not None and chunk.cpu_seconds is not None:
            self.cores.learn(chunk.cpu_seconds, chunk.seconds)

    @enable_ki_protection
    def count_failure(self, seat: Seat, kind: Kind) -> None:
        assert seat.busy_since is not None
        failures, now = self.failures, self.now()
        failures.attempts += 1
        failures.refusals += kind == "refusal"
        failures.timeouts += kind == "timeout"
        failures.seconds += now - seat.busy_since
        if self.latency is not None:
            seat.failing_time += now - seat.busy_since
            seat.slow_from = 0.0
        seat.busy_since = now

    def new_record(self, seat: Seat) -> Record:
        """For the item in that seat, whose first attempt has failed."""
        return Record()

    def on_given_up(self, seat: Seat, record: Record) -> None:
        assert self.throttle is not None
        self.failures.items += 1
        self.throttle.give_up(seat, record)

    def _calling_seats(self) -> Iterator[Seat]:
        busy = (seat for seat in self._seats if seat.busy_since is not None)
        return (seat for seat in busy if seat.resting_since is None)

    def measure_latency(self) -> None:
        if self.latency is None:
            self.latency = Latency(self._completed, self._call_time, takes_lists=self.takes_lists)

    def histograms(self) -> tuple[Histogram, Histogram] | tuple[None, None]:
        if self.latency is None:
            return None, None
        self.latency.catch_up(self._completed, self._call_time)
        return self.latency.histograms()

    @abstractmethod
    def _arrival_of(self, seat: Seat) -> float | None:
        """When the item that the seat has just finished came."""

    def finish(self, seat: Seat, items: int, last: float = 0.0) -> bool:
        """Account for a job of that many items. Say whether the seat may go straight on.

        ``last`` is for `Latency.sample`.
        """
        turn = self._turn
        now = turn.now()
        spent: float = now - seat.busy_since  # type: ignore[operator]
        seat.busy_since = now
        if self._completed >= self._next_look:
            self._look(items)
        latency = self.latency
        if latency is not None:
            if now >= latency.due:
                self._sample(latency, seat, items, spent, last)
            elif spent >= seat.slow_from:
                if items == 1 and not (last or seat.failing_time):
                    latency.slow_calls.append(spent)
                elif last or spent >= items * seat.slow_from:
                    self._sample(latency, seat, items, spent, last)
        self._call_time += spent
        if items:
            self._completed += items
            self.is_quick = spent < items * TURN_SECONDS
            self._call_time_squared += spent * spent / items
        return now <= turn.deadline and self._live <= self.size

    def _look(self, items: int) -> None:
        """Pauses and samples both go by the count, so `finish` makes one comparison for both."""
        if self._completed >= self._next_pause:
            self._next_pause = self._completed + _JOBS_A_TURN * max(1, items)
            self._turn.end()
        self._next_look = self._next_pause
        if (latency := self.latency) is not None:
            self._next_look = min(self._next_look, latency.next_item)
            if self._completed >= latency.next_item:
                latency.due = -math.inf

    def _sample(self, latency: Latency, seat: Seat, items: int, spent: float, last: float) -> None:
        if items:
            latency.catch_up(self._completed, self._call_time)
            latency.sample(
                self.now(), self._arrival_of(seat), items, spent + seat.failing_time, last
            )
            seat.failing_time, seat.slow_from = 0.0, QUICK_SECONDS
            self._next_look = min(self._next_pause, latency.next_item)

    def _stop_clock(self, seat: Seat, items: int = 0) -> None:
        if seat.busy_since is not None:
            self.finish(seat, items)
            seat.busy_since = None
            if self.throttle is not None:
                self.throttle.succeed(seat)

    @contextmanager
    def resting(self, seat: Seat, *, backing_off: bool = False) -> Generator[None]:
        """Leave a wait in the middle of a job out of the busy time."""
        seat.resting_since = began = self.now()
        self.backing_off += backing_off
        try:
            yield
        finally:
            self.backing_off -= backing_off
            rested = self.now() - began
            self._resting_time += rested
            seat.resting_since = None
            assert seat.busy_since is not None
            seat.busy_since += rested

    def waiting_to_call(
        self, seat: Seat, *, backing_off: bool = False
    ) -> AbstractContextManager[None]:
        """A rest that a subclass may cut short, by raising an error that is not the item's."""
        return self.resting(seat, backing_off=backing_off)

    @enable_ki_protection
    def dispatch(self) -> None:
        """Give jobs to idle seats for as long as there are both."""
        while self._idle:
            seat, since = self._idle.popitem()  # first, as taking a job may wake other seats
            job = NOTHING
            try:
                job = self._take()
            finally:
                if job is NOTHING:
                    self._idle[seat] = since
            if job is NOTHING:
                return
            self._resume(seat, job)

    def wants_item(self) -> bool:
        return bool(self._idle)

    def hand(self, item: Any) -> None:
        self._resume(self._idle.popitem()[0], item)

    @enable_ki_protection
    def notify(self) -> None:
        # Taking may run user code, so it is left to the seat, outside the chain's call.
        if self._idle:
            self.hand(NOTHING)

    def idle_times(self) -> tuple[float, ...]:
        now = self.now()
        return tuple(now - since for since in self._idle.values())

    @property
    def is_paused(self) -> bool:
        return self.throttle is not None and self.throttle.pause is not None

    def statistics(self) -> PoolStatistics:
        now = self.now()
        call_time = self._call_time + self.failures.seconds
        busy, busy_time, resting_time = 0, call_time, self._resting_time
        for seat in self._seats:
            if seat.busy_since is None:
                continue
            if seat.resting_since is None:
                busy += 1
                busy_time += now - seat.busy_since
            else:
                busy_time += seat.resting_since - seat.busy_since
                resting_time += now - seat.resting_since
        waits, calls = self.histograms()
        return PoolStatistics(
            name=self.name,
            workers=self.size,
            busy=busy,
            idle=len(self._idle),
            completed=self._completed,
            call_time=call_time,
            call_time_squared=self._call_time_squared,
            busy_time=busy_time,
            resting_time=resting_time,
            paused=self.is_paused,
            wait_times=waits,
            call_times=calls,
        )
