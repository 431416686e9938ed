"""The tasks behind one ``async with`` block, and the one exception that leaves it.

We cancel our own tasks when they are no longer needed. That must not cut short a generator's
``finally`` or a resource's exit, but a cancellation from outside the block still must.
"""

from collections.abc import Awaitable, Callable, Generator
from contextlib import AbstractAsyncContextManager, contextmanager
from types import TracebackType
from typing import Self

import trio
from trio.lowlevel import enable_ki_protection

from .calling import call_and_await
from .cancelling import is_cancellation, is_cancelled
from .raising import leaves, raise_as_is, raise_first, set_context


class Supervisor:
    """Its block ends once the body has left, and every task from `start` has ended.

    A subclass that will start no task may skip ``__aenter__``, and so have no nursery.
    """

    nursery: trio.Nursery
    spent_iterator: object = None  # see `iterate`

    def __init__(self) -> None:
        self._errors: list[BaseException] = []
        self._manager: AbstractAsyncContextManager[trio.Nursery] | None = None
        self._unfinished = 1  # counting the body
        self._shields: set[trio.CancelScope] | None = None  # None unless it can shield

    def start(self, work: Callable[[], Awaitable[None]], name: str) -> None:
        self._unfinished += 1
        self.nursery.start_soon(self._run, work, name=name)

    def start_helper(self, work: Callable[[], Awaitable[object]], *, name: str) -> None:
        """Start a task that is cancelled when the block ends, and whose error ends the block."""
        self.nursery.start_soon(self._help, work, name=name)

    @contextmanager
    def holding_open(self) -> Generator[None]:
        """For a helper's work that the end of the block must wait for, and not cancel."""
        self._unfinished += 1
        try:
            yield
        finally:
            self._task_ended.unpark_all()
            self._one_done()

    @property
    def has_nursery(self) -> bool:
        return self._manager is not None

    @property
    def is_idle(self) -> bool:
        """Whether only the body is left."""
        return self._unfinished <= 1

    async def until(self, condition: Callable[[], bool]) -> None:
        """Wait for something that only the end of a task can bring about."""
        while not condition():
            await self._task_ended.park()

    def fail(self, error: BaseException) -> None:
        """Have ``error`` raised however the block ends, like one from a ``finally``."""
        self._errors.append(error)

    def withdraw(self, error: BaseException) -> None:
        """Undo `fail`, since ``error`` is being raised in the block."""
        self._errors = [each for each in self._errors if each is not error]

    def shield(self, scope: trio.CancelScope) -> None:
        """Keep our own cancellation out of ``scope``, but not one from outside."""
        if self._shields is not None:
            scope.shield = True
            self._shields.add(scope)

    def unshield(self, scope: trio.CancelScope) -> None:
        scope.shield = False
        if self._shields is not None:
            self._shields.discard(scope)

    def on_leaving(self, error: BaseException | None) -> None:
        """The body has ended, with this exception."""

    def on_helper_failed(self, error: BaseException) -> None:
        """End the work. An `Exception` is raised only if this passes it to `fail`."""

    def on_interrupted(self) -> None:
        """Called from inside the cancellation, before `on_cancelled`. It may only set flags."""

    def on_cancelled(self) -> None:
        """Every task is being cancelled: from outside, by Ctrl-C, or because all is done."""

    @enable_ki_protection
    async def __aenter__(self) -> Self:
        self._manager = trio.open_nursery()
        self.nursery = await self._manager.__aenter__()
        self._shields = set()
        self._task_ended = trio.lowlevel.ParkingLot()
        self.nursery.start_soon(self._watch, name="chanflow supervisor")
        return self

    @enable_ki_protection
    async def __aexit__(
        self,
        exc_type: type[BaseException] | None,
        exc_value: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.on_leaving(exc_value)
        escaped: list[BaseException] = []
        if self._manager is not None:
            self._one_done()
            try:
                # The body's exception is kept from the nursery, which would rush clean-up.
                await self._manager.__aexit__(None, None, None)
            except BaseException as error:
                escaped += leaves(error)
            await self.wind_up(went_well=exc_value is None and not (escaped or self._errors))
        self.conclude(exc_value, escaped)

    async def wind_up(self, *, went_well: bool) -> None:
        """Called if there were tasks, once all have ended. Errors go to `fail`."""

    def conclude(self, from_body: BaseException | None, from_tasks: list[BaseException]) -> None:
        """Raise what takes the place of ``from_body``, if anything does."""
        errors = [error for error in from_tasks if not isinstance(error, trio.Cancelled)]
        errors += [error for error in self._errors if error is not from_body]
        if isinstance(from_body, KeyboardInterrupt | SystemExit):
            errors.insert(0, from_body)
        if errors:
            errors = list({id(error): error for error in errors}.values())
            errors.sort(key=lambda error: isinstance(error, Exception))  # Ctrl-C goes first
            if not isinstance(from_body, trio.Cancelled | None) and from_body is not errors[0]:
                set_context(errors[0], from_body)
            raise_first(errors)
        if from_body is None and from_tasks:
            raise_as_is(from_tasks[0])
        if isinstance(from_body, trio.Cancelled) and not is_cancelled():
            raise RuntimeError("user code raised trio.Cancelled, with no cause") from from_body

    @enable_ki_protection
    async def _run(self, work: Callable[[], Awaitable[None]]) -> None:
        await work()
        self._task_ended.unpark_all()
        self._one_done()

    @enable_ki_protection
    async def _help(self, work: Callable[[], Awaitable[object]]) -> None:
        try:
            await call_and_await(work)
        except BaseException as error:
            if not is_cancellation(error):
                self.on_helper_failed(error)
            if not isinstance(error, Exception):
                raise

    def _one_done(self) -> None:
        self._unfinished -= 1
        if not self._unfinished:
            self.nursery.cancel_scope.cancel()

    @enable_ki_protection
    async def _watch(self) -> None:
        def abort(_raise_cancel: object) -> trio.lowlevel.Abort:
            self.on_interrupted()
            return trio.lowlevel.Abort.SUCCEEDED

        try:
            await trio.lowlevel.wait_task_rescheduled(abort)
        finally:
            shields, self._shields = self._shields, None
            for scope in shields or ():
                scope.shield = False
            self.on_cancelled()
