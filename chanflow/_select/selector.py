"""Receiving from many chains in rounds.

Each member is in exactly one place: it has the turn, it is in the ready queue, or it
listens at its empty chain. So an idle chain costs nothing, and a ready one waits for at
most one turn of each of the others.
"""

import math
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import trio
from outcome import Value
from trio.lowlevel import Abort, Task, checkpoint_if_cancelled, enable_ki_protection, reschedule

from .._base.calling import call_interruptibly
from .._base.checks import check_callback, check_count, check_optional, check_type
from .._base.nothing import NOTHING
from .._base.raising import add_note, raise_first
from .._base.turns import NO_TURN, Turn, current_turn, require_trio
from .._chain.end import Closeable
from .._chain.errors import yield_before_raising
from .._chain.receive import Receiver
from .alarms import Alarms
from .cases import check_receiver


def check_budget(budget: int) -> None:
    check_count("budget", budget, 0, "use 0 to drain a chain in one turn")


class _Member:
    """One chain of a selector, and its `Listener`."""

    __slots__ = ("budget", "chain", "key", "rx", "selector", "yield_every")

    def __init__(
        self, selector: Selector[Any, Any], key: Any, rx: Receiver[Any], budget: int
    ) -> None:
        self.selector = selector
        self.key = key
        self.rx = rx
        self.chain = rx._chain
        self.yield_every = rx._yield_every
        self.budget = budget

    def wants_item(self) -> bool:
        return bool(self.selector._waiting)

    def hand(self, item: Any) -> None:
        reschedule(self.selector._waiting.popitem(False)[0], Value((self, item)))

    def notify(self) -> None:
        self.selector._ready[self] = None
        self.selector._wake_all()


