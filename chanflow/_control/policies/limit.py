"""Sizing a pool that has more input than it can handle.

Below a back end's limit, time per item doesn't depend on the number of callers; call that
time the baseline. Past the limit, extra callers only queue, so

    slowdown = time per item / baseline = workers / limit

The search works in rounds, each at one size and in one of these modes:

climb    double on little evidence, and stop only on a lot
dip      go just below the limit and measure the baseline again, which tells a back end that
         has become slower from one that has become smaller
cruise   stay at `HEADROOM` times the limit, where a rise in the limit shows as no slowdown
confirm  calls have suddenly slowed: measure by how much
"""

import math
from collections.abc import Callable

from .protocols import Resize, ScalingSample
from .rounds import Baseline, Reading
from .usage import Usage

HEADROOM = 1.15
_DIP = 0.85  # of the limit
_ROUNDS_PER_DIP = (3, 6)  # while the baseline has few calls behind it, and then
_AT_MAXIMUM_PACE = 0.25  # there, a dip surely costs throughput, so it is rarer
_SURE_CALLS = 400
_UNLOADED = 1.04  # a slowdown below this is none
_CLIMB_STOPS = 1.3
_ALARM = 1.5
_FIRST_STEPS = (1.15, 1.2)  # from cruising back to doubling
_LEAST_CALLS = 4
_CONFIRMING_CALLS = 30
_LEAST_UTILISATION = 0.4  # below this, more workers would only be idle too
_IDLE_CALL_TIMES = 20
_MOST_HELD = 0.25


