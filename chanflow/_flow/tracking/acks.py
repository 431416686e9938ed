"""Calling a source's ``ack`` and ``nack``."""

from typing import Any

import trio
from trio.lowlevel import ParkingLot, enable_ki_protection

from ..._base.calling import call_and_await, call_interruptibly
from ..._base.kinds import is_awaitable
from ..._base.mistakes import check_ran
from ..._base.raising import add_note, raise_as_is
from ..._base.supervisor import Supervisor
from ..._base.turns import TURN_SECONDS
from ..._workers.functions import not_an_ending
from .items import ItemLedger
from .shielding import despite_cancellation
from .tracker import Tracker

_LONGEST_REST = 0.02
_MOST_WAITING = 1000  # items that are done; past this, the source waits for `ack`


class Acks:
    """Once ``ack`` has failed, all the rest go to ``nack``."""

    def __init__(self, tracker: Tracker, ledger: ItemLedger) -> None:
        self._tracker = tracker
        self._ledger = ledger
        self._caught_up = ParkingLot()
        self._can_ack = True  # nor can it during a call

    @enable_ki_protection
    async def keep_up(self, supervisor: Supervisor) -> None:
        while not self._tracker.is_closed:
            self._tracker.tell_ledgers()
            if not self._ledger.to_ack:
                await self._tracker.news.park()
                continue
            began = trio.current_time()
            with supervisor.holding_open():
                await self._ack()
            # Calls take at most half the time, if that keeps them prompt.
            if (seconds := trio.current_time() - began) > TURN_SECONDS:
                await trio.sleep(min(_LONGEST_REST, seconds))

    async def wait_for_room(self) -> None:
        self._tracker.tell_ledgers()
        while len(self._ledger.to_ack) > _MOST_WAITING:
            await self._caught_up.park()

    async def _ack(self) -> None:
        if self._can_ack:
            items, self._ledger.to_ack, self._can_ack = self._ledger.to_ack, [], False
            self._caught_up.unpark_all()
            await self._call("ack", items)
            self._can_ack = True

    async def finish(self) -> None:
        """No call is in progress, since each holds the run open."""
        try:
            await self._ack()
        finally:
            self._can_ack = False
            await self._call("nack", [*self._ledger.to_ack, *self._ledger.unsettled.values()])

    async def _call(self, name: str, items: list[Any]) -> None:
        if not items or (fn := getattr(self._ledger.tracking, name)) is None:
            return
        try:
            check_ran(result := call_interruptibly(fn, items))
            if is_awaitable(result):
                await despite_cancellation(lambda: call_and_await(lambda: result), name)
        except Exception as error:
            add_note(failure := not_an_ending(error), f"raised by {name}")
            raise_as_is(failure)
