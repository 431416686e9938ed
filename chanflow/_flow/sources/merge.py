"""The results of several flows, served fairly."""

from collections.abc import Iterator
from typing import Any

import trio

from ..._select.selector import Selector
from .base import Reader, Reading, Source
from .joins import JoinReader


class MergeSource(Source):
    def __init__(self, budget: int) -> None:
        super().__init__(single_use=False)
        self._budget = budget

    def __str__(self) -> str:
        return "merge"

    def open(self, reading: Reading) -> Reader:
        return MergeReader(reading, self._budget)


class MergeReader(JoinReader):
    name = "merge"

    def __init__(self, reading: Reading, budget: int) -> None:
        super().__init__(reading)
        # An item from a strict chain must not wait for another input's long turn.
        budget = 1 if self.strict_chains else budget
        self._selector = Selector(dict(enumerate(self.inputs)), budget, self.on_input_ended)

    def more(self, index: int) -> list[Any]:
        """Results to follow that input's turn."""
        return []

    def on_input_ended(self, index: int) -> None:
        pass

    def on_input_failed(self, error: Exception) -> None:
        raise error

    async def read(self, in_bulk: int) -> Any:
        await trio.lowlevel.checkpoint()  # so that a busy input has refilled by its next turn
        try:
            index, items = await self._selector.receive_turn()
        except trio.EndOfChannel:
            return None
        except Exception as error:
            self.on_input_failed(error)
            return []
        items = self.alike(index, items)
        return self._one_by_one(items) if self.strict_chains else items + self.more(index)

    def _one_by_one(self, first: list[Any]) -> Iterator[Any]:
        yield from first
        try:
            while True:
                index, item = self._selector.receive_nowait()
                yield from self.alike(index, [item])
        except trio.WouldBlock, trio.EndOfChannel:
            pass
        except Exception as error:
            self.on_input_failed(error)
