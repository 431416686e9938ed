"""Finished work, waiting for its turn to leave the stage."""

from typing import Any

import attrs

from ..._base.bell import Bell
from ..._chain.receive import ReceiveChain
from ..failures import StageFailed


class Special:
    """An entry that is not one result. One class, so the common case is one type check."""

    __slots__ = ("detail",)

    def __init__(self, detail: "list[Any] | Absorbed | Stream | StageFailed") -> None:
        self.detail = detail


NO_RESULT = Special([])


@attrs.frozen
class Absorbed:
    """A failure for ``on_error``."""

    item: Any
    error: Exception


@attrs.define
class Stream:
    """The results of a generator that is still running."""

    rx: ReceiveChain[Any]
    last_entry: Special = NO_RESULT


class Outbox:
    """Entries are filed under consecutive numbers: here, their input positions."""

    def __init__(self) -> None:
        self.entries: dict[int, Any] = {}
        self.wanted = 0  # the number that the emitter is waiting for
        self.bell = Bell()

    def put(self, position: int, entry: Any) -> None:
        self.entries[position] = entry
        if position == self.wanted:
            self.bell.ring()

    def put_failure(self, position: int, failure: StageFailed, started: int) -> None:
        self.put(position, Special(failure))


class UnorderedOutbox(Outbox):
    """Entries are filed as they come, but a failure waits for the items before it."""

    def __init__(self) -> None:
        super().__init__()
        self._filed = 0
        # Positions that have not finished are those from _frontier on, and the gaps below it.
        self._frontier = 0
        self._gaps: set[int] = set()
        self._failure: tuple[int, StageFailed] | None = None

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
            self._file(Special(self._failure[1]))

    def put_failure(self, position: int, failure: StageFailed, started: int) -> None:
        if self._failure is not None and position > self._failure[0]:
            return
        self._failure = (position, failure)
        self._gaps = {gap for gap in self._gaps if gap < position}
        self._gaps.update(range(self._frontier, position))
        self._frontier = started
        if not self._gaps:
            self._file(Special(failure))

    def _file(self, entry: Any) -> None:
        self.entries[self._filed] = entry
        self._filed += 1
        self.bell.ring()
