import multiprocessing
import pickle
import subprocess
import sys
import threading
import traceback
from concurrent.futures.process import BrokenProcessPool
from functools import partial

import pytest
import trio

import chanflow as cf
from tests.helpers import until_error
from tests.stages import remote


@pytest.fixture(autouse=True)
def no_child_is_left():
    yield
    assert multiprocessing.active_children() == []


TROUBLE = [
    ("raise", KeyError, "from afar"),
    ("odd error", remote.TwoArguments, "1 and 2"),
    ("lock", pickle.PicklingError, "a result can't be pickled"),
    ("bad load", pickle.UnpicklingError, "a result can't be unpickled"),
    (threading.Lock(), pickle.PicklingError, "an item can't be pickled"),
    (remote.LoadsBadly(), pickle.UnpicklingError, "an item can't be unpickled"),
]


async def test_trouble_fails_only_its_own_item_and_nothing_runs_twice(tmp_path):
    trouble = [*TROUBLE[:3], *TROUBLE[4:], ("die", BrokenProcessPool, "exit code -9")]
    items = list(range(1000))
    for index, (item, _, _) in enumerate(trouble):
        items.insert(110 * (index + 1), item)
    failures = []
    fn = partial(remote.logged, tmp_path / "log")
    flow = cf.source([*items, "big"]).map(fn, workers=2, run_in="process", on_error=failures.append)
    assert await flow.collect() == [*range(1000), "x" * 2_000_000]
    for failure, (item, kind, text) in zip(failures, trouble, strict=True):
        assert failure.item is item and type(failure.error) is kind and text in str(failure.error)
    calls = (tmp_path / "log").read_text().split("\n")
    assert len(calls) == len(set(calls))


async def test_a_result_that_cannot_be_loaded_costs_no_other_a_second_call(tmp_path):
    items = [*range(200), "bad load", *range(200, 300)]
    fn = partial(remote.logged, tmp_path / "log")
    flow = cf.source(items).map(fn, run_in="process", on_error=id)
    assert await flow.collect() == list(range(300))
    assert (tmp_path / "log").read_text().splitlines() == list(map(str, items))


async def test_the_remote_traceback_is_kept():
    _, error = await until_error(cf.source(["raise"]).map(remote.misbehave, run_in="process"))
    assert 'raise KeyError("from afar")' in "".join(traceback.format_exception(error))


async def test_a_timeout_kills_the_process_and_the_next_item_gets_a_new_one():
    failures = []
    flow = cf.source([1, "hang", 2]).map(
        remote.misbehave, run_in="process", timeout=1, on_error=failures.append
    )
    assert await flow.collect() == [1, 2]
    assert [type(failure.error) for failure in failures] == [trio.TooSlowError]


async def test_cancellation_kills_the_process():
    flow = cf.source([1, "hang"]).map(remote.misbehave, run_in="process")
    async with flow.open() as run:
        assert await run.receive() == 1
        await trio.sleep(0.05)


async def test_retries_and_generators(tmp_path):
    flaky = partial(remote.fail_once, tmp_path)
    flow = cf.source(range(200)).map(flaky, run_in="process", retry=cf.Retry(2, backoff=0))
    flow = flow.map(str).flat_map(remote.spell, run_in="process")
    assert "".join(await flow.collect()) == "".join(map(str, range(200)))


def test_a_main_module_with_no_guard_gets_a_clear_error(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import chanflow as cf, trio\ntrio.run(cf.source([1]).map(abs, run_in='process').collect)"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=60)
    assert "died while starting" in done.stderr and done.returncode == 1
