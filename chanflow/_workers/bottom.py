"""When calls are refused even one or two at a time: is that a low rate limit, or chance?

To find out, a few more run at once, on *probation*. If more gets done, narrowing was no use. If
not, calls are spaced out to the rate that got through, and the gap closes while none is refused.
"""

from collections import Counter
from typing import Literal

type Kind = Literal["refusal", "timeout", "error"]

PROBATION_LIMIT = 6
_BOTTOM = 3
_EVIDENCE = (12, 48)  # successes before a probation: more, each time that one fails
_PROBATION_LENGTH = 24  # successes
_FEWEST_FAILURES = 0.25  # for each success, to call for one
_WORSE = 3  # times as many failures end it early
_GAIN = 1.5
_GAP_SHRINKS = 0.995  # after one success, twice over after the next in a row, and so on
_GAP_GROWS = 1.2


class Bottom:
    """``limit`` is the allowance's, apart from a burst."""

    def __init__(self, now: float) -> None:
        self._gap = self._widest_gap = self._seconds_each = 0.0
        self._in_a_row = 0
        self._evidence = _EVIDENCE[0]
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

    def fail(self, limit: float, now: float) -> bool:
        """Count a refusal or a timeout, and say whether that ends a probation."""
        self._failures += self.is_on_probation or limit < _BOTTOM
        self._gap, self._in_a_row = min(self._widest_gap, self._gap * _GAP_GROWS), 0
        allowed = _WORSE * (PROBATION_LIMIT + self._odds_before * self._successes)
        if is_over := self.is_on_probation and self._failures > allowed:
            self._space_out(now)
        return is_over

    def succeed(self, limit: float, now: float) -> dict[Kind, float]:
        """Count a success. If that passes a probation, return the odds of each kind of failure."""
        self._successes += 1
        self._in_a_row += 1
        self._gap *= _GAP_SHRINKS**self._in_a_row * (self._gap > self._widest_gap / 4)
        seconds_each, odds = (now - self._since) / self._successes, {}
        if not self.is_on_probation:
            if limit >= _BOTTOM:
                self._failures, self._successes, self._since = 0, 0, now
            elif self._successes >= self._evidence:
                self._seconds_each, before = seconds_each, self._failures / self._successes
                self._start_over(now, before if before >= _FEWEST_FAILURES else 0)
        elif self._successes == _PROBATION_LENGTH:
            if _GAIN * seconds_each > self._seconds_each:
                self._space_out(now)
            else:
                odds = {kind: count / self._successes for kind, count in self.narrowing.items()}
                self._gap = self._widest_gap = 0
                self._start_over(now)
        return odds

    def _space_out(self, now: float) -> None:
        # A gap slows what is measured next, so that must never widen it.
        self._gap = self._widest_gap = self._widest_gap if self._gap else self._seconds_each
        self._evidence = min(2 * self._evidence, _EVIDENCE[1])
        self._start_over(now)
