"""Chains, runs and other receive channels as sources.

Closing a channel's last end discards what it has accepted, so `stop` finishes that first.
"""

from typing import Any

import trio

from ..._base.iterating import close
from ..._chain.receive import Receiver
from .base import Reader, Reading
from .iterables import IterableReader

# By name, since anyio's streams have their own, and anyio isn't imported.
_RECEIVERS = ("open_receive_channels", "open_receive_streams")
_NOTHING_MORE = {"WouldBlock", "EndOfChannel", "EndOfStream", "ClosedResourceError"}


class ChainReader(Reader):
    """Takes each item when its call is about to start, so that the rest wait in the chain."""

    can_leave = False
    can_time_out = has_senders = True

    def __init__(self, rx: Receiver[Any], reading: Reading | None = None) -> None:
        self._rx = rx
        self.strict_chains = rx._strict_chains()

    async def read(self, in_bulk: int) -> Any:
        try:
            if in_bulk and not self.strict_chains:
                return await self._rx.receive_many(in_bulk)
            return self._rx._ready_items(await self._rx.receive())
        except trio.EndOfChannel:
            return None
        except trio.ClosedResourceError:
            if self.stopped:
                return None
            raise

    def stop(self) -> None:
        super().stop()
        self._rx._wind_down()

    async def aclose(self) -> None:
        self._rx.close()


class ChannelReader(IterableReader):
    """trio's channels can't refuse senders and still deliver, so `stop` empties them at once."""

    has_senders = True

    def __init__(self, channel: Any, reading: Reading) -> None:
        super().__init__(channel, reading)
        self._accepted: list[Any] = []
        self._error: Exception | None = None

    def stop(self) -> None:
        super().stop()
        channel = self._items
        if not (hasattr(channel, "receive_nowait") and hasattr(channel, "close")):
            return
        statistics = channel.statistics() if hasattr(channel, "statistics") else None
        if any(getattr(statistics, name, 1) > 1 for name in _RECEIVERS):
            return
        try:
            while True:
                self._accepted.append(channel.receive_nowait())
        except Exception as error:
            if _NOTHING_MORE.isdisjoint(kind.__name__ for kind in type(error).__mro__):
                self._error = error
        close(channel, self._reading.supervisor.fail)

    async def read(self, in_bulk: int) -> Any:
        if self._accepted:
            items, self._accepted = self._accepted, []
            return items
        if self._error is not None:
            raise self._error
        return await super().read(in_bulk)

    @property
    def read_ahead(self) -> int:
        return len(self._accepted)

    def leftovers(self) -> list[Any]:
        return self._accepted
