import contextvars
import itertools
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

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
    release = threading.Event()
    with ThreadPoolExecutor(1) as executor:
        executor.submit(release.wait, 30)
        with trio.move_on_after(0.02):
            await cf.source([1]).for_each(pytest.fail, run_in=executor)
        release.set()


async def test_an_executor_that_was_shut_down():
    with ThreadPoolExecutor(1) as executor:
        flow = cf.source([1]).map(abs, run_in=executor)
    assert "after shutdown" in str((await until_error(flow))[1])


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
        def submit(self, fn, chunk):
            shipment = pickle.dumps(chunk)
            if b"poison" in shipment:
                return super().submit(failing_on(1), 1)
            return super().submit(fn, pickle.loads(shipment))

    failures = []
    with Fragile(2) as executor:
        flow = cf.source([*range(200), "poison", *range(200, 300)])
        flow = flow.map(abs, run_in=executor, on_error=failures.append)
        assert await flow.collect() == list(range(300))
    assert [failure.item for failure in failures] == ["poison"]
