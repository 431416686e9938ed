"""A tracked stage's workers. Jobs hold bare items, whose envelopes wait in the intake."""

import heapq
from collections.abc import Callable, Generator
from contextlib import contextmanager
from typing import Any

import trio

from ..._base.mistakes import ProgramError
from ..._workers.blame import Record
from ..._workers.jobs.lanes import Job
from ..._workers.pool import Seat
from ..stages import OperatorStage
from ..tracking.tracker import Envelope, Tag, Tracker
from .brakes import GIVEN_BACK, Brake
from .links import Link
from .segment import Segment
from .workers import StagePool

_GRACE_SECONDS = 1  # after `stop`, for jobs that are waiting for a key, a rate, a retry or a pause


class _GivenBack(ProgramError):
    pass


class TrackedPool(StagePool):
    def __init__(
        self, segment: Segment, link: Link, stage: OperatorStage, tracker: Tracker, brake: Brake
    ) -> None:
        super().__init__(segment, link, stage)
        self._tracker = tracker
        self._brake = brake
        self._is_spent = stage.operator.is_spent
        self.files_in_bulk = self._is_spent is None
        self._waits: dict[Seat, trio.CancelScope] = {}
        self._first_unbegun = 0  # as of `stop`
        self._is_overdue = False
        self._grace = trio.CancelScope()
        self._last_passed: Tag = None

    def seconds_per_call(self) -> float:
        figures = self.statistics()
        calls = figures.completed + figures.busy
        return (figures.busy_time + figures.resting_time) / max(1, calls)

    def _succeed(self, job: Job, result: Any) -> None:
        if self._is_spent is not None and self._is_spent(result):  # it needn't wait for its turn
            tag = self.intake.unfinished[job[0]][1]
            self.intake.unfinished[job[0]] = job[1], None
            self._tracker.release(tag)
        super()._succeed(job, result)

    def _packer(self, job: Job) -> Callable[[Any], Any]:
        tag = self.intake.unfinished[job[0]][1]
        return lambda result: (result, tag)

    def taken(self, streamed: list[Envelope]) -> list[Envelope]:
        """A generator's own reference outlasts what it streams, so these can get theirs late."""
        streamed = [each for each in streamed if not self._is_past_a_hole(each[1])]
        for _, tag in streamed:
            self._tracker.retain(tag)
        return streamed

    def packed(self, results: list[Any]) -> list[Envelope]:
        """For the results that have just left an ordered outbox, if no operator must see them."""
        positions = range(self.outbox.wanted - len(results), self.outbox.wanted)
        tags = [envelope[1] for envelope in map(self.intake.unfinished.pop, positions)]
        self._last_passed = tags[-1] if tags else self._last_passed
        return list(zip(results, tags, strict=True))

    def passed(self, envelope: Envelope, result: Any) -> Any:
        """The result that the operator is to get."""
        self._last_passed = envelope[1]
        return (
            GIVEN_BACK if self._brake.given_back and self._is_past_a_hole(envelope[1]) else result
        )

    def _is_past_a_hole(self, tag: Tag) -> bool:
        """If it went on, the next run would put an earlier item's result after its own."""
        is_past = self._brake.given_back > 0 and self._stage.options.ordered
        return is_past and self._tracker.can_give_back(tag)

    def stop(self) -> None:
        intake = self.intake
        if intake.declines is not None or self._nursery is None or self._closed:
            return
        self._first_unbegun = intake.numbered[0][0] if intake.numbered else intake.started
        last = intake.unfinished.get(self._first_unbegun - 1)
        self._brake.last_tag = self._last_passed if last is None else last[1]
        intake.declines, intake.in_bulk = self._declines, False
        while intake.numbered:
            heapq.heappush(intake.ready, intake.numbered.pop())
        self._nursery.start_soon(self._end_waits, name=f"chanflow helper of {self.name}")

    async def _end_waits(self) -> None:
        with self._grace:
            await trio.sleep(_GRACE_SECONDS)
            self._is_overdue = True
            for seat in self._waits:
                self._end_wait(seat)

    def close(self) -> None:
        super().close()
        self._grace.cancel()

    def _declines(self, job: Job) -> bool:
        brake, tag = self._brake, self.intake.unfinished[job[0]][1]
        is_new = job[0] >= self._first_unbegun
        is_due = tag != brake.last_tag if is_new else self._is_overdue
        if declined := is_due and brake.gives_back(tag, was_slow_lately=not self.is_quick):
            super()._succeed(job, GIVEN_BACK)
        elif is_new:
            brake.last_tag = tag
        return declined

    def _end_wait(self, seat: Seat) -> None:
        """In any stage, since a back end that is down must not hold the stop up."""
        tag = self.intake.unfinished[seat.position][1]
        if self._is_overdue and self._tracker.can_give_back(tag):
            self._waits[seat].cancel()

    @contextmanager
    def waiting_to_call(self, seat: Seat, *, backing_off: bool = False) -> Generator[None]:
        with self.resting(seat, backing_off=backing_off), trio.CancelScope() as scope:
            self._waits[seat] = scope
            try:
                self._end_wait(seat)
                yield
            finally:
                del self._waits[seat]
        if scope.cancelled_caught:
            if self.throttle is not None:
                self.throttle.forget(seat)
                self.throttle.give_up(seat, Record())
            raise _GivenBack

    def fail(self, job: Job, error: Exception) -> None:
        if isinstance(error, _GivenBack):
            super()._succeed(job, GIVEN_BACK)
        else:
            super().fail(job, error)
