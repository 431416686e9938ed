"""``for_each``: a call for its effect. The flow ends here, so its result goes nowhere."""

from typing import Any

from ..._base.mistakes import check_ran
from .base import Operator


class ForEach(Operator):
    verb = "for_each"
    keeps_item_on = None

    def is_spent(self, result: Any) -> bool:
        check_ran(result)
        return True

    def apply(self, item: Any, result: Any = None) -> Any:
        check_ran(result)
        return item
