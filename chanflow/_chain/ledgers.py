"""Keeping count of the items under a quota."""

from collections.abc import Hashable

from .labels import Label
from .options import Limit, Order, Priority
from .orders import FifoIndex, PriorityIndex
from .overflow import DropOldest


class Ledger:
    """The buffered items under one `Limit`, by key. A key with none has no entry."""

    __slots__ = ("_new_index", "count", "counts", "key", "members", "only", "overflow")

    def __init__(self, limit: Limit, order: Order) -> None:
        self.count = limit.count
        self.overflow = limit.overflow
        self.only = limit.only
        self.key = limit.key
        self.counts: dict[Hashable, int] = {}
        # Only eviction needs to know which items they are.
        self.members: dict[Hashable, FifoIndex | PriorityIndex] | None = (
            {} if isinstance(limit.overflow, DropOldest) else None
        )
        self._new_index = PriorityIndex if isinstance(order, Priority) else FifoIndex

    def is_full(self, key: Hashable) -> bool:
        return self.counts.get(key, 0) >= self.count

    def is_overfull(self, key: Hashable) -> bool:
        return self.counts.get(key, 0) > self.count

    def add(self, key: Hashable, label: Label) -> None:
        held = self.counts[key] = self.counts.get(key, 0) + 1
        if self.members is not None:
            if held == 1:
                self.members[key] = self._new_index()
            self.members[key].add(label)

    def remove(self, key: Hashable, label: Label) -> None:
        if held := self.counts[key] - 1:
            self.counts[key] = held
        else:
            del self.counts[key]
        if self.members is not None:
            if held:
                self.members[key].remove(label)
            else:
                del self.members[key]

    def victim(self, key: Hashable) -> Label:
        assert self.members is not None
        return self.members[key].victim()
