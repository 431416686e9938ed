"""Where each branch of ``route`` or ``tee`` begins, and where their results come together."""

from typing import Any

from ..._base.raising import raise_as_is
from .base import Reader, Reading, Source
from .merge import MergeReader


class BranchSource(Source):
    """The engine reads it from the trunk. It has the trunk's ``resume``, for its stages' checks."""

    def __init__(self, label: str, resume: str | None) -> None:
        super().__init__(single_use=False)
        self.label = label
        self.resume = resume

    def __str__(self) -> str:
        return self.label

    def open(self, reading: Reading) -> Reader:
        raise RuntimeError(
            f"the branch {self.label!r} runs as part of its flow, and can't be opened by itself; "
            "return it from the branch's function"
        )


class BranchesSource(Source):
    def __init__(self, starts: list[BranchSource], *, routes: bool) -> None:
        super().__init__(single_use=False)
        self.starts = starts
        self.routes = routes

    def __str__(self) -> str:
        return "branches"

    def open(self, reading: Reading) -> Reader:
        return _BranchesReader(reading)


class _BranchesReader(MergeReader):
    """A failure waits here until the other branches have finished."""

    def __init__(self, reading: Reading) -> None:
        super().__init__(reading, 2 * reading.capacity)
        assert reading.fork is not None
        self._fork = reading.fork

    def alike(self, index: int, items: list[Any]) -> list[Any]:
        return self._fork.returned(index, super().alike(index, items))

    def more(self, index: int) -> list[Any]:
        """The rest of a round, since a pass of the scheduler for each branch would cost more."""
        results = []
        for other, rx in enumerate(self.inputs):
            if other != index and rx._chain.held:
                items: list[Any] = []
                rx._chain.take_more(items, self.at_once)
                results += self.alike(other, items)
        return results

    def on_input_ended(self, index: int) -> None:
        self._fork.on_branch_ended(index)

    def on_input_failed(self, error: Exception) -> None:
        self._fork.on_branch_failed(error)

    async def read(self, in_bulk: int) -> Any:
        items = await super().read(in_bulk)
        if items is None and (ending := self._fork.ending) is not None:
            raise_as_is(ending)
        return items
