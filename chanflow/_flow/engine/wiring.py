"""Turning a plan into segments and the links between them."""

import math

from ..._chain.options import ChainSettings
from ..plan import Plan
from ..sources.base import Reading
from ..stages import BufferStage, OperatorStage, ThroughStage, WriteStage
from .driver import Driver
from .exits import TrackedBuffer
from .inline import InlineSegment
from .links import Buffer, Link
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
        self._shared = shared

    def to_consumer(self, plan: Plan) -> Link:
        end = self._wire(plan)
        if isinstance(end, InlineSegment) and isinstance(end.reader, WritingReader):
            return self._link(end) if end.origin.next else end.reader.fit(self._link(end, math.inf))
        if not isinstance(end, InlineSegment) or end.inlets or end.reader.may_linger:
            return self._link(end)
        # The link holds what its sender could have, so that a quick consumer seldom finds it empty.
        link = self._link(end, 2 * end.shape.capacity - 1)
        link.slack = 1
        return link

    def to_outlet(self, plan: Plan, outlet: Outlet) -> Segment:
        end = self._wire(plan)
        # A pool learns how far to work ahead of a strict chain only from a link's demand.
        needs_link = isinstance(end, PooledSegment) and end.strict_chains and outlet.is_awaited
        segment = end if isinstance(end, Driver) and not needs_link else self._inline(end)
        self._finish(segment, outlet)
        return segment

    def _wire(self, plan: Plan) -> Segment | Buffer:
        shared, capacity = self._shared, plan.capacity
        shape, inputs = Shape(capacity, capacity), [self._link(self._wire(p)) for p in plan.inputs]
        if plan.source.scale > 1:
            shape = shape.rescaled(plan.source.scale, 0)
        for link in inputs:
            link.passes = 0  # its turn may be long in coming
            shape = shape.rescaled(
                max(shape.scale, link.shape.scale), max(shape.depth, link.shape.depth)
            )
        if plan.is_tracked and plan.source.tracking is None:
            shape = shape._replace(brakes=sum((link.shape.brakes or () for link in inputs), ()))
        source = InlineSegment(
            shared,
            shape,
            inputs,
            lambda ends: plan.source.open(Reading(shared, capacity, ends, shared.books)),
        )
        if plan.source.tracking is not None:
            source.track(plan.source.tracking)
        shared.may_linger |= source.reader.may_linger
        if not inputs:
            self.sources.append((source, plan.source.total))
        end: Segment | Buffer = source
        for stage in plan.stages:
            if type(stage) is WriteStage:
                end = self._write(end, stage, plan)
            else:
                end = self._attach(end, stage)  # type: ignore[arg-type]
        return end

    def _write(self, end: Segment | Buffer, stage: WriteStage, plan: Plan) -> Segment:
        link, books = self._link(end, math.inf), self._shared.books
        saver = books.saver if books is not None and plan.state_files else None
        return InlineSegment(
            self._shared,
            link.shape,
            [link],
            lambda ends: WritingReader(ends, stage, saver),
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

    def _finish(self, segment: Segment, outlet: Outlet) -> None:
        if isinstance(outlet, ChannelOutlet) and not segment.strict_chains:
            outlet.slack = segment.shape.capacity
        segment.outlet = outlet
        self.segments.append(segment)
