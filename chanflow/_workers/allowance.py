"""How many calls may run at once, going by which of them fail. It knows nothing of trio.

A failure takes a slot away, and a success gives a fiftieth of one back. So at a back end's limit
about one call in fifty fails. Three things keep failures from narrowing it for nothing:

- Now and then it *leaps* up: again soon if the last leap held, and ever more rarely if not. So
  rare failures don't slow its growth, and it finds a limit that has risen.
- A *burst* may be an outage, or a run of bad items. So when calls succeed again, it goes back at
  once. Short bursts may be a quota for each second, and timeouts that return at once are
  overload: then it goes back only by the share of the time that was free of them.
- Failures that persist while it halves don't come from the load. It lets go, and from then on
  *excuses* that share of them. Where many are refused even then, `Bottom` decides.
"""

import math

import attrs

from .bottom import PROBATION_LIMIT, Bottom, Kind

_GIVEN_BACK = 0.02
_HEADROOM = 1.5  # a limit this far above the calls that run holds nothing back
_LEAP = 1.25
_LEAP_EVERY = (1.0, 64.0)  # call times
_LEAP_TESTED_FOR = 2  # call times
_DEEP_BURST = 0.7  # of the limit, or less, is left after it
_BURST_KEEPS = (0.5, 0.9)
_BLIP_SECONDS = 1  # a quota for each second can't cause a longer burst
_OUTAGE_SECONDS = 2
_BOTTOM = 1.5
_EVIDENCE = 5  # failures
# If a limit that has halved was right, fewer fail than the first. If it was too wide, more.
_UNRELATED_SHARE = (2.5 * _GIVEN_BACK, 0.25)
_EXCUSE_MARGIN = 2
_EXCUSE_LIFE = 300  # call times
_EXCUSES_SAVED = 10  # successes' worth, and `_EVIDENCE` more


@attrs.define
class _Decline:
    """What has come of the calls that started since the limit last stood at ``start``."""

    start: float = 0.0
    after: int = 0  # the number of calls that had started
    failures: int = 0
    successes: int = 0
    lone_errors: int = 0  # of calls that had the back end to themselves
    lone_successes: int = 0

    def is_over(self, limit: float) -> bool:
        has_halved = limit <= self.start / 2 and self.failures >= _EVIDENCE
        return has_halved or self.lone_errors >= _EVIDENCE

    def unrelated_odds(self) -> float:
        """The failures for each success, if they don't come from the load. Otherwise 0."""
        if self.lone_errors >= _EVIDENCE:
            return self.lone_errors / self.lone_successes if self.lone_successes else math.inf
        least, most = _UNRELATED_SHARE
        is_unrelated = least < self.failures / (self.failures + self.successes) <= most
        return self.failures / self.successes if is_unrelated else 0.0


@attrs.define
class _Excuses:
    """For one kind of failure."""

    per_success: float = 0.0
    saved: float = 0.0

    def learn(self, odds: float) -> None:
        """Infinite odds are a run of bad items, which is excused until it ends."""
        self.per_success += 0 if odds == math.inf else _EXCUSE_MARGIN * odds
        self.saved = _EVIDENCE + odds

    def earn(self, running: int) -> None:
        self.per_success *= 1 - 1 / (_EXCUSE_LIFE * running)
        most = _EXCUSES_SAVED * self.per_success + min(_EVIDENCE, self.per_success / _GIVEN_BACK)
        self.saved = min(most, self.saved + self.per_success)


@attrs.frozen
class _Burst:
    kind: Kind
    limit: float  # in effect, as it began
    allowed: float  # which may have been more
    after: int
    began: float


