"""The default scaling policy: which of three situations a pool is in."""

import math
from collections.abc import Callable

import attrs

from .demand import UTILISATION, Demand
from .limit import HEADROOM, LimitSearch
from .protocols import Resize, ScalingSample
from .usage import Usage

_SHRINK_BELOW = 0.9  # of the size; smaller differences are noise
_SHRINK_EVERY = 1.0  # seconds
_SHRINK_STEP = 0.7
_BEHIND_SECONDS = 2.0  # of arrivals, in the backlog
_DOUBTS_TO_CHANGE = 4  # intervals in a row
_TRUSTED_AFTER_SECONDS = 2.0  # of keeping up at one size: calls are then taken to be unloaded
_FIRST_CALLS = 30  # taken to be unloaded, for want of anything better
_LIMIT_KEPT_SECONDS = 30.0
_BLOCKED = 0.2  # of the time
_BLOCKED_UTILISATION = 0.7
_MOST_SLOWDOWN = 1.3  # more is taken for queueing, which more workers don't cure


@attrs.frozen
class Adaptive:
    """Sizes a pool with no tuning.

    - While its output is full, it shrinks to what the consumer takes.
    - While it keeps up, it has ``(arrival rate + backlog per second) * time per item / 0.8``
      workers. It grows at once, and shrinks by up to 30% each second.
    - While it can't keep up, it doubles until calls slow down, then settles just above the
      limit that this reveals, and keeps testing it in both directions.
    """

    def scaler(self, minimum: int, maximum: int) -> Callable[[ScalingSample], Resize | None]:
        return _AdaptiveScaler(minimum, maximum)


class _AdaptiveScaler:
    def __init__(self, minimum: int, maximum: int) -> None:
        self._demand = Demand()
        self._search = LimitSearch(minimum, maximum)
        self._recent = Usage()
        self._behind = False
        self._doubts = 0
        self._keeping_up_for = self._steady_for = self._oversized_for = 0.0

    def __call__(self, sample: ScalingSample) -> Resize | None:
        demand, recent = self._demand, self._recent
        demand.observe(sample)
        recent.add(sample, math.exp(-sample.elapsed / max(1.5, 4 * demand.time_per_item)))
        self._track_backlog(sample)
        if (
            max(recent.blocked_time / recent.elapsed, sample.blocked_time / sample.elapsed)
            > _BLOCKED
        ):
            return self._follow_consumer(sample)
        if self._behind:
            self._steady_for = 0.0
            return self._search.step(sample, demand.calls)
        return self._follow_arrivals(sample)

    def _track_backlog(self, sample: ScalingSample) -> None:
        """Change between keeping up and being behind only on lasting evidence."""
        pressed = bool(sample.senders_waiting or sample.sends_held or sample.refused)
        if self._behind:
            disagrees = bool(sample.idle_times) and not (pressed or sample.backlog)
        else:
            usual = max(sample.workers, _BEHIND_SECONDS * self._demand.arrival_rate)
            disagrees = pressed or sample.backlog > usual
        self._doubts = self._doubts + 1 if disagrees else 0
        just_begun = pressed and not (self._behind or self._keeping_up_for)
        if self._doubts >= _DOUBTS_TO_CHANGE or just_begun:
            self._behind, self._doubts = not self._behind, 0
            self._search.restart(sample.workers)
        self._keeping_up_for = 0.0 if self._behind else self._keeping_up_for + sample.elapsed

    def _follow_consumer(self, sample: ScalingSample) -> Resize | None:
        search = self._search
        search.restart(sample.workers, gently=True)
        seconds = self._demand.time_per_item
        if search.baseline.seconds:
            seconds = min(seconds, _MOST_SLOWDOWN * search.baseline.seconds)
        needed = self._recent.emitted / self._recent.elapsed * seconds
        needed += self._recent.resting_time / self._recent.elapsed
        room = sample.workers + (sample.workers < HEADROOM * search.limit)
        return self._approach(
            sample, min(needed / _BLOCKED_UTILISATION, room), "the output is full"
        )

    def _follow_arrivals(self, sample: ScalingSample) -> Resize | None:
        demand, search = self._demand, self._search
        if self._keeping_up_for > _LIMIT_KEPT_SECONDS:
            search.limit = math.inf
        unloaded = search.limit == math.inf and self._steady_for > _TRUSTED_AFTER_SECONDS
        first_calls = search.baseline.calls < _FIRST_CALLS
        if demand.calls.completed >= 1 and (first_calls or (unloaded and not sample.backlog)):
            search.baseline.set(demand.time_per_item, demand.calls.completed)
        # More workers than there are items to give them can wait until the next sample.
        items = sample.busy + sample.backlog + sample.senders_waiting + sample.refused
        size = min(demand.workers, _MOST_SLOWDOWN * search.limit, max(items, sample.workers + 1))
        if self._recent.resting_time and size < sample.workers:  # resting workers aren't spare
            size = max(size, min(sample.workers, self._recent.occupied / UTILISATION))
        self._steady_for = 0.0 if size > sample.workers else self._steady_for + sample.elapsed
        reason = f"{demand.arrival_rate:.3g} items a second, {demand.time_per_item:.3g} s each"
        return self._approach(sample, size, reason)

    def _approach(self, sample: ScalingSample, size: float, reason: str) -> Resize | None:
        """Grow at once, and shrink slowly."""
        workers = math.ceil(size)
        oversized = workers < _SHRINK_BELOW * sample.workers
        self._oversized_for = self._oversized_for + sample.elapsed if oversized else 0.0
        if workers > sample.workers:
            return Resize(workers, reason)
        if self._oversized_for < _SHRINK_EVERY:
            return None
        self._oversized_for = 0.0
        return Resize(max(workers, math.floor(_SHRINK_STEP * sample.workers)), reason)
