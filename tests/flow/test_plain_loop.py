"""A random flow gives what the plain loop gives."""

import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import trio
from hypothesis import given
from hypothesis import strategies as st

import chanflow as cf
from tests.helpers import Boom, run_virtually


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
    {"workers": 2, "retry": cf.Retry(2)},
]
OFFLOADED = [
    {"run_in": "thread"},
    {"run_in": "thread", "workers": 3, "key": lambda n: n % 5},
    {"run_in": PicklingExecutor(3)},
    {"run_in": PicklingExecutor(3), "workers": 3, "retry": cf.Retry(2, backoff=0)},
]


def plans(shapes):
    calls = st.tuples(
        st.sampled_from(["map", "filter", "flat_map", "generate"]),
        st.sampled_from([None, None, 7, 23]),  # fails on multiples of this
        st.booleans(),  # has on_error
        st.sampled_from(shapes),
    )
    others = st.tuples(st.sampled_from(["take", "batch", "buffer", "through"]), st.integers(0, 12))
    return st.lists(
        st.booleans().flatmap(lambda call: calls if call else calls | others), max_size=5
    )


def make_function(verb, fails_on, depth):
    def check(n):
        if fails_on and n % fails_on == 0:
            raise Boom(depth, n)
        return n

    def generate(n):
        yield n + 1
        yield check(n)

    return {
        "map": lambda n: check(n) * 3 + 1,
        "filter": lambda n: check(n) % 3,
        "flat_map": lambda n: [check(n)] * (n % 3),
        "generate": generate,
    }[verb]


def loop_stage(items, stage, depth):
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
    elif verb in ("buffer", "through"):
        yield from items
    else:
        fails_on, has_on_error, shape = details
        fn = make_function(verb, fails_on, depth)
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


async def forward(rx, tx):
    async for item in rx:
        await tx.send(item)


def flow_stage(flow, stage, depth):
    verb, *details = stage
    if verb == "take":
        return flow.take(details[0])
    if verb == "batch":
        return flow.batch(details[0] + 1).map(sum)
    if verb in ("buffer", "through"):
        return flow.buffer(details[0]) if verb == "buffer" else flow.through(forward)
    fails_on, has_on_error, shape = details
    fn = make_function(verb, fails_on, depth)

    async def slowly(n):
        await trio.sleep(n % 4 / 10)
        return fn(n)

    async def generate_slowly(n):
        for result in fn(n):
            await trio.sleep(n % 3 / 10)
            yield result

    waits = generate_slowly if verb == "generate" else slowly
    options = shape if isinstance(shape, dict) else {}
    if shape == "sync" or "run_in" in options:
        chosen = fn
    else:
        chosen = (lambda n: waits(n)) if shape == "lambda" else waits
    method = getattr(flow, "flat_map" if verb == "generate" else verb)
    return method(chosen, on_error=id if has_on_error else None, **options)


capacities = st.sampled_from([1, 3, 64])


@given(st.integers(0, 60), capacities, plans(["sync", "lambda", "async", *POOLS]))
def test_on_the_loop(length, capacity, plan):
    compare(length, capacity, plan, run_virtually, patience=100_000)


@given(st.integers(0, 200), capacities, plans(["sync", *OFFLOADED]))
def test_off_the_loop(length, capacity, plan):
    compare(length, capacity, plan, trio.run, patience=30)


def compare(length, capacity, plan, run_trio, patience):
    items, flow = iter(range(1, length)), cf.source(range(1, length), capacity=capacity)
    for depth, stage in enumerate(plan):
        items, flow = loop_stage(items, stage, depth), flow_stage(flow, stage, depth)
    expected, got = [], []
    try:
        for item in items:
            expected.append(item)
    except Boom as error:
        expected.append(error.args)

    async def main():
        with trio.fail_after(patience):
            try:
                async with flow.open() as run:
                    async for item in run:
                        got.append(item)
            except Boom as error:
                got.append(error.args)
        return run.statistics().stages

    statistics = run_trio(main)
    assert got == expected
    for before, after in itertools.pairwise(statistics):
        assert before.emitted == after.received
    for each in statistics:
        assert each.abandoned >= 0
        if each.name in ("source", "buffer", "sum") or not plan:
            assert each.received == each.emitted + each.failed + each.abandoned
