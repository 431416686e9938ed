"""The results of several flows, side by side."""

from typing import Any

import trio

from ..tracking.tracker import Envelope
from .base import Reader, Reading, Source
from .joins import JoinReader


class ZipSource(Source):
    can_end = makes_values = True

    def __init__(self, strict: bool) -> None:
        super().__init__(single_use=False)
        self._strict = strict

    def __str__(self) -> str:
        return "zip"

    def open(self, reading: Reading) -> Reader:
        return _ZipReader(reading, self._strict)


class _ZipReader(JoinReader):
    name = "zip"
    can_end = True

    def __init__(self, reading: Reading, strict: bool) -> None:
        super().__init__(reading)
        self._strict = strict
        self._books = reading.books
        self._unpaired: list[list[Any]] = [[] for _ in self.inputs]

    async def read(self, in_bulk: int) -> list[Any] | None:
        for index in range(len(self.inputs)):
            if not await self._has_more(index):
                await self._check_all_end(index)
                return None
        rows = list(zip(*self._unpaired, strict=False))
        for items in self._unpaired:
            del items[: len(rows)]
        return rows if self._books is None else list(map(self._packed, rows))

    async def _has_more(self, index: int) -> bool:
        if not self._unpaired[index]:
            try:
                items = await self.inputs[index].receive_many(self.at_once)
            except trio.EndOfChannel:
                return False
            self._unpaired[index] = self.alike(index, items)
        return True

    async def _check_all_end(self, ended: int) -> None:
        """Inputs read ahead by different amounts, so after `stop` their lengths mean nothing."""
        for index in range(len(self.inputs)) if self._strict and not self.stopped else ():
            if await self._has_more(index) and not self.stopped:
                self.has_failed = True
                raise ValueError(
                    f"zip's input {ended + 1} has ended, and input {index + 1} has not; to stop at "
                    "the shortest, pass strict=False"
                )

    def _packed(self, row: tuple[Envelope, ...]) -> Envelope:
        assert self._books is not None
        items, tags = zip(*row, strict=True)
        return items, self._books.tracker.group(list(tags))

    @property
    def read_ahead(self) -> int:
        return sum(map(len, self._unpaired))
