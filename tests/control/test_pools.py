import itertools
from contextlib import asynccontextmanager

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st
from trio.testing import wait_all_tasks_blocked

import chanflow as cf
from tests.helpers import Boom, Gauge, as_async, failing_on, filled, notes, run_virtually, sleeper


async def test_the_block_ends_once_the_pools_have_drained(autojump_clock):
    tx, rx = filled(range(8), close=True)
    async with cf.open_controller() as controller:
        pool = controller.scale(rx, sleeper(1), workers=4)
    assert (trio.current_time(), tx.statistics().open_receive_channels) == (2, 0)
    assert (pool.statistics().completed, pool.statistics().busy_time) == (8, 8)
    assert repr(pool) == "<WorkerPool 'sleep': 4 workers>"
    with pytest.raises(trio.ClosedResourceError):
        controller.scale(rx, sleeper(1))


async def test_after_resizing_4_1_2_nothing_starts_until_fewer_than_two_run(autojump_clock):
    starts = []

    async def work(seconds):
        starts.append(trio.current_time())
        await trio.sleep(seconds)

    async with cf.open_controller() as controller:
        pool = controller.scale(filled([1, 2, 3, 4, 9, 9, 9], close=True)[1], work, workers=4)
        await trio.sleep(0.5)
        for size in (1, 2, 2):
            pool.resize(size)
    assert starts == [0, 0, 0, 0, 3, 4, 12]
    assert [each.change for each in controller.decisions] == ["workers 4 -> 1", "workers 1 -> 2"]


async def test_the_most_recently_idle_worker_takes_a_hand_off():
    tasks = set()

    async def work(item):
        tasks.add(trio.lowlevel.current_task())

    tx, rx = cf.open_chain(0)
    async with cf.open_controller() as controller, tx:
        controller.scale(rx, work, workers=5)
        for item in range(10):
            await wait_all_tasks_blocked()
            tx.send_nowait(item)
    assert len(tasks) == 1


async def test_batches():
    batches = []
    async with cf.open_controller() as controller:
        controller.scale(filled(range(7), close=True)[1], batches.append, workers=1, batch=3)
    assert batches == [[0, 1, 2], [3, 4, 5], [6]]


@pytest.mark.parametrize(
    ("handler", "kind"),
    [
        (as_async(failing_on(1)), Boom),
        (lambda item: item, TypeError),
        (lambda item: next(iter(())), RuntimeError),
    ],
)
async def test_a_handlers_error_fails_the_block(handler, kind):
    with pytest.raises(kind):
        async with cf.open_controller() as controller:
            controller.scale(filled([1])[1], handler, workers=2)
            await trio.sleep_forever()


async def test_a_failed_chain_fails_the_block_after_its_items(autojump_clock):
    tx, rx = filled([1])
    tx.fail(Boom())
    with pytest.raises(cf.SenderFailed):
        async with cf.open_controller() as controller:
            pool = controller.scale(rx, sleeper(1), workers=2)
    assert pool.statistics().completed == 1


async def test_of_several_failures_the_first_comes_bare_with_a_note(autojump_clock):
    async def fail(item):
        with trio.CancelScope(shield=True):
            await trio.sleep(item)
        raise Boom(item)

    with pytest.raises(Boom) as caught:
        async with cf.open_controller() as controller:
            controller.scale(filled([1, 2])[1], fail, workers=2)
            controller.scale(filled([3])[1], fail)
    assert caught.value.args == (1,)
    assert "2 more followed, starting with Boom(2)" in notes(caught.value)


async def test_a_clean_up_error_keeps_the_bodys_as_its_context():
    async def fail(item):
        try:
            await trio.sleep_forever()
        finally:
            raise Boom

    with pytest.raises(Boom) as caught:
        async with cf.open_controller() as controller:
            controller.scale(filled([1])[1], fail)
            await wait_all_tasks_blocked()
            raise KeyError
    assert isinstance(caught.value.__context__, KeyError)


async def test_step_scaling_adds_one_at_a_time_and_retires_under_a_trickle(autojump_clock):
    tx, rx = filled(range(100))
    async with cf.open_controller() as controller, tx:
        pool = controller.scale(rx, sleeper(1), cf.Auto(1, 10, cf.StepScaling()))
        for item in range(100):
            await trio.sleep(2)
            await tx.send(item)
        assert pool.workers == 1
    grown = [(round(each.time, 6), each.change) for each in controller.decisions[:-1]]
    assert grown == [(5 * n, f"workers {n} -> {n + 1}") for n in range(1, 5)]  # then half is gone
    assert controller.decisions[-1].reason == "idle for over 60 s"


@pytest.mark.parametrize(
    ("sample", "workers"),
    [
        ({"busy": 3, "fill": 0.6}, 4),
        ({"busy": 3, "fill": 0.5}, None),
        ({"busy": 2, "fill": 1.0, "idle_times": (60,)}, None),
        ({"busy": 3, "fill": 0.2, "senders_waiting": 1}, 4),
        ({"busy": 0, "idle_times": (70, 61, 3)}, 1),
    ],
)
def test_the_step_rule(sample, workers):
    decision = cf.StepScaling().scaler(1, 9)(cf.ScalingSample(5, 5, 3, **sample))
    assert (decision and decision.workers) == workers


@given(
    sizes=st.lists(st.integers(-1, 12), min_size=1, max_size=8),
    calls=st.lists(st.sampled_from([0, 0.05, 0.1, 0.35]), max_size=40),
    closing=st.sampled_from([0, 0.25]),
    in_flow=st.booleans(),
)
def test_any_resizing_runs_each_item_once_within_bounds(sizes, calls, closing, in_flow):
    resources, running, done = Gauge(), Gauge(), []

    class Script:
        def scaler(self, minimum, maximum):
            script = itertools.cycle(sizes)

            def decide(sample):
                assert minimum <= sample.workers <= maximum
                return cf.Resize(next(script), "scripted")

            return decide

    @asynccontextmanager
    async def resource():
        with resources:
            yield
            await trio.sleep(closing)

    async def work(_, item):
        with running:
            await trio.sleep(item[1])
        done.append(item)

    async def main():
        options = {"workers": cf.Auto(2, 6, Script()), "resource": resource}
        if in_flow:
            await cf.source(enumerate(calls)).for_each(work, **options)
        else:
            async with cf.open_controller() as controller:
                controller.scale(filled(enumerate(calls), close=True)[1], work, **options)

    run_virtually(main)
    assert sorted(done) == list(enumerate(calls))
    assert running.peak <= resources.peak <= 6 and resources.now == 0
