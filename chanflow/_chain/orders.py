"""Which buffered item leaves next, and which is evicted, under each order."""

from bisect import bisect_left, insort
from collections import OrderedDict, defaultdict
from collections.abc import Hashable
from itertools import chain
from typing import Any

from .labels import Label
from .options import Latest, Order, Priority, RoundRobin

_BLOCK_LENGTH = 256
_LONGEST_BLOCK = 2 * _BLOCK_LENGTH


class FifoIndex:
    def __init__(self) -> None:
        self._labels: OrderedDict[Label, None] = OrderedDict()

    def add(self, label: Label) -> None:
        self._labels[label] = None

    def pop(self) -> Label:
        return self._labels.popitem(False)[0]

    def remove(self, label: Label) -> None:
        del self._labels[label]

    def victim(self) -> Label:
        return next(iter(self._labels))


class PriorityIndex:
    """One lane for each priority, and the priorities in a sorted list, cut into blocks.

    A heap can't give both extremes, and it compares as it pops, so one priority that
    can't be compared would fail some receiver. Here it fails in `add`, before any change.
    """

    def __init__(self) -> None:
        # Priorities are often all distinct, so a lone label stands in for its lane.
        self._lanes: dict[Any, Label | OrderedDict[Label, None]] = {}
        self._blocks: list[list[Any]] = [[]]  # only a lone one is ever empty
        self._bounds: list[Any] = []  # for each block but the last, at least its highest priority

    def add(self, label: Label) -> None:
        priority = label.key
        lane = self._lanes.get(priority)
        if lane is not None:
            if not isinstance(lane, OrderedDict):
                lane = self._lanes[priority] = OrderedDict.fromkeys((lane,))
            lane[label] = None
            return
        blocks, bounds = self._blocks, self._bounds
        at = bisect_left(bounds, priority) if bounds else 0
        insort(block := blocks[at], priority)
        self._lanes[priority] = label
        if len(block) > _LONGEST_BLOCK:
            blocks.insert(at, block[:_BLOCK_LENGTH])
            bounds.insert(at, block[_BLOCK_LENGTH - 1])
            del block[:_BLOCK_LENGTH]

    def pop(self) -> Label:
        block = self._blocks[0]
        lane = self._lanes[block[0]]
        if type(lane) is OrderedDict:
            label: Label = lane.popitem(False)[0]
            if lane:
                return label
        else:
            label = lane  # type: ignore[assignment]
        del self._lanes[block.pop(0)]
        if not block and self._bounds:
            del self._blocks[0], self._bounds[0]
        return label

    def remove(self, label: Label) -> None:
        lane = self._lanes[label.key]
        if type(lane) is OrderedDict and len(lane) > 1:
            del lane[label]
            return
        at = bisect_left(self._bounds, label.key)
        block = self._blocks[at]
        del self._lanes[block.pop(bisect_left(block, label.key))]
        if not block and self._bounds:
            del self._blocks[at], self._bounds[min(at, len(self._bounds) - 1)]

    def victim(self) -> Label:
        lane = self._lanes[self._blocks[-1][-1]]
        return lane if isinstance(lane, Label) else next(iter(lane))

    def would_evict(self, newest: Label, used: float, bound: float) -> bool:
        """Whether its turn as `victim` comes before the weight is in bounds. The last one stays.

        It subtracts as the chain does, so that both round alike.
        """
        for priority in chain.from_iterable(map(reversed, reversed(self._blocks))):
            lane = self._lanes[priority]
            for label in (lane,) if isinstance(lane, Label) else lane:
                if used <= bound:
                    return False
                if label is newest:
                    return priority is not self._blocks[0][0]
                used -= label.weight
        return False


class RoundRobinIndex:
    """One lane for each key that has items. The first lane has the turn."""

    def __init__(self, budget: int) -> None:
        self._budget = self._left = budget
        self._lanes: OrderedDict[Hashable, OrderedDict[Label, None]] = OrderedDict()
        # Keys by lane length, kept from the first eviction on.
        self._by_length: defaultdict[int, OrderedDict[Hashable, None]] | None = None
        self._longest = 0

    def add(self, label: Label) -> None:
        lane = self._lanes.get(label.key)
        if lane is None:
            lane = self._lanes[label.key] = OrderedDict()
        lane[label] = None
        if self._by_length is not None:
            self._refile(label.key, len(lane) - 1, len(lane))

    def pop(self) -> Label:
        key, lane = self._lanes.popitem(False)
        label = lane.popitem(False)[0]
        left, self._left = self._left - 1, self._budget
        if lane:
            self._lanes[key] = lane
            if left:
                self._lanes.move_to_end(key, False)
                self._left = left
        if self._by_length is not None:
            self._refile(key, len(lane) + 1, len(lane))
        return label

    def remove(self, label: Label) -> None:
        lane = self._lanes[label.key]
        del lane[label]
        if not lane:
            if lane is next(iter(self._lanes.values())):
                self._left = self._budget
            del self._lanes[label.key]
        if self._by_length is not None:
            self._refile(label.key, len(lane) + 1, len(lane))

    def victim(self) -> Label:
        if self._by_length is None:
            self._by_length = defaultdict(OrderedDict)
            for key, lane in self._lanes.items():
                self._refile(key, 0, len(lane))
        key = next(iter(self._by_length[self._longest]))
        return next(iter(self._lanes[key]))

    def _refile(self, key: Hashable, old: int, new: int) -> None:
        assert self._by_length is not None
        if new:
            self._by_length[new][key] = None
        if old:
            del self._by_length[old][key]
            if not self._by_length[old]:
                del self._by_length[old]
        if new > self._longest or self._longest not in self._by_length:
            self._longest = new


class LatestIndex:
    """One place for each key. A label that has lost its place to another is no longer here."""

    def __init__(self) -> None:
        self.by_key: OrderedDict[Hashable, Label] = OrderedDict()

    def add(self, label: Label) -> None:
        self.by_key[label.key] = label

    def pop(self) -> Label:
        return self.by_key.popitem(False)[1]

    def remove(self, label: Label) -> None:
        if self.by_key[label.key] is label:
            del self.by_key[label.key]

    def victim(self) -> None:
        """The oldest item goes, whatever its place."""


type Index = FifoIndex | PriorityIndex | RoundRobinIndex | LatestIndex


def index_for(order: Order) -> PriorityIndex | RoundRobinIndex | LatestIndex | None:
    """Under `Fifo`, a chain's buffer is its own index."""
    if isinstance(order, Priority):
        return PriorityIndex()
    if isinstance(order, Latest):
        return LatestIndex()
    return RoundRobinIndex(order.budget) if isinstance(order, RoundRobin) else None
