"""What a worker asks of the place where its calls run."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

import trio
from outcome import Value
from trio.lowlevel import Abort, RaiseCancelT, enable_ki_protection

from ..resources import Resource, make_on_loop
from .chunks import Chunk

type StartHelper = Callable[[Callable[[], Awaitable[None]]], None]


class WorkerFailed(BaseException):
    """Carries an error that belongs to no item past ``retry`` and ``on_error``."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


class Offload(ABC):
    """Where one worker's calls run."""

    is_prepared = True

    async def make_resource(self, factory: Resource[Any]) -> AbstractAsyncContextManager[Any]:
        return await make_on_loop(factory)

    async def prepare(self, fn: Callable[[Any], Any]) -> None:  # noqa: B027
        """Do the slow start-up that a timeout or a rate should not count."""

    @abstractmethod
    async def run(self, chunk: Chunk) -> None: ...

    async def give_up(self, error: BaseException) -> None:  # noqa: B027
        """End a call that has timed out."""

    async def aclose(self) -> None:  # noqa: B027
        pass


@enable_ki_protection
async def wait_for_thread(
    begin: Callable[[Callable[[object], None]], object], on_cancel: Callable[[], object]
) -> Any:
    """Call ``begin(report)``, and return what some thread then passes to ``report``.

    It waits even if cancelled. ``on_cancel`` may hurry that thread along.
    """
    task = trio.lowlevel.current_task()
    token = trio.lowlevel.current_trio_token()

    def report(value: object) -> None:
        token.run_sync_soon(trio.lowlevel.reschedule, task, Value(value))

    def abort(_raise_cancel: RaiseCancelT) -> Abort:
        on_cancel()
        return Abort.FAILED

    begin(report)
    return await trio.lowlevel.wait_task_rescheduled(abort)
