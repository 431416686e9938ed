"""The live counts and times behind a run's statistics."""

from collections.abc import Callable
from typing import Any, Self

from .._chain.overflow import Overflow
from .._chain.receive import ReceiveChain
from .._chain.send import SendChain
from .._chain.state import Chain
from .statistics import StageStatistics


class Stopwatch:
    """Runs while at least one task is inside ``with``."""

    __slots__ = ("_inside", "_now", "_total")

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._inside = 0
        self._total = 0.0  # while running, less the start time

    def __enter__(self) -> None:
        if not self._inside:
            self._total -= self._now()
        self._inside += 1

    def __exit__(self, *exc_info: object) -> None:
        self._inside -= 1
        if not self._inside:
            self._total += self._now()

    @property
    def seconds(self) -> float:
        return self._total + self._now() if self._inside else self._total


class Inlet(ReceiveChain[Any]):
    """A link's receive end, which times its waits."""

    __slots__ = ("starved",)
    starved: Stopwatch

    async def _wait(self) -> Any:
        with self.starved:
            return await super()._wait()

    def clone(self) -> Self:
        clone = super().clone()
        clone.starved = self.starved
        return clone


class Outlet(SendChain[Any]):
    """A link's send end, which times its waits."""

    __slots__ = ("blocked",)
    blocked: Stopwatch

    async def _wait(self, item: Any, label: Any, policy: Overflow) -> None:
        with self.blocked:
            await super()._wait(item, label, policy)

    def clone(self) -> Self:
        clone = super().clone()
        clone.blocked = self.blocked
        return clone


class Meter:
    """One stage's figures. Its segment may bring them up to date only when asked.

    What was abandoned is not counted but derived, so no path can forget to count it.
    """

    __slots__ = (
        "blocked", "busy", "dropped", "failed", "finished", "link", "name", "pressure",
        "produced", "received", "sampled", "starved", "taken_by_buffer", "workers",
    )  # fmt: skip

    def __init__(self, name: str) -> None:
        self.name = name
        self.received = 0
        self.finished = 0  # inputs that were dealt with, and neither failed nor were dropped
        self.failed = 0
        self.dropped = 0
        self.produced = 0
        self.workers = 1
        self.busy = self.starved = self.blocked = 0.0
        self.pressure = 0.0  # time for which it held the run up, if that is more than `busy`
        self.sampled = 0.0  # a fused stage's time, in the turns that were timed
        self.link: Chain[Any] | None = None
        self.taken_by_buffer = False

    def statistics(self, over: bool) -> StageStatistics:
        link = self.link
        if link is None:
            emitted = self.produced
        else:
            emitted = link.offered if self.taken_by_buffer else link.delivered
        unfinished = self.received - self.finished - self.failed - self.dropped
        return StageStatistics(
            name=self.name,
            received=self.received,
            emitted=emitted,
            failed=self.failed,
            dropped=self.dropped,
            abandoned=unfinished + self.produced - emitted if over else 0,
            workers=self.workers,
            fill=None if link is None else link.fill,
            busy=self.busy,
            starved=self.starved,
            blocked=self.blocked,
        )
