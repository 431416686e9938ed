"""Jobs that take turns by key."""

from collections import deque
from collections.abc import Callable, Hashable
from typing import Any

from trio.lowlevel import disable_ki_protection

type Job = tuple[int, Any]  # an item's position in the input, and the item


class Lanes:
    """Up to ``width`` jobs with one key may go on. Others wait in that key's line, in order."""

    def __init__(self, key: Callable[[Any], Hashable], width: int = 1) -> None:
        self.waiting = 0
        self.keys: dict[int, Hashable] = {}  # of the jobs that have entered, by position
        self._key = key
        self._width = width
        self._entered: dict[Hashable, int] = {}
        self._lines: dict[Hashable, deque[Job]] = {}

    @disable_ki_protection
    def enter(self, job: Job) -> bool:
        """Say whether ``job`` may go on. If not, `leave` will return it in its turn."""
        if job[0] in self.keys:
            return True
        key = self._key(job[1])
        ahead = self._entered.get(key, 0)
        self._entered[key] = ahead + 1
        self.keys[job[0]] = key
        if ahead < self._width:
            return True
        if ahead == self._width:
            self._lines[key] = deque()
        self._lines[key].append(job)
        self.waiting += 1
        return False

    def leave(self, position: int) -> Job | None:
        """Return the job that may go on in that one's place, if there is any."""
        if position not in self.keys:
            return None
        key = self.keys.pop(position)
        if not (left := self._entered.pop(key) - 1):
            return None
        self._entered[key] = left
        if left < self._width:
            return None
        self.waiting -= 1
        return (self._lines.pop(key) if left == self._width else self._lines[key]).popleft()
