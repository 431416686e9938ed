import pytest
import trio
from trio.testing import wait_all_tasks_blocked

import chanflow as cf
from tests.helpers import Boom, drain, filled, sleeper, start


async def test_watermarks_act_at_the_crossings(nursery):
    events = []
    tx, rx = cf.open_chain(10, cf.DropNewest(), name="jobs")
    async with cf.open_controller(interval=3600) as controller:
        controller.pace(
            tx, cf.Watermarks(), lambda: events.append("pause"), lambda: events.append("go")
        )
        await start(nursery, tx.send_many, range(13))
        assert (tx.statistics().held, events) == (9, ["pause"])
        assert await rx.receive_many(3) == [0, 1, 2]
        await wait_all_tasks_blocked()
        assert tx.statistics().held == 6
        rx.receive_nowait()
        await wait_all_tasks_blocked()
        assert (tx.statistics().held, events) == (9, ["pause", "go", "pause"])
    assert events[-1] == "go" and tx.statistics().dropped == 0
    assert [(each.subject, each.change) for each in controller.decisions] == [
        ("jobs", "pause"),
        ("jobs", "resume"),
        ("jobs", "pause"),
    ]


async def test_it_holds_the_first_send_and_send_cases_but_not_send_nowait(nursery):
    tx, rx = filled(range(17), 20)
    async with cf.open_controller() as controller:
        controller.pace(tx)
        held = [
            await start(nursery, tx.send, "send"),
            await start(nursery, cf.select, cf.sending(tx, "case")),
        ]
        tx.send_nowait("nowait")
        assert all(call.waiting for call in held)
    assert drain(rx)[-3:] == ["nowait", "send", "case"]


async def test_a_pause_mark_of_1_still_prevents_drops(autojump_clock):
    flow = cf.source(range(50)).buffer(3, cf.DropNewest(), pace=cf.Watermarks(1, 0))
    async with flow.map(sleeper(1)).open() as run:
        assert [item async for item in run] == list(range(50))
    assert run.decisions[0].subject == "buffer"


async def test_a_custom_policy_can_space_sends_by_time(autojump_clock, nursery):
    class EverySecond:
        def pacer(self):
            return lambda sample: max(0, sample.sent - sample.now)

    tx, rx = cf.open_chain(5)
    async with cf.open_controller() as controller:
        controller.pace(tx, EverySecond())
        nursery.start_soon(tx.send_many, range(4))
        assert [(await rx.receive(), trio.current_time()) for _ in range(4)] == [
            (n, n) for n in range(4)
        ]


async def test_a_callbacks_error_fails_the_controller_and_loses_no_item():
    def fail():
        raise Boom

    tx, rx = cf.open_chain(1)
    with pytest.raises(Boom):
        async with cf.open_controller() as controller:
            controller.pace(tx, on_pause=fail)
            tx.send_nowait(1)
            assert rx.receive_nowait() == 1
            await trio.sleep_forever()


async def test_impossible_settings():
    step = cf.Auto(1, 9, cf.StepScaling(grow_above=0.8))
    (tx, rx), (other_tx, other_rx) = cf.open_chain(9), cf.open_chain(9)
    async with cf.open_controller() as controller, tx, other_tx:
        controller.pace(tx)
        pool = controller.scale(other_rx, sleeper(1), step)
        for call, text in [
            (lambda: controller.scale(rx, sleeper(1), step), "below the chain's pause mark"),
            (lambda: controller.pace(other_tx), "below the chain's pause mark"),
            (lambda: controller.pace(tx), "already paced"),
            (lambda: controller.pace(cf.open_chain(0)[0]), "finite capacity above 0"),
            (lambda: tx.resize(float("inf")), "finite capacity above 0"),
            (lambda: pool.resize(10), r"Auto\(1, 9\)"),
        ]:
            with pytest.raises(ValueError, match=text):
                call()
        with pytest.raises(TypeError, match="sync function"):
            controller.scale(rx, print)


async def test_pacing_ends_with_its_chain():
    async with cf.open_controller() as controller:
        (nursery,) = trio.lowlevel.current_task().child_nurseries[-1:]
        before = nursery.child_tasks
        with cf.open_chain(1)[0] as tx:
            controller.pace(tx)
            await wait_all_tasks_blocked()
            assert nursery.child_tasks > before
        await wait_all_tasks_blocked()
        assert nursery.child_tasks == before


async def test_a_sender_that_is_held_after_it_began_to_wait_drops_nothing(autojump_clock, nursery):
    class FromOneSecond:
        def pacer(self):
            return lambda sample: 99 if sample.now >= 1 else 0

    tx, _rx = filled([0], overflow=cf.DropNewest(after=2))
    async with cf.open_controller() as controller:
        controller.pace(tx, FromOneSecond())
        sender = await start(nursery, tx.send, 1)
        await trio.sleep(1)
        tx.resize(1)  # has the policy asked again
        await trio.sleep(5)
        assert sender.waiting
