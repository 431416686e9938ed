"""Running a chunk on an executor that the user brings."""

import time
from concurrent.futures import BrokenExecutor, Executor
from contextlib import suppress
from typing import Any

import trio

from ..._base.cancelling import is_cancelled
from ..._base.mistakes import mark_as_program_error
from ..._base.threads import in_thread
from ..._remote.packing import pickled_size
from ..._remote.shipments import run_chunk, withdraw
from .base import Offload, wait_for_thread
from .chunks import Chunk

_POLL_SECONDS = 0.05


class OnExecutor(Offload):
    def __init__(self, executor: Executor) -> None:
        self._executor = executor

    async def run(self, chunk: Chunk) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()
        items, future = list(chunk.unstarted), None
        try:
            future = self._executor.submit(run_chunk, chunk, chunk.fn)
            await wait_for_thread(
                future.add_done_callback, lambda: (chunk.take_back(), future.cancel())
            )
            if is_cancelled():
                await self._wait_for_dask(chunk)
                await trio.lowlevel.checkpoint()
            if (reply := future.result()) is not None:
                chunk.accept(*reply)
                chunk.item_bytes = pickled_size(items[-1])
        except Exception as error:
            is_shut_down = future is None and type(error) is RuntimeError
            if is_shut_down or isinstance(error, BrokenExecutor):  # no later item could succeed
                mark_as_program_error(error)
                chunk.error = error
            # It lost the whole chunk. Which item is to blame shows only when it is sent
            # alone, so a larger chunk reports no outcome and is sent again.
            elif len(items) == 1:
                chunk.error = error

    async def _wait_for_dask(self, chunk: Chunk) -> None:
        """Its futures agree to be cancelled even while they run. Only its workers know."""
        if type(self._executor).__module__.startswith("distributed.") and chunk.ticket:
            with trio.CancelScope(shield=True):
                await in_thread(_withdraw_from_workers, self._executor, chunk.ticket)


def _withdraw_from_workers(executor: Any, ticket: bytes) -> None:
    with suppress(Exception):  # a cluster that has gone runs nothing that we could wait for
        while any(executor._client.run(withdraw, ticket, on_error="ignore").values()):
            time.sleep(_POLL_SECONDS)
