"""Running a chunk in a thread, or on an executor that the user brings."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import suppress
from typing import Any

import trio
from trio.lowlevel import Abort, RaiseCancelT, enable_ki_protection

from .._base.turns import is_cancelled
from .chunks import Chunk, run_chunk


class Offload(ABC):
    """Where one worker's calls run."""

    async def prepare(self) -> None:  # noqa: B027
        """Do the slow start-up that a timeout or a rate should not count."""

    @abstractmethod
    async def run(self, chunk: Chunk) -> None: ...

    async def aclose(self) -> None:  # noqa: B027
        pass


def own_limiter() -> trio.CapacityLimiter:
    """Our threads are bounded by their workers, and shouldn't compete for trio's 40."""
    return trio.CapacityLimiter(math.inf)


class InThread(Offload):
    def __init__(self) -> None:
        self._limiter = own_limiter()

    async def run(self, chunk: Chunk) -> None:
        check_cancelled = trio.from_thread.check_cancelled
        await trio.to_thread.run_sync(chunk.run, check_cancelled, limiter=self._limiter)
        if isinstance(chunk.error, trio.Cancelled):
            raise chunk.error


class OnExecutor(Offload):
    def __init__(self, executor: Executor) -> None:
        self._executor = executor

    async def run(self, chunk: Chunk) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()
        size = len(chunk)
        try:
            future = self._executor.submit(run_chunk, chunk)

            def on_cancel() -> None:
                # Dask lets a running call be "cancelled", and then we couldn't wait for it.
                if not chunk.shipped:
                    chunk.take_back()
                    future.cancel()

            await wait_for_future(future, on_cancel)
            if is_cancelled():
                await trio.lowlevel.checkpoint()
            if (reply := future.result()) is not None:
                chunk.accept(*reply)
        except Exception as error:
            # The executor lost the whole chunk. Which item is to blame shows only when it
            # is sent alone, so a larger chunk reports no outcome and is sent again.
            if size == 1:
                chunk.error = error


@enable_ki_protection
async def wait_for_future(future: Future[Any], on_cancel: Callable[[], None]) -> None:
    """Wait until ``future`` is done, even if cancelled. ``on_cancel`` may hurry it along."""
    task = trio.lowlevel.current_task()
    token = trio.lowlevel.current_trio_token()

    def on_done(_future: Future[Any]) -> None:
        with suppress(trio.RunFinishedError):
            token.run_sync_soon(trio.lowlevel.reschedule, task)

    def abort(_raise_cancel: RaiseCancelT) -> Abort:
        on_cancel()
        return Abort.FAILED

    future.add_done_callback(on_done)
    await trio.lowlevel.wait_task_rescheduled(abort)
