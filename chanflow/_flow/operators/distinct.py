"""``distinct``: the items whose keys haven't been seen lately."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Self

from ..._base.mistakes import check_not_awaitable
from .base import NO_RESULT, Gives, Operator


class Distinct(Operator):
    verb = "distinct"
    gives = Gives.ITEMS
    instead_of_resuming = "filter against a store of your own, or make the sink ignore repeats"

    def __init__(self, key: Callable[[Any], Hashable] | None, remember: float) -> None:
        self._key = key
        self._remember = self._room = remember
        self._seen = OrderedDict[Hashable, None]()

    def for_run(self) -> Self:
        return type(self)(self._key, self._remember)

    def apply(self, item: Any, result: Any = None) -> Any:
        key, seen = item if self._key is None else self._key(item), self._seen
        if key in seen:
            seen.move_to_end(key)
            return NO_RESULT
        if key is not item:
            check_not_awaitable(key)
        seen[key] = None
        if self._room:
            self._room -= 1
        else:
            seen.popitem(False)
        return item

    def arguments(self) -> str:
        return f"remember={self._remember}"