class Selector[K: Hashable, T](Closeable, trio.abc.ReceiveChannel[tuple[K, T]]):
    """A receive channel of ``(key, item)`` that serves several chains fairly.

    It reads nothing ahead. It owns the ends that it is given, and closes them when they
    end or when it is closed. A failed chain raises `SenderFailed` once, and a failed `Run`
    its own error; the others go on.

    Args:
        chains: The first ends, by key.
        budget: The most items that one chain delivers in a round. With 0, all that it
            holds when its turn begins.
        on_close: Called with the key of each chain that ends cleanly.
        end_when_empty: Whether the selector ends when it has no chain left. If not, it
            waits for `add`.
    """

    def __init__(
        self,
        chains: Mapping[K, Receiver[T]] | None = None,
        budget: int = 64,
        on_close: Callable[[K], object] | None = None,
        end_when_empty: bool = True,
    ) -> None:
        chains = {} if chains is None else chains
        check_type("chains", chains, Mapping, "a mapping", "for a list, use dict(enumerate(ends))")
        check_budget(budget)
        check_optional(check_callback, on_close=on_close)
        for rx in chains.values():
            check_receiver("each chain", rx)
            rx._check_can_share("a Selector")
        self._budget = budget
        self._on_close = on_close
        self._end_when_empty = end_when_empty
        self._members: dict[K, _Member] = {}
        self._ready: OrderedDict[_Member, None] = OrderedDict()
        self._current: _Member | None = None
        self._left = 0  # of the current member's budget
        self._waiting: OrderedDict[Task, None] = OrderedDict()
        self._alarms = Alarms()
        self._closed = False
        self._turn: Turn = NO_TURN
        for key, rx in chains.items():
            self.add(key, rx)

    def __repr__(self) -> str:
        return f"<Selector of {len(self._members)} chains, budget {self._budget}>"

    @enable_ki_protection
    def add(self, key: K, rx: Receiver[T], budget: int | None = None) -> None:
        """Take ownership of ``rx``. Its own ``budget``, if given, acts as its weight."""
        self._check_open()
        check_receiver("rx", rx)
        rx._check_can_share("a Selector")
        budget = self._budget if budget is None else budget
        check_budget(budget)
        if key in self._members:
            raise ValueError(f"the key {key!r} is already in use; remove() it or choose another")
        member = self._members[key] = _Member(self, key, rx, budget)
        member.notify()

    @enable_ki_protection
    def remove(self, key: K) -> Receiver[T]:
        """Give back the end under ``key``, still open and with all its items.

        Raises:
            KeyError: There is no such key, perhaps because its chain has ended.
        """
        if key not in self._members:
            raise KeyError(f"the selector has no chain under the key {key!r}")
        member = self._members.pop(key)
        self._unplace(member)
        if self._current is member:
            self._current, self._left = None, 0
        if not self._members:
            self._wake_all()
        return member.rx

    @enable_ki_protection
    async def receive(self) -> tuple[K, T]:
        """Return the next ``(key, item)``. If the call is cancelled, it took nothing."""
        try:
            return await self.__anext__()
        except StopAsyncIteration:
            raise trio.EndOfChannel("the selector has no chain left") from None

    @enable_ki_protection
    async def __anext__(self) -> tuple[K, T]:
        try:
            await checkpoint_if_cancelled()
        except RuntimeError:
            require_trio()
            raise
        member = self._current
        if member and self._left and (item := member.rx._poll_quickly()) is not NOTHING:
            self._left -= 1
        else:
            member, item, has_waited = await self._receive_slowly()
            if has_waited:  # a second yield would make it look stuck to a lossy chain
                return member.key, item
        # Turn.spend, inlined: the call would cost a fifth more.
        turn = self._turn
        turn.calls = calls = turn.calls + 1
        if calls >= member.yield_every or turn.now() > turn.deadline:
            await self._end_turn(member)
        return member.key, item

    async def _receive_slowly(self) -> tuple[_Member, Any, bool]:
        has_waited = False
        while True:
            try:
                member, item = self._poll()
                if member is None:
                    has_waited = True
                    member, item = await self._wait()
                if member is not None:
                    return member, item, has_waited
            except Exception as error:
                culprit = self._current
                await yield_before_raising(error)  # if this is cancelled, the failure stays
                if isinstance(error, trio.EndOfChannel):
                    raise StopAsyncIteration from None
                if self._claim(error, culprit):
                    raise

    @enable_ki_protection
    def receive_nowait(self) -> tuple[K, T]:
        """Like `receive`, but raise `trio.WouldBlock` rather than wait."""
        try:
            member, item = self._poll()
        except Exception as error:
            self._claim(error, self._current)
            raise
        if member is None:
            raise trio.WouldBlock("no chain is ready")
        return member.key, item

    @enable_ki_protection
    async def receive_turn(self) -> tuple[K, list[T]]:
        """Wait for an item, and return its key with the rest of that chain's turn."""
        key, item = await self.receive()
        items = [item]
        member = self._current
        if member is not None and member is self._members.get(key) and not member.rx._closed:
            member.chain.take_more(items, self._left)
            self._left = 0
        return key, items

    def _poll(self) -> tuple[_Member | None, Any]:
        while True:
            member = self._current
            if not self._left:
                member = self._next_turn()
                if member is None:
                    return None, NOTHING
            assert member is not None
            try:
                item = member.rx._poll()
            except trio.EndOfChannel:
                self.remove(member.key).close()
                if self._on_close is not None:
                    call_interruptibly(self._on_close, member.key)
                continue
            if item is not NOTHING:
                self._left -= 1
                return member, item
            member.chain.listen(member)
            if member.chain.due < math.inf:
                self._alarms.set(member)
            self._current, self._left = None, 0

    def _claim(self, error: Exception, culprit: _Member | None) -> bool:
        """Retire the chain behind ``error``. Say False if another task has reported it."""
        if culprit is None or not culprit.rx._has_ended():
            return True
        if not self._owns(culprit):
            return False
        add_note(error, f"from the selector's chain {culprit.key!r}")
        self.remove(culprit.key).close()
        return True

    def _owns(self, member: _Member) -> bool:
        return self._members.get(member.key) is member

    def _next_turn(self) -> _Member | None:
        if self._alarms.next < math.inf:
            self._alarms.ring()
        if self._current is not None:
            self._ready[self._current] = None
        if self._ready:
            self._begin_turn(self._ready.popitem(False)[0], taken=0)
        elif self._closed:
            self._check_open()
        elif self._end_when_empty and not self._members:
            raise trio.EndOfChannel("the selector has no chain left")
        return self._current

    def _begin_turn(self, member: _Member, taken: int) -> None:
        self._current = member
        self._left = (member.budget or max(1, taken + member.chain.held)) - taken

    def _unplace(self, member: _Member) -> None:
        self._ready.pop(member, None)
        member.chain.stop_listening(member)
        if member.chain.due < math.inf:
            self._alarms.cancel(member)

    async def _wait(self) -> tuple[_Member | None, Any]:
        """Return a hand-off, or no member if it is time to poll again."""
        task = trio.lowlevel.current_task()

        def abort(_raise_cancel: object) -> Abort:
            del self._waiting[task]
            return Abort.SUCCEEDED

        self._waiting[task] = None
        member: _Member | None
        if self._alarms.next == math.inf:
            member, item = await trio.lowlevel.wait_task_rescheduled(abort)
        else:
            member, item = None, NOTHING
            with trio.move_on_at(self._alarms.next):
                member, item = await trio.lowlevel.wait_task_rescheduled(abort)
        self._turn.restart()
        if member is None:
            await checkpoint_if_cancelled()
        elif self._current is None and self._owns(member):
            self._unplace(member)  # a hand-off opens that chain's turn
            self._begin_turn(member, taken=1)
        return member, item

    def _wake_all(self) -> None:
        while self._waiting:
            reschedule(self._waiting.popitem(False)[0], Value((None, NOTHING)))

    async def _end_turn(self, member: _Member) -> None:
        turn = current_turn()
        if turn is self._turn or turn.spend(member.yield_every):
            await turn.pause()
        self._turn = turn

    def _check_open(self) -> None:
        if self._closed:
            raise trio.ClosedResourceError("the selector is closed")

    @enable_ki_protection
    def close(self) -> None:
        """Close the selector, and every end that it owns."""
        self._closed = True
        errors = []
        for key in list(self._members):
            try:
                self.remove(key).close()
            except Exception as error:
                errors.append(error)
        self._wake_all()
        if errors:
            raise_first(errors)
