"""The ``write_lines`` stage: a segment's reader, which returns lines once they are written."""

import sys
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import trio

from ..._base.raising import raise_as_is
from ..._base.threads import in_thread
from ..._files.writing import LineWriter
from ..._workers.jobs.sizes import Sizes
from ..sources.base import Reader
from ..stages import WriteStage
from ..tracking.saving import Saver
from .links import Link, LinkEnd

_LINES_AT_ONCE = 1 << 13  # going to a thread takes as long as writing hundreds
_PASSES = 2  # of the scheduler, to be sure that the sender has had a step

_line_of, _tag_of = itemgetter(0), itemgetter(1)


class WritingReader(Reader):
    """With a ``saver``, that opens and closes the file. With none, it opens as late as it can,
    so that a run which fails at once leaves the old file alone.
    """

    can_leave = False

    def __init__(
        self, inlets: Sequence[LinkEnd[Any]], stage: WriteStage, saver: Saver | None
    ) -> None:
        self.name = stage.name
        self._rx = inlets[0]
        self._link = link = self._rx._link
        self._writer = LineWriter(stage.path, stage.encoding)
        self._saver = saver
        self._output = None if saver is None else saver.add_output(self._writer)
        self._sizes = Sizes()
        self._unwritten = 0
        self._needed = sys.maxsize
        self._error: Exception | None = None
        self.strict_chains = self._rx._strict_chains()
        self._wide_links: list[Link] = []
        self.fit(link)

    def fit(self, link: Link) -> Link:
        """Let a wide link hold more than the usual only once the lines have proved short."""
        self._wide_links.append(link)
        link.narrow(link.shape.capacity)
        return link

    def begin(self, most: float) -> None:
        self._needed = int(min(self._needed, most))

    async def read(self, in_bulk: int) -> list[Any] | None:
        if self._error is not None:
            self.has_failed = True
            raise_as_is(self._error)
        items = await self._gather()
        try:
            if self._saver is not None:
                await self._saver.open()
            if not self._writer.is_open:
                await in_thread(self._writer.replace)
            if not items:
                await in_thread(self._close)
                return None
            return await self._write(items)
        except Exception:
            self.has_failed = True
            self._unwritten -= bool(items)  # one counts as failed
            raise

    async def _gather(self) -> list[Any]:
        """Take what comes without a wait, so that a busy stage before us makes large writes."""
        try:
            items = await self._rx.receive_many(self._needed)
        except trio.EndOfChannel:
            return []
        most = min(_LINES_AT_ONCE, self._sizes.most_items, self._needed)
        self._unwritten = len(items)
        while len(items) < most and not self.strict_chains:
            for _ in range(_PASSES):
                await trio.lowlevel.checkpoint()
            self._link.chain.take_more(items, self._needed - len(items))
            if len(items) == self._unwritten:
                break
            self._unwritten = len(items)
        return items

    async def _write(self, items: list[Any]) -> list[Any]:
        lines = list(map(_line_of, items)) if self._link.shape.is_tracked else items
        try:
            data = self._writer.encode(lines)
        except TypeError, UnicodeError:
            count, self._error = self._first_bad(lines)
            self._link.sender.cancel()
            self._unwritten -= 1
            if not count:
                return []
            lines, items = lines[:count], items[:count]
            data = self._writer.encode(lines)
        ends = () if self._output is None else self._writer.ends_of(lines, data)
        await in_thread(self._writer.write, data)
        if self._output is not None:
            self._output.on_written(list(map(_tag_of, items)), ends)
        self._unwritten -= len(items)
        self._needed = max(1, self._needed - len(items))
        if self._sizes.learn(len(data) // len(items), 0):
            for link in self._wide_links:
                link.narrow(max(link.shape.capacity, self._sizes.most_items))
        return items

    def _first_bad(self, lines: list[Any]) -> tuple[int, Exception]:
        for index, line in enumerate(lines):
            if not isinstance(line, str):
                kind = type(line).__name__
                return index, TypeError(f"write_lines needs strings, got {kind}; add .map(str)")
            try:
                self._writer.encode([line])
            except UnicodeError as error:
                return index, error
        raise AssertionError

    @property
    def read_ahead(self) -> int:
        return self._unwritten

    def _close(self) -> None:
        if self._saver is None:
            self._writer.close()

    async def aclose(self) -> None:
        self._close()
