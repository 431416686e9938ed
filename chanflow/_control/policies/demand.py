"""Sizing a pool that keeps up with its input."""

import math

import attrs

from .protocols import ScalingSample
from .usage import Usage

UTILISATION = 0.8
_CATCH_UP_SECONDS = 1.0
_MOST_CATCH_UP = 0.12  # of the arrival rate; the spare fifth of the pool does the rest
_ARRIVALS_KEPT = 400
_ARRIVAL_SECONDS = 5.0
_LUMPS_KEPT = 30  # intervals
_CALLS_KEPT = 400
_CALL_SECONDS = 20.0
_SURPRISE = 4.0  # standard deviations
_SURGE = 5.5  # two surprising intervals in a row, or more mild ones


class Demand:
    """``workers = (arrival rate + backlog per second) * time per item / 0.8``

    Both figures are long averages, which are steady but slow. So each starts again when
    what has just happened is clearly above it.
    """

    def __init__(self) -> None:
        self.calls = Usage()
        self._recent_calls = Usage()
        self._arrived = self._elapsed = 0.0
        self._surge = self._surge_arrived = self._surge_elapsed = 0.0
        self._variance = 0.0
        self._backlog = self._last = 0

    def observe(self, sample: ScalingSample) -> None:
        self._backlog = sample.backlog
        self._observe_calls(sample)
        self._observe_arrivals(sample)

    def _observe_calls(self, sample: ScalingSample) -> None:
        seconds = max(_CALL_SECONDS, 10 * self.time_per_item)
        self.calls.add(sample, _fade(sample.completed / _CALLS_KEPT, sample.elapsed / seconds))
        recent = self._recent_calls
        recent.add(sample, 0.7)
        if recent.completed >= 3:
            doubt = _SURPRISE * max(0.3, self.calls.spread) / math.sqrt(recent.completed)
            if recent.call_time / recent.completed > (1.2 + doubt) * self.time_per_item:
                self.calls = attrs.evolve(recent)

    def _observe_arrivals(self, sample: ScalingSample) -> None:
        # A cumulative sum of excess arrivals. The cap keeps a single lump from passing for a rise.
        expected = self.arrival_rate * sample.elapsed
        excess = (sample.arrived - expected) / math.sqrt(max(expected, self._variance) + 0.5)
        self._surge = max(0.0, self._surge + min(excess, _SURPRISE) - 1)
        self._surge_arrived = self._surge_arrived + sample.arrived if self._surge else 0
        self._surge_elapsed = self._surge_elapsed + sample.elapsed if self._surge else 0.0
        keep = _fade(sample.arrived / _ARRIVALS_KEPT, sample.elapsed / _ARRIVAL_SECONDS)
        self._arrived = self._arrived * keep + sample.arrived
        self._elapsed = self._elapsed * keep + sample.elapsed
        if self._surge > _SURGE:
            self._arrived, self._elapsed = self._surge_arrived, self._surge_elapsed
            self._surge = self._surge_arrived = self._surge_elapsed = 0
        # Input that comes in lumps varies more than random arrivals do.
        fall = max(0, self._last - sample.arrived)  # a rise might be real
        self._variance += (fall**2 - self._variance) / _LUMPS_KEPT
        self._last = sample.arrived

    @property
    def arrival_rate(self) -> float:
        return self._arrived / self._elapsed if self._elapsed else 0.0

    @property
    def time_per_item(self) -> float:
        calls = self.calls
        return calls.call_time / calls.completed if calls.completed >= 1 else calls.busy_time

    @property
    def workers(self) -> float:
        rate = self.arrival_rate
        if self._elapsed < _CATCH_UP_SECONDS:  # a rough figure: count on one deviation less
            rate -= math.sqrt(self._arrived) / self._elapsed if self._arrived > 1 else 0
        catch_up = min(self._backlog / _CATCH_UP_SECONDS, _MOST_CATCH_UP * rate)
        return (rate + catch_up) * self.time_per_item / UTILISATION


def _fade(*ages: float) -> float:
    return math.exp(-max(ages))
