"""An iterable that blocks, read in a thread.

Nothing can interrupt a read, so the thread is never asked for an item that the flow is known
not to need.
"""

from collections.abc import Iterable
from typing import Any

import trio

from ..._base.raising import raise_as_is
from ..._chain.errors import SenderFailed
from ..._chain.opening import open_chain
from ..._workers.functions import not_an_ending
from ..._workers.pumps import DetachablePump
from .base import Reading
from .iterables import IterableReader


class ThreadReader(IterableReader):
    can_leave = False
    can_time_out = may_linger = True

    def __init__(self, items: Iterable[Any], reading: Reading) -> None:
        super().__init__(items, reading)
        self.is_async = False
        self._dropped: list[Any] = []
        tx, self._rx = open_chain[Any](
            reading.capacity, on_drop=lambda item, _: self._dropped.append(item)
        )
        with tx:
            self._pump = DetachablePump(items, tx)

    def begin(self, most: float) -> None:
        self._pump.most = min(self._pump.most, most)
        self._reading.supervisor.start_helper(self._pump.start, name="chanflow source")

    async def read(self, in_bulk: int) -> Any:
        try:
            return await self._rx.receive_many(self._reading.capacity)
        except trio.EndOfChannel:
            return None
        except SenderFailed as failed:
            cause = failed if failed.__cause__ is None else failed.__cause__
        raise_as_is(not_an_ending(cause))

    def stop(self) -> None:
        self._pump.most = 0

    async def aclose(self) -> None:
        self._rx.close()
        await self._pump.finish(self._reading.supervisor)

    @property
    def read_ahead(self) -> int:
        return self._pump.count - self._rx.statistics().delivered

    def leftovers(self) -> list[Any]:
        return self._dropped + self._pump.unsent
