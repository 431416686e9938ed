"""A pool whose workers are trio tasks."""

import functools
from abc import abstractmethod
from collections.abc import Awaitable, Callable
from typing import Any

import trio
from outcome import Value
from trio.lowlevel import Abort, checkpoint_if_cancelled, enable_ki_protection

from .._base.cancelling import is_cancellation
from .._base.nothing import NOTHING
from .._base.raising import raise_as_is
from .._base.supervisor import Supervisor
from .._chain.arrivals import Arrivals
from .._chain.state import Chain
from .calls import Caller
from .offload.base import Offload, WorkerFailed
from .options import CallOptions
from .pool import RETIRE, Pool, Seat
from .resources import Resources, make_on_loop

# Does a job, and then, for speed, more of them for as long as `Pool.finish` allows.
type Handler = Callable[[Any], Awaitable[None]]


class TaskPool(Pool):
    # Whether a job that was handed over just before a cancellation is left undone.
    abandons_jobs = False

    def __init__(
        self,
        name: str,
        take: Callable[[], Any],
        queue: Chain[Any],
        fn: Callable[..., Any],
        options: CallOptions,
        supervisor: Supervisor,
        *,
        is_auto: bool,
    ) -> None:
        super().__init__(name, take, options, is_auto=is_auto)
        self._fn = fn
        self._queue = queue
        self._nursery: trio.Nursery | None = None
        self._cancelled = False
        self._busy_before = self._mean_busy = 0.0
        self.resources = Resources(options.resource, supervisor) if options.resource else None

    def wrap(self, fn: Callable[..., Any]) -> Callable[[Any], Any]:
        """Make the function of one item that a worker calls. ``fn`` already has its resource."""
        return fn

    @abstractmethod
    def make_handler(self, seat: Seat, caller: Caller) -> Handler:
        """Called once for each worker."""

    @abstractmethod
    def on_crash(self, error: BaseException) -> None:
        """A worker has ended with ``error``. Only one that is no `Exception` is raised further."""

    def measure_latency(self) -> None:
        super().measure_latency()
        if (queue := self._queue).arrivals is None:
            queue.time_arrivals(Arrivals(self.now, self._samples_often, lambda: queue.held))

    def _samples_often(self) -> bool:
        assert self.latency is not None
        return (self.is_quick and self._completed > 0) or self.latency.is_flooded(self.now())

    def _arrival_of(self, seat: Seat) -> float | None:
        arrivals = self._queue.arrivals
        assert arrivals is not None
        self._queue.renew_mark(arrivals)
        return arrivals.time_of(self._number_of(seat))

    def _number_of(self, seat: Seat) -> int:
        """Its item's number among those that the queue has delivered."""
        return seat.position

    def start(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        if self._cancelled:
            self.cancel()
        self._top_up()

    def resize(self, size: int) -> None:
        if self._nursery is not None:
            self._mean_busy = self.mean_busy_time()
            self._busy_before = self.statistics().busy_time
        super().resize(size)

    def mean_busy_time(self) -> float:
        """The busy time of one worker, however many there have been."""
        return self._mean_busy + (self.statistics().busy_time - self._busy_before) / self.size

    def cancel(self) -> None:
        """Cancel the nursery that `start` was given, or will be."""
        self._cancelled = self._closed = True
        if self._nursery is not None:
            self._nursery.cancel_scope.cancel()
        if self.resources is not None:
            self.resources.interrupt()

    def _top_up(self) -> None:
        if self._nursery is not None:
            super()._top_up()

    def _hire(self, seat: Seat) -> None:
        assert self._nursery is not None
        self._nursery.start_soon(self._work, seat, name=f"chanflow worker of {self.name}")

    def start_helper(self, work: Callable[[], Awaitable[None]]) -> None:
        """Start a task that is cancelled along with the workers."""
        assert self._nursery is not None
        self._nursery.start_soon(work, name=f"chanflow helper of {self.name}")

    def _resume(self, seat: Seat, job: Any) -> None:
        trio.lowlevel.reschedule(seat.task, Value(job))

    @enable_ki_protection
    async def _work(self, seat: Seat) -> None:
        seat.task = trio.lowlevel.current_task()
        try:
            await checkpoint_if_cancelled()
            await self._equip(seat)
        except BaseException as error:
            self._closed = True  # hire no successor
            if not is_cancellation(error):
                self.on_crash(error)
            if not isinstance(error, Exception):
                raise
        finally:
            self._stop_clock(seat)
            self._vacate(seat)

    async def _equip(self, seat: Seat) -> None:
        """The thread or the process lasts as long as the worker, and holds its resource."""
        fn, offload = self._fn, self.options.make_offload(self.start_helper)
        try:
            if self.resources is None:
                return await self._serve(seat, fn, offload)
            await self.resources.hold(
                make_on_loop if offload is None else offload.make_resource,
                lambda resource: self._serve(seat, functools.partial(fn, resource), offload),
            )
        finally:
            if offload is not None:
                await offload.aclose()

    async def _serve(self, seat: Seat, fn: Callable[..., Any], offload: Offload | None) -> None:
        caller = Caller(self.wrap(fn), offload, self, seat)
        handle, turn = self.make_handler(seat, caller), self._turn
        try:
            while (job := await self._get_job(seat)) is not RETIRE:
                seat.busy_since = self.now()
                await handle(job)
                del job  # or an idle worker would keep its last item alive
                caller.timeout.stand_down()
                self._stop_clock(seat)
                if turn.spend():
                    await turn.pause()
        except WorkerFailed as failed:
            raise_as_is(failed.error)
        finally:
            caller.timeout.stand_down()

    async def _get_job(self, seat: Seat) -> Any:
        def abort(_raise_cancel: object) -> Abort:
            del self._idle[seat]
            return Abort.SUCCEEDED

        notified = False
        while True:
            await checkpoint_if_cancelled()
            job = self._next_job(seat)
            if job is NOTHING:
                job = await trio.lowlevel.wait_task_rescheduled(abort)
                self._turn.restart()
                if job is NOTHING:
                    notified = True
                    continue
                if self.abandons_jobs:
                    await checkpoint_if_cancelled()
            if notified:
                self.dispatch()  # one notice may stand for many jobs
            return job
