"""Tasks parked in a chain's queues.

A waiter is in its chain's queue and in its end's set, or in neither. Whoever takes it
out of the queue calls `wake`, exactly once.
"""

from typing import Any, Protocol

import trio
from outcome import Outcome
from trio.lowlevel import Abort, current_task, reschedule, wait_task_rescheduled

from .._base.turns import TURN_SECONDS, current_turn
from .overflow import BLOCK, Overflow


class Owner(Protocol):
    """What a waiter needs of the end that it waits through."""

    _waiters: dict[Waiter, None]

    def _dequeue(self, waiter: Waiter) -> None: ...


class Waiter:
    __slots__ = ("end", "item", "label", "task")

    def __init__(self, end: Owner, item: Any = None, label: Any = None) -> None:
        self.task = current_task()
        self.end = end
        self.item = item
        self.label = label
        end._waiters[self] = None

    def wake(self, outcome: Outcome[Any]) -> None:
        del self.end._waiters[self]
        reschedule(self.task, outcome)

    def withdraw(self) -> None:
        del self.end._waiters[self]
        self.end._dequeue(self)

    def abort(self, _raise_cancel: object) -> Abort:
        self.withdraw()
        return Abort.SUCCEEDED

    def reconsider(self, policy: Overflow) -> None:
        """Learn which policy now stands in this sender's way."""


class RestlessWaiter(Waiter):
    """A sender that can get up to look at the clock or the chain, and keep its place."""

    __slots__ = ("_asleep", "outcome", "policy", "stalled")

    def __init__(self, end: Owner, item: Any, label: Any, policy: Overflow = BLOCK) -> None:
        super().__init__(end, item, label)
        self.policy = policy
        self.outcome: Outcome[Any] | None = None
        self.stalled = False
        self._asleep = False

    def wake(self, outcome: Outcome[Any]) -> None:
        del self.end._waiters[self]
        self.outcome = outcome
        self.nudge()

    def reconsider(self, policy: Overflow) -> None:
        if policy is not self.policy:
            self.policy = policy
            self.nudge()

    def nudge(self) -> None:
        if self._asleep:
            self._asleep = False
            reschedule(self.task)

    async def sleep(self, until: float) -> None:
        """Return when woken, nudged, or at ``until``. Cancellation withdraws the waiter."""

        def abort(raise_cancel: object) -> Abort:
            if trio.current_time() >= until:
                self.nudge()
                return Abort.FAILED
            self._asleep = False
            return self.abort(raise_cancel)

        with trio.CancelScope(deadline=until):
            self._asleep = True
            await wait_task_rescheduled(abort)


class Rota:
    """Gives a chore to one of many waiting senders, so that its cost doesn't multiply."""

    __slots__ = ("_on_duty", "members")

    def __init__(self) -> None:
        self.members: dict[RestlessWaiter, None] = {}
        self._on_duty: RestlessWaiter | None = None

    def join(self, waiter: RestlessWaiter) -> bool:
        """Say whether the chore is this waiter's."""
        self.members[waiter] = None
        if self._on_duty is None:
            self._on_duty = waiter
        return self._on_duty is waiter

    def leave(self, waiter: RestlessWaiter) -> None:
        self.members.pop(waiter, None)
        if self._on_duty is waiter:
            self._on_duty = None
            if self.members:
                # The newest member will wait longest, so the chore changes hands least.
                self._on_duty, _ = self.members.popitem()
                self.members[self._on_duty] = None
                self.nudge()

    def nudge(self) -> None:
        if self._on_duty is not None:
            self._on_duty.nudge()


NO_ROTA = Rota()  # nobody joins it


class Stall:
    """Proof that a chain's receivers are stuck. It is good for one turn, if nothing is taken."""

    __slots__ = ("_delivered", "_now", "_sends", "_until")

    def __init__(self, delivered: int, sends: int) -> None:
        self._delivered = delivered
        self._sends = sends
        self._now = current_turn().now
        self._until = self._now() + TURN_SECONDS

    def holds(self, delivered: int) -> bool:
        self._sends -= 1
        return delivered == self._delivered and self._sends > 0 and self._now() < self._until
