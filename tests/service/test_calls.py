import contextvars
from collections import Counter

import attrs
import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st
from trio.testing import wait_all_tasks_blocked

import chanflow as cf
from tests.helpers import (
    Boom,
    Call,
    Gauge,
    as_async,
    echo,
    failing_on,
    run_virtually,
    sleeper,
    start,
)


async def call_within(seconds, service, request):
    with trio.fail_after(seconds):
        return await service.call(request)


async def test_an_error_reaches_only_its_caller():
    async with cf.open_service(as_async(failing_on(1)), order=cf.Priority(abs)) as service:
        with pytest.raises(Boom):
            await service.call(1)
        with pytest.raises(TypeError):
            await service.call("no abs")
        assert await service.call(2) == 2
        assert repr(service).startswith("<Service 'check': 4 workers")
    assert (service.statistics().failed, service.statistics().completed) == (2, 1)


async def test_context_deadline_and_cancellation_reach_the_handler(autojump_clock):
    name, seen = contextvars.ContextVar("name"), []

    async def handler(request):
        seen.append((name.get(), trio.current_effective_deadline()))
        assert not trio.lowlevel.currently_ki_protected()
        await trio.sleep_forever()

    async with cf.open_service(handler, workers=1) as service:
        for caller in "ab":
            name.set(caller)
            with trio.move_on_after(1):
                await service.call(None)
    assert seen == [("a", 1), ("b", 2)]


@pytest.mark.parametrize(
    ("options", "loser", "reason", "when"),
    [
        ({}, 1, "rejected", 0),
        ({"overflow": cf.DropNewest()}, 1, "rejected", 0),
        ({"overflow": cf.Reject(after=3)}, 1, "rejected", 3),
        ({"overflow": cf.DropOldest()}, 0, "evicted", 0),
        ({"overflow": cf.Block(), "max_age": 2}, 0, "expired", 2),
        ({"capacity": 9, "limits": [cf.Limit(1, cf.Reject(), only=int)]}, 1, "rejected", 0),
    ],
)
async def test_the_answer_comes_at_once_though_every_worker_is_stuck(
    options, loser, reason, when, autojump_clock, nursery
):
    async with cf.open_service(sleeper(100), workers=1, **{"capacity": 1, **options}) as service:
        await start(nursery, service.call, "stuck")
        calls = [await start(nursery, service.call, request) for request in (0, 1)]
    error = calls[loser].error
    assert (error.reason, error.request, calls[loser].ended_at) == (reason, loser, when)
    assert f"'sleep' is overloaded ({reason})" in str(error)


@pytest.mark.parametrize("options", [{}, {"capacity": 0, "overflow": cf.Block()}])
async def test_a_queued_request_starts_only_with_time_for_a_typical_call(
    options, autojump_clock, nursery
):
    async with cf.open_service(trio.sleep, workers=1, **options) as service:
        await service.call(4)
        await call_within(1, service, 0.5)  # an idle worker always starts
        await service.call(4)
        await start(nursery, service.call, 5.5)
        hopeless = await start(nursery, call_within, 3, service, 0)
        late = await start(nursery, call_within, 6, service, 0)
        patient = await start(nursery, call_within, 10, service, 0)
    assert [(call.error.reason, call.ended_at) for call in (hopeless, late)] == [
        ("deadline", 8.5),
        ("deadline", 10.5),
    ]
    assert patient.value is None


async def test_a_ladder(autojump_clock, nursery):
    async with (
        cf.open_service(as_async(str.upper), 1, 0, fallback=lambda _: "blank") as coarse,
        cf.open_service(sleeper(1), 1, 0, fallback=coarse.call) as fine,
    ):
        calls = [Call(fine.call, ["x"]) for _ in range(3)]
        for call in calls:
            nursery.start_soon(call.run)
        await trio.sleep(2)
    assert sorted(call.value for call in calls) == ["X", "blank", "x"]
    assert fine.statistics().fallbacks == 2


async def test_abort_brings_the_service_down(autojump_clock, nursery):
    with pytest.raises(cf.ChainAborted):
        async with cf.open_service(sleeper(9), 1, 1, cf.Abort(), fallback=pytest.fail) as service:
            calls = [await start(nursery, service.call, request) for request in range(2)]
            nursery.start_soon((last := Call(service.call, [2])).run)
            await trio.sleep_forever()
    await wait_all_tasks_blocked()
    assert [type(call.error) for call in (*calls, last)] == [cf.ChainAborted] * 3
    assert last.error.item == 2


