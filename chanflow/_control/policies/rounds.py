"""Measuring time per item at one pool size, and comparing it with the unloaded time."""

import math

import attrs

from .usage import Usage

_BASELINE_CALLS = 600
_USUAL_SPREAD = 0.6  # assumed until there are enough calls to tell
_PRECISION = 0.04  # the relative error at which a round has seen enough
_SHORTEST_ROUND = 0.5  # seconds
_LONGEST_ROUND = 3.0  # seconds, unless calls are slow
_ROUND_IN_CALL_TIMES = (4, 12)


@attrs.define
class Baseline:
    """Time per item when the back end isn't overloaded."""

    seconds: float = 0.0
    calls: float = 0.0

    def add(self, seen: Usage) -> None:
        total = self.seconds * self.calls + seen.busy_time
        self.set(total / (self.calls + seen.completed), self.calls + seen.completed)

    def set(self, seconds: float, calls: float) -> None:
        self.seconds, self.calls = seconds, min(calls, _BASELINE_CALLS)


@attrs.frozen
class Reading:
    """A round so far. ``error`` is the relative standard error of ``slowdown``."""

    slowdown: float
    error: float
    complete: bool

    @classmethod
    def of(cls, seen: Usage, baseline: Baseline, calls: Usage) -> Reading:
        weight = calls.completed / (calls.completed + 20)
        spread = max(0.2, weight * calls.spread + (1 - weight) * _USUAL_SPREAD)
        # The calls that straddle the round's edges add an error of their own.
        straddling = seen.busy_time / seen.elapsed / 3
        own_error = math.sqrt(spread**2 * seen.completed + straddling) / seen.completed
        shortest = max(_SHORTEST_ROUND, _ROUND_IN_CALL_TIMES[0] * baseline.seconds)
        longest = max(_LONGEST_ROUND, _ROUND_IN_CALL_TIMES[1] * baseline.seconds)
        return cls(
            slowdown=seen.time_per_item / baseline.seconds,
            error=math.hypot(own_error, spread / math.sqrt(baseline.calls)),
            complete=seen.elapsed >= (shortest if own_error < _PRECISION else longest),
        )

    @property
    def too_rough_to_tell(self) -> bool:
        """A tiny pool makes too few calls to show a small slowdown."""
        return self.error > 3 * _PRECISION

    def surely_above(self, slowdown: float, deviations: float = 2.5) -> bool:
        return math.log(self.slowdown / slowdown) > deviations * self.error

    def surely_below(self, slowdown: float, deviations: float = 2.5) -> bool:
        return math.log(slowdown / self.slowdown) > deviations * self.error
