"""A running flow, as its consumer sees it."""

from typing import Any, TypeVar

import trio

from .._chain.errors import SenderFailed
from .._chain.receive import Receiver
from .._control.decisions import Decision
from .segments.base import Segment
from .statistics import Outcome, Progress, RunStatistics
from .wiring import Wiring

T = TypeVar("T", covariant=True)


class Run(Receiver[T]):
    """A receive channel of a flow's results, made by `Flow.open`.

    Where a chain would raise `SenderFailed`, a run raises the failure itself.
    """

    __slots__ = ("_began", "_ended", "_last", "_outcome", "_shared", "_stopped", "_wiring")

    def __init__(self, wiring: Wiring, last: Segment) -> None:
        super().__init__(last.outlet._chain)
        self._wiring = wiring
        self._last = last
        self._shared = last.shared
        self._outcome: Outcome = "running"
        self._stopped = False
        self._began = last.now()
        self._ended: float | None = None

    def __repr__(self) -> str:
        return (
            f"<Run of {' -> '.join(meter.name for meter in self._wiring.meters)}: {self.outcome}>"
        )

    @property
    def outcome(self) -> Outcome:
        """One of "running", "exhausted", "stopped", "cancelled" and "failed"."""
        return self._outcome

    @property
    def decisions(self) -> tuple[Decision, ...]:
        """What the controller has lately done for ``workers=Auto(...)`` and ``pace=``."""
        return self._shared.controller.decisions

    def stop(self) -> None:
        """Stop reading the source. All that was read is finished, and then the run ends."""
        if not self._chain.sealed:
            self._stopped = True
            for segment in self._wiring.segments:
                segment.stop()

    def close(self) -> None:
        """Cancel the work, as leaving the block does."""
        chain = self._chain
        complete = chain.sealed and not chain.buffer and chain.failure is None
        self._conclude(self._clean_outcome() if complete else "cancelled")
        self._last.cancel()
        super().close()

    def _clean_outcome(self) -> Outcome:
        return "stopped" if self._stopped else "exhausted"

    def _conclude(self, outcome: Outcome) -> None:
        if self._outcome == "running":
            self._outcome = outcome

    def _explain(self, error: Exception) -> BaseException:
        if isinstance(error, trio.EndOfChannel):
            self._conclude(self._clean_outcome())
            return error
        if self._closed:
            return error
        cause = error.__cause__
        failure = (
            cause if isinstance(error, SenderFailed) and isinstance(cause, Exception) else error
        )
        self._conclude("failed")
        self._shared.failures.hand_over(failure)
        return failure

    def statistics(self) -> RunStatistics:
        """Describe the run and each stage. This also works after the block has ended."""
        wiring = self._wiring
        for refresh in wiring.refreshers:
            refresh()
        over = self._ended is not None
        stages = tuple(meter.statistics(over) for meter in wiring.meters)
        pressures: list[tuple[float, Any]] = [
            (max(meter.busy, meter.pressure), meter.name) for meter in wiring.meters
        ]
        pressures.append((self._last.blocked.seconds, "consumer"))
        pressure, bottleneck = max(pressures, key=lambda pair: pair[0])
        return RunStatistics(
            stages=stages,
            lost=sum(stage.dropped + stage.failed + stage.abandoned for stage in stages),
            bottleneck=bottleneck if pressure else None,
            outcome=self._outcome,
            elapsed=(self._last.now() if self._ended is None else self._ended) - self._began,
            progress=self._progress(),
        )

    def _progress(self) -> Progress | None:
        parts = [segment.progress() for segment in self._wiring.source_segments]
        known = [part for part in parts if part is not None]
        if len(known) < len(parts) or len({part.unit for part in known}) > 1:
            return None
        done, total = sum(part.done for part in known), sum(part.total for part in known)
        return Progress(done, total, known[0].unit)
