"""A pooled stage's own task, which passes finished work on.

Workers never wait for the output. They file entries in the outbox, and the window, which
moves only when entries have left, is what holds them back.
"""

from typing import Any

import attrs
import trio

from ..._base.nothing import NOTHING
from ..._base.raising import open_bare_nursery
from ..._base.turns import current_turn
from ..._control.auto import Auto, bounds_of
from ..._control.scaling import Load
from ..failures import StageFailed
from ..meters import Meter
from ..segments.base import Segment, Shared
from ..stages import CallStage, Verb
from .expanding import ExpandingIntake
from .intake import Intake
from .outbox import Absorbed, Outbox, Special, Stream, UnorderedOutbox
from .results import Results
from .trips import OVERDUE_SECONDS
from .workers import StagePool


class PooledSegment(Segment):
    def __init__(self, shared: Shared, capacity: int, upstream: Segment, stage: CallStage) -> None:
        super().__init__(shared, capacity)
        self._stage = stage
        self._meter = Meter(stage.name)
        self.meters.append(self._meter)
        self._inlet = inlet = self.read_from(upstream)
        expands = stage.verb is Verb.EXPAND
        # What stays in a buffer still obeys its order and its age limit.
        in_bulk = not upstream.ends_in_buffer
        self._intake = (
            ExpandingIntake(inlet, stage) if expands else Intake(inlet, stage.key, in_bulk)
        )
        self._outbox = Outbox() if stage.ordered else UnorderedOutbox()
        self._pool = StagePool(Results(self, stage, self._meter, self._intake, self._outbox))
        self._pool.resize(bounds_of(stage.workers)[0])
        self._pool.trips.on_departure = self._outbox.bell.ring

    def stop(self) -> None:
        self._intake.stop()

    async def work(self) -> None:
        workers = self._stage.workers
        async with open_bare_nursery() as nursery:
            self._pool.start(nursery)
            steering = trio.CancelScope()
            if isinstance(workers, Auto):
                controller = self.shared.controller
                steering = controller._start_steering(nursery, self._pool, workers, self._load)
            await self._emit_all()
            steering.cancel()
            self._pool.close()
        ending = self._intake.ending
        if ending is not None and not isinstance(ending, trio.EndOfChannel):
            raise StageFailed.upstream(ending)

    async def _emit_all(self) -> None:
        intake, outbox, trips = self._intake, self._outbox, self._pool.trips
        turn = current_turn()
        while True:
            if trips.out:
                trips.cut_overdue_short()
            if trips.wanted_window:
                intake.fill()  # a link holds too little for one trip
            self._pool.dispatch()
            if intake.drained:  # last, since taking from the input may be what finds its end
                return
            if outbox.wanted in outbox.entries:
                await self._emit_ready()
                intake.passed = outbox.wanted
                if turn.spend():
                    await turn.pause()
            elif trips.out:
                with trio.move_on_after(OVERDUE_SECONDS):
                    await outbox.bell.wait()
            else:
                await outbox.bell.wait()
                turn.restart()

    async def _emit_ready(self) -> None:
        outbox = self._outbox
        pop, number = outbox.entries.pop, outbox.wanted
        results: list[Any] = []
        # Into a full output, small pieces keep the window moving and the workers even.
        link = self.outlet._chain
        stop = number + max(link.capacity - len(link.buffer), 1 + self.capacity // 8)
        special = None
        while number < stop and (entry := pop(number, NOTHING)) is not NOTHING:
            number += 1
            if type(entry) is not Special:
                results.append(entry)
            elif type(entry.detail) is list:
                results += entry.detail
            else:
                special = entry
                break
        self._meter.finished += number - outbox.wanted - (special is not None)
        outbox.wanted = number
        if results:
            self._meter.produced += len(results)
            await self.emit(results)
        if special is not None:
            await self._emit_special(special)

    async def _emit_special(self, entry: Special) -> None:
        detail = entry.detail
        if isinstance(detail, StageFailed):
            raise detail
        if isinstance(detail, Absorbed):
            await self.report(self._stage, self._meter, detail.item, detail.error)
        elif isinstance(detail, Stream):
            while True:
                try:
                    results = await detail.rx.receive_many(self.capacity)
                except trio.EndOfChannel:
                    break
                await self.emit(results)
            await self._emit_special(detail.last_entry)
        else:
            self._meter.finished += 1

    def _load(self) -> Load:
        load = Load.of(self._inlet._chain)
        pending = self._intake.pending
        return attrs.evolve(
            load,
            fill=max(load.fill, min(1.0, pending / self.capacity)),
            backlog=load.backlog + pending,
            arrived=load.arrived + self._intake.added,
            blocked_time=self.blocked.seconds,
            emitted=self._intake.passed,
        )

    def refresh(self) -> None:
        super().refresh()
        meter, intake = self._meter, self._intake
        meter.received = self._inlet._chain.delivered + intake.added - intake.skipped
        if self._stage.verb is Verb.FOR_EACH:
            meter.produced = meter.finished
        meter.workers = self._pool.size
        meter.busy = self._pool.mean_busy_time()
        meter.pressure = self.unhindered
