"""A resource exits with the run's error, or cleanly if the run ends well."""

import itertools
import sqlite3
from contextlib import asynccontextmanager, closing, nullcontext, suppress

import pytest
import trio

import chanflow as cf
from tests.helpers import Boom, Transactions, as_async, failing_on, filled, relay, sleeper

OPTIONS = [{}, {"workers": 3}, {"workers": 3, "ordered": False}, {"workers": cf.Auto(2, 2)}]


async def insert(rows, item):
    await trio.sleep(1)
    return item


async def test_a_failure_upstream_rolls_a_real_transaction_back(tmp_path):
    @asynccontextmanager
    async def transaction():
        with database:
            yield database

    def add_row(database, number):
        database.execute("insert into numbers values (?)", [number])

    with closing(sqlite3.connect(tmp_path / "db")) as database:
        database.execute("create table numbers (n)")
        numbers = cf.source(["1", "2", "oops"]).map(int)
        with pytest.raises(ValueError):
            await numbers.for_each(add_row, resource=transaction)
        await numbers.map(add_row, resource=transaction).take(1).run()
        assert database.execute("select n from numbers").fetchall() == [(1,)]


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("where", ["upstream", "here", "downstream", "past a take", "body"])
async def test_it_exits_with_the_runs_error(where, options, autojump_clock):
    async def work(rows, item):
        return failing_on(5 if where == "here" else None)(await insert(rows, item))

    resource = Transactions()
    flow = cf.source(range(1000)).map(failing_on(5 if where == "upstream" else None))
    flow = flow.map(work, resource=resource, **options).take(900 if where == "past a take" else 999)
    flow = flow.map(failing_on(None if where == "body" else 5))
    with pytest.raises(Boom) as caught:
        async with flow.open() as run:
            async for item in run:
                failing_on(5)(item)
    assert resource.exits == [caught.value] * resource.opened != []


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("end", ["exhausted", "take", "filter and take", "through", "stop"])
async def test_it_exits_cleanly_when_the_run_ends_well(end, options, autojump_clock):
    async def first(rx, tx):
        await tx.send(await rx.receive())

    resource = Transactions()
    flow = cf.source(range(9) if end == "exhausted" else itertools.count())
    flow = flow.map(insert, resource=resource, **options)
    flow = flow.filter(bool) if end == "filter and take" else flow
    flow = flow.through(first) if end == "through" else flow.take(3) if "take" in end else flow
    async with flow.open() as run:
        if end == "stop":
            await run.receive()
            run.stop()
        await run.wait()
        assert resource.exits == [None] * resource.opened != []


@pytest.mark.parametrize("between", [lambda flow: flow.map(sleeper(9)), lambda f: f.through(relay)])
@pytest.mark.parametrize("upstream", [True, False])
async def test_a_failure_that_take_never_reaches_rolls_nothing_back(
    between, upstream, autojump_clock
):
    async def work(rows, item):
        return failing_on(4)(await insert(rows, item))

    resource = Transactions()
    flow = cf.source(range(9)).map(failing_on(4 if upstream else None))
    flow = between(flow.map(work, resource=resource, workers=2).filter(lambda _: True))
    assert await flow.take(4).collect() == [0, 1, 2, 3]
    assert resource.exits == [None, None]


async def test_leaving_early_is_a_cancellation(autojump_clock):
    resource = Transactions()
    async with cf.source(range(999)).map(insert, resource=resource, workers=2).open() as run:
        await run.receive()
    assert list(map(type, resource.exits)) == [trio.Cancelled] * 2


async def test_a_cancellation_from_outside_cuts_its_exit_short(autojump_clock):
    seen = []

    @asynccontextmanager
    async def stuck():
        try:
            yield
        except BaseException as error:
            seen.append(type(error))
            await trio.sleep_forever()

    with trio.move_on_after(2.5):
        await cf.source(range(9)).for_each(insert, resource=stuck)
    assert (seen, trio.current_time()) == ([trio.Cancelled], 2.5)


