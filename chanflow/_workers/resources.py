"""Each worker's resource, and how it exits: cleanly, or with the error that ended the work."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, suppress
from typing import Any, cast

import trio
from trio.lowlevel import checkpoint_if_cancelled

from .._base.calling import call_and_await, call_interruptibly
from .._base.cancelling import is_cancellation, is_cancelled
from .._base.checks import check_type
from .._base.contexts import exit_context
from .._base.raising import leaves, raise_as_is, raise_first
from .._base.supervisor import Supervisor

type Resource[R] = Callable[[], AbstractAsyncContextManager[R] | AbstractContextManager[R]]
type Maker = Callable[[Resource[Any]], Awaitable[AbstractAsyncContextManager[Any]]]


async def make_on_loop(factory: Resource[Any]) -> AbstractAsyncContextManager[Any]:
    manager: Any = call_interruptibly(factory)
    expected = "an async context manager"
    remedy = 'a plain one needs a stage with run_in="thread" or run_in="process"'
    check_type("what resource makes", manager, AbstractAsyncContextManager, expected, remedy)
    return cast(AbstractAsyncContextManager[Any], manager)


class Resources:
    """The resources of one pool.

    A worker that is interrupted keeps its resource open until `succeed` or `fail` says why:
    a failure may yet turn out to lie past a ``take``, and then the work has gone well.
    """

    def __init__(self, factory: Resource[Any], supervisor: Supervisor) -> None:
        self._factory = factory
        self._supervisor = supervisor
        self._decided = trio.Event()
        self._went_well = False
        self._error: BaseException | None = None
        self._interrupted = False
        self._working: set[trio.CancelScope] = set()

    def succeed(self) -> None:
        self._went_well |= not self._decided.is_set()
        self._decided.set()

    def fail(self, error: BaseException | None) -> None:
        """This overrules `succeed`. With no error, a resource exits with its cancellation."""
        self._went_well = False
        if error is not None:
            self._error = error
        self._decided.set()

    def interrupt(self) -> None:
        """Cancel the workers, but not the tasks that their resources may need in order to exit."""
        self._interrupted = True
        for scope in self._working:
            scope.cancel()

    async def hold(self, make: Maker, work: Callable[[Any], Awaitable[None]]) -> None:
        """Await ``work(resource)`` inside a new resource, which can't swallow its exception."""
        with trio.CancelScope() as outside:
            manager = await make(self._factory)
            resource = await call_and_await(manager.__aenter__)
            self._supervisor.shield(outside)
            try:
                interruption, by_us = await self._work(work, resource)
                if by_us:
                    with suppress(trio.Cancelled):
                        await self._decided.wait()
                error = None if by_us and self._went_well else interruption
                await _exit(manager, error if self._error is None else self._error)
            finally:
                self._supervisor.unshield(outside)
        if interruption is not None:
            if is_cancellation(interruption) and not is_cancelled():
                raise RuntimeError("a resource's own cancel scope has cancelled its worker")
            raise_as_is(interruption)

    async def _work(
        self, work: Callable[[Any], Awaitable[None]], resource: object
    ) -> tuple[BaseException | None, bool]:
        """Return what ended the work early, and whether that was `interrupt`."""
        with trio.CancelScope() as scope:
            self._working.add(scope)
            if self._interrupted:
                scope.cancel()
            try:
                await work(resource)
                await checkpoint_if_cancelled()
            except BaseException as error:
                return error, scope.cancel_called and is_cancellation(error)
            finally:
                self._working.remove(scope)
        return None, False


async def _exit(manager: AbstractAsyncContextManager[Any], error: BaseException | None) -> None:
    """Raise only the resource's own errors. One that holds a nursery wraps what it was given."""
    try:
        await exit_context(manager, error)
    except BaseException as raised:
        given = set() if error is None else set(map(id, leaves(error)))
        members = list(leaves(raised))
        own = [each for each in members if id(each) not in given and not is_cancellation(each)]
        if len(own) == len(members):
            raise
        if own:
            raise_first(own)
