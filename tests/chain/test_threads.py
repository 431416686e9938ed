import contextlib
import itertools
import math
import random
import sys
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from types import SimpleNamespace

import pytest
import trio

import chanflow as cf
from tests.helpers import Boom, drain, filled

in_thread = trio.to_thread.run_sync


@pytest.mark.parametrize("capacity", [0, 1, 16])
@pytest.mark.parametrize(
    ("sending", "receiving"),
    [("t", "a"), ("a", "t"), ("t", "t"), ("tt", "s"), ("tt", "b"), ("ttaa", "ttas")],
    ids=str,
)
async def test_threads_and_tasks_lose_and_double_nothing(
    capacity, sending, receiving, frequent_switches
):
    """t is a thread, a a task, b a task that receives in bulk, and s a task behind a selector."""
    tx, rx = cf.open_chain(capacity)
    count = 3000 if capacity > 1 else 300
    received = [[] for _ in receiving]
    rng = random.Random(capacity)

    def send_in_thread(tx, sender):
        with tx:
            for index in range(count):
                while True:
                    with contextlib.suppress(trio.TooSlowError):
                        tx.send((sender, index), timeout=rng.choice([None, 0]))
                        break

    def receive_in_thread(rx, items):
        with rx, contextlib.suppress(trio.EndOfChannel):
            while True:
                with contextlib.suppress(trio.TooSlowError):
                    items.append(rx.receive(timeout=rng.choice([None, 0])))
                if rng.random() < 0.02:
                    items += rx.receive_many(5)

    async def send(tx, sender):
        with tx:
            await tx.send_many([(sender, index) for index in range(count)])

    async def receive(rx, items):
        items += [item async for item in rx]

    async def receive_in_bulk(rx, items):
        with contextlib.suppress(trio.EndOfChannel):
            while True:
                items += await rx.receive_many(99)

    async def receive_by_selector(rx, items):
        items += [item async for _, item in cf.Selector({0: rx})]

    async with trio.open_nursery() as nursery:
        with tx, rx:
            for sender, kind in enumerate(sending):
                if kind == "t":
                    nursery.start_soon(in_thread, send_in_thread, tx.clone_for_thread(), sender)
                else:
                    nursery.start_soon(send, tx.clone(), sender)
            for kind, items in zip(receiving, received, strict=True):
                if kind == "t":
                    nursery.start_soon(in_thread, receive_in_thread, rx.clone_for_thread(), items)
                else:
                    task = {"a": receive, "b": receive_in_bulk, "s": receive_by_selector}[kind]
                    nursery.start_soon(task, rx.clone(), items)
    expected = [(sender, index) for sender in range(len(sending)) for index in range(count)]
    assert sorted(item for items in received for item in items) == expected
    for items in received:
        assert sorted(items, key=lambda item: item[0]) == sorted(items)
    stats = tx.statistics()
    assert stats.delivered == stats.offered == len(expected)
    assert stats.peak_buffer_used <= capacity


async def test_the_other_verbs():
    tx, rx = cf.open_chain(3)
    with tx, rx:
        thread_tx, thread_rx = tx.clone_for_thread(), rx.clone_for_thread()

    def use():
        thread_tx.send_nowait(0)
        thread_tx.send_many([1])
        thread_tx.send_nowait(2)
        with pytest.raises(trio.WouldBlock):
            thread_tx.send_nowait(3)
        with pytest.raises(trio.TooSlowError):
            thread_tx.send(3, timeout=0.01)
        thread_tx.resize(4)
        with thread_tx.clone() as clone:
            clone.send(3, timeout=0)
        assert [thread_rx.receive_nowait(), thread_rx.receive()] == [0, 1]
        assert thread_rx.receive_nowait() == 2
        assert thread_rx.statistics().held == 1
        thread_tx.close()
        assert list(thread_rx) == [3]

    await in_thread(use)
    assert thread_tx.statistics().delivered == 4
    assert repr(thread_rx).startswith("<ThreadReceiveChain for <ReceiveChain")


async def test_failure_crosses_threads():
    for fail in (lambda tx: tx.fail(Boom()), lambda tx: tx.__exit__(Boom, Boom(), None)):
        tx, rx = cf.open_chain(1)
        with tx:
            await in_thread(fail, tx.clone_for_thread())
        with pytest.raises(cf.SenderFailed):
            await in_thread(list, rx.clone_for_thread())


async def test_on_drop_runs_in_trios_thread():
    threads = set()
    tx, rx = cf.open_chain(
        2, cf.DropOldest(), on_drop=lambda *_: threads.add(threading.get_ident())
    )
    await in_thread(tx.clone_for_thread().send_many, range(10))
    assert threads == {threading.get_ident()}
    assert drain(rx) == [8, 9]


