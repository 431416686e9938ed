"""A pool that calls a handler on a chain's items."""

from collections.abc import Callable
from types import CoroutineType
from typing import Any

import trio
from trio.lowlevel import checkpoint_if_cancelled, disable_ki_protection

from .._base.checks import check_count
from .._base.contexts import open_bare_nursery
from .._base.kinds import is_awaitable
from .._base.mistakes import SyncFunctionError, check_ran
from .._base.nothing import NOTHING
from .._base.raising import add_note
from .._base.supervisor import Supervisor
from .._chain.receive import ReceiveChain
from .._workers.calls import Caller
from .._workers.functions import not_an_ending
from .._workers.options import CallOptions
from .._workers.pool import PoolStatistics, Seat
from .._workers.tasks import Handler, TaskPool
from .auto import Auto, bounds_of
from .decisions import Decision, DecisionLog


class ChainPool(TaskPool):
    def __init__(
        self,
        name: str,
        rx: ReceiveChain[Any],
        handler: Callable[..., object],
        options: CallOptions,
        supervisor: Supervisor,
        batch: int | None,
        workers: int | Auto,
    ) -> None:
        super().__init__(
            name,
            self._next_item,
            rx._chain,
            handler,
            options,
            supervisor,
            is_auto=isinstance(workers, Auto),
        )
        self._rx = rx
        self._supervisor = supervisor
        self._batch = batch
        self.takes_lists = batch is not None
        self._must_await = bounds_of(workers)[1] > 1
        self._ending: Exception | None = None

    def _next_item(self) -> Any:
        if self._ending is not None:
            return NOTHING
        try:
            item = self._rx._poll()
        except Exception as ending:
            self._ending = ending
            if self.resources is not None and not isinstance(ending, trio.EndOfChannel):
                self.resources.fail(ending)
            self.close()
            return NOTHING
        if item is NOTHING:
            self._rx._chain.listen(self)
        return item

    def check_plain(self, result: object) -> None:
        check_ran(result)
        if self._must_await:
            raise SyncFunctionError(self.name)

    def _number_of(self, seat: Seat) -> int:
        return seat.position - 1

    def make_handler(self, seat: Seat, caller: Caller) -> Handler:
        throttle, queue = self.throttle, self._queue

        @disable_ki_protection
        async def handle(item: Any) -> None:
            while item is not NOTHING:
                count, seat.position = 1, queue.delivered
                try:
                    if self._batch is not None:
                        queue.take_more(item := [item], self._batch - 1)
                        count = len(item)
                    if throttle is not None and throttle.is_engaged:
                        await caller.attempts(item)
                    else:
                        try:
                            result = caller.call(item)
                            if type(result) is CoroutineType or is_awaitable(result):
                                await result
                            else:
                                self.check_plain(result)
                        except Exception as error:
                            await caller.attempts(item, error)
                except Exception as error:
                    self.on_crash(error)
                    return
                if not self.finish(seat, count):
                    return
                await checkpoint_if_cancelled()
                item = self._next_item()

        return handle

    def on_crash(self, error: BaseException) -> None:
        if isinstance(error, Exception):
            error = not_an_ending(error)
            add_note(error, f"in a worker of {self.name!r}")
            self._supervisor.fail(error)
        else:
            self.abort(error)

    def abort(self, error: BaseException | None) -> None:
        if self.resources is not None:
            self.resources.fail(error)
        self.cancel()

    async def run(self) -> None:
        with self._rx:
            try:
                async with open_bare_nursery() as nursery:
                    self.start(nursery)
            finally:
                self._closed = True
                self._rx._chain.stop_listening(self)
            if not (self._cancelled or isinstance(self._ending, trio.EndOfChannel)):
                assert self._ending is not None
                await trio.lowlevel.checkpoint()  # let a crash that caused it surface alone
                if not self._cancelled:
                    self._supervisor.fail(self._ending)


class WorkerPool:
    """A running pool, returned by `Controller.scale`."""

    def __init__(self, pool: ChainPool, workers: int | Auto, log: DecisionLog) -> None:
        self._pool = pool
        self._workers = workers
        self._log = log

    def __repr__(self) -> str:
        return f"<WorkerPool {self._pool.name!r}: {self.workers} workers>"

    @property
    def workers(self) -> int:
        """The pool's size. Just after it shrinks, more calls than this may be finishing."""
        return self._pool.size

    @property
    def decisions(self) -> tuple[Decision, ...]:
        """The controller's latest decisions on this pool."""
        return tuple(self._log.recent)

    def resize(self, workers: int) -> None:
        """Set the size. Under `Auto` it must be within the bounds, and the policy carries on."""
        check_count("workers", workers)
        minimum, maximum = bounds_of(self._workers)
        if isinstance(self._workers, Auto) and not minimum <= workers <= maximum:
            raise ValueError(
                f"workers must be within this pool's Auto({minimum}, {maximum}), got {workers}"
            )
        if workers != self.workers:
            self._log.add(f"workers {self.workers} -> {workers}", "resize() was called")
            self._pool.resize(workers)

    def measure_latency(self) -> None:
        """From now on, keep the histograms in `PoolStatistics`. ``observe`` calls it."""
        self._pool.measure_latency()

    def statistics(self) -> PoolStatistics:
        """Describe the pool."""
        return self._pool.statistics()
