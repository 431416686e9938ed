"""A pool whose workers are trio tasks."""

from abc import abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any

import trio
from outcome import Value
from trio.lowlevel import Abort, checkpoint_if_cancelled, enable_ki_protection

from .._base.grace import Grace
from .._base.nothing import NOTHING
from .pool import RETIRE, Pool, Seat

# Does a job, and then, for speed, more of them for as long as `Pool.finish` allows.
Handler = Callable[[Any], Awaitable[None]]


class TaskPool(Pool):
    # Whether a job that was handed over just before a cancellation is left undone.
    abandons_jobs = False

    def __init__(self, name: str, take: Callable[[], Any], grace: Grace | None = None) -> None:
        super().__init__(name, take)
        self._grace = grace
        self._nursery: trio.Nursery | None = None

    @abstractmethod
    def open_worker(self, seat: Seat) -> AbstractAsyncContextManager[Handler]:
        """Entered once by each worker."""

    def start(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._top_up()

    def _top_up(self) -> None:
        if self._nursery is not None:
            super()._top_up()

    def _hire(self, seat: Seat) -> None:
        assert self._nursery is not None
        self._nursery.start_soon(self._work, seat, name=f"chanflow worker of {self.name}")

    def _resume(self, seat: Seat, job: Any) -> None:
        trio.lowlevel.reschedule(seat.task, Value(job))

    async def _work(self, seat: Seat) -> None:
        seat.task = trio.lowlevel.current_task()
        try:
            await checkpoint_if_cancelled()
            with self._grace.scope() if self._grace else nullcontext(bool) as begin_cleanup:
                interruption = None
                async with self.open_worker(seat) as handle:
                    try:
                        await self._serve(seat, handle)
                    except BaseException as error:
                        interruption = error
                        self._idle.pop(seat, None)  # Ctrl-C can land just before its wait
                        raise
                    finally:
                        begin_cleanup()
                if interruption is not None:  # the worker's resource swallowed it
                    raise interruption
        except BaseException:
            self._closed = True  # the nursery is going down: hire no successor
            raise
        finally:
            self._stop_clock(seat)
            self._vacate(seat)

    async def _serve(self, seat: Seat, handle: Handler) -> None:
        turn = self._turn
        woken = False
        while True:
            await checkpoint_if_cancelled()
            job = self._next_job(seat)
            if job is NOTHING:
                job = await self._wait(seat)
                turn.restart()
                if job is NOTHING:
                    woken = True
                    continue
                if self.abandons_jobs:
                    await checkpoint_if_cancelled()
            if woken:
                woken = False
                self.dispatch()  # one notice may stand for many jobs
            if job is RETIRE:
                return
            seat.busy_since = self.now()
            await handle(job)
            self._stop_clock(seat)
            if turn.spend():
                await turn.pause()

    @enable_ki_protection
    async def _wait(self, seat: Seat) -> Any:
        def abort(_raise_cancel: object) -> Abort:
            del self._idle[seat]
            return Abort.SUCCEEDED

        return await trio.lowlevel.wait_task_rescheduled(abort)
