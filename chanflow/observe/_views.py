"""What the dashboard shows. Users' text goes in as `Text`, so it is never read as markup."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from datetime import timedelta

from rich.console import Group, RenderableType
from rich.file_proxy import FileProxy
from rich.filesize import decimal
from rich.table import Column, Table
from rich.text import Text

import chanflow as cf

from ._rows import Row, Snapshot, Subjects, label_of, printable

_BAR_WIDTH = 10
_DECISIONS_SHOWN = 4
_PACE_SECONDS = 60
_LONGEST = timedelta(days=999).total_seconds()


class View:
    def __init__(self, subjects: Subjects, now: Callable[[], float]) -> None:
        subjects.measure_latency()
        self._subjects = subjects
        self._several = len(subjects) > 1
        self._now = now
        self._first = self._last = (now(), subjects.snapshot())
        self._history = defaultdict[str, deque[tuple[float, int]]](deque)  # of `Progress.done`
        self._remember(*self._first)

    def _remember(self, now: float, snapshot: Snapshot) -> None:
        for subject, progress in snapshot.progress.items():
            history = self._history[subject]
            if subject not in snapshot.starting:
                history.append((now, progress.done))
            while len(history) > 2 and history[1][0] < now - _PACE_SECONDS:
                history.popleft()

    def _amount(self, subject: str, progress: cf.Progress) -> str:
        """With the time that the rest would take at the recent pace."""
        if history := self._history[subject]:
            (then, before), (now, done) = history[0], history[-1]
            if before < done < progress.total:
                left = (progress.total - done) * (now - then) / (done - before)
                return (
                    f"{_amount(progress)}, {timedelta(seconds=math.ceil(min(left, _LONGEST)))} left"
                )
        return _amount(progress)

    def _advance(self, overall: bool) -> tuple[Snapshot, list[tuple[Row, float]]]:
        """Take a snapshot, with each row's items a second since the last, or the first."""
        then, before = self._first if overall else self._last
        self._last = now, snapshot = self._now(), self._subjects.snapshot()
        self._remember(now, snapshot)
        pairs = zip(snapshot.rows, before.rows, strict=True)
        return snapshot, [(row, (row.items - old.items) / (now - then or 1)) for row, old in pairs]

    def table(self, overall: bool = False) -> RenderableType:
        snapshot, rows = self._advance(overall)
        numbers = (Column(title, justify="right") for title in ("workers", "items", "items/s"))
        name = Column("stage", max_width=24, overflow="fold")
        table = Table(name, "fill", *numbers, "lost", "", box=None, pad_edge=False)
        for row, rate in rows:
            table.add_row(
                Text(label_of(row, self._several), style="bold" if row.bottleneck else ""),
                Text()
                if row.fill is None
                else _bar(row.fill, "yellow" if row.fill > 0.8 else "green"),
                Text(str(row.workers or "")),
                Text(f"{row.items:,}"),
                Text(_rate(rate)),
                Text(_losses(row), style="red"),
                Text(_state(row), style="bold magenta"),
            )
        return Group(table, *self._latencies(snapshot), *self._footer(snapshot))

    def _latencies(self, snapshot: Snapshot) -> Iterator[Text]:
        for row in snapshot.rows:
            if figures := _latency(row):
                text = f"{label_of(row, self._several)}: {figures}"
                yield Text(text, no_wrap=True, overflow="ellipsis")

    def _footer(self, snapshot: Snapshot) -> Iterator[Text]:
        for subject, progress in snapshot.progress.items():
            title = f"{printable(subject)} " if self._several else "done "
            amount = self._amount(subject, progress)
            yield Text.assemble(title, _bar(_share(progress), "cyan"), f"  {amount}")
        # Only the latest on each subject, or a busy gate would crowd out the pools.
        latest = {decision.subject: decision for decision in self._subjects.decisions()}
        for decision in sorted(latest.values(), key=lambda each: each.time)[-_DECISIONS_SHOWN:]:
            age = self._now() - decision.time
            text = f"{age:3.0f} s ago  {decision.subject}: {decision.change} ({decision.reason})"
            yield Text(printable(text), style="dim", no_wrap=True, overflow="ellipsis")

    def line(self) -> str:
        snapshot, rows = self._advance(overall=False)
        parts = [f"done {self._amount(*each)}" for each in snapshot.progress.items()]
        for row, rate in rows:
            figures = [
                f"{_rate(rate)}/s",
                "" if row.fill is None else f"fill {row.fill:.0%}",
                f"{row.workers} workers" if (row.workers or 0) > 1 else "",
                _latency(row),
                _losses(row),
                _state(row),
            ]
            parts.append(f"{label_of(row, self._several)} {', '.join(filter(None, figures))}")
        return " | ".join(parts)


class Prints(FileProxy):
    """Shows what is printed above the table. Its base would read a flushed line as markup."""

    _is_mid_line = False

    def write(self, text: str) -> int:
        length = super().write(text)
        self._is_mid_line = not text.endswith("\n") if text else self._is_mid_line
        return length

    def flush(self) -> None:
        if self._is_mid_line:
            self.write("\n")


def _bar(share: float, colour: str) -> Text:
    full = round(share * _BAR_WIDTH)
    return Text.assemble(("█" * full, colour), ("░" * (_BAR_WIDTH - full), "dim"), f" {share:4.0%}")


def _state(row: Row) -> str:
    return "paused" if row.paused else "bottleneck" if row.bottleneck else ""


def _rate(rate: float) -> str:
    return f"{rate:,.{0 if rate >= 10 else 1}f}"


def _latency(row: Row) -> str:
    return ", ".join(
        f"{verb} p50 {_duration(times.quantile(0.5))} p99 {_duration(times.quantile(0.99))}"
        for verb, times in (("wait", row.wait_times), ("call", row.call_times))
        if times is not None and times.count
    )


def _duration(seconds: float | None) -> str:
    if seconds is None or seconds < 0.001:
        return "<1 ms"
    return f"{_rate(seconds * 1000)} ms" if seconds < 1 else f"{_rate(seconds)} s"


def _losses(row: Row) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in row.lost.items() if count)


def _share(progress: cf.Progress) -> float:
    return min(1.0, progress.done / progress.total) if progress.total else 1.0


def _amount(progress: cf.Progress) -> str:
    if progress.unit == "bytes":
        return f"{decimal(progress.done)} of {decimal(progress.total)}"
    return f"{progress.done:,} of {progress.total:,} items"
