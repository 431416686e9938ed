"""``take_while``: the items before the first whose call gives a false result."""

from typing import Any

from ..._base.mistakes import check_ran
from .base import Gives, Operator, Results


class TakeWhile(Operator):
    verb = "take_while"
    gives = Gives.ITEMS
    can_end = keeps_item_on = True

    def apply(self, item: Any, result: Any = None) -> Any:
        check_ran(result)
        return item if result else Results((), last=True)
