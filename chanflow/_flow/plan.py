"""A whole flow, as data."""

from collections.abc import Iterator

import attrs

from .sources.base import Source
from .stages import Stage


@attrs.frozen
class Merge:
    inputs: tuple["Plan", ...]
    budget: int

    def __str__(self) -> str:
        return f"merge({', '.join(map(str, self.inputs))})"


@attrs.frozen
class Plan:
    origin: Source | Merge
    capacity: int
    stages: tuple[Stage, ...] = ()

    def then(self, stage: Stage) -> "Plan":
        return Plan(self.origin, self.capacity, (*self.stages, stage))

    def sources(self) -> Iterator[Source]:
        if isinstance(self.origin, Merge):
            for plan in self.origin.inputs:
                yield from plan.sources()
        else:
            yield self.origin

    def __str__(self) -> str:
        return " -> ".join(map(str, (self.origin, *self.stages)))
