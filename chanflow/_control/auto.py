"""A pool size that the controller chooses."""

import attrs

from .._base.checks import check_count, check_type, field_check
from .policies.adaptive import Adaptive
from .policies.protocols import ScalingPolicy


def _check_policy(option: str, value: object) -> None:
    expected = "Adaptive(), StepScaling() or an object with a scaler() method"
    check_type(option, value, ScalingPolicy, expected)


@attrs.frozen
class Auto:
    """From ``minimum`` workers, where it starts, up to ``maximum``, as ``policy`` decides."""

    minimum: int = attrs.field(default=1, validator=field_check(check_count))
    maximum: int = attrs.field(default=64, validator=field_check(check_count))
    policy: ScalingPolicy = attrs.field(default=Adaptive(), validator=field_check(_check_policy))

    def __attrs_post_init__(self) -> None:
        check_count("Auto.maximum", self.maximum, self.minimum, "it can't be below the minimum")


def check_workers(workers: object) -> None:
    if not isinstance(workers, Auto):
        check_count("workers", workers, 1, "or pass Auto(minimum, maximum) to have it chosen")


def bounds_of(workers: int | Auto) -> tuple[int, int]:
    return (workers.minimum, workers.maximum) if isinstance(workers, Auto) else (workers, workers)
