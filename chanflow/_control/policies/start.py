"""Sizing a pool that has input waiting, before anything is known about its back end."""

import math

from .protocols import Resize, ScalingSample
from .usage import Usage

_FIRST_SIZE = 8
_SILENT_SIZE = 16  # if no call has ended after
_SILENT_SECONDS = 1.0
_GROWTH = 0.75  # workers for each call that ends, which about doubles the pool in a call's time
_DOUBT = 6  # calls; with few more than this, a large slowdown may be chance
_NO_SLOWER = 1.15
_SLOWER = 1.4
_CROWDED = 2.05  # growth alone makes the time per item about 1.5 times that of the calls that end
_GROWTH_BIAS = 1.15  # while a pool grows, the calls that have ended are the quicker ones
_MOST_HELD = 0.5


class Start:
    """Begin with a few workers, and add more as calls end, until they slow down."""

    def __init__(self) -> None:
        self.is_over = self.has_slowed = False
        self.unloaded = Usage()
        self.most_throughput = 0.0
        self._recent = Usage()
        self._first_size = _FIRST_SIZE
        self._calls = 0

    @property
    def baseline(self) -> float:
        return _GROWTH_BIAS * self.unloaded.mean_call

    def step(self, sample: ScalingSample, waiting: int) -> Resize | None:
        unloaded, workers = self.unloaded, sample.workers
        self._recent.add(sample, math.exp(-2 * sample.completed / workers))
        self._calls += sample.completed
        if unloaded.completed < self._first_size:
            unloaded.add(sample)
        elif sample.completed:
            self._compare(sample)
        if self.is_over or not waiting or sample.idle_times:
            return None
        if unloaded.elapsed > _SILENT_SECONDS and not (unloaded.completed or unloaded.resting_time):
            self._first_size = _SILENT_SIZE
        earned = int(_GROWTH * self._calls) - int(_GROWTH * (self._calls - sample.completed))
        size = max(self._first_size, workers + min(workers, earned))
        return Resize(min(size, workers + waiting), "input is waiting, and calls are no slower")

    def _compare(self, sample: ScalingSample) -> None:
        recent = self._recent
        usual = self.unloaded.mean_call * (1 + _DOUBT / self._calls)
        self.most_throughput = max(self.most_throughput, recent.throughput)
        is_crowded = recent.time_per_item > _CROWDED * usual
        is_slower = recent.mean_call > (_NO_SLOWER if is_crowded else _SLOWER) * usual
        self.has_slowed = is_slower and sample.workers > _FIRST_SIZE
        self.is_over = self.has_slowed or recent.held_time > _MOST_HELD * recent.worker_time
        if recent.mean_call < _NO_SLOWER * usual and recent.time_per_item < 0.8 * _CROWDED * usual:
            self.unloaded.add(sample)
