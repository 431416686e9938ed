"""Reading a call's generator in its worker: into a chain as it goes, or into a list."""

from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import trio
from trio.lowlevel import disable_ki_protection

from .._base.iterating import iterate
from .._base.kinds import is_awaitable
from .._base.nothing import do_nothing
from .._base.supervisor import Supervisor
from .._base.turns import current_turn

_GATHERED_A_TURN = 1024


async def pour(
    results: Any,
    put: Callable[[Any], Awaitable[None]],
    supervisor: Supervisor,
    on_first: Callable[[], None] = do_nothing,
) -> None:
    @disable_ki_protection
    async def consume(items: Iterator[Any], awaited: bool) -> None:
        for item in items:
            item = await item if awaited else item
            on_first()
            await put(item)
            break
        for item in items:
            await put(await item if awaited else item)

    await iterate(results, consume, supervisor)


def gathering(fn: Callable[[Any], Any], supervisor: Supervisor) -> Callable[[Any], Any]:
    """Make reading what ``fn`` returns a part of its call, so that all of it can be retried."""

    async def gather(results: Any) -> list[Any]:
        gathered, turn = [], current_turn()

        async def keep(result: Any) -> None:
            gathered.append(result)
            if turn.spend(_GATHERED_A_TURN):
                await turn.pause()
                await trio.lowlevel.checkpoint_if_cancelled()

        if is_awaitable(results):
            results = await results
        if type(results) is list:
            return results
        await pour(results, keep, supervisor)
        return gathered

    def call(item: Any) -> Any:
        results = fn(item)
        return results if type(results) is list else gather(results)

    return call
