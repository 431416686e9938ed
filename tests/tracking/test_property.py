"""In a random flow, no item is done early, and each is acknowledged or handed back, once."""

import itertools
from collections import Counter, defaultdict
from contextlib import suppress
from functools import partial

import trio
from hypothesis import given, settings
from hypothesis import strategies as st

import chanflow as cf
from tests.flow.test_plain_loop import POOLS
from tests.helpers import Boom, echo, run_virtually


class Piece(int):
    """A number that knows which source items it was made from.

    Its zones are the branches that it is in, as long as their ``take`` lies ahead of it.
    """


class World:
    def __init__(self):
        self.live = defaultdict(Counter)  # for each source item, the pieces left, by their zones
        self.ended_zones = set()
        self.read, self.acked, self.nacked, self.early = [], [], [], []

    def make(self, value, origins, zones=frozenset()):
        piece = Piece(value)
        piece.origins, piece.zones = origins, zones
        for origin in origins:
            self.live[origin][zones] += 1
        return piece

    def leave(self, piece):
        for origin in piece.origins:
            self.live[origin][piece.zones] -= 1

    def is_live(self, piece):
        counts = self.live[piece.origins[0]]
        return any(counts[zones] and not zones & self.ended_zones for zones in counts)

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
        self.early += [piece for piece in pieces if self.is_live(piece)]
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
            results = [
                self.make(piece + n + 1, piece.origins, piece.zones) for n in range(piece % 3)
            ]
            if verb == "map":
                for each in results:
                    self.leave(each)
                results = self.make(piece * 3 + 1, piece.origins, piece.zones)
            self.leave(piece)
            return results

        def generate(piece):
            if gathers:
                check(piece)
            yield self.make(piece + 1, piece.origins, piece.zones)
            check(piece)
            yield self.make(piece + 2, piece.origins, piece.zones)
            self.leave(piece)

        return generate if verb == "generate" else call

    def join(self, pieces):
        origins = [origin for each in pieces for origin in each.origins]
        joined = self.make(sum(pieces), origins, pieces[0].zones)
        for piece in pieces:
            self.leave(piece)
        return joined

    def on_drop(self, piece, reason):
        if reason in ("overflow", "expired", "replaced"):
            self.leave(piece)

    def debounce(self, flow, size):
        latest = {}

        def key(piece):
            if (replaced := latest.get(piece % 3)) is not None:
                self.leave(replaced)
            latest[piece % 3] = piece
            return piece % 3

        def passed(piece):
            if latest.get(piece % 3) is piece:
                del latest[piece % 3]
                return piece
            return self.make(piece, piece.origins, piece.zones)  # it had left, and wasn't replaced

        return flow.debounce(0.15, key, max_keys=size + 1).map(passed)

    def operator(self, flow, verb, n):
        def key(piece):
            return piece % 3

        def fold(**options):
            results = flow.aggregate(lambda a, b: [*a, b], list, key=key, max_keys=n + 1, **options)
            return results.map(lambda each: self.join(each.value))

        seen = set()

        def is_new(piece):
            if piece % 5 in seen:
                self.leave(piece)
            seen.add(piece % 5)
            return piece % 5

        def leave_if_skipped(pair):
            if pair[0] < n:
                self.leave(pair[1])
            return pair[1]

        def inner(piece):
            pieces = cf.source(self.function("flat_map", None, False)(piece))
            return pieces.map(echo, workers=2) if n % 2 else pieces

        return {
            "inner flow": lambda: flow.flat_map(inner),
            "skip": lambda: flow.enumerate().map(leave_if_skipped).skip(n),
            "scan": lambda: flow.scan(lambda _, piece: piece, None),
            "distinct": lambda: flow.distinct(is_new, remember=5),
            "debounce": lambda: self.debounce(flow, n),
            "by key": lambda: flow.batch(3, within=0.25, key=key, max_keys=n + 1).map(self.join),
            "by the clock": lambda: fold(every=0.25),
            "by time": lambda: fold(every=5, time=abs, late=n),
        }[verb]()

    def fork(self, flow, verb, branches):
        zones = [object() if limit else None for _, limit in branches]

        def copies(piece):
            chosen = range(len(branches)) if verb == "tee" else [piece % len(branches)]
            made = {n: self.make(piece, piece.origins, piece.zones | {zones[n]}) for n in chosen}
            self.leave(piece)
            return made

        def branch(number, flow):
            (stages, limit), passed = branches[number], itertools.count(1)

            def leave_zone(piece):
                if next(passed) == limit:
                    self.ended_zones.add(zones[number])
                made = self.make(piece, piece.origins, piece.zones - {zones[number]})
                self.leave(piece)
                return made

            flow = self.stages(flow.map(lambda made: made[number]), stages)
            return flow.map(leave_zone).take(limit) if limit else flow

        functions = [partial(branch, number) for number in range(len(branches))]
        flow = flow.map(copies)
        return (
            flow.tee(*functions) if verb == "tee" else flow.route(min, dict(enumerate(functions)))
        )

    def stages(self, flow, stages):
        for depth, stage in enumerate(stages):
            flow = self.stage(flow, stage, depth)
        return flow

    def stage(self, flow, stage, depth):
        verb, *details = stage
        if verb in OPERATORS:
            return self.operator(flow, verb, details[0])
        if verb in ("route", "tee"):
            return self.fork(flow, verb, details[0])
        if verb == "take_while":
            return flow.take_while(lambda piece: piece % 13 != details[0])
        if verb == "take":
            return flow.take(details[0])
        if verb == "batch":
            return flow.batch(details[0] + 1, within=0.25 if details[1] else None).map(self.join)
        if verb == "buffer":
            return flow.buffer(details[0], on_drop=self.on_drop, **details[1])
        if verb in ("merge", "concat", "zip"):
            other = cf.source([self.make(number, []) for number in range(details[0])])
            flows = self.source(depth, details[0], True, 2) if details[1] else other, flow
            if verb == "zip":
                return cf.zip(*flows, strict=False).map(self.join)
            return getattr(cf, verb)(*flows)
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
    {"order": cf.Latest(lambda piece: piece % 3)},
    {"overflow": cf.DropNewest(after=0.1)},
    {"max_age": 0.15, "order": cf.Priority(lambda piece: -piece)},
    {"limits": [cf.Limit(1, cf.DropOldest(), only=Piece, key=lambda piece: piece % 2)]},
]
OPTIONS = [None, None, {}, {"workers": 3, "ordered": False}]
OPTIONS += [options for options in POOLS if "resource" not in options]
OPERATORS = ["skip", "scan", "distinct", "debounce", "by key", "by the clock", "by time"]
OPERATORS += ["inner flow"]
ENDING = ["take", "take_while", "zip"]
CALLS = st.tuples(
    st.sampled_from(["map", "filter", "flat_map", "generate"]),
    st.sampled_from([None, None, 7, 23]),
    st.booleans(),
    st.sampled_from(OPTIONS),
)


