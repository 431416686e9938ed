"""What the plain-loop property can't show of the operators: time, bounds and errors."""

import datetime
import itertools
import math
import operator
import random
import time
from collections import Counter

import numpy
import pytest
import trio

import chanflow as cf
from tests.flow.operators import OPERATORS
from tests.helpers import (
    Boom,
    Transactions,
    echo,
    failing_on,
    filled,
    measuring_memory,
    notes,
    sleeper,
    until_error,
)


def add_one(count, item):
    return count + 1


def initial_of(text):
    return text[0]


async def timed(script, build, kind="generator"):
    """Each result with its time, from a source that falls silent after the script."""

    async def items():
        for at, item in script:
            await trio.sleep_until(at)
            yield item
        await trio.sleep_forever()

    results = []
    flow = cf.source(items()) if kind == "generator" else cf.merge(cf.source(items()))
    with trio.move_on_at(1000):
        await build(flow).for_each(lambda each: results.append((trio.current_time(), each)))
    return results


@pytest.mark.parametrize("kind", ["generator", "merge"])
async def test_periods_close_by_the_clock(kind, autojump_clock):
    script = [(1, "a"), (2, "b"), (59, "a"), (60, "a"), (245, "b")]
    results = await timed(script, lambda f: f.aggregate(add_one, int, every=60, key=str), kind)
    assert results == [
        (60, ("a", 0, 60, 2)),
        (60, ("b", 0, 60, 1)),
        (120, ("a", 60, 120, 1)),
        (300, ("b", 240, 300, 1)),
    ]


async def test_what_is_flushed_at_the_end_has_the_time_of_the_end(autojump_clock):
    async def items():
        yield 1
        await trio.sleep(100)

    flow = cf.source(items()).buffer(1).batch(5).aggregate(add_one, int, every=10)
    assert await flow.collect() == [(None, 100, 110, 1)]


async def test_no_item_is_lost_where_a_period_ends_between_reads(autojump_clock):
    flow = cf.source(range(2000)).map(lambda _: autojump_clock.jump(0.0007))
    results = await flow.aggregate(add_one, int, every=0.05).collect()
    assert sum(each.value for each in results) == 2000
    assert len({each.start for each in results}) == len(results) > 9


async def test_the_real_clock_is_the_calendars():
    before = time.time()
    flow = cf.source(filled([1])[1]).aggregate(add_one, int, every=0.05).take(1)
    (result,) = await flow.collect()
    assert before - 0.01 < result.end and result.start < time.time()


async def test_debounce_waits_for_quiet(autojump_clock):
    script = [(0, "a1"), (1, "b1"), (2, "a2"), (4, "a3"), (20, "a4")]
    assert await timed(script, lambda f: f.debounce(3, initial_of)) == [
        (4, "b1"),
        (7, "a3"),
        (23, "a4"),
    ]


async def test_debounce_with_no_key(autojump_clock):
    script = [(0, None), (1, 1), (1, 2), (5, None)]
    assert await timed(script, lambda f: f.debounce(3)) == [(4, 2), (8, None)]


async def test_each_keys_list_has_its_own_time(autojump_clock):
    script = [(0, "a1"), (1, "b1"), (2, "a2"), (3, "a3"), (4, "a4")]
    assert await timed(script, lambda f: f.batch(3, within=5, key=initial_of)) == [
        (3, ["a1", "a2", "a3"]),
        (6, ["b1"]),
        (9, ["a4"]),
    ]


async def test_a_timer_closes_no_period_that_goes_by_the_items(autojump_clock):
    def build(flow):
        return flow.debounce(1).aggregate(add_one, int, every=1, time=float)

    assert await timed([(0, 0), (5, 0), (10, 1)], build) == [(11, (None, 0, 1, 2))]


async def test_weights_apply_to_each_key():
    flow = cf.source(["aa", "b", "aaa", "bbb", "aaaaa"]).batch(4, weigh=len, key=initial_of)
    assert await flow.collect() == [["aa"], ["b", "bbb"], ["aaa"], ["aaaaa"]]


