"""Sampling a pool for its policy, and applying the answer."""

from collections.abc import Callable
from typing import Any

import attrs
import trio

from .._chain.state import Chain
from .._workers.pool import Pool
from .auto import Auto
from .decisions import DecisionLog
from .policies.protocols import ScalingSample


@attrs.frozen
class Load:
    """A pool's input and output. The counts and the time are running totals."""

    fill: float
    backlog: int
    senders_waiting: int
    arrived: int
    refused: int
    sends_held: int
    blocked_time: float = 0.0
    emitted: int = 0

    @classmethod
    def of(cls, chain: Chain[Any]) -> "Load":
        refused = chain.dropped + chain.rejected + chain.redirected
        return cls(
            chain.fill,
            chain.held,
            chain.senders_waiting,
            chain.offered,
            refused,
            chain.sends_queued,
        )


class Scaling:
    def __init__(self, pool: Pool, auto: Auto, load: Callable[[], Load], log: DecisionLog) -> None:
        self.scope = trio.CancelScope()
        self._pool = pool
        self._auto = auto
        self._load = load
        self._log = log
        self._decide = auto.policy.scaler(auto.minimum, auto.maximum)
        self._last = (pool.now(), pool.statistics(), load())

    async def run(self, interval: float) -> None:
        with self.scope:
            while True:
                await trio.sleep(interval)
                self._tick()

    def _tick(self) -> None:
        pool = self._pool
        decision = self._decide(self._sample())
        if decision is None:
            return
        size = max(self._auto.minimum, min(self._auto.maximum, decision.workers))
        if size != pool.size:
            self._log.add(f"workers {pool.size} -> {size}", decision.reason)
            pool.resize(size)

    def _sample(self) -> ScalingSample:
        then, pool_then, load_then = self._last
        self._last = now, pool, load = self._pool.now(), self._pool.statistics(), self._load()
        return ScalingSample(
            now=trio.current_time(),
            elapsed=now - then,
            workers=pool.workers,
            busy=pool.busy,
            idle_times=self._pool.idle_times(),
            fill=load.fill,
            backlog=load.backlog,
            senders_waiting=load.senders_waiting,
            arrived=load.arrived - load_then.arrived,
            refused=load.refused - load_then.refused,
            sends_held=load.sends_held - load_then.sends_held,
            completed=pool.completed - pool_then.completed,
            call_time=pool.call_time - pool_then.call_time,
            call_time_squared=pool.call_time_squared - pool_then.call_time_squared,
            busy_time=max(0.0, pool.busy_time - pool_then.busy_time),
            resting_time=max(0.0, pool.resting_time - pool_then.resting_time),
            blocked_time=load.blocked_time - load_then.blocked_time,
            emitted=load.emitted - load_then.emitted,
        )
