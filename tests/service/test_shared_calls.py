"""``batch`` and ``coalesce`` on a service."""

import array
import contextvars
import math
from collections import Counter
from contextlib import suppress

import attrs
import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st
from trio.testing import wait_all_tasks_blocked

import chanflow as cf
from tests.helpers import Boom, FrozenBoom, Gauge, echo, run_virtually, sleeper, start
from tests.service.test_calls import call_within


class Recorder:
    """A handler that gives back what it gets."""

    def __init__(self, seconds=1):
        self.calls, self.seconds = [], seconds

    async def __call__(self, request):
        self.calls.append((trio.current_time(), request))
        await trio.sleep(self.seconds)
        return request


@pytest.mark.parametrize("within", [0, 0.5])
@pytest.mark.parametrize("options", [{}, {"capacity": 0, "overflow": cf.Block()}])
async def test_under_load_batches_are_full(within, options, autojump_clock):
    async def client(number):
        for _ in range(10):
            assert await service.call(number) == number

    handler = Recorder()
    async with (
        cf.open_service(handler, batch=8, within=within, **options) as service,
        trio.open_nursery() as nursery,
    ):
        for number in range(64):
            nursery.start_soon(client, number)
    assert {len(requests) for _, requests in handler.calls[:60]} == {8}


async def test_a_lone_request_waits_just_within(autojump_clock, nursery):
    handler = Recorder()
    async with cf.open_service(handler, batch=3, within=2) as service:
        for request in "ab":
            await start(nursery, service.call, request)
            await trio.sleep(1.5)
        await trio.sleep(7)
        await call_within(3, service, "hurried")
        await trio.sleep_until(20)
        await start(nursery, service.call, "last")
    assert handler.calls == [(2, ["a", "b"]), (11, ["hurried"]), (20, ["last"])]


@pytest.mark.parametrize(
    ("replies", "kind", "text"),
    [
        ([1], ValueError, "1 replies for 2 requests"),
        (None, TypeError, "list"),
        ("ab", TypeError, "str"),
    ],
)
async def test_a_bad_list_fails_just_that_batch(replies, kind, text, autojump_clock, nursery):
    async def handler(requests):
        return replies if len(requests) == 2 else array.array("i", requests)

    async with cf.open_service(handler, batch=2, within=1) as service:
        calls = [await start(nursery, service.call, request) for request in (1, 2)]
        assert await service.call(3) == 3
    assert all(type(call.error) is kind and text in str(call.error) for call in calls)


@pytest.mark.parametrize("options", [{"batch": 2}, {"coalesce": str}])
async def test_a_shared_call_has_the_blocks_context_and_no_deadline(options):
    name, seen = contextvars.ContextVar("name"), []

    async def handler(request):
        seen.append((name.get(), trio.current_effective_deadline()))
        assert not trio.lowlevel.currently_ki_protected()
        raise FrozenBoom(1)

    name.set("block")
    async with cf.open_service(handler, **options) as service:
        name.set("caller")
        with pytest.raises(FrozenBoom), trio.move_on_after(99):
            await service.call(1)
    assert seen == [("block", math.inf)]


@pytest.mark.parametrize("options", [{"batch": 2, "within": 1}, {"coalesce": bool}])
async def test_it_is_cancelled_only_when_all_its_callers_have_left(
    options, autojump_clock, nursery
):
    running = Gauge()

    async def handler(request):
        with running:
            await trio.sleep_forever()

    async with cf.open_service(handler, **options) as service:
        calls = [await start(nursery, service.call, request) for request in (1, 2)]
        for count, call in zip((2, 1), calls, strict=True):
            assert (running.now, service.statistics().running) == (1, count)
            call.scope.cancel()
            await wait_all_tasks_blocked()
        assert running.now == 0 and service.statistics().cancelled == 2


