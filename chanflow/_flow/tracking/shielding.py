"""Work that a cancellation must not cut short, and that must not hang the program either."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio

from ..._base.contexts import open_bare_nursery

GRACE_SECONDS = 10


@trio.lowlevel.enable_ki_protection
async def despite_cancellation(work: Callable[[], Awaitable[object]], name: str) -> None:
    """A cancellation leaves it `GRACE_SECONDS`, and is noticed only at the next checkpoint."""

    async def watch() -> None:
        try:
            await trio.sleep_forever()
        finally:
            scope.deadline = trio.current_time() + GRACE_SECONDS

    scope = trio.CancelScope(shield=True)
    with suppress(trio.Cancelled):
        async with open_bare_nursery() as nursery:
            nursery.start_soon(watch, name="chanflow grace")
            with scope:
                await work()
            nursery.cancel_scope.cancel()
    if scope.cancelled_caught:
        raise trio.TooSlowError(f"{name} took over {GRACE_SECONDS} s after the run was cancelled")
