"""The record of what a controller did."""

from collections import deque

import attrs
import trio

_KEPT_PER_SUBJECT = 100


@attrs.frozen
class Decision:
    """One thing that a controller did.

    Attributes:
        time: When, on trio's clock.
        subject: The pool's or the chain's name.
        change: Such as "workers 4 -> 8", "pause" or "resume".
        reason: Why.
    """

    time: float
    subject: str
    change: str
    reason: str


class DecisionLog:
    """Each subject has its own, so that a busy gate can't crowd out a pool's decisions."""

    def __init__(self, subject: str) -> None:
        self._subject = subject
        self.recent: deque[Decision] = deque(maxlen=_KEPT_PER_SUBJECT)

    def add(self, change: str, reason: str) -> None:
        self.recent.append(Decision(trio.current_time(), self._subject, change, reason))
