"""A chain as the manual describes it, written for clarity and not for speed."""

import math
from collections import Counter, namedtuple

import trio

import chanflow as cf

Item = namedtuple("Item", "serial key weight")
Waiting = namedtuple("Waiting", "call end item since")


class Refused(Exception):
    def __init__(self, kind):
        self.kind = kind


class Unspecified(Exception):
    """Several quotas have got room at one instant, and their senders may go in any order."""


class Model:
    def __init__(self, capacity, policy, limit, order, max_age, weighed):
        self.capacity, self.policy, self.limit = capacity, policy, limit
        self.order, self.max_age, self.weighed = order, max_age, weighed
        self.now = 0
        self.buffer = []
        self.entered = {}
        self.key_turns = []  # under RoundRobin
        self.served_in_turn = 0
        self.senders, self.receivers = [], []
        self.open = {"tx": {0}, "rx": {0}}
        self.failed = self.aborted = self.disconnected = False
        self.counts = Counter()
        self.expired = 0
        self.were_over_quota = set()
        self.peak = 0
        self.drops, self.spilled = [], []
        self.results = {}  # by call: an item, None, or an exception class

    def weight(self, items):
        return sum(item.weight if self.weighed else 1 for item in items)

    def peers(self, item):
        return [other for other in self.buffer if other.key == item.key]

    def forerunner(self, item):
        """What it would replace."""
        return next(iter(self.peers(item)), None) if isinstance(self.order, cf.Latest) else None

    def over_quota(self, item):
        if self.limit is None or self.forerunner(item):
            return False
        return len(self.peers(item)) >= self.limit.count

    def fits(self, item):
        if not self.buffer:
            return self.capacity > 0
        if old := self.forerunner(item):
            after = self.weight([*self.buffer, item]) - self.weight([old])
            return after <= max(self.capacity, self.weight(self.buffer)) or len(self.buffer) == 1
        return self.weight([*self.buffer, item]) <= self.capacity

    def obstacle(self, item):
        if self.over_quota(item):
            used = self.weight(self.buffer)
            swapped = used - self.weight(self.peers(item)[:1]) + self.weight([item])
            in_vain = swapped > max(used, self.capacity) and len(self.buffer) > 1
            if isinstance(self.limit.overflow, cf.DropOldest) and in_vain:
                return self.policy
            return self.limit.overflow
        queue_ahead = any(not self.over_quota(sender.item) for sender in self.senders)
        if self.forerunner(item) and all(sender.item.key != item.key for sender in self.senders):
            queue_ahead = False
        return None if self.fits(item) and not queue_ahead else self.policy

    def push(self, item):
        if old := self.forerunner(item):
            self.buffer[self.buffer.index(old)] = item
            self.drop(old, "replaced")
        else:
            self.buffer.append(item)
        self.entered[item] = self.now
        if item.key not in self.key_turns:
            self.key_turns.append(item.key)

    def remove(self, item):
        self.were_over_quota |= {each for each in self.senders if self.over_quota(each.item)}
        self.buffer.remove(item)
        if not self.peers(item):
            if self.key_turns[0] == item.key:
                self.served_in_turn = 0
            self.key_turns.remove(item.key)
        return item

    def pop(self):
        if isinstance(self.order, cf.Priority):
            return self.remove(min(self.buffer, key=lambda item: item.key))
        if isinstance(self.order, cf.Fifo | cf.Latest):
            return self.remove(self.buffer[0])
        self.served_in_turn += 1
        item = self.remove(next(item for item in self.buffer if item.key == self.key_turns[0]))
        if self.served_in_turn == self.order.budget:
            self.served_in_turn = 0
            self.key_turns.append(self.key_turns.pop(0))
        return item

    def victims(self):
        """The items that DropOldest may evict."""
        if isinstance(self.order, cf.Fifo | cf.Latest):
            return [item for item in self.entered if item in self.buffer][:1]
        if isinstance(self.order, cf.Priority):
            return [max(self.buffer, key=lambda item: item.key)]
        longest = max(len(self.peers(item)) for item in self.buffer)
        return [self.peers(item)[0] for item in self.buffer if len(self.peers(item)) == longest]

    def drop(self, item, reason):
        self.counts["dropped"] += 1
        self.drops.append((item, reason))

    def expire(self):
        ages = {item: self.now - at for item, at in self.entered.items() if item in self.buffer}
        if stale := [item for item, age in ages.items() if age >= (self.max_age or math.inf)]:
            self.expired += len(stale)
            for item in stale:
                self.drop(self.remove(item), "expired")
            self.admit()

    def admit(self):
        self.peak = max(self.peak, self.weight(self.buffer))
        free = [each for each in self.senders if not self.over_quota(each.item)]
        if len({each.item.key for each in free if each in self.were_over_quota}) > 1:
            raise Unspecified
        sender = next(iter(free), None)
        if sender is not None and self.fits(sender.item):
            self.senders.remove(sender)
            self.push(sender.item)
            self.results[sender.call] = None
            self.admit()

    def offer(self, end, item):
        """Return the policy in the way, or None once the item is in."""
        if end not in self.open["tx"]:
            raise Refused(trio.ClosedResourceError)
        self.expire()
        if self.aborted or self.disconnected or not self.open["rx"]:
            raise Refused(cf.ChainAborted if self.aborted else trio.BrokenResourceError)
        if self.receivers:
            self.counts["delivered"] += 1
            self.results[self.receivers.pop(0).call] = item
        elif policy := self.obstacle(item):
            return policy
        else:
            self.push(item)
            self.admit()
        return None

    def react(self, item, policy, really_dropped):
        if isinstance(policy, cf.Block):
            raise Refused(trio.WouldBlock)
        if isinstance(policy, cf.Redirect):
            self.counts["redirected"] += 1
            self.spilled.append(item)
        elif isinstance(policy, cf.Reject | cf.Abort):
            self.counts["rejected"] += 1
            if isinstance(policy, cf.Abort):
                self.aborted = True
                self.discard_all("aborted", cf.ChainAborted)
            raise Refused(cf.ChainAborted if self.aborted else cf.ChainFull)
        elif isinstance(policy, cf.Disconnect):
            self.disconnected = True
            self.wake(self.senders, trio.BrokenResourceError)
            self.drop(item, "overflow")
        elif isinstance(policy, cf.DropNewest) or not (self.buffer or self.capacity):
            self.drop(item, "overflow")
        else:
            self.displace(item, really_dropped)

    def displace(self, item, really_dropped):
        bound = max(self.capacity, self.weight(self.buffer) if len(self.buffer) > 1 else 0)
        over_quota = self.over_quota(item)
        ahead = [other for other in self.buffer if other.key < item.key]
        self.push(item)
        if isinstance(self.order, cf.Priority) and ahead and self.weight([*ahead, item]) > bound:
            self.drop(self.remove(item), "overflow")
        elif over_quota:
            self.drop(self.remove(self.peers(item)[0]), "overflow")
        while self.weight(self.buffer) > bound and len(self.buffer) > 1:
            evicted = (item for item, reason in really_dropped if reason == "overflow")
            victim = next(item for item in evicted if item in self.buffer)  # it may break ties
            assert victim in self.victims()
            self.drop(self.remove(victim), "overflow")
        self.admit()

    def take(self, end):
        if end not in self.open["rx"]:
            raise Refused(trio.ClosedResourceError)
        self.expire()
        if self.buffer:
            item = self.pop()
        elif self.senders:
            sender = self.senders.pop(0)
            item, self.results[sender.call] = sender.item, None
        else:
            raise Refused(self.ending() or trio.WouldBlock)
        self.counts["delivered"] += 1
        self.admit()
        return item

    def ending(self):
        if self.aborted:
            return cf.ChainAborted
        if self.disconnected:
            return cf.ChainFull
        if not self.open["tx"]:
            return cf.SenderFailed if self.failed else trio.EndOfChannel
        return None

    def wake(self, waiters, kind, end=None):
        for waiter in [each for each in waiters if end in (None, each.end)]:
            waiters.remove(waiter)
            self.results[waiter.call] = kind

    def discard_all(self, reason, kind):
        self.wake(self.senders, kind)
        self.wake(self.receivers, kind)
        while self.buffer:
            self.drop(self.pop(), reason)

    def close(self, side, end, failing=False):
        if end not in self.open[side]:
            return
        self.open[side].remove(end)
        self.failed |= failing
        self.wake(self.senders if side == "tx" else self.receivers, trio.ClosedResourceError, end)
        if not self.open["rx"]:
            self.discard_all("closed", trio.BrokenResourceError)
        elif self.ending():
            self.wake(self.receivers, self.ending())
        self.admit()
