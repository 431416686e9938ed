"""Sources that can wait between any two items, so each has a task or a thread of its own."""

from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable
from typing import Any

import trio

from ..._base.nothing import NOTHING
from ..._base.turns import current_turn
from ..._chain.send import SendChain
from ..._workers.offload import own_limiter
from ..meters import Meter
from ..statistics import Progress
from .base import Segment, Shared
from .closing import close_iterator, close_unread, iterating
from .feeds import progress_through


class _Pump(Segment):
    def __init__(self, shared: Shared, capacity: int, iterable: Any) -> None:
        super().__init__(shared, capacity)
        self._iterable = iterable
        self._meter = Meter("source")
        self.meters.append(self._meter)
        self._stopping = False

    def stop(self) -> None:
        self._stopping = True

    def cancel(self) -> None:
        self._stopping = True
        super().cancel()

    def progress(self) -> Progress | None:
        return progress_through(self._iterable, self._meter.produced)

    def refresh(self) -> None:
        super().refresh()
        meter = self._meter
        meter.finished = meter.produced
        meter.received = meter.produced + meter.failed
        meter.busy = self.unhindered

    def _source_failed(self, error: Exception) -> BaseException:
        self._meter.failed += 1
        return self.failed(self._meter, self._meter.produced, error)


class AsyncPump(_Pump):
    def __init__(self, shared: Shared, capacity: int, iterable: AsyncIterable[Any]) -> None:
        super().__init__(shared, capacity, iterable)
        self._reading = trio.CancelScope()

    def stop(self) -> None:
        super().stop()
        self._reading.cancel()

    async def work(self) -> None:
        try:
            with self._reading:
                async with iterating(self._iterable, self.shared) as iterator:
                    await self._pump(iterator)
        except Exception as error:
            raise self._source_failed(error) from None

    async def _pump(self, iterator: AsyncIterator[Any]) -> None:
        turn, meter, emit_at_once = current_turn(), self._meter, self.emit_at_once
        if self._stopping:
            return
        async for item in iterator:
            meter.produced += 1
            if not emit_at_once(item):
                await self._emit_shielded(item)
            elif turn.spend():
                await turn.pause()
            if self._stopping:
                return

    async def _emit_shielded(self, item: Any) -> None:
        # Neither stop() nor a scope that the generator holds open may cost an item that has
        # been read. If the run is cancelled, the link closes.
        try:
            with trio.CancelScope(shield=True):
                await self.outlet.send(item)
        except Exception as error:
            if self.outlet._chain.open_receivers:
                raise self.output_failed(error) from None


class ThreadPump(_Pump):
    async def work(self) -> None:
        def count() -> bool:
            self._meter.produced += 1
            return not self._stopping

        if self._stopping:
            close_unread(self._iterable, self.shared)
            return
        try:
            await pump_in_thread(self._iterable, self.outlet, count, self.shared)
        except Exception as error:
            raise self._source_failed(error) from None


async def pump_in_thread(
    iterable: Iterable[Any], tx: SendChain[Any], on_item: Callable[[], bool], shared: Shared
) -> None:
    """Iterate and close ``iterable`` in one thread, for as long as ``on_item`` says True."""
    thread_tx = tx.clone_for_thread()
    started = False

    def pump() -> None:
        nonlocal started
        started = True
        check_cancelled = trio.from_thread.check_cancelled
        iterator = iter(iterable)
        try:
            more = True
            while more and (item := next(iterator, NOTHING)) is not NOTHING:
                more = on_item()
                thread_tx.send(item)
                check_cancelled()
        finally:
            close_iterator(iterator, shared)

    try:
        await trio.to_thread.run_sync(pump, limiter=own_limiter())
    except trio.BrokenResourceError:
        await trio.lowlevel.checkpoint_if_cancelled()  # the link closes when we are cancelled
        raise
    finally:
        thread_tx.close()
        if not started:
            close_unread(iterable, shared)
