"""Where a segment's results go, other than to a link."""

import math
import sys
from typing import Any, Protocol, runtime_checkable

from ..._base.stopwatch import Stopwatch
from ..._base.turns import current_turn
from ..._chain.errors import yield_before_raising
from ..._chain.send import SendChain


@runtime_checkable
class Destination[T](Protocol):
    """What `Flow.into` takes: a send end, a channel of trio's, or a stream of anyio's."""

    async def send(self, item: T, /) -> None: ...
    async def __aenter__(self) -> Any: ...
    async def __aexit__(self, kind: Any, error: Any, traceback: Any, /) -> bool | None: ...


class Asking(Protocol):
    """Past a strict chain, whether results are wanted, and how many. See `Demand`."""

    @property
    def is_open(self) -> bool: ...
    @property
    def credit(self) -> int: ...


class Outlet:
    """A segment appends its results to `pending`. As it is here, they simply stay there."""

    name = "output"
    is_awaited = False  # someone waits for each result, so none may sit in `pending` for long
    room = sys.maxsize
    demand: Asking | None = None
    fill: float | None = None
    blocked_seconds = 0.0
    surplus = 0  # of what it has dropped; see `Shape.surplus`
    closed = False
    failure: BaseException | None = None

    def __init__(self, pending: Any) -> None:
        self.pending = pending

    def stride(self) -> int:
        """The most results to gather before the next flush."""
        return sys.maxsize

    def narrow(self, most: int) -> None:
        """Hold no more than about this many large results, if the size is ours to choose."""

    def flush_nowait(self) -> bool:
        """Send what needs no wait and runs no user code. Say whether that was all."""
        return True

    async def flush(self) -> None:
        """Called only if `flush_nowait` has left something."""

    def close(self, failure: BaseException | None) -> None:
        self.closed = True
        self.failure = failure

    def unsent(self) -> list[Any]:
        return []

    def emitted(self, produced: int) -> int:
        """How many of the segment's results have been taken."""
        return produced - len(self.unsent())

    def unread(self, produced: int) -> int:
        """How many of the segment's results have neither reached the next stage nor been shed."""
        return produced - self.emitted(produced)

    def may_end_early(self) -> bool:
        """Whether a later stage may have enough before it has read all that is sent here."""
        return False

    def items_needed(self) -> float:
        return math.inf


class Collecting(Outlet):
    """Its results pass the end together, once the run has gone well."""


class ChannelOutlet(Outlet):
    """Sends on a channel, which its owner closes."""

    name = "into"
    is_awaited = True
    passes = 2  # a busy reader makes room within these, and they cost less than queueing
    slack = 1  # how many more results may gather than the channel has room for

    def __init__(self, tx: Destination[Any]) -> None:
        super().__init__([])
        self._turn = current_turn()
        self.blocked = Stopwatch(self._turn.now)
        self.channel = tx
        self._given_up: list[Any] = []
        self._chain_tx = tx if isinstance(tx, SendChain) else None

    @property
    def blocked_seconds(self) -> float:  # type: ignore[override]
        return self.blocked.seconds

    @property
    def room(self) -> int:  # type: ignore[override]
        return 0 if self._chain_tx is None else self._chain_tx._chain.easy_room

    def stride(self) -> int:
        return self.room + self.slack if self.demand is None else max(1, self.demand.credit)

    def flush_nowait(self) -> bool:
        if self._chain_tx is not None and self.pending:
            self._chain_tx._send_ready(self.pending)
        return not self.pending

    async def flush(self) -> None:
        pending = self.pending
        is_simple = self._chain_tx is not None and self._chain_tx._chain.is_simple
        with self.blocked:
            for _ in range(self.passes if is_simple else 0):
                await self._turn.pause()
                if self.flush_nowait():
                    return
            while pending:
                try:
                    await self.channel.send(pending[0])
                except Exception as error:
                    self._given_up += pending
                    pending.clear()
                    await yield_before_raising(error)  # a receiver may close, and then cancel
                    raise
                del pending[0]
                self.flush_nowait()

    def unsent(self) -> list[Any]:
        return [*self._given_up, *self.pending]
