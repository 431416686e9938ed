"""Doing something at intervals for as long as a block lasts."""

from collections.abc import AsyncGenerator, Callable

import trio

from .._base.contexts import async_context, open_bare_nursery


@async_context
async def ticking(tick: Callable[[], None], interval: float, name: str) -> AsyncGenerator[None]:
    async def repeat() -> None:
        while True:
            await trio.sleep(interval)
            tick()

    async with open_bare_nursery() as nursery:
        nursery.start_soon(repeat, name=f"chanflow {name}")
        yield
        nursery.cancel_scope.cancel()
