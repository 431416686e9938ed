"""Adding samples up."""

import math

import attrs

from .protocols import ScalingSample


@attrs.define
class Usage:
    """What a pool did over some stretch of time."""

    elapsed: float = 0.0
    worker_time: float = 0.0
    busy_time: float = 0.0
    resting_time: float = 0.0  # with that of failed attempts
    held_time: float = 0.0  # the part of that which more workers would only add to
    blocked_time: float = 0.0
    completed: float = 0.0
    emitted: float = 0.0
    call_time: float = 0.0
    call_time_squared: float = 0.0

    def add(self, sample: ScalingSample, keep: float = 1.0) -> None:
        """Add a sample, after scaling what is there by ``keep``."""
        self.elapsed = self.elapsed * keep + sample.elapsed
        self.worker_time = self.worker_time * keep + sample.workers * sample.elapsed
        self.busy_time = self.busy_time * keep + sample.busy_time
        self.resting_time = self.resting_time * keep + sample.resting_time + sample.failed_time
        held = max(0.0, sample.resting_time - sample.backing_off * sample.elapsed)
        self.held_time = self.held_time * keep + held
        self.blocked_time = self.blocked_time * keep + sample.blocked_time
        self.completed = self.completed * keep + sample.completed
        self.emitted = self.emitted * keep + sample.emitted
        self.call_time = self.call_time * keep + sample.call_time
        self.call_time_squared = self.call_time_squared * keep + sample.call_time_squared

    @property
    def time_per_item(self) -> float:
        """Running calls count, so a stall shows before any call ends."""
        return self.busy_time / max(self.completed, 1)

    @property
    def mean_call(self) -> float:
        return self.call_time / self.completed if self.completed else 0.0

    @property
    def slow_call(self) -> float:
        """The length of the call that a busy worker is typically in."""
        return self.call_time_squared / self.call_time if self.call_time else 0.0

    @property
    def throughput(self) -> float:
        return self.completed / self.elapsed

    @property
    def spread(self) -> float:
        """The standard deviation of call times, over their mean."""
        if not self.call_time:
            return 0.0
        return math.sqrt(max(0.0, self.call_time_squared * self.completed / self.call_time**2 - 1))

    @property
    def workers(self) -> float:
        return self.worker_time / self.elapsed

    @property
    def occupied(self) -> float:
        """The mean number of workers that had an item."""
        return (self.busy_time + self.resting_time) / self.elapsed
