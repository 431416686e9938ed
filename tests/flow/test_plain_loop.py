"""A random flow gives what the plain loop gives."""

import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import cloudpickle
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

import chanflow as cf
from tests.flow.operators import OPERATORS, then_raising, until_boom
from tests.helpers import (
    BOOMS,
    AsyncByHand,
    Boom,
    ByHand,
    Query,
    Transactions,
    agen,
    echo,
    run_virtually,
    until_error,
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


def plans(shapes, levels=2, handled=False):
    calls = st.tuples(
        st.sampled_from(["map", "filter", "flat_map", "generate", "by hand", "flow"]),
        st.sampled_from([None, None, 7, 23]),  # fails on multiples of this
        st.just(True) if handled else st.booleans(),  # has on_error
        st.sampled_from(shapes),
        st.sampled_from(["def", "lambda", "query"]),  # how it is async, if it is
    )
    others = st.tuples(
        st.sampled_from(["take", "batch", "buffer", "merge", *OPERATORS]),
        st.integers(0, 12),
        st.sampled_from(CHAINS),
    )
    if not levels:
        return st.lists(calls | others, max_size=2)
    # How far the others get when a branch fails is a matter of timing: see the last test.
    branches = st.lists(plans(shapes, levels - 1, handled=True), min_size=1, max_size=3)
    forks = st.tuples(st.sampled_from(["route", "tee"]), branches)
    return st.lists(calls | others | calls | others.map(tuple) | forks, max_size=2 * levels + 1)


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
        "flow": generate,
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
    elif verb in ("buffer", "merge"):
        yield from items
    elif verb in OPERATORS:
        yield from OPERATORS[verb].in_a_loop(items, details[0])
    elif verb in ("route", "tee"):
        yield from loop_fork(items, verb, details[0], depth, boom)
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


def loop_stages(items, plan, boom):
    for depth, stage in enumerate(plan):
        items = loop_stage(items, stage, depth, boom)
    return items


def share_of(items, verb, number, count):
    return (item for item in items if verb == "tee" or item % count == number)


def loop_fork(items, verb, branches, depth, boom):
    (trunk, error), results, failure = until_boom(items), [], None
    for number, branch in enumerate(branches):
        share = share_of(then_raising(trunk, error), verb, number, len(branches))
        some, raised = until_boom(loop_stages(share, branch, boom))
        results, failure = results + some, failure if raised is None else raised
    yield from then_raising(sorted(results), failure)


def flow_stages(flow, plan, boom, transactions):
    for depth, stage in enumerate(plan):
        flow = flow_stage(flow, stage, depth, boom, transactions)
    return flow


def fork(flow, verb, branches):
    if verb == "tee":
        return flow.tee(*branches)
    keyed = dict(enumerate(branches[:-1]))
    return flow.route(lambda n: n % len(branches), keyed, default=branches[-1])


def flow_stage(flow, stage, depth, boom, transactions):
    verb, *details = stage
    if verb in OPERATORS:
        return OPERATORS[verb].in_a_flow(flow, details[0])
    if verb in ("route", "tee"):
        branches = [
            partial(flow_stages, plan=each, boom=boom, transactions={}) for each in details[0]
        ]
        return fork(flow, verb, branches).batch(10**6).flat_map(sorted)
    if verb == "take":
        return flow.take(details[0])
    if verb == "batch":
        return flow.batch(details[0] + 1, within=10**7 if details[1] else None).map(sum)
    if verb == "buffer":
        return flow.buffer(details[0], **details[1])
    if verb == "merge":
        return cf.merge(cf.source([None] * details[0]), flow).filter(lambda n: n is not None)
    fails_on, has_on_error, shape, style = details
    fn = make_function(verb, fails_on, depth, boom)

    if verb == "flow" and "run_in" not in (shape if isinstance(shape, dict) else ()):
        fn = lambda n, generate=fn: cf.source(generate(n)).map(echo, workers=2)  # noqa: E731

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
    if not any(each.name in ("merge", "concat", "zip") for each in stages):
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
    expected, error = until_boom(loop_stages(iter(range(1, length)), plan, boom))
    expected += [] if error is None else [error.args]
    got, transactions = [], {}

    async def main():
        flow = make_source(source, range(1, length), chain_options, capacity)
        flow = flow_stages(flow, plan, boom, transactions)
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


@settings(max_examples=max(200, settings().max_examples))
@given(
    verb=st.sampled_from(["route", "tee"]),
    branches=st.lists(plans(["sync", "async", *POOLS], 1), min_size=2, max_size=3),
    length=st.integers(0, 40),
    capacity=st.sampled_from([1, 3, 64]),
    source=st.sampled_from(SOURCES),
    chain_options=st.sampled_from(CHAINS),
)
def test_when_a_branch_fails_the_others_finish_what_came_before(
    verb, branches, length, capacity, source, chain_options
):
    def by_loop(count, then=None):
        def share(number):
            return share_of(then_raising(range(1, count), then), verb, number, len(branches))

        return [until_boom(loop_stages(share(n), plan, Boom)) for n, plan in enumerate(branches)]

    def branch(number):
        return lambda flow: flow_stages(flow, branches[number], Boom, {}).map(got[number].append)

    async def main():
        flow = make_source(source, range(1, length), chain_options, capacity)
        with trio.fail_after(10**6):
            return await until_error(fork(flow, verb, list(map(branch, range(len(branches))))))

    got = [[] for _ in branches]
    _, error = run_virtually(main)
    assert (error is None) == all(raised is None for _, raised in by_loop(length))
    # All have had the same items, up to one that fails or further, and then that failure.
    counts = (n for n in range(length + 1) if any(raised for _, raised in by_loop(n)))
    possible = [by_loop(length), *(by_loop(n, error) for n in counts)]
    assert got in [[results for results, _ in outcomes] for outcomes in possible]
