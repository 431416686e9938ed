"""Limiting how often calls start."""

import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Sequence
from contextlib import AsyncExitStack
from typing import Any

import attrs
import trio

from .._base.checks import (
    check_count,
    check_period,
    check_sync_callable,
    check_weight,
    field_check,
)

_CLOCK_STEP = 1e-9  # so that a wait which rounding left short still moves the clock

_lock = threading.Lock()  # trio runs in several threads may share a rate


class _Window:
    """The starts of the last period under one key."""

    __slots__ = ("lines", "starts", "total")

    def __init__(self) -> None:
        self.starts: deque[tuple[float, float]] = deque()  # when, and the weight
        self.total: float = 0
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
        weigh: Makes ``count`` count ``weigh(item)``, such as tokens. A heavier item fails.
    """

    count: int = attrs.field(validator=field_check(check_count))
    period: float = attrs.field(default=1.0, validator=field_check(check_period))
    key: Callable[[Any], Hashable] | None = attrs.field(
        default=None, validator=field_check(check_sync_callable, optional=True)
    )
    weigh: Callable[[Any], float] | None = attrs.field(
        default=None, validator=field_check(check_sync_callable, optional=True)
    )
    _history: _History = attrs.field(factory=_History, init=False, repr=False)

    def _weight(self, item: Any) -> float:
        assert self.weigh is not None
        check_weight(weight := self.weigh(item))
        if weight > self.count:
            raise ValueError(
                f"an item weighs {weight}, so it could never start under a Rate of {self.count}; "
                "split it, or give the Rate a longer period"
            )
        return weight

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
            if window.lines or (window.starts and now - window.starts[-1][0] < self.period):
                windows.move_to_end(key)
            else:
                del windows[key]

    def _seconds_to_room(self, window: _Window, weight: float, now: float) -> float:
        starts = window.starts
        while starts and now - starts[0][0] >= self.period:
            window.total -= starts.popleft()[1]
        excess = window.total + weight - self.count
        if excess > 0:
            for start, earlier in starts:
                if (excess := excess - earlier) <= 0 or start == starts[-1][0]:
                    return max(start + self.period - now, _CLOCK_STEP)
            window.total = 0  # it was only rounding
        return 0.0


type Claim = tuple[Rate, Hashable, float]  # an item's key and weight under one rate


class Rates:
    """All of a stage's rates. A call starts under each at the same instant."""

    def __init__(self, rates: Sequence[Rate]) -> None:
        # Lines are always joined in this order, so two waiters can't hold each other up. A
        # waiter for its own key holds up no other key's.
        self._rates = sorted(set(rates), key=lambda rate: (rate.key is None, id(rate)))
        is_simple = len(self._rates) == 1 and self._rates[0].weigh is None
        self._only = self._rates[0] if is_simple else None
        keys = [rate.key for rate in self._rates if rate.key is not None]
        self.key = keys[0] if keys else None
        if len(keys) > 1:
            self.key = lambda item: tuple(key(item) for key in keys)

    def try_start(self, item: Any, now: Callable[[], float]) -> list[Claim] | None:
        """Return None if it has started, or else what to wait for."""
        rate = self._only
        if rate is not None:  # the usual case, which needs no lists
            key = None if rate.key is None else rate.key(item)
            with _lock:
                window, time = rate._window(key, now), now()
                if window.lines or rate._seconds_to_room(window, 1, time):
                    return [(rate, key, 1)]
                window.starts.append((time, 1))
                window.total += 1
            return None
        claims: list[Claim] = []
        for rate in self._rates:
            key = None if rate.key is None else rate.key(item)
            claims.append((rate, key, 1 if rate.weigh is None else rate._weight(item)))
        return claims if _seconds_to_start(claims, now, jump_lines=False) else None

    def seconds_to_start(self, now: Callable[[], float]) -> float:
        """Until any item could start, as far as that is known without joining a line."""
        seconds = 0.0
        with _lock:
            for rate in self._rates:
                if rate.key is None and not (window := rate._window(None, now)).lines:
                    seconds = max(seconds, rate._seconds_to_room(window, 1, now()))
        return seconds

    @trio.lowlevel.enable_ki_protection
    async def wait_to_start(self, claims: list[Claim], now: Callable[[], float]) -> None:
        # A start is stamped when it happens. Booking it ahead would let bookings pile up
        # in a stall, and then all start at once.
        run = trio.lowlevel.current_trio_token()
        async with AsyncExitStack() as stack:
            for rate, key, weight in claims:
                with _lock:
                    window = rate._window(key, now)
                    line = window.lines[run] = window.lines.get(run) or _Line()
                line.waiting += 1
                stack.callback(_leave, window, run)
                await stack.enter_async_context(line.lock)
                with _lock:
                    seconds = rate._seconds_to_room(window, weight, now())
                if seconds:
                    await trio.sleep(seconds)
            while seconds := _seconds_to_start(claims, now, jump_lines=True):
                await trio.sleep(seconds)


def _seconds_to_start(claims: list[Claim], now: Callable[[], float], *, jump_lines: bool) -> float:
    """If this is 0, the start has been stamped."""
    with _lock:
        time, windows = now(), []
        for rate, key, weight in claims:
            window = rate._window(key, now)
            if window.lines and not jump_lines:
                return _CLOCK_STEP
            if seconds := rate._seconds_to_room(window, weight, time):
                return seconds
            windows.append((window, weight))
        for window, weight in windows:
            if weight:
                window.starts.append((time, weight))
                window.total += weight
    return 0.0


def _leave(window: _Window, run: trio.lowlevel.TrioToken) -> None:
    line = window.lines[run]
    line.waiting -= 1
    if not line.waiting:
        del window.lines[run]
