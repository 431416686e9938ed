"""A chain that gives out only a few items with equal keys at a time. The rest stay buffered.

Each key has ``width`` *places*. An item needs one to be taken, and keeps it until `leave`. Items
without one still count for the capacity and the quotas, and can expire or be evicted.

It is for a pool, which listens. Nothing may wait in ``receive``.
"""

from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

import trio
from outcome import Value

from .._base.nothing import NOTHING
from .hooks import Listener
from .labelled import LabelledChain
from .labels import Label
from .options import ChainSettings
from .orders import FifoIndex, Index, index_for


class _Line:
    def __init__(self, options: ChainSettings) -> None:
        self.index: Index = index_for(options.order) or FifoIndex()
        self.length = 0

    def add(self, label: Label) -> None:
        self.index.add(label)
        self.length += 1

    def pop(self, label: Label | None = None) -> Label:
        self.length -= 1
        if label is None:
            return self.index.pop()
        self.index.remove(label)
        return label


class KeyedChain[T](LabelledChain[T]):
    __slots__ = ("_lane_of", "_lines", "_placed", "_places_taken", "_ready", "_width")

    def __init__(self, options: ChainSettings, key: Callable[[Any], Hashable], width: int) -> None:
        super().__init__(options)
        self.buffer = OrderedDict[Label, None]()  # under any order, it is emptied from the front
        self._lane_of = key
        self._width = width
        self._placed: set[Label] = set()
        self._places_taken = Counter[Hashable]()
        self._ready = _Line(options)  # buffered, with a place
        self._lines: dict[Hashable, _Line] = {}  # buffered, without one

    @trio.lowlevel.disable_ki_protection
    def label(self, item: T) -> Label:
        label = super().label(item)
        label.lane = self._lane_of(item)
        hash(label.lane)
        return label

    def _try_place(self, label: Label) -> bool:
        if self._places_taken[label.lane] == self._width:
            return False
        self._places_taken[label.lane] += 1
        self._placed.add(label)
        return True

    def _hungry_listener(self, label: Label | None = None) -> Listener | None:
        listener = super()._hungry_listener()
        return listener if listener and (label is None or self._try_place(label)) else None

    def _can_pop(self) -> bool:
        return self._ready.length > 0

    def push(self, item: T, label: Label) -> None:
        super().push(item, label)
        if self._try_place(label):
            self._ready.add(label)
        else:
            self._lines.setdefault(label.lane, _Line(self.options)).add(label)

    def pop(self, label: Label | None = None) -> T:
        if label is None and not self._can_pop():  # it is being emptied
            label = next(iter(self.buffer))
        if label is None or label in self._placed:
            return super().pop(self._ready.pop(label))
        return super().pop(self._pop_line(label.lane, label))

    def _pop_line(self, lane: Hashable, label: Label | None = None) -> Label:
        line = self._lines[lane]
        if line.length == 1:
            del self._lines[lane]
        return line.pop(label)

    @trio.lowlevel.enable_ki_protection
    def take(self, or_end: bool = True) -> T:
        self.expire()
        if self._can_pop():
            return super().take(or_end)
        item: T = NOTHING
        if waiter := next((each for each in self.senders if self._try_place(each.label)), None):
            self.dequeue_sender(waiter)
            self.delivered += 1
            waiter.wake(Value(None))
            item = waiter.item
        return item

    @trio.lowlevel.enable_ki_protection
    def leave(self, label: Label) -> None:
        """That item is no longer in the chain, and is finished with."""
        if label not in self._placed:
            return
        self._placed.remove(label)
        if label.lane in self._lines:
            self._placed.add(successor := self._pop_line(label.lane))
            self._ready.add(successor)
        elif self._places_taken[label.lane] > 1:
            self._places_taken[label.lane] -= 1
        else:
            del self._places_taken[label.lane]
        self.notify_listeners()