async def test_options_hold_for_threads():
    tx, rx = cf.open_chain(5, order=cf.Priority(abs))
    await in_thread(tx.clone_for_thread().send_many, [3, 1, 2])
    tx.close()
    assert await in_thread(rx.clone_for_thread().receive_many, 5) == [1, 2, 3]


async def test_a_first_call_that_need_not_wait_does_not_need_trios_thread():
    tx, rx = filled([1], capacity=2)
    with tx:
        sender, receiver = tx.clone_for_thread(), rx.clone_for_thread()
    threads = ThreadPoolExecutor(1)
    threads.submit(sender.send, 2).result(timeout=20)
    assert threads.submit(receiver.receive).result(timeout=20) == 1
    threads.shutdown()
    assert drain(rx) == [2]


async def test_mistakes_are_refused_though_the_call_need_not_wait():
    tx, rx = filled([1], capacity=2)
    for call in (partial(tx.clone_for_thread().send, 2), rx.clone_for_thread().receive):
        with pytest.raises(RuntimeError, match="blocking function"):
            call()
        with pytest.raises(ValueError, match="timeout"):
            await in_thread(partial(call, timeout=-1))
    assert drain(rx) == [1]


@pytest.mark.parametrize("uses", [0, 1])
@pytest.mark.parametrize("how", ["close sender", "fail sender", "close receiver"])
async def test_a_closed_end_refuses_calls_while_others_are_open(how, uses):
    tx, rx = filled([0, 0], capacity=9)
    end = (tx if "sender" in how else rx).clone_for_thread()
    call = partial(end.send, 1) if "sender" in how else end.receive
    for _ in range(uses):
        await in_thread(call)
    await in_thread(partial(end.fail, Boom()) if "fail" in how else end.close)
    with pytest.raises(trio.ClosedResourceError):
        await in_thread(call)
    assert len(drain(rx)) == (2 + uses if "sender" in how else 2 - uses)


async def until_a_sender_waits(tx):
    while not tx.statistics().tasks_waiting_send:
        await trio.sleep(0.001)


@pytest.mark.parametrize("own_end", [False, True])
async def test_a_blocked_thread_wakes_when_an_end_closes(own_end):
    tx, rx = filled([0])
    thread_tx = tx.clone_for_thread()
    with ThreadPoolExecutor() as threads:
        future = threads.submit(thread_tx.send, 1)
        await until_a_sender_waits(tx)
        (thread_tx if own_end else rx).close()
        error = await in_thread(future.exception)
    assert isinstance(error, trio.ClosedResourceError if own_end else trio.BrokenResourceError)


async def test_a_thread_that_trio_started_is_cancelled_with_its_task():
    _tx, rx = cf.open_chain(0)
    with trio.move_on_after(0.01) as scope:
        await in_thread(rx.clone_for_thread().receive)
    assert scope.cancelled_caught


def test_a_blocked_thread_wakes_when_the_run_ends():
    async def main():
        tx, _rx = filled([0])
        future = threads.submit(tx.clone_for_thread().send, 1)
        await until_a_sender_waits(tx)
        lent = cf.open_chain(9)[0].clone_for_thread()
        await in_thread(lent.send, 1)
        return future, lent, cf.open_chain(9)[0].clone_for_thread()

    with ThreadPoolExecutor() as threads:
        future, lent, unused = trio.run(main)
        assert isinstance(future.exception(), trio.BrokenResourceError)
        for call in (lambda: lent.send(2), lambda: unused.send(1), lent.statistics):
            with pytest.raises(trio.BrokenResourceError, match="has ended"):
                threads.submit(call).result()
        for call in (lambda: lent.send_nowait(2), lent.clone):  # in the thread that ran trio
            with pytest.raises(trio.BrokenResourceError, match="has ended"):
                call()
        threads.submit(lent.close).result()


def test_a_call_that_comes_after_the_run_moves_no_item():
    async def main():
        tx, rx = filled([1, 2], capacity=9)
        return rx, partial(tx.clone_for_thread().send, 3), rx.clone_for_thread().receive

    rx, *calls = trio.run(main)
    with ThreadPoolExecutor() as threads:
        for call in calls:
            assert isinstance(threads.submit(call).exception(), trio.BrokenResourceError)
    assert rx.statistics().delivered == 0 and drain(rx) == [1, 2]


@contextlib.contextmanager
def racing(call):
    """Give a thread's call time to run before each deque operation in this one.

    The windows are too short for a real race to show them. A call that has to go through trio's
    thread ends only after the block.
    """

    def race(frame, event, builtin):
        if event == "c_call" and type(getattr(builtin, "__self__", None)) is deque:
            futures.append(thread.submit(call))
            was_prompt.append(bool(wait(futures[-1:], 0.3).done))

    futures, was_prompt, thread = [], [], ThreadPoolExecutor(1)
    sys.setprofile(race)
    try:
        yield futures, was_prompt
    finally:
        sys.setprofile(None)
        thread.shutdown(wait=False)


