"""The ways to start a flow from other flows."""

from typing import Any, overload

from .._base.checks import check_type
from .._select.selector import check_budget
from .flow import Flow
from .plan import Plan, check_flow_capacity
from .sources.base import Source
from .sources.concat import ConcatSource
from .sources.merge import MergeSource
from .sources.zip import ZipSource


def _join(source: Source, flows: tuple[Flow[Any], ...], capacity: int) -> Flow[Any]:
    if not flows:
        raise ValueError(f"{source} needs at least one flow")
    for flow in flows:
        check_type(f"each input of {source}", flow, Flow, "a Flow", "wrap it in source()")
    check_flow_capacity(capacity)
    return Flow(Plan.reading(source, capacity, tuple(flow._plan for flow in flows)))


def merge[T](*flows: Flow[T], budget: int = 64, capacity: int = 64) -> Flow[T]:
    """Start a flow of the results of several flows, served fairly. If one fails, the run does.

    Args:
        *flows: The inputs. Each keeps its own order.
        budget: The most items from one input in a round, as for `Selector`.
        capacity: The size of the merged flow's links.
    """
    check_budget(budget)
    return _join(MergeSource(budget), flows, capacity)


def concat[T](*flows: Flow[T], capacity: int = 64) -> Flow[T]:
    """Start a flow of the results of several flows, each begun once the one before has ended.

    Args:
        *flows: The inputs.
        capacity: The size of the new flow's links.
    """
    return _join(ConcatSource(), flows, capacity)


@overload
def zip[T](a: Flow[T], /, *, strict: bool = ..., capacity: int = ...) -> Flow[tuple[T]]: ...
@overload
def zip[T, U](
    a: Flow[T], b: Flow[U], /, *, strict: bool = ..., capacity: int = ...
) -> Flow[tuple[T, U]]: ...
@overload
def zip[T, U, V](
    a: Flow[T], b: Flow[U], c: Flow[V], /, *, strict: bool = ..., capacity: int = ...
) -> Flow[tuple[T, U, V]]: ...
@overload
def zip[T, U, V, W](
    a: Flow[T], b: Flow[U], c: Flow[V], d: Flow[W], /, *, strict: bool = ..., capacity: int = ...
) -> Flow[tuple[T, U, V, W]]: ...
@overload
def zip[T](*flows: Flow[T], strict: bool = ..., capacity: int = ...) -> Flow[tuple[T, ...]]: ...
def zip(*flows: Flow[Any], strict: bool = True, capacity: int = 64) -> Flow[Any]:
    """Start a flow of tuples, each with the next result of every input.

    Args:
        *flows: The inputs, which run at the same time.
        strict: Fail with `ValueError` if their lengths differ. If not, end with the shortest.
        capacity: The size of the new flow's links.
    """
    check_type("strict", strict, bool, "True or False")
    flow = _join(ZipSource(strict), flows, capacity)
    if flow._plan.state_files:
        raise ValueError(
            "under resume, zip would pair other items than an unbroken run does; zip the "
            "iterables, and resume source(pairs, key=...)"
        )
    return flow
