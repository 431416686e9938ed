"""The chains between segments. A link owns its read-ahead, and counts its readers."""

import math
from collections.abc import Iterator
from typing import Any, Protocol, Self

import attrs

from ..._base.stopwatch import Stopwatch
from ..._base.supervisor import Supervisor
from ..._base.variance import T_co
from ..._chain.errors import SenderFailed
from ..._chain.opening import build_chain
from ..._chain.options import ChainSettings, DropReason
from ..._chain.overflow import Overflow
from ..._chain.receive import ReceiveChain, Receiver
from ..._chain.send import SendChain
from ..._chain.state import Chain
from ..._control.demand import Demand
from ..._control.scaling import Load
from ..stages import BufferStage
from ..statistics import StageStatistics
from .outlets import ChannelOutlet
from .shape import Shape


class Sender(Protocol):
    """What a link needs of the segment before it."""

    finished: bool
    shape: Shape
    strict_chains: tuple[Chain[Any], ...]

    @property
    def is_slow(self) -> bool: ...
    def on_demand(self) -> None: ...
    def cancel(self) -> None: ...
    def upstream(self) -> Iterator[Sender]: ...
    def satisfy(self) -> None: ...


class LinkReading(Protocol):
    """What it needs of those after it."""

    def may_end_early(self) -> bool: ...
    def items_needed(self) -> float: ...


def cause_of(ending: Exception) -> BaseException:
    """The failure that a link has ended with."""
    cause = ending.__cause__ if isinstance(ending, SenderFailed) else None
    return ending if cause is None else cause


class Link(ChannelOutlet):
    is_buffer = False
    demand: Demand | None = None

    def __init__(self, sender: Sender, settings: ChainSettings) -> None:
        self.sender = sender
        self.shape = sender.shape
        self.name = settings.name or "link"
        self.strict_chains = sender.strict_chains
        self.readers: list[LinkReading] = []
        self._ends: set[Receiver[Any]] = set()
        self._usual: tuple[float, int] | None = None  # its capacity and slack, before `narrow`
        if self.shape.depth or self.is_buffer:
            settings = attrs.evolve(settings, on_drop=self._on_drop)
        self.chain = self._build_chain(settings)
        self.tx: SendChain[Any] = SendChain(self.chain)
        super().__init__(self.tx)
        self.starved = Stopwatch(self._turn.now)
        if self.strict_chains and not self.is_buffer:
            self.demand = Demand(
                self.strict_chains, self.shape.capacity, sender.on_demand, self.chain
            )
            self.chain.set_gate(self.demand)

    def _build_chain(self, settings: ChainSettings) -> Chain[Any]:
        return build_chain(settings)

    def _on_drop(self, item: Any, reason: DropReason) -> None:
        self.surplus += self.shape.surplus([item])

    @property
    def fill(self) -> float:  # type: ignore[override]
        return self.chain.fill

    def narrow(self, most: int) -> None:
        if not (self.is_buffer or self.demand or self.closed):
            capacity, slack = self._usual = self._usual or (self.chain.capacity, self.slack)
            self.slack = min(slack, max(1, most))
            self.tx.resize(min(capacity, max(2, most)))

    def overfill(self) -> None:
        """Send all that is pending, whatever the capacity and the demand."""
        if self.pending and not self.chain.refusing:
            self.chain.set_gate(None)
            self.tx.resize(math.inf)
            self.flush_nowait()

    def emitted(self, produced: int) -> int:
        return self.chain.delivered

    def close(self, failure: BaseException | None) -> None:
        super().close(failure)
        self.chain.seal(failure)  # even if user code left clones open
        self.tx.close()

    def may_end_early(self) -> bool:
        return any(reader.may_end_early() for reader in self.readers)

    def items_needed(self) -> float:
        return max((reader.items_needed() for reader in self.readers), default=math.inf)

    def leave(self, end: Receiver[Any], supervisor: Supervisor) -> None:
        """Close a reader's end. Once the last has left, the sender is cancelled."""
        if end not in self._ends:
            return
        self._ends.remove(end)
        try:
            if not self._ends:
                self.sender.cancel()
            Receiver.close(end)
            if not self._ends:
                self.chain.discard_all("closed")  # even if user code left clones open
        except Exception as error:  # from a buffer's on_drop
            supervisor.fail(error)

    def load(self) -> Load:
        """The demand on a pool that reads this link, with what waits for it in strict chains."""
        load, waiting = Load.of(self.chain), 0
        if self.demand is not None and not self.demand.is_open:
            waiting = min(self.shape.capacity, sum(chain.held for chain in self.strict_chains))
        return attrs.evolve(
            load,
            backlog=load.backlog + waiting,
            senders_waiting=load.senders_waiting or min(1, waiting + len(self.pending)),
        )


class Buffer(Link):
    """A ``buffer`` stage is no task. It is the link between its neighbours."""

    is_buffer = True

    def __init__(self, sender: Sender, stage: BufferStage) -> None:
        super().__init__(sender, attrs.evolve(stage.settings, name=stage.name))
        self.strict_chains = (self.chain,) if stage.settings.is_strict else ()
        self.stage = stage
        self._abandoned = 0

    def _on_drop(self, item: Any, reason: DropReason) -> None:
        super()._on_drop(item, reason)
        self._abandoned += reason == "closed"
        if self.stage.settings.on_drop is not None:
            self.stage.settings.on_drop(item, reason)

    def emitted(self, produced: int) -> int:
        return self.chain.offered

    def unread(self, produced: int) -> int:
        return super().unread(produced) + self.chain.held + self._abandoned

    def items_needed(self) -> float:
        return math.inf if self.strict_chains else super().items_needed()

    def statistics(self) -> StageStatistics:
        counts = self.chain.statistics()
        return StageStatistics(
            self.name,
            counts.offered,
            counts.delivered,
            dropped=counts.dropped + counts.rejected - self._abandoned,
            abandoned=self._abandoned,
            workers=0,
            fill=counts.fill,
            expired=counts.expired,
        )


class LinkEnd(Receiver[T_co]):
    """A reader's end of a link."""

    __slots__ = ("_link",)

    def __init__(self, link: Link, *, counted: bool = True) -> None:
        super().__init__(link.chain)
        self._link = link
        if counted:
            link._ends.add(self)

    async def _wait(self) -> T_co:
        link = self._link
        with link.starved:
            item = await super()._wait()
        if link.demand is not None:
            link.demand.served()
        return item

    def _strict_chains(self) -> tuple[Chain[Any], ...]:
        return self._link.strict_chains


class LentReceiver(LinkEnd[Any], ReceiveChain[Any]):
    """A link's receive end for ``through``. Closing it doesn't make its stage leave the link."""

    __slots__ = ()

    def clone(self) -> Self:
        self._check_open()
        return type(self)(self._link, counted=False)


class LentSender(SendChain[Any]):
    """A link's send end for ``through``, which times its waits."""

    __slots__ = ("_link",)

    def __init__(self, link: Link) -> None:
        super().__init__(link.chain)
        self._link = link

    async def _wait(self, item: Any, label: Any, policy: Overflow) -> None:
        with self._link.blocked:
            await super()._wait(item, label, policy)

    def clone(self) -> Self:
        self._check_open()
        return type(self)(self._link)
