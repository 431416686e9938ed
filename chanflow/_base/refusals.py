"""Telling the errors that mean "too much, and nothing was done", with no client imported."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC
from typing import Any
lazy from email.utils import parsedate_to_datetime

from .checks import check_delay
from .raising import is_refused_connection, unwrapped

type RefusalTest = Callable[[Exception], bool | float | None]

_STATUSES = frozenset({429, 503, 529})
_REQUEST_STATUSES = frozenset(range(300, 500)) - {403, 408, 429}  # some APIs throttle with 403


class Refusal(Exception):
    """The base of chanflow's own."""


def seconds_refused(error: Exception, test: RefusalTest | None) -> float | None:
    """None unless ``error`` is a refusal. Then, how long it says to wait, which may be 0."""
    error = unwrapped(error)
    verdict = None if test is None else test(error)
    if verdict is None:
        verdict = _is_usual_refusal(error)
    if isinstance(verdict, bool):
        return _retry_after(error) if verdict else None
    check_delay("what refusal returns, unless it is True, False or None,", verdict)
    return float(verdict)


def _is_usual_refusal(error: Exception) -> bool:
    has_status = any(status in _STATUSES for status in _statuses(error))
    return has_status or isinstance(error, Refusal) or is_refused_connection(error)


def blames_the_request(error: Exception) -> bool:
    """Whether its status rules out overload as the cause."""
    return any(status in _REQUEST_STATUSES for status in _statuses(unwrapped(error)))


def _statuses(error: Exception) -> Iterator[int]:
    statuses = _attributes(error, "status_code", "status", "code")
    return (each for each in statuses if isinstance(each, int))


def _attributes(error: Exception, *names: str) -> Iterator[Any]:
    """The first of these names that the error has, and the first that its response has."""
    for owner in (error, _attribute(error, "response")):
        values = (_attribute(owner, name) for name in names)
        yield next((value for value in values if value is not None), None)


def _attribute(owner: object, name: str) -> Any:
    with suppress(Exception):  # a property may raise anything
        return getattr(owner, name)
    return None


def _retry_after(error: Exception) -> float:
    for headers in _attributes(error, "headers"):
        with suppress(AttributeError, KeyError, TypeError, ValueError):
            fields = {str(name).lower(): value for name, value in headers.items()}
            seconds = _seconds_until(str(fields["retry-after"]), fields.get("date"))
            if 0 < seconds < math.inf:
                return seconds
    return 0.0


def _seconds_until(text: str, server_time: str | None) -> float:
    """A date is on the server's clock, which needn't agree with ours."""
    with suppress(ValueError):
        return float(text)
    now = time.time()
    with suppress(ValueError):
        now = _timestamp(server_time or "")
    return _timestamp(text) - now


def _timestamp(date: str) -> float:
    parsed = parsedate_to_datetime(date)
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
