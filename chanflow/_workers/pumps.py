"""Sending the items of an iterable that blocks, from a thread."""

import math
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import trio

from .._base.iterating import close, close_unread
from .._base.kinds import is_async
from .._base.nothing import NOTHING, do_nothing
from .._base.supervisor import Supervisor
from .._base.threads import in_thread
from .._chain.send import SendChain
from .generators import pour
from .offload.base import Offload
from .offload.thread import InThread

type Pack = Callable[[Any], Any]

_PATIENCE = 1.0  # real seconds


class Pump:
    """Sends an iterable's items and closes it, all in the thread that calls `run`."""

    def __init__(
        self,
        iterable: Iterable[Any],
        tx: SendChain[Any],
        on_first: Callable[[], None] = do_nothing,
        pack: Pack | None = None,
    ) -> None:
        self._on_first = on_first
        self._pack = pack
        self.unsent: list[Any] = []
        self.tx = tx.clone_for_thread()
        self.most = math.inf
        self.count = 0
        self.in_read = False
        self.closing_errors: list[Exception] = []
        self._iterable = iterable

    def run(self) -> None:
        send, pack = self.tx.send, self._pack
        self.in_read = True
        iterator = iter(self._iterable)
        try:
            while self.count < self.most and (item := next(iterator, NOTHING)) is not NOTHING:
                self.in_read = False
                if not self.count:
                    self._on_first()
                self.count += 1
                try:
                    send(item if pack is None else pack(item))
                except BaseException:
                    self.unsent.append(item)
                    raise
                self.in_read = True
        finally:
            self.in_read = False
            close(iterator, self.closing_errors.append)


async def pour_into(
    tx: SendChain[Any],
    results: Any,
    thread: Offload | None,
    supervisor: Supervisor,
    on_first: Callable[[], None],
    pack: Pack | None,
) -> None:
    """Read a call's generator where the call ran. ``on_first`` is called in trio's thread."""
    if not isinstance(thread, InThread) or is_async(results):
        put = tx.send if pack is None else lambda result: tx.send(pack(result))
        return await pour(results, put, supervisor, on_first)
    pump = Pump(
        results, tx, partial(trio.lowlevel.current_trio_token().run_sync_soon, on_first), pack
    )
    try:
        await trio.lowlevel.checkpoint_if_cancelled()
        await thread.call(pump.run)
    finally:
        pump.tx.close()
        for error in pump.closing_errors:
            supervisor.fail(error)


class DetachablePump(Pump):
    """For a source, which may be silent for ever. Its errors fail the chain."""

    def __init__(self, iterable: Iterable[Any], tx: SendChain[Any]) -> None:
        super().__init__(iterable, tx)
        self._taken = threading.Lock()  # by whichever side is to close the iterable
        self._done = threading.Event()

    async def start(self) -> None:
        await in_thread(self._work, abandon=True)

    def _work(self) -> None:
        if self._taken.acquire(blocking=False):
            with suppress(BaseException), self.tx:
                self.run()
            self._done.set()

    async def finish(self, supervisor: Supervisor) -> None:
        """Wait for the thread, but not long for a read. If left, it closes the iterable later."""
        self.most = 0
        if self._taken.acquire(blocking=False):
            return await close_unread(self._iterable, supervisor)
        with trio.CancelScope(shield=True):
            while not self._done.is_set():
                count = self.count
                await in_thread(self._done.wait, _PATIENCE)
                if self.in_read and self.count == count:
                    break
        for error in self.closing_errors:
            supervisor.fail(error)
