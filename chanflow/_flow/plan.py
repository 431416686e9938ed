"""A whole flow, as data."""

import os
from typing import NamedTuple

from .sources.base import Source
from .stages import Stage, WriteStage


class Plan(NamedTuple):
    source: Source
    capacity: int
    inputs: tuple["Plan", ...] = ()  # the flows that the source reads, as `merge` does
    is_tracked: bool = False  # its source is, or one of its inputs
    stages: tuple[Stage, ...] = ()

    def then(self, stage: Stage) -> "Plan":
        return Plan(self.source, self.capacity, self.inputs, self.is_tracked, (*self.stages, stage))

    @property
    def state_files(self) -> list[str]:
        return [plan.source.resume for plan in self.with_inputs() if plan.source.resume is not None]

    def check_files_differ(self) -> None:
        """A file that is written must be no other of the run's files."""
        plans = self.with_inputs()
        stages = (stage for plan in plans for stage in plan.stages)
        written = [stage.path for stage in stages if isinstance(stage, WriteStage)]
        if written := written + self.state_files[:1]:
            read = {_identity(path) for plan in plans for path in plan.source.paths}
            for path in written:
                if (identity := _identity(path)) in read and path != os.devnull:
                    raise ValueError(
                        f"writing {path} would destroy what the flow also reads or writes there; "
                        "give it a path of its own"
                    )
                read.add(identity)

    def with_inputs(self) -> list["Plan"]:
        return [*(each for plan in self.inputs for each in plan.with_inputs()), self]

    def __str__(self) -> str:
        inputs = f"({', '.join(map(str, self.inputs))})" if self.inputs else ""
        return " -> ".join([f"{self.source}{inputs}", *map(str, self.stages)])


def _identity(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino
