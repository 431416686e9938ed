"""Lending one side of a chain's deque to other threads.

A deque is safe for one party that appends and one that pops. So while no task uses a
side, threads may work it under a lock, and the other side runs on at full speed. Any use
of the lent side in trio recalls the loan first. Threads never touch waiters: they ask
trio's thread to settle the chain.
"""

import threading
import time
from typing import Any

import trio

from .._base.nothing import NOTHING
from .state import Chain

_NAP_SECONDS = 1e-6  # in effect, the shortest sleep that the system has


class SideLoan:
    __slots__ = ("_chain", "_lent", "_lock", "_settle_asked", "_token", "_used_since_nap")

    def __init__(self, chain: Chain[Any]) -> None:
        self._chain = chain
        self._token = trio.lowlevel.current_trio_token()
        self._lock = threading.Lock()
        self._lent = True
        self._settle_asked = self._used_since_nap = False

    def recall(self) -> None:
        with self._lock:
            self._lent = False
        chain = self._chain
        if chain.send_loan is self:
            chain.send_loan = None
        else:
            chain.take_loan = None
        chain.settle()

    def append(self, item: Any) -> bool:
        chain = self._chain
        with self._lock:
            used = len(chain.buffer)
            if not self._lent or used >= chain.capacity:
                return False
            chain.buffer.append(item)
            if not (self._settle_asked or self._ask_to_settle()) and chain.buffer:
                chain.buffer.pop()
                return False
            if used >= chain.peak:
                chain.peak = used + 1
        self._used_since_nap = True
        return True

    def pop(self) -> Any:
        chain = self._chain
        with self._lock:
            if not (self._lent and chain.buffer):
                return NOTHING
            item = chain.buffer.popleft()
            chain.delivered += 1
            if not (self._settle_asked or self._ask_to_settle()):
                chain.buffer.appendleft(item)
                chain.delivered -= 1
                return NOTHING
        self._used_since_nap = True
        return item

    def nap(self) -> bool:
        """In a busy stream, letting trio's thread run for a moment is cheaper than queueing."""
        if not (self._lent and self._used_since_nap):
            return False
        self._used_since_nap = False
        time.sleep(_NAP_SECONDS)
        return True

    def _ask_to_settle(self) -> bool:
        """False if trio's run has ended. The call is then undone, goes the long way, and raises."""
        self._settle_asked = True
        try:
            self._token.run_sync_soon(self._settle)
        except trio.RunFinishedError:
            self._lent = False
            return False
        return True

    def _settle(self) -> None:
        self._settle_asked = False  # first, so that a later change asks again
        self._chain.settle()


def lend_send_side(chain: Chain[Any]) -> SideLoan | None:
    if chain.send_loan is None and _can_lend(chain) and not (chain.senders or chain.refusing):
        chain.room = 0
        chain.send_loan = SideLoan(chain)
    return chain.send_loan if isinstance(chain.send_loan, SideLoan) else None


def lend_take_side(chain: Chain[Any]) -> SideLoan | None:
    if chain.take_loan is None and _can_lend(chain) and not (chain.receivers or chain.listeners):
        chain.quick = False
        chain.room = 0
        chain.note_peak()
        chain.take_loan = SideLoan(chain)
    return chain.take_loan if isinstance(chain.take_loan, SideLoan) else None


def _can_lend(chain: Chain[Any]) -> bool:
    return chain.plain and chain.gate is None
