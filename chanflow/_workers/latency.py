"""How long a pool's items wait and its calls take. Nothing here runs until someone asks."""

import math
from bisect import bisect_left, bisect_right

import attrs

from .._base.checks import check_number

QUICK_SECONDS = 0.001  # quicker calls are timed several at a time

_STEPS = (1, 1.3, 1.6, 2, 2.5, 3.2, 4, 5, 6.3, 8)
_BOUNDS = tuple(float(f"{step}e{power}") for power in range(-5, 4) for step in _STEPS)
_ROUNDING = 1 - 1e-9
_FILED_TOGETHER = 512
_SAMPLE_SECONDS = 0.002
_SAMPLES_A_STRIDE = 16  # after these, the stride is chosen afresh
_LULL_SECONDS = 0.025
_FLOOD_SECONDS = 0.25


@attrs.frozen
class Histogram:
    """A snapshot of some durations, in seconds.

    Attributes:
        bounds: The buckets' upper bounds, ten for each power of ten.
        counts: The durations in each bucket, and then those above the last bound.
        seconds: Their sum.
    """

    bounds: tuple[float, ...] = attrs.field(repr=False)
    counts: tuple[int, ...] = attrs.field(repr=False)
    seconds: float

    @property
    def count(self) -> int:
        """How many durations there are."""
        return sum(self.counts)

    def quantile(self, share: float) -> float | None:
        """Estimate the duration that this share of them don't exceed, or None if there are none."""
        check_number("share", share, "from 0 to 1", lambda n: 0 <= n <= 1)
        rank, lower = share * self.count, 0.0
        for upper, count in zip(self.bounds, self.counts, strict=False):
            if count and rank <= count:
                return lower + (upper - lower) * rank / count
            rank, lower = rank - count, upper
        return lower if self.count else None


class _Tally:
    def __init__(self) -> None:
        self._counts = [0] * (len(_BOUNDS) + 1)
        self._seconds = 0.0
        self._unfiled: list[float] = []

    def add(self, seconds: float, count: int = 1) -> None:
        self._counts[bisect_left(_BOUNDS, seconds * _ROUNDING)] += count
        self._seconds += seconds * count

    def add_all(self, durations: list[float]) -> None:
        self._unfiled += durations
        if len(self._unfiled) >= _FILED_TOGETHER:
            self._file()

    def _file(self) -> None:
        """It takes one step for each bucket, and not for each duration."""
        durations, self._unfiled = sorted(self._unfiled), []
        self._seconds += sum(durations)
        done = 0
        while done < len(durations):
            bucket = bisect_left(_BOUNDS, durations[done] * _ROUNDING)
            bound = _BOUNDS[bucket] / _ROUNDING if bucket < len(_BOUNDS) else math.inf
            end = bisect_right(durations, bound, done + 1)
            self._counts[bucket] += end - done
            done = end

    def snapshot(self) -> Histogram:
        self._file()
        return Histogram(_BOUNDS, tuple(self._counts), self._seconds)


class Latency:
    """Between samples, quick calls show only in the pool's totals, and items get the last wait.

    Samples are a *stride* of items apart, chosen to give about one in `_SAMPLE_SECONDS`. Going
    by time alone would always pick the first of a burst, which has waited longest.

    Attributes:
        due: `sample` is due at this time, or once the pool has completed `next_item`.
        slow_calls: The times of the slow calls that were not sampled.
    """

    def __init__(self, items: int, seconds: float, *, takes_lists: bool) -> None:
        self.due = self._sampled = self._last_lull = self._stride_since = -math.inf
        self.next_item = self._stride_from = items
        self._stride, self._samples_left = 1, _SAMPLES_A_STRIDE
        self.slow_calls: list[float] = []
        self.waits = _Tally()
        self._calls = _Tally()
        self._takes_lists = takes_lists
        self._wait: float | None = None  # at the last sample
        self._items, self._seconds = items, seconds  # the totals that have been tallied

    def sample(
        self, now: float, arrival: float | None, items: int, spent: float, last: float
    ) -> None:
        """Tally a job that isn't in the totals yet. Its last item came at ``arrival``, if known.

        ``last`` is that item's own time, if it was slow and the others weren't.
        """
        own = min(last, spent) if last else spent
        if self._takes_lists:
            self._calls.add(spent)
        elif last:
            self._calls.add(own)
            items = 1
        else:
            self._calls.add(spent / items, items)
        self._items += items
        self._seconds += own
        if arrival is not None:
            self.waits.add(wait := max(0.0, now - own - arrival), items)
            self._wait = max(0.0, wait - (spent - own))
        if not self._takes_lists:
            self._schedule(now)

    def _schedule(self, now: float) -> None:
        self._samples_left -= 1
        was_still = now > self._sampled + _LULL_SECONDS  # the next items may have waited it out
        if was_still or not self._samples_left:
            items, seconds = self._items - self._stride_from, now - self._stride_since
            fitting = 0 if was_still else items * _SAMPLE_SECONDS / max(seconds, _SAMPLE_SECONDS)
            self._stride = max(1, min(4 * self._stride, int(fitting)))
            self._stride_from, self._stride_since = self._items, now
            self._samples_left = _SAMPLES_A_STRIDE
        if self._stride == 1:
            self._last_lull = now
        self._sampled = now
        self.due, self.next_item = now + _SAMPLE_SECONDS, self._items + self._stride - 1

    def is_flooded(self, now: float) -> bool:
        """Whether samples have been coming as often as they may, for longer than a burst lasts."""
        return self._last_lull + _FLOOD_SECONDS < now < self.due

    def catch_up(self, items: int, seconds: float) -> None:
        """Tally what the totals have gained."""
        count, slow = items - self._items, self.slow_calls
        if quick := count - len(slow):
            self._calls.add(max(0.0, seconds - self._seconds - sum(slow)) / quick, quick)
        if slow:
            self._calls.add_all(slow)
            slow.clear()
        if count and self._wait is not None:
            self.waits.add(self._wait, count)
        self._items, self._seconds = items, seconds

    def histograms(self) -> tuple[Histogram, Histogram]:
        """Of the waits, and of the calls."""
        return self.waits.snapshot(), self._calls.snapshot()
