"""The buffer and the waiters that all ends of one chain share.

Invariants, whenever control is outside this class:

- If a receiver waits, the buffer is empty.
- If a sender waits, something is in its way: the capacity, a quota or the gate.
- ``room`` and ``quick`` let an end use the deque directly. Clearing them is always safe,
  whatever makes a shortcut wrong must clear it, and the long way round sets it again.
- ``peak`` is brought up to date before the buffer shrinks. The shortcuts don't track it, so
  while ``quick`` is set, ``room`` is no more than ``peak``.

User code (``on_drop``, the gate's callbacks) runs only when the counts are consistent.
Other layers call methods and read figures. They assign nothing, and never see the buffer,
the queues or the shortcuts.
"""

import math
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Sequence
from itertools import repeat, starmap
from typing import Any

import trio
from outcome import Error, Value
from trio.lowlevel import enable_ki_protection

from .._base.calling import call_interruptibly
from .._base.nothing import NOTHING, do_nothing
from .._base.raising import raise_first
from .arrivals import Arrivals
from .errors import ChainAborted, ChainFull, SenderFailed
from .hooks import Gate, Listener, Loan
from .options import ChainSettings, DropReason
from .overflow import BLOCK, Overflow
from .statistics import ChainStatistics
from .waiters import NO_ROTA, Stall, Waiter

_PLENTY = 2**30
_PASSES_FOR_TASKS = 4


