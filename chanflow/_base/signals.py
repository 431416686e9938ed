"""Draining runs on a signal.

`trio.open_signal_receiver` serves only the latest caller, and only if callers nest. Here, all
the runs that drain on a signal share one handler, which the last to leave takes away.
"""

import signal
import threading
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

import trio


class _Handler:
    def __init__(self, number: int) -> None:
        self.listeners: list[trio.Semaphore] = []
        self._number = number
        self._token = trio.lowlevel.current_trio_token()
        self._previous: Any = signal.signal(number, self)

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if self.listeners:
            self._token.run_sync_soon(self._deliver)
        else:  # whoever replaced us for a while has put us back
            self._deliver()

    def _deliver(self) -> None:
        for listener in self.listeners:
            listener.release()
        if not self.listeners:
            self.uninstall()
            signal.raise_signal(self._number)

    def uninstall(self) -> None:
        current: object = signal.getsignal(self._number)
        if current is self:
            signal.signal(self._number, self._previous)


class Draining:
    """Catches the signals for as long as its ``with`` block lasts."""

    def __init__(self, numbers: Iterable[int]) -> None:
        self._numbers = set(numbers)
        self._arrivals = trio.Semaphore(0)
        self._handlers: list[_Handler] = []

    def __enter__(self) -> Draining:
        if self._numbers and threading.current_thread() is not threading.main_thread():
            raise RuntimeError("drain_on works only in the main thread, where Python gets signals")
        try:
            for number in self._numbers:
                handler = signal.getsignal(number)
                if not (isinstance(handler, _Handler) and handler.listeners):
                    handler = _Handler(number)
                handler.listeners.append(self._arrivals)
                self._handlers.append(handler)
        except BaseException:  # a signal that can't be caught
            self.__exit__()
            raise
        return self

    def __exit__(self, *exc_info: object) -> None:
        for handler in self._handlers:
            handler.listeners.remove(self._arrivals)
            if not handler.listeners:
                handler.uninstall()

    async def watch(self, stop: Callable[[], None]) -> None:
        await self._arrivals.acquire()
        stop()
        await self._arrivals.acquire()
        raise KeyboardInterrupt
