"""Telling, as a pool grows to keep up, a back end that has become slower from one that queues."""

import math

from .protocols import ScalingSample
from .usage import Usage

_STEP = 1.5
_QUEUEING = 1.25  # a step slows calls by _STEP if the new callers only queue
_LEAST_CALLS = 30


class GrowthTrial:
    """Calls have slowed. Each step of growth must leave them no slower, or it is the last."""

    def __init__(self, workers: int, seconds: float) -> None:
        self.has_failed = False
        self._begin(workers, seconds)
        self._is_first = True  # calls may still be getting slower by themselves

    def _begin(self, workers: int, seconds: float) -> None:
        self.most_workers = math.ceil(_STEP * workers)
        self.throughput = workers / seconds
        self._seconds = seconds
        self._round, self._waited = Usage(), 0.0

    def observe(self, sample: ScalingSample) -> None:
        if sample.workers < self.most_workers or sample.idle_times:
            return
        self._waited += sample.elapsed
        if self._waited > self._seconds:
            self._round.add(sample)
        if self._round.completed >= _LEAST_CALLS and (seconds := self._round.mean_call):
            self.has_failed = not self._is_first and seconds > _QUEUEING * self._seconds
            self._is_first = False
            self._begin(sample.workers, seconds)
