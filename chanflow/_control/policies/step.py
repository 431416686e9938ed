"""Scaling by one worker at a time."""

from collections.abc import Callable

import attrs

from ..._base.checks import check_delay, check_number, check_period, field_check
from .protocols import Resize, ScalingSample

_ROUNDING = 1e-9  # fifty intervals of 0.1 s may add up to just under 5 s


def _check_grow_above(option: str, value: object) -> None:
    check_number(option, value, "a fill level from 0 to below 1", lambda n: 0 <= n < 1)


@attrs.frozen
class StepScaling:
    """A slow, predictable rule, applied once in ``every`` seconds.

    Workers that have been idle for longer than ``idle_timeout`` seconds retire. One is added
    if all are busy and the fill is above ``grow_above``; a sender that is waiting counts as
    a full chain.
    """

    grow_above: float = attrs.field(default=0.5, validator=field_check(_check_grow_above))
    idle_timeout: float = attrs.field(default=60, validator=field_check(check_delay))
    every: float = attrs.field(default=5, validator=field_check(check_period))

    def scaler(self, minimum: int, maximum: int) -> Callable[[ScalingSample], Resize | None]:
        waited = 0.0

        def decide(sample: ScalingSample) -> Resize | None:
            nonlocal waited
            waited += sample.elapsed + _ROUNDING
            if waited < self.every:
                return None
            waited %= self.every
            if spare := sum(idle > self.idle_timeout for idle in sample.idle_times):
                return Resize(sample.workers - spare, f"idle for over {self.idle_timeout:g} s")
            backed_up = sample.fill > self.grow_above or sample.senders_waiting
            if backed_up and sample.busy >= sample.workers:
                return Resize(sample.workers + 1, f"all busy, and the fill is {sample.fill:.2f}")
            return None

        return decide
