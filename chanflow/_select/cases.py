"""The alternatives that `select` chooses between."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, overload

from .._base.calling import call_interruptibly
from .._base.checks import check_delay, check_sync_callable
from .._base.nothing import NOTHING, do_nothing
from .._base.turns import TURN_CALLS
from .._chain.end import End
from .._chain.receive import Receiver
from .._chain.send import SendChain
from .._chain.waiters import Waiter


def _check_end(option: str, end: object, kind: type[object], expected: str) -> None:
    if not isinstance(end, kind):
        raise TypeError(
            f"{option} must be {expected}, got {type(end).__name__}; "
            "other channels can't be selected on, but merge() takes one through source()"
        )


def check_receiver(option: str, end: object) -> None:
    _check_end(option, end, Receiver, "a ReceiveChain from open_chain(), a Run or a ticker")


class Case[R](ABC):
    """One alternative for `select`, made by `receiving`, `sending` or `after`. It can be reused."""

    __slots__ = ("_end", "_is_bare", "_on_end", "_then")

    _end: End[Any]
    _then: Callable[..., Any] | None
    _on_end: Callable[[], Any] | None
    _is_bare: bool  # its value is its result

    @abstractmethod
    def _try(self) -> tuple[Any, Any]:
        """Make it happen if it is ready. Return its value or NOTHING, and its label."""

    @abstractmethod
    def _enqueue(self, waiter: Waiter) -> None: ...

    @abstractmethod
    def _result(self, value: Any) -> R: ...


class _Receiving(Case[Any]):
    __slots__ = ()
    _end: Receiver[Any]

    def _try(self) -> tuple[Any, Any]:
        return self._end._poll(), None

    def _enqueue(self, waiter: Waiter) -> None:
        self._end._chain.enqueue_receiver(waiter)

    def _result(self, value: Any) -> Any:
        value = self._end._unpack(value)
        return value if self._then is None else call_interruptibly(self._then, value)


class _Sending(Case[Any]):
    __slots__ = ("_item",)
    _end: SendChain[Any]
    _item: Any

    def _try(self) -> tuple[Any, Any]:
        return self._end._offer(self._item)

    def _enqueue(self, waiter: Waiter) -> None:
        waiter.item = self._item
        self._end._chain.enqueue_sender(waiter)

    def _result(self, value: Any) -> Any:
        return None if self._then is None else call_interruptibly(self._then)


class _NoEnd:
    """What `select` asks of a timer's end. Its turn comes after those of all chains."""

    _yield_every = TURN_CALLS
    _served = math.inf
    __setattr__ = do_nothing


class After(Case[Any]):
    __slots__ = ("seconds",)
    _end: Any = _NoEnd()
    _on_end = None
    _is_bare = False
    seconds: float

    def _try(self) -> tuple[Any, Any]:
        return NOTHING if self.seconds else None, None

    def _enqueue(self, waiter: Waiter) -> None:
        raise NotImplementedError

    def _result(self, value: Any) -> Any:
        return None if self._then is None else call_interruptibly(self._then)


def _build(case: Case[Any], end: End[Any], then: Any, on_end: Any) -> Case[Any]:
    # Cases are made on every pass of a loop, so the thorough check is for bad ones only.
    if then is not None and not callable(then):
        check_sync_callable("then", then)
    if on_end is not None and not callable(on_end):
        check_sync_callable("on_end", on_end)
    case._end = end
    case._then = then
    case._on_end = on_end
    case._is_bare = then is None and not end._has_envelopes
    return case


@overload
def receiving[T](rx: Receiver[T], then: None = None, on_end: None = None) -> Case[T]: ...
@overload
def receiving[T, R](rx: Receiver[T], then: Callable[[T], R], on_end: None = None) -> Case[R]: ...
@overload
def receiving[T, S](
    rx: Receiver[T], then: None = None, *, on_end: Callable[[], S]
) -> Case[T | S]: ...
@overload
def receiving[T, R, S](
    rx: Receiver[T], then: Callable[[T], R], on_end: Callable[[], S]
) -> Case[R | S]: ...
def receiving(
    rx: Receiver[Any],
    then: Callable[[Any], Any] | None = None,
    on_end: Callable[[], Any] | None = None,
) -> Case[Any]:
    """A case that receives one item.

    Args:
        rx: The end to receive from.
        then: `select` returns ``then(item)``; by default, the item.
        on_end: If the chain has ended, `select` may return ``on_end()``. Without it, an
            ended chain is skipped.
    """
    if Receiver not in type(rx).__mro__:  # `isinstance` is slow for an abstract class
        check_receiver("rx", rx)
    return _build(_Receiving(), rx, then, on_end)


@overload
def sending[T](tx: SendChain[T], item: T, then: None = None) -> Case[None]: ...
@overload
def sending[T, R](tx: SendChain[T], item: T, then: Callable[[], R]) -> Case[R]: ...
def sending[T](tx: SendChain[T], item: T, then: Callable[[], Any] | None = None) -> Case[Any]:
    """A case that sends one item. It waits for room, and never sets off the overflow policy.

    Args:
        tx: The end to send on.
        item: What to send.
        then: `select` returns ``then()``; by default, None.
    """
    if type(tx) is not SendChain:
        _check_end("tx", tx, SendChain, "a SendChain from open_chain()")
    case = _Sending()
    case._item = item
    return _build(case, tx, then, None)


@overload
def after(seconds: float, then: None = None) -> Case[None]: ...
@overload
def after[R](seconds: float, then: Callable[[], R]) -> Case[R]: ...
def after(seconds: float, then: Callable[[], Any] | None = None) -> Case[Any]:
    """A case that happens once `select` has waited this long for the others.

    Args:
        seconds: Counted from the start of each `select` that is given the case.
        then: `select` returns ``then()``; by default, None.
    """
    if (type(seconds) is not int and type(seconds) is not float) or not seconds >= 0:
        check_delay("seconds", seconds)
    if then is not None and not callable(then):
        check_sync_callable("then", then)
    case = After()
    case.seconds = seconds
    case._then = then
    return case
