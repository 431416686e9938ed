"""``debounce``: each key's latest item, once no other has come for a while."""

import math
from typing import Any, Self

from .base import NO_RESULT, Gives
from .keyed import Keyed


class Debounce(Keyed):
    verb = "debounce"
    gives = Gives.ITEMS

    def for_run(self) -> Self:
        return type(self)(self.seconds, self.key, self.max_keys)

    @property
    def held(self) -> int:  # type: ignore[override]
        return len(self.piles)

    def apply(self, item: Any, result: Any = None) -> Any:
        key = None if self.key is None else self.key(item)
        if (pile := self.piles.get(key)) is None:
            self.open(key, item)
            return self.give_overflow()
        self.latest, pile.value = pile, item
        if pile.due < math.inf or self.key is not None:
            pile.due = math.inf
            self.piles.move_to_end(key)
        return NO_RESULT

    def arguments(self) -> str:
        return str(self.seconds)