class LimitSearch:
    def __init__(self, minimum: int, maximum: int) -> None:
        self.baseline = Baseline()
        self.limit = math.inf
        self._minimum, self._maximum = minimum, maximum
        self._mode: Callable[[int, Reading], Resize | None] = self._climb
        self._round = Usage()
        self._warm_up = 0.0
        self._passed: Usage | None = None  # the last round that showed no slowdown
        self._too_many = math.inf  # the size that stopped the last climb
        self._before_dip = self._calls = Usage()
        self._rounds_to_dip = 0.0
        self._steps_up = 0

    def restart(self, workers: int, *, gently: bool = False) -> None:
        """Something else has been sizing the pool."""
        self._mode = self._cruise if gently or 2 * workers >= self.limit else self._climb
        self._round, self._passed, self._steps_up = Usage(), None, 0

    def confirm_slowdown(self, least_limit: float) -> None:
        """Something else has grown the pool, and seen calls slow down."""
        self._passed = Usage(elapsed=1, worker_time=HEADROOM * least_limit)
        self._mode, self._round, self._steps_up = self._confirm, Usage(), 1

    def discard_round(self) -> None:
        self._round, self._warm_up = Usage(), self.baseline.seconds

    def step(self, sample: ScalingSample, calls: Usage) -> Resize | None:
        # Calls that began at the old size say nothing of the new one.
        if sample.busy > 1.25 * sample.workers + 1:
            return None
        if self._warm_up > 0:
            self._warm_up -= sample.elapsed
            return None
        self._round.add(sample)
        self._calls = calls
        if self._round.completed < _LEAST_CALLS or not self._round.busy_time:
            return None
        if not self.baseline.seconds:
            self.baseline.set(self._round.time_per_item, 1)  # a placeholder, soon outweighed
        return self._mode(sample.workers, Reading.of(self._round, self.baseline, calls))

    def _climb(self, workers: int, reading: Reading) -> Resize | None:
        if self._round.elapsed < min(self._round.time_per_item, 2 * self.baseline.seconds):
            return None
        if reading.surely_above(HEADROOM if reading.complete else _CLIMB_STOPS):
            self._too_many = workers
            return self._begin_dip(workers, reading.slowdown)
        if (reading.slowdown < _CLIMB_STOPS or reading.complete) and not self._stalled(workers):
            return self._grow(workers, 2)
        return None

    def _cruise(self, workers: int, reading: Reading) -> Resize | None:
        if reading.surely_above(_ALARM):
            self._mode, self._round = self._confirm, Usage()
            return None
        expected = max(HEADROOM, workers / self.limit)
        # After a step up, an unchanged limit would show plainly, so less evidence will do.
        unloaded = self._steps_up > 0 and reading.surely_below(expected, 3)
        if reading.complete:
            unloaded |= reading.slowdown < expected**0.45 or reading.too_rough_to_tell
        if unloaded and not reading.surely_above(_UNLOADED, 1.5):
            if self._stalled(workers):
                return None
            self._steps_up += 1
            if self._steps_up <= len(_FIRST_STEPS):
                return self._grow(workers, _FIRST_STEPS[self._steps_up - 1])
            self._mode = self._climb
            return self._grow(workers, 2)
        if not reading.complete:
            return None
        self._rounds_to_dip -= 1
        self._passed, self._steps_up, self._too_many = None, 0, math.inf
        if self._rounds_to_dip <= 0:
            return self._begin_dip(workers, reading.slowdown)
        # Half the way: where excess callers do harm, a whole step would overshoot.
        return self._settle(
            math.sqrt(min(self.limit, workers) * workers / reading.slowdown), reading
        )

    def _confirm(self, workers: int, reading: Reading) -> Resize | None:
        if self._round.completed < _CONFIRMING_CALLS and not reading.complete:
            return None
        if self._steps_up and reading.slowdown < HEADROOM:
            self._mode = self._climb
            return None
        if self._steps_up:
            self._too_many = workers
        return self._begin_dip(workers, reading.slowdown)

    def _begin_dip(self, workers: int, slowdown: float) -> Resize:
        # No queue slows calls by more than the number of callers, so the baseline may be stale.
        self.limit = workers / (2 if slowdown > max(workers, 2) else max(slowdown, 1))
        if self._passed is not None:  # where excess callers do harm, the formula falls short
            self.limit = max(self.limit, self._passed.workers / HEADROOM)
        self._mode, self._passed, self._steps_up = self._dip, None, 0
        self._before_dip = self._round
        return self._move(round(_DIP * self.limit - 0.2), "checking whether fewer do as much")

    def _dip(self, workers: int, reading: Reading) -> Resize | None:
        seen, before = self._round, self._before_dip
        changed = reading.surely_above(1, 3) or reading.surely_below(1, 3)
        enough = seen.completed >= max(_CONFIRMING_CALLS, 2 * workers)
        if not (reading.complete or (enough and reading.surely_above(_CLIMB_STOPS))):
            return None
        speed_up = before.time_per_item / seen.time_per_item
        lost_nothing = speed_up > (before.workers / workers) ** 0.7
        if workers > self._minimum:
            if reading.surely_above(_CLIMB_STOPS) and (lost_nothing or speed_up < 1 / _CLIMB_STOPS):
                return self._begin_dip(workers, reading.slowdown)  # the limit is lower still
            if lost_nothing and reading.surely_below(1, 2):  # the baseline itself was overloaded
                self.baseline.set(seen.time_per_item, seen.completed)
                return self._begin_dip(workers, min(2, before.workers / workers))
        if changed:
            self.baseline.set(seen.time_per_item, seen.completed)
        else:
            self.baseline.add(seen)
        # A baseline from a climb may include overloaded rounds, so it is soon checked again.
        sure = self.baseline.calls > _SURE_CALLS
        self._rounds_to_dip = 2 if self._too_many < math.inf else _ROUNDS_PER_DIP[sure]
        earlier = Reading.of(before, self.baseline, self._calls)
        if self._too_many < math.inf and not earlier.surely_above(HEADROOM, 1):
            self._mode, self._too_many, self.limit = self._climb, math.inf, math.inf
            return self._move(round(before.workers), "a false alarm")
        return self._settle(max(before.workers / max(1, earlier.slowdown), workers), reading)

    def _settle(self, limit: float, reading: Reading) -> Resize:
        self._mode, self.limit = self._cruise, limit
        # A rough measurement needs a larger margin, or it couldn't see that margin vanish.
        headroom = min(_CLIMB_STOPS, max(HEADROOM, 1 + 3 * reading.error))
        size = max(round(headroom * limit), math.floor(limit) + 1)
        if limit >= self._maximum:
            return self._move(size, "fewer did less")
        return self._move(size, f"the back end seems to serve {limit:.0f} calls at once")

    def _stalled(self, workers: int) -> bool:
        """Workers are idle, but so briefly that one slow call in an ordered stage may be why."""
        seen = self._round
        brief = seen.elapsed < _IDLE_CALL_TIMES * self.baseline.seconds
        return brief and seen.occupied < _LEAST_UTILISATION * workers

    def _grow(self, workers: int, factor: float) -> Resize:
        seen = self._round
        useful = math.ceil(seen.occupied / _LEAST_UTILISATION)
        if (
            self._passed is not None and self._passed.completed
        ):  # half this size, so surely below the limit
            self.baseline.add(self._passed)
        self._passed = seen
        if seen.held_time > _MOST_HELD * seen.worker_time:
            return self._move(workers, "workers are waiting for a rate, or for fewer failures")
        if useful < workers:
            return self._move(useful, "workers are idle though input is waiting")
        if workers >= self._maximum:  # it can't probe upwards, but must still probe down
            self._mode, self._steps_up, self.limit = self._cruise, 0, math.inf
            self._rounds_to_dip -= _AT_MAXIMUM_PACE
            return (
                self._begin_dip(workers, 1) if self._rounds_to_dip <= 0 else self._move(workers, "")
            )
        if self._too_many < HEADROOM**2 * workers:
            self._too_many = math.inf
            self._mode, self._steps_up, factor = self._cruise, 1, _FIRST_STEPS[0]
        size = min(workers * factor, math.sqrt(workers * self._too_many), 2 * useful)
        if factor == 2 and self._too_many == math.inf:
            self.limit = math.inf
        return self._move(
            max(round(size), workers + 1), "input is waiting, and calls are no slower"
        )

    def _move(self, size: int, reason: str) -> Resize:
        self._warm_up = self._round.time_per_item * (1 if self._mode == self._climb else 1.5)
        self._round = Usage()
        return Resize(max(self._minimum, min(self._maximum, size)), reason)
