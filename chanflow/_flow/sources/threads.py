"""An iterable that blocks, read in a thread.

Nothing can interrupt a read, so the thread is never asked for an item that the flow is known
not to need. If a run ends while a read is silent, it waits a moment and then leaves the thread,
which closes the source when that read returns.
"""

import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import trio

from ..._base.raising import raise_as_is
from ..._chain.errors import SenderFailed
from ..._chain.opening import open_chain
from ..._workers.functions import not_an_ending
from ..._workers.generators import Pump
from ..._workers.offload import own_limiter
from .base import Reader, Reading
from .iterables import IterableReader, IterableSource

_PATIENCE = 1.0  # real seconds


class ThreadSource(IterableSource):
    starts_tasks = True

    def open(self, reading: Reading) -> Reader:
        return _ThreadReader(self.items, reading)


class _ThreadReader(IterableReader):
    can_leave = False
    can_time_out = may_linger = True

    def __init__(self, items: Iterable[Any], reading: Reading) -> None:
        super().__init__(items, reading)
        self.is_async = False
        tx, self._rx = open_chain[Any](reading.capacity)
        with tx:
            self._pump = Pump(items, tx)
        self._source_taken = threading.Lock()  # by whichever side is to close it
        self._pumped = threading.Event()

    def begin(self, most: float) -> None:
        self._pump.most = min(self._pump.most, most)
        self._reading.supervisor.start_helper(self._start, name="chanflow source")

    async def _start(self) -> None:
        await trio.to_thread.run_sync(self._work, abandon_on_cancel=True, limiter=own_limiter())

    def _work(self) -> None:
        if self._source_taken.acquire(blocking=False):
            with suppress(BaseException), self._pump.tx:  # the chain carries the error
                self._pump.run()
            self._pumped.set()

    async def read(self, in_bulk: int) -> Any:
        try:
            return await self._rx.receive_many(self._reading.capacity)
        except trio.EndOfChannel:
            return None
        except SenderFailed as failed:
            assert failed.__cause__ is not None
            cause = failed.__cause__
        raise_as_is(not_an_ending(cause))

    def stop(self) -> None:
        super().stop()
        self._pump.most = 0

    async def aclose(self) -> None:
        self._pump.most = 0
        self._rx.close()
        self._begun = not self._source_taken.acquire(blocking=False)
        await super().aclose()
        with trio.CancelScope(shield=True):
            while self._begun and not self._pumped.is_set():
                count = self._pump.count
                await trio.to_thread.run_sync(self._pumped.wait, _PATIENCE, limiter=own_limiter())
                if self._pump.in_read and self._pump.count == count:
                    break
        for error in self._pump.closing_errors:
            self._reading.supervisor.fail(error)

    @property
    def read_ahead(self) -> int:
        delivered = self._rx.statistics().delivered
        return self._pump.count - delivered