async def test_equal_keys_share_a_call_while_it_waits_or_runs(autojump_clock, nursery):
    handler = Recorder()
    async with cf.open_service(handler, 1, 1, coalesce=str.lower, fallback=repr) as service:
        calls = [await start(nursery, service.call, request) for request in "abAcBC"]
        await trio.sleep(1.5)
        assert await service.call("A") == "A"
    assert [call.value for call in calls] == ["a", "b", "a", "'c'", "b", "'C'"]
    assert handler.calls == [(0, "a"), (1, "b"), (2, "A")]


@pytest.mark.parametrize("options", [{}, {"capacity": 0, "overflow": cf.Block()}])
async def test_a_shared_call_waits_for_its_most_patient_caller(options, autojump_clock, nursery):
    async with cf.open_service(trio.sleep, 1, coalesce=abs, **options) as service:
        await service.call(1)
        await start(nursery, service.call, 5)
        hasty = await start(nursery, call_within, 2, service, 0)
        await call_within(99, service, 0)
    assert type(hasty.error) is trio.TooSlowError


@pytest.mark.parametrize(("seconds", "calls"), [(50, 1), (math.inf, 2)])
async def test_a_call_that_hangs_does_not_keep_its_key(seconds, calls, autojump_clock, nursery):
    started, answered = [], trio.Event()

    async def handler(request):
        started.append(request)
        await trio.sleep(seconds if len(started) == 1 else 0.1)

    async def ask():
        with trio.move_on_after(1):
            await service.call("key")
            answered.set()

    async with cf.open_service(handler, coalesce=str) as service:
        patient = await start(nursery, service.call, "key")
        while not answered.is_set() and trio.current_time() < 65:
            nursery.start_soon(ask)
            with trio.move_on_after(0.3):
                await answered.wait()
        patient.scope.cancel()
    assert answered.is_set() and len(started) == calls


async def test_calls_that_would_wait_for_each_other_fail(autojump_clock, nursery):
    async def handler(request):
        await trio.sleep(1)
        return await service.call(-request)

    async with cf.open_service(handler, coalesce=str) as service:
        calls = [await start(nursery, service.call, request) for request in (1, -1)]
        await trio.sleep(9)
    await wait_all_tasks_blocked()
    assert all("break the cycle" in str(call.error) for call in calls)


async def test_a_request_counts_for_its_key_until_its_batch_ends(autojump_clock, nursery):
    handler = Recorder(9)
    async with cf.open_service(handler, batch=2, within=1, key=str.lower) as service:
        first, _, _ = [await start(nursery, service.call, request) for request in "abA"]
        first.scope.cancel()
        await trio.sleep(99)
    assert handler.calls == [(0, ["a", "b"]), (9, ["A"])]


async def test_auto_grows_a_batched_pool_and_outlasts_an_outage(autojump_clock):
    async def handler(requests):
        if 10 < trio.current_time() < 12:
            raise ConnectionRefusedError
        return await sleeper(0.1)(requests)

    async def client():
        while trio.current_time() < 30:
            with suppress(ConnectionRefusedError, cf.Overloaded):
                answered.append(await service.call(trio.current_time()))
            await trio.sleep(0.01)

    answered = []
    async with (
        cf.open_service(handler, cf.Auto(1, 20), batch=4) as service,
        trio.open_nursery() as nursery,
    ):
        for _ in range(40):
            nursery.start_soon(client)
    assert sum(at > 25 for at in answered) > 0.7 * 40 * 5 / 0.11


async def test_a_newer_request_takes_the_place_of_a_waiting_one(autojump_clock, nursery):
    async with cf.open_service(sleeper(1), 1, order=cf.Latest(len)) as service:
        calls = [await start(nursery, service.call, request) for request in "abc"]
    assert (calls[1].error.reason, calls[2].value) == ("evicted", "c")


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"within": 1}, "needs batch="),
        ({"batch": 0}, "at least 1"),
        ({"overflow": cf.Disconnect()}, "Reject"),
        ({"key": abs, "order": cf.Latest(abs)}, "not both"),
    ],
)
async def test_bad_settings(options, text):
    with pytest.raises(ValueError, match=text):
        await cf.open_service(echo, **options).__aenter__()


