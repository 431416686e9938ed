"""Trying a failed call again."""

import random
from collections.abc import Callable
from typing import Any

import attrs
import trio

from .._base.checks import check_count, check_delay, check_sync_callable, field_check
from .._base.raising import unwrapped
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
    if callable(value) and not isinstance(value, type):
        return check_sync_callable(option, value)
    kinds = value if isinstance(value, tuple) else (value,)
    if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds):
        expected = "an Exception class, a tuple of them, or a function of the error"
        raise TypeError(f"{option} must be {expected}, got {value!r}")


def _check_backoff(option: str, value: object) -> None:
    (check_sync_callable if callable(value) else check_delay)(option, value)


@attrs.frozen
class Retry:
    """Try a failed call again. `ChainAborted` is never retried.

    Attributes:
        attempts: The most calls for one item, counting the first.
        errors: The exceptions that are worth another try, or a function that says whether one
            is. A group of one counts as its member too.
        backoff: Seconds before the second attempt. The wait doubles each time, up to 30 s
            (or ``backoff``, if that is more), and a random half to all of it is used. Or a
            function from the number of failed attempts to the exact seconds to wait. A refusal
            that says to wait for longer is obeyed.
    """

    attempts: int = attrs.field(validator=field_check(check_count))
    errors: type[Exception] | tuple[type[Exception], ...] | Callable[[Exception], object] = (
        attrs.field(default=Exception, validator=field_check(_check_errors))
    )
    backoff: float | Callable[[int], float] = attrs.field(
        default=0.1, validator=field_check(_check_backoff)
    )

    def _covers(self, error: Exception) -> bool:
        if isinstance(self.errors, type | tuple):
            return isinstance(error, self.errors) or isinstance(unwrapped(error), self.errors)
        return bool(self.errors(unwrapped(error)))

    def _delay(self, failures: int) -> float:
        if callable(self.backoff):
            delay = self.backoff(failures)
            check_delay("the result of Retry.backoff", delay)
            return delay
        doubled = self.backoff * 2.0 ** min(failures - 1, 64)
        return min(doubled, max(_LONGEST_BACKOFF, self.backoff)) * _jitter()
