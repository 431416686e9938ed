"""What counts as a refusal, and pausing, on virtual time."""

import email.utils
import itertools
import time
from contextlib import suppress
from types import SimpleNamespace

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

import chanflow as cf
from chanflow._base.refusals import seconds_refused
from tests.control.refusing import TooMany
from tests.helpers import Boom, Gauge, filled, notes, run_virtually, until_error


def error_with(**attributes):
    error = Boom()
    vars(error).update(attributes)
    return error


def waiting(text, **more):
    return error_with(status=503, headers={"retry-after": text, **more})


class Touchy(Exception):
    @property
    def response(self):
        raise RuntimeError


@pytest.mark.parametrize(
    ("error", "seconds"),
    [
        (cf.Overloaded("rejected"), 0),
        (ExceptionGroup("", [ExceptionGroup("", [TooMany(3)])]), 3),
        (ExceptionGroup("", [TooMany(3), Boom()]), None),
        (OSError(ConnectionRefusedError()), 0),
        (ConnectionResetError(), None),
        (error_with(code=529), 0),
        (error_with(code="429"), None),
        (error_with(status_code=500, code=429), None),
        (error_with(response=SimpleNamespace(status=429, headers={"Retry-After": "1.5"})), 1.5),
        (Touchy(), None),
        (waiting("Sun, 06 Nov 1994 08:49:37 GMT", Date="Sun, 06 Nov 1994 08:49:07 GMT"), 30),
        (waiting("Sun Nov  6 08:49:37 1994"), 0),
        *((waiting(text), 0) for text in ("soon", "", "-1", "nan", "inf")),
    ],
    ids=repr,
)
def test_the_default(error, seconds):
    assert seconds_refused(error, None) == seconds


def test_a_date_with_no_server_time_is_on_our_clock():
    date = email.utils.formatdate(time.time() + 1000, usegmt=True)
    assert 900 < seconds_refused(waiting(date), None) <= 1000


@pytest.mark.parametrize(("verdict", "seconds"), [(True, 3), (False, None), (7, 7), (None, 3)])
def test_the_option_decides_first(verdict, seconds):
    assert seconds_refused(TooMany(3), lambda _: verdict) == seconds


class Server:
    """It refuses from ``down`` until ``up``."""

    def __init__(self, down, up, told=None):
        self.down, self.up, self.told = down, up, told
        self.refused, self.callers = [], Gauge()

    async def call(self, item):
        if self.down <= (now := trio.current_time()) < self.up:
            self.refused.append(now)
            await trio.sleep(0.01)
            raise TooMany(self.told)
        with self.callers:
            await trio.sleep(0.1)
        return item


listening = pytest.mark.parametrize(
    "options",
    [
        {"retry": cf.Retry(2)},
        {"retry": cf.Retry(2), "workers": 10},
        {"workers": cf.Auto(1, 10)},
        {"workers": cf.Auto(1, 10), "ordered": False, "timeout": 5, "key": lambda n: n % 20},
    ],
)


@listening
async def test_an_outage_costs_no_item_and_few_calls(options, autojump_clock):
    server = Server(1.05, 100)

    async def look():
        await trio.sleep(50)
        assert run.statistics().stages[1].paused
        server.callers.peak = 0

    flow = cf.source(range(300)).map(server.call, **options)
    async with flow.open() as run, trio.open_nursery() as nursery:
        nursery.start_soon(look)
        assert sorted([item async for item in run]) == list(range(300))
    probes = [when for when in server.refused if when > 30]
    assert all(4.9 < later - earlier < 5.1 for earlier, later in itertools.pairwise(probes))
    assert len(server.refused) < 70 and server.callers.peak >= (8 if "workers" in options else 1)
    changes = [each.change for each in run.decisions if not each.change.startswith("workers")]
    assert changes == ["pause", "resume"] and not run.statistics().stages[1].paused


@listening
async def test_no_call_comes_before_it_was_told_to(options, autojump_clock):
    server = Server(0, 50, told=20)
    assert len(await cf.source(range(30)).map(server.call, **options).collect()) == 30
    assert [round(when) for when in server.refused] == [0] * (len(server.refused) - 2) + [20, 40]


