"""The first half of ``route``: each item, with the number of the branch that is to get it."""

from collections.abc import Hashable, Iterable
from typing import Any

from .base import Gives, Operator


class Route(Operator):
    verb = "route"
    gives = Gives.ITEMS

    def __init__(self, keys: Iterable[Hashable], *, has_default: bool) -> None:
        self._numbers = {key: number for number, key in enumerate(keys)}
        self._default = len(self._numbers) if has_default else None

    def apply(self, item: Any, result: Any = None) -> Any:
        if (number := self._numbers.get(result, self._default)) is None:
            raise KeyError(
                f"route has no branch for this item's key, of type {type(result).__name__}; it "
                f"has {', '.join(map(repr, self._numbers))}. Add one, or pass default="
            )
        return number, item
