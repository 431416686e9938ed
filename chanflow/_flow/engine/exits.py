"""Where a tracked flow's items leave it: at its end, or by a buffer's policy."""

from collections.abc import Iterable
from typing import Any

import attrs
import trio

from ..._base.calling import call_interruptibly
from ..._chain.errors import ChainAborted, ChainFull
from ..._chain.labelled import LabelledChain
from ..._chain.labels import Label
from ..._chain.latest import LatestChain
from ..._chain.options import ChainSettings, DropReason, Latest
from ..._chain.overflow import Overflow, Redirect, RedirectTarget
from ..._chain.state import Chain
from ..stages import BufferStage
from ..tracking.tracker import Envelope, Tracker
from .links import Buffer, Sender
from .outlets import ChannelOutlet, Collecting, Destination, Outlet


def tracked_outlet(outlet: Outlet, tracker: Tracker) -> Outlet:
    if isinstance(outlet, ChannelOutlet):
        return ChannelOutlet(_Unpacking(outlet.channel, tracker))
    return outlet if isinstance(outlet, Collecting) else Outlet(_Sink(tracker))


class _Sink:
    """Stands in for a list that is always empty."""

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker

    def __len__(self) -> int:
        return 0

    def append(self, envelope: Envelope) -> None:
        self._tracker.release(envelope[1])

    def extend(self, envelopes: Iterable[Envelope]) -> None:
        self._tracker.pass_the_end(list(envelopes))


class _Unpacking(trio.abc.SendChannel[Envelope]):
    def __init__(self, tx: Destination[Any], tracker: Tracker) -> None:
        self._tx = tx
        self._tracker = tracker

    async def send(self, value: Envelope) -> None:
        await self._tx.send(value[0])
        self._tracker.release(value[1])

    async def aclose(self) -> None:
        """`Flow.into` closes the channel."""


class _Redirected(RedirectTarget):
    def __init__(self, policy: Redirect, tracker: Tracker) -> None:
        self._to = policy.to
        self._transform = policy.transform or (lambda item: item)
        self._tracker = tracker

    async def send(self, value: Envelope) -> None:
        await self._to.send(call_interruptibly(self._transform, value[0]))
        self._tracker.release(value[1])

    def send_nowait(self, value: Envelope) -> None:
        raise NotImplementedError  # a flow's sends are awaited

    def _is_closed(self) -> bool:
        return self._to._is_closed()

    def _adopt(self) -> None:
        self._to._adopt()

    def _disown(self, failure: BaseException | None) -> None:
        self._to._disown(failure)


class _Envelopes(LabelledChain[Any]):
    __slots__ = ()

    def label(self, item: Envelope) -> Label:
        label = super().label(item[0])
        label.item = item
        return label


class _LatestEnvelopes(_Envelopes, LatestChain[Any]):
    __slots__ = ()


class TrackedBuffer(Buffer):
    """Users' functions see the items, and not their envelopes."""

    def __init__(self, sender: Sender, stage: BufferStage, tracker: Tracker) -> None:
        def tracked(policy: Overflow) -> Overflow:
            if isinstance(policy, Redirect):
                return Redirect(_Redirected(policy, tracker), after=policy.after)
            return policy

        def on_drop(envelope: Envelope, reason: DropReason) -> None:
            if given.on_drop is not None:
                given.on_drop(envelope[0], reason)
            if reason in ("overflow", "expired", "replaced"):
                tracker.release(envelope[1])

        given = stage.settings
        limits = [attrs.evolve(each, overflow=tracked(each.overflow)) for each in given.limits]
        overflow = tracked(given.overflow)
        settings = attrs.evolve(given, overflow=overflow, limits=limits, on_drop=on_drop)
        super().__init__(sender, attrs.evolve(stage, settings=settings))

    def _build_chain(self, settings: ChainSettings) -> Chain[Any]:
        if not settings.needs_labels:
            return Chain(settings)
        return (_LatestEnvelopes if type(settings.order) is Latest else _Envelopes)(settings)

    async def flush(self) -> None:
        try:
            await super().flush()
        except (ChainFull, ChainAborted) as error:
            if any(error.item is envelope for envelope in self.unsent()):
                error.item = error.item[0]
            raise