async def test_leaving_refuses_new_calls_and_finishes_accepted_ones(autojump_clock, nursery):
    async def late():
        await trio.sleep(0.5)
        await service.call(9)

    async with cf.open_service(sleeper(1), 1, 1, cf.Block()) as service:
        calls = [await start(nursery, service.call, request) for request in range(3)]
        refused = await start(nursery, late)
    await wait_all_tasks_blocked()
    assert [call.value for call in calls] == [0, 1, 2] and trio.current_time() == 3
    assert isinstance(refused.error, trio.ClosedResourceError)


async def test_auto_workers(autojump_clock):
    async with (
        cf.open_service(sleeper(0.1), cf.Auto(1, 100)) as service,
        trio.open_nursery() as calls,
    ):
        for request in range(2000):
            calls.start_soon(service.call, request)
            await trio.sleep(0.005)
        assert 20 <= service.statistics().pool.workers <= 30
    assert service.decisions


async def test_a_loop_of_instant_calls_yields(mock_clock):
    async def instant(request):
        return request

    async with cf.open_service(instant) as service, trio.open_nursery() as nursery:
        nursery.start_soon(as_async(nursery.cancel_scope.cancel))
        for _ in range(1000):
            await service.call(1)
    assert service.statistics().calls < 1000


@pytest.mark.parametrize(
    ("arguments", "kind", "text"),
    [
        ({"handler": str}, TypeError, "must be async"),
        ({"overflow": cf.Redirect(cf.open_chain(1)[0])}, ValueError, "fallback=other.call"),
        ({"workers": 0}, ValueError, "workers"),
    ],
)
async def test_bad_settings(arguments, kind, text):
    with pytest.raises(kind, match=text):
        await cf.open_service(**{"handler": echo, **arguments}).__aenter__()


@given(
    overflow=st.sampled_from([cf.Reject(), cf.Block(), cf.DropOldest(), cf.DropNewest(1)]),
    capacity=st.integers(0, 3),
    max_age=st.sampled_from([None, 2]),
    callers=st.lists(
        st.tuples(st.integers(0, 5), st.integers(-1, 3), st.integers(0, 9), st.booleans()),
        max_size=16,
    ),
    shutdown=st.integers(0, 8),
    cancelled=st.booleans(),
)
def test_every_call_gets_exactly_one_outcome(
    overflow, capacity, max_age, callers, shutdown, cancelled
):
    handlers, seen = Gauge(), Counter()

    async def handler(seconds):
        with handlers:
            await trio.sleep(failing_on(-1)(seconds))

    async def caller(service, at, seconds, patience, by_deadline):
        await trio.sleep(at)
        with trio.move_on_after(patience) if by_deadline else trio.CancelScope() as scope:
            scopes.append((at + patience, scope))
            try:
                await service.call(seconds)
                seen["completed"] += 1
            except cf.Overloaded as error:
                seen[error.reason] += 1
            except Boom:
                seen["failed"] += 1
            except trio.BrokenResourceError, trio.ClosedResourceError:
                pass

    async def cancel_by_hand():
        for now in range(20):
            await trio.sleep_until(now)
            for when, scope in scopes:
                if when == now:
                    scope.cancel()

    async def main():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(cancel_by_hand)
            with trio.CancelScope() as scope:
                async with cf.open_service(
                    handler, 2, capacity, overflow, max_age=max_age
                ) as service:
                    for arguments in callers:
                        nursery.start_soon(caller, service, *arguments)
                    await trio.sleep(shutdown)
                    if cancelled:
                        scope.cancel()
            assert handlers.now == 0
        return attrs.asdict(service.statistics())

    scopes = []
    statistics = run_virtually(main)
    for outcome in ("completed", "failed", "rejected", "evicted", "expired", "deadline"):
        assert statistics[outcome] == seen[outcome]
    assert statistics["calls"] == seen.total() + statistics["cancelled"]
    assert (statistics["waiting"], statistics["running"], statistics["pool"]["idle"]) == (0, 0, 2)
    assert handlers.peak <= 2
