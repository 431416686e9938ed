import contextvars
import itertools
import pickle
import sqlite3
import threading
import time
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from contextlib import asynccontextmanager, closing, contextmanager, nullcontext

import pytest
import trio

import chanflow as cf
from tests.helpers import Boom, echo, failing_on, until_error


@pytest.fixture(params=["thread", "executor"])
def run_in(request):
    with ThreadPoolExecutor(8) as executor:
        yield executor if request.param == "executor" else "thread"


async def test_as_many_threads_as_workers_with_the_callers_context():
    barrier, name = threading.Barrier(60), contextvars.ContextVar("name")
    name.set("caller")

    def meet(item):
        barrier.wait(30)
        return trio.from_thread.run(echo, name.get())

    assert (
        await cf.source(range(60)).map(meet, workers=60, run_in="thread").collect()
        == ["caller"] * 60
    )


async def test_errors_and_order_are_for_each_item(run_in):
    failures = []
    check = failing_on(500, 501, 1500)
    flow = cf.source(range(2000)).map(check, workers=4, run_in=run_in, on_error=failures.append)
    assert await flow.collect() == [n for n in range(2000) if n not in (500, 501, 1500)]
    assert [failure.item for failure in failures] == [500, 501, 1500]


async def test_retries_are_for_each_item(run_in):
    calls = []

    def flaky(item):
        calls.append(item)
        if item % 100 == 99 and calls.count(item) == 1:
            raise Boom
        return item

    flow = cf.source(range(300)).filter(flaky, run_in=run_in, retry=cf.Retry(2, backoff=0))
    assert await flow.collect() == list(range(1, 300))
    assert calls == sorted([*range(300), 99, 199, 299])


async def test_slow_items_after_fast_ones_are_not_hoarded(run_in):
    barrier = threading.Barrier(4)

    def work(item):
        if item >= 2000:
            barrier.wait(30)

    await cf.source(range(2004)).for_each(work, workers=4, run_in=run_in)
    assert not barrier.broken


async def test_a_result_does_not_wait_for_the_rest_of_its_chunk(run_in):
    seen = threading.Event()

    def work(item):
        assert item != 1005 or seen.wait(30)
        return item

    async with cf.source(range(1100)).map(work, run_in=run_in).open() as run:
        async for item in run:
            if item == 1004:
                seen.set()
    assert run.outcome == "exhausted"


async def test_cancellation_waits_for_the_running_call_and_starts_no_other(run_in):
    finished = []
    token = trio.lowlevel.current_trio_token()

    def work(item):
        if item == 1005:
            trio.from_thread.run_sync(scope.cancel, trio_token=token)
            time.sleep(0.001)
        finished.append(item)

    with trio.CancelScope() as scope:
        await cf.source(itertools.count()).for_each(work, run_in=run_in)
    assert finished == list(range(1006))


async def test_a_call_queued_in_a_busy_executor_is_withdrawn():
    class Noting(ThreadPoolExecutor):
        def submit(self, *args):
            futures.append(super().submit(*args))
            return futures[-1]

    release, futures, calls = threading.Event(), [], []
    with Noting(1) as executor:
        blocker = executor.submit(release.wait, 5)
        async with cf.source([1]).map(calls.append, run_in=executor).open():
            while len(futures) < 2:
                await trio.sleep(0.001)
        assert not blocker.done()
        release.set()
    assert calls == []


async def test_a_worker_keeps_its_thread_and_its_resource_lives_there():
    threads = []

    @contextmanager
    def connect():
        with closing(sqlite3.connect(":memory:")) as connection:
            yield connection, threading.get_ident()
            threads.append(threading.get_ident())

    def query(resource, item):
        assert resource[1] == threading.get_ident()
        time.sleep(0.001)
        return resource[0].execute("SELECT ?", [item])

    flow = cf.source(range(50)).flat_map(query, resource=connect, workers=3, run_in="thread")
    assert await flow.collect() == [(n,) for n in range(50)]
    assert len(set(threads)) == 3


