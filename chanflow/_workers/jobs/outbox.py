"""Finished work, waiting for its turn to leave the stage."""

from operator import itemgetter
from typing import Any

import attrs

from ..._base.bell import Bell
from ..._base.nothing import NOTHING
from ..._chain.hooks import Watcher
from ..._chain.opening import open_chain
from ..._chain.receive import ReceiveChain
from ..._chain.send import SendChain
from .lanes import Job


@attrs.define
class Special:
    """An entry that is not a call's result. One class, so the common case is one type check.

    Attributes:
        item: The item whose call has failed.
        error: What stands for its failure.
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
        self._watcher = Watcher(bell.ring)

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

    def open_stream(self, position: int, capacity: int) -> SendChain[Any]:
        """For results that go before that job's entry. Close it once the entry has been put."""
        tx, rx = open_chain[Any](capacity)
        self.put(position, Special(stream=rx))
        return tx

    def has_finished_work(self) -> bool:
        entry = self.entries.get(self.wanted, NOTHING)
        if type(entry) is Special and entry.stream is not None:
            return entry.stream._chain.held > 0
        return entry is not NOTHING

    def take(self, most: int) -> tuple[list[Any], list[Any], Special | None]:
        """Take what may leave, in this order: streamed results, entries, and a failure."""
        entries, number = self.entries, self.wanted
        taken, stop = [], number + min(most, len(entries))
        while number < stop and (entry := entries.pop(number, NOTHING)) is not NOTHING:
            if type(entry) is not Special:
                taken.append(entry)
                number += 1
            elif taken:
                entries[number] = entry
                break
            elif entry.stream is None:
                self.wanted += 1
                return [], [], entry
            elif entry.stream._has_ended():
                entries[number] = entry.then
            else:
                entries[number] = entry
                return self._take_streamed(entry.stream), [], None
        self.wanted = number
        return [], taken, None

    def _take_streamed(self, rx: ReceiveChain[Any]) -> list[Any]:
        results: list[Any] = []
        rx._chain.take_more(results, rx._chain.held)
        if not results:
            rx._chain.listen(self._watcher)
        return results


class UnorderedOutbox(Outbox):
    """Entries are filed as they come, but a failure waits for the items before it."""

    def __init__(self, bell: Bell) -> None:
        super().__init__(bell)
        self._filed = 0
        self._stream: tuple[SendChain[Any], ReceiveChain[Any]] | None = None  # shared by all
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

    def open_stream(self, position: int, capacity: int) -> SendChain[Any]:
        if self._stream is None:
            self._stream = open_chain[Any](capacity)
            self.bell.ring()
        return self._stream[0].clone()

    def take(self, most: int) -> tuple[list[Any], list[Any], Special | None]:
        _, entries, failure = super().take(most)
        return self._take_streamed(self._stream[1]) if self._stream else [], entries, failure

    def _file(self, entry: Any) -> None:
        self.entries[self._filed] = entry
        self._filed += 1
        self.bell.ring()
