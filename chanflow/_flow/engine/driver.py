"""The one loop that takes items through operators, wherever their calls ran.

Each item goes through every step before the next is read, so errors and ``take`` mean what
they do in a ``for`` loop. Results gather in the outlet, which is flushed before anything is
awaited and at the end of each *stretch* of the loop, so none waits for a chunk to fill.
"""

import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from trio.lowlevel import checkpoint_if_cancelled, disable_ki_protection, enable_ki_protection

from ..._base.calling import call_and_await, call_interruptibly, discard
from ..._base.iterating import iterate
from ..._base.kinds import is_awaitable
from ..._base.mistakes import check_ran
from ..._base.nothing import NOTHING
from ..._base.raising import add_note
from ..._workers.functions import not_an_ending
from ..operators.base import NO_RESULT, Gives, Results
from ..stages import Failure, OperatorStage
from ..statistics import StageStatistics
from .brakes import NO_WAY_BACK, Brake
from .envelopes import tagging, tracked
from .links import Link
from .profile import Profile
from .segment import Ended, Segment, absorbs
from .shape import Shape
from .shared import Shared
from .steps import Step

_MOST_ITEMS = 256  # in one stretch
_TIMED_ITEMS = 32
_ITEMS_A_CALL = 16  # for the turn, which on virtual time counts only calls


