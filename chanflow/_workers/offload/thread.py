"""A worker's own thread."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from contextvars import Context, copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any

import outcome
import trio
from trio.lowlevel import enable_ki_protection

from ..._base.checks import check_type
from ..._base.threads import in_thread
from ..resources import Resource
from .base import Offload, StartHelper, wait_for_thread
from .chunks import Chunk

# How to report, and the call.
type _Request = tuple[Callable[[object], None], Callable[[], object]]


class InThread(Offload):
    """The thread is one long `trio.to_thread.run_sync`, so calls can use `trio.from_thread`.

    The task that waits for it, its *host*, is cancelled but shielded. The shield comes down
    for a call whose worker is cancelled, and goes up again for the resource's exit.
    """

    def __init__(self, start_helper: StartHelper) -> None:
        self._start_helper = start_helper
        self._requests: SimpleQueue[_Request | None] = SimpleQueue()
        self._context: Context | None = None
        self._shield = trio.CancelScope()
        self._hosted: trio.Event | None = None  # set once the thread has ended

    @enable_ki_protection
    async def call[T](
        self, fn: Callable[..., T], *args: object, on_cancel: Callable[[], object] | None = None
    ) -> T:
        """Call ``fn`` in the thread, and wait for it even if cancelled."""

        def cancel() -> None:
            self._shield.shield = False
            if on_cancel is not None:
                on_cancel()

        if self._hosted is None:
            self._hosted, self._shield = trio.Event(), trio.CancelScope(shield=True)
            self._start_helper(partial(self._host, self._hosted))
        if self._context is None:
            self._context = copy_context()
        call = partial(self._context.run, fn, *args)
        ending: outcome.Outcome[T] = await wait_for_thread(
            lambda report: self._requests.put((report, call)), cancel
        )
        if not self._shield.shield:
            self._shield.shield = True
        return ending.unwrap()

    @enable_ki_protection
    async def _host(self, hosted: trio.Event) -> None:
        with trio.CancelScope() as cancelled, self._shield:
            cancelled.cancel()
            try:
                await in_thread(self._serve)
            except BaseException as error:  # the thread never started
                self._hosted = None
                request = self._requests.get_nowait()
                assert request is not None
                request[0](outcome.Error(error))
        hosted.set()

    def _serve(self) -> None:
        while (request := self._requests.get()) is not None:
            report, call = request
            report(outcome.capture(call))
            del request, call  # or an idle thread would keep its last items alive

    async def make_resource(self, factory: Resource[Any]) -> AbstractAsyncContextManager[Any]:
        manager = await self.call(factory)
        if isinstance(manager, AbstractAsyncContextManager):
            self._context = None  # so that calls see the context variables that it sets
            return manager
        check_type("what resource makes", manager, AbstractContextManager, "a context manager")
        return _HeldInThread(manager, self)

    async def run(self, chunk: Chunk) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()
        await self.call(chunk.run, on_cancel=chunk.take_back)
        if isinstance(chunk.error, trio.Cancelled):
            raise chunk.error
        if chunk.error is None and not chunk.results:
            await trio.lowlevel.checkpoint_if_cancelled()

    async def aclose(self) -> None:
        if self._hosted is not None:
            self._requests.put(None)
            with trio.CancelScope(shield=True):
                await self._hosted.wait()


class _HeldInThread(AbstractAsyncContextManager[Any]):
    def __init__(self, manager: AbstractContextManager[Any], thread: InThread) -> None:
        self._manager = manager
        self._thread = thread

    async def __aenter__(self) -> Any:
        return await self._thread.call(self._manager.__enter__)

    async def __aexit__(self, *exc_info: Any) -> None:
        await self._thread.call(self._manager.__exit__, *exc_info)
