"""What a run reports about itself."""

from typing import Literal

import attrs

from .._workers.latency import Histogram

Outcome = Literal["running", "exhausted", "stopped", "cancelled", "failed"]


@attrs.frozen
class StageStatistics:
    """A snapshot of a source or a stage. Times are in seconds.

    Attributes:
        name: The stage's name.
        received: Items that it has taken in; for a source, that it has read.
        emitted: Results that the next stage, or the consumer, has taken.
        failed: Items whose call failed, whether or not ``on_error`` took them.
        dropped: Items that a buffer dropped or rejected.
        abandoned: Items and results that it still had when the run ended.
        workers: Its current number of workers.
        fill: How full its output is, or None if it is fused with the next stage.
        busy: Time spent working, as the mean over its workers. Sampled in fused stages.
        starved: Time spent waiting for input. Fused stages share it.
        blocked: Time spent waiting for room in its output. Fused stages share it.
        paused: Whether it is waiting for a back end that refuses every call.
        expired: Those of the dropped items that had reached ``max_age``.
        wait_times: As in `PoolStatistics`, for a stage with a pool, after `Run.measure_latency`.
        call_times: Likewise.
    """

    name: str
    received: int
    emitted: int
    failed: int = 0
    dropped: int = 0
    abandoned: int = 0
    workers: int = 1
    fill: float | None = None
    busy: float = 0.0
    starved: float = 0.0
    blocked: float = 0.0
    paused: bool = False
    expired: int = 0
    wait_times: Histogram | None = None
    call_times: Histogram | None = None


@attrs.frozen
class Progress:
    """How much of a source of known size is finished.

    Attributes:
        done: The amount whose work is finished, or that an earlier run did. It is an estimate for
            bytes, and past a ``batch``, a ``flat_map`` or a ``merge``.
        total: The source's size.
        unit: "items", or "bytes" for files. Compressed files count as they are on disk.
    """

    done: int
    total: int
    unit: Literal["items", "bytes"]


@attrs.frozen
class RunStatistics:
    """A snapshot of a run.

    Attributes:
        stages: The source, then each stage. The inputs of a merge come before it.
        lost: Items dropped, failed or abandoned, over all stages. A list from ``batch`` counts
            as the items in it. What ``stop()`` gives back to a tracked source is not lost.
        bottleneck: The name of the stage that has held the run up most, or "consumer".
            None until some time has passed.
        outcome: The run's outcome so far.
        elapsed: Seconds since the run was opened, up to its end.
        progress: None unless the size of every source is known.
        skipped: Items that an earlier run had done, under ``resume``. For files, lines.
    """

    stages: tuple[StageStatistics, ...]
    lost: int
    bottleneck: str | None
    outcome: Outcome
    elapsed: float
    progress: Progress | None
    skipped: int = 0
