"""Awaiting a call in the chain's trio run from another thread, which may be cancelled.

A thread that `trio.to_thread` started has a *host*, the task that waits for it. A call that runs
in the host is cancelled with it, exactly. But the host may belong to another run, or may be
willing to abandon the thread. Then only the thread can see the cancellation, by asking.
"""

import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

import outcome
import trio
from trio.from_thread import check_cancelled
from trio.lowlevel import Task, TrioToken

from .._base.nothing import NOTHING

type Call = Callable[[], Awaitable[Any]]

_ASK_EVERY = 0.02


class _ThisThread(threading.local):
    may_be_trios = True
    host: Task | None = None


_this_thread = _ThisThread()


def may_be_cancelled() -> bool:
    """Whether this thread's host has ever been cancelled."""
    if _this_thread.may_be_trios:
        try:
            check_cancelled()
        except RuntimeError:
            _this_thread.may_be_trios = False  # raising is slow
        except BaseException:
            return True
    return False


def started_by_trio() -> bool:
    try:
        check_cancelled()
    except RuntimeError:
        return False
    except BaseException:
        pass
    return True


def call_in_host(call: Call, token: TrioToken) -> Any:
    """Return NOTHING, having made no call, if this thread has no host in that run."""
    known = _this_thread.host

    async def call_if_hosted() -> Any:
        nonlocal known
        if trio.lowlevel.current_task() is known and trio.lowlevel.current_trio_token() is token:
            return await call()
        known = trio.lowlevel.current_task()
        return NOTHING

    # With no host to serve it, trio makes a new task for each call. So a host is seen twice.
    with suppress(trio.RunFinishedError):
        for _ in range(2):
            if (result := trio.from_thread.run(call_if_hosted)) is not NOTHING:
                _this_thread.host = known
                return result
    return NOTHING


def call_and_keep_asking(call: Call, token: TrioToken) -> Any:
    """Make the call in a task of its own, and cancel that once the thread's host is cancelled."""
    scope = trio.CancelScope()
    answers = SimpleQueue[outcome.Outcome[Any]]()

    async def work() -> None:
        with scope:
            answers.put(await outcome.acapture(call))

    def start() -> None:
        try:
            trio.lowlevel.spawn_system_task(work)
        except RuntimeError:
            answers.put(outcome.Error(trio.RunFinishedError()))

    check_cancelled()
    token.run_sync_soon(start)
    while True:
        try:
            answer = answers.get(timeout=_ASK_EVERY)
            break
        except Empty:
            if may_be_cancelled():
                with suppress(trio.RunFinishedError):
                    token.run_sync_soon(scope.cancel)
    if isinstance(answer, outcome.Error) and isinstance(answer.error, trio.Cancelled):
        check_cancelled()
        raise trio.RunFinishedError from answer.error
    return answer.unwrap()
