"""Sharing a fused segment's time out among its stages.

Reading the clock around every call would double the cost of cheap stages. So a stretch of
work is timed call by call only if the last one was slow, or now and then, and the other
stretches are split in the same proportions.
"""

from collections.abc import Callable
from typing import Any

from ..meters import Meter

_SLOW_ITEM = 20e-6  # seconds
_SAMPLE_ONE_IN = 61


class Profile:
    def __init__(self, now: Callable[[], float]) -> None:
        self.timing = True
        self.slow = True
        self._now = now
        self._began = self._lapped = now()
        self._untimed = 0.0
        self._stretches = 0

    def timed(self, fn: Callable[[Any], Any], meter: Meter) -> Callable[[Any], Any]:
        def call(item: Any) -> Any:
            try:
                return fn(item)
            finally:
                self.lap(meter)

        return call

    def lap(self, meter: Meter) -> None:
        now = self._now()
        meter.sampled += now - self._lapped
        self._lapped = now

    def begin(self) -> float:
        self._began = self._lapped = self._now()
        return self._began

    def end(self) -> float:
        """The segment is about to await. Return how long it has worked."""
        worked = self._now() - self._began
        if not self.timing:
            self._untimed += worked
        return worked

    def end_stretch(self, items: int) -> bool:
        """Like `end`, after ``items`` items. Say whether `timing` has changed."""
        self.slow = self.end() > _SLOW_ITEM * items
        self._stretches += 1
        was_timing = self.timing
        self.timing = self.slow or not self._stretches % _SAMPLE_ONE_IN
        return self.timing is not was_timing

    def scale(self, meters: list[Meter]) -> float:
        """The factor from sampled time to all time."""
        sampled = sum(meter.sampled for meter in meters)
        return 1 + self._untimed / sampled if sampled else 1
