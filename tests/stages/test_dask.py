"""A stage on a real Dask cluster, on loopback."""

import threading
import traceback
from functools import partial

import pytest
import trio
from distributed import Client, LocalCluster

import chanflow as cf
from tests.helpers import until_error
from tests.stages import remote

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")  # Dask's own, at its shutdown


@pytest.fixture(scope="module")
def executor():
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client.get_executor()


async def test_closures_run_in_order(executor):
    factor = 3
    flow = cf.source(range(1000)).map(lambda n: n * factor, workers=4, run_in=executor)
    assert await flow.collect() == list(range(0, 3000, 3))


async def test_equal_items_each_get_their_own_call(executor, tmp_path):
    fn = partial(remote.logged, tmp_path)
    await cf.source(["same"] * 40).for_each(fn, workers=8, run_in=executor)
    assert (tmp_path / "log").read_text().count("same") == 40


async def test_errors_are_for_each_item_and_keep_their_traceback(executor):
    failures = []
    items = [*range(100), "raise", "lock", threading.Lock(), *range(100, 200)]
    flow = cf.source(items).map(remote.misbehave, run_in=executor, on_error=failures.append)
    assert await flow.collect() == list(range(200))
    assert len(failures) == 3
    assert "in misbehave" in "".join(traceback.format_exception(failures[0].error))


async def test_cancellation_waits_for_a_started_call(executor, tmp_path):
    path = tmp_path / "marker"
    async with cf.source([path]).map(remote.mark_slowly, run_in=executor).open():
        while not path.exists():
            await trio.sleep(0.005)
    assert path.read_text() == "finished"


async def test_a_worker_killed_in_mid_run(executor, tmp_path):
    fn = partial(remote.kill_worker_once, tmp_path)
    flow = cf.source(range(300)).map(fn, workers=2, run_in=executor)
    assert await until_error(flow) == (list(range(300)), None)
    assert (tmp_path / "killed").exists()


async def test_an_executor_that_carries_a_class_by_value_brings_it_back(executor):
    class Local(Exception):
        pass

    def work(item):
        if item:
            raise Local
        return Local()

    results, error = await until_error(cf.source([0, 1]).map(work, run_in=executor))
    assert type(results[0]) is type(error) is Local


async def test_a_call_that_no_worker_has_started_is_withdrawn(tmp_path):
    options = {
        "processes": False,
        "protocol": "tcp",
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(n_workers=0, **options) as cluster, Client(cluster) as client:
        fn = partial(remote.logged, tmp_path)
        async with cf.source([1]).map(fn, run_in=client.get_executor()).open():
            while not cluster.scheduler.tasks:
                await trio.sleep(0.005)
        cluster.scale(1)
        assert client.submit(abs, -1).result() == 1
    assert remote.notes(tmp_path) == []
