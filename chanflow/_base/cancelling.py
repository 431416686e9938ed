"""Questions about cancellation."""

import math

import trio

from .raising import leaves


def is_cancelled() -> bool:
    """Like ``checkpoint_if_cancelled``, but it only asks."""
    return trio.current_effective_deadline() == -math.inf


def is_cancellation(error: BaseException) -> bool:
    return all(isinstance(leaf, trio.Cancelled) for leaf in leaves(error))


def is_from_cleanup(error: BaseException) -> bool:
    """Whether user code raised ``error`` while it was unwinding from a cancellation."""
    return is_cancelled() and _follows_cancellation(error, set())


def _follows_cancellation(error: BaseException | None, seen: set[int]) -> bool:
    if error is None or id(error) in seen:
        return False
    seen.add(id(error))
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    return isinstance(error, trio.Cancelled) or any(
        _follows_cancellation(other, seen) for other in (error.__context__, *members)
    )
