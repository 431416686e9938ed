"""One sender, and a chain for each subscriber.

A send first waits, committing nothing, until no subscriber stands in its way. Then it
gives the item to all of them in one step, which is why cancelling it reaches nobody.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar, Unpack

import attrs
import trio
from trio.lowlevel import checkpoint_if_cancelled, enable_ki_protection

from .._base.checks import check_name, check_optional, check_type
from .._base.nothing import NOTHING
from .._base.raising import raise_first
from .._base.turns import current_turn
from .blocked import react, react_patiently, wait_for_room
from .end import Closeable
from .opening import open_ends
from .options import ChainOptions, ChainSettings
from .overflow import BLOCK, Block, Overflow, Redirect
from .receive import ReceiveChain
from .send import SendChain

T = TypeVar("T")


@attrs.frozen
class BroadcastStatistics:
    """A snapshot of a `Broadcast`. Each subscriber's own chain counts the rest.

    Attributes:
        name: The name it was given.
        subscribers: Subscriptions that are still open.
        offered: Items whose send has taken effect.
        dropped: Those of them that found no subscriber.
    """

    name: str | None
    subscribers: int
    offered: int
    dropped: int


class _Subscriber:
    __slots__ = ("chain", "stalled_at", "tx")

    def __init__(self, tx: SendChain[Any]) -> None:
        self.tx = tx
        self.chain = tx._chain
        # Its delivered count when it last let the sender down. Until that moves, it gets
        # no more scheduler passes to catch up in, which would slow the others.
        self.stalled_at = -1


# A subscriber that can't simply be appended to, and the item's label there.
_Labels = dict[_Subscriber, Any]


@contextmanager
def _last_leg(subscriber: _Subscriber, item: Any, errors: list[Exception]) -> Iterator[None]:
    """Guard a redirect. The others have the item by now, so the send can't be undone."""
    try:
        yield
    except (trio.WouldBlock, trio.Cancelled):  # a cancellation comes again at the next checkpoint
        subscriber.chain.drop([item], "overflow")
    except Exception as error:
        errors.append(error)