@listening
async def test_a_back_end_that_never_answered_fails_quickly(options, autojump_clock):
    _, error = await until_error(cf.source(range(30)).map(Server(0, 999).call, **options))
    assert type(error) is TooMany and trio.current_time() < 1


@listening
@pytest.mark.parametrize("told", [None, 1000])
async def test_patience_costs_one_item_and_then_the_run(options, told, autojump_clock):
    failures, server = [], Server(1.05, 9999, told)
    flow = cf.source(range(300)).map(server.call, on_error=failures.append, patience=60, **options)
    _, error = await until_error(flow)
    assert len(failures) <= 1 and type(error) is TooMany and "as long again" in notes(error)
    assert 120 <= trio.current_time() < 122 and (not told or max(server.refused) < 2)


async def test_a_success_between_two_pauses_lets_the_run_go_on(autojump_clock):
    async def call(item):
        if item % 2:
            raise TooMany
        return item

    failures = []
    flow = cf.source(range(5)).map(call, retry=cf.Retry(2), patience=9, on_error=failures.append)
    assert await flow.collect() == [0, 2, 4]
    assert all("patience=9 seconds" in notes(each.error) for each in failures)


async def test_with_no_patience_it_only_obeys_retry_after(autojump_clock):
    server = Server(0, 999, told=20)
    flow = cf.source([1]).map(server.call, retry=cf.Retry(3), patience=0)
    assert "after 3 attempts" in notes((await until_error(flow))[1])
    assert [round(when) for when in server.refused] == [0, 20, 40]


async def test_an_item_that_is_always_refused_pauses_nothing(autojump_clock):
    calls, failures = [], []

    async def call(item):
        calls.append(item)
        await trio.sleep(0.1)
        if item == 20:
            raise TooMany

    options = {"workers": 4, "retry": cf.Retry(5), "on_error": failures.append}
    await cf.source(range(200)).map(call, **options).collect()
    assert (calls.count(20), len(failures)) == (5, 1) and trio.current_time() < 10


@pytest.mark.parametrize(
    "options",
    [{"workers": cf.Auto(1, 50), "key": lambda item: item % 10}, {"workers": 4}],
    ids=["a key fills the window", "they fill the workers"],
)
async def test_many_such_items_do_not_pass_for_an_outage(options, autojump_clock):
    def is_bad(item):
        return item % 10 == 3 if "key" in options else item == 9 or item % 100 in range(50, 55)

    async def call(item):
        if is_bad(item):
            raise TooMany
        await trio.sleep(0.1)
        return item

    flow = cf.source(range(1000)).map(call, retry=cf.Retry(3), on_error=id, **options)
    assert await flow.collect() == [item for item in range(1000) if not is_bad(item)]
    assert trio.current_time() < 100


async def test_workers_that_wait_for_a_rate_do_not_hide_an_outage(autojump_clock):
    server, options = Server(25, 200), {"retry": cf.Retry(3), "rate": cf.Rate(1, 10)}
    async with cf.source(range(30)).map(server.call, workers=8, **options).open() as run:
        assert [item async for item in run] == list(range(30))
    paused, resumed = (each.time for each in run.decisions)
    assert paused < 50 and resumed < 215


async def test_generators_that_are_refused_narrow_the_pool(autojump_clock):
    callers = Gauge()

    async def pages(item):
        if callers.now >= 5:
            raise TooMany
        with callers:
            await trio.sleep(0.1)
        for _ in range(100 if item % 50 == 1 else 1):
            yield item

    flow = cf.source(range(1000)).flat_map(pages, workers=cf.Auto(1, 99), on_error=id)
    assert len(set(await flow.collect())) > 850


@pytest.mark.parametrize("ordered", [True, False])
async def test_generators_are_started_again_after_an_outage(ordered, autojump_clock):
    async def pages(item):
        await trio.sleep(0.1)
        if 2 < trio.current_time() < 32:
            raise ConnectionRefusedError
        for page in range(100 if item % 7 == 1 else 2):  # more than its stream holds
            yield item, page

    flow = cf.source(range(900)).flat_map(pages, workers=cf.Auto(1, 20), ordered=ordered)
    async with flow.open() as run:
        results = [result async for result in run]
    expected = [(item, page) for item in range(900) for page in range(100 if item % 7 == 1 else 2)]
    assert (results if ordered else sorted(results)) == expected
    assert {"pause", "resume"} <= {each.change for each in run.decisions}
    assert trio.current_time() < 50


