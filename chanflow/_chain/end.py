"""What the two ends of a chain have in common."""

from abc import ABC, abstractmethod
from types import TracebackType
from typing import Any, Self

import trio
from outcome import Error
from trio.lowlevel import enable_ki_protection

from .._base.turns import NO_TURN, Turn, current_turn, require_trio
from .state import Chain
from .waiters import Waiter


class Closeable(ABC):
    """``with``, ``async with`` and ``aclose`` for something that closes without waiting."""

    __slots__ = ()

    @abstractmethod
    def close(self) -> None: ...

    def _leave(self, error: BaseException | None) -> None:
        self.close()

    @enable_ki_protection
    async def aclose(self) -> None:
        """Call `close`, then take a checkpoint."""
        require_trio()
        self.close()
        await trio.lowlevel.checkpoint()

    def __enter__(self) -> Self:
        return self

    async def __aenter__(self) -> Self:
        require_trio()
        return self

    @enable_ki_protection
    def __exit__(
        self,
        exc_type: type[BaseException] | None,
        exc_value: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._leave(exc_value)

    @enable_ki_protection
    async def __aexit__(
        self,
        exc_type: type[BaseException] | None,
        exc_value: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._leave(exc_value)
        if exc_value is None:  # else a Cancelled from here would replace the exception
            await trio.lowlevel.checkpoint()


class End[T](Closeable):
    __slots__ = ("__weakref__", "_chain", "_closed", "_served", "_turn", "_waiters", "_yield_every")

    _has_envelopes = False  # see `Receiver._unpack`

    def __init__(self, chain: Chain[Any]) -> None:
        self._chain = chain
        self._closed = False
        self._waiters: dict[Waiter, None] = {}
        self._turn: Turn = NO_TURN
        self._yield_every = chain.options.yield_every
        self._served = 0  # when select last chose this end

    def __repr__(self) -> str:
        chain = self._chain
        name = "" if chain.options.name is None else f" {chain.options.name!r}"
        closed = ", closed" if self._closed else ""
        state = f"{chain.used:g}/{chain.capacity:g}, {chain.options.overflow!r}{closed}"
        return f"<{type(self).__name__}{name}: {state}>"

    @abstractmethod
    def _dequeue(self, waiter: Waiter) -> None: ...

    def _closed_error(self) -> Exception:
        return trio.ClosedResourceError(f"this end of {self._chain} is closed")

    def _check_open(self) -> None:
        if self._closed:
            raise self._closed_error()

    def _mark_closed(self) -> None:
        self._closed = True
        for waiter in list(self._waiters) if self._waiters else ():
            if waiter in self._waiters:  # a select leaves with all its cases at once
                self._dequeue(waiter)
                waiter.wake(Error(self._closed_error()))

    async def _end_turn(self) -> None:
        turn = current_turn()
        if turn is not self._turn:
            self._turn = turn
            if not turn.spend(self._yield_every):
                return
        await turn.pause()