class Broadcast(Closeable, trio.abc.SendChannel[T], Generic[T]):
    """A send channel that gives each item to every subscriber.

    Leaving ``with`` or ``async with`` by an exception calls `fail`.

    Args:
        name: Shown in errors and statistics.
    """

    def __init__(self, *, name: str | None = None) -> None:
        check_optional(check_name, name=name)
        self._name = name
        self._subscribers: list[_Subscriber] = []
        self._waiting = trio.StrictFIFOLock()
        self._closed = False
        self._failure: BaseException | None = None
        self._offered = self._dropped = 0
        self._prune_at = 8

    def subscribe(
        self, capacity: float, overflow: Overflow = BLOCK, **options: Unpack[ChainOptions[T]]
    ) -> ReceiveChain[T]:
        """Return a chain of the items sent from now on. Close it to unsubscribe.

        It takes the arguments of `open_chain`.
        """
        tx, rx = open_ends(ChainSettings.given_to("subscribe", capacity, overflow, options))
        if self._closed:
            tx._leave(self._failure)
            return rx
        self._subscribers.append(_Subscriber(tx))
        if len(self._subscribers) > self._prune_at:  # even if nothing is ever sent
            self._prune()
        return rx

    def _prune(self) -> None:
        for subscriber in self._subscribers:
            if not subscriber.chain.open_receivers:
                subscriber.tx.close()
        self._subscribers = [each for each in self._subscribers if each.chain.open_receivers]
        self._prune_at = 2 * len(self._subscribers) + 8

    @enable_ki_protection
    async def send(self, value: T) -> None:
        """Give ``value`` to every subscriber, or, if the call is cancelled, to none.

        Raises:
            ChainFull: A subscriber with the `Reject` policy was full. The others have it.
            ChainAborted: Likewise, for `Abort`.
            trio.ClosedResourceError: The broadcast is closed.
        """
        turn = current_turn()
        await checkpoint_if_cancelled()
        try:
            labels = self._label(value, {})
            if self._waiting.locked() or self._in_the_way(labels, set()):
                async with self._waiting:
                    labels = await self._wait(value, labels)
            errors: list[Exception] = []
            for subscriber, policy in self._commit(value, labels, errors):
                with _last_leg(subscriber, value, errors):
                    await react_patiently(subscriber.chain, value, None, policy)
            if errors:
                raise_first(errors)
        finally:
            if turn.spend():
                await turn.pause()

    async def send_many(self, items: Iterable[T]) -> None:
        """Send each of ``items`` in order. If it raises, it has sent a prefix of them."""
        for item in items:
            await self.send(item)

    @enable_ki_protection
    def send_nowait(self, value: T) -> None:
        """Like `send`, but each subscriber's policy applies at once.

        Raises:
            trio.WouldBlock: A subscriber with the `Block` policy is full. Nobody got it.
        """
        labels = self._label(value, {})
        if self._waiting.locked() or any(
            isinstance(subscriber.chain.foresee(label), Block)
            for subscriber, label in labels.items()
        ):
            raise trio.WouldBlock("a subscriber is full")
        errors: list[Exception] = []
        for subscriber, policy in self._commit(value, labels, errors):
            with _last_leg(subscriber, value, errors):
                react(subscriber.chain, value, None, policy)
        if errors:
            raise_first(errors)

    def _label(self, item: T, known: _Labels) -> _Labels:
        if self._closed:
            raise trio.ClosedResourceError("the broadcast is closed")
        special = [each for each in self._subscribers if len(each.chain.buffer) >= each.chain.room]
        if not all(each.chain.open_receivers for each in special):
            self._prune()
        return {
            each: known[each] if each in known else each.chain.label(item)
            for each in special
            if each.chain.open_receivers
        }

    def _in_the_way(
        self, labels: _Labels, given_up: set[_Subscriber]
    ) -> list[tuple[_Subscriber, Overflow]]:
        return [
            (subscriber, policy)
            for subscriber, label in labels.items()
            if (policy := subscriber.chain.foresee(label)) is not None
            and not subscriber.chain.aborted
            and (isinstance(policy, Block) or subscriber not in given_up)
            and (policy.after or subscriber.stalled_at != subscriber.chain.delivered)
        ]

    async def _wait(self, item: T, labels: _Labels) -> _Labels:
        given_up: set[_Subscriber] = set()
        while obstacles := self._in_the_way(labels := self._label(item, labels), given_up):
            subscriber, policy = obstacles[0]
            try:
                if await wait_for_room(subscriber.tx, NOTHING, labels[subscriber], policy):
                    given_up.add(subscriber)
                    subscriber.stalled_at = subscriber.chain.delivered
            except (trio.BrokenResourceError, trio.ClosedResourceError):
                pass  # it has unsubscribed, or the broadcast is closed: the next look tells
        return labels

    def _commit(
        self, item: T, labels: _Labels, errors: list[Exception]
    ) -> list[tuple[_Subscriber, Redirect]]:
        """Give ``item`` to everyone, and return the redirects that are still to be made."""
        self._offered += 1
        self._dropped += not self._subscribers
        for subscriber in self._subscribers:
            if subscriber not in labels:
                subscriber.chain.buffer.append(item)
        redirects = []
        for subscriber, label in labels.items():
            try:
                policy = subscriber.chain.offer(item, label)
                if isinstance(policy, Redirect):
                    redirects.append((subscriber, policy))
                elif policy is not None:
                    react(subscriber.chain, item, label, policy)
            except Exception as error:
                errors.append(error)
        return redirects

    def close(self) -> None:
        """End every subscriber's chain."""
        self._leave(None)

    def fail(self, error: BaseException) -> None:
        """End every subscriber's chain with `SenderFailed`."""
        check_type("error", error, BaseException, "an exception")
        self._leave(error)

    @enable_ki_protection
    def _leave(self, error: BaseException | None) -> None:
        if not self._closed:
            self._closed = True
            self._failure = error
            for subscriber in self._subscribers:
                subscriber.tx._leave(error)

    def statistics(self) -> BroadcastStatistics:
        """Describe the broadcast."""
        subscribers = sum(each.chain.open_receivers > 0 for each in self._subscribers)
        return BroadcastStatistics(self._name, subscribers, self._offered, self._dropped)
