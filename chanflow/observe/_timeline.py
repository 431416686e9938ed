"""A bounded history of fill, workers and throughput."""

import itertools
import os
from collections.abc import AsyncGenerator

import trio
lazy from matplotlib.figure import Figure

from .._base.checks import check_count, check_period
from .._base.contexts import async_context
from ._extras import require
from ._rows import Row, Subjects, Watchable, label_of
from ._ticking import ticking

_MOST_RATE_POINTS = 150  # finer than this, throughput is mostly noise


class Timeline:
    """What `record` has seen. When it is full, it keeps every other sample and slows down.

    Attributes:
        samples: Pairs of the seconds since recording began and the rows at that time.
    """

    def __init__(self, subjects: Subjects, max_samples: int) -> None:
        self.samples: list[tuple[float, list[Row]]] = []
        self._subjects = subjects
        self._max_samples = max_samples
        self._began = trio.current_time()
        self._ticks = 0
        self._stride = 1
        self._sample()

    def _tick(self) -> None:
        self._ticks += 1
        if not self._ticks % self._stride:
            self._sample()

    def _sample(self) -> None:
        now = trio.current_time() - self._began
        if self.samples and self.samples[-1][0] == now:
            self.samples.pop()
        elif len(self.samples) == self._max_samples:
            del self.samples[1::2]
            self._stride *= 2
        self.samples.append((now, self._subjects.snapshot().rows))

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw fill, workers and throughput, in the format of the path's suffix.

        It needs the "plot" extra. It blocks, so call it after the run, or in a thread.
        """
        require("matplotlib", "plot")
        figure = Figure(figsize=(9, 6), layout="constrained")
        fill, workers, throughput = figure.subplots(3, sharex=True)
        times = [time for time, _ in self.samples]
        step = 1 + len(times) // _MOST_RATE_POINTS
        lines, labels = [], []
        for index, rows in enumerate(zip(*(rows for _, rows in self.samples), strict=True)):
            colour = f"C{index}"
            if rows[0].fill is not None:
                fill.plot(times, [row.fill for row in rows], color=colour)
            if rows[0].workers is not None:
                workers.step(times, [row.workers for row in rows], color=colour, where="post")
            points = list(zip(times, rows, strict=True))[::step]
            rates = [
                (b.items - a.items) / (end - start)
                for (start, a), (end, b) in itertools.pairwise(points)
            ]
            lines += throughput.plot([time for time, _ in points[1:]], rates, color=colour)
            labels.append(label_of(rows[0], len(self._subjects) > 1))
        fill.set(ylabel="fill", ylim=(-0.03, 1.03))
        workers.set(ylabel="workers")
        throughput.set(ylabel="items per second", xlabel="seconds")
        for axes in (workers, throughput):
            axes.set_ylim(bottom=0)
        for axes in (fill, workers, throughput):
            axes.grid(alpha=0.3)
        # The names go in afterwards, since a legend hides those that start with "_".
        legend = figure.legend(
            lines, ["x" * len(each) for each in labels], loc="outside right upper"
        )
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set(text=label, parse_math=False)
        figure.savefig(path)


@async_context
async def record(
    *subjects: Watchable, interval: float = 0.1, max_samples: int = 2000, **named: Watchable
) -> AsyncGenerator[Timeline]:
    """Keep a `Timeline` of the subjects while the block lasts.

    Args:
        *subjects: Runs, chain ends, broadcasts, pools and services.
        interval: Seconds between samples, at first.
        max_samples: The most samples kept. They always span the whole block.
        **named: More subjects, under names of your choice.
    """
    check_period("interval", interval)
    check_count("max_samples", max_samples, 4)
    timeline = Timeline(Subjects(subjects, named), max_samples)
    try:
        async with ticking(timeline._tick, interval, "recorder"):
            yield timeline
    finally:
        timeline._sample()
