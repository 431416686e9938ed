"""Enforcing a pacing policy on a chain."""

import math
from collections.abc import Callable
from typing import Any

import trio

from .._base.calling import call_interruptibly
from .._base.checks import check_type
from .._chain.send import check_paceable
from .._chain.state import Chain
from .decisions import DecisionLog
from .policies.pacing import Watermarks
from .policies.protocols import PacingPolicy, PacingSample

_SHORTEST_HOLD = 1e-9  # less may not move the clock


def check_pacing(chain: object, capacity: float, policy: object) -> None:
    expected = "Watermarks(), Smooth() or an object with a pacer() method"
    check_type("the pacing policy", policy, PacingPolicy, expected)
    check_paceable(chain, capacity)


class PacingGate:
    """A chain's `Gate`. It runs inside others' sends and receives, so `run` raises for it."""

    def __init__(
        self,
        chain: Chain[Any],
        policy: PacingPolicy,
        on_pause: Callable[[], object] | None,
        on_resume: Callable[[], object] | None,
        log: DecisionLog,
    ) -> None:
        self.policy = policy
        self.is_open = True
        self._chain = chain
        self._hold = policy.pacer()
        self._on_pause = on_pause
        self._on_resume = on_resume
        self._log = log
        self._sent = 0
        self._delivered_before = chain.delivered
        self._paused = False  # a hold with no end; brief ones aren't worth a decision
        self._alarm = trio.CancelScope()
        self._error: Exception | None = None
        chain.set_gate(self)

    @property
    def free_room(self) -> int:
        if type(self.policy) is not Watermarks or not self.is_open:
            return 0
        return max(0, int(self.policy.pause * self._chain.capacity) - 1)

    def ran_dry(self) -> None:
        pass

    def moved(self, sent: bool) -> None:
        if self._error is not None:
            return
        chain = self._chain
        if chain.refusing:  # nothing more will be sent
            self._alarm.cancel()
            return
        self._sent += sent
        now = trio.current_time()
        taken = chain.delivered - self._delivered_before
        sample = PacingSample(now, chain.fill, chain.capacity, self._sent, taken)
        try:
            hold = call_interruptibly(self._hold, sample)
            due = now + hold if hold >= _SHORTEST_HOLD else math.inf
            if due != self._alarm.deadline:  # setting it takes as long as the rest
                self._alarm.deadline = due
            if self._paused != (hold == math.inf):
                self._paused = not self._paused
                self._log.add("pause" if self._paused else "resume", f"fill {sample.fill:.2f}")
            self._set_open(hold < _SHORTEST_HOLD)
        except Exception as error:
            self._error = error
            self._alarm.cancel()

    def _set_open(self, is_open: bool) -> None:
        if is_open != self.is_open:
            self.is_open = is_open
            self._chain.close_shortcuts()
            callback = self._on_resume if is_open else self._on_pause
            if callback is not None:
                call_interruptibly(callback)

    async def run(self) -> None:
        try:
            while self._error is None and not self._chain.refusing:
                with self._alarm:
                    await trio.sleep_forever()
                self._alarm = trio.CancelScope()
                self._chain.settle()
        finally:
            self._chain.set_gate(None)
            self._set_open(True)
            if self._error is not None:
                raise self._error
