"""Neighbouring one-worker stages, run as one plain loop in one task.

Each item goes through every step before the next is read, so errors and ``take`` mean what
they do in a ``for`` loop. Results gather in a list, which is sent on before anything is
awaited and at the end of each turn, so none waits for a chunk to fill.
"""

import math
from collections.abc import AsyncIterable, AsyncIterator, Coroutine, Iterable, Iterator, Sized
from itertools import islice
from types import CoroutineType
from typing import Any

import trio
from trio.lowlevel import checkpoint_if_cancelled

from ..._base.nothing import NOTHING
from ..._base.turns import TURN_SECONDS, current_turn
from ..._workers.functions import kind_of
from ..failures import StageFailed
from ..meters import Meter, Stopwatch
from ..stages import CallStage, Verb
from ..statistics import Progress
from .base import Segment, Shared
from .closing import close_iterator, iterating
from .feeds import Feed
from .profile import Profile

MOST_ITEMS_A_TURN = 1024
_TIMED_ITEMS = 32

_MAP, _FILTER, _FLAT_MAP, _TAKE = Verb.MAP, Verb.FILTER, Verb.FLAT_MAP, Verb.TAKE


class _Enough(BaseException):
    """A ``take`` has all its items."""


class _Step:
    """Counts only the exceptions; `refresh` works out the rest."""

    __slots__ = (
        "active",
        "awaited",
        "awaiting_since",
        "fn",
        "left",
        "meter",
        "reports_slowly",
        "rest",
        "skipped",
        "stage",
        "verb",
    )

    def __init__(self, stage: CallStage, left: float) -> None:
        self.stage = stage
        self.verb = stage.verb
        self.fn = stage.fn
        self.left = left  # for take
        self.meter = Meter(stage.name)
        self.rest: list[_Step] = []
        self.reports_slowly = stage.on_error is not None and kind_of(stage.on_error) == "async"
        self.skipped = 0
        self.active = 0  # an item that is inside this step, or was when it was cancelled
        self.awaited = 0.0
        self.awaiting_since: float | None = None


async def _next(iterator: AsyncIterator[Any]) -> Any:
    return await anext(iterator, NOTHING)