async def test_a_generator_in_a_thread_is_started_again_only_before_its_first_result():
    calls, failures = itertools.count(), []

    def pages(item):
        if 1 <= next(calls) <= 2:
            raise TooMany(0)
        yield item
        if item == 2:
            raise TooMany(0)

    options = {"workers": cf.Auto(1, 1), "run_in": "thread", "on_error": failures.append}
    assert await cf.source(range(4)).flat_map(pages, **options).collect() == [0, 1, 2, 3]
    assert [failure.item for failure in failures] == [2]


async def test_expand_keeps_nothing_that_a_refused_call_added(autojump_clock):
    server = Server(0.05, 9)

    async def visit(page, add):
        if page < 7:
            add(2 * page + 1)
            add(2 * page + 2)
        return await server.call(page)

    assert sorted(await cf.source([0]).expand(visit, workers=cf.Auto()).collect()) == [*range(15)]


async def test_errors_that_blame_the_request_do_not_narrow_the_pool(autojump_clock):
    async def call(item):
        await trio.sleep(1)
        if item % 2:
            raise error_with(status_code=404)

    await cf.source(range(200)).for_each(call, workers=cf.Auto(20, 20), on_error=id)
    assert trio.current_time() == 10


async def test_a_service_probes_again_though_no_caller_waits_out_its_patience(autojump_clock):
    async with cf.open_service(Server(0, 1, told=3600).call, cf.Auto(), patience=10) as service:
        replies = []
        for item in range(20):
            with trio.move_on_after(1), suppress(ConnectionRefusedError):
                replies.append(await service.call(item))
    assert replies == list(range(11, 20))


async def test_a_pool_pauses(autojump_clock):
    async with cf.open_controller() as controller:
        rx = filled(range(300), close=True)[1]
        pool = controller.scale(rx, Server(1.05, 30).call, cf.Auto(1, 10))
        await trio.sleep(20)
        assert pool.statistics().paused
    assert pool.statistics().completed == 300


async def test_a_service_pauses_and_outlives_its_patience(autojump_clock):
    async with cf.open_service(Server(1, 25).call, cf.Auto(1, 10), patience=10) as service:
        await service.call(0)
        await trio.sleep(1)
        for _ in range(2):
            with pytest.raises(TooMany):
                await service.call(1)
        assert service.statistics().pool.paused and await service.call(2) == 2
    assert 25 < trio.current_time() < 31


@given(
    script=st.lists(st.sampled_from(["ok", "ok", "refuse", "tell", "fail", "hang"]), min_size=1),
    workers=st.sampled_from([1, 3, cf.Auto(1, 5)]),
    attempts=st.sampled_from([0, 1, 3]),
    patience=st.sampled_from([0, 2, 20]),
    ordered=st.booleans(),
    per_key=st.integers(1, 3),
)
def test_any_back_end_ends_each_item_once(script, workers, attempts, patience, ordered, per_key):
    steps, served, failures = itertools.cycle(script), [], []
    callers, not_before = [Gauge(), Gauge()], {}

    async def call(item):
        assert trio.current_time() >= not_before.get(item, 0)
        with callers[item % 2]:
            await trio.sleep({"hang": 99, "ok": 0.3}.get(step := next(steps), 0.01))
        if step == "tell":
            not_before[item] = trio.current_time() + 3
        if step != "ok":
            raise {"refuse": TooMany(), "tell": TooMany(3), "fail": Boom()}[step]
        served.append(item)
        return item

    flow = cf.source(range(30)).map(
        call,
        workers=workers,
        retry=cf.Retry(attempts) if attempts else None,
        timeout=1,
        **{"patience": patience} if attempts or isinstance(workers, cf.Auto) else {},
        ordered=ordered,
        key=lambda item: item % 2,
        per_key=per_key,
        on_error=failures.append,
    )

    async def main():
        with trio.fail_after(10_000):
            return await until_error(flow)

    results, error = run_virtually(main)
    assert not any(type(each.error) is AssertionError for each in failures)
    assert len(served) == len(set(served)) and max(each.peak for each in callers) <= per_key
    if error is None:
        assert sorted([*results, *(each.item for each in failures)]) == list(range(30))
    else:
        assert "as long again" in notes(error)
