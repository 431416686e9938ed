"""A whole flow, as data."""

from typing import NamedTuple

from .sources.base import Source
from .stages import Stage


class Plan(NamedTuple):
    source: Source
    capacity: int
    inputs: tuple["Plan", ...] = ()  # the flows that the source reads, as `merge` does
    stages: tuple[Stage, ...] = ()

    def then(self, stage: Stage) -> "Plan":
        return Plan(self.source, self.capacity, self.inputs, (*self.stages, stage))

    def with_inputs(self) -> list["Plan"]:
        return [*(each for plan in self.inputs for each in plan.with_inputs()), self]

    def __str__(self) -> str:
        inputs = f"({', '.join(map(str, self.inputs))})" if self.inputs else ""
        return " -> ".join([f"{self.source}{inputs}", *map(str, self.stages)])
