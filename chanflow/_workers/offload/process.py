"""A worker's own process: starting it, replacing it, and the resource that it holds.

A cancelled `run` leaves its call running. What comes next decides how that ends: `give_up`,
the resource's exit, or `aclose`.
"""

import math
import multiprocessing
from collections.abc import Callable
from concurrent.futures.process import BrokenProcessPool
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any

import trio
from trio.lowlevel import checkpoint_if_cancelled, enable_ki_protection

from ..._base.cancelling import is_cancelled
from ..._remote.calls import SHIPPED_BYTES
from ..._remote.child import OwnResource, Verb
from ..._remote.errors import PackedError
from ..._remote.journal import JOURNAL_BYTES, Journal
from ..._remote.packing import Packed, pack, size_of
from ..resources import Resource
from .base import Offload, WorkerFailed
from .children import Child
from .chunks import Chunk

_ABOUT_MAIN = (
    "it imports your main module, which must be a file that keeps its work under "
    '`if __name__ == "__main__":`'
)
_MOST_STARTS = 3
_INTERRUPT_SECONDS = 1  # for an interrupted call to unwind
_EXIT_SECONDS = 5  # for a child to flush its files, or to leave its resource when cancelled


class InProcess(Offload, AbstractAsyncContextManager[OwnResource]):
    """As a context manager, it stands for the resources of its processes."""

    def __init__(self, timeout: float | None) -> None:
        self._timeout = timeout or math.inf
        self._factory: Resource[Any] | None = None
        self._journal: Journal | None = None
        self._child: Child | None = None
        self._has_resource = False  # the child has been asked to enter one
        self._has_worked = False  # it has been given an item

    async def make_resource(self, factory: Resource[Any]) -> AbstractAsyncContextManager[Any]:
        self._factory = factory
        return self

    async def __aenter__(self) -> OwnResource:
        return OwnResource()

    @property
    def is_prepared(self) -> bool:  # type: ignore[override]
        return self._child is not None and not self._child.gone.is_set()

    @enable_ki_protection
    async def prepare(self, fn: Callable[[Any], Any]) -> None:
        if self._child is not None:
            is_a_loss = self._has_resource  # nobody else would hear that it was never left
            death = await self._bury("between calls, with its resource open")
            if is_a_loss:
                raise death
        for _ in range(_MOST_STARTS):  # no item is to blame for a death before it has been sent
            child = await self._launch()
            if await child.answer() is None:
                death = await self._bury("while starting")
                if child.exit_code is not None and child.exit_code >= 0:
                    raise WorkerFailed(BrokenProcessPool(f"{death}; {_ABOUT_MAIN}"))
            elif await self._set_up(child, fn):
                return
            else:
                death = await self._bury("while setting up")
        raise WorkerFailed(BrokenProcessPool(f"{death}, {_MOST_STARTS} times in a row"))

    async def _launch(self) -> Child:
        try:
            if self._journal is None:
                memory = multiprocessing.get_context("spawn").RawArray("B", JOURNAL_BYTES)
                self._journal = Journal(memory)
            child = Child(self._journal)
            await child.launch()
        except Exception as error:
            raise WorkerFailed(error) from None
        self._child = child
        return child

    async def _set_up(self, child: Child, fn: Callable[[Any], Any]) -> bool:
        """Say whether it has lived through that."""
        if self._factory is not None:
            self._has_resource = True
            if not await _hand_over(child, "enter", self._factory, "the resource"):
                return False
        return await _hand_over(child, "load", fn, "the function")

    @enable_ki_protection
    async def run(self, chunk: Chunk) -> None:
        child, journal = self._child, self._journal
        assert child is not None and journal is not None
        await checkpoint_if_cancelled()
        items = _pack_items(chunk)
        journal.clear()
        self._has_worked = True
        try:
            answer = await child.ask("run", items)
        except BaseException:
            journal.stop()
            raise
        outcomes = journal.read(iter(child.sent_by_pipe))
        child.sent_by_pipe.clear()
        if answer is not None and answer.error is not None:
            outcomes.append(answer.error)
        chunk.accept(outcomes, 0.0 if answer is None else answer.seconds)
        chunk.cpu_seconds = None if answer is None else answer.cpu_seconds
        if answer is None and chunk.error is None and len(outcomes) < len(items):
            chunk.error = await self._bury("in this call")

    @enable_ki_protection
    async def give_up(self, error: BaseException) -> None:
        try:
            await self._leave(error)
        except Exception as failure:
            raise WorkerFailed(failure) from None
        finally:
            await self.aclose()

    @enable_ki_protection
    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        child = self._child
        if error is None and child is not None and child.request and self._has_worked:
            try:  # the work has gone well, so a call that can finish mustn't be cut in half
                with trio.move_on_after(self._timeout):
                    await child.answer()
            except BaseException as interruption:
                await self._leave(interruption)
                raise
        await self._leave(error)

    async def _leave(self, error: BaseException | None) -> None:
        child = self._child
        if child is None or not self._has_resource:
            return
        if child.request:
            with child.killed_after(_INTERRUPT_SECONDS):
                child.interrupt()
                await child.answer()
        answer = None
        if not child.request:
            with child.killed_after(_EXIT_SECONDS) if is_cancelled() else nullcontext():
                answer = await child.ask("leave", None if error is None else PackedError.of(error))
        if answer is None and error is None and self._has_worked:
            raise await self._bury("before it had left its resource")
        if answer is not None and answer.error is not None:
            raise answer.error.unpack()

    async def _bury(self, when: str) -> BrokenProcessPool:
        child = self._child
        assert child is not None
        await self.aclose()
        return BrokenProcessPool(f"the worker process died {when} (exit code {child.exit_code})")

    @enable_ki_protection
    async def aclose(self) -> None:
        child, self._child = self._child, None
        self._has_resource = self._has_worked = False
        self._journal = None  # a traceback may keep this object, but not its shared memory
        if child is not None:
            await child.aclose(_EXIT_SECONDS if child.request in (None, "leave") else 0)


async def _hand_over(child: Child, verb: Verb, value: object, what: str) -> bool:
    try:
        packed = pack(value, what)
    except Exception as error:
        raise WorkerFailed(error) from None
    answer = await child.ask(verb, packed)
    if answer is not None and answer.error is not None:
        raise WorkerFailed(answer.error.unpack())
    return answer is not None


def _pack_items(chunk: Chunk) -> list[Packed]:
    """As many as are worth sending. One that can't be pickled travels as its error."""
    items: list[Packed] = []
    size = 0
    for item in chunk.unstarted:
        try:
            items.append(pack(item, "an item"))
        except Exception as error:
            items.append(PackedError.of(error))
            break
        if (size := size + size_of(items[-1])) >= SHIPPED_BYTES:
            break
    chunk.item_bytes = size // len(items)
    return items
