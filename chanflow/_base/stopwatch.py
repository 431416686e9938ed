"""Adding up the time spent waiting."""

from collections.abc import Callable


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
