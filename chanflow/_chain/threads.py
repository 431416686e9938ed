"""Ends for plain threads.

A call that the loan can't serve runs as the ordinary call in trio's thread, so policies,
``on_drop`` and key functions always run there.
"""

import math
import threading
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from types import TracebackType
from typing import Any, Generic, Protocol, Self

import trio

from .._base.bell import Bell
from .._base.checks import check_count, check_delay, check_optional
from .._base.nothing import NOTHING, do_nothing
from .._base.turns import require_trio
from .._base.variance import T_co
from .crossing import call_and_keep_asking, call_in_host, may_be_cancelled, started_by_trio
from .hooks import Watcher
from .lending import SideLoan, lend_send_side, lend_take_side
from .state import Chain
from .statistics import ChainStatistics


class _End(Protocol):
    """What a thread end needs of the end in trio that it stands for."""

    _chain: Chain[Any]
    _closed: bool

    def clone(self) -> Self: ...
    def statistics(self) -> ChainStatistics: ...
    def _leave(self, error: BaseException | None) -> None: ...


class _SendEnd(_End, Protocol):
    async def send(self, value: Any) -> None: ...
    def send_nowait(self, value: Any) -> None: ...
    def resize(self, capacity: float) -> None: ...
    def fail(self, error: BaseException) -> None: ...


class _ReceiveEnd(_End, Protocol):
    async def receive(self) -> Any: ...
    def receive_nowait(self) -> Any: ...
    async def receive_many(self, max_items: int) -> list[Any]: ...


class _ThreadEnd[EndType: _End]:
    _lend: Callable[[Chain[Any]], SideLoan | None]

    def __init__(self, original: EndType) -> None:
        require_trio()
        self._token = trio.lowlevel.current_trio_token()
        self._trio_thread = threading.get_ident()
        self._end = original.clone()
        self._loan: SideLoan | None = None
        self._first_loan = self._lend(self._end._chain)  # saves the first call a trip to trio
        self._may_have_host = True

    def __repr__(self) -> str:
        return f"<{type(self).__name__} for {self._end!r}>"

    def _claim_loan(self, timeout: float | None) -> SideLoan | None:
        """A wrong timeout, or a blocking call in trio's thread, must fail the first time."""
        check_optional(check_delay, timeout=timeout)
        if threading.get_ident() != self._trio_thread:
            self._loan = self._first_loan
        return self._loan

    def _call[R](self, fn: Callable[..., R], *args: object) -> R:
        try:
            if threading.get_ident() != self._trio_thread:
                return trio.from_thread.run_sync(fn, *args, trio_token=self._token)
            self._token.run_sync_soon(do_nothing)  # the thread may have outlived the run
            return fn(*args)
        except trio.RunFinishedError as error:
            raise self._run_ended() from error

    def _block[R](
        self, fn: Callable[..., Awaitable[R]], args: list[Any], timeout: float | None
    ) -> R:
        deadline = None

        async def call(is_unhosted: bool = False) -> Any:
            nonlocal deadline
            if deadline is None:
                deadline = trio.current_time() + (math.inf if timeout is None else timeout)
            # An expired scope would cancel before trying.
            with trio.move_on_at(max(deadline, trio.current_time() + 1e-3)):
                if is_unhosted and await self._wait_without_taking():
                    return NOTHING
                result = await fn(*args)
                self._loan = None if self._end._closed else self._lend(self._end._chain)
                return result
            raise trio.TooSlowError(f"waited {timeout} s on {self._end._chain}")

        check_optional(check_delay, timeout=timeout)
        result: R = NOTHING
        try:
            if not started_by_trio():
                result = self._call_from_plain_thread(call)
            elif self._may_have_host:
                result = call_in_host(call, self._token)
            while result is NOTHING:
                self._may_have_host = False
                result = call_and_keep_asking(partial(call, True), self._token)
        except trio.RunFinishedError as error:
            raise self._run_ended() from error
        return result

    def _call_from_plain_thread[R](self, call: Callable[[], Awaitable[R]]) -> R:
        try:
            return trio.from_thread.run(call, trio_token=self._token)
        except trio.Cancelled as error:
            raise self._run_ended() from error

    async def _wait_without_taking(self) -> bool:
        """Say whether it has waited, so that the thread must first see if it was cancelled."""
        return False

    def _run_ended(self) -> Exception:
        return trio.BrokenResourceError(f"the trio run that owns {self._end._chain} has ended")

    def clone(self) -> Self:
        """Make another end like this one."""
        return self._call(type(self), self._end)

    def statistics(self) -> ChainStatistics:
        """Describe the whole chain."""
        return self._call(self._end.statistics)

    def close(self) -> None:
        """Close this end. This may be called in any thread, trio's included."""
        self._leave(None)

    def _leave(self, error: BaseException | None) -> None:
        self._loan = self._first_loan = None
        if threading.get_ident() == self._trio_thread:
            self._leave_in_trio(error)
            return
        with suppress(trio.RunFinishedError):
            trio.from_thread.run_sync(self._leave_in_trio, error, trio_token=self._token)

    def _leave_in_trio(self, error: BaseException | None) -> None:
        self._end._chain.recall_loans()  # another thread may have borrowed through this end
        self._end._leave(error)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        exc_type: type[BaseException] | None,
        exc_value: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._leave(exc_value)


