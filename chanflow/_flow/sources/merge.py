"""The results of several flows, served fairly."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import trio

from ..._select.selector import Selector
from .base import Reader, Reading, Source


class MergeSource(Source):
    def __init__(self, budget: int, bare_inputs: frozenset[int]) -> None:
        """Items from ``bare_inputs`` need envelopes, as the other inputs are tracked."""
        super().__init__(single_use=False)
        self._bare_inputs = bare_inputs
        self._budget = budget

    def __str__(self) -> str:
        return "merge"

    def open(self, reading: Reading) -> Reader:
        return _MergeReader(reading, self._budget, self._bare_inputs)


class _MergeReader(Reader):
    name = "merge"
    can_leave = False
    can_time_out = True

    def __init__(self, reading: Reading, budget: int, bare_inputs: frozenset[int]) -> None:
        self._bare_inputs = bare_inputs
        inputs = reading.inputs
        self.strict_chains = tuple(chain for rx in inputs for chain in rx._strict_chains())
        # An item from a strict chain must not wait for another input's long turn.
        self._selector = Selector(dict(enumerate(inputs)), 1 if self.strict_chains else budget)

    async def read(self, in_bulk: int) -> Any:
        await trio.lowlevel.checkpoint()  # so that a busy input has refilled by its next turn
        try:
            index, items = await self._selector.receive_turn()
        except trio.EndOfChannel:
            return None
        items = self._alike(index, items)
        return self._one_by_one(items) if self.strict_chains else items

    def _one_by_one(self, first: list[Any]) -> Iterator[Any]:
        yield from first
        with suppress(trio.WouldBlock, trio.EndOfChannel):
            while True:
                index, item = self._selector.receive_nowait()
                yield from self._alike(index, [item])

    def _alike(self, index: int, items: list[Any]) -> list[Any]:
        return [(item, None) for item in items] if index in self._bare_inputs else items