class Driver(Segment):
    """A subclass says where the items come from, in `feed`."""

    __slots__ = ("_careful", "_deadline", "_in_source", "_set_aside")  # read for each item

    _is_rescaled = False

    def __init__(self, shared: Shared, shape: Shape, inputs: Sequence[Link], timed: bool) -> None:
        super().__init__(shared, shape, inputs)
        self.origin = self.last = Step(shape)
        self.waits = False  # something in the loop is awaited, so results can't gather
        self._profile = Profile(self.now, self.origin, timed)
        self._stride = 1  # the most results to gather
        self._careful = False  # counting items isn't enough to keep to the stride, or it is timing
        self._items = 0  # in this stretch
        self._deadline = 0.0
        self._hurried = False  # each stretch ends after one item
        self._in_source = False  # an async source's next item is being awaited
        self._set_aside: list[Any] | None = None  # if set, takes that item in place of the steps

    def add(self, stage: OperatorStage) -> Step:
        shape = self.shape
        step = Step(shape, stage) if shape.brakes is None else self._tracked_step(stage)
        self.last.next = self.last = step
        if (after := self.shape.after(stage.operator)) is not self.shape:
            self.shape, self._is_rescaled = after, True
        return step

    def _tracked_step(self, stage: OperatorStage) -> Step:
        books, operator, earlier = self.shared.books, stage.operator, self.shape.brakes or ()
        assert books is not None
        holds = operator.holds_items
        folds = holds and operator.gives is Gives.VALUES
        bonds = folds and books.saver is not None
        brake = Brake(
            books.tracker, lambda: self._seconds_per_call(step), earlier, must_not_repeat=holds
        )
        step = Step(self.shape, tracked(stage, books.tracker, brake, self, bonds=bonds))
        step.brake, step.passes = brake, tuple if operator.gives_the_result else None
        self.shape = self.shape._replace(brakes=(*earlier, brake, *[NO_WAY_BACK] * folds))
        return step

    def _seconds_per_call(self, step: Step) -> float:
        return step.calls and self._profile.seconds(step) / max(1, self._position(step) + 1)

    @abstractmethod
    async def feed(self) -> None:
        """Take all of the input through the steps."""

    def end(self, failure: BaseException | None) -> None:
        super().end(failure)
        self._profile.switch(None)

    async def work(self) -> None:
        failure, step = None, self.origin.next
        try:
            await self.feed()
        except Ended as ended:
            failure, step = ended.error, ended.step
        while step is not None:
            try:
                if step.operator.holds_items:
                    await self._give(step, step.operator.flush(math.inf).items)
                step = step.next
            except Ended as ended:  # it comes before the other, in the order of the items
                failure, step = ended.error, ended.step
        if not self.outlet.flush_nowait():
            await self._flush()
        if failure is not None:
            raise Ended(failure)

    @disable_ki_protection
    async def _drive(self, items: Iterator[Any], origin: Step, awaited: bool = False) -> bool:
        """Take ``items`` through the steps after ``origin``, and say whether they ran out.

        It is the hot loop, and opens no scope, so Ctrl-C may land anywhere in it.
        """
        now, first, pending = self.now, origin.next, self.outlet.pending
        is_source = origin is self.origin
        quota = _TIMED_ITEMS if self._profile.timing else _MOST_ITEMS
        if not self._careful:
            quota = max(1, min(quota, self._stride - len(pending)))
        origin.granted += quota - origin.left
        origin.left = left = quota
        try:
            for item in items:
                if awaited:
                    self._in_source = is_source
                    item = await item
                    self._in_source = False
                    if self._set_aside is not None:
                        self._set_aside.append(item)
                        return True
                origin.left = left = left - 1
                step = first
                try:
                    while step is not None:
                        fn = step.fn
                        result = fn(item)
                        if type(result) is step.passes:
                            item = result
                        elif result is NO_RESULT:
                            step.diverted += 1
                            break
                        elif result is not step.keeps:
                            if type(result) is step.plain:
                                pass
                            elif type(result) is step.awaitable:
                                step.current = item
                                result = await result  # type: ignore[misc]
                                step.current = NOTHING
                            elif step.must_await(result):
                                step.current = item
                                await self._begin_waiting(step, result)
                                result = await result
                                step.current = NOTHING
                            if step.decides:
                                if step.calls:
                                    result = step.operator.apply(item, result)
                                if type(result) is Results:
                                    if result is NO_RESULT:
                                        step.diverted += 1
                                        break
                                    await self._divert(step, item, result)
                                    if self._is_full():
                                        return False
                                    break
                            item = result
                        step = step.next
                    else:
                        pending.append(item)
                except Exception as error:
                    assert step is not None
                    await self._fail(step, item, error)
                if self._careful:
                    if self._profile.timing:
                        self._profile.switch(origin)
                    if step is None and self._is_full():  # the item gave a result
                        return False
                if not left or now() > self._deadline:
                    return False
            return True
        finally:
            self._items += quota - left

    def _is_full(self) -> bool:
        outlet = self.outlet
        if len(outlet.pending) < self._stride:
            return outlet.demand is not None and not outlet.demand.is_open
        if not outlet.flush_nowait():
            return True
        self._stride = 1 if self.waits else outlet.stride()
        return False

    def _copy(self, results: list[Any]) -> bool:
        """`_drive`, for items that no step has to see."""
        self.origin.granted += len(results)
        self._items += len(results)
        self.outlet.pending.extend(results)
        return True

    async def _push(self, origin: Step, items: Iterator[Any], awaited: bool = False) -> None:
        """Like `_drive`, to the end of ``items``."""
        if awaited and not origin.waits:
            await self._begin_waiting(origin)
        while not await self._drive(items, origin, awaited):
            await self._end_stretch()
            self._begin_stretch(origin)

    @enable_ki_protection
    async def _divert(self, step: Step, item: Any, results: Results) -> None:
        items = results.items
        if type(items) is not list and type(items) is not tuple:
            step.current = item
            push, tracker = partial(self._push, step), step.brake and self.shared.tracker
            await iterate(items, tagging(push, tracker, item[1]) if tracker else push, self.shared)
            if tracker:
                tracker.release(item[1])
            step.current = NOTHING
            step.diverted += 1
            return
        step.diverted += 1
        if results.last:
            self.satisfy()
            self.cancel_upstream()
        await self._give(step, items)
        if results.last:
            raise Ended(None, step)

    async def _give(self, step: Step, results: Iterable[Any]) -> None:
        """Pass on results that all exist already."""
        rest = iter(results)
        try:
            await self._push(step, rest)
        finally:
            if unsent := list(rest):
                step.unsent += len(unsent)
                step.surplus += step.shape.after(step.operator).surplus(unsent)

    @enable_ki_protection
    async def _begin_waiting(self, step: Step, awaitable: Any = None) -> None:
        """From now on, each result is sent at once, as the next may be long in coming."""
        if not step.waits:
            step.waits = True
            self._profile.waiters.append(step)
        self.waits = True
        if self.outlet.is_awaited:
            self._stride, self._careful = 1, True
            try:
                if not self.outlet.flush_nowait():
                    await self._flush()
            except BaseException:
                discard(awaitable)
                raise

    @enable_ki_protection
    async def _fail(self, step: Step, item: Any, error: Exception) -> None:
        step.current = NOTHING
        step.diverted += 1
        step.failed += 1
        step.surplus += step.shape.surplus([item])
        if not absorbs(step.stage, error):
            raise self.failed(step.name, self._position(step), error, step)
        await self._report(step, item, error)

    def _position(self, step: Step) -> int:
        return next(count for each, count, _ in self.origin.count() if each is step) - 1

    async def _report(self, step: Step, item: Any, error: Exception) -> None:
        on_error, failure = step.stage.options.on_error, not_an_ending(error)
        assert on_error is not None and isinstance(failure, Exception)
        bare = item[0] if step.shape.is_tracked else item
        try:
            result = call_interruptibly(on_error, Failure(step.name, bare, failure))
            if is_awaitable(result):
                await self._begin_waiting(step, result)
                result = await call_and_await(lambda: result)
            check_ran(result)
        except Exception as handler_error:
            add_note(handler_error, "raised by on_error")
            raise self.failed(step.name, None, handler_error, step) from None
        if step.shape.is_tracked:
            self.shared.tracker.release(item[1])

    def _begin_stretch(self, origin: Step) -> None:
        outlet, profile = self.outlet, self._profile
        self._stride = stride = 1 if self.waits and outlet.is_awaited else outlet.stride()
        by_count = not outlet.is_awaited or (stride > 1 and not self._is_rescaled)
        self._careful = profile.timing or not by_count
        self._deadline = -math.inf if self._hurried else self.shared.turn.deadline
        profile.begin(origin)

    async def _end_stretch(self) -> None:
        """Send the results, let other tasks run if the turn is over, and notice a cancellation."""
        turn, items, self._items = self.shared.turn, self._items, 0
        self._profile.end(items)
        turn.calls += items // _ITEMS_A_CALL
        if not self.outlet.flush_nowait():
            await self._flush()
        elif turn.spend():
            await turn.pause()
        if not self._is_held_by_source():
            await checkpoint_if_cancelled()

    def _is_held_by_source(self) -> bool:
        return False

    async def _flush(self) -> None:
        step = self._profile.switch(None) if self.waits else None
        try:
            await self.outlet.flush()
        except Exception as error:  # a buffer's policy, its key function, or a closed channel
            raise self.failed(self.outlet.name, None, error) from None
        if step is not None:
            self._profile.switch(step)

    def interrupt(self) -> None:
        super().interrupt()
        self._hurry()

    def _hurry(self) -> None:
        self._hurried = True
        self._deadline = -math.inf

    def may_end_early(self) -> bool:
        return self._may_be_cut_off(self.origin)

    def items_needed(self, results: float = math.inf) -> float:
        needed = min(results, self.outlet.items_needed())
        for step in reversed(list(self.origin.later())):
            options = step.stage.options
            if needed:  # an item may be skipped or overtaken
                is_sure = options.ordered and options.on_error is None
                needed = step.operator.items_needed(needed) if is_sure else math.inf
        return needed

    def items_behind(self, results: float) -> float:
        _, *counts = everything = list(self.origin.count())
        results += self.outlet.unread(everything[-1][2])
        for step, entered, produced in reversed(counts):
            results = step.items_behind(results, entered, produced)
        return results

    def surplus(self, over: bool) -> int:
        surplus = sum(step.surplus_lost(over) for step in self.origin.later())
        return surplus + self.shape.surplus(self.outlet.unsent()) if over else surplus

    def _describe(
        self, step: Step, received: int, produced: int, unseen: int, over: bool, **figures: Any
    ) -> StageStatistics:
        """``unseen`` are the items that the stage has received, and its step knows nothing of."""
        emitted, outlet = produced, self.outlet
        if step is self.last:
            emitted, figures["fill"] = outlet.emitted(produced), outlet.fill
        left = unseen + step.unfinished + step.operator.held + step.unsent + produced - emitted
        figures.update(abandoned=left if over else 0, blocked=outlet.blocked_seconds)
        figures.setdefault("failed", step.failed)
        return StageStatistics(step.name, received, emitted, **figures)
