"""One shape for everything that can be watched."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import attrs

import chanflow as cf


class Watchable(Protocol):
    """A run, a chain end, a broadcast, a pool or a service."""

    def statistics(self) -> Any: ...


@attrs.frozen
class Row:
    """A stage, chain, pool or service at one moment.

    Attributes:
        subject: The name of what is being watched.
        name: The stage's name, made unique within its run; otherwise the subject's.
        items: Items that it has passed on, delivered or completed.
        lost: Items that it has lost, by reason.
        fill: The fill of a stage's output, of a chain or of a service's queue, if it has one.
        workers: Its workers, if it has any.
        bottleneck: Whether it is its run's bottleneck.
        seconds: A stage's time busy, starved and blocked.
        paused: Whether it is waiting for a back end that refuses every call.
        wait_times: How long its items have waited since it was first watched, if it has a pool.
        call_times: Likewise, how long their calls took.
    """

    subject: str
    name: str
    items: int
    lost: dict[str, int] = attrs.Factory(dict)
    fill: float | None = None
    workers: int | None = None
    bottleneck: bool = False
    seconds: dict[str, float] = attrs.Factory(dict)
    paused: bool = False
    wait_times: cf.Histogram | None = None
    call_times: cf.Histogram | None = None


@attrs.frozen
class Snapshot:
    rows: list[Row]
    progress: dict[str, cf.Progress]
    starting: set[str]  # the runs whose sources have given nothing yet, and may be skipping


class Subjects:
    def __init__(self, unnamed: Sequence[Watchable], named: dict[str, Watchable]) -> None:
        subjects = [*unnamed, *named.values()]
        if not subjects:
            raise TypeError("pass at least one run, chain end, broadcast, pool or service")
        defaults = [_default_name(subject) for subject in subjects]
        names = made_unique([*defaults[: len(unnamed)], *named])
        self._subjects = dict(zip(names, subjects, strict=True))

    def measure_latency(self) -> None:
        for subject in self._subjects.values():
            getattr(subject, "measure_latency", lambda: None)()

    def __len__(self) -> int:
        return len(self._subjects)

    def snapshot(self) -> Snapshot:
        rows: list[Row] = []
        progress, starting = {}, set()
        for name, subject in self._subjects.items():
            statistics = subject.statistics()
            if isinstance(statistics, cf.RunStatistics):
                rows += _stage_rows(name, statistics)
                if statistics.progress is not None:
                    progress[name] = statistics.progress
                if not statistics.stages[0].emitted:
                    starting.add(name)
            else:
                rows.append(_single_row(name, statistics))
        return Snapshot(rows, progress, starting)

    def decisions(self) -> list[cf.Decision]:
        logs = (getattr(subject, "decisions", ()) for subject in self._subjects.values())
        return sorted((each for log in logs for each in log), key=lambda each: each.time)


_KINDS = {
    cf.RunStatistics: "run",
    cf.ChainStatistics: "chain",
    cf.BroadcastStatistics: "broadcast",
    cf.PoolStatistics: "pool",
    cf.ServiceStatistics: "service",
}


def _default_name(subject: Watchable) -> str:
    statistics = subject.statistics() if hasattr(subject, "statistics") else None
    if type(statistics) not in _KINDS:
        raise TypeError(
            "only a run, chain end, broadcast, pool or service can be watched, got "
            + type(subject).__name__
            + ("; open the flow, and pass the run" if isinstance(subject, cf.Flow) else "")
        )
    return getattr(statistics, "name", None) or _KINDS[type(statistics)]


def made_unique(names: list[str]) -> list[str]:
    counts = Counter[str]()
    unique: dict[str, None] = {}
    for name in names:
        candidate = name
        while candidate in unique:
            counts[name] += 1
            candidate = f"{name} #{counts[name] + 1}"
        unique[candidate] = None
    return list(unique)


def _stage_rows(subject: str, run: cf.RunStatistics) -> Iterator[Row]:
    namesakes = [stage for stage in run.stages if stage.name == run.bottleneck]
    slowest = max(namesakes, key=lambda stage: stage.busy, default=None)
    *names, consumer = made_unique([*(stage.name for stage in run.stages), "consumer"])
    for name, stage in zip(names, run.stages, strict=True):
        yield Row(
            subject,
            name,
            stage.emitted,
            {"failed": stage.failed, **_drops(stage), "abandoned": stage.abandoned},
            stage.fill,
            stage.workers or None,
            stage is slowest,
            {"busy": stage.busy, "starved": stage.starved, "blocked": stage.blocked},
            stage.paused,
            stage.wait_times,
            stage.call_times,
        )
    is_slowest = slowest is None and run.bottleneck is not None
    yield Row(subject, consumer, run.stages[-1].emitted, bottleneck=is_slowest)


def _drops(statistics: cf.StageStatistics | cf.ChainStatistics) -> dict[str, int]:
    return {"dropped": statistics.dropped - statistics.expired, "expired": statistics.expired}


def _single_row(name: str, statistics: Any) -> Row:
    def counts(*reasons: str) -> dict[str, int]:
        return {reason: getattr(statistics, reason) for reason in reasons}

    if isinstance(statistics, cf.ChainStatistics):
        lost = _drops(statistics) | counts("rejected")
        return Row(name, name, statistics.delivered, lost, statistics.fill)
    if isinstance(statistics, cf.BroadcastStatistics):
        return Row(name, name, statistics.offered - statistics.dropped, counts("dropped"))
    if isinstance(statistics, cf.PoolStatistics):
        pool, lost, fill = statistics, {}, None
    else:
        pool, fill = statistics.pool, statistics.queue.fill
        lost = counts("failed", "cancelled", "rejected", "evicted", "expired", "deadline")
    return Row(
        name,
        name,
        statistics.completed,
        lost,
        fill,
        pool.workers,
        paused=pool.paused,
        wait_times=pool.wait_times,
        call_times=pool.call_times,
    )


def printable(text: str) -> str:
    """Keep a user's text from moving the cursor or breaking a line."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def label_of(row: Row, several: bool) -> str:
    return printable(
        f"{row.subject}: {row.name}" if several and row.name != row.subject else row.name
    )
