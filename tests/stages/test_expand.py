import itertools
from contextlib import suppress

import pytest
import trio

import chanflow as cf
from tests.helpers import Boom, as_async, failing_on, stage, until_error


def children(node, add):
    if node < 200:
        for child in range(node * 10 + 1, node * 10 + 11):
            add(child)
    return node


@pytest.mark.parametrize(
    "options", [{}, {"run_in": "thread", "workers": 2}, {"run_in": "process", "workers": 2}]
)
async def test_it_visits_a_whole_tree(options):
    flow = cf.source([0], capacity=2).expand(children, **options)
    assert sorted(await flow.collect()) == list(range(2001))


@pytest.mark.parametrize("workers", [4, cf.Auto(1, 20)])
async def test_it_fans_out_past_every_buffer_while_retries_sleep(workers, autojump_clock):
    tried = set()

    async def visit(node, add):
        children(node, add)
        await trio.sleep(0.01)
        if node % 50 == 0 and node not in tried:
            tried.add(node)
            raise Boom
        return node

    flow = cf.source([0], capacity=1).expand(visit, workers=workers, retry=cf.Retry(2, backoff=5))
    assert sorted(await flow.collect()) == list(range(2001))


async def test_unique_breaks_cycles():
    def step(node, add):
        add((node + 1) % 5)
        return node

    statistics = await cf.source([0, 0, 3]).expand(step, unique=int).for_each(id)
    assert (stage(statistics, "step").emitted, statistics.lost) == (5, 0)


async def test_a_seeds_bad_key_is_its_failure():
    failures = []
    flow = cf.source(["x", 1]).expand(lambda n, add: n, unique=abs, on_error=failures.append)
    assert await flow.collect() == [1] and len(failures) == 1


async def test_added_work_starts_while_its_parent_still_runs():
    child_ran = trio.Event()

    async def visit(node, add):
        if node == "child":
            child_ran.set()
        else:
            add("child")
            await child_ran.wait()
        return node

    assert await cf.source(["parent"]).expand(visit, workers=2).collect() == ["child", "parent"]


@pytest.mark.parametrize("options", [{}, {"retry": cf.Retry(1)}])
@pytest.mark.parametrize("swallow", [(), RuntimeError])
async def test_past_max_pending_it_fails_clearly(options, swallow):
    def explode(node, add):
        with suppress(swallow):
            while True:
                add(node)

    flow = cf.source([0]).expand(explode, max_pending=50, on_error=id, **options)
    assert "more than max_pending=50" in str((await until_error(flow))[1])


async def test_an_upstream_failure_follows_the_work_before_it():
    results, error = await until_error(cf.source([199, 1]).map(failing_on(1)).expand(children))
    assert len(results) == 11 and isinstance(error, Boom)


async def test_stop_abandons_an_endless_frontier():
    names = itertools.count(1)
    flow = cf.source([0]).expand(as_async(lambda n, add: [add(next(names)), add(next(names))]))
    async with flow.open() as run:
        await run.receive()
        run.stop()
        visited = 1 + len([_ async for _ in run])
    assert run.statistics().lost == next(names) - visited > 0
