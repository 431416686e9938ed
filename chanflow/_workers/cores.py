"""How many worker processes this machine's cores can keep busy."""

import os

_COMPUTING = 0.5  # of a call's time
_KEPT = 0.98  # of the highest share, after each chunk
_SHORTEST = 1e-4  # seconds; a shorter chunk is all overhead


def _count_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class Cores:
    """Calls that had to share a core show too low a share of computing. So the highest counts."""

    def __init__(self) -> None:
        self._count = _count_cores()
        self._share: float | None = None

    def learn(self, cpu_seconds: float, seconds: float) -> None:
        share = min(1.0, (cpu_seconds + _SHORTEST) / (seconds + _SHORTEST))
        self._share = max(share, _KEPT * (self._share or 0))

    @property
    def most_workers(self) -> int:
        if self._share is None or self._share > _COMPUTING:
            return self._count
        return int(self._count / self._share)
