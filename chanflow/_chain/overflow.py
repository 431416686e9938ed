"""Overflow policies: what happens to a send that finds the chain full."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import attrs

from .._base.checks import check_delay, check_sync_callable, check_type, field_check


class RedirectTarget(ABC):
    """What `Redirect` needs from a `SendChain`, which is its only subclass."""

    __slots__ = ()

    @abstractmethod
    async def send(self, value: Any) -> None: ...

    @abstractmethod
    def send_nowait(self, value: Any) -> None: ...

    @abstractmethod
    def _is_closed(self) -> bool: ...

    @abstractmethod
    def _adopt(self) -> None: ...

    @abstractmethod
    def _disown(self, failure: BaseException | None) -> None: ...


@attrs.frozen
class Block:
    """The sender waits for room; ``send_nowait`` raises `trio.WouldBlock`."""

    after: ClassVar[float] = math.inf


@attrs.frozen
class _Reaction:
    after: float = attrs.field(default=0, validator=field_check(check_delay))


@attrs.frozen
class DropNewest(_Reaction):
    """The incoming item is dropped, once ``send`` has waited ``after`` seconds for room."""


@attrs.frozen
class DropOldest(_Reaction):
    """The oldest buffered item is dropped, once ``send`` has waited ``after`` seconds."""


@attrs.frozen
class Reject(_Reaction):
    """The sender gets `ChainFull`, once ``send`` has waited ``after`` seconds for room."""


@attrs.frozen
class Abort(_Reaction):
    """Every present and later call raises `ChainAborted`, once ``after`` seconds are up."""


@attrs.frozen
class Disconnect(_Reaction):
    """Receivers get what is buffered and then `ChainFull`, once ``after`` seconds are up.

    The item is dropped. To later sends it is as if the receivers had closed, so a `Broadcast`
    goes on without them.
    """


def _check_target(option: str, value: object) -> None:
    check_type(option, value, RedirectTarget, "a SendChain", "make one with open_chain()")


@attrs.frozen
class Redirect:
    """The item goes to another chain, under that chain's own policy.

    Attributes:
        to: The other chain's send end. The redirecting chain owns it, and closes or fails
            it when its own senders are done. If several share it, the last one closes it.
        transform: Applied to an item before it is redirected.
        after: Seconds that ``send`` waits for room first.
    """

    to: RedirectTarget = attrs.field(validator=field_check(_check_target))
    transform: Callable[[Any], Any] | None = attrs.field(
        default=None, validator=field_check(check_sync_callable, optional=True)
    )
    after: float = attrs.field(default=0, validator=field_check(check_delay))


Overflow = Block | DropNewest | DropOldest | Reject | Redirect | Abort | Disconnect

BLOCK = Block()


def check_overflow(option: str, value: object) -> None:
    expected = (
        "Block(), DropNewest(), DropOldest(), Reject(), Redirect(to), Abort() or Disconnect()"
    )
    check_type(option, value, Overflow, expected)
