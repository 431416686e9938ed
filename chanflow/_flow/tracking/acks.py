"""Calling a source's ``ack`` and ``nack``."""

from functools import partial
from typing import Any

import trio
from trio.lowlevel import ParkingLot, enable_ki_protection

from ..._base.calling import call_and_await
from ..._base.mistakes import check_ran
from ..._base.raising import add_note
from ..._workers.functions import not_an_ending
from .items import ItemLedger
from .shielding import despite_cancellation
from .tracker import Tracker

_LONGEST_REST = 0.02
_MOST_WAITING = 10_000  # items that are done; past this, the source waits for `ack`


class Acks:
    """One call at a time. Once ``ack`` has failed, all the rest go to ``nack``."""

    def __init__(self, tracker: Tracker, ledger: ItemLedger) -> None:
        self._tracker = tracker
        self._ledger = ledger
        self._lock = trio.Lock()
        self._caught_up = ParkingLot()
        self._can_ack = True

    @enable_ki_protection
    async def keep_up(self) -> None:
        while self._can_ack:
            self._tracker.tell_ledgers()
            if not self._ledger.to_ack:
                await self._tracker.news.park()
                continue
            began = trio.current_time()
            await despite_cancellation(self._ack, "ack")
            # Calls take at most half the time, if that keeps them prompt.
            await trio.sleep(min(_LONGEST_REST, trio.current_time() - began))

    async def wait_for_room(self) -> None:
        while len(self._ledger.to_ack) > _MOST_WAITING:
            await self._caught_up.park()

    async def _ack(self) -> None:
        async with self._lock:
            if self._can_ack:
                items, self._ledger.to_ack, self._can_ack = self._ledger.to_ack, [], False
                self._caught_up.unpark_all()
                await self._call("ack", items)
                self._can_ack = True

    async def finish(self) -> None:
        try:
            await despite_cancellation(self._ack, "ack")
        finally:
            self._can_ack = False
            rest = [*self._ledger.to_ack, *self._ledger.unsettled.values()]
            await despite_cancellation(partial(self._call, "nack", rest), "nack")

    async def _call(self, name: str, items: list[Any]) -> None:
        if items and (fn := getattr(self._ledger.tracking, name)) is not None:
            try:
                check_ran(await call_and_await(fn, items))
            except Exception as error:
                add_note(failure := not_an_ending(error), f"raised by {name}")
                raise failure from failure.__cause__
