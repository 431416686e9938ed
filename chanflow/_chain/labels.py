"""What a chain with options works out about an item before it touches any state."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

from .options import Limit
from .overflow import DropOldest


class Label:
    """Hashed by identity, so it can leave the middle of an OrderedDict in one step."""

    __slots__ = ("entered", "expires", "item", "key", "lane", "quotas", "weight")

    item: Any
    weight: float
    key: Any  # the order's
    lane: Hashable  # in a `KeyedChain`
    quotas: "tuple[tuple[Ledger, Hashable], ...]"
    entered: float  # set when it is buffered, if arrivals are timed
    expires: float  # set when it is buffered


class Ledger:
    """The buffered items under one `Limit`, by key. A key with none has no entry."""

    __slots__ = ("count", "counts", "key", "members", "only", "overflow")

    def __init__(self, limit: Limit) -> None:
        self.count = limit.count
        self.overflow = limit.overflow
        self.only = limit.only
        self.key = limit.key
        self.counts: dict[Hashable, int] = {}
        # Only eviction needs to know which items they are.
        self.members: dict[Hashable, OrderedDict[Label, None]] | None = (
            {} if isinstance(limit.overflow, DropOldest) else None
        )

    def is_full(self, key: Hashable) -> bool:
        return self.counts.get(key, 0) >= self.count

    def add(self, key: Hashable, label: Label) -> None:
        held = self.counts[key] = self.counts.get(key, 0) + 1
        if self.members is not None:
            if held == 1:
                self.members[key] = OrderedDict()
            self.members[key][label] = None

    def remove(self, key: Hashable, label: Label) -> None:
        if held := self.counts[key] - 1:
            self.counts[key] = held
        else:
            del self.counts[key]
        if self.members is not None:
            if held:
                del self.members[key][label]
            else:
                del self.members[key]

    def oldest(self, key: Hashable) -> Label:
        assert self.members is not None
        return next(iter(self.members[key]))
