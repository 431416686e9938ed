"""How a call to a service can end."""

from typing import Any, Literal

import attrs

from .._base.refusals import Refusal
from .._chain.statistics import ChainStatistics
from .._workers.pool import PoolStatistics

OverloadReason = Literal["rejected", "evicted", "expired", "deadline"]

_EXPLANATIONS = {
    "rejected": "there was no room to wait",
    "evicted": "a newer request took its place",
    "expired": "it waited for longer than max_age",
    "deadline": "its caller's deadline left too little time",
}


class Overloaded(Refusal):
    """A service with no fallback turned a request away. Its handler did not run.

    Attributes:
        reason: "rejected", "evicted", "expired" or "deadline".
        request: The request.
    """

    def __init__(self, reason: OverloadReason, request: Any = None, name: str = "") -> None:
        super().__init__(reason, None, name)
        self.reason = reason
        self.request = request

    def __str__(self) -> str:
        return (
            f"service {self.args[2]!r} is overloaded ({self.reason}): {_EXPLANATIONS[self.reason]}"
        )


@attrs.frozen
class ServiceStatistics:
    """A snapshot of a service. ``calls`` is always the sum of the nine counts after it.

    Attributes:
        name: The service's name.
        calls: Calls made while it was open.
        waiting: Calls that have no worker yet.
        running: Calls that are in the handler.
        completed: The handler returned.
        failed: The handler or a key function raised, or the queue aborted.
        cancelled: The caller or the service was cancelled.
        rejected: Turned away on arrival.
        evicted: Pushed out of the queue by a newer request.
        expired: Waited for ``max_age``.
        deadline: Could no longer start in time for the caller's deadline.
        fallbacks: Calls of those last four kinds that went to the fallback.
        queue: The chain of waiting requests.
        pool: The workers.
    """

    name: str
    calls: int
    waiting: int
    running: int
    completed: int
    failed: int
    cancelled: int
    rejected: int
    evicted: int
    expired: int
    deadline: int
    fallbacks: int
    queue: ChainStatistics
    pool: PoolStatistics
