"""Each operator on numbers, as a flow and as the plain loop that it must agree with."""

import itertools
import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import trio

import chanflow as cf
from tests.helpers import Boom, relay

NEVER = 10**7


class Pair(NamedTuple):
    in_a_flow: Callable
    in_a_loop: Callable


def until_boom(items):
    results = []
    try:
        for item in items:
            results.append(item)
    except Boom as error:
        return results, error
    return results, None


def then_raising(items, error):
    yield from items
    if error is not None:
        raise error


def flushing(generate):
    """What an operator holds comes before a failure."""

    def in_a_loop(items, n):
        items, error = until_boom(items)
        yield from then_raising(generate(items, n), error)

    return in_a_loop


def distinct(items, n):
    seen = []
    for item in items:
        if item % 9 not in list(dict.fromkeys(reversed(seen)))[: n + 1]:
            yield item
        seen.append(item % 9)


def batch_by_key(items, n):
    lists = {}
    for item in items:
        lists.setdefault(item % 5, []).append(item)
        if len(lists[item % 5]) == 3:
            yield sum(lists.pop(item % 5))
        elif len(lists) > n + 1:
            yield sum(lists.pop(next(iter(lists))))
    yield from map(sum, lists.values())


def aggregate(items, late):
    periods, newest = {}, -math.inf
    for item in [*items, None]:
        newest = math.inf if item is None else max(newest, item)
        if item is not None:
            sums = periods.setdefault(item // 7 * 7, {})
            sums[item % 2] = sums.get(item % 2, 0) + item
        for start in sorted(periods):
            if start + 7 + late <= newest:
                yield from (start + value for value in periods.pop(start).values())


def sums_by_key(items, n):
    keys = dict.fromkeys(item % (n + 1) for item in items)
    return [sum(item for item in items if item % (n + 1) == key) for key in keys]


def debounce(items, n):
    latest = {}
    for item in items:
        latest.pop(item % 5, None)
        latest[item % 5] = item
        if len(latest) > n + 1:
            yield latest.pop(next(iter(latest)))
    yield from latest.values()


async def add_slowly(value, item):
    await trio.sleep(item % 2 / 10)
    return value + item


async def twice(items):
    async for item in items:
        yield item
        yield item


OPERATORS = {
    "enumerate": Pair(
        lambda flow, n: flow.enumerate(n).map(sum), lambda items, n: map(sum, enumerate(items, n))
    ),
    "skip": Pair(cf.Flow.skip, lambda items, n: itertools.islice(items, n, None)),
    "take_while": Pair(
        lambda flow, n: flow.take_while(lambda item: item % (n + 8)),
        lambda items, n: itertools.takewhile(lambda item: item % (n + 8), items),
    ),
    "scan": Pair(
        lambda flow, n: flow.scan(add_slowly if n % 2 else operator.add, n),
        lambda items, n: itertools.islice(itertools.accumulate(items, initial=n), 1, None),
    ),
    "distinct": Pair(lambda flow, n: flow.distinct(lambda i: i % 9, remember=n + 1), distinct),
    "batch by key": Pair(
        lambda flow, n: flow.batch(
            3, within=NEVER if n % 2 else None, key=lambda item: item % 5, max_keys=n + 1
        ).map(sum),
        flushing(batch_by_key),
    ),
    "aggregate": Pair(
        lambda flow, n: flow.aggregate(
            operator.add, int, every=7, key=lambda item: item % 2, time=abs, late=n
        ).map(lambda each: each.start + each.value),
        flushing(aggregate),
    ),
    "aggregate by the clock": Pair(
        lambda flow, n: flow.aggregate(
            operator.add, int, every=10**11, key=lambda item: item % (n + 1)
        ).map(lambda each: each.value),
        flushing(sums_by_key),
    ),
    "debounce": Pair(
        lambda flow, n: flow.debounce(NEVER, lambda item: item % 5, max_keys=n + 1),
        flushing(debounce),
    ),
    "concat": Pair(
        lambda flow, n: cf.concat(cf.source(range(n)), flow, cf.source([n])),
        lambda items, n: itertools.chain(range(n), items, [n]),
    ),
    "zip": Pair(
        lambda flow, n: cf.zip(flow, cf.source(range(3 * n)), strict=False).map(sum),
        lambda items, n: map(sum, zip(items, range(3 * n), strict=False)),
    ),
    "through": Pair(lambda flow, n: flow.through(relay), lambda items, n: items),
    "through a generator": Pair(
        lambda flow, n: flow.through(twice),
        lambda items, n: (item for item in items for _ in range(2)),
    ),
}
