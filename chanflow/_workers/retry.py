"""Trying a failed call again."""

import random
from collections.abc import Callable
from typing import Any

import attrs
import trio

from .._base.checks import check_count, check_delay, check_sync_callable, field_check
from .._base.turns import on_virtual_time

_LONGEST_BACKOFF = 30.0

_run_random = trio.lowlevel.RunVar[random.Random]("chanflow jitter")


def _jitter() -> float:
    try:
        source = _run_random.get()
    except LookupError:
        source = random.Random(0 if on_virtual_time() else None)  # tests must replay
        _run_random.set(source)
    return source.uniform(0.5, 1)


def _check_errors(option: str, value: Any) -> None:
    kinds = value if isinstance(value, tuple) else (value,)
    if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds):
        raise TypeError(f"{option} must be an Exception class or a tuple of them, got {value!r}")


def _check_backoff(option: str, value: object) -> None:
    (check_sync_callable if callable(value) else check_delay)(option, value)


@attrs.frozen
class Retry:
    """Try a failed call again. `ChainAborted` is never retried.

    Attributes:
        attempts: The most calls for one item, counting the first.
        errors: The exceptions that are worth another try.
        backoff: Seconds before the second attempt. The wait doubles each time, up to 30 s
            (or ``backoff``, if that is more), and a random half to all of it is used. Or a
            function from the number of failed attempts to the exact seconds to wait.
    """

    attempts: int = attrs.field(validator=field_check(check_count))
    errors: type[Exception] | tuple[type[Exception], ...] = attrs.field(
        default=Exception, validator=field_check(_check_errors)
    )
    backoff: float | Callable[[int], float] = attrs.field(
        default=0.1, validator=field_check(_check_backoff)
    )

    def _delay(self, error: BaseException, failures: int) -> float | None:
        """Seconds until the next attempt, or None to give up."""
        if failures >= self.attempts or not isinstance(error, self.errors):
            return None
        if callable(self.backoff):
            delay = self.backoff(failures)
            check_delay("the result of Retry.backoff", delay)
            return delay
        doubled = self.backoff * 2.0 ** min(failures - 1, 64)
        return min(doubled, max(_LONGEST_BACKOFF, self.backoff)) * _jitter()
