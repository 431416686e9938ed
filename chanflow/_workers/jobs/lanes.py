"""Jobs that take turns by key."""

from collections import deque
from collections.abc import Callable, Hashable
from typing import Any

from trio.lowlevel import disable_ki_protection

Job = tuple[int, Any]  # an item's position in the input, and the item


class Lanes:
    """One line of jobs for each key. The first in a line may go on; an empty line is deleted."""

    def __init__(self, key: Callable[[Any], Hashable]) -> None:
        self._key = key
        self._lines: dict[Hashable, deque[Job]] = {}
        self.keys: dict[int, Hashable] = {}  # of the jobs in the lines, by position

    @property
    def waiting(self) -> int:
        return len(self.keys) - len(self._lines)

    @disable_ki_protection
    def enter(self, job: Job) -> bool:
        """Say whether ``job`` is first in its line. If not, `leave` will return it in its turn."""
        if job[0] in self.keys:
            return True
        key_of = self._key
        key = key_of(job[1])
        line = self._lines.get(key)
        self.keys[job[0]] = key
        if line is None:
            self._lines[key] = deque((job,))
            return True
        line.append(job)
        return False

    def leave(self, position: int) -> Job | None:
        """Return the job that is now first in that one's line, if there is any."""
        if position not in self.keys:
            return None
        key = self.keys.pop(position)
        line = self._lines[key]
        line.popleft()
        if line:
            return line[0]
        del self._lines[key]
        return None
