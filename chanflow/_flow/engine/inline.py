"""A segment that reads a source or a link, and makes its calls itself, one at a time."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from operator import length_hint
from typing import Any, cast

import trio
from trio.lowlevel import checkpoint_if_cancelled

from ..._base.cancelling import is_cancelled
from ..._base.iterating import iterate
from ..._base.kinds import is_async
from ..._base.stopwatch import Stopwatch
from ..._base.turns import TURN_SECONDS
from ..._workers.functions import kind_of
from ..sources.base import Reader
from ..sources.channels import ChainReader
from ..stages import OperatorStage
from ..statistics import StageStatistics
from ..tracking.books import Books
from ..tracking.items import ItemLedger, Tracking
from .driver import Driver
from .envelopes import Admit
from .links import Link, LinkEnd
from .segment import Ended
from .shape import Shape
from .shared import Shared
from .steps import Step

# After `stop`, a silent source must not keep partial batches back for longer than this.
_LINGER_SECONDS = 0.1
_MOST_COPIED = 1024


class LinkReader(ChainReader):
    """It has a name if it begins a branch."""

    def __init__(self, inlets: Sequence[LinkEnd[Any]], name: str = "") -> None:
        super().__init__(inlets[0])
        self.name = name
        link = inlets[0]._link
        most = link.shape.wide_capacity if name else link.shape.capacity
        self._at_once = 0 if link.is_buffer or link.shape.capacity <= 2 else most

    def begin(self, most: float) -> None:
        self._at_once = int(min(self._at_once, most))

    async def read(self, in_bulk: int) -> Any:
        return await super().read(in_bulk or self._at_once)

    def stop(self) -> None:
        """Its input ends once the source has stopped."""

    async def aclose(self) -> None:
        """The segment leaves its links, once it has cancelled their senders."""


class InlineSegment(Driver):
    _books: Books | None = None  # if it reads a tracked source
    _ledger: ItemLedger | None = None
    _skips = False

    def __init__(
        self,
        shared: Shared,
        shape: Shape,
        inputs: Sequence[Link],
        open_reader: Callable[[Sequence[LinkEnd[Any]]], Reader] = LinkReader,
    ) -> None:
        super().__init__(shared, shape, inputs, shared.timed)
        self.reader = reader = open_reader(self.inlets)
        self.strict_chains = reader.strict_chains
        self.name = self.origin.name = reader.name
        for link in inputs:
            if link.demand is not None:
                link.demand.adjust = self._items_wanted
        self._entry = self.origin  # the last step that is part of the source
        if shape.brakes is not None and not inputs:
            self._books = shared.books
        self._is_exclusive = False  # it has an `async def` stage, or a timer that no call may delay
        self._holders: list[Step] = []
        self._taken: Iterator[Any] = iter(())  # what is left of a list from the reader
        self._stopping = False
        self._due = math.inf  # the holders' next deadline
        self._starved = Stopwatch(self.now)
        self._reading: trio.CancelScope | None = None
        self._iterating: trio.CancelScope | None = None  # around an async source's iterator
        self._sending: trio.CancelScope | None = None

    def track(self, tracking: Tracking) -> None:
        """Put the source's items in envelopes."""
        self._books = books = self.shared.books
        assert books is not None
        self._ledger, self._skips = books.for_items(tracking), tracking.resume is not None
        self._entry = super().add(OperatorStage(Admit(self._ledger, books.tracker), self.name))
        self.shape = self.shape._replace(brakes=())

    @property
    def only_forwards(self) -> bool:
        """If so, it counts as part of the stage before it."""
        return not (self.origin.name or self.origin.next)

    def can_take(self, stage: OperatorStage) -> bool:
        """Whether nothing that ``stage`` should overlap with, or be on time despite, is here."""
        if stage.operator.has_deadlines:
            steps = self.origin.later()
            return self.reader.can_time_out and not any(step.calls for step in steps)
        if stage.fn is None:
            return True
        if self._is_exclusive:
            return False
        return not (self._entry.next or self.reader.is_async) or kind_of(stage.fn) != "async"

    def add(self, stage: OperatorStage) -> Step:
        step = super().add(stage)
        self.name = f"{self.name} + {step.name}" if self.name else step.name
        self._is_exclusive |= stage.fn is not None and kind_of(stage.fn) == "async"
        if stage.operator.holds_items:
            self._holders.append(step)
            self._is_exclusive |= stage.operator.goes_by_arrival
        return step

    def _items_wanted(self, estimate: int) -> float:
        return min(estimate, self.items_needed(self.outlet.stride()))

    async def feed(self) -> None:
        reader, origin = self.reader, self.origin
        try:
            await checkpoint_if_cancelled()
            if not (needed := self.items_needed()):
                self.satisfy()
                return
            if self._books is not None:
                await self._open_books(self._books)
            reader.begin(needed)
            self._profile.toggle_timing()
            while (items := await self._read()) is not None:
                if self._holders:
                    self._tell_the_time()
                if type(items) is list:
                    self._taken = iter(items)
                    await self._loop(self._taken, False)
                    self._taken = iter(())  # with no GIL, a spent iterator keeps its list
                elif is_async(items):
                    await self._loop_async(items)
                else:
                    await iterate(items, self._loop, self.shared)
                del items
            if reader.can_end:
                self.satisfy()
        except Exception as error:
            if self.inlets and not reader.has_failed:
                raise Ended.upstream(error, origin) from None
            origin.failed += 1
            raise self.failed(origin.name, origin.given, error, origin) from None
        finally:
            self.cancel_upstream()
            self.outlet.flush_nowait()  # closing may be slow
            try:
                await reader.aclose()
            finally:
                if self._ledger is not None:  # so that they are handed back
                    for item in (*copy.copy(self._taken), *reader.leftovers()):
                        self._ledger.enter(item)
                if self._holders:  # what one gives up may go to another
                    self._tell_the_time()

    async def _open_books(self, books: Books) -> None:
        try:
            await books.open()
        except Exception as error:
            raise self.failed(self.origin.name, None, error) from None

    async def _read(self) -> Any:
        while True:
            await self._get_ready()
            is_timed = self._holders and (self._due < math.inf or self.shared.may_linger)
            with self._starved:
                if not (is_timed and self.reader.can_time_out):
                    in_bulk = 0
                    if self._entry.next is None and not self._skips:
                        in_bulk = min(self.outlet.stride(), _MOST_COPIED)
                    return await self.reader.read(in_bulk)
                with trio.CancelScope() as self._reading:
                    self._set_alarm()
                    return await self.reader.read(0)
            if self._stopping and self.shared.may_linger:
                await self._flush_holders(math.inf)

    def _set_alarm(self) -> None:
        """Have the read in progress give way to what is held, unless nobody could take that."""
        scope, demand = self._reading, self.outlet.demand
        if scope is not None and (demand is None or demand.is_open):
            scope.deadline = min(scope.deadline, self._due - self.shared.epoch)
            lingers = self._stopping and self.shared.may_linger
            if lingers and any(step.operator.held for step in self._holders):
                scope.deadline = min(scope.deadline, trio.current_time() + _LINGER_SECONDS)

    def on_demand(self) -> None:
        super().on_demand()
        self._set_alarm()

    @property
    def is_slow(self) -> bool:
        """A batch takes as long to fill as the stages before it take."""
        before = (inlet._link for inlet in self.inlets if self._holders)
        slow_input = any(link.demand and link.sender.is_slow for link in before)
        return slow_input or self._profile.seconds_per_item >= TURN_SECONDS

    async def _get_ready(self) -> None:
        """Wait until there is demand, and flush what is due."""
        demand = self.outlet.demand
        if self._books is not None:
            await self._books.keep_bounded()
        while True:
            # A slow stage works one result ahead, so that it overlaps with the next.
            while demand and not (demand.is_open or self.is_slow):
                with cast(Link, self.outlet).blocked:
                    await self.bell.wait()
            if not self._holders:
                return
            now = self._tell_the_time()
            if self._due > now or (demand and not demand.is_open):
                return
            await self._flush_holders(now)

    def _tell_the_time(self) -> float:
        now = trio.current_time() + self.shared.epoch
        self._due = min([step.operator.deadline(now) for step in self._holders])
        return now

    async def _flush_holders(self, now: float) -> None:
        for step in self._holders:
            self._begin_stretch(step)
            await self._give(step, step.operator.flush(now).items)
            await self._end_stretch()

    async def _loop(self, items: Iterator[Any], awaited: bool) -> None:
        origin = self.origin
        if awaited and not origin.waits:
            await self._begin_waiting(origin)
        while True:
            self._begin_stretch(origin)
            if items is self._taken and self._entry.next is None and not self._skips:
                ledger = self._ledger
                ran_out = self._copy(ledger.enter_all(list(items)) if ledger else list(items))
            else:
                ran_out = await self._drive(items, origin, awaited)
            await self._end_stretch()
            if ran_out or (self._hurried and items is not self._taken):
                return
            if self._holders or self.outlet.demand or self._books:
                await self._get_ready()

    async def _loop_async(self, items: Any) -> None:
        try:
            with trio.CancelScope() as self._iterating:
                await iterate(items, self._loop, self.shared)
        finally:
            late, self._set_aside, self._iterating = self._set_aside, None, None
            self._taken = iter(late or ())
            self._profile.switch(None)
        if late:  # it came just as `stop` cancelled the wait for it
            await self._loop(self._taken, False)

    # An async generator may hold cancel scopes of its own while it is paused at a yield. They
    # must not cost an item that has been read, so they are left for the generator to notice.

    async def _flush(self) -> None:
        if self._iterating is None:
            return await super()._flush()
        with trio.CancelScope(shield=not self.cancelled) as self._sending:
            await super()._flush()

    def _is_held_by_source(self) -> bool:
        if self._iterating is None or self.cancelled or not is_cancelled():
            return False
        self._iterating.shield = True
        is_the_generators = is_cancelled()
        self._iterating.shield = False
        return is_the_generators

    def cancel(self) -> None:
        super().cancel()
        if self._sending is not None:
            self._sending.shield = False

    def stop(self) -> None:
        if self._stopping or self.outlet.closed:
            return
        self._stopping = True
        self._set_alarm()
        if self._in_source and self._iterating is not None:
            self._set_aside = []
            self._iterating.cancel()
        self.reader.stop()
        if self.reader.can_leave:
            self._hurry()

    def may_end_early(self) -> bool:
        return self.reader.can_end or super().may_end_early()

    def items_behind(self, results: float) -> float:
        return super().items_behind(results) + (self._unstarted if self.inlets else 0)

    @property
    def _unstarted(self) -> int:
        return length_hint(self._taken) + self.reader.read_ahead

    def surplus(self, over: bool) -> int:
        unstarted = self.origin.shape.surplus(copy.copy(self._taken)) if over else 0
        return super().surplus(over) + unstarted

    def statistics(self, over: bool) -> list[StageStatistics]:
        origin, unstarted, figures = self.origin, self._unstarted, []
        reading = self._starved.seconds + self._profile.seconds(origin)
        for step, entered, produced in origin.count():
            if step is origin and step is not self._entry:
                continue
            if step is self._entry and not self.inlets:
                failed = step.failed + (origin.failed if step is not origin else 0)
                times: dict[str, Any] = {"busy": reading, "failed": failed}
                entered += failed - step.failed
            else:
                times = {"busy": self._profile.seconds(step), "starved": reading}
            if step is not origin or step.name or step is self.last:
                received = entered + unstarted
                figures.append(self._describe(step, received, produced, unstarted, over, **times))
                unstarted = 0
        return figures
