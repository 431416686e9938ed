"""Any number of senders, and a chain for each subscriber.

A send first waits, committing nothing, until no subscriber stands in its way. Then it
gives the item to all of them in one step, which is why cancelling it reaches nobody.
"""

from collections.abc import Generator, Iterable
from contextlib import contextmanager, suppress
from typing import Any, Self, Unpack

import attrs
import trio
from trio.lowlevel import checkpoint_if_cancelled, enable_ki_protection

from .._base.checks import check_count, check_name, check_optional, check_type
from .._base.nothing import NOTHING
from .._base.raising import raise_first
from .._base.turns import current_turn
from .blocked import react, react_patiently, wait_for_room
from .end import Closeable
from .errors import LASTING_ERRORS, ChainAborted
from .hub import Hub, Labels, Subscriber, in_the_way
from .options import ChainOptions, ChainSettings
from .overflow import BLOCK, Block, Overflow
from .receive import ReceiveChain


@attrs.frozen
class BroadcastStatistics:
    """A snapshot of a `Broadcast`. Each subscriber's own chain counts the rest.

    Attributes:
        name: The name it was given.
        subscribers: Subscriptions that are still open, and not cut off by their policy.
        offered: Items whose send has taken effect.
        dropped: Those of them that found no subscriber.
    """

    name: str | None
    subscribers: int
    offered: int
    dropped: int


@contextmanager
def _last_leg(subscriber: Subscriber, item: Any, errors: list[Exception]) -> Generator[None]:
    """Guard a redirect. The others have the item by now, so the send can't be undone."""
    try:
        yield
    except trio.WouldBlock, trio.BrokenResourceError, trio.ClosedResourceError, trio.Cancelled:
        subscriber.chain.drop([item], "overflow")  # a cancellation comes at the next checkpoint
    except ChainAborted as error:
        if subscriber.has_told_of_abort:
            subscriber.chain.rejected -= 1
            subscriber.chain.drop([item], "overflow")
        else:
            subscriber.has_told_of_abort = True
            errors.append(error)
    except Exception as error:
        errors.append(error)


class Broadcast[T](Closeable, trio.abc.SendChannel[T]):
    """A send channel that gives each item to every subscriber.

    Leaving ``with`` or ``async with`` by an exception calls `fail`.

    Args:
        name: Shown in errors and statistics.
        replay: A new subscriber first gets this many of the latest items, whatever its capacity.
    """

    def __init__(self, *, name: str | None = None, replay: int = 0) -> None:
        check_optional(check_name, name=name)
        check_count("replay", replay, 0)
        self._join(Hub(name, replay))

    def _join(self, hub: Hub) -> None:
        self._hub = hub
        self._closed = False
        self._waits: set[trio.CancelScope] = set()
        hub.open_ends += 1

    @enable_ki_protection
    def clone(self) -> Self:
        """Make another end to send on. The subscribers' chains end when all of them are closed."""
        self._check_open()
        clone = object.__new__(type(self))
        clone._join(self._hub)
        return clone

    def subscribe(
        self, capacity: float, overflow: Overflow = BLOCK, **options: Unpack[ChainOptions[T]]
    ) -> ReceiveChain[T]:
        """Return a chain of the items sent from now on. Close it to unsubscribe.

        It takes the arguments of `open_chain`.
        """
        return self._hub.subscribe(ChainSettings.given_to("subscribe", capacity, overflow, options))

    @enable_ki_protection
    async def send(self, value: T) -> None:
        """Give ``value`` to every subscriber, or, if the call is cancelled, to none.

        Raises:
            ChainFull: A subscriber with the `Reject` policy was full. The others have it.
            ChainAborted: Likewise, for `Abort`. Later sends go on without that subscriber.
            trio.ClosedResourceError: This end is closed.
        """
        turn, hub = current_turn(), self._hub
        await checkpoint_if_cancelled()
        try:
            self._check_open()
            labels = hub.label(value, {})
            if hub.waiting.locked() or in_the_way(labels, set()):
                labels = await self._wait(value, labels)
            errors: list[Exception] = []
            for subscriber, policy in hub.commit(value, labels, errors):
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
        self._check_open()
        labels = self._hub.label(value, {})
        if self._hub.waiting.locked() or any(
            isinstance(subscriber.chain.foresee(label), Block)
            for subscriber, label in labels.items()
        ):
            raise trio.WouldBlock("a subscriber is full")
        errors: list[Exception] = []
        for subscriber, policy in self._hub.commit(value, labels, errors):
            with _last_leg(subscriber, value, errors):
                react(subscriber.chain, value, None, policy)
        if errors:
            raise_first(errors)

    async def _wait(self, item: T, labels: Labels) -> Labels:
        hub, given_up = self._hub, set[Subscriber]()
        self._waits.add(scope := trio.CancelScope())
        try:
            with scope:
                async with hub.waiting:
                    since = trio.current_time()  # for all, so that their waits don't add up
                    while obstacles := in_the_way(labels := hub.label(item, labels), given_up):
                        subscriber, policy = obstacles[0]
                        # If it unsubscribes, the next look tells.
                        with suppress(*LASTING_ERRORS):
                            if await wait_for_room(
                                subscriber.tx, NOTHING, labels[subscriber], policy, since
                            ):
                                given_up.add(subscriber)
                                subscriber.stalled_at = subscriber.chain.delivered
        finally:
            self._waits.remove(scope)
        self._check_open()
        return labels

    def _check_open(self) -> None:
        if self._closed:
            raise trio.ClosedResourceError("this end of the broadcast is closed")

    def close(self) -> None:
        """Close this end. If it is the last, that ends every subscriber's chain."""
        self._leave(None)

    def fail(self, error: BaseException) -> None:
        """Close this end, so that every subscriber's chain ends with `SenderFailed`."""
        check_type("error", error, BaseException, "an exception")
        self._leave(error)

    @enable_ki_protection
    def _leave(self, error: BaseException | None) -> None:
        if not self._closed:
            self._closed = True
            for scope in self._waits:
                scope.cancel()
            self._hub.leave(error)

    def statistics(self) -> BroadcastStatistics:
        """Describe the broadcast."""
        hub = self._hub
        chains = (each.chain for each in hub.subscribers)
        subscribers = sum(
            bool(chain.open_receivers) and not (chain.aborted or chain.disconnected)
            for chain in chains
        )
        return BroadcastStatistics(hub.name, subscribers, hub.offered, hub.dropped)
