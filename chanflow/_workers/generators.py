"""Reading a call's generator in its worker: into a chain as it goes, or into a list."""

import math
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any

import attrs
import trio
from trio.lowlevel import disable_ki_protection

from .._base.calling import is_awaitable
from .._base.iterating import close, is_async, iterate
from .._base.nothing import NOTHING
from .._base.supervisor import Supervisor
from .._base.turns import current_turn
from .._chain.send import SendChain
from .offload import own_limiter

_GATHERED_A_TURN = 1024


class Pump:
    """Sends an iterable's items and closes it, all in the thread that calls `run`."""

    def __init__(self, iterable: Iterable[Any], tx: SendChain[Any]) -> None:
        self.tx = tx.clone_for_thread()
        self.most = math.inf
        self.count = 0
        self.in_read = False
        self.closing_errors: list[Exception] = []
        self._iterable = iterable

    def run(self) -> None:
        check_cancelled, send = trio.from_thread.check_cancelled, self.tx.send
        self.in_read = True
        iterator = iter(self._iterable)
        try:
            while self.count < self.most and (item := next(iterator, NOTHING)) is not NOTHING:
                self.in_read = False
                self.count += 1
                send(item)
                check_cancelled()
                self.in_read = True
        finally:
            self.in_read = False
            close(iterator, self.closing_errors.append)


async def pour(results: Any, put: Callable[[Any], Awaitable[None]], supervisor: Supervisor) -> None:
    @disable_ki_protection
    async def consume(items: Iterator[Any], awaited: bool) -> None:
        for item in items:
            await put(await item if awaited else item)

    await iterate(results, consume, supervisor)


async def pour_in_thread(results: Any, tx: SendChain[Any], supervisor: Supervisor) -> None:
    pump = Pump(results, tx)
    try:
        await trio.to_thread.run_sync(pump.run, limiter=own_limiter())
    finally:
        pump.tx.close()
        for error in pump.closing_errors:
            supervisor.fail(error)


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


@attrs.frozen
class Listing:
    """Like `gathering`, for a thread or a process."""

    fn: Callable[[Any], Any]

    def __call__(self, item: Any) -> Any:
        results = self.fn(item)
        if is_awaitable(results) or is_async(results):
            return results
        errors: list[Exception] = []
        iterator = iter(results)
        try:
            return list(iterator)
        finally:
            close(iterator, errors.append)
            if errors:
                raise errors[0]
