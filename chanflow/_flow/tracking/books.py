"""All that one tracked run keeps."""

from collections.abc import Sequence
from functools import partial

from trio.lowlevel import enable_ki_protection

from ..._base.supervisor import Supervisor
from .acks import Acks
from .items import ItemLedger, Tracking
from .positions import PositionLedger
from .saving import Saver
from .tracker import Tracker

_MOST_UNTOLD = 4096


class Books:
    def __init__(self, sources: int, resume: str | None) -> None:
        self.tracker = Tracker(sources)
        self.saver = None if resume is None else Saver(self.tracker, resume)
        self._acks: list[Acks] = []

    def for_items(self, tracking: Tracking) -> ItemLedger:
        ledger = ItemLedger(self.tracker, tracking)
        if tracking.ack is not None or tracking.nack is not None:
            self._acks.append(Acks(self.tracker, ledger))
        if tracking.resume is not None and self.saver is not None:
            self.saver.ledgers.append(ledger)
        return ledger

    def for_files(self, paths: Sequence[str], encoding: str, follows: bool) -> PositionLedger:
        assert self.saver is not None
        self.saver.ledgers.append(ledger := PositionLedger(self.tracker, paths, encoding, follows))
        return ledger

    @property
    def skipped(self) -> int:
        return sum(ledger.skipped for ledger in self.saver.ledgers) if self.saver else 0

    def _keepers(self) -> list[Saver | Acks]:
        return [*filter(None, [self.saver]), *self._acks]

    def start(self, supervisor: Supervisor) -> None:
        for keeper in self._keepers():
            supervisor.start_helper(partial(keeper.keep_up, supervisor), name="chanflow tracking")

    async def open(self) -> None:
        if self.saver is not None:
            await self.saver.open()

    async def keep_bounded(self) -> None:
        """Sources call this now and then."""
        if len(self.tracker.done) > _MOST_UNTOLD:
            self.tracker.tell_ledgers()
        if self.saver is not None:
            await self.saver.make_way()
        for acks in self._acks:
            await acks.wait_for_room()

    @enable_ki_protection
    async def close(self, supervisor: Supervisor) -> None:
        """Acknowledge, hand back and save, once no item can become done any more."""
        if self.tracker.is_closed:
            return
        self.tracker.is_closed = True
        self.tracker.tell_ledgers()
        for keeper in self._keepers():
            try:
                await keeper.finish()
            except BaseException as error:
                supervisor.fail(error)
