"""A broadcast's subscribers, which all of its clones share."""

import math
from collections import deque
from typing import Any

import trio

from .blocked import react
from .opening import open_ends
from .options import ChainSettings
from .overflow import Block, DropNewest, DropOldest, Overflow, Redirect
from .receive import ReceiveChain
from .send import SendChain


class Subscriber:
    __slots__ = ("chain", "has_told_of_abort", "stalled_at", "tx")

    def __init__(self, tx: SendChain[Any]) -> None:
        self.tx = tx
        self.chain = tx._chain
        # Its delivered count when it last let the sender down. Until that moves, it gets
        # no more scheduler passes to catch up in, which would slow the others.
        self.stalled_at = -1
        self.has_told_of_abort = False  # in the chain that it redirects to


# A subscriber that can't simply be appended to, and the item's label there.
type Labels = dict[Subscriber, Any]


class Hub:
    def __init__(self, name: str | None, replay: int) -> None:
        self.name = name
        self.subscribers: list[Subscriber] = []
        self.recent = deque[Any](maxlen=replay)
        self.waiting = trio.StrictFIFOLock()
        self.open_ends = self.offered = self.dropped = 0
        self.failure: BaseException | None = None
        self._prune_at = 8

    def subscribe(self, settings: ChainSettings) -> ReceiveChain[Any]:
        tx, rx = open_ends(settings)
        if self.recent:
            _replay(tx, list(self.recent))
        if not self.open_ends:
            tx._leave(self.failure)
            return rx
        tx._chain.on_deserted = tx.close
        self.subscribers.append(Subscriber(tx))
        if len(self.subscribers) > self._prune_at:  # even if nothing is ever sent
            self._prune()
        return rx

    def _prune(self) -> None:
        self.subscribers = [each for each in self.subscribers if not each.chain.refusing]
        self._prune_at = 2 * len(self.subscribers) + 8

    def label(self, item: Any, known: Labels) -> Labels:
        special = [each for each in self.subscribers if len(each.chain.buffer) >= each.chain.room]
        if any(each.chain.refusing for each in special):
            self._prune()
        return {
            each: known[each] if each in known else each.chain.label(item)
            for each in special
            if not each.chain.refusing
        }

    def commit(
        self, item: Any, labels: Labels, errors: list[Exception]
    ) -> list[tuple[Subscriber, Redirect]]:
        """Give ``item`` to everyone, and return the redirects that are still to be made."""
        self.offered += 1
        self.dropped += not self.subscribers
        self.recent.append(item)
        for subscriber in self.subscribers:
            if subscriber not in labels:
                subscriber.chain.buffer.append(item)
        redirects = []
        for subscriber, label in labels.items():
            if subscriber.chain.refusing:  # another's on_drop has closed it
                continue
            try:
                policy = subscriber.chain.offer(item, label)
                if isinstance(policy, Redirect):
                    redirects.append((subscriber, policy))
                elif policy is not None:
                    react(subscriber.chain, item, label, policy)
            except Exception as error:
                errors.append(error)
        return redirects

    def leave(self, error: BaseException | None) -> None:
        self.open_ends -= 1
        if self.failure is None:
            self.failure = error
        if not self.open_ends:
            for subscriber in self.subscribers:
                subscriber.tx._leave(self.failure)


def _replay(tx: SendChain[Any], items: list[Any]) -> None:
    """They go in whatever the capacity. A quota may still refuse one, and nobody can wait."""
    chain, capacity = tx._chain, tx._chain.capacity
    tx.resize(math.inf)
    for item in items:
        policy = chain.offer(item, label := chain.label(item))
        if policy is not None:
            react(chain, item, label, policy if isinstance(policy, DropOldest) else DropNewest())
    tx.resize(capacity)


def in_the_way(labels: Labels, given_up: set[Subscriber]) -> list[tuple[Subscriber, Overflow]]:
    return [
        (subscriber, policy)
        for subscriber, label in labels.items()
        if (policy := subscriber.chain.foresee(label)) is not None
        and (isinstance(policy, Block) or subscriber not in given_up)
        and (policy.after or subscriber.stalled_at != subscriber.chain.delivered)
    ]
