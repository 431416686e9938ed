"""The outlet before ``route``'s or ``tee``'s branches, which has a link for each.

A branch that leaves its link has either had enough or failed, and a ``take`` further down it may
yet turn the one into the other. Until that is known, it holds the trunk up as a full link would.
Whatever the trunk has given the fork reaches the other branches, however the trunk ends.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import trio

from ..._base.bell import Bell
from ..._base.stopwatch import Stopwatch
from ..._base.turns import current_turn
from ..._chain.options import ChainSettings
from ..tracking.tracker import Tracker
from .brakes import Rivals
from .links import Link, Sender, cause_of
from .outlets import Outlet

_MOST_SPREAD = 4


class Arm:
    """The trunk, as the sender that one branch sees.

    Attributes:
        borrows: The branch may end early, so each item's tag is only lent to it.
    """

    finished = True  # see `upstream`

    def __init__(self, fork: Fork, *, can_end: bool) -> None:
        self._fork = fork
        self._trunk = trunk = fork.trunk
        self.shape = shape = trunk.shape
        self.strict_chains = trunk.strict_chains
        self.rivals = Rivals()
        if shape.brakes is not None and not fork.routes:
            self.shape = shape._replace(brakes=(*shape.brakes, self.rivals))
        self.link = Link(self, ChainSettings(shape.wide_capacity))
        self.borrows = can_end and shape.is_tracked
        self.offered = 0
        self.has_left = self.is_satisfied = self.has_ended_alone = False

    @property
    def is_slow(self) -> bool:
        return self._trunk.is_slow

    def on_demand(self) -> None:
        self._trunk.on_demand()

    def cancel(self) -> None:
        self.has_left = True
        self._fork.on_arm_changed()

    def satisfy(self) -> None:
        if not self.is_satisfied:
            self.is_satisfied = True
            self.has_ended_alone = not all(arm.is_satisfied for arm in self._fork.arms)
            if not self.has_ended_alone:
                self._trunk.satisfy()
            self._fork.on_arm_changed()

    def upstream(self) -> Iterator[Sender]:
        """A branch that has ended alone has nothing upstream to wait for."""
        if self._fork.closed or all(arm.has_left for arm in self._fork.arms):
            yield self._trunk
            yield from self._trunk.upstream()


class Fork(Outlet):
    """Under ``route``, each result comes as a pair, after its branch's number."""

    is_awaited = True

    def __init__(
        self, trunk: Sender, can_end: list[bool], tracker: Tracker | None, *, routes: bool
    ) -> None:
        super().__init__([])
        self.trunk = trunk
        self.routes = routes
        self.blocked = Stopwatch(current_turn().now)
        self.arms = [Arm(self, can_end=each) for each in can_end]
        self.ending: Exception | None = None  # what the branches' results are to end with
        self.demand = _JointDemand(self) if trunk.strict_chains else None
        self._tracker = tracker
        self._open_arms = self.arms  # those that haven't had enough
        self._changed = Bell()
        self._is_aborted = False

    def find_rivals(self, ends: list[Link]) -> None:
        """``ends`` are the branches' last links."""
        for arm, end in zip(self.arms, ends, strict=True):
            own = set(end.shape.brakes or ()).difference(arm.shape.brakes or ())
            for other in self.arms:
                other.rivals.brakes += own if other is not arm else ()

    @property
    def blocked_seconds(self) -> float:  # type: ignore[override]
        return self.blocked.seconds

    @property
    def links(self) -> list[Link]:
        return [arm.link for arm in self._open_arms]

    @property
    def fill(self) -> float:  # type: ignore[override]
        return max((link.fill for link in self.links), default=0.0)

    @property
    def room(self) -> int:  # type: ignore[override]
        return min([arm.link.room for arm in self._open_arms], default=0)

    def stride(self) -> int:
        if self.demand is not None:
            return max(1, self.demand.credit)
        if not self.routes:
            return self.room + 1
        # Each link gets only a part of the items.
        return min(_MOST_SPREAD, len(self.arms)) * int(self.arms[0].link.chain.capacity)

    def narrow(self, most: int) -> None:
        for link in self.links:
            link.narrow(most)

    def flush_nowait(self) -> bool:
        if self.pending:
            self._share_out()
        is_flushed = True
        for arm in self._open_arms:
            is_flushed &= not arm.has_left and arm.link.flush_nowait()
        return is_flushed

    def _share_out(self) -> None:
        tracker, results, shares = self._tracker, self.pending[:], []
        self.pending.clear()
        if not self.routes:
            shares = [results] * len(self.arms)
            if tracker is not None:
                tracker.retain_all(results, len(self.arms) - 1)
        else:
            shares = [[] for _ in self.arms]
            if tracker is None:
                for number, item in results:
                    shares[number].append(item)
            else:
                for (number, item), tag in results:
                    shares[number].append((item, tag))
        for arm, share in zip(self.arms, shares, strict=True):
            if not arm.is_satisfied:
                arm.offered += len(share)
                arm.link.pending += tracker.lend(share, arm) if tracker and arm.borrows else share
            elif tracker is not None and self._open_arms:
                tracker.pass_the_end(share)

    async def flush(self) -> None:
        with self.blocked:
            while not self.flush_nowait():
                if any(arm.has_left for arm in self._open_arms):
                    await self._changed.wait()
                    continue
                with suppress(trio.BrokenResourceError):  # its branch has left
                    await max(self.links, key=lambda link: len(link.pending)).flush()

    def on_arm_changed(self) -> None:
        self._open_arms = [arm for arm in self.arms if not arm.is_satisfied]
        if all(arm.has_left for arm in self.arms):
            self.trunk.cancel()
        self._changed.ring()
        self.trunk.on_demand()

    def returned(self, index: int, results: list[Any]) -> list[Any]:
        arm, tracker = self.arms[index], self._tracker
        return tracker.repay(results, arm) if tracker and arm.borrows else results

    def on_branch_ended(self, index: int) -> None:
        """What a branch had read past its ``take`` is as good as filtered out."""
        arm, tracker = self.arms[index], self._tracker
        # After `stop`, some of its items may have been given back.
        if tracker and arm.has_ended_alone and not tracker.is_stopping:
            tracker.forgive(arm)

    def on_branch_failed(self, error: Exception) -> None:
        # A branch's own failure is at an earlier item than the trunk's.
        is_trunks = self.ending is not None and cause_of(self.ending) is self.failure
        if self.ending is None or (is_trunks and not self._is_aborted):
            self.ending = error
        if not self.closed:
            self._is_aborted = True
            self.trunk.cancel()

    def close(self, failure: BaseException | None) -> None:
        if self._is_aborted and self.ending is not None:
            failure = cause_of(self.ending)
        super().close(failure)
        self._share_out()
        for arm in self.arms:
            arm.link.overfill()
            arm.link.close(failure)

    def together(self, counts: Iterable[float]) -> Any:
        """A figure for the trunk's results, from one for each branch."""
        return sum(counts) if self.routes else max(counts, default=0)

    def emitted(self, produced: int) -> int:
        unread = (arm.offered - arm.link.chain.delivered for arm in self._open_arms)
        return produced - len(self.pending) - int(self.together(unread))

    @property
    def surplus(self) -> int:  # type: ignore[override]
        return int(self.together(link.surplus for link in self.links))

    def unsent(self) -> list[Any]:
        unsent = [link.unsent() for link in self.links]
        return list(chain(*unsent)) if self.routes else max(unsent, key=len, default=[])

    def may_end_early(self) -> bool:
        return all(link.may_end_early() for link in self.links)


class _JointDemand:
    """An item for ``tee`` is read once every branch wants it, and for ``route``, once any does."""

    def __init__(self, fork: Fork) -> None:
        self._fork = fork

    def _credits(self) -> list[int]:
        demands = (link.demand for link in self._fork.links)
        return [each.credit if each.is_open else 0 for each in demands if each is not None]

    @property
    def is_open(self) -> bool:
        return (any if self._fork.routes else all)(self._credits())

    @property
    def credit(self) -> int:
        return max(min(self._credits(), default=0), self.is_open)