class Allowance:
    """Calls are numbered as they start. ``running`` includes the one that has just ended."""

    def __init__(self, now: float) -> None:
        self._excuses: dict[Kind, _Excuses] = {}
        self.bottom = Bottom(now)
        self._calm_since = now
        self._restored_after = -math.inf
        self._let_go()

    def _let_go(self) -> None:
        self.limit = math.inf
        self._burst: _Burst | None = None
        self._decline = _Decline()
        self._leap_every = _LEAP_EVERY[0]
        self._before_leap = 0.0
        self._since_leap = 0
        self._has_failed_since_leap = self._was_knocked_back = False

    @property
    def is_idle(self) -> bool:
        """Whether it has no use for news of successes."""
        return self.limit == math.inf and not (self._excuses or self.bottom.gap)

    @property
    def usual(self) -> float:
        """The limit, apart from a burst that is going on."""
        return self.limit if self._burst is None else max(self.limit, self._burst.limit)

    @property
    def is_deep_in_a_burst(self) -> bool:
        return self.limit < min(_DEEP_BURST * self.usual, self.usual - 2)

    def count_failure(self, kind: Kind, now: float) -> None:
        """Any failure, even one that is its item's own doing."""
        if kind != "error" and self.bottom.fail(self.usual, now):
            self.limit, self._burst = 1, None

    def fail(self, kind: Kind, running: int, waiting: int, started: int, now: float) -> None:
        if kind != "error" and self.bottom.is_on_probation:
            self.bottom.narrowing[kind] += 1
            return
        if (excuses := self._excuses.get(kind)) and excuses.saved >= 1:
            excuses.saved -= 1
            return
        limit = min(self.limit, running)
        in_effect = running + waiting if self.limit == math.inf else limit
        self._burst = self._burst or _Burst(kind, in_effect, self.limit, started, now)
        self.limit, self._has_failed_since_leap = max(1, limit - 1), True
        # Load undoes a leap soon, or all at once. Failures at random only wear it away.
        is_soon = self._since_leap < _LEAP_TESTED_FOR * max(limit, _EVIDENCE)
        is_at_once = self._burst.limit - self.limit > max(2, (_LEAP - 1) / 2 * limit)
        is_undone = self.limit < math.sqrt(_LEAP) * self._before_leap
        self._was_knocked_back |= is_undone and (is_soon or is_at_once)
        if limit > self._decline.start or not self._decline.start:
            self._decline = _Decline(max(2 * _BOTTOM, limit), started)
        decline = self._decline
        decline.failures += 1
        decline.lone_errors += kind == "error" and running == 1
        if not decline.is_over(self.usual):
            return
        if odds := decline.unrelated_odds():
            self._excuses.setdefault(kind, _Excuses()).learn(odds)
            self._let_go()
        elif self.limit > _BOTTOM or not decline.lone_errors:
            self._decline, self._leap_every = _Decline(), _LEAP_EVERY[0]

    def succeed(self, number: int, running: int, now: float) -> None:
        for kind, excuses in list(self._excuses.items()):
            excuses.earn(running)
            if excuses.per_success < _GIVEN_BACK:
                del self._excuses[kind]
        if self._burst is not None and number > self._burst.after:
            self._end_burst(self._burst, number, now)
        was_on_probation = self.bottom.is_on_probation
        if odds := self.bottom.succeed(self.usual, now):
            for kind, each in odds.items():
                self._excuses.setdefault(kind, _Excuses()).learn(each)
            return self._let_go()
        if self.bottom.is_on_probation or was_on_probation:
            self.limit, self._burst = PROBATION_LIMIT if self.bottom.is_on_probation else 1, None
            return
        if self.limit == math.inf:
            return self._let_go()
        self._decline.successes += number > self._decline.after
        self._decline.lone_successes += running == 1
        if is_binding := self.limit < _HEADROOM * running + 2:
            self.limit += _GIVEN_BACK
        self._since_leap += 1
        if self._since_leap >= self._leap_every * max(self.limit, _EVIDENCE):
            self._leap(is_binding)

    def _leap(self, is_binding: bool) -> None:
        if not (is_binding or self._has_failed_since_leap):
            return self._let_go()
        has_held = not (is_binding and self._was_knocked_back)
        least, most = _LEAP_EVERY
        self._leap_every = max(least, min(most, self._leap_every * (0.5 if has_held else 4)))
        self._before_leap, self._since_leap = self.limit, 0
        self._has_failed_since_leap = self._was_knocked_back = False
        if is_binding:
            self.limit = max(_LEAP * self.limit, self.limit + 1)

    def _end_burst(self, burst: _Burst, number: int, now: float) -> None:
        if self.is_deep_in_a_burst:
            restored, seconds = burst.allowed, now - burst.began
            was_undone_at_once = burst.after < self._restored_after + 2 * burst.limit
            if seconds < _OUTAGE_SECONDS or (was_undone_at_once and burst.kind == "timeout"):
                least, most = _BURST_KEEPS
                calm = 1 - seconds / (now - self._calm_since or 1)
                restored = burst.limit * max(least, min(most, calm))
            self.limit, self._calm_since = max(self.limit, restored), now
            self._restored_after, self._decline = number, _Decline()
            if seconds > _BLIP_SECONDS:
                self._leap_every = _LEAP_EVERY[0]
        self._burst = None
