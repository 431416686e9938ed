"""When calls are refused even one or two at a time: is that a low rate, or chance?

To find out, a few more run at once, on *probation*. A rate then refuses a larger share of them,
and from then on calls are spaced out. Chance refuses the same share, so more gets done.
"""

import math
from collections import Counter
from typing import Literal, TypeAlias

Kind: TypeAlias = Literal["refusal", "timeout", "error"]

PROBATION_LIMIT = 6
_BOTTOM = 3
_EVIDENCE = 12  # successes; twice as many end a probation
_ODDS = (0.25, 3)  # failures for each success; fewer need no probation, and more are no chance
_MARGIN = 1.5
_SLACK = 6  # failures
_WIDEST_GAP = 1.1  # times the seconds that each success took
_GAP_STEPS = (0.995, 1.1)  # after a success, and a failure
_USUAL_SHARE = 0.1  # of first attempts that are refused, at which an attempt has its full price
_LOWEST_PRICE = 0.05
_SHARE_KEPT = 0.8


class Bottom:
    """``limit`` is the allowance's, apart from a burst."""

    def __init__(self, now: float) -> None:
        self._gap = self._widest_gap = self._seconds_each = 0.0
        self._share_refused = 0.0
        self._evidence = _EVIDENCE
        self._start_over(now)

    def _start_over(self, now: float, odds: float = 0) -> None:
        self._since, self._odds_before = now, odds
        self._failures = self._successes = 0
        self.narrowing = Counter[Kind]()  # the failures that are not their items' own doing

    @property
    def is_on_probation(self) -> bool:
        return self._odds_before > 0

    @property
    def gap(self) -> float:
        """The least seconds from one call's start to the next."""
        return 0 if self.is_on_probation else self._gap

    def price(self, limit: float) -> float:
        """How much of an attempt a refusal costs: less, the less it says about its item."""
        if limit >= _BOTTOM and not (self.is_on_probation or self._gap):
            return 1
        share = max(_USUAL_SHARE, self._share_refused)
        return max(_LOWEST_PRICE, math.log(share, _USUAL_SHARE))

    def on_first_attempt(self, *, was_refused: bool) -> None:
        self._share_refused += (1 - _SHARE_KEPT) * (was_refused - self._share_refused)

    def fail(self, limit: float, now: float) -> bool:
        """Count a refusal or a timeout, and say whether that ends a probation."""
        self._failures += self.is_on_probation or limit < _BOTTOM
        self._gap = min(self._widest_gap, self._gap * _GAP_STEPS[1])
        allowed = _SLACK + _MARGIN * self._odds_before * self._successes
        if not self.is_on_probation or self._failures <= allowed:
            return False
        self._evidence *= 2
        self._space_out()
        self._start_over(now)
        return True

    def succeed(self, limit: float, now: float) -> dict[Kind, float]:
        """Count a success. If that shows it to be chance, return the odds of each kind."""
        self._successes += 1
        self._gap *= _GAP_STEPS[0] * (self._gap > self._widest_gap / 4)
        odds = {}
        if self.is_on_probation:
            if self._successes == 2 * _EVIDENCE:
                if _MARGIN * (now - self._since) < self._seconds_each * self._successes:
                    odds = {kind: n / self._successes for kind, n in self.narrowing.items()}
                    self._gap = 0
                self._start_over(now)
        elif limit >= _BOTTOM:
            self._failures, self._successes, self._since = 0, 0, now
        elif self._successes >= self._evidence:
            self._seconds_each = (now - self._since) / self._successes
            before, (least, most) = self._failures / self._successes, _ODDS
            if before > most and not self._gap:
                self._space_out()
            self._start_over(now, before if least <= before <= most else 0)
        return odds

    def _space_out(self) -> None:
        self._gap = self._widest_gap = _WIDEST_GAP * self._seconds_each