class Chain[T]:
    """A first-in, first-out chain. `LabelledChain` overrides the storage methods."""

    __slots__ = (
        "aborted",
        "arrivals",
        "buffer",
        "capacity",
        "delivered",
        "disconnected",
        "dropped",
        "due",
        "expired",
        "expiry_rota",
        "failure",
        "failure_reported",
        "gate",
        "listeners",
        "next_expiry",
        "on_deserted",
        "open_receivers",
        "open_road",
        "open_senders",
        "options",
        "passes_owed",
        "peak",
        "plain",
        "quick",
        "receivers",
        "redirected",
        "refusing",
        "rejected",
        "room",
        "sealed",
        "send_loan",
        "senders",
        "sends_queued",
        "stall",
        "stall_rota",
        "take_loan",
    )  # fmt: skip

    def __init__(self, options: ChainSettings) -> None:
        for redirect in options.redirects:
            redirect.to._adopt()
        self.options = options
        self.capacity = options.capacity
        self.plain = True  # the buffer is a deque of bare items
        self.buffer: Any = deque()
        self.room: float = 0  # an end may append while the buffer is shorter than this
        self.quick = False  # an end may pop
        self.open_road = False  # the shortcut of other storage, while it `is_undisturbed`
        self.senders: OrderedDict[Waiter, None] = OrderedDict()
        self.receivers: OrderedDict[Waiter, None] = OrderedDict()
        self.listeners: dict[Listener, None] = {}
        self.gate: Gate | None = None
        self.send_loan: Loan | None = None
        self.take_loan: Loan | None = None
        self.stall_rota = self.expiry_rota = NO_ROTA  # until a sender needs them
        self.stall: Stall | None = None
        self.next_expiry = math.inf  # no buffered item expires before this
        self.due = math.inf  # when an item will be there with no sender to say so, as in a ticker
        self.open_senders = self.open_receivers = 0
        self.sealed = False  # nothing more will come
        self.refusing = False  # sends raise
        self.aborted = self.disconnected = False
        self.arrivals: Arrivals | None = None  # while a pool's waiting times are measured
        self.on_deserted: Callable[[], None] = do_nothing  # the last receiver has closed
        self.failure: BaseException | None = None
        self.failure_reported = False
        self.peak: float = 0
        self.delivered = self.dropped = self.rejected = self.redirected = self.sends_queued = 0
        self.expired = 0  # of those dropped
        self.passes_owed = 0  # of the scheduler, to a receiver that is getting ready for more

    def __str__(self) -> str:
        name = self.options.name
        return "the chain" if name is None else f"chain {name!r}"

    # Storage

    @property
    def used(self) -> float:
        return len(self.buffer)

    def label(self, item: T) -> Any:
        """Run the user's key and weight functions on ``item``, changing nothing."""
        return None

    def obstacle(self, label: Any) -> Overflow | None:
        """The policy that applies if a new item can't be buffered now."""
        return None if len(self.buffer) < self.capacity else self.options.overflow

    def push(self, item: T, label: Any) -> None:
        buffer = self.buffer
        buffer.append(item)
        if len(buffer) > self.peak:
            self.peak = len(buffer)
            self.quick = False  # it is filling up, so let the sender's shortcut run free

    def note_peak(self) -> None:
        if self.plain and len(self.buffer) > self.peak:
            self.peak = len(self.buffer)

    def _can_pop(self) -> bool:
        return bool(self.buffer)

    def pop(self) -> T:
        buffer = self.buffer
        if len(buffer) > self.peak:
            self.peak = len(buffer)
        item: T = buffer.popleft()
        return item

    def _pop_many(self, count: int) -> Iterable[T]:
        return starmap(self.buffer.popleft if self.plain else self.pop, repeat((), count))

    def displace(self, item: T, label: Any) -> list[T]:
        """Buffer ``item`` at the cost of older ones, and return what lost its place."""
        self.buffer.append(item)
        return [self.buffer.popleft()]

    def evict_for(self, item: T, label: Any) -> None:
        self.recall_loans()
        if self.arrivals is not None and self.plain:
            self._mark(self.arrivals)
            self.arrivals.evict(self.delivered)
        self.drop(self.displace(item, label), "overflow")

    def time_arrivals(self, arrivals: Arrivals) -> None:
        self.arrivals = arrivals
        self.renew_mark(arrivals)

    def renew_mark(self, arrivals: Arrivals) -> None:
        """Make a mark now, and have the next send ask whether it may go without."""
        self._mark(arrivals)
        self.room = 0

    def _mark(self, arrivals: Arrivals) -> None:
        """Items from the next one on come no earlier than now."""
        arrivals.mark(self.delivered + len(self.buffer), arrivals.now())

    def _push_for_sender(self, waiter: Waiter) -> None:
        if self.arrivals is not None and not self.room:  # the shortcut would make none
            self._mark(self.arrivals)
        self.push(waiter.item, waiter.label)

    def expire(self) -> None:
        """Drop the items that have been buffered for too long."""

    def enqueue_sender(self, waiter: Waiter) -> None:
        self.senders[waiter] = None
        self.sends_queued += 1
        self.quick = self.open_road = False
        if self.listeners and not self.capacity:
            self.notify_listeners()

    def dequeue_sender(self, waiter: Waiter) -> None:
        del self.senders[waiter]

    def _sender_with_room(self) -> Waiter | None:
        return next(iter(self.senders)) if len(self.buffer) < self.capacity else None

    # Sending

    @enable_ki_protection
    def offer(self, item: T, label: Any, paced: bool = True) -> Overflow | None:
        """Hand over or buffer ``item`` and return None, or return the policy in its way."""
        if self.send_loan is not None:
            self.send_loan.recall()
        if self.refusing:
            raise self.refusal()
        gate = self.gate
        if gate is not None and paced and not gate.is_open:
            return BLOCK
        arrivals, listeners = self.arrivals, self.listeners
        if self.receivers:
            if arrivals is not None:
                self._mark(arrivals)
            self.delivered += 1
            self.receivers.popitem(False)[0].wake(Value(item))
        elif listeners and (listener := self._hungry_listener(label)):
            if arrivals is not None:
                self._mark(arrivals)
            self.delivered += 1
            listener.hand(item)
        else:
            if (policy := self.obstacle(label)) is not None:
                return policy
            if arrivals is not None:
                self._mark(arrivals)
            self.push(item, label)
            if listeners:
                self.notify_listeners()
        is_buffering = self.plain and self.capacity and not (listeners or self.receivers)
        if is_buffering and (arrivals is None or arrivals.may_skip()):
            popping = self.quick or self.take_loan is not None
            most = self.capacity if gate is None else gate.free_room
            self.room = self.peak if popping and self.peak < most else most
        if gate is not None:
            gate.moved(True)
        return None

    @enable_ki_protection
    def extend(self, items: Sequence[T]) -> int:
        """Take the first of ``items``, as many as need no wait and no user code. Say how many."""
        buffer = self.buffer
        if 0 < len(buffer) + len(items) <= self.room:
            buffer.extend(items)
            return len(items)
        if self.refusing or self.send_loan or self.gate or not self.plain:
            return 0
        sent = 0
        while not self.room:  # one at a time, while receivers wait or listen
            if sent == len(items) or self.offer(items[sent], None) is not None:
                return sent
            sent += 1
        run = items[sent : sent + int(max(0, min(len(items), self.capacity - len(buffer))))]
        buffer.extend(run)
        self.note_peak()
        return sent + len(run)

    def foresee(self, label: Any) -> Overflow | None:
        """The policy that would stand in a new item's way, leaving pacing aside."""
        if self.receivers or any(listener.wants_item() for listener in self.listeners):
            return None
        return self.obstacle(label)

    # Receiving

    @enable_ki_protection
    def take(self, or_end: bool = True) -> T:
        """Return the next item or NOTHING, or (with ``or_end``) raise the chain's ending."""
        if self.take_loan is not None:
            self.take_loan.recall()
        if self.next_expiry != math.inf:
            self.expire()
        item: T
        if self.buffer:
            item = self.pop()
            self.delivered += 1
            if self.senders or (self.gate is not None and not self.gate.free_room):
                self.settle()
                if self.senders or self.gate is not None:
                    return item
            if self.plain:
                self.quick = True
                if self.room > self.peak:
                    self.room = self.peak
            return item
        if self.gate is not None:
            self.gate.ran_dry()
            if self.senders:
                self.settle()
                if self.buffer:
                    return self.take(or_end)
        while self.senders and not self.capacity:
            waiter = next(iter(self.senders))
            self.dequeue_sender(waiter)
            waiter.wake(Value(None))
            item = waiter.item
            if item is not NOTHING:  # else it only wanted to know of a receiver
                self.delivered += 1
                return item
        if self.sealed and or_end:
            raise self.ending()
        return NOTHING  # type: ignore[no-any-return]

    @enable_ki_protection
    def take_more(self, items: list[T], most: int) -> None:
        """Add up to ``most`` buffered items to ``items``. Follows a `take` or a hand-off."""
        if self.take_loan is not None:
            self.take_loan.recall()
        if self.next_expiry < math.inf and self.next_expiry <= trio.current_time():
            return  # dropping them could raise, and the caller already holds an item
        buffer = self.buffer
        count = min(most, len(buffer))
        self.note_peak()
        if self.plain and count == len(buffer) and self.send_loan is None:  # no thread appends
            items += buffer
            buffer.clear()
        else:
            items += self._pop_many(count)
        self.delivered += count
        if self.senders or self.gate is not None:
            self.settle()

    def enqueue_receiver(self, waiter: Waiter) -> None:
        self.receivers[waiter] = None
        self.room = 0
        self.open_road = False

    @enable_ki_protection
    def listen(self, listener: Listener) -> None:
        """Register after a `take` that found nothing."""
        self.listeners[listener] = None
        self.room = 0
        self.open_road = False

    def stop_listening(self, listener: Listener) -> None:
        self.listeners.pop(listener, None)

    def expect_receiver(self) -> None:
        """Give a receiver that is made of several tasks longer before it counts as stuck."""
        self.passes_owed = _PASSES_FOR_TASKS

    @enable_ki_protection
    def notify_listeners(self) -> None:
        listeners, self.listeners = self.listeners, {}
        for listener in listeners:
            listener.notify()

    def _hungry_listener(self, label: Any = None) -> Listener | None:
        """Who gets the new item with that label, or else the next buffered one."""
        for listener in self.listeners:
            if listener.wants_item():
                self.listeners[listener] = self.listeners.pop(listener)  # to the back
                return listener
        return None

    # Changes other than a send or a receive

    @enable_ki_protection
    def settle(self) -> None:
        """Restore the invariants after room or items have appeared."""
        sent = False
        while True:
            gate = self.gate
            if gate is not None:
                gate.moved(sent)
            sent = False
            if self.receivers and self.buffer:
                item = self.pop()
                self.delivered += 1
                self.receivers.popitem(False)[0].wake(Value(item))
            elif self.listeners and self._can_pop():
                if listener := self._hungry_listener():
                    item = self.pop()
                    self.delivered += 1
                    listener.hand(item)
                else:
                    self.notify_listeners()
            elif self.senders and (gate is None or gate.is_open):
                if (waiter := self._sender_with_room()) is None:
                    return
                sent = self._admit(waiter)
            else:
                return

    def _admit(self, waiter: Waiter) -> bool:
        self.dequeue_sender(waiter)
        sending = waiter.item is not NOTHING  # else it only wanted to know of room
        try:
            if sending:
                self._push_for_sender(waiter)
        except Exception as error:  # from a priority or from on_drop: the sender's problem
            waiter.wake(Error(error))
            return False
        waiter.wake(Value(None))
        return sending

    def set_gate(self, gate: Gate | None) -> None:
        self.close_shortcuts()
        self.gate = gate
        self.settle()

    def recall_loans(self) -> None:
        if self.send_loan is not None:
            self.send_loan.recall()
        if self.take_loan is not None:
            self.take_loan.recall()

    def close_shortcuts(self) -> None:
        if self.send_loan or self.take_loan:
            self.recall_loans()
        self.room = 0
        self.quick = self.open_road = False

    def drop(self, items: Sequence[T], reason: DropReason) -> None:
        """Account for items that have left the buffer, or never entered it."""
        self.dropped += len(items)
        self.settle()
        on_drop = self.options.on_drop
        if on_drop is None:
            return
        errors = []
        for item in items:
            try:
                call_interruptibly(on_drop, item, reason)
            except Exception as error:
                errors.append(error)
        if errors:
            raise_first(errors)

    # Shutting down

    @enable_ki_protection
    def seal(self, failure: BaseException | None = None) -> None:
        """Accept nothing more, even from ends that are still open."""
        if self.sealed:
            return
        if failure is not None:
            self.failure = failure
        self._refuse_senders()
        self.sealed = True
        while self.receivers:
            self.receivers.popitem(False)[0].wake(Error(self.ending()))
        self.notify_listeners()
        for redirect in self.options.redirects:
            redirect.to._disown(self.failure)

    @enable_ki_protection
    def discard_all(self, reason: DropReason) -> None:
        """Nothing will be received any more."""
        self._refuse_senders()
        if self.buffer:
            self.drop([self.pop() for _ in range(len(self.buffer))], reason)

    def abort(self) -> None:
        self.aborted = True
        self.failure = self.refusal()
        self.seal()
        self.discard_all("aborted")

    def disconnect(self) -> None:
        self.disconnected = True
        self.seal()

    def _refuse_senders(self) -> None:
        self.close_shortcuts()
        self.refusing = True
        while self.senders:
            waiter = next(iter(self.senders))
            self.dequeue_sender(waiter)
            waiter.wake(Error(self.refusal()))
        if self.gate is not None:
            self.gate.moved(False)

    def refusal(self) -> Exception:
        if self.aborted:
            return ChainAborted(f"{self} overflowed, and its policy is to abort")
        if self.disconnected:
            return trio.BrokenResourceError(
                f"{self} overflowed, and has disconnected its receivers"
            )
        return trio.BrokenResourceError(f"{self} has no receiver left")

    def ending(self) -> Exception:
        if self.aborted:
            return self.refusal()
        if self.disconnected:
            return ChainFull(f"{self} was full, and has been disconnected from its senders")
        if self.failure is None:
            return trio.EndOfChannel(f"{self} has ended")
        self.failure_reported = True
        error = SenderFailed(f"a sender on {self} failed with {type(self.failure).__name__}")
        error.__cause__ = self.failure
        return error

    # Reporting

    @property
    def fill(self) -> float:
        if self.capacity:
            return min(1.0, self.used / self.capacity)
        return 1.0 if self.senders or self.buffer else 0.0

    @property
    def held(self) -> int:
        return len(self.buffer)

    @property
    def is_simple(self) -> bool:
        """Whether a send has only ever to wait for a place in the buffer."""
        return self.plain and self.options.overflow is BLOCK and self.capacity > 0 and not self.gate

    @property
    def easy_room(self) -> int:
        """How many items `extend` can be counted on to take."""
        room = self.capacity - len(self.buffer)
        return 0 if room <= 0 or not self.is_simple else int(room) if room < _PLENTY else _PLENTY

    @property
    def is_undisturbed(self) -> bool:
        """Whether nobody waits, listens or paces, and sends are accepted."""
        return not (self.receivers or self.listeners or self.senders or self.gate or self.refusing)

    @property
    def is_short_of_items(self) -> bool:
        return len(self.receivers) > len(self.buffer)

    @property
    def senders_waiting(self) -> int:
        return len(self.senders)

    @property
    def offered(self) -> int:
        return self.delivered + len(self.buffer) + self.dropped + self.rejected + self.redirected

    def statistics(self) -> ChainStatistics:
        if self.send_loan or self.take_loan:
            self.recall_loans()
        self.note_peak()
        hungry = sum(each.wants_item() for each in self.listeners) if self.listeners else 0
        return ChainStatistics(  # by position, as sixteen keywords take as long as all the rest
            self.options.name,
            self.fill,
            self.used,
            self.peak,
            self.capacity,
            self.open_senders,
            self.open_receivers,
            len(self.senders),
            len(self.receivers) + hungry,
            self.offered,
            self.delivered,
            len(self.buffer),
            self.dropped,
            self.rejected,
            self.redirected,
            self.expired,
        )
