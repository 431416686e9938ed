"""``filter``: the items whose call gave a true result."""

from typing import Any

from ..._base.mistakes import check_ran
from .base import NO_RESULT, Gives, Operator


class Filter(Operator):
    verb = "filter"
    gives = Gives.ITEMS
    keeps_item_on = True

    def is_spent(self, result: Any) -> bool:
        return result is False or result is None

    def apply(self, item: Any, result: Any = None) -> Any:
        if not result:
            return NO_RESULT
        check_ran(result)
        return item