@pytest.mark.parametrize("late", [0, 7.5, 60, math.inf])
@pytest.mark.parametrize("max_keys", [3, 1000])
async def test_counts_add_up_whatever_is_late(late, max_keys):
    rng = random.Random(0)
    rows = [(rng.choice([200, 404]), n // 5 + rng.randrange(60) - 100) for n in range(3000)]
    status, second = operator.itemgetter(0), operator.itemgetter(1)
    flow = cf.source(rows).aggregate(
        add_one, int, every=10, key=status, time=second, late=late, max_keys=max_keys
    )
    counts, results = Counter(), await flow.collect()
    for each in results:
        counts[each.key, each.start] += each.value
    assert counts == Counter((code, at // 10 * 10) for code, at in rows)
    assert (len(results) == len(counts)) == (late >= 60 and max_keys == 1000)


async def test_each_time_lies_in_its_period():
    flow = cf.source(n / 10 for n in range(-50, 50)).aggregate(
        max, lambda: -9, every=0.1, time=float
    )
    assert all(each.start <= each.value < each.end for each in await flow.collect())


@pytest.mark.parametrize(
    ("bad", "kind"),
    [(datetime.datetime(2020, 1, 1), TypeError), ("secret", TypeError), (math.nan, ValueError)],
)
async def test_a_bad_time_is_an_error_after_what_is_held(bad, kind):
    flow = cf.source([1.0, bad]).aggregate(add_one, int, every=5, time=lambda item: item)
    results, error = await until_error(flow)
    assert results == [(None, 0, 5, 1)] and type(error) is kind and "secret" not in str(error)


@pytest.mark.parametrize(
    "build",
    [
        lambda flow, fn: flow.aggregate(lambda _, item: fn(item), int, every=1),
        lambda flow, fn: flow.aggregate(add_one, int, every=1, key=fn),
        lambda flow, fn: flow.batch(2, key=fn),
        lambda flow, fn: flow.debounce(1, fn),
        lambda flow, fn: flow.distinct(fn, remember=1),
    ],
)
async def test_a_coroutine_that_would_never_be_awaited_is_refused(build):
    with pytest.raises(TypeError, match="must be sync"):
        await build(cf.source([1]), lambda item: echo(item)).collect()


async def test_a_fold_must_return_its_value():
    with pytest.raises(TypeError, match="returned None"):
        await cf.source([1]).aggregate(list.append, list, every=1).collect()


async def test_times_may_be_numpys():
    flow = cf.source(numpy.arange(3)).aggregate(add_one, int, every=numpy.float64(2), time=abs)
    assert await flow.collect() == [(None, 0, 2, 2), (None, 2, 4, 1)]


async def test_a_slow_lambda_after_debounce_changes_nothing(autojump_clock):
    script = [(n * 0.3, n) for n in range(8)]
    results = await timed(script, lambda f: f.debounce(0.1).map(lambda n: sleeper(1)(n)))
    assert [item for _, item in results] == list(range(8))


@pytest.mark.parametrize(
    "build",
    [
        lambda flow: flow.distinct(remember=100),
        lambda flow: flow.batch(9, key=abs),
        lambda flow: flow.debounce(99, abs, max_keys=100),
        lambda flow: flow.aggregate(add_one, int, every=99, key=abs, max_keys=100),
        lambda flow: flow.aggregate(add_one, int, every=1, time=abs, late=math.inf, max_keys=100),
    ],
)
@pytest.mark.slow
async def test_distinct_keys_take_no_more_memory_than_the_bound(build):
    with measuring_memory() as memory:
        statistics = await build(cf.source(range(20_000))).for_each(id)
    assert statistics.stages[-1].received == 20_000 and memory.peak < 800_000


@pytest.mark.parametrize("verb", OPERATORS)
async def test_a_flow_can_be_opened_again(verb):
    flow = OPERATORS[verb].in_a_flow(cf.source(range(1, 6)), 2)
    assert await flow.collect() == await flow.collect() != []


async def test_scan_leaves_its_initial_value_alone():
    flow = cf.source("aba").scan(lambda seen, item: seen.add(item) or seen, set()).map(len)
    assert await flow.collect() == await flow.collect() == [1, 2, 2]


async def test_distinct_can_keep_every_key():
    flow = cf.source([*range(3000), *range(3000)]).distinct(remember=math.inf)
    assert await flow.collect() == list(range(3000))


async def test_what_is_held_counts_as_lost(autojump_clock):
    async def lost(build):
        async with build(cf.source(filled(range(12))[1])).open() as run:
            await trio.sleep(1)
        return run.statistics().lost

    assert await lost(lambda f: f.aggregate(add_one, int, every=99, key=lambda n: n % 2)) == 12
    assert await lost(lambda f: f.batch(2).batch(99, key=min)) == 12
    assert await lost(lambda f: f.batch(4).debounce(99)) == 4


async def test_a_map_before_skip_and_take_makes_only_the_calls_needed():
    calls = []
    flow = cf.source(range(99)).map(lambda n: calls.append(n) or echo(n), workers=9)
    assert await flow.skip(2).enumerate().scan(max, ()).take(2).collect() == [(0, 2), (1, 3)]
    assert calls == [0, 1, 2, 3]


async def test_concat_starts_each_input_in_its_turn(autojump_clock):
    seen, resource = [], Transactions()
    first = cf.source("ab").map(sleeper(1)).map(seen.append).filter(bool)
    assert await cf.concat(first, cf.concat(cf.source(seen))).collect() == ["a", "b"]
    tx, rx = filled([1])
    never = cf.source(rx).map(lambda _, n: echo(n), resource=resource)
    assert await cf.concat(cf.source("ab").map(sleeper(1)), never).take(1).collect() == ["a"]
    assert resource.opened == 0 and tx.statistics().open_receive_channels == 0


@pytest.mark.parametrize(
    ("lengths", "text"), [((2, 3), "1 has ended, and input 2"), ((3, 2), "2 has")]
)
async def test_zip_is_strict(lengths, text):
    results, error = await until_error(cf.zip(*(cf.source(range(n)) for n in lengths)))
    assert results == [(0, 0), (1, 1)] and type(error) is ValueError and text in str(error)
    assert "in stage 'zip'" in notes(error)
    assert await cf.zip(cf.source("ab"), cf.source("cd")).collect() == [("a", "c"), ("b", "d")]


async def test_stopping_a_zip_is_no_error(autojump_clock):
    flow = cf.zip(cf.source(itertools.count()), cf.source(filled("ab")[1]))
    async with flow.open() as run:
        await trio.sleep(1)
        run.stop()
        assert [pair async for pair in run] == [(0, "a"), (1, "b")]
    assert run.outcome == "stopped" and run.statistics().lost > 0


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"workers": 2},
        {"retry": cf.Retry(1)},
        {"run_in": "thread"},
        {"run_in": "thread", "retry": cf.Retry(1)},
    ],
)
async def test_flat_map_takes_a_flow(options):
    def part(count):
        return cf.source(range(count)).map(failing_on(200))

    failures = []
    flow = cf.source([150, 3, 201]).flat_map(lambda n: part(n), on_error=failures.append, **options)
    whole = [] if "retry" in options else range(200)
    assert await flow.collect() == [*range(150), *range(3), *whole]
    assert type(failures[0].error) is Boom


async def test_an_inner_flow_cannot_be_tracked():
    with pytest.raises(ValueError, match="ack or resume"):
        await cf.source([1]).flat_map(lambda _: cf.source([1], ack=id), on_error=id).run()


@pytest.mark.parametrize("options", [{}, {"workers": 2}])
@pytest.mark.parametrize("end", [cf.Flow.collect, cf.Flow.run])
async def test_a_flow_that_is_no_longer_needed_is_cancelled_and_cleans_up(options, end):
    resource = Transactions()
    endless = cf.source(itertools.count()).map(lambda _, n: echo(n), resource=resource)
    await end(cf.source([1]).flat_map(lambda _: endless, **options).take(2))
    assert [type(error) for error in resource.exits] == [trio.Cancelled]


async def test_results_of_an_inner_flow_dont_wait_for_its_next(autojump_clock):
    def build(flow):
        return flow.flat_map(lambda n: cf.source(filled([n, n, n])[1])).map(as_is)

    async def as_is(item):
        return item

    assert await timed([(1, 7)], build) == [(1, 7)] * 3


async def test_through_takes_a_generator_however_it_is_wrapped():
    async def pairs(items, step=1):
        async for item in items:
            yield item, item + step

    flow = cf.source([1])
    assert await flow.through(pairs).collect() == [(1, 2)]
    assert await flow.through(lambda items: pairs(items, 5)).collect() == [(1, 6)]


async def test_through_leaves_a_functions_annotations_unread():
    async def relay(rx: OnlyImportedForMypy, tx):  # noqa: F821
        async for item in rx:
            await tx.send(item)

    assert await cf.source([1, 2]).through(relay).collect() == [1, 2]