@settings(max_examples=max(400, settings().max_examples))
@given(
    options=st.fixed_dictionaries(
        {
            "overflow": st.sampled_from([cf.Reject(), cf.Block(), cf.DropOldest(), cf.Reject(1)]),
            "capacity": st.sampled_from([0, 1, 3, 99]),
            "max_age": st.sampled_from([None, 2]),
            "workers": st.sampled_from([1, 2, cf.Auto(1, 2)]),
        }
    ),
    batching=st.sampled_from([{}, {"batch": 3}, {"batch": 3, "within": 1}, {"batch": 1}]),
    coalesces=st.booleans(),
    is_keyed=st.booleans(),
    callers=st.lists(
        st.tuples(st.integers(0, 5), st.integers(-2, 4), st.integers(0, 9), st.booleans()),
        max_size=16,
    ),
    shutdown=st.integers(0, 8),
    cancelled=st.booleans(),
)
def test_each_caller_gets_its_own_outcome_once(
    options, batching, coalesces, is_keyed, callers, shutdown, cancelled
):
    """A request is a caller's number and a kind: -1 fails alone, and -2 fails its whole call."""
    handlers, by_key, seen, started, scopes = Gauge(), Counter(), Counter(), [], {}

    def is_wanted(request):
        sharers = [each for each in scopes if each[1] == request[1]] if coalesces else [request]
        return any(not scopes[each].cancel_called for each in sharers)

    async def handle_all(requests):
        assert (
            requests and all(map(is_wanted, requests)) and len(requests) <= batching.get("batch", 1)
        )
        kinds = [kind for _, kind in requests]
        started.extend(requests)
        by_key.update(kind % 2 for kind in kinds)
        try:
            with handlers:
                assert not is_keyed or max(by_key.values()) <= 2
                await trio.sleep(max(0, *kinds))
        finally:
            by_key.subtract(kind % 2 for kind in kinds)
        if -2 in kinds:
            raise Boom(-2)
        return [Boom(-1) if request[1] == -1 else request for request in requests]

    async def handle_one(request):
        (reply,) = await handle_all([request])
        if isinstance(reply, Boom):
            raise reply
        return reply

    async def caller(service, number, at, kind, patience, by_deadline):
        await trio.sleep(at)
        request = number, kind
        with trio.move_on_after(patience) if by_deadline else trio.CancelScope() as scopes[request]:
            leaving.append((at + patience, scopes[request]))
            try:
                reply = await service.call(request)
                assert reply == request or (coalesces and reply[1] == kind)
                seen["completed"] += 1
            except cf.Overloaded as error:
                assert error.request == request
                seen[error.reason] += 1
            except Boom as error:
                assert error.args == (kind,) or (batching and error.args == (-2,))
                seen["failed"] += 1
            except (trio.BrokenResourceError, trio.ClosedResourceError) as error:
                assert cancelled or type(error) is trio.ClosedResourceError

    async def cancel_by_hand():
        for now in range(20):
            await trio.sleep_until(now)
            for when, scope in leaving:
                if when == now:
                    scope.cancel()

    async def main():
        handler = handle_all if batching else handle_one
        more = {"coalesce": lambda request: request[1]} if coalesces else {}
        more |= {"key": lambda request: request[1] % 2, "per_key": 2} if is_keyed else {}
        with trio.fail_after(10**5):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(cancel_by_hand)
                with trio.CancelScope() as scope:
                    async with cf.open_service(handler, **options, **batching, **more) as service:
                        for number, arguments in enumerate(callers):
                            nursery.start_soon(caller, service, number, *arguments)
                        await trio.sleep(shutdown)
                        if cancelled:
                            scope.cancel()
                assert handlers.now == 0
        return attrs.asdict(service.statistics())

    leaving = []
    statistics = run_virtually(main)
    for outcome in ("completed", "failed", "rejected", "evicted", "expired", "deadline"):
        assert statistics[outcome] == seen[outcome], outcome
    assert statistics["calls"] == seen.total() + statistics["cancelled"]
    assert (statistics["waiting"], statistics["running"], statistics["pool"]["busy"]) == (0, 0, 0)
    assert handlers.peak <= 2 and len(set(started)) == len(started)
