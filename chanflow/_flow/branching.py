"""Calling the functions that describe branches, and checking what they return."""

from collections.abc import Callable, Sequence
from typing import Any

from .._base.calling import discard
from .._base.checks import check_sync_callable
from .._base.raising import add_note
from .plan import Plan
from .sources.branches import BranchesSource, BranchSource


def forked(
    trunk: Plan,
    branches: Sequence[tuple[str, Callable[[Any], Any]]],
    flow_type: type[Any],
    *,
    routes: bool,
) -> Plan:
    """``branches`` has each one's label and function."""
    resume = next(iter(trunk.state_files), None)
    starts, plans = [], []
    for label, describe in branches:
        if not callable(describe):
            raise TypeError(
                f"the branch {label!r} must be a function from a flow to a flow, such as "
                f"lambda f: f.map(fn), got {type(describe).__name__}"
            )
        check_sync_callable(f"the branch {label!r}", describe)
        starts.append(start := BranchSource(label, resume))
        try:
            flow = describe(flow_type(Plan(start, trunk.capacity, (), trunk.is_tracked)))
        except Exception as error:
            add_note(error, f"in the branch {label!r}, whose function is given a flow, not an item")
            raise
        if not isinstance(flow, flow_type):
            discard(flow)
            raise TypeError(
                f"the branch {label!r} must return a flow, got {type(flow).__name__}; "
                "it runs with the rest, so end it with map(fn), and not for_each(fn)"
            )
        _check(start, flow._plan)
        plans.append(flow._plan)
    return Plan.reading(BranchesSource(starts, routes=routes), trunk.capacity, tuple(plans), trunk)


def _check(start: BranchSource, branch: Plan) -> None:
    plans = branch.with_inputs()
    if (uses := sum(plan.source is start for plan in plans)) != 1:
        raise ValueError(
            f"the branch {start.label!r} must use the flow that it is given once, and uses it "
            f"{uses} times" + ("; to fork it again, use tee" if uses else "")
        )
    if any(plan.can_end and plan.state_files for plan in plans):
        raise ValueError(
            f"the branch {start.label!r} has a take_while, which would start afresh in each "
            "run under resume; use filter"
        )
