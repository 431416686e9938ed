"""Letting clean-up finish when the cancellation was only ours.

A run cancels its tasks when the consumer has had enough. That shouldn't cut short a
generator's ``finally`` or a resource's exit, but a cancellation from outside still must.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import trio


class Grace:
    def __init__(self) -> None:
        self._granted = True
        self._shields: set[trio.CancelScope] = set()

    @contextmanager
    def scope(self) -> Iterator[Callable[[], None]]:
        """Yield a function to call when clean-up begins.

        The scope opens first because the user's code may hold scopes of its own by then.
        """

        def begin_cleanup() -> None:
            shield.shield = self._granted
            self._shields.add(shield)

        with trio.CancelScope() as shield:
            try:
                yield begin_cleanup
            finally:
                self._shields.discard(shield)

    def withdraw(self) -> None:
        self._granted = False
        for shield in list(self._shields):
            shield.shield = False
