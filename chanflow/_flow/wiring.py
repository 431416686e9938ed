"""Turning a plan into segments and the links between them."""

import math
from collections.abc import Callable
from typing import Any

import attrs

from .._chain.options import ChainOptions, DropReason
from .._chain.state import Chain
from .._workers.functions import kind_of
from .meters import Meter
from .plan import Merge, Plan
from .pooled.segment import PooledSegment
from .segments.base import Segment, Shared
from .segments.batching import BatchSegment
from .segments.feeds import LinkFeed, MergeFeed
from .segments.fused import MOST_ITEMS_A_TURN, FusedSegment
from .segments.through import ThroughSegment
from .sources.base import fed_by
from .stages import BatchStage, BufferStage, CallStage, Stage, TakeStage, ThroughStage, Verb


def _identity(item: Any) -> Any:
    return item


_TAKE = CallStage(Verb.TAKE, _identity, "take")
_FORWARD = CallStage(Verb.MAP, _identity, "forward")


class _Buffer:
    """A ``buffer`` stage is no task. It is the link between its neighbours."""

    chain: Chain[Any]

    def __init__(self, stage: BufferStage) -> None:
        self.meter = Meter(stage.options.name or "buffer")
        self.meter.workers = 0
        self.options = attrs.evolve(stage.options, name=self.meter.name, on_drop=self._on_drop)
        self._user_on_drop = stage.options.on_drop
        self._abandoned = 0

    def _on_drop(self, item: Any, reason: DropReason) -> None:
        self._abandoned += reason == "closed"
        if self._user_on_drop is not None:
            self._user_on_drop(item, reason)

    def refresh(self) -> None:
        meter, chain = self.meter, self.chain
        meter.received = chain.offered
        meter.produced = chain.delivered
        meter.finished = chain.delivered + chain.redirected
        meter.dropped = chain.dropped + chain.rejected - self._abandoned


class Wiring:
    def __init__(self, shared: Shared) -> None:
        self.segments: list[Segment] = []
        self.source_segments: list[Segment] = []
        self.meters: list[Meter] = []
        self.refreshers: list[Callable[[], None]] = []
        self._shared = shared

    def wire(self, plan: Plan, *, unread: bool = False) -> Segment:
        """Return the last segment. If its link is ``unread`` until the end, it has no bound."""
        segment = self._origin(plan)
        for stage in plan.stages:
            segment = self._attach(segment, stage, plan.capacity)
            segment.has_results = getattr(stage, "verb", None) is not Verb.FOR_EACH
        if unread and isinstance(segment, FusedSegment) and not segment.ends_in_buffer:
            segment.stride = MOST_ITEMS_A_TURN
        self._finish(segment, math.inf if unread else plan.capacity)
        return segment

    def _origin(self, plan: Plan) -> Segment:
        if not isinstance(plan.origin, Merge):
            segment = plan.origin.segment(self._shared, plan.capacity)
            self.source_segments.append(segment)
            return segment
        feed = MergeFeed(plan.origin.budget)
        segment = fed_by(feed, self._shared, plan.capacity)
        for index, branch in enumerate(plan.origin.inputs):
            feed.selector.add(index, segment.read_from(self.wire(branch)))
        return segment

    def _attach(self, last: Segment, stage: Stage, capacity: int) -> Segment:
        if isinstance(stage, BufferStage):
            if last.ends_in_buffer:
                last = self._fuse(last, _FORWARD, capacity)
            self._add_buffer(last, stage)
            return last
        if isinstance(stage, TakeStage):
            return self._fuse(last, _TAKE, capacity, stage.count)
        if isinstance(stage, CallStage) and not stage.needs_pool:
            return self._fuse(last, stage, capacity)
        self._finish(last, capacity)
        if isinstance(stage, BatchStage):
            return BatchSegment(self._shared, capacity, last, stage)
        if isinstance(stage, ThroughStage):
            return ThroughSegment(self._shared, capacity, last, stage)
        return PooledSegment(self._shared, capacity, last, stage)

    def _fuse(
        self, last: Segment, stage: CallStage, capacity: int, take: float = math.inf
    ) -> Segment:
        # An async stage shares its task with nothing that could work while it waits.
        awaits = kind_of(stage.fn) == "async"
        if (
            isinstance(last, FusedSegment)
            and not last.ends_in_buffer
            and (stage is _TAKE or not (last.awaits or (awaits and last.steps)))
        ):
            segment = last
        else:
            self._finish(last, capacity)
            segment = FusedSegment(self._shared, capacity)
            feed = LinkFeed(segment.read_from(last), capacity, last.ends_in_buffer)
            segment.set_feed(feed, listed=False)
        segment.awaits |= awaits
        segment.add(stage, take)
        return segment

    def _add_buffer(self, segment: Segment, stage: BufferStage) -> None:
        buffer = _Buffer(stage)
        buffer.chain = buffer.meter.link = self._register(segment, buffer.options)
        segment.meters[-1].taken_by_buffer = True
        segment.ends_in_buffer = True
        self.meters.append(buffer.meter)
        self.refreshers.append(buffer.refresh)
        if stage.pace is not None:
            self._shared.controller.pace(segment.outlet, stage.pace)

    def _finish(self, segment: Segment, capacity: float) -> None:
        if not segment.ends_in_buffer:
            self._register(segment, ChainOptions(capacity, name=segment.meters[-1].name))

    def _register(self, segment: Segment, options: ChainOptions) -> Chain[Any]:
        self.segments.append(segment)
        self.meters += segment.meters
        self.refreshers.append(segment.refresh)
        return segment.open_outlet(options)
