"""The ``through`` stage."""

import trio

from ..._chain.errors import SenderFailed
from ..failures import StageFailed, leaves
from ..meters import Meter
from ..stages import ThroughStage
from .base import Segment, Shared


class ThroughSegment(Segment):
    def __init__(
        self, shared: Shared, capacity: int, upstream: Segment, stage: ThroughStage
    ) -> None:
        super().__init__(shared, capacity)
        self._fn = stage.fn
        self._inlet = self.read_from(upstream)
        self._meter = Meter(stage.name)
        self.meters.append(self._meter)

    async def work(self) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()  # if so, the inlet is already closed
        link = self._inlet._chain
        # The function gets clones: closing its tx must not end the link before it has
        # returned, or a crash after that would look like the end.
        rx, tx = self._inlet.clone(), self.outlet.clone()
        try:
            await self._fn(rx, tx)
        except Exception as error:
            if not all(self._is_upstream_failure(leaf) for leaf in leaves(error)):
                raise self._own_failure(error) from None
        finally:
            tx.close()
        if link.failure_reported or link.aborted:  # even if the function swallowed it
            raise StageFailed.upstream(link.ending())
        if (failure := self.outlet._chain.failure) is not None:
            own = failure if isinstance(failure, Exception) else self.outlet._chain.ending()
            raise self._own_failure(own)

    def _is_upstream_failure(self, error: BaseException) -> bool:
        return isinstance(error, SenderFailed) and error.__cause__ is self._inlet._chain.failure

    def _own_failure(self, error: Exception) -> StageFailed:
        self._meter.failed += 1
        return self.failed(self._meter, None, error)

    def refresh(self) -> None:
        super().refresh()
        meter = self._meter
        meter.received = self._inlet._chain.delivered
        meter.finished = meter.received - meter.failed
        meter.produced = self.outlet._chain.offered
        meter.busy = self.unhindered