async def test_a_bulk_receive_neither_stops_a_sending_thread_nor_loses_its_items():
    tx, rx = cf.open_chain(99, yield_every=99)
    thread_tx, numbers = tx.clone_for_thread(), itertools.count(3)
    await in_thread(thread_tx.send_many, [0, 1, 2])
    with racing(lambda: thread_tx.send_nowait(next(numbers))) as (futures, was_prompt):
        items = await rx.receive_many(99)
    await in_thread(wait, futures)
    assert was_prompt[0] and items + drain(rx) == list(range(3 + len(futures)))


async def test_a_bulk_receive_and_a_receiving_thread_share_no_item():
    _tx, rx = filled(range(9))
    thread_rx = rx.clone_for_thread()
    assert await in_thread(thread_rx.receive) == 0
    with racing(thread_rx.receive_nowait) as (futures, _):
        items = await rx.receive_many(99)
    await in_thread(wait, futures)
    items += [each.result() for each in futures if each.exception() is None]
    assert futures and sorted(items) == list(range(1, 9))


async def run_here(fn, scope):
    with scope:
        await in_thread(fn)


async def run_abandonably(fn, scope):
    with scope:
        await in_thread(fn, abandon_on_cancel=True)


async def run_in_another_run(fn, scope):
    async def other_run():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(in_thread, fn)
            cancel.append((trio.lowlevel.current_trio_token(), nursery.cancel_scope))

    cancel = []
    scope.cancel = lambda: cancel_from_afar(*cancel[0])
    await in_thread(trio.run, other_run)


def cancel_from_afar(token, scope):
    done = threading.Event()
    token.run_sync_soon(lambda: (scope.cancel(), done.set()))
    done.wait(30)


@contextlib.asynccontextmanager
async def cancellable_thread(how, fn):
    """Yield a function that cancels the thread's task. The thread must end with that."""
    endings, ended = [], threading.Event()

    def work():
        try:
            fn()
        except BaseException as error:
            endings.append(type(error))
            raise
        finally:
            ended.set()

    scope = SimpleNamespace() if how is run_in_another_run else trio.CancelScope()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(how, work, scope)
        yield lambda: scope.cancel()
        await in_thread(ended.wait, 30)
    assert endings == [trio.Cancelled]


hosts = pytest.mark.parametrize("how", [run_here, run_abandonably, run_in_another_run])


@hosts
async def test_a_thread_that_never_has_to_wait_is_cancelled(how):
    tx, rx = cf.open_chain(math.inf)
    thread_tx = tx.clone_for_thread()
    async with cancellable_thread(how, lambda: thread_tx.send_many(range(10**7))) as cancel:
        for _ in range(100):
            await rx.receive()
        cancel()


@hosts
async def test_a_cancelled_thread_takes_no_item(how):
    tx, rx = filled([0], 5)
    thread_rx, taken = rx.clone_for_thread(), []
    async with cancellable_thread(how, lambda: taken.extend(thread_rx)) as cancel:
        await trio.sleep(0.05)
        await tx.send(1)
        while len(taken) < 2:
            await trio.sleep(0.01)
        cancel()
        tx.send_nowait(2)
    assert taken == [0, 1] and rx.receive_nowait() == 2


@hosts
async def test_a_thread_that_waits_to_send_is_cancelled(how):
    tx, rx = cf.open_chain(0)
    thread_tx = tx.clone_for_thread()
    async with cancellable_thread(how, lambda: thread_tx.send(1)) as cancel:
        while not rx.statistics().tasks_waiting_send:
            await trio.sleep(0.01)
        cancel()
    assert drain(rx) == []


async def test_a_thread_that_may_be_abandoned_times_out_and_sees_the_end():
    tx, rx = cf.open_chain(1)
    thread_rx = rx.clone_for_thread()
    with pytest.raises(trio.TooSlowError):
        await in_thread(lambda: thread_rx.receive(timeout=0.05), abandon_on_cancel=True)
    trio.lowlevel.current_trio_token().run_sync_soon(tx.close)
    assert await in_thread(list, thread_rx, abandon_on_cancel=True) == []


def test_a_thread_of_one_run_outlives_the_run_that_owns_its_chain():
    async def make():
        return cf.open_chain(1)[1].clone_for_thread()

    with pytest.raises(trio.BrokenResourceError, match="has ended"):
        trio.run(in_thread, trio.run(make).receive)
