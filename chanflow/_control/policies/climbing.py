"""Sizing a pool for the most throughput, however slow that makes each call."""

import math

from .protocols import Resize, ScalingSample
from .usage import Usage

_STEP = 1.5
_WORTH_A_STEP = 1.05
_ROUND_CALLS = 400
_ROUND_IN_CALL_TIMES = (3, 12)
_ROUNDS_AT_REST = 4
_LEAST_UTILISATION = 0.6


class ThroughputSearch:
    """Try half as many again, or a third fewer. Keep the larger size if it does 5% more."""

    def __init__(self, minimum: int, maximum: int) -> None:
        self._minimum, self._maximum = minimum, maximum
        self._factor = _STEP
        self._rests = 0
        self.restart()

    def restart(self) -> None:
        self._round = Usage()
        self._warm_up = 0.0
        self._before: Usage | None = None

    def step(self, sample: ScalingSample, slow_call: float) -> Resize | None:
        if self._warm_up > 0:
            self._warm_up -= sample.elapsed
            return None
        seen, before, workers = self._round, self._before, sample.workers
        seen.add(sample)
        seconds = max(seen.time_per_item, slow_call)
        length = _ROUND_IN_CALL_TIMES[seen.completed < _ROUND_CALLS] * seconds
        if not seen.completed or seen.elapsed < length:
            return None
        self._round, self._warm_up = Usage(), seconds
        if self._rests:
            self._rests -= 1
            return None
        if before is not None:
            fewer, more = sorted((before, seen), key=lambda each: each.workers)
            is_more_better = more.throughput > _WORTH_A_STEP * fewer.throughput
            if is_more_better != (more is seen):
                return self._turn_back(round(before.workers))
        size = (
            math.ceil(workers * self._factor) if self._factor > 1 else int(workers * self._factor)
        )
        size = max(self._minimum, min(self._maximum, size))
        if size == workers or (size > workers and seen.occupied < _LEAST_UTILISATION * workers):
            return self._turn_back(workers)
        self._before = seen
        hope = "more do more" if size > workers else "fewer do as much"
        return Resize(size, f"checking whether {hope}")

    def _turn_back(self, size: int) -> Resize:
        self._factor, self._before, self._rests = 1 / self._factor, None, _ROUNDS_AT_REST
        return Resize(size, "that size gets the most done")