def stages(levels, extra=()):
    verbs = st.sampled_from(["batch", "buffer", "buffer", *OPERATORS, *extra])
    plain = CALLS | st.tuples(verbs, st.integers(0, 12), st.sampled_from(BUFFERS))
    if not levels:
        return st.lists(plain, max_size=2)
    branch = st.tuples(stages(levels - 1), st.sampled_from([None, None, 1, 4]))
    branches = st.lists(branch, min_size=1, max_size=3)
    if not extra:  # or else an outer branch could end with no zone of its own
        branches = branches.map(lambda some: [*some[:2], (some[-1][0], None)])
    fork = st.tuples(st.sampled_from(["route", "tee"]), branches)
    return st.lists(plain | fork, max_size=2 * levels + 1)


def may_end_early(stages):
    return any(
        verb in ENDING
        or (verb in ("route", "tee") and all(n or may_end_early(each) for each, n in details[0]))
        for verb, *details in stages
    )


INSTANTS = st.sampled_from([10**6] * 20 + [each / 20 for each in range(40)])


@settings(max_examples=max(400, settings().max_examples))
@given(
    stages=stages(2, ["merge", "concat", *ENDING]),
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
    flow = world.stages(world.source("first", count, is_async, capacity), stages)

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
    if outcome == "exhausted" and not may_end_early(stages):
        assert world.nacked == []
