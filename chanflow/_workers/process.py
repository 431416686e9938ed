"""Running a chunk in a child process.

Each worker has a one-process `ProcessPoolExecutor`, so killing one call harms no other.
"""

import multiprocessing
import os
import pickle
import signal
import struct
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, suppress
from multiprocessing.context import SpawnContext, SpawnProcess
from typing import Any

import trio

from .chunks import Chunk, Shipment
from .offload import Offload, own_limiter, wait_for_future

_EXIT_SECONDS = 5  # for an idle child to flush its files, before it is killed
_JOURNAL_BYTES = 1 << 20
_LENGTH = struct.Struct("I")


class _Journal:
    """The current chunk's results, in shared memory, where they outlive a child that dies.

    So a death fails only the item that was running, and none has to run twice. Records are
    length-prefixed; a record's length is written last, and a length of 0 is the end.
    """

    def __init__(self, memory: Any) -> None:
        self._view = memoryview(memory).cast("B")
        self._end = 0

    def clear(self) -> None:
        self._end = 0
        _LENGTH.pack_into(self._view, 0, 0)

    def append(self, record: bytes) -> bool:
        start = self._end + _LENGTH.size
        end = start + len(record)
        if end + _LENGTH.size > _JOURNAL_BYTES:
            return False
        self._view[start:end] = record
        _LENGTH.pack_into(self._view, end, 0)
        _LENGTH.pack_into(self._view, self._end, len(record))
        self._end = end
        return True

    def read(self) -> list[bytes]:
        records, at = [], 0
        while length := _LENGTH.unpack_from(self._view, at)[0]:
            at += _LENGTH.size + length
            records.append(bytes(self._view[at - length : at]))
        return records


_child_memory: Any = None


def _start_child(memory: Any, packed_fn: bytes) -> None:
    global _child_memory
    _child_memory = memory
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C means
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with suppress(Exception):  # imports its module now; the first call reports any error
        pickle.loads(packed_fn)


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _run_in_child(shipment: Shipment) -> tuple[list[bytes], float]:
    return shipment.run(_Journal(_child_memory).append)


def _launch(executor: ProcessPoolExecutor) -> Future[bool]:
    """Start the child, shielded from Ctrl-C until it can ignore it: it inherits our mask."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        return executor.submit(bool)


class _RecordingContext(SpawnContext):
    """Keeps hold of the process that the executor starts, which it has no way to kill."""

    child: SpawnProcess | None = None

    def Process(self, *args: Any, **kwargs: Any) -> SpawnProcess:  # type: ignore[override]
        self.child = SpawnProcess(*args, **kwargs)
        return self.child


class InProcess(Offload):
    def __init__(self, fn: Callable[..., Any]) -> None:
        self._packed_fn = pickle.dumps(fn)
        self._context = _RecordingContext()
        self._memory = self._context.RawArray("B", _JOURNAL_BYTES)
        self._journal = _Journal(self._memory)
        self._executor: ProcessPoolExecutor | None = None
        self._limiter = own_limiter()

    async def prepare(self) -> None:
        if self._executor is not None and self._child.is_alive():
            return
        await self.aclose()
        self._executor = executor = ProcessPoolExecutor(
            1, self._context, _start_child, (self._memory, self._packed_fn)
        )
        try:
            started = await trio.to_thread.run_sync(_launch, executor, limiter=self._limiter)
            await self._result(started)
        except BrokenProcessPool as error:
            raise BrokenProcessPool(
                f"the worker process died while starting (exit code {await self._reap()}); it "
                'imports your main module, so keep that under `if __name__ == "__main__":`'
            ) from error

    async def run(self, chunk: Chunk) -> None:
        assert self._executor is not None
        await trio.lowlevel.checkpoint_if_cancelled()
        chunk.serializer = "pickle"
        size = len(chunk)
        self._journal.clear()
        try:
            future = self._executor.submit(_run_in_child, chunk)  # type: ignore[arg-type]
            chunk.accept(*await self._result(future))
        except BrokenProcessPool:
            exit_code = await self._reap()
            chunk.accept(self._journal.read(), 0.0)
            if chunk.error is None and len(chunk.results) < size:
                chunk.error = BrokenProcessPool(f"the worker process died (exit code {exit_code})")

    @property
    def _child(self) -> SpawnProcess:
        assert self._context.child is not None
        return self._context.child

    async def _result(self, future: Future[Any]) -> Any:
        killed = False

        def kill() -> None:
            nonlocal killed
            killed = True
            self._child.kill()

        await wait_for_future(future, kill)
        if killed:
            await self.aclose()
            await trio.lowlevel.checkpoint()
        return future.result()

    async def _reap(self) -> int | None:
        await self.aclose()
        return self._child.exitcode

    async def aclose(self) -> None:
        executor, self._executor = self._executor, None
        if executor is not None:
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(self._shut_down, executor, limiter=self._limiter)

    def _shut_down(self, executor: ProcessPoolExecutor) -> None:
        child = self._context.child
        killer = threading.Timer(_EXIT_SECONDS, child.kill if child else bool)
        killer.start()
        executor.shutdown()
        killer.cancel()
        killer.join()
