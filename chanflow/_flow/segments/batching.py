"""The ``batch`` stage."""

import math
from typing import Any

import trio

from ..._chain.labels import check_weight
from ..failures import StageFailed
from ..meters import Meter
from ..stages import BatchStage
from .base import Segment, Shared


class BatchSegment(Segment):
    def __init__(self, shared: Shared, capacity: int, upstream: Segment, stage: BatchStage) -> None:
        super().__init__(shared, capacity)
        self._stage = stage
        self._inlet = self.read_from(upstream)
        self._meter = Meter("batch")
        self.meters.append(self._meter)
        self._batch: list[Any] = []
        self._weight: float = 0
        self._due = math.inf

    async def work(self) -> None:
        try:
            while (items := await self._read()) is not None:
                if self._stage.weigh is None:
                    self._add(items, len(items))
                elif items:
                    await self._add_weighed(items[0])
                if not items or self._weight >= self._stage.size:
                    await self._flush()
        except StageFailed:
            await self._flush()
            raise
        await self._flush()

    async def _read(self) -> list[Any] | None:
        """Return no items when the batch is due, and None at the end."""
        room = 1 if self._stage.weigh else int(self._stage.size - self._weight)
        try:
            if self._due == math.inf:
                return await self._inlet.receive_many(room)
            with trio.move_on_at(self._due):
                return await self._inlet.receive_many(room)
            return []
        except trio.EndOfChannel:
            return None
        except Exception as ending:
            raise StageFailed.upstream(ending) from None

    def _add(self, items: list[Any], weight: float) -> None:
        if not self._batch and self._stage.within is not None:
            self._due = trio.current_time() + self._stage.within
        self._batch += items
        self._weight += weight

    async def _add_weighed(self, item: Any) -> None:
        assert self._stage.weigh is not None
        try:
            weight = self._stage.weigh(item)
            check_weight(weight)
        except Exception as error:
            self._meter.failed += 1
            raise self.failed(self._meter, self._inlet._chain.delivered - 1, error) from None
        if self._weight + weight > self._stage.size:
            await self._flush()
        self._add([item], weight)

    async def _flush(self) -> None:
        batch, self._batch, self._weight, self._due = self._batch, [], 0, math.inf
        if batch:
            self._meter.finished += len(batch)
            self._meter.produced += 1
            await self.emit([batch])

    def refresh(self) -> None:
        super().refresh()
        self._meter.received = self._inlet._chain.delivered
        self._meter.busy = self.unhindered
