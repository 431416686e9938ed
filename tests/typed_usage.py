"""Checked by mypy in test_interface. Under --strict, an ignore that isn't needed is an error."""

from collections.abc import AsyncIterator, Callable
from contextlib import nullcontext
from typing import assert_type

import chanflow as cf


async def to_text(number: int) -> str:
    return str(number)


async def letters(text: str) -> AsyncIterator[bytes]:
    yield text.encode()


async def scale(factor: float, number: int) -> float:
    return factor * number


async def visit(number: int, add: Callable[[int], None]) -> str:
    return ""


async def relay(rx: cf.ReceiveChain[int], tx: cf.SendChain[str]) -> None: ...


async def flows(numbers: list[int]) -> None:
    flow = cf.source(numbers)
    assert_type(flow.map(to_text).batch(3), cf.Flow[list[str]])
    assert_type(flow.map(lambda n: n / 2).filter(bool).take(1).buffer(1), cf.Flow[float])
    assert_type(flow.map(to_text, workers=2, key=lambda n: n % 2).flat_map(letters), cf.Flow[bytes])
    assert_type(flow.map(scale, resource=lambda: nullcontext(1.5)), cf.Flow[float])
    assert_type(cf.merge(flow.expand(visit), flow.through(relay)), cf.Flow[str])
    assert_type(await cf.read_lines("a", numbered=True).collect(), list[cf.Line])
    flow.map(letters)  # type: ignore[arg-type]
    flow.map(to_text, worker=2)  # type: ignore[call-overload]
    assert_type(flow.buffer(1, weigh=lambda n: n / 2, max_age=1), cf.Flow[int])
    flow.buffer(1, maxage=1)  # type: ignore[call-arg]
    cf.Broadcast[int]().subscribe(1, weigh=len)  # type: ignore[arg-type]
    assert_type(await flow.run(), cf.RunStatistics)
    async with flow.open() as run:
        assert_type(await cf.Selector({"run": run}).receive(), tuple[str, int])
        assert_type(await run.receive_many(2), list[int])
        async for item in run:
            assert_type(item, int)


async def chains() -> None:
    tx, rx = cf.open_chain[int](1)
    assert_type(await rx.receive(), int)
    assert_type(rx.clone_for_thread().receive(), int)
    await tx.send("text")  # type: ignore[arg-type]
    result = await cf.select(
        cf.receiving(rx),
        cf.receiving(rx, str),
        cf.receiving(rx, bytes),
        cf.receiving(rx, lambda n: [n]),
        cf.receiving(rx, lambda n: {n}, lambda: (1, 2)),
        cf.sending(tx, 1),
    )
    assert_type(result, int | str | bytes | list[int] | set[int] | tuple[int, int] | None)
    async for pair in cf.Selector({"key": rx}):
        assert_type(pair, tuple[str, int])
    async with cf.open_service(to_text) as service:
        assert_type(await service.call(1), str)
