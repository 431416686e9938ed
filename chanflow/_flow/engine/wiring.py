"""Turning a plan into segments and the links between them."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import trio

from ..._chain.options import ChainSettings
from ..plan import Plan
from ..sources.base import Reader, Reading, Source
from ..sources.branches import BranchesSource
from ..sources.merge import MergeSource
from ..stages import BufferStage, OperatorStage, ThroughStage, WriteStage
from .brakes import NO_WAY_BACK, Brake
from .driver import Driver
from .exits import TrackedBuffer
from .fork import Fork
from .inline import InlineSegment, LinkReader
from .links import Buffer, Link, LinkEnd
from .outlets import ChannelOutlet, Outlet
from .pooled import PooledSegment
from .segment import Segment
from .shape import Shape
from .shared import Shared
from .through import ThroughSegment
from .writing import WritingReader

_WIDEST = 16  # times the usual capacity


class Wiring:
    """The open end so far is a segment that has no outlet yet, or a buffer."""

    def __init__(self, shared: Shared) -> None:
        self.segments: list[Segment] = []  # each comes after those that it reads from
        self.sources: list[tuple[InlineSegment, int | None]] = []  # with the sizes that were given
        self.cues: dict[Segment, trio.Event] = {}  # for those that don't start with the run
        self._shared = shared
        self._branch_links: dict[Source, Link] = {}  # for the branches that are being wired
        self._prefix = ""  # for the names of their stages

    def to_consumer(self, plan: Plan) -> Link:
        end = self._wire(plan)
        if isinstance(end, InlineSegment) and isinstance(end.reader, WritingReader):
            return self._link(end) if end.origin.next else end.reader.fit(self._link(end, math.inf))
        is_direct = isinstance(end, InlineSegment) and not (end.inlets or end.reader.may_linger)
        is_join = isinstance(end, InlineSegment) and plan.trunk is not None
        return self._wide_link(end) if is_direct or is_join else self._link(end)

    def to_outlet(self, plan: Plan, outlet: Outlet) -> Segment:
        segment = self._driver(self._wire(plan), is_awaited=outlet.is_awaited)
        self._finish(segment, outlet)
        return segment

    def _driver(self, end: Segment | Buffer, *, is_awaited: bool) -> Driver:
        """A segment that can send to any outlet, and not just a link."""
        # A pool learns how far to work ahead of a strict chain only from a link's demand.
        needs_link = isinstance(end, PooledSegment) and end.strict_chains and is_awaited
        return end if isinstance(end, Driver) and not needs_link else self._inline(end)

    def _wire(self, plan: Plan) -> Segment | Buffer:
        if link := self._branch_links.pop(plan.source, None):
            name = self._prefix.removesuffix("/")
            source = InlineSegment(self._shared, link.shape, [link], partial(LinkReader, name=name))
        else:
            source = self._open(plan)
        end: Segment | Buffer = source
        for stage in plan.stages:
            if self._prefix:
                stage = stage.named(self._prefix + stage.name)
            if type(stage) is WriteStage:
                end = self._write(end, stage, plan)
            else:
                end = self._attach(end, stage)  # type: ignore[arg-type]
        return end

    def _open(self, plan: Plan) -> InlineSegment:
        shared, source = self._shared, plan.source
        reading = Reading(shared, plan.capacity, (), shared.books if plan.is_tracked else None)
        shape = Shape(plan.capacity, plan.capacity)
        inputs: list[Link] = []
        if source.scale > 1:
            shape = shape.rescaled(source.scale, 0)
        if plan.inputs:
            inputs, reading = self._wire_inputs(plan, reading)
            shape = _joined(plan, shape, inputs)
        elif plan.is_tracked and source.tracking is None:
            shape = shape._replace(brakes=())

        def open_reader(ends: Sequence[LinkEnd[Any]]) -> Reader:
            reader = source.open(reading._replace(inputs=ends) if ends else reading)
            if self._prefix:
                reader.name = self._prefix + reader.name
            return reader

        segment = InlineSegment(shared, shape, inputs, open_reader)
        if source.tracking is not None:
            segment.track(source.tracking)
        shared.may_linger |= segment.reader.may_linger
        if not inputs:
            self.sources.append((segment, source.total))
        return segment

    def _wire_inputs(self, plan: Plan, reading: Reading) -> tuple[list[Link], Reading]:
        if isinstance(plan.source, BranchesSource):
            inputs, fork = self._wire_branches(plan, plan.source)
            reading = reading._replace(fork=fork)
        elif plan.source.cues_inputs:
            cues = [trio.Event() for _ in plan.inputs]
            inputs = list(map(self._wire_on_cue, plan.inputs, cues, strict=True))
            reading = reading._replace(cues=cues)
        else:
            inputs = [self._link(self._wire(each)) for each in plan.inputs]
            for link in inputs if isinstance(plan.source, MergeSource) else ():
                link.passes = 0  # its turn may be long in coming
        bare = {index for index, each in enumerate(plan.inputs) if not each.is_tracked}
        return inputs, reading._replace(bare_inputs=bare) if plan.is_tracked else reading

    def _wire_on_cue(self, plan: Plan, cue: trio.Event) -> Link:
        first = len(self.segments)
        link = self._wide_link(self._wire(plan))
        for segment in self.segments[first:]:
            self.cues.setdefault(segment, cue)  # an inner cue comes later than this one
        return link

    def _wire_branches(self, plan: Plan, source: BranchesSource) -> tuple[list[Link], Fork]:
        assert plan.trunk is not None
        trunk = self._driver(self._wire(plan.trunk), is_awaited=True)
        can_end = [any(each.can_end for each in branch.with_inputs()) for branch in plan.inputs]
        tracker = self._shared.tracker if trunk.shape.is_tracked else None
        self._finish(trunk, fork := Fork(trunk, can_end, tracker, routes=source.routes))
        prefix, links = self._prefix, []
        for branch, start, arm in zip(plan.inputs, source.starts, fork.arms, strict=True):
            self._branch_links[start], self._prefix = arm.link, f"{prefix}{start.label}/"
            links.append(self._wide_link(self._wire(branch)))
        self._prefix = prefix
        fork.find_rivals(links)
        return links, fork

    def _write(self, end: Segment | Buffer, stage: WriteStage, plan: Plan) -> Segment:
        link, books = self._link(end, math.inf), self._shared.books
        saver = books.saver if books is not None and plan.state_files else None
        shape = link.shape
        if saver is not None:
            brake = Brake(self._shared.tracker, lambda: 0, (), must_not_repeat=True)
            shape = shape._replace(brakes=(*(shape.brakes or ()), brake))
        return InlineSegment(
            self._shared, shape, [link], lambda ends: WritingReader(ends, stage, saver)
        )

    def _attach(
        self, end: Segment | Buffer, stage: OperatorStage | BufferStage | ThroughStage
    ) -> Segment | Buffer:
        if isinstance(stage, BufferStage):
            sender = self._inline(end) if isinstance(end, Buffer) else end
            if sender.shape.is_tracked:
                buffer: Buffer = TrackedBuffer(sender, stage, self._shared.tracker)
            else:
                buffer = Buffer(sender, stage)
            self._finish(sender, buffer)
            return buffer
        if isinstance(stage, ThroughStage):
            return ThroughSegment(self._shared, self._link(end), stage)
        if stage.needs_pool:
            return PooledSegment(self._shared, self._link(end), stage)
        if not (isinstance(end, InlineSegment) and end.can_take(stage)):
            # Lists are cut by time only until the output is full. Then a whole one must be waiting.
            one_list = stage.operator.size if stage.operator.has_deadlines else 0
            end = self._inline(end, one_list)
        end.add(stage)
        return end

    def _inline(self, end: Segment | Buffer, wanted: float = 0) -> InlineSegment:
        link = self._link(end, wanted)
        return InlineSegment(self._shared, link.shape, [link])

    def _link(self, end: Segment | Buffer, wanted: float = 0) -> Link:
        if isinstance(end, Buffer):
            return end
        capacity = max(end.shape.capacity, min(wanted, _WIDEST * end.shape.capacity))
        self._finish(end, link := Link(end, ChainSettings(capacity, name=end.name)))
        return link

    def _wide_link(self, end: Segment | Buffer) -> Link:
        if not isinstance(end, InlineSegment):
            return self._link(end)
        link = self._link(end, end.shape.wide_capacity)
        link.slack = 1
        return link

    def _finish(self, segment: Segment, outlet: Outlet) -> None:
        if isinstance(outlet, ChannelOutlet) and not segment.strict_chains:
            outlet.slack = segment.shape.capacity
        segment.outlet = outlet
        self.segments.append(segment)


def _joined(plan: Plan, shape: Shape, inputs: list[Link]) -> Shape:
    shapes = [link.shape for link in inputs]
    depth = 0 if plan.source.makes_values else max(each.depth for each in shapes)
    shape = shape.rescaled(max(each.scale for each in shapes), depth)
    if not plan.is_tracked:
        return shape
    brakes = dict.fromkeys(brake for each in shapes for brake in each.brakes or ())
    if isinstance(plan.source, BranchesSource) and not plan.source.routes:
        return shape._replace(brakes=(*brakes, NO_WAY_BACK))
    return shape._replace(brakes=tuple(brakes))
