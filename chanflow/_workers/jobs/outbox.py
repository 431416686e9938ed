"""Finished work, waiting for its turn to leave the stage."""

from operator import itemgetter
from typing import Any

import attrs

from ..._base.bell import Bell
from ..._base.nothing import NOTHING
from ..._chain.receive import ReceiveChain
from .lanes import Job


@attrs.define
class Special:
    """An entry that is not a call's result. One class, so the common case is one type check.

    Attributes:
        item: The item whose call has failed.
        error: What it raised: an `Exception` for ``on_error``, or else the segment's ending.
        stream: Or, the results of a generator that may still be running.
        then: The entry that takes its place once the stream has ended.
    """

    item: Any = None
    error: BaseException | None = None
    stream: ReceiveChain[Any] | None = None
    then: Any = None


class Outbox:
    """Entries are filed under consecutive numbers: here, their input positions."""

    def __init__(self, bell: Bell) -> None:
        self.entries: dict[int, Any] = {}
        self.wanted = 0  # the number of the next entry to leave
        self.bell = bell

    def put(self, position: int, entry: Any) -> None:
        entries = self.entries
        if type(earlier := entries.get(position)) is Special:
            earlier.then = entry
        else:
            entries[position] = entry
        if position == self.wanted:
            self.bell.ring()

    def put_all(self, jobs: list[Job], entries: list[Any]) -> None:
        """Like `put`, for jobs that have no stream."""
        self.entries.update(zip(map(itemgetter(0), jobs), entries, strict=True))
        if self.wanted in self.entries:
            self.bell.ring()

    def put_failure(self, position: int, failure: Special, started: int) -> None:
        self.put(position, failure)

    def take(self, most: int) -> list[Any]:
        """Take up to ``most`` entries, but stop at a `Special`."""
        pop, number, stop = (
            self.entries.pop,
            self.wanted,
            self.wanted + min(most, len(self.entries)),
        )
        taken = []
        while number < stop and (entry := pop(number, NOTHING)) is not NOTHING:
            if type(entry) is Special:
                self.entries[number] = entry
                break
            taken.append(entry)
            number += 1
        self.wanted = number
        return taken

    def has_finished_work(self) -> bool:
        special = self.peek_special()
        if special is None or special.stream is None:
            return self.wanted in self.entries
        return special.stream._chain.held > 0

    def peek_special(self) -> Special | None:
        entry = self.entries.get(self.wanted)
        return entry if type(entry) is Special else None

    def remove_special(self) -> None:
        special = self.entries.pop(self.wanted)
        if special.stream is None:
            self.wanted += 1
        else:
            self.entries[self.wanted] = special.then


class UnorderedOutbox(Outbox):
    """Entries are filed as they come, but a failure waits for the items before it."""

    def __init__(self, bell: Bell) -> None:
        super().__init__(bell)
        self._filed = 0
        # Positions that have not finished are those from _frontier on, and the gaps below it.
        self._frontier = 0
        self._gaps: set[int] = set()
        self._failure: tuple[int, Special] | None = None

    def put(self, position: int, entry: Any) -> None:
        if position < self._frontier:
            if position not in self._gaps:
                return  # it came after the failure
            self._gaps.remove(position)
        else:
            if position > self._frontier:
                self._gaps.update(range(self._frontier, position))
            self._frontier = position + 1
        self._file(entry)
        if self._failure is not None and not self._gaps:
            self._file(self._failure[1])

    def put_all(self, jobs: list[Job], entries: list[Any]) -> None:
        for (position, _), entry in zip(jobs, entries, strict=True):
            self.put(position, entry)

    def put_failure(self, position: int, failure: Special, started: int) -> None:
        if self._failure is not None and position > self._failure[0]:
            return
        self._failure = (position, failure)
        self._gaps = {gap for gap in self._gaps if gap < position}
        self._gaps.update(range(self._frontier, position))
        self._frontier = started
        if not self._gaps:
            self._file(failure)

    def _file(self, entry: Any) -> None:
        self.entries[self._filed] = entry
        self._filed += 1
        self.bell.ring()
