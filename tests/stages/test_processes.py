import os
import pickle
import subprocess
import sys
import threading
import time
import traceback
from concurrent.futures.process import BrokenProcessPool
from functools import partial

import numpy
import pytest
import trio

import chanflow as cf
from chanflow._workers import cores
from tests.helpers import until_error
from tests.stages import remote

pytestmark = pytest.mark.usefixtures("no_child_is_left")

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
    fn = partial(remote.logged, tmp_path)
    flow = cf.source([*items, "big"]).map(fn, workers=2, run_in="process", on_error=failures.append)
    assert await flow.collect() == [*range(1000), "x" * 2_000_000]
    for failure, (item, kind, text) in zip(failures, trouble, strict=True):
        assert failure.item is item and type(failure.error) is kind and text in str(failure.error)
    calls = (tmp_path / "log").read_text().split("\n")
    assert len(calls) == len(set(calls))


async def test_a_result_that_cannot_be_loaded_costs_no_other_a_second_call(tmp_path):
    items = [*range(200), "bad load", *range(200, 300)]
    fn = partial(remote.logged, tmp_path)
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


@pytest.mark.parametrize("size", [1000, 100_000])
async def test_take_returns_while_workers_send_results(size):
    flow = cf.source([size] * 5000).map(remote.grow, workers=2, run_in="process").filter(len)
    assert await flow.take(20).collect() == [bytes(size)] * 20


async def test_a_function_travels_once_for_each_worker(tmp_path):
    flow = cf.source(range(40)).map(remote.Heavy(tmp_path), workers=2, run_in="process", timeout=60)
    assert await flow.collect() == list(range(40))
    assert remote.notes(tmp_path) == ["loaded"] * 2


async def test_arrays_keep_their_layout_and_whether_they_can_be_written():
    square = numpy.arange(90_000.0).reshape(300, 300)
    frozen = numpy.frombuffer(square.tobytes())
    arrays = [square, square.T, square[::2, ::2], frozen, square[:0], square[:1]]
    copies = await cf.source(arrays).map(numpy.asarray, run_in="process").collect()
    for array, copy in zip(arrays, copies, strict=True):
        assert numpy.array_equal(array, copy) and array.flags.writeable == copy.flags.writeable


async def test_a_buffer_is_sent_before_the_next_call_can_change_it():
    results = await cf.source(range(200)).map(remote.reuse_a_buffer, run_in="process").collect()
    assert [result[0] for result in results] == list(range(200))


async def test_results_that_grow_in_the_middle_of_a_chunk():
    sizes = [*[1] * 1000, *[30_000] * 100, *[1, 300_000] * 20]
    assert await cf.source(sizes).map(remote.grow, run_in="process").map(len).collect() == sizes


@pytest.mark.parametrize("options", [{}, {"timeout": 60}], ids=["chunks", "one at a time"])
async def test_few_large_items_are_held_for_a_stalled_consumer(options):
    items = (bytes(4_000_000) for _ in range(400))
    async with cf.source(items).map(bytes, workers=2, run_in="process", **options).open() as run:
        for _ in range(10):
            await run.receive()
        await trio.sleep(0.3)
        assert run.statistics().stages[0].received <= 10 + 16


async def test_the_window_widens_for_small_items():
    async with cf.source(range(10**6)).map(abs, run_in="process").open() as run:
        for _ in range(5000):
            await run.receive()
        with trio.fail_after(30):
            while run.statistics().stages[0].received < 5000 + 500:
                await trio.sleep(0.01)


async def test_a_timeout_ends_the_command_that_the_call_runs(tmp_path):
    fn = partial(remote.run_command, tmp_path)
    _, error = await until_error(cf.source([1000]).map(fn, run_in="process", timeout=1))
    in_its_own_group, plain = remote.notes(tmp_path)
    assert type(error) is trio.TooSlowError and not remote.is_alive(plain)
    assert sys.platform != "linux" or not remote.is_alive(in_its_own_group)


async def test_a_fork_never_answers_for_its_parent():
    flow = cf.source(["exit", "raise", "return"]).map(remote.fork_and_come_back, run_in="process")
    assert await flow.collect() == [3, 1, 0]


async def test_results_that_turn_large_narrow_the_window(tmp_path):
    items = [(n, 1 if n < 3000 else 4_000_000, 0) for n in range(4000)]
    fn = partial(remote.make_payload, tmp_path)
    async with cf.source(items).map(fn, workers=2, run_in="process").open() as run:
        for _ in range(3001):
            await run.receive()
        await trio.sleep(0.5)
    assert len(remote.notes(tmp_path)) <= 3001 + 16


async def test_a_death_is_seen_although_a_fork_holds_the_pipe():
    _, error = await until_error(cf.source([1]).map(remote.fork_and_die, run_in="process"))
    assert type(error) is BrokenProcessPool


async def test_a_call_can_end_processes_of_its_own():
    assert await cf.source([1]).map(remote.use_a_pool, run_in="process").collect() == [1]


async def test_a_function_that_cannot_be_loaded_fails_the_run():
    fn = partial(max, remote.LoadsBadly())
    _, error = await until_error(cf.source([1]).map(fn, run_in="process", on_error=id))
    assert "the function can't be unpickled" in str(error)


async def test_kept_failures_keep_no_descriptors():
    failures = []
    flow = cf.source(["die"] * 3).map(remote.misbehave, run_in="process", on_error=failures.append)
    await flow.collect()
    before = len(os.listdir("/dev/fd"))
    await flow.collect()
    assert len(failures) == 6 and len(os.listdir("/dev/fd")) <= before


def run_script(tmp_path, text):
    (script := tmp_path / "script.py").write_text("import chanflow as cf, trio\n" + text)
    buffered = {**os.environ, "PYTHONUNBUFFERED": ""}
    command = [sys.executable, script]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, env=buffered)


def test_a_main_module_with_no_guard_gets_a_clear_error(tmp_path):
    done = run_script(
        tmp_path,
        "import functools; fn = functools.partial(max, bytes(100_000))\n"
        "trio.run(cf.source([b'']).map(fn, run_in='process', on_error=id).collect)",
    )
    assert "died while starting" in done.stderr and done.returncode == 1


def test_a_kill_loses_nothing_that_was_printed(tmp_path):
    done = run_script(
        tmp_path,
        "import time\n"
        "def say(n): print(n, end='\\n' if n else ' '); time.sleep(1000 * n)\n"
        "flow = cf.source([0, 0, 1]).map(say, run_in='process', timeout=1, on_error=id)\n"
        "if __name__ == '__main__': trio.run(flow.collect)",
    )
    assert done.stdout == "0 0 1\n"


@pytest.mark.parametrize(("fn", "computes"), [(remote.compute, True), (time.sleep, False)])
async def test_only_calls_that_wait_get_more_workers_than_cores(fn, computes, monkeypatch):
    monkeypatch.setattr(cores, "_count_cores", lambda: 1)
    flow = cf.source([0.002] * 1000).map(fn, workers=cf.Auto(1, 4), run_in="process")
    async with flow.open() as run:
        await run.wait()
    assert (run.decisions == ()) == computes