async def test_a_resource_can_reach_trio_as_it_exits_after_a_take():
    tx, rx = cf.open_chain(1)
    thread_tx = tx.clone_for_thread()

    @contextmanager
    def reporting():
        yield
        thread_tx.send("committed")

    def work(_, item):
        return trio.from_thread.run(trio.sleep_forever) if item else item

    flow = cf.source([0, 1]).map(work, resource=reporting, run_in="thread").filter(lambda _: True)
    assert await flow.take(1).collect() == [0]
    assert rx.receive_nowait() == "committed"


@pytest.mark.parametrize("kind", [contextmanager, asynccontextmanager])
async def test_calls_see_the_context_variables_that_their_resource_sets(kind):
    name = contextvars.ContextVar("name")

    def plain():
        yield name.set("set")

    async def awaited():
        yield name.set("set")

    resource = kind(plain if kind is contextmanager else awaited)
    flow = cf.source([1]).map(lambda *_: name.get(), resource=resource, run_in="thread")
    assert await flow.collect() == ["set"]


async def test_a_thread_that_cannot_start_is_an_error(monkeypatch):
    async def refuse(*args, **kwargs):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(trio.to_thread, "run_sync", refuse)
    assert "can't start" in str((await until_error(cf.source([1]).map(abs, run_in="thread")))[1])


@pytest.mark.parametrize(("make", "most"), [(int, 1000), (lambda n: [n], 330)])
async def test_only_items_known_to_be_small_are_read_further_ahead(make, most):
    flow = cf.source(map(make, itertools.count())).map(bool, run_in="thread")
    async with flow.open() as run:
        for _ in range(5000):
            await run.receive()
        await trio.sleep(0.05)
        assert run.statistics().stages[0].received <= 5000 + most


def test_trio_runs_in_two_threads_share_a_rate(frequent_switches):
    starts, rate = [], cf.Rate(5, 0.02)

    async def stamp(item):
        starts.append(time.perf_counter())

    began = time.perf_counter()
    with ThreadPoolExecutor(2) as executor:
        flow = cf.source(range(50)).map(stamp, workers=4, rate=rate)
        assert list(map(len, executor.map(trio.run, [flow.collect] * 2))) == [50, 50]
    assert all(start - began >= n // 5 * 0.02 for n, start in enumerate(sorted(starts)))


async def test_an_executor_that_is_broken_or_shut_down_fails_the_run_despite_on_error():
    with ThreadPoolExecutor(1) as executor:
        flow = cf.source([1]).map(abs, run_in=executor, on_error=id)
    assert "after shutdown" in str((await until_error(flow))[1])
    with ThreadPoolExecutor(1, initializer=lambda: 1 / 0) as executor:
        flow = cf.source([1]).map(abs, run_in=executor, on_error=id)
        assert isinstance((await until_error(flow))[1], BrokenExecutor)


async def test_options_combine(run_in):
    flow = cf.source(range(200)).map(
        lambda offset, item: offset + item,
        run_in=run_in,
        resource=lambda: nullcontext(1000),
        workers=cf.Auto(2, 4),
        key=lambda item: item % 3,
        rate=cf.Rate(10**6),
    )
    assert await flow.collect() == list(range(1000, 1200))


async def test_a_thread_source_runs_and_closes_in_one_other_thread():
    threads = []

    def items():
        try:
            while True:
                threads.append(threading.get_ident())
                yield 1
        finally:
            threads.append("closed" if threading.get_ident() == threads[0] else "elsewhere")

    assert await cf.source(items(), run_in="thread").take(200).collect() == [1] * 200
    assert set(threads) == {threads[0], "closed"} and threads[0] != threading.get_ident()


async def test_a_chunk_that_an_executor_loses_fails_only_the_item_to_blame():
    class Fragile(ThreadPoolExecutor):
        def submit(self, run, chunk, fn):
            shipment = pickle.dumps(chunk)
            if b"poison" in shipment:
                return super().submit(failing_on(1), 1)
            return super().submit(run, pickle.loads(shipment), fn)

    failures = []
    with Fragile(2) as executor:
        flow = cf.source([*range(200), "poison", *range(200, 300)])
        flow = flow.map(abs, run_in=executor, on_error=failures.append)
        assert await flow.collect() == list(range(300))
    assert [failure.item for failure in failures] == ["poison"]
