"""Storage for a first-in, first-out chain whose items may be taken out of turn.

Each item is hashed by identity and serves as its own label, so it costs less than in a
`LabelledChain`.
"""

from collections import OrderedDict
from itertools import islice
from typing import Any

from .options import ChainSettings
from .overflow import Overflow
from .state import Chain


class RemovableChain[T](Chain[T]):
    __slots__ = ()

    def __init__(self, options: ChainSettings) -> None:
        super().__init__(options)
        self.plain = False
        self.buffer = OrderedDict[T, None]()

    def offer(self, item: T, label: Any, paced: bool = True) -> Overflow | None:
        if self.open_road and len(self.buffer) < self.peak:
            self.buffer[item] = None
            return None
        policy = super().offer(item, label, paced)
        self.open_road = self.is_undisturbed
        return policy

    def holds(self, label: T) -> bool:
        return label in self.buffer

    def push(self, item: T, label: Any) -> None:
        self.buffer[item] = None
        self.peak = max(self.peak, len(self.buffer))

    def pop(self, label: T | None = None) -> T:
        if label is None:
            label, _ = self.buffer.popitem(False)
        else:
            del self.buffer[label]
        assert label is not None
        return label

    def _pop_many(self, count: int) -> list[T]:
        buffer = self.buffer
        for item in (items := list(islice(buffer, count))):
            del buffer[item]
        return items

    def displace(self, item: T, label: Any) -> list[T]:
        self.buffer[item] = None
        return [self.pop()]
