"""Keeping items in a *strict* chain: one with an order, an age limit or a lossy policy.

Each link after such a chain has a `Demand` as its gate. It lets items in only once the reader
has found the link empty, and then no more than that reader is likely to use in one turn.
"""

from collections.abc import Callable
from typing import Any

from .._base.turns import TURN_SECONDS, current_turn
from .._chain.state import Chain


class Demand:
    """A link's `Gate`.

    Attributes:
        credit: How many more items it will let in.
        adjust: Lets a reader that knows how many items it can use correct the estimate.
    """

    free_room = 0

    def __init__(
        self,
        strict_chains: tuple[Chain[Any], ...],
        most: int,
        on_open: Callable[[], None],
        link: Chain[Any],
    ) -> None:
        self.is_open = False
        self.credit = 0
        self.adjust: Callable[[int], float] = lambda estimate: estimate
        self._strict_chains = strict_chains
        self._most = most
        self._link = link
        self._on_open = on_open
        self._now = current_turn().now
        self._allowance = 1
        self._sent = 0  # since the reader last asked
        self._served_at = 0.0

    def moved(self, sent: bool) -> None:
        if sent:
            if not self._sent:
                self.served()
            self._sent += 1
            self.credit -= 1
            self.is_open = self.credit > 0
            if not self.is_open and self._link.is_short_of_items:  # several tasks read it
                self.ran_dry()

    def served(self) -> None:
        """The reader has its first item since it asked. Its pace is measured from here."""
        self._served_at = self._now()
        self._show_life()

    def ran_dry(self) -> None:
        if self._sent:
            in_a_turn = self._sent * TURN_SECONDS / max(1e-9, self._now() - self._served_at)
            self._allowance = max(1, int(min(in_a_turn, 2 * self._sent)))
            self._sent = 0
        self.credit = max(1, int(min(self._most, self.adjust(self._allowance))))
        self.is_open = True
        self._on_open()
        self._show_life()

    def _show_life(self) -> None:
        # A request takes a pass of the scheduler for each link, which a lossy chain would
        # otherwise take for a receiver that is stuck.
        for chain in self._strict_chains:
            chain.expect_receiver()
