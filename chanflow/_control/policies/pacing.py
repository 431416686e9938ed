"""The two ways to slow a producer down."""

import math
from collections import deque
from collections.abc import Callable

import attrs

from ..._base.checks import check_fraction, check_number, field_check
from .protocols import PacingSample


@attrs.frozen
class Watermarks:
    """Senders wait from the moment that the fill passes ``pause`` until it falls to ``resume``."""

    pause: float = attrs.field(default=0.8, validator=field_check(check_fraction))
    resume: float = attrs.field(default=0.5, validator=field_check(check_fraction))

    def __attrs_post_init__(self) -> None:
        if self.resume >= self.pause:
            raise ValueError(
                f"Watermarks.resume must be below pause ({self.pause}), got {self.resume}"
            )

    def pacer(self) -> Callable[[PacingSample], float]:
        paused = False

        def hold(sample: PacingSample) -> float:
            nonlocal paused
            paused = sample.fill > (self.resume if paused else self.pause) or sample.fill >= 1
            return math.inf if paused else 0.0

        return hold


def _check_target(option: str, value: object) -> None:
    check_number(option, value, "a fill level above 0 and below 1", lambda n: 0 < n < 1)


@attrs.frozen
class Smooth:
    """Spaces sends evenly, so that the fill settles near ``target``.

    Within a band around the target, the gap between sends is the recent gap between
    receives times ``2 ** ((fill - target) / band)``. Below the band nothing is held, and
    above it everything is. The band is 0.1 on each side, or less near 0 and 1.
    """

    target: float = attrs.field(default=0.25, validator=field_check(_check_target))

    def pacer(self) -> Callable[[PacingSample], float]:
        return _Spacer(self.target)


class _Spacer:
    _RECEIVES_KEPT = 32
    _TIMER_SLACK = 0.005  # timers fire late; sends may make up this much lost time

    def __init__(self, target: float) -> None:
        self._target = target
        self._band = min(0.1, target / 2, (1 - target) / 2)
        self._receives: deque[tuple[float, int]] = deque(maxlen=self._RECEIVES_KEPT)
        self._sent = 0
        self._last_send = -math.inf

    def __call__(self, sample: PacingSample) -> float:
        if not self._receives or sample.taken != self._receives[-1][1]:
            self._receives.append((sample.now, sample.taken))
        excess = (sample.fill - self._target) / self._band
        since, taken_then = self._receives[0]
        gap = 0.0
        if excess > -1 and sample.taken > taken_then:
            until = self._receives[-1][0]
            gap = (until - since) / (sample.taken - taken_then) * 2 ** min(excess, 1)
        if sample.sent != self._sent:
            self._sent = sample.sent
            on_time = max(self._last_send + gap, sample.now - self._TIMER_SLACK)
            self._last_send = min(on_time, sample.now)
        if excess >= 1:
            return math.inf
        return max(0.0, self._last_send + gap - sample.now)
