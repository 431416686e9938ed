"""Checked by mypy in test_interface. Under --strict, an ignore that isn't needed is an error."""

from collections.abc import AsyncIterable, AsyncIterator, Callable
from contextlib import nullcontext
from typing import TypeGuard, TypeIs, assert_type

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


def is_text(item: object) -> TypeGuard[str]:
    return isinstance(item, str)


def is_list(item: object) -> TypeIs[list[int]]:
    return isinstance(item, list)


async def texts(numbers: AsyncIterable[int]) -> AsyncIterator[str]:
    yield ""


async def add_slowly(total: float, number: int) -> float:
    return total + number


def as_text(flow: cf.Flow[int]) -> cf.Flow[str]:
    return flow.map(to_text)


def log_failure(failure: cf.Failure) -> None: ...


def keep_text(failure: cf.Failure[str]) -> None: ...


def branches_and_operators(flow: cf.Flow[int], words: cf.Flow[str]) -> None:
    both = flow.tee(lambda f: f.map(to_text), lambda f: f.batch(2))
    assert_type(both, cf.Flow[str | list[int]])
    assert_type(both.filter(is_text), cf.Flow[str])
    assert_type(both.filter(is_list), cf.Flow[list[int]])
    assert_type(flow.route(abs, {1: as_text}), cf.Flow[str])
    flow.route(abs, {1: lambda f: f.map(letters)})  # type: ignore[arg-type]
    routed = flow.route(abs, {1: as_text}, default=lambda f: f.enumerate())
    assert_type(routed, cf.Flow[str | tuple[int, int]])
    flow.tee(lambda f: f.map(letters))  # type: ignore[arg-type]
    assert_type(cf.zip(flow, words), cf.Flow[tuple[int, str]])
    assert_type(cf.concat(flow, flow.skip(1).distinct(remember=1).debounce(1)), cf.Flow[int])
    by_length = words.aggregate(lambda count, _: count + 1, int, every=1, key=len)
    assert_type(by_length, cf.Flow[cf.Aggregate[int, int]])
    assert_type(
        words.aggregate(lambda _, word: word, str, every=1), cf.Flow[cf.Aggregate[None, str]]
    )
    assert_type(flow.scan(add_slowly, 0.0).take_while(bool), cf.Flow[float])
    assert_type(flow.flat_map(lambda _: words), cf.Flow[str])
    assert_type(flow.through(texts).pipe(lambda f: f.map(len)), cf.Flow[int])
    flow.map(to_text, on_error=lambda failure: failure.item.upper())  # type: ignore[attr-defined]
    flow.map(to_text, on_error=log_failure)
    flow.map(to_text, on_error=keep_text)  # type: ignore[arg-type]
    assert_type(cf.source([1], ack=sum).map(str).write_lines("a"), cf.Flow[str])


async def all_to_text(numbers: list[int]) -> list[str | Exception]:
    return []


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
    timed = await cf.select(
        cf.receiving(rx) if result else None,
        cf.receiving(cf.ticker(1)),
        cf.after(1, str),
        biased=True,
    )
    assert_type(timed, int | float | str)
    async with cf.open_service(all_to_text, batch=2, coalesce=abs) as batched:
        assert_type(await batched.call(1), str)
    async with cf.open_service(to_text) as service:
        assert_type(await service.call(1), str)


class Givers[T]:
    flow: cf.Flow[T]
    run: cf.Run[T]
    receiver: cf.Receiver[T]
    rx: cf.ReceiveChain[T]
    thread_rx: cf.ThreadReceiveChain[T]
    case: cf.Case[T]
    failure: cf.Failure[T]
    aggregate: cf.Aggregate[T, T]


class Takers[T]:
    tx: cf.SendChain[T]
    thread_tx: cf.ThreadSendChain[T]
    destination: cf.Destination[T]


def widen(narrow: Givers[bool], wide: Givers[int]) -> None:
    wide.flow, wide.run, wide.receiver = narrow.flow, narrow.run, narrow.receiver
    wide.rx, wide.thread_rx, wide.case = narrow.rx, narrow.thread_rx, narrow.case
    wide.failure, wide.aggregate = narrow.failure, narrow.aggregate


def narrow(narrow: Takers[bool], wide: Takers[int]) -> None:
    wide.tx = narrow.tx  # type: ignore[assignment]
    narrow.tx, narrow.thread_tx, narrow.destination = wide.tx, wide.thread_tx, wide.destination
