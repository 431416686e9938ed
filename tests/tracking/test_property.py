"""In a random flow, no item is done early, and each is acknowledged or handed back, once."""

import itertools
from collections import Counter
from contextlib import suppress

import trio
from hypothesis import given, settings
from hypothesis import strategies as st

import chanflow as cf
from tests.flow.test_plain_loop import POOLS
from tests.helpers import Boom, run_virtually


class Piece(int):
    """A number that knows which source items it was made from."""


class World:
    def __init__(self):
        self.live = Counter()  # for each source item, the pieces that haven't left
        self.read, self.acked, self.nacked, self.early = [], [], [], []

    def make(self, value, origins):
        piece = Piece(value)
        piece.origins = origins
        self.live.update(origins)
        return piece

    def leave(self, piece):
        self.live.subtract(piece.origins)

    def items(self, name, count):
        for number in range(count):
            self.read.append(piece := self.make(number, [(name, number)]))
            yield piece

    async def items_slowly(self, name, count):
        items = self.items(name, count)
        for number in range(count):
            await trio.sleep(number % 3 / 10)
            yield next(items)

    def source(self, name, count, is_async, capacity):
        items = (self.items_slowly if is_async else self.items)(name, count)
        ack = self.ack_slowly if is_async else self.ack
        return cf.source(items, ack=ack, nack=self.nacked.extend, capacity=capacity)

    def ack(self, pieces):
        self.early += [piece for piece in pieces if self.live[piece.origins[0]]]
        self.acked += pieces

    async def ack_slowly(self, pieces):
        self.ack(pieces)
        await trio.sleep(0.03)

    def function(self, verb, fails_on, gathers):
        def check(piece):
            if fails_on and piece % fails_on == 1:
                raise Boom

        def call(piece):
            check(piece)
            if verb == "filter":
                return bool(piece % 3) or bool(self.leave(piece))
            results = [self.make(piece + n + 1, piece.origins) for n in range(piece % 3)]
            if verb == "map":
                for each in results:
                    self.leave(each)
                results = self.make(piece * 3 + 1, piece.origins)
            self.leave(piece)
            return results

        def generate(piece):
            if gathers:
                check(piece)
            yield self.make(piece + 1, piece.origins)
            check(piece)
            yield self.make(piece + 2, piece.origins)
            self.leave(piece)

        return generate if verb == "generate" else call

    def join(self, pieces):
        joined = self.make(sum(pieces), [origin for each in pieces for origin in each.origins])
        for piece in pieces:
            self.leave(piece)
        return joined

    def on_drop(self, piece, reason):
        if reason in ("overflow", "expired"):
            self.leave(piece)

    def stage(self, flow, stage, depth):
        verb, *details = stage
        if verb == "take":
            return flow.take(details[0])
        if verb == "batch":
            return flow.batch(details[0] + 1, within=0.25 if details[1] else None).map(self.join)
        if verb == "buffer":
            return flow.buffer(details[0], on_drop=self.on_drop, **details[1])
        if verb == "merge":
            other = cf.source([self.make(number, []) for number in range(details[0])])
            return cf.merge(self.source(depth, details[0], True, 2) if details[1] else other, flow)
        fails_on, has_on_error, options = details
        fn = self.function(verb, fails_on, bool({"retry", "timeout"} & set(options or ())))

        async def slowly(piece):
            await trio.sleep(piece % 4 / 10)
            return fn(piece)

        async def generate_slowly(piece):
            for result in fn(piece):
                await trio.sleep(piece % 3 / 10)
                yield result

        async def on_error(failure):
            await trio.sleep(0.05)
            self.leave(failure.item)

        chosen = fn if options is None else generate_slowly if verb == "generate" else slowly
        method = getattr(flow, verb if verb in ("map", "filter") else "flat_map")
        return method(chosen, on_error=on_error if has_on_error else None, **(options or {}))


async def by_iterating(flow, world, stop_at):
    async def consume():
        async for piece in run:
            await trio.sleep(piece % 2 / 10)
            world.leave(piece)

    async def stop():
        await trio.sleep(stop_at)
        run.stop()

    async with flow.open() as run, trio.open_nursery() as timer:
        timer.start_soon(stop)
        async with trio.open_nursery() as consumers:
            consumers.start_soon(consume)
            consumers.start_soon(consume)
        timer.cancel_scope.cancel()
    return run.outcome


async def by_for_each(flow, world, stop_at):
    async def call(piece):
        await trio.sleep(piece % 2 / 10)
        world.leave(piece)

    return (await flow.for_each(call, workers=2)).outcome


async def by_into(flow, world, stop_at):
    class Sink(trio.abc.SendChannel):
        async def send(self, piece):
            await trio.sleep(piece % 2 / 10)
            world.leave(piece)

        async def aclose(self):
            pass

    return (await flow.into(Sink())).outcome


BUFFERS = [
    {},
    {"overflow": cf.DropOldest()},
    {"overflow": cf.DropNewest(after=0.1)},
    {"max_age": 0.15, "order": cf.Priority(lambda piece: -piece)},
    {"limits": [cf.Limit(1, cf.DropOldest(), only=Piece, key=lambda piece: piece % 2)]},
]
OPTIONS = [None, None, {}, {"workers": 3, "ordered": False}]
OPTIONS += [options for options in POOLS if "resource" not in options]
STAGES = st.tuples(
    st.sampled_from(["map", "filter", "flat_map", "generate"]),
    st.sampled_from([None, None, 7, 23]),
    st.booleans(),
    st.sampled_from(OPTIONS),
) | st.tuples(
    st.sampled_from(["take", "batch", "buffer", "buffer", "merge"]),
    st.integers(0, 12),
    st.sampled_from(BUFFERS),
)
INSTANTS = st.sampled_from([10**6] * 20 + [each / 20 for each in range(40)])


@settings(max_examples=max(400, settings().max_examples))
@given(
    stages=st.lists(STAGES, max_size=5),
    count=st.integers(0, 40),
    is_async=st.booleans(),
    capacity=st.sampled_from([1, 3, 64]),
    end=st.sampled_from([by_iterating, by_iterating, by_for_each, by_into]),
    stop_at=INSTANTS,
    cancel_at=INSTANTS,
)
def test_each_item_is_settled_once_and_none_early(
    stages, count, is_async, capacity, end, stop_at, cancel_at
):
    world = World()
    flow = world.source("first", count, is_async, capacity)
    for depth, stage in enumerate(stages):
        flow = world.stage(flow, stage, depth)

    async def main():
        with suppress(Boom, ExceptionGroup), trio.move_on_after(cancel_at) as scope:
            try:
                return await end(flow, world, stop_at)
            except ExceptionGroup as group:
                assert group.split(Boom)[1] is None
                raise
        assert not (scope.cancelled_caught and cancel_at == 10**6), "it hung"

    outcome = run_virtually(main)
    assert world.early == []
    settled = Counter(map(id, itertools.chain(world.acked, world.nacked)))
    assert settled == Counter(map(id, world.read))
    if outcome == "exhausted" and not any(stage[0] == "take" for stage in stages):
        assert world.nacked == []
