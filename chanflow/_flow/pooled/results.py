"""Filing what a call returned or raised, as the stage's verb requires."""

from typing import Any

from ..._workers.chunks import LostResult
from ..meters import Meter
from ..segments.base import Segment
from ..stages import CallStage, Verb
from .expanding import ExpandingIntake
from .intake import Intake
from .lanes import Job
from .outbox import NO_RESULT, Absorbed, Outbox, Special, Stream


class Results:
    def __init__(
        self, segment: Segment, stage: CallStage, meter: Meter, intake: Intake, outbox: Outbox
    ) -> None:
        self.segment = segment
        self.stage = stage
        self.meter = meter
        self.intake = intake
        self.outbox = outbox
        self.bare = stage.verb is Verb.MAP and stage.key is None  # results are filed as they are
        self.holds_adds = stage.verb is Verb.EXPAND and bool(stage.call.retry or stage.call.run_in)
        intake.on_end = outbox.bell.ring
        intake.on_bad_key = self.fail

    def succeed_all(self, jobs: list[Job], results: list[Any]) -> None:
        put = self.outbox.put
        for job, result in zip(jobs, results, strict=True):
            if type(result) is LostResult:
                self.fail(job, result.error)
            elif self.bare:
                put(job[0], result)
            else:
                self.succeed(job, result)

    def succeed(self, job: Job, result: Any) -> None:
        position, item = job
        verb = self.stage.verb
        try:
            if verb is Verb.FILTER:
                result = item if result else NO_RESULT
            elif verb is Verb.FOR_EACH:
                result = NO_RESULT
            elif verb is Verb.FLAT_MAP:
                result = Special(list(result))
            elif isinstance(self.intake, ExpandingIntake):
                result = self._finish_expanding(self.intake, result)
        except Exception as error:
            self.fail(job, error)
        else:
            self.outbox.put(position, result)
            self.intake.release(position)

    def _finish_expanding(self, intake: ExpandingIntake, result: Any) -> Any:
        if self.holds_adds:
            result, added = result
            for item in added:
                intake.add(item)
        if intake.overflow is not None:  # the function swallowed it
            raise intake.overflow
        return result

    def fail(self, job: Job, error: Exception, stream: Stream | None = None) -> None:
        position, item = job
        intake = self.intake
        self.meter.failed += 1
        if self.segment.absorbs(self.stage, error):
            entry = Special(Absorbed(item, error))
            if stream is None:
                self.outbox.put(position, entry)
        else:
            intake.last_wanted = min(intake.last_wanted, position)
            failure = self.segment.failed(self.meter, position, error)
            entry = Special(failure)
            if stream is None:
                self.outbox.put_failure(position, failure, intake.started)
        if stream is not None:
            stream.last_entry = entry
        intake.release(position)
