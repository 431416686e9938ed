"""Storage under the order `Latest`: an item takes the place of the buffered one with its key."""

from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

from trio.lowlevel import enable_ki_protection

from .._base.calling import call_interruptibly
from .._base.nothing import NOTHING, do_nothing
from .labelled import LabelledChain, Quota
from .labels import Label
from .options import ChainSettings
from .orders import LatestIndex
from .overflow import Overflow
from .waiters import Waiter


class LatestChain[T](LabelledChain[T]):
    """A replacement needs only the weight and the quotas that its forerunner doesn't have."""

    __slots__ = ("_by_key", "_replaced", "_waiting_keys")

    def __init__(self, options: ChainSettings) -> None:
        super().__init__(options)
        assert isinstance(self._index, LatestIndex)
        self._by_key = self._index.by_key
        self._replaced: Any = NOTHING  # until the chain is consistent, and `on_drop` can be told
        self._waiting_keys = Counter[Hashable]()

    def obstacle(self, label: Label) -> Overflow | None:
        # It may pass the senders that are waiting, but not one that would then replace it.
        is_next = label.key in self._by_key and label.key not in self._waiting_keys
        if is_next and self._fits(label) and not self._full_quota(label):
            return None
        return super().obstacle(label)

    def _fits(self, label: Label) -> bool:
        if (old := self._by_key.get(label.key)) is None:
            return super()._fits(label)
        growth = label.weight - old.weight
        return growth <= 0 or len(self.buffer) == 1 or self._used + growth <= self.capacity

    def _quotas_needed(self, label: Label) -> list[Quota]:
        old = self._by_key.get(label.key)
        return [quota for quota in label.quotas if old is None or quota not in old.quotas]

    def push(self, item: T, label: Label) -> None:
        old = self._by_key.get(label.key)
        if old is None:
            return LabelledChain.push(self, item, label)
        self._by_key[label.key] = label  # first, so that the place is kept
        self._replaced = self.pop(old)
        LabelledChain.push(self, item, label)
        self.dropped += 1

    @enable_ki_protection
    def offer(self, item: T, label: Label, paced: bool = True) -> Overflow | None:
        policy = LabelledChain.offer(self, item, label, paced)
        if self._replaced is not NOTHING:
            self._report_replaced(then=self.settle if self.senders else do_nothing)  # if lighter
        return policy

    def _push_for_sender(self, waiter: Waiter) -> None:
        self.push(waiter.item, waiter.label)
        self._report_replaced(then=do_nothing)

    def evict_for(self, item: T, label: Label) -> None:
        losers = self.displace(item, label)
        self._report_replaced(then=lambda: self.drop(losers, "overflow"))

    def _report_replaced(self, then: Callable[[], None]) -> None:
        replaced, self._replaced = self._replaced, NOTHING
        try:
            if replaced is not NOTHING and self.options.on_drop is not None:
                call_interruptibly(self.options.on_drop, replaced, "replaced")
        finally:
            then()

    def enqueue_sender(self, waiter: Waiter) -> None:
        self._waiting_keys[waiter.label.key] += 1
        super().enqueue_sender(waiter)

    def dequeue_sender(self, waiter: Waiter) -> None:
        self._waiting_keys[key := waiter.label.key] -= 1
        if not self._waiting_keys[key]:
            del self._waiting_keys[key]
        super().dequeue_sender(waiter)
