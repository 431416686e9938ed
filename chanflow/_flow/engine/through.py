"""The ``through`` stage."""

import trio

from ..._base.calling import call_and_await, call_interruptibly
from ..._base.mistakes import check_ran
from ..._base.raising import leaves
from ..._base.stopwatch import Stopwatch
from ..._chain.errors import SenderFailed
from ..._workers.generators import pour
from ..stages import ThroughStage
from ..statistics import StageStatistics
from .links import LentReceiver, LentSender, Link
from .segment import Ended, Segment
from .shared import Shared


class ThroughSegment(Segment):
    outlet: Link

    def __init__(self, shared: Shared, link: Link, stage: ThroughStage) -> None:
        super().__init__(shared, link.shape._replace(depth=0), [link])
        self._link = link
        self.name = stage.name
        self._stage = stage
        self._alive = Stopwatch(self.now)
        self._failed = 0

    def may_end_early(self) -> bool:
        return True

    async def work(self) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()  # if so, it has already left its input
        input_, output = self._link.chain, self.outlet.chain
        # The function gets ends of its own: closing its tx must not end the link before it has
        # returned, or a crash after that would look like the end.
        rx, tx = LentReceiver(self._link, counted=False), LentSender(self.outlet)
        try:
            with self._alive:
                await self._call(rx, tx)
        except Exception as error:
            if not all(self._is_upstream_failure(leaf) for leaf in leaves(error)):
                raise self._own_failure(error) from None
        finally:
            tx.close()
        if input_.failure_reported or input_.aborted:  # even if the function swallowed it
            raise Ended.upstream(input_.ending())
        if (failure := output.failure) is not None:
            raise self._own_failure(failure if isinstance(failure, Exception) else output.ending())
        self.satisfy()

    async def _call(self, rx: LentReceiver, tx: LentSender) -> None:
        if self._stage.yields:
            await pour(call_interruptibly(self._stage.fn, rx), tx.send, self.shared)
        else:
            check_ran(await call_and_await(self._stage.fn, rx, tx))

    def _is_upstream_failure(self, error: BaseException) -> bool:
        return isinstance(error, SenderFailed) and error.__cause__ is self._link.chain.failure

    def _own_failure(self, error: Exception) -> Ended:
        self._failed = 1
        return self.failed(self.name, None, error)

    def items_behind(self, results: float) -> float:
        produced = self.outlet.chain.offered
        return (
            (results + self.outlet.unread(produced)) * self._link.chain.delivered / (produced or 1)
        )

    def statistics(self, over: bool) -> list[StageStatistics]:
        produced = self.outlet.chain.offered
        emitted = self.outlet.emitted(produced)
        starved, blocked = self._link.starved.seconds, self.outlet.blocked_seconds
        figures = StageStatistics(
            self.name,
            self._link.chain.delivered,
            emitted,
            self._failed,
            abandoned=produced - emitted if over else 0,
            fill=self.outlet.fill,
            busy=max(0.0, self._alive.seconds - starved - blocked),
            starved=starved,
            blocked=blocked,
        )
        return [figures]
