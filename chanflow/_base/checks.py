"""Checks that refuse a bad option where it is written."""

import functools
import inspect
import math
import os
from collections.abc import Callable, Mapping, Set
from numbers import Real
from typing import Any

import attrs

type Validator = Callable[[Any, attrs.Attribute[Any], Any], None]

_YIELDS = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR


def _complaint(option: str, expected: str, got: str, remedy: str) -> str:
    return f"{option} must be {expected}, got {got}" + (f"; {remedy}" if remedy else "")


def check_type(option: str, value: object, kind: Any, expected: str, remedy: str = "") -> None:
    if isinstance(value, type):
        remedy = f"pass an instance: {value.__name__}(...)"
        raise TypeError(_complaint(option, expected, f"the class {value.__name__}", remedy))
    if not isinstance(value, kind):
        raise TypeError(_complaint(option, expected, type(value).__name__, remedy))


def check_count(option: str, value: object, least: int = 1, remedy: str = "") -> None:
    if isinstance(value, int) and not isinstance(value, bool):
        if value >= least:
            return
        error: type[Exception] = ValueError
    else:
        error = TypeError
    raise error(_complaint(option, f"an integer of at least {least}", repr(value), remedy))


def check_capacity(option: str, value: float) -> None:
    if value != math.inf:
        check_count(option, value, 0, "use 0 for no buffer, or math.inf for no bound")


def check_number(
    option: str, value: object, expected: str, accepts: Callable[[float], bool]
) -> None:
    if not isinstance(value, int | float | Real) or isinstance(value, bool):
        raise TypeError(_complaint(option, expected, repr(value), ""))
    if not accepts(float(value)):
        raise ValueError(_complaint(option, expected, repr(value), ""))


def check_delay(option: str, value: object) -> None:
    check_number(option, value, "a number of seconds, 0 or more", lambda n: n >= 0)


def check_period(option: str, value: object) -> None:
    check_number(option, value, "a finite number of seconds above 0", lambda n: 0 < n < math.inf)


def check_fraction(option: str, value: object) -> None:
    check_number(option, value, "a fill level from 0 to 1", lambda n: 0 <= n <= 1)


def check_weight(weight: object) -> None:
    check_number("an item's weight", weight, "finite and not negative", lambda n: 0 <= n < math.inf)


def check_name(option: str, value: object) -> None:
    check_type(option, value, str, "a string")


def check_path(option: str, value: Any, remedy: str = "") -> str:
    check_type(option, value, str | os.PathLike, "a string or a Path", remedy)
    return os.fsdecode(value)


def check_callable(option: str, value: object) -> None:
    if not callable(value):
        remedy = "pass the function itself, without calling it"
        raise TypeError(_complaint(option, "callable", type(value).__name__, remedy))


def check_sync_callable(option: str, value: object) -> None:
    check_callable(option, value)
    if inspect.iscoroutinefunction(value):
        remedy = "it is never awaited, so define it with a plain def"
        raise TypeError(_complaint(option, "a sync function", "an async one", remedy))


def check_no_yield(option: str, value: object) -> None:
    """For a function whose result is never iterated."""
    check_callable(option, value)
    while isinstance(value, functools.partial):
        value = value.func
    flags = getattr(getattr(value, "__code__", None), "co_flags", 0)
    # `types.coroutine` makes awaitables out of generator functions.
    if type(flags) is int and flags & _YIELDS and not flags & inspect.CO_ITERABLE_COROUTINE:
        remedy = "its body would never run, so take out the yield"
        raise TypeError(_complaint(option, "a function that returns", "a generator", remedy))


def check_callback(option: str, value: object) -> None:
    check_sync_callable(option, value)
    check_no_yield(option, value)


def check_per_key(key: object, per_key: object) -> None:
    check_optional(check_sync_callable, key=key)
    check_count("per_key", per_key)
    if per_key != 1 and key is None:
        raise ValueError("per_key limits the calls with equal keys, so it needs key=")


def check_option_names(method: str, options: Mapping[str, object], known: Set[str]) -> None:
    if unknown := options.keys() - known:
        raise TypeError(
            f"{method}() has no option {min(unknown)!r}; it takes {', '.join(sorted(known))}"
        )


def check_optional(check: Callable[[str, Any], None], **options: object) -> None:
    """Apply ``check`` to each of the options that is set."""
    for option, value in options.items():
        if value is not None:
            check(option, value)


def field_check(check: Callable[[str, Any], None], *, optional: bool = False) -> Validator:
    """Make an attrs validator, which names the option as ``Class.field``."""

    def validate(instance: object, field: attrs.Attribute[Any], value: object) -> None:
        if value is not None or not optional:
            check(f"{type(instance).__name__}.{field.name}", value)

    return validate
