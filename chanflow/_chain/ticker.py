"""A receive end of times. Nothing runs for it: whoever waits for a tick keeps the timer."""

import math
from contextlib import suppress

import trio

from .._base.checks import check_period
from .._base.nothing import NOTHING
from .options import ChainSettings
from .overflow import DropOldest
from .receive import Receiver
from .state import Chain


class _Ticks(Chain[float]):
    """It buffers nothing, but works a tick out when it is asked for one."""

    __slots__ = ("_clock", "_period", "_start")

    def __init__(self, period: float) -> None:
        super().__init__(ChainSettings(1, DropOldest(), "ticker"))  # so that no flow reads ahead
        self._period = period
        self._clock: trio.abc.Clock | None = None
        self.due = self._start = -math.inf
        with suppress(RuntimeError):  # outside trio, it starts when it is first read
            self._begin()

    def _begin(self) -> None:
        self._clock = clock = trio.lowlevel.current_clock()
        self._start = clock.current_time()
        self.due = self._start + self._period

    def take(self, or_end: bool = True) -> float:
        tick: float = NOTHING
        if self.sealed:
            return super().take(or_end)
        if (clock := trio.lowlevel.current_clock()) is not self._clock:  # each run has its own
            self._begin()
        if (now := clock.current_time()) < self.due:
            return tick
        count = math.floor((now - self._start) / self._period)
        count += self._start + (count + 1) * self._period <= now  # rounding
        self.due = self._start + (count + 1) * self._period
        self.delivered += 1
        return self._start + count * self._period


class _Ticker(Receiver[float]):
    __slots__ = ()

    def __repr__(self) -> str:
        assert isinstance(self._chain, _Ticks)
        return f"<ticker of {self._chain._period:g} s{', closed' if self._closed else ''}>"

    async def _wait(self) -> float:
        while True:
            with trio.move_on_at(self._chain.due):
                await super()._wait()  # ended only by an error
            await trio.lowlevel.checkpoint_if_cancelled()
            self._check_open()
            if (tick := self._chain.take()) is not NOTHING:
                self._turn.restart()
                return float(tick)


def ticker(period: float) -> Receiver[float]:
    """Make a receive end that gives a time, by trio's clock, every ``period`` seconds from now.

    Ticks keep to that schedule. Of those that nobody has taken, only the latest is kept. It needs
    no task, and need not be closed.
    """
    check_period("period", period)
    return _Ticker(_Ticks(period))
