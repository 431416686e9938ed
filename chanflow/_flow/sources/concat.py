"""The results of several flows, one after another."""

from typing import Any

import trio

from .base import Reader, Reading, Source
from .joins import JoinReader


class ConcatSource(Source):
    cues_inputs = True

    def __init__(self) -> None:
        super().__init__(single_use=False)

    def __str__(self) -> str:
        return "concat"

    def open(self, reading: Reading) -> Reader:
        return _ConcatReader(reading)


class _ConcatReader(JoinReader):
    name = "concat"

    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        self._cues = reading.cues
        self._index = 0

    async def read(self, in_bulk: int) -> list[Any] | None:
        while (index := self._index) < len(self.inputs):
            self._cues[index].set()
            try:
                return self.alike(index, await self.inputs[index].receive_many(self.at_once))
            except trio.EndOfChannel:
                self._index += 1
        return None