class FusedSegment(Segment):
    def __init__(self, shared: Shared, capacity: int) -> None:
        super().__init__(shared, capacity)
        self.steps: list[_Step] = []
        self.stride = min(capacity, MOST_ITEMS_A_TURN)  # items between two sends
        self.awaits = False
        self._out: list[Any] = []
        self._turn = current_turn()
        self._profile = Profile(self.now)
        self._turn_items = 0
        self._deadline = -math.inf
        self._reading = trio.CancelScope()
        self._read_time = Stopwatch(self.now)
        self._stopping = False

    def set_feed(self, feed: Feed, *, listed: bool) -> None:
        self._feed = feed
        if listed:
            self.meters.append(feed.meter)

    def add(self, stage: CallStage, take: float = math.inf) -> None:
        step = _Step(stage, take)
        for earlier in self.steps:
            earlier.rest.append(step)
        self.steps.append(step)
        self.meters.append(step.meter)

    def stop(self) -> None:
        if self._feed.is_source:
            self._stopping = True
            self._deadline = -math.inf
            self._reading.cancel()

    def progress(self) -> Progress | None:
        return self._feed.progress()

    async def work(self) -> None:
        failure = None
        try:
            self._choose_functions()
            if all(step.left for step in self.steps):
                await self._read_all()
        except _Enough:
            pass
        except StageFailed as failed:
            failure = failed
        except Exception as error:
            meter = self._feed.meter
            meter.received += 1
            meter.failed += 1
            failure = self.failed(meter, meter.produced, error)
        finally:
            self.cancel_upstream()
            await self._feed.close(self.shared)
        await self._flush()
        if failure is not None:
            raise failure

    async def _read_all(self) -> None:
        feed = self._feed
        while not self._stopping:
            await checkpoint_if_cancelled()
            items = None
            with self._read_time:
                read = feed.read(self.awaits or self._profile.slow)
                if feed.is_source:
                    with trio.CancelScope() as self._reading:
                        items = await read
                else:
                    items = await read
            if items is None:
                return
            if not feed.lazy:
                assert isinstance(items, Sized)
                feed.meter.received += len(items)
            self._begin_turn()
            if feed.instant and not self.steps:
                await self._copy(iter(items))
                continue
            count = await self._drive(items, feed.meter, self.steps)
            if count and self._profile.end_stretch(count):
                self._choose_functions()
            await self._flush()

    async def _copy(self, iterator: Iterator[Any]) -> None:
        """With no step and no user code to time, whole slices can move."""
        while not self._stopping and (items := list(islice(iterator, self.stride))):
            self._feed.meter.produced += len(items)
            await self.emit(items)
            if self._turn.spend():
                await self._turn.pause()
            await checkpoint_if_cancelled()

    async def _drive(self, items: Iterable[Any], origin: Meter, steps: list[_Step]) -> int:
        """Push ``items`` through ``steps``. Return how many there were since the last yield."""
        out, now, profile = self._out, self.now, self._profile
        count = 0
        for item in items:
            origin.produced += 1
            if profile.timing:
                profile.lap(origin)
            for step in steps:
                try:
                    fn = step.fn
                    result = fn(item)
                    if type(result) is CoroutineType:
                        result = await self._await(step, result)
                    verb = step.verb
                    if verb is _MAP:
                        item = result
                    elif verb is _FILTER:
                        if not result:
                            step.skipped += 1
                            break
                    elif verb is _TAKE:
                        step.left -= 1
                        if not step.left:
                            await self._take_last(step, item)
                    else:
                        if verb is _FLAT_MAP:
                            await self._flatten(step, result)
                        break
                except Exception as error:
                    await self._fail(step, item, error)
                    break
            else:
                out.append(item)
            count += 1
            if count >= self._turn_items or now() > self._deadline:
                await self._end_turn(count)
                count = 0
                if self._stopping and origin is self._feed.meter and self._feed.interruptible:
                    break
        return count

    async def _take_last(self, step: _Step, item: Any) -> None:
        self.cancel_upstream()
        await self._drive((item,), Meter(step.meter.name), step.rest)
        raise _Enough

    async def _flatten(self, step: _Step, results: Any) -> None:
        step.active += 1
        if type(results) is list or type(results) is tuple:
            await self._drive(results, step.meter, step.rest)
        elif isinstance(results, AsyncIterable):
            async with iterating(results, self.shared) as async_iterator:
                while (result := await self._await(step, _next(async_iterator))) is not NOTHING:
                    await self._drive((result,), step.meter, step.rest)
                    if self._turn.spend():
                        await self._end_turn(1)
        else:
            iterator = iter(results)
            try:
                await self._drive(iterator, step.meter, step.rest)
            finally:
                close_iterator(iterator, self.shared)
        step.active -= 1
        if len(self._out) >= self.stride:
            await self._end_turn(len(self._out))

    async def _await(self, step: _Step, coroutine: Coroutine[Any, Any, Any]) -> Any:
        self.awaits = True
        step.active += 1
        out, profile = self._out, self._profile
        profile.end()
        try:
            if len(out) == 1 and self.emit_at_once(out[0]):
                out.clear()
            elif out:
                await self._flush()
            await checkpoint_if_cancelled()
            step.awaiting_since = self.now()
            result = await coroutine
        finally:
            resumed = profile.begin()
            if step.awaiting_since is None:
                coroutine.close()
            else:
                step.awaited += resumed - step.awaiting_since
                step.awaiting_since = None
        step.active -= 1
        return result

    async def _fail(self, step: _Step, item: Any, error: Exception) -> None:
        step.active = 0
        step.meter.failed += 1
        if not self.absorbs(step.stage, error):
            self._count()
            position = step.meter.finished + step.meter.failed - 1
            raise self.failed(step.meter, position, error) from None
        if step.reports_slowly:
            await self._flush()
        await self.report(step.stage, step.meter, item, error)

    async def _flush(self) -> None:
        if self._out:
            items = self._out.copy()
            self._out.clear()
            await self.emit(items)

    async def _end_turn(self, items: int) -> None:
        if self._profile.end_stretch(items):
            self._choose_functions()
        link = self.outlet._chain
        waits = link.sends_queued
        await self._flush()
        if link.sends_queued == waits:
            await self._turn.pause()
        await checkpoint_if_cancelled()
        self._begin_turn()

    def _begin_turn(self) -> None:
        began = self._profile.begin()
        hurry = self._stopping and self._feed.interruptible
        self._deadline = -math.inf if hurry else began + TURN_SECONDS

    def _choose_functions(self) -> None:
        profile = self._profile
        self._turn_items = min(self.stride, _TIMED_ITEMS) if profile.timing else self.stride
        for step in self.steps:
            step.fn = profile.timed(step.stage.fn, step.meter) if profile.timing else step.stage.fn

    def _count(self) -> None:
        source = self._feed.meter
        passing = source.finished = source.produced
        if self._feed.lazy:
            source.received = passing + source.failed
        for step in self.steps:
            meter = step.meter
            meter.received = passing
            meter.finished = passing - meter.failed - step.active
            if step.verb is not _FLAT_MAP:
                meter.produced = meter.finished - step.skipped
            passing = meter.produced
        if self.meters[0] is not source:  # it holds what came off the link and hasn't started
            self.meters[0].received = source.received

    def refresh(self) -> None:
        super().refresh()
        self._count()
        source = self._feed.meter
        scale = self._profile.scale([source, *(step.meter for step in self.steps)])
        source.busy = source.sampled * scale
        if self._feed.is_source:
            source.busy += self._read_time.seconds
        for step in self.steps:
            step.meter.starved = self._read_time.seconds
            step.meter.busy = step.meter.sampled * scale + step.awaited
            if step.awaiting_since is not None:
                step.meter.busy += self.now() - step.awaiting_since
