"""``flat_map`` on the pool: streaming a generator's results, or gathering them."""

from collections.abc import AsyncIterable, Callable, Iterable
from inspect import isawaitable
from typing import Any

import attrs

from ..._chain.opening import open_ends
from ..._chain.options import ChainOptions
from ..._chain.send import SendChain
from ..segments.base import Shared
from ..segments.closing import close_iterator, iterating
from ..segments.pumps import pump_in_thread
from .lanes import Job
from .outbox import Special, Stream
from .results import Results


async def stream_results(filing: Results, job: Job, results: Any) -> None:
    """Pass a generator's results on as they come."""
    if not filing.stage.ordered:
        await _pour(filing, results, filing.segment.outlet)
        filing.succeed(job, ())
        return
    tx, rx = open_ends(ChainOptions(filing.segment.capacity))
    stream = Stream(rx)
    filing.outbox.put(job[0], Special(stream))
    with tx:
        try:
            await _pour(filing, results, tx)
        except Exception as error:
            filing.fail(job, error, stream)
        else:
            filing.intake.release(job[0])


async def _pour(filing: Results, results: Any, tx: SendChain[Any]) -> None:
    shared = filing.segment.shared
    poured = 0

    def count() -> bool:
        nonlocal poured
        poured += 1
        return True

    async def send(result: Any) -> None:
        filing.meter.produced += 1
        try:
            await tx.send(result)
        except Exception as error:
            raise filing.segment.output_failed(error) from None

    if isinstance(results, AsyncIterable):
        async with iterating(results, shared) as async_iterator:
            async for result in async_iterator:
                await send(result)
    elif filing.stage.call.run_in:
        try:
            await pump_in_thread(results, tx, count, shared)
        finally:
            filing.meter.produced += poured
    else:
        iterator = iter(results)
        try:
            for result in iterator:
                await send(result)
        finally:
            close_iterator(iterator, shared)


@attrs.frozen
class Listing:
    fn: Callable[[Any], Iterable[Any]]

    def __call__(self, item: Any) -> list[Any]:
        return list(self.fn(item))


def listing_on_loop(fn: Callable[[Any], Any], shared: Shared) -> Callable[[Any], Any]:
    async def finish(results: Any) -> list[Any]:
        if isawaitable(results):
            results = await results
        if not isinstance(results, AsyncIterable):
            return list(results)
        async with iterating(results, shared) as iterator:
            return [result async for result in iterator]

    def call(item: Any) -> Any:
        results = fn(item)
        waits = isawaitable(results) or isinstance(results, AsyncIterable)
        return finish(results) if waits else list(results)

    return call