@pytest.mark.parametrize("fails", [False, True])
async def test_its_own_tasks_live_until_it_has_exited(fails, autojump_clock):
    """As a client's reader task must, for a commit to get its answer."""
    answers = []

    @asynccontextmanager
    async def connection():
        tx, rx = cf.open_chain(0)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(tx.send, "done")
            try:
                yield
            finally:
                answers.append(await rx.receive())

    flow = cf.source(itertools.count()).map(insert, resource=connection).filter(bool)
    with pytest.raises(Boom) if fails else nullcontext():
        await flow.map(failing_on(2 if fails else None)).take(3).run()
    assert answers == ["done"]


async def test_an_error_from_its_own_task_fails_the_run(autojump_clock):
    @asynccontextmanager
    async def connection():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(as_async(failing_on(1)), 1)
            yield

    with pytest.RaisesGroup(Boom):
        await cf.source(range(9)).for_each(insert, resource=connection, workers=1)


async def test_a_scope_of_its_own_cannot_end_the_run_silently(autojump_clock):
    @asynccontextmanager
    async def hasty():
        with trio.move_on_after(2.5):
            yield

    with pytest.raises(RuntimeError, match="resource's own cancel scope"):
        await cf.source(range(9)).for_each(insert, resource=hasty)


async def test_it_cannot_swallow_a_failure():
    @asynccontextmanager
    async def careless():
        with suppress(BaseException):
            yield

    with pytest.raises(Boom):
        await cf.source([1]).map(failing_on(1)).for_each(insert, resource=careless)


async def test_it_must_be_an_async_context_manager():
    with pytest.raises(TypeError, match="an async context manager, got list"):
        await cf.source([1]).for_each(insert, resource=list)


@pytest.mark.parametrize("cause", [None, "chain", "handler", "other pool", "body"])
async def test_in_a_controller(cause, autojump_clock):
    async def work(rows, item):
        failing_on(3 if cause == "handler" else None)(await insert(rows, item))

    resource = Transactions()
    tx, rx = filled(range(9))
    tx.fail(Boom()) if cause == "chain" else tx.close()
    error = None
    try:
        async with cf.open_controller() as controller:
            controller.scale(rx, work, workers=2, resource=resource)
            await trio.sleep(0.5)
            if cause == "other pool":
                controller.scale(filled([1])[1], failing_on(1), workers=1)
            failing_on("body")(cause)
    except (Boom, cf.SenderFailed) as caught:
        error = caught
    assert (error is None) == (cause is None)
    assert resource.exits == [error, error]


class BrokenPolicy:
    def __init__(self, error):
        self._error = error

    def scaler(self, minimum, maximum):
        def decide(sample):
            raise self._error

        return decide


@pytest.mark.parametrize("in_flow", [True, False])
@pytest.mark.parametrize("error", [Boom(), KeyboardInterrupt()])
async def test_an_error_in_a_scaling_policy_ends_the_work(error, in_flow, autojump_clock):
    resource = Transactions()
    options = {"resource": resource, "workers": cf.Auto(1, 4, BrokenPolicy(error))}
    with pytest.raises(type(error)):
        if in_flow:
            await cf.source(range(20)).for_each(insert, **options)
        else:
            async with cf.open_controller() as controller:
                controller.scale(filled(range(20), close=True)[1], insert, **options)
    assert resource.errors == [error] and trio.current_time() < 1
    assert resource.exits == [error] or isinstance(error, KeyboardInterrupt)  # it waits for none


async def test_a_later_stage_waits_for_the_clean_up_that_take_sets_off(autojump_clock):
    async def items():
        try:
            while True:
                yield 1
        finally:
            await trio.sleep(60)
            raise Boom

    resource = Transactions()
    with pytest.raises(Boom) as caught:
        await cf.source(items()).map(as_async(abs)).take(3).for_each(insert, resource=resource)
    assert resource.exits == [caught.value]
