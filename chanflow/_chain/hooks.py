"""How the layers above attach to a chain. None of these methods may raise."""

from collections.abc import Callable
from typing import Any, Protocol


class Listener(Protocol):
    """Stands in for many receivers (a selector, a pool) at a chain that they found empty."""

    def wants_item(self) -> bool:
        """Whether it could take a hand-off right now."""

    def hand(self, item: Any) -> None:
        """Take a hand-off. The listener stays registered."""

    def notify(self) -> None:
        """The chain may have an item or an ending. The listener is no longer registered."""


class Watcher:
    """A `Listener` that takes no hand-offs."""

    def __init__(self, notify: Callable[[], None]) -> None:
        self._notify = notify

    def wants_item(self) -> bool:
        return False

    def hand(self, item: Any) -> None:
        raise NotImplementedError

    def notify(self) -> None:
        self._notify()


class Gate(Protocol):
    """Holds awaited sends while it is shut. Whoever opens it calls `Chain.settle`."""

    is_open: bool

    @property
    def free_room(self) -> int:
        """It needn't hear of a buffer up to this long. If that falls, it closes the shortcuts."""

    def moved(self, sent: bool) -> None:
        """An item came in (``sent``), or the fill changed for another reason."""

    def ran_dry(self) -> None:
        """A receiver has found the buffer empty. If this opens the gate, the chain settles."""


class Loan(Protocol):
    """Lets other threads work one side of the buffer directly."""

    def recall(self) -> None:
        """Once this returns, no other thread touches that side."""
