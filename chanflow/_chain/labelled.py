"""Storage for a chain with quotas, an order, an age limit or weights.

Waiting senders stand in one line. One that reaches the front and is stopped by a quota
steps aside, so it holds nobody up. It is older than all who are still in line, so it
goes first once its quota has room.
"""

import math
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence

import trio

from .._base.checks import check_weight
from .._base.raising import add_note
from .arrivals import Arrivals
from .labels import Label
from .ledgers import Ledger
from .options import ChainSettings, Priority, RoundRobin
from .orders import PriorityIndex, index_for
from .overflow import DropOldest, Overflow
from .state import Chain
from .waiters import Waiter

type Quota = tuple[Ledger, Hashable]


class LabelledChain[T](Chain[T]):
    __slots__ = (
        "_aside", "_aside_at", "_freed", "_index", "_key", "_ledgers", "_line", "_max_age", "_now",
        "_used", "_weigh",
    )  # fmt: skip

    def __init__(self, options: ChainSettings) -> None:
        super().__init__(options)
        self.plain = False
        self._used: float = 0
        self._weigh = options.weigh
        self._max_age = options.max_age
        self._now: Callable[[], float] = trio.current_time
        self._ledgers = [Ledger(limit, options.order) for limit in options.limits]
        self._key = getattr(options.order, "key", None)
        self._index = index_for(options.order)
        # Oldest first. A dict is quicker, but slow to give its first key once many have gone.
        is_front_used = options.max_age or not isinstance(options.order, Priority | RoundRobin)
        self.buffer = OrderedDict[Label, None]() if is_front_used else {}
        self._line: OrderedDict[Waiter, None] = OrderedDict()
        self._aside: dict[Quota, OrderedDict[Waiter, None]] = {}
        self._aside_at: dict[Waiter, Quota] = {}
        self._freed: OrderedDict[Quota, None] = OrderedDict()  # keys of _aside that had room

    @property
    def used(self) -> float:
        return self._used

    @trio.lowlevel.disable_ki_protection
    def label(self, item: T) -> Label:
        if self._max_age is not None and self._now() >= self.next_expiry:
            self.expire()
        label = Label()
        label.item = item
        label.weight = 1
        label.quotas = ()
        try:
            if self._weigh is not None:
                label.weight = weight = self._weigh(item)
                if not 0 <= weight < math.inf:
                    check_weight(weight)
            if self._key is not None:
                label.key = key = self._key(item)
                hash(key)
                if key != key:
                    raise ValueError("an order's key must equal itself, and NaN doesn't")
            if self._ledgers:
                for ledger in self._ledgers:
                    if ledger.only is None or isinstance(item, ledger.only):
                        key = None if ledger.key is None else ledger.key(item)
                        hash(key)
                        label.quotas += ((ledger, key),)
        except Exception as error:
            add_note(error, f"while finding an item's key or weight for {self}; it was not sent")
            raise
        return label

    @trio.lowlevel.enable_ki_protection
    def offer(self, item: T, label: Label, paced: bool = True) -> Overflow | None:
        if self.open_road and self._used + label.weight < self.capacity:
            has_room = True
            if self._ledgers:  # here and below, even an empty loop would show in the timings
                for ledger, key in label.quotas:
                    if ledger.counts.get(key, 0) >= ledger.count:
                        has_room = False
            if has_room:
                self.push(item, label)
                return None
        policy = super().offer(item, label, paced)
        self.open_road = self.is_undisturbed
        return policy

    @trio.lowlevel.enable_ki_protection
    def take(self, or_end: bool = True) -> T:
        if (
            self.open_road
            and self.buffer
            and (self._max_age is None or self._now() < self.next_expiry)
        ):
            item = self.pop(None)
            self.delivered += 1
            return item
        return super().take(or_end)

    def holds(self, label: Label) -> bool:
        return label in self.buffer

    def obstacle(self, label: Label) -> Overflow | None:
        for ledger, key in label.quotas:
            if ledger.counts.get(key, 0) >= ledger.count and (quota := self._full_quota(label)):
                return self._quota_policy(label, quota)
        if self._line or self._freed:
            gate = self.gate
            if gate is None or gate.is_open:
                return self.options.overflow  # a light item doesn't overtake a heavy one
        if self._used + label.weight < self.capacity or self._fits(label):
            return None
        return self.options.overflow

    def _fits(self, label: Label) -> bool:
        if not self.buffer:
            return self.capacity > 0
        return self._used + label.weight <= self.capacity

    def _quotas_needed(self, label: Label) -> Sequence[Quota]:
        return label.quotas

    def _full_quota(self, label: Label) -> Quota | None:
        """Evicting is the last resort: it would be in vain if another quota refuses."""
        evicting = None
        for quota in self._quotas_needed(label):
            ledger, key = quota
            if ledger.is_full(key):
                if ledger.members is None:
                    return quota
                evicting = evicting or quota
        return evicting

    def _quota_policy(self, label: Label, quota: Quota) -> Overflow:
        ledger, key = quota
        if ledger.members is not None and not isinstance(self.options.overflow, DropOldest):
            weight_after = self._used - ledger.victim(key).weight + label.weight
            if weight_after > max(self.capacity, self._used) and len(self.buffer) > 1:
                return self.options.overflow
        return ledger.overflow

    def push(self, item: T, label: Label) -> None:
        if self._index is not None:
            try:
                self._index.add(label)
            except Exception as error:
                add_note(error, f"while comparing priorities in {self}; the item was not sent")
                raise
        self.buffer[label] = None
        self._used = used = self._used + label.weight
        if used > self.peak:
            self.peak = used
        if self._ledgers:
            for ledger, key in label.quotas:
                ledger.add(key, label)
        if self.arrivals is not None:
            label.entered = self.arrivals.now()
        if self._max_age is not None:
            if len(self.buffer) == 1:
                self._now = trio.lowlevel.current_clock().current_time  # twice as quick
            label.expires = self._now() + self._max_age
            if label.expires < self.next_expiry:
                self.next_expiry = label.expires
                self.expiry_rota.nudge()

    def pop(self, label: Label | None = None) -> T:
        """Take the next item, or the given one out of turn. The caller accounts for it."""
        buffer, index = self.buffer, self._index
        if label is not None:
            del buffer[label]
            if index is not None:
                index.remove(label)
        else:
            if index is None:
                label = buffer.popitem(False)[0]
            else:
                label = index.pop()
                del buffer[label]
            if self.arrivals is not None:
                self.arrivals.mark(self.delivered, label.entered)
        self._used -= label.weight
        if self._weigh is not None and not buffer:
            self._used = 0  # so that rounding errors don't pile up
        if self._ledgers:
            for ledger, key in label.quotas:
                ledger.remove(key, label)
                if self._aside and (ledger, key) in self._aside:
                    self._freed[ledger, key] = None
        item: T = label.item
        return item

    def displace(self, item: T, label: Label) -> list[T]:
        if not (self.buffer or self.capacity):
            return [item]
        # After shrinking, swap like for like; but one item that is too heavy stays alone.
        bound = max(self.capacity, self._used if len(self.buffer) > 1 else 0)
        peak = self.peak
        self.push(item, label)
        index = None if self._weigh is None else self._index
        if isinstance(index, PriorityIndex) and index.would_evict(label, self._used, bound):
            self.peak = peak
            return [self.pop(label)]  # those before it would go in vain
        losers = []
        while over := [(ledger, key) for ledger, key in label.quotas if ledger.is_overfull(key)]:
            loser, *others = (ledger.victim(key) for ledger, key in over)
            if others:  # one may make room under several quotas
                loser = max(loser, *others, key=lambda each: sum(map(each.quotas.count, over)))
            losers.append(self.pop(loser))
        while self._used > bound and len(self.buffer) > 1:
            victim = None if self._index is None else self._index.victim()
            losers.append(self.pop(victim or next(iter(self.buffer))))
        self.peak = max(peak, self._used)
        return losers

    def expire(self) -> None:
        if (now := trio.current_time()) < self.next_expiry:
            return
        stale = []
        self.next_expiry = math.inf
        while self.buffer:
            oldest = next(iter(self.buffer))
            if oldest.expires > now:
                self.next_expiry = oldest.expires
                break
            stale.append(self.pop(oldest))
        self.expired += len(stale)
        self.drop(stale, "expired")

    def time_arrivals(self, arrivals: Arrivals) -> None:
        self.arrivals = arrivals
        for label in self.buffer:
            label.entered = arrivals.now()

    def _mark(self, arrivals: Arrivals) -> None:
        """Buffered items have the time in their labels. This one may be handed over."""
        if not self.buffer:
            arrivals.mark(self.delivered, arrivals.now())

    def _push_for_sender(self, waiter: Waiter) -> None:
        self.push(waiter.item, waiter.label)

    def enqueue_sender(self, waiter: Waiter) -> None:
        super().enqueue_sender(waiter)
        self._line[waiter] = None
        if self._ledgers:
            self._step_aside(self._line)

    def dequeue_sender(self, waiter: Waiter) -> None:
        super().dequeue_sender(waiter)
        self._leave_place(waiter)
        if self._ledgers:
            self._step_aside(self._line)

    def _leave_place(self, waiter: Waiter) -> None:
        quota = self._aside_at.pop(waiter, None)
        if quota is None:
            del self._line[waiter]
            return
        del self._aside[quota][waiter]
        if not self._aside[quota]:
            del self._aside[quota]
            self._freed.pop(quota, None)

    def _step_aside(self, queue: OrderedDict[Waiter, None]) -> Waiter | None:
        """Return the first in ``queue`` whom no quota stops, moving those before it."""
        while queue:
            waiter = next(iter(queue))
            quota = self._full_quota(waiter.label)
            if quota is None:
                return waiter
            self._leave_place(waiter)
            self._aside.setdefault(quota, OrderedDict())[waiter] = None
            self._aside_at[waiter] = quota
            waiter.reconsider(self._quota_policy(waiter.label, quota))
        return None

    def _sender_with_room(self) -> Waiter | None:
        waiter = None
        while waiter is None and self._freed:
            quota = ledger, key = next(iter(self._freed))
            if ledger.is_full(key):
                del self._freed[quota]
            else:
                waiter = self._step_aside(self._aside[quota])
        waiter = waiter or self._step_aside(self._line)
        if waiter is None or self._fits(waiter.label):
            return waiter
        waiter.reconsider(self.options.overflow)
        return None
