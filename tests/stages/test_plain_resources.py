"""Plain context managers as the resources of threads and processes."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial

import pytest
import trio

import chanflow as cf
from tests.helpers import until_error
from tests.stages import remote

pytestmark = pytest.mark.usefixtures("no_child_is_left")
both = pytest.mark.parametrize("run_in", ["thread", "process"])


@pytest.fixture
def inserting(tmp_path):
    def make_flow(items, run_in="process", set_up=0, **options):
        resource = partial(remote.transaction, tmp_path, set_up)
        return cf.source(items).map(remote.insert, resource=resource, run_in=run_in, **options)

    return make_flow


@both
async def test_it_commits_at_the_end(run_in, inserting, tmp_path):
    assert await inserting([1, 2], run_in).collect() == [1, 2]
    assert remote.notes(tmp_path) == ["begin", "commit [1, 2]"]


async def pause(item):
    await trio.sleep(0.1)
    return item


def then_take_one(flow):
    """The next call has started by the time that `take` has had enough."""
    return flow.map(pause).filter(bool).take(1)


@both
async def test_it_commits_after_a_take_and_the_call_in_progress(run_in, inserting, tmp_path):
    assert await then_take_one(inserting([1, "slow"], run_in)).collect() == [1]
    assert remote.notes(tmp_path) == ["begin", "commit [1, 'slow']"]


@both
@pytest.mark.parametrize("error", [OSError(), remote.Frozen(1)], ids=["ordinary", "frozen"])
async def test_it_exits_with_an_error_from_further_on(run_in, error, inserting, tmp_path):
    flow = inserting([1, "slow"], run_in).map(lambda _: remote.raise_it(lambda: error))
    assert (await until_error(flow))[1] is error
    assert remote.notes(tmp_path) == ["begin", f"roll back {type(error).__name__}"]


@both
@pytest.mark.parametrize("when", ["enter", "exit"])
async def test_its_own_error_fails_the_run_whatever_on_error_says(run_in, when):
    options = {"run_in": run_in, "on_error": id, "retry": cf.Retry(3)}
    resource = partial(remote.broken_resource, when)
    _, error = await until_error(cf.source([1]).map(remote.insert, resource=resource, **options))
    assert type(error) is OSError and "no way" in str(error)


@pytest.mark.parametrize("run_in", [None, "thread", "process", ThreadPoolExecutor(1)])
async def test_the_wrong_kind_is_named(run_in):
    _, error = await until_error(cf.source([1]).map(remote.insert, resource=list, run_in=run_in))
    assert type(error) is TypeError and "context manager" in str(error)


@pytest.mark.parametrize(("item", "notes"), [("hang", ["roll back Cancelled"]), ("stubborn", [])])
async def test_a_cancellation_interrupts_the_call(item, notes, inserting, tmp_path):
    with trio.CancelScope() as scope:
        async with inserting([1, item]).open() as run:
            await run.receive()
            await trio.sleep(0.2)
            scope.cancel()
            await run.receive()
    assert remote.notes(tmp_path) == ["begin", *notes]


async def test_set_up_is_not_timed_and_is_done_again_in_a_new_process(inserting, tmp_path):
    flow = inserting([1, "hang", 2, "die", 3], set_up=0.6, timeout=0.5, on_error=id)
    assert await flow.collect() == [1, 2, 3]
    expected = ["begin", "roll back TooSlowError", "begin", "begin", "commit [3]"]
    assert remote.notes(tmp_path) == expected


async def test_a_slow_set_up_does_not_hold_up_the_end(inserting, tmp_path):
    with trio.move_on_after(0.5):
        await inserting([1], set_up=1000).collect()
    assert remote.notes(tmp_path) == []


async def test_after_a_take_a_call_is_waited_for_only_until_its_timeout(inserting, tmp_path):
    assert await then_take_one(inserting([1, "hang"], timeout=1)).collect() == [1]
    assert remote.notes(tmp_path) == ["begin", "commit [1]"]


async def test_after_a_take_a_resource_that_could_not_exit_fails_the_run(inserting):
    _, error = await until_error(then_take_one(inserting([1, "stubborn"], timeout=0.5)))
    assert type(error) is BrokenProcessPool and "left its resource" in str(error)


async def test_an_error_in_exiting_after_a_timeout_fails_the_run():
    options = {"resource": partial(remote.broken_resource, "exit"), "timeout": 0.2, "on_error": id}
    _, error = await until_error(
        cf.source(["hang"]).map(remote.insert, run_in="process", **options)
    )
    assert "no way out" in str(error)


async def test_a_set_up_that_keeps_dying_fails_the_run():
    options = {"resource": partial(remote.misbehave, "die"), "on_error": id}
    _, error = await until_error(cf.source([1]).map(remote.insert, run_in="process", **options))
    assert "while setting up (exit code -9), 3 times in a row" in str(error)


@pytest.mark.parametrize("more", [[], [1]], ids=["the run", "the next item"])
async def test_a_death_between_calls_is_not_silent(more, inserting):
    tx, rx = cf.open_chain(1)
    await tx.send("pid")
    with pytest.raises(BrokenProcessPool, match="resource"):
        async with inserting(rx).open() as run:
            os.kill(await run.receive(), signal.SIGKILL)
            await trio.sleep(0.2)
            with tx:
                await tx.send_many(more)
            await run.wait()
