"""What the segments of one run share."""

import time
from functools import cached_property

import trio

from ..._base.raising import add_note, describe
from ..._base.supervisor import Supervisor
from ..._base.turns import current_turn, on_virtual_time
from ..._control.steering import Steering
from ..._workers.resources import Resources
from ..tracking.books import Books
from ..tracking.tracker import Tracker

_MOST_NOTES = 10


class Shared(Supervisor):
    def __init__(self, books: Books | None, *, timed: bool) -> None:
        super().__init__()
        self.books = books  # if any of its sources is tracked
        self.turn = current_turn()
        self.timed = timed  # someone may look at its statistics
        self._unreported: list[tuple[BaseException, str]] = []
        self.resources: list[Resources] = []
        self.failure: BaseException | None = None  # what the run is bound to end with
        self.may_linger = False  # see `Reader.may_linger`

    @cached_property
    def steering(self) -> Steering:
        return Steering(self.start_helper)

    @cached_property
    def epoch(self) -> float:
        """What to add to trio's time, for the calendar's."""
        return 0.0 if on_virtual_time() else time.time() - trio.current_time()

    @property
    def tracker(self) -> Tracker:
        assert self.books is not None
        return self.books.tracker

    def record(self, error: BaseException, stage: str, position: int | None) -> None:
        where = f"stage {stage!r}" + ("" if position is None else f", at item {position}")
        add_note(error, f"in {where}")
        if len(self._unreported) <= _MOST_NOTES:
            self._unreported.append((error, where))

    def note_other_failures(self, raised: BaseException) -> None:
        for other, where in self._unreported:
            if other is not raised:
                add_note(raised, f"a later failure in {where}: {describe(other)}")
        self._unreported.clear()

    def doom(self, error: BaseException | None) -> None:
        """The run can no longer end well. With no ``error``, it has been cancelled."""
        if isinstance(error, Exception):
            self.failure = error
        for resources in self.resources:
            resources.fail(error)

    def fail(self, error: BaseException) -> None:
        super().fail(error)
        self.doom(error)
