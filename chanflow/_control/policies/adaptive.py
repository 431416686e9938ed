"""The default scaling policy: which of three situations a pool is in."""

import math
from collections.abc import Callable
from typing import Literal

import attrs

from ..._base.checks import field_check
from .climbing import ThroughputSearch
from .demand import UTILISATION, Demand
from .limit import HEADROOM, LimitSearch
from .protocols import Resize, ScalingSample
from .start import Start
from .trial import GrowthTrial
from .usage import Usage

_SHRINK_BELOW = 0.9  # of the size; smaller differences are noise
_SHRINK_EVERY = 1.0  # seconds
_SHRINK_STEP = 0.7
_BEHIND_SECONDS = 2.0  # of arrivals, in the backlog
_DOUBTS_TO_CHANGE = 4  # intervals in a row
_TRUSTED_AFTER_SECONDS = 2.0  # of keeping up at one size: calls are then taken to be unloaded
_FIRST_CALLS = 30  # taken to be unloaded, for want of anything better
_LIMIT_KEPT_SECONDS = 30.0
_STALL_CALLS = 10  # that should have ended by now, when none has
_STALLED_SIZE = 8
_CALLS_IN_HISTORY = 2000
_ERRATIC = 2.0
_ON_TRIAL = 1.6  # times the unloaded time
_BLOCKED = 0.2  # of the time
_BLOCKED_UTILISATION = 0.7
_MOST_SLOWDOWN = 1.3  # more is taken for queueing, which more workers don't cure


def _check_prefer(option: str, value: object) -> None:
    if value not in ("latency", "throughput"):
        raise ValueError(f'{option} must be "latency" or "throughput", got {value!r}')


@attrs.frozen
class Adaptive:
    """Sizes a pool with no tuning.

    - While its output is full, it shrinks to what the consumer takes.
    - While it keeps up, it has ``(arrival rate + backlog per second) * time per item / 0.8``
      workers. It grows at once, and shrinks by up to 30% each second.
    - While it can't keep up, it doubles until calls slow down, then settles just above the
      limit that this reveals, and keeps testing it in both directions.

    It starts with 8 workers if it has items for them, and doubles in each call's time.

    Attributes:
        prefer: "latency" stops where calls begin to slow. "throughput" goes on for as long as
            more gets done, as on a server that batches, and may keep a long queue at others.
    """

    prefer: Literal["latency", "throughput"] = attrs.field(
        default="latency", validator=field_check(_check_prefer)
    )

    def scaler(self, minimum: int, maximum: int) -> Callable[[ScalingSample], Resize | None]:
        return _AdaptiveScaler(minimum, maximum, self.prefer == "throughput")


class _AdaptiveScaler:
    def __init__(self, minimum: int, maximum: int, for_throughput: bool) -> None:
        self._maximum = maximum
        self._start: Start | None = Start()
        self._climb = ThroughputSearch(minimum, maximum)
        self._for_throughput = for_throughput
        self._history = Usage()
        self._trial: GrowthTrial | None = None
        self._silent_for = 0.0
        self._demand = Demand()
        self._search = LimitSearch(minimum, maximum)
        self._recent = Usage()
        self._behind = False
        self._doubts = 0
        self._keeping_up_for = self._steady_for = self._oversized_for = 0.0

    def __call__(self, sample: ScalingSample) -> Resize | None:
        demand, recent = self._demand, self._recent
        self._silent_for = 0.0 if sample.completed else self._silent_for + sample.elapsed
        if sample.troubled or self._has_stalled(sample):
            return self._sit_out(sample)
        demand.observe(sample)
        self._history.add(sample, math.exp(-sample.completed / _CALLS_IN_HISTORY))
        recent.add(sample, math.exp(-sample.elapsed / max(1.5, 4 * demand.time_per_item)))
        self._track_backlog(sample)
        if (
            max(recent.blocked_time / recent.elapsed, sample.blocked_time / sample.elapsed)
            > _BLOCKED
        ):
            self._start = None
            return self._follow_consumer(sample)
        if self._start is not None:
            decision = self._follow_start(self._start, sample)
            if decision is not None or _waiting(sample):
                return decision
        if not self._behind:
            return self._follow_arrivals(sample)
        self._steady_for = 0.0
        if self._goes_by_throughput:
            self._search.discard_round()
            return self._climb.step(sample, self._history.slow_call)
        self._climb.restart()
        return self._search.step(sample, demand.calls)

    @property
    def _goes_by_throughput(self) -> bool:
        """Where a few calls take most of the time, the mean says little about the load."""
        return self._for_throughput or self._history.spread > _ERRATIC

    def _has_stalled(self, sample: ScalingSample) -> bool:
        """Calls hang, or a few very slow ones have taken every worker."""
        seconds = self._demand.calls.mean_call
        overdue = self._silent_for * sample.busy > _STALL_CALLS * seconds
        return bool(seconds) and overdue and self._silent_for > max(2 * seconds, sample.elapsed)

    def _sit_out(self, sample: ScalingSample) -> Resize | None:
        """What it measures now says nothing about the size."""
        self._search.discard_round()
        self._climb.restart()
        if sample.timeouts and self._trial is not None:  # growing has made calls time out
            limit = self._trial.throughput * self._search.baseline.seconds
            self._fall_behind(limit)
            return Resize(math.ceil(_ON_TRIAL * limit), "more workers only made calls time out")
        is_held_up = _waiting(sample) and sample.busy >= sample.workers
        if is_held_up and sample.workers < _STALLED_SIZE:
            return Resize(sample.workers + 1, "slow calls have taken every worker")
        return None

    def _follow_start(self, start: Start, sample: ScalingSample) -> Resize | None:
        decision = start.step(sample, _waiting(sample))
        if start.is_over or (sample.workers >= self._maximum and start.unloaded.completed):
            self._start = None
            self._search.baseline.set(start.baseline, min(_FIRST_CALLS, start.unloaded.completed))
            if start.has_slowed:
                self._fall_behind(start.most_throughput * start.baseline)
        elif not _waiting(sample) and self._demand.calls.completed > _FIRST_CALLS:
            self._start = None
        return decision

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
        size = min(size, self._most_on_trial(sample))
        if self._recent.resting_time and size < sample.workers:  # resting workers aren't spare
            size = max(size, min(sample.workers, self._recent.occupied / UTILISATION))
        self._steady_for = 0.0 if size > sample.workers else self._steady_for + sample.elapsed
        reason = f"{demand.arrival_rate:.3g} items a second, {demand.time_per_item:.3g} s each"
        return self._approach(sample, size, reason)

    def _most_on_trial(self, sample: ScalingSample) -> float:
        """If callers only queue, sizing by arrivals times call time feeds on itself."""
        seconds, baseline = self._demand.time_per_item, self._search.baseline.seconds
        if not baseline or seconds < _ON_TRIAL * baseline or self._goes_by_throughput:
            self._trial = None
            return math.inf
        trial = self._trial = self._trial or GrowthTrial(sample.workers, seconds)
        trial.observe(sample)
        if not trial.has_failed:
            return max(trial.most_workers, self._demand.workers * _ON_TRIAL * baseline / seconds)
        self._fall_behind(trial.throughput * baseline)
        return sample.workers

    def _fall_behind(self, least_limit: float) -> None:
        self._behind, self._doubts, self._start, self._trial = True, 0, None, None
        self._search.confirm_slowdown(least_limit)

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


def _waiting(sample: ScalingSample) -> int:
    """At least this many items have no worker."""
    return sample.backlog + sample.refused + max(sample.senders_waiting, sample.sends_held)
