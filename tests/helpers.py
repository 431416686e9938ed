import dataclasses
import gc
import tracemalloc
from contextlib import asynccontextmanager, contextmanager
from types import SimpleNamespace

import outcome
import trio
from trio.testing import MockClock, wait_all_tasks_blocked

import chanflow as cf


class Boom(Exception):
    pass


def run_virtually(main, *args):
    return trio.run(main, *args, clock=MockClock(autojump_threshold=0))


def filled(items, capacity=None, close=False, **options):
    items = list(items)
    tx, rx = cf.open_chain(len(items) if capacity is None else capacity, **options)
    for item in items:
        tx.send_nowait(item)
    if close:
        tx.close()
    return tx, rx


def drain(rx):
    items = []
    try:
        while True:
            items.append(rx.receive_nowait())
    except trio.WouldBlock, trio.EndOfChannel:
        return items


class Drops(list):
    def __call__(self, item, reason):
        self.append((item, reason))


class Call:
    """An async call in a task of its own."""

    def __init__(self, fn, args):
        self.scope = trio.CancelScope()
        self.outcome = None
        self.ended_at = None
        self._call = (fn, args)

    async def run(self):
        fn, args = self._call
        with self.scope:
            try:
                self.outcome = outcome.Value(await fn(*args))
            except Exception as error:
                self.outcome = outcome.Error(error)
        self.ended_at = trio.current_time()

    @property
    def waiting(self):
        return self.ended_at is None

    @property
    def value(self):
        return self.outcome.value

    @property
    def error(self):
        return self.outcome.error


async def start(nursery, fn, *args):
    call = Call(fn, args)
    nursery.start_soon(call.run)
    await wait_all_tasks_blocked()
    return call


@asynccontextmanager
async def counting_passes():
    """Count how often another task gets to run."""
    counter = SimpleNamespace(passes=0)

    async def spin():
        while True:
            counter.passes += 1
            await trio.lowlevel.checkpoint()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(spin)
        yield counter
        nursery.cancel_scope.cancel()


@contextmanager
def measuring_memory():
    memory = SimpleNamespace()
    gc.collect()
    tracemalloc.start()
    try:
        yield memory
        gc.collect()
        memory.kept, memory.peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


async def until_error(flow):
    """The results that a flow gives, and the exception after them."""
    results = []
    try:
        async with flow.open() as run:
            async for result in run:
                results.append(result)
    except Exception as error:
        return results, error
    return results, None


def notes(error):
    return "\n".join(getattr(error, "__notes__", ()))


def stage(statistics, name):
    (found,) = [each for each in statistics.stages if each.name == name]
    return found


async def echo(item):
    await trio.lowlevel.checkpoint()
    return item


def sleeper(seconds):
    async def sleep(item):
        await trio.sleep(seconds)
        return item

    return sleep


def failing_on(*bad):
    def check(item):
        if item in bad:
            raise Boom(item)
        return item

    return check


def as_async(fn):
    async def call(*args):
        await trio.lowlevel.checkpoint()
        return fn(*args)

    call.__name__ = fn.__name__
    return call


class Gauge:
    """Counts the calls that are inside ``with``."""

    def __init__(self):
        self.now = self.peak = self.total = 0

    def __enter__(self):
        self.now += 1
        self.total += 1
        self.peak = max(self.peak, self.now)

    def __exit__(self, *exc_info):
        self.now -= 1


class Query:
    """An awaitable that is not a coroutine."""

    def __init__(self, fn, *args):
        self._call = fn, args

    def __await__(self):
        fn, args = self._call
        return fn(*args).__await__()


class ByHand:
    """An iterator that is not a generator."""

    def __init__(self, items):
        self._items = iter(items)
        self.closed = False

    def __iter__(self):
        return self

    def __next__(self):
        return next(self._items)

    def close(self):
        self.closed = True


class AsyncByHand:
    """An async iterator whose plain ``__anext__`` raises before anything is awaited."""

    def __init__(self, items):
        self._items = iter(items)

    def __aiter__(self):
        return self

    def __anext__(self):
        for item in self._items:
            return Query(echo, item)
        raise StopAsyncIteration


async def agen(items):
    for item in items:
        yield item


async def relay(rx, tx):
    async for item in rx:
        await tx.send(item)


@dataclasses.dataclass(frozen=True)
class FrozenBoom(Boom):
    depth: int = 0
    item: int = 0


class FalsyBoom(Boom):
    def __len__(self):
        return 0


class RudeBoom(Boom):
    """It can't be hashed or printed, and claims to equal everything."""

    def __eq__(self, other):
        return True

    def __repr__(self):
        raise NotImplementedError


BOOMS = [Boom, FrozenBoom, FalsyBoom, RudeBoom]


class Transactions:
    """A resource. `exits` has what each was left with: None for a commit."""

    def __init__(self):
        self.opened = 0
        self.errors = []  # those that an exit began with, whether or not it got to its end
        self.exits = []

    @asynccontextmanager
    async def __call__(self):
        self.opened += 1
        try:
            yield []
        except BaseException as error:
            self.errors.append(error)
            await self._finish(error)
            raise
        await self._finish(None)

    async def _finish(self, error):
        await trio.lowlevel.checkpoint()
        self.exits.append(error)
