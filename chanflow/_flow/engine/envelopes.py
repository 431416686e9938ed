"""Making any operator work on envelopes, so that none has to know of tracking."""

import math
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from types import GeneratorType
from typing import Any

from ..._base.kinds import Consumer, is_awaitable
from ..operators.base import NO_RESULT, Gives, Operator, Results
from ..stages import OperatorStage
from ..tracking.items import ItemLedger
from ..tracking.tracker import Envelope, Tag, Tracker
from .brakes import GIVEN_BACK, Brake
from .links import Sender

_MOST_FOLDED = 100_000


class Admit(Operator):
    """The step after a tracked source, which puts each item in its envelope."""

    verb = "source"

    def __init__(self, ledger: ItemLedger, tracker: Tracker) -> None:
        self._ledger = ledger
        self._tracker = tracker
        self._skips = ledger.tracking.resume is not None

    def apply(self, item: Any, result: Any = None) -> Any:
        tag = self._ledger.enter(item)
        if self._skips and self._ledger.was_done_before(item):
            self._tracker.release(tag)
            return NO_RESULT
        return item, tag

    def items_needed(self, results: float) -> float:
        return math.inf if self._skips else results


def tracked(
    stage: OperatorStage, tracker: Tracker, brake: Brake, segment: Sender, *, bonds: bool
) -> OperatorStage:
    """The stage for one run, on envelopes.

    For speed, a ``map``'s function packs its own result if that needn't be awaited.
    """
    inner = stage.operator.for_run()
    kind: type[_Tracked] = _Mapping if inner.gives_the_result else _Tracked
    if inner.holds_items:
        kind = _Bonding if bonds else _Folding if inner.gives is Gives.VALUES else _Holding
    stage = stage._replace(operator=kind(inner, tracker, brake))
    if stage.fn is None:
        return stage

    fn, packs, plain = inner.bind(stage.fn), kind is _Mapping, None

    def call(envelope: Envelope) -> Any:
        nonlocal plain
        tag = envelope[1]
        if (
            tracker.is_stopping
            and tag != brake.last_tag
            and brake.gives_back(tag, was_slow_lately=segment.is_slow)
        ):
            return GIVEN_BACK
        brake.last_tag = tag
        result = fn(envelope[0])
        if type(result) is not plain:
            if not packs or type(result) is GeneratorType or is_awaitable(result):
                return result
            plain = type(result)
        return result, tag

    return stage._replace(fn=call)


class _Tracked(Operator):
    """Its results are made from the item that it has just been given."""

    def __init__(self, inner: Operator, tracker: Tracker, brake: Brake) -> None:
        self._inner = inner
        self._tracker = tracker
        self._brake = brake
        vars(self).update(gives=inner.gives, can_end=inner.can_end)
        self.size, self.has_deadlines = inner.size, inner.has_deadlines
        self.holds_items = inner.holds_items

    def apply(self, item: Any, result: Any = None) -> Any:
        if result is GIVEN_BACK:
            self._brake.given_back += 1
            return NO_RESULT
        given, tag = self._inner.apply(item[0], result), item[1]
        if type(given) is not Results:
            return given, tag
        if type(given.items) is not list and type(given.items) is not tuple:
            return given  # the driver tags them as they come
        if not given.items:
            if not given.last:  # the item that ends a stage has been left, not filtered out
                self._tracker.release(tag)
            return given
        self._tracker.retain(tag, len(given.items) - 1)
        return Results([(each, tag) for each in given.items], last=given.last)

    def items_needed(self, results: float) -> float:
        return self._inner.items_needed(results)


class _Mapping(_Tracked):
    def apply(self, item: Any, result: Any = None) -> Any:
        return super().apply(item, result) if result is GIVEN_BACK else (result, item[1])


class _Holding(_Tracked):
    """Each result is made from a pile. If it is one of the items, it has replaced the others."""

    @property
    def held(self) -> int:  # type: ignore[override]
        return self._inner.held

    def apply(self, item: Any, result: Any = None) -> Any:
        given, pile = self._inner.apply(item[0], result), self._inner.latest
        if pile.tags is None:
            pile.tags = []
        elif self.gives is Gives.ITEMS:
            self._tracker.release(pile.tags.pop())
        pile.tags.append(item[1])
        if type(given) is not Results:
            return given, self._tracker.group(pile.tags)
        return given if given is NO_RESULT else self._tagged(given)

    def deadline(self, now: float) -> float:
        return self._inner.deadline(now)

    def flush(self, now: float) -> Results:
        return self._tagged(self._inner.flush(now))

    def _tagged(self, given: Results) -> Results:
        tags = (self._tracker.group(pile.tags or []) for pile in given.piles)
        return Results(list(zip(given.items, tags, strict=True)))


class _Folding(_Holding):
    """A pile's value may stay small however many items it has, and its tags don't."""

    _folded = 0

    def apply(self, item: Any, result: Any = None) -> Any:
        given = _Holding.apply(self, item, result)
        self._folded += 1
        if self._folded < _MOST_FOLDED:
            return given
        return Results([*given.items, *self.flush(math.inf).items])

    def _tagged(self, given: Results) -> Results:
        self._folded -= sum(pile.count for pile in given.piles)
        return super()._tagged(given)


class _Bonding(_Folding):
    """The results that it gives at one time are done together, or not at all."""

    def _tagged(self, given: Results) -> Results:
        given = super()._tagged(given)
        self._tracker.bond(tag for _, tag in given.items)
        return given


def tagging(push: Consumer, tracker: Tracker, tag: Tag) -> Consumer:
    """Give each of a generator's results a reference to its item's tag."""

    def pack(result: Any) -> Envelope:
        tracker.retain(tag)
        return result, tag

    def consume(results: Iterator[Any], awaited: bool) -> Awaitable[None]:
        return push(map(partial(_packed, pack) if awaited else pack, results), awaited)

    return consume


async def _packed(pack: Callable[[Any], Envelope], result: Awaitable[Any]) -> Envelope:
    return pack(await result)
