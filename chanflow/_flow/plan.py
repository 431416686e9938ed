"""A whole flow, as data."""

import os
from typing import NamedTuple

from .._base.checks import check_count
from .sources.base import Source
from .stages import OperatorStage, Stage, ThroughStage, WriteStage


def check_flow_capacity(capacity: int) -> None:
    check_count("capacity", capacity, 1, "for a link with no buffer or no bound, use buffer()")


class Plan(NamedTuple):
    """Past ``route`` or ``tee``, the source merges the branches, and those are its inputs."""

    source: Source
    capacity: int
    inputs: tuple[Plan, ...] = ()  # the flows that the source reads, as `merge` does
    is_tracked: bool = False  # its source is, or one of its inputs
    stages: tuple[Stage, ...] = ()
    trunk: Plan | None = None  # the flow that its inputs are branches of

    @classmethod
    def reading(
        cls, source: Source, capacity: int, inputs: tuple[Plan, ...], trunk: Plan | None = None
    ) -> Plan:
        if len({os.path.abspath(path) for plan in inputs for path in plan.state_files}) > 1:
            raise ValueError("a run has one state file, so give each source the same resume= path")
        return cls(source, capacity, inputs, any(plan.is_tracked for plan in inputs), (), trunk)

    def then(self, stage: Stage) -> Plan:
        source, capacity, inputs, is_tracked, stages, trunk = self
        return Plan(source, capacity, inputs, is_tracked, (*stages, stage), trunk)

    @property
    def state_files(self) -> list[str]:
        return [plan.source.resume for plan in self.with_inputs() if plan.source.resume is not None]

    @property
    def can_end(self) -> bool:
        """Whether its source or one of its own stages may have enough before its input ends."""
        return self.source.can_end or any(
            isinstance(stage, ThroughStage)
            or (isinstance(stage, OperatorStage) and stage.operator.can_end)
            for stage in self.stages
        )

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

    def with_inputs(self) -> list[Plan]:
        inputs = self.inputs if self.trunk is None else (self.trunk, *self.inputs)
        return [*(each for plan in inputs for each in plan.with_inputs()), self]

    def __str__(self) -> str:
        inputs = f"({', '.join(map(str, self.inputs))})" if self.inputs else ""
        trunk = [] if self.trunk is None else [str(self.trunk)]
        return " -> ".join([*trunk, f"{self.source}{inputs}", *map(str, self.stages)])


def _identity(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino
