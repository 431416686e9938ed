"""A random flow gives what the plain loop gives."""

import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import cloudpickle
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

import chanflow as cf
from tests.helpers import (
    BOOMS,
    AsyncByHand,
    Boom,
    ByHand,
    Query,
    Transactions,
    agen,
    relay,
    run_virtually,
)


class PicklingExecutor(ThreadPoolExecutor):
    """Ships its calls as a cluster would, without the wait for processes."""

    def submit(self, fn, *args):
        return super().submit(fn, *pickle.loads(cloudpickle.dumps(args)))


POOLS = [
    {"workers": 3},
    {"workers": 5, "window": 2},
    {"workers": cf.Auto(1, 6)},
    {"workers": 4, "key": lambda n: n % 3},
    {"workers": 3, "timeout": 60, "rate": cf.Rate(5, key=lambda n: n % 2)},
    {"workers": 3, "rate": cf.Rate(7), "key": lambda n: n % 4},
    {"workers": 2, "retry": cf.Retry(2)},
    {"resource": True},
    {"resource": True, "workers": 3},
]
OFFLOADED = [
    {"run_in": "thread"},
    {"run_in": "thread", "workers": 3, "key": lambda n: n % 5},
    {"run_in": "thread", "workers": 2, "resource": True},
    {"run_in": PicklingExecutor(3)},
    {"run_in": PicklingExecutor(3), "workers": 3, "retry": cf.Retry(2, backoff=0)},
]
# The last three are strict, though they neither reorder nor lose anything.
CHAINS = [
    {},
    {"order": cf.Priority(lambda _: 0)},
    {"max_age": 10**7},
    {"overflow": cf.DropOldest(after=10**7)},
]
SOURCES = ["range", "by hand", "async", "async by hand", "chain", "trio"]


def plans(shapes):
    calls = st.tuples(
        st.sampled_from(["map", "filter", "flat_map", "generate", "by hand"]),
        st.sampled_from([None, None, 7, 23]),  # fails on multiples of this
        st.booleans(),  # has on_error
        st.sampled_from(shapes),
        st.sampled_from(["def", "lambda", "query"]),  # how it is async, if it is
    )
    others = st.tuples(
        st.sampled_from(["take", "batch", "buffer", "through", "merge"]),
        st.integers(0, 12),
        st.sampled_from(CHAINS),
    )
    return st.lists(calls | others, max_size=5)


def make_function(verb, fails_on, depth, boom):
    def check(n):
        if fails_on and n % fails_on == 0:
            raise boom(depth, n)
        return n

    def generate(n):
        yield n + 1
        yield check(n)

    return {
        "map": lambda n: check(n) * 3 + 1,
        "filter": lambda n: check(n) % 3,
        "flat_map": lambda n: [check(n)] * (n % 3),
        "generate": generate,
        "by hand": lambda n: ByHand(generate(n)),
    }[verb]


def loop_stage(items, stage, depth, boom):
    verb, *details = stage
    if verb == "take":
        yield from itertools.islice(items, details[0])
    elif verb == "batch":
        batch = []
        try:
            for item in items:
                batch.append(item)
                if len(batch) == details[0] + 1:
                    yield sum(batch)
                    batch = []
        except Boom:
            yield from [sum(batch)] if batch else []
            raise
        yield from [sum(batch)] if batch else []
    elif verb in ("buffer", "through", "merge"):
        yield from items
    else:
        fails_on, has_on_error, shape, _ = details
        fn = make_function(verb, fails_on, depth, boom)
        # A call that may be retried, timed out or shipped gives all its results or none.
        options = shape if isinstance(shape, dict) else {}
        whole = {"retry", "timeout"} & set(options) or options.get("run_in", "thread") != "thread"
        for item in items:
            try:
                result = fn(item)
                if verb == "map":
                    yield result
                elif verb == "filter":
                    yield from [item] if result else []
                else:
                    yield from list(result) if whole else result
            except Boom:
                if not has_on_error:
                    raise


def flow_stage(flow, stage, depth, boom, transactions):
    verb, *details = stage
    if verb == "take":
        return flow.take(details[0])
    if verb == "batch":
        return flow.batch(details[0] + 1, within=10**7 if details[1] else None).map(sum)
    if verb == "buffer":
        return flow.buffer(details[0], **details[1])
    if verb == "through":
        return flow.through(relay)
    if verb == "merge":
        return cf.merge(cf.source([None] * details[0]), flow).filter(lambda n: n is not None)
    fails_on, has_on_error, shape, style = details
    fn = make_function(verb, fails_on, depth, boom)

    async def slowly(*args):
        await trio.sleep(args[-1] % 4 / 10)
        return AsyncByHand(fn(args[-1])) if verb == "by hand" else fn(args[-1])

    async def generate_slowly(*args):
        for result in fn(args[-1]):
            await trio.sleep(args[-1] % 3 / 10)
            yield result

    options = dict(shape) if isinstance(shape, dict) else {}
    if "resource" in options:
        options["resource"] = transactions[depth] = Transactions()
    waits = generate_slowly if verb == "generate" else slowly
    if shape == "sync" or "run_in" in options:
        chosen = lambda *args: fn(args[-1])  # noqa: E731
    elif style == "query" and waits is slowly:
        chosen = lambda *args: Query(slowly, *args)  # noqa: E731
    else:
        chosen = waits if style == "def" else lambda *args: waits(*args)
    method = getattr(flow, verb if verb in ("map", "filter") else "flat_map")
    return method(chosen, on_error=id if has_on_error else None, **options)


def make_source(kind, items, chain_options, capacity):
    if kind in ("chain", "trio"):
        tx, source = trio.open_memory_channel(len(items))
        if kind == "chain":
            tx, source = cf.open_chain(len(items), **chain_options)
        with tx:
            for item in items:
                tx.send_nowait(item)
    else:
        wrap = {"by hand": ByHand, "async": agen, "async by hand": AsyncByHand}
        source = wrap[kind](items) if kind in wrap else items
    return cf.source(source, capacity=capacity, run_in="thread" if kind == "thread" else None)


async def by_iterating(flow, keep):
    try:
        async with flow.open() as run:
            async for item in run:
                keep(item)
    finally:
        check_counts(run.statistics().stages)


async def by_for_each(flow, keep):
    check_counts((await flow.for_each(keep)).stages)


async def by_run(flow, keep):
    check_counts((await flow.map(keep).run()).stages)


def by_into(open_channel):
    async def consume(flow, keep):
        async def receive():
            with suppress(cf.SenderFailed):
                async for item in rx:
                    keep(item)
            nursery.cancel_scope.cancel()

        tx, rx = open_channel(2)
        failure = None
        async with trio.open_nursery() as nursery:
            nursery.start_soon(receive)
            try:
                check_counts((await flow.into(tx)).stages)
            except Boom as error:
                failure = error
        if failure is not None:
            raise failure

    return consume


ENDS = [
    by_iterating,
    by_for_each,
    by_run,
    by_into(cf.open_chain),
    by_into(trio.open_memory_channel),
]


def check_counts(stages):
    if not any(each.name == "merge" for each in stages):
        for before, after in itertools.pairwise(stages):
            assert before.emitted == after.received
    for each in stages:
        assert each.abandoned >= 0
        if each.name in ("source", "buffer", "sum", "merge"):
            assert each.received == each.emitted + each.failed + each.abandoned


def jobs(lengths, sources, shapes, booms):
    return st.fixed_dictionaries(
        {
            "length": lengths,
            "capacity": st.sampled_from([1, 3, 64]),
            "source": st.sampled_from(sources),
            "chain_options": st.sampled_from(CHAINS),
            "plan": plans(shapes),
            "boom": st.sampled_from(booms),
            "end": st.sampled_from(ENDS),
        }
    )


@settings(max_examples=max(600, settings().max_examples))
@given(jobs(st.integers(0, 60), SOURCES, ["sync", "sync", "async", "async", *POOLS], BOOMS))
def test_on_the_loop(job):
    compare(run_virtually, 1_000_000, **job)


# A frozen exception doesn't survive pickling, and an executor formats what it ships.
@given(jobs(st.integers(0, 200), [*SOURCES, "thread"], ["sync", *OFFLOADED], [Boom, BOOMS[2]]))
def test_off_the_loop(job):
    compare(trio.run, 30, **job)


def compare(run_trio, patience, length, capacity, source, chain_options, plan, boom, end):
    items = iter(range(1, length))
    for depth, stage in enumerate(plan):
        items = loop_stage(items, stage, depth, boom)
    expected, got, transactions = [], [], {}
    try:
        for item in items:
            expected.append(item)
    except Boom as error:
        expected.append(error.args)

    async def main():
        flow = make_source(source, range(1, length), chain_options, capacity)
        for depth, stage in enumerate(plan):
            flow = flow_stage(flow, stage, depth, boom, transactions)
        with trio.fail_after(patience):
            try:
                await end(flow, got.append)
            except Boom as error:
                assert type(error) is boom
                got.append(error.args)

    run_trio(main)
    assert got == expected
    failed_at = expected[-1][0] if expected and isinstance(expected[-1], tuple) else None
    for depth, resource in transactions.items():
        assert len(resource.exits) == resource.opened
        if failed_at is None:
            assert all(error is None for error in resource.exits)
        elif depth >= failed_at:
            assert all(isinstance(error, Boom) for error in resource.exits)
