"""Blocking calls of our own."""

import math
from collections.abc import Awaitable, Callable

import trio


def in_thread[T](fn: Callable[..., T], *args: object, abandon: bool = False) -> Awaitable[T]:
    """Our threads are bounded by their workers, and shouldn't compete for trio's 40."""
    limiter = trio.CapacityLimiter(math.inf)
    return trio.to_thread.run_sync(fn, *args, abandon_on_cancel=abandon, limiter=limiter)
