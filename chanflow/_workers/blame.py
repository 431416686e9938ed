"""Telling refusals that are an item's own doing from an outage."""

import math
from collections.abc import Hashable

import attrs

_MOST_KEYS = 1024
_MOST_DOUBT = 8  # items
_DOUBT_KEPT = 0.99  # after each success
_OUTLIVED_KEPT = 0.9
_OUTLIVED_AT_A_LOW_RATE = 3
_USUAL_CHANCE = 0.2  # of a refusal, up to which it costs a whole attempt
_LOWEST_PRICE = 0.05


@attrs.define
class Record:
    """One item's failed attempts."""

    calls: int = 0
    spent: int = 0
    refusals: int = 0  # of those spent, the ones that a pause would give back
    is_to_blame: bool = False  # it was refused again after others got through
    first_refused: float = math.inf
    stamp: float = math.inf  # attempts with higher numbers came after its last refusal
    first_stamp: float = math.inf  # likewise for the first that named no wait
    pauses: int = 0  # that had ended by its last refusal


class Doubt:
    """Where some items are always refused, they can fill every worker, or the whole window.

    That looks like an outage. So once such items have been seen, a few more must fail before a
    pause begins.
    """

    def __init__(self) -> None:
        self.items = 0.0
        self._was_acted_on = False
        self._refusals_outlived = 0.0  # beyond the first, by recent items that then succeeded

    @property
    def price_of_a_refusal(self) -> float:
        """In attempts. Where others got through after many refusals, one says little."""
        chance = max(_USUAL_CHANCE, self._refusals_outlived / (1 + self._refusals_outlived))
        return max(_LOWEST_PRICE, math.log(chance, _USUAL_CHANCE))

    def suspect_a_low_rate(self) -> None:
        """A pause may have been the wait for a low rate limit, which will refuse many more."""
        self._refusals_outlived = max(self._refusals_outlived, _OUTLIVED_AT_A_LOW_RATE)

    def on_given_up(self, *, was_overtaken: bool) -> None:
        if was_overtaken:
            self.items = min(_MOST_DOUBT, self.items + _MOST_DOUBT / 2)
        elif self.items >= 1:
            self.items -= 1
            self._was_acted_on = True

    def on_success(self, *, after_refusals: int) -> None:
        self._refusals_outlived = max(after_refusals - 1, self._refusals_outlived * _OUTLIVED_KEPT)
        if after_refusals > 1:  # so being refused again proves little here
            self.items = max(0, self.items - _MOST_DOUBT / 2)
        else:
            self.items = _MOST_DOUBT if self._was_acted_on else self.items * _DOUBT_KEPT
        self._was_acted_on = False


class FailingKeys:
    """The keys whose latest items have all failed, such as a host that is down for good."""

    def __init__(self) -> None:
        self.counts: dict[Hashable, int] = {}

    def __contains__(self, key: Hashable) -> bool:
        return self.counts.get(key, 0) > 1

    def on_failure(self, key: Hashable) -> None:
        self.counts[key] = self.counts.pop(key, 0) + 1
        if len(self.counts) > _MOST_KEYS:
            del self.counts[next(iter(self.counts))]

    def on_success(self, key: Hashable) -> None:
        self.counts.pop(key, None)