class ThreadSendChain[T](_ThreadEnd[_SendEnd]):
    """A send end for plain threads, made by `SendChain.clone_for_thread`.

    Its calls raise what a `SendChain`'s do, `trio.TooSlowError` after ``timeout`` seconds,
    and `trio.BrokenResourceError` once trio's run has ended.
    """

    _lend = staticmethod(lend_send_side)

    def send(self, value: T, *, timeout: float | None = None) -> None:
        """Send one item. If the call times out, the item was not sent."""
        loan = None if may_be_cancelled() else self._loan or self._claim_loan(timeout)
        if loan is None or not (loan.append(value) or (loan.nap() and loan.append(value))):
            self._block(self._end.send, [value], timeout)

    def send_nowait(self, value: T) -> None:
        """Like `send`, but the overflow policy applies at once."""
        loan = self._loan
        if loan is None or not loan.append(value):
            self._call(self._end.send_nowait, value)

    def send_many(self, items: Iterable[T], *, timeout: float | None = None) -> None:
        """Send each of ``items``, waiting up to ``timeout`` for each."""
        for item in items:
            self.send(item, timeout=timeout)

    def resize(self, capacity: float) -> None:
        """Change the chain's capacity."""
        self._call(self._end.resize, capacity)

    def fail(self, error: BaseException) -> None:
        """Close this end, so that receivers finish with `SenderFailed`."""
        self._call(self._end.fail, error)
        self.close()  # which ends its loan


class ThreadReceiveChain(_ThreadEnd[_ReceiveEnd], Generic[T_co]):  # noqa: UP046
    """A receive end for plain threads, made by `ReceiveChain.clone_for_thread`.

    Its calls raise what a `ReceiveChain`'s do, `trio.TooSlowError` after ``timeout``
    seconds, and `trio.BrokenResourceError` once trio's run has ended.
    """

    _lend = staticmethod(lend_take_side)

    def receive(self, *, timeout: float | None = None) -> T_co:
        """Receive one item. If the call times out, it took nothing."""
        loan = None if may_be_cancelled() else self._loan or self._claim_loan(timeout)
        item: T_co = NOTHING if loan is None else loan.pop()
        if item is NOTHING and loan is not None and loan.nap():
            item = loan.pop()
        return self._block(self._end.receive, [], timeout) if item is NOTHING else item

    def receive_nowait(self) -> T_co:
        """Like `receive`, but raise `trio.WouldBlock` rather than wait."""
        loan = self._loan
        item: T_co = NOTHING if loan is None else loan.pop()
        return self._call(self._end.receive_nowait) if item is NOTHING else item

    def receive_many(self, max_items: int, *, timeout: float | None = None) -> list[T_co]:
        """Wait for one item, and return it with what else is buffered, up to ``max_items``."""
        check_count("max_items", max_items)
        return self._block(self._end.receive_many, [max_items], timeout)

    async def _wait_without_taking(self) -> bool:
        chain, bell = self._end._chain, Bell()
        chain.recall_loans()
        if chain.held or chain.senders or chain.sealed or self._end._closed or not chain.capacity:
            return False
        chain.listen(watcher := Watcher(bell.ring))
        try:
            await bell.wait()
        finally:
            chain.stop_listening(watcher)
        return True

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T_co:
        try:
            return self.receive()
        except trio.EndOfChannel:
            raise StopIteration from None
