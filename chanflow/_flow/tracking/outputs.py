"""How much of a ``write_lines`` file the next run keeps."""

from collections.abc import Iterable
from itertools import repeat
from operator import itemgetter

from trio.lowlevel import enable_ki_protection

from ..._files.writing import LineWriter
from .tracker import Tag, Tracker


class Output:
    """All that lies past `kept` was made from items that are not done, and will be made again."""

    def __init__(self, writer: LineWriter, tracker: Tracker) -> None:
        self.writer = writer
        self.kept = 0
        self._tracker = tracker
        self._ends: dict[Tag, int] = {}  # where the last line of each source item ends
        tracker.watchers.append(self._settle)

    @enable_ki_protection
    def on_written(self, tags: list[Tag], ends: Iterable[int]) -> None:
        if self._tracker.has_groups:
            last_ends = sorted(dict(zip(tags, ends, strict=True)).items(), key=itemgetter(1))
            for tag, end in last_ends:
                self._ends.update(zip(self._tracker.members(tag), repeat(end)))
                if self._tracker.may_part(tag):  # its lines are kept or cut as one
                    self._tracker.bond([tag])
        else:
            self._ends.update(zip(tags, ends, strict=True))
        self._settle([None])  # an untracked input's lines wait for nothing

    def _settle(self, done: Iterable[Tag]) -> None:
        self.kept = max(self.kept, max(map(self._ends.pop, done, repeat(0))))
