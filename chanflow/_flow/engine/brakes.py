"""After ``stop()``, a tracked flow's first slow stage gives back the items that it hasn't begun.

They are simply never released. The quick stages before it run on until they are empty.
"""

from collections.abc import Callable
from typing import Any

from ..tracking.tracker import Tag, Tracker

GIVEN_BACK: Any = sentinel("GIVEN_BACK")  # in place of a call's result

_SLOW_SECONDS = 0.002


class Rivals:
    """The stages in the other branches of a ``tee``. They would get an item again, too."""

    def __init__(self, *, must_not_repeat: bool = False) -> None:
        self.brakes: list[Brake | Rivals] = []
        self.must_not_repeat = must_not_repeat

    @property
    def is_slow(self) -> bool:
        return self.must_not_repeat or any(
            each.must_not_repeat or each.is_slow for each in self.brakes
        )


# Past this, to give one result back would be to repeat others that have gone on.
NO_WAY_BACK = Rivals(must_not_repeat=True)


class Brake:
    """One for each stage that has an operator.

    Attributes:
        must_not_repeat: However quick it is, another branch must not make it see an item twice.
        last_tag: That of the last item begun. Others made from the same source item must follow.
    """

    def __init__(
        self,
        tracker: Tracker,
        seconds_per_call: Callable[[], float],
        earlier: tuple[Brake | Rivals, ...],
        *,
        must_not_repeat: bool,
    ) -> None:
        self.must_not_repeat = must_not_repeat
        self.last_tag: Tag = None
        self.given_back = 0
        self._tracker = tracker
        self._seconds_per_call = seconds_per_call
        self._earlier = earlier
        self._was_slow = False

    @property
    def is_slow(self) -> bool:
        self._was_slow = self._was_slow or self._seconds_per_call() > _SLOW_SECONDS
        return self._was_slow

    def gives_back(self, tag: Tag, *, was_slow_lately: bool) -> bool:
        if not self._tracker.can_give_back(tag):
            return False
        is_slow = self.is_slow or was_slow_lately
        return self.given_back > 0 or (is_slow and not any(each.is_slow for each in self._earlier))
