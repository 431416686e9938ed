"""Limiting how often calls start."""

import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable
from typing import Any

import attrs
import trio

from .._base.checks import check_count, check_period, check_sync_callable, field_check

_CLOCK_STEP = 1e-9  # so that a wait which rounding left short still moves the clock

_lock = threading.Lock()  # trio runs in several threads may share a rate


class _Window:
    """The starts of the last period under one key."""

    __slots__ = ("lines", "starts")

    def __init__(self) -> None:
        self.starts: deque[float] = deque()
        self.lines: dict[trio.lowlevel.TrioToken, _Line] = {}  # for each run that has waiters


class _Line:
    __slots__ = ("lock", "waiting")

    def __init__(self) -> None:
        self.lock = trio.StrictFIFOLock()
        self.waiting = 0


class _History:
    __slots__ = ("now", "windows")

    def __init__(self) -> None:
        self.now: Callable[[], float] | None = None
        self.windows: OrderedDict[Hashable, _Window] = OrderedDict()  # oldest first


@attrs.frozen(eq=False)
class Rate:
    """At most ``count`` calls start in any ``period`` seconds. Each retry is a start.

    It holds its own state, so stages, flows and trio runs that share one share its allowance.

    Attributes:
        count: The number of starts.
        period: The length of the sliding window, in seconds.
        key: Gives each value of ``key(item)`` an allowance of its own.
    """

    count: int = attrs.field(validator=field_check(check_count))
    period: float = attrs.field(default=1.0, validator=field_check(check_period))
    key: Callable[[Any], Hashable] | None = attrs.field(
        default=None, validator=field_check(check_sync_callable, optional=True)
    )
    _history: _History = attrs.field(factory=_History, init=False, repr=False)

    def _window(self, key: Hashable, now: Callable[[], float]) -> _Window:
        history = self._history
        if history.now != now:  # times from another run's virtual clock mean nothing here
            history.now = now
            history.windows.clear()
        window = history.windows.get(key)
        if window is None:
            self._forget_idle_keys(now())
            window = history.windows[key] = _Window()
        return window

    def _forget_idle_keys(self, now: float) -> None:
        windows = self._history.windows
        for _ in range(min(2, len(windows))):  # two out for each one in
            key, window = next(iter(windows.items()))
            if window.lines or (window.starts and now - window.starts[-1] < self.period):
                windows.move_to_end(key)
            else:
                del windows[key]

    def _stamp(self, window: _Window, now: float) -> bool:
        starts = window.starts
        while starts and now - starts[0] >= self.period:
            starts.popleft()
        if len(starts) >= self.count:
            return False
        starts.append(now)
        return True

    def _try_start(self, key: Hashable, now: Callable[[], float]) -> bool:
        with _lock:
            window = self._window(key, now)
            return not window.lines and self._stamp(window, now())

    def _seconds_to_start(self, now: Callable[[], float]) -> float:
        """Until any item could start, if that is known without joining the line."""
        if self.key is not None:
            return 0.0
        with _lock:
            window = self._window(None, now)
            if window.lines or len(window.starts) < self.count:
                return 0.0
            seconds = window.starts[0] + self.period - now()
        return max(seconds, _CLOCK_STEP) if seconds > 0 else 0.0

    @trio.lowlevel.enable_ki_protection
    async def _wait_to_start(self, key: Hashable, now: Callable[[], float]) -> None:
        # A start is stamped when it happens. Booking it ahead would let bookings pile up
        # in a stall, and then all start at once.
        run = trio.lowlevel.current_trio_token()
        with _lock:
            window = self._window(key, now)
            line = window.lines[run] = window.lines.get(run) or _Line()
        line.waiting += 1
        try:
            async with line.lock:
                while True:
                    with _lock:
                        if self._stamp(window, now()):
                            return
                        seconds = window.starts[0] + self.period - now()
                    await trio.sleep(max(seconds, _CLOCK_STEP))
        finally:
            line.waiting -= 1
            if not line.waiting:
                del window.lines[run]
