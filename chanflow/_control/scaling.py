"""Sampling a pool for its policy, and applying the answer."""

import math
from collections.abc import Callable
from typing import Any

import attrs
import trio

from .._chain.state import Chain
from .._workers.pool import Failures, Pool, PoolStatistics
from .auto import Auto
from .decisions import DecisionLog
from .policies.adaptive import Adaptive
from .policies.protocols import ScalingSample

_FIRST_LOOK = 10  # times sooner than the rest
_RECOVERING = "fewer calls are failing"
_LOOSELY = 1.4
_TICKS_AVERAGED = 10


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
    def of(cls, chain: Chain[Any]) -> Load:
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
    """The policy says how many workers it wants. Failures and the cores may allow fewer."""

    def __init__(self, pool: Pool, auto: Auto, load: Callable[[], Load], log: DecisionLog) -> None:
        self.scope = trio.CancelScope()
        self._pool = pool
        self._auto = auto
        self._load = load
        self._log = log
        self._decide = auto.policy.scaler(auto.minimum, auto.maximum)
        self._withheld = 0  # the size that the policy wants, while it can't have that
        self._unlogged: int | None = None  # the size before the throttle changed it
        self._backing_off = 0.0  # workers, on average
        self._last = self._totals()
        assert pool.throttle is not None
        self._throttle = pool.throttle
        self._throttle.on_change = self._follow_throttle

    async def run(self, interval: float) -> None:
        with self.scope:
            if isinstance(self._auto.policy, Adaptive):  # a short job can't wait a whole interval
                await trio.sleep(interval / _FIRST_LOOK)
                self._tick()
            while True:
                await trio.sleep(interval)
                self._tick()

    def _tick(self) -> None:
        pool = self._pool
        self._backing_off += (pool.backing_off - self._backing_off) / _TICKS_AVERAGED
        if self._unlogged is not None:  # it may have changed many times since the last tick
            self._record(
                self._unlogged, "calls are failing" if pool.size < self._unlogged else _RECOVERING
            )
        self._unlogged, size = None, pool.size
        decision = self._decide(self._sample())
        if decision is not None:
            cores = math.inf if pool.cores is None else pool.cores.most_workers
            self._withheld = max(1, int(min(decision.workers, cores)))
        if self._withheld:
            self._grant()
            self._record(size, _RECOVERING if decision is None else decision.reason)

    def _follow_throttle(self) -> None:
        """It holds calls back exactly. Workers may be costly, so they follow it only loosely."""
        size, allowed = self._pool.size, self._allowed()
        if size > (allowed if self._is_exact else _LOOSELY * allowed + 1):
            self._withheld = max(self._withheld, size)
            self._resize(allowed)
        elif self._withheld and self._is_exact:
            self._grant()
        if self._unlogged is None and size != self._pool.size:
            self._unlogged = size

    def _grant(self) -> None:
        wanted, allowed = self._withheld, max(self._pool.size, self._allowed())
        self._withheld = wanted if wanted > allowed else 0
        self._resize(min(wanted, allowed))

    @property
    def _is_exact(self) -> bool:
        """Whether only the pool's size may hold calls back."""
        return not (self._pool.may_delay_items and self._throttle.holds_to_allowance)

    def _allowed(self) -> float:
        allowance = self._throttle.allowance
        assert allowance is not None
        return allowance.limit if self._is_exact else allowance.usual + 1 + self._backing_off

    def _resize(self, workers: float) -> None:
        size = int(max(self._auto.minimum, min(self._auto.maximum, workers)))
        if size != self._pool.size:
            self._pool.resize(size)

    def _record(self, before: int, reason: str) -> None:
        if self._pool.size != before:
            self._log.add(f"workers {before} -> {self._pool.size}", reason)

    def _totals(self) -> tuple[float, PoolStatistics, Failures, Load]:
        pool = self._pool
        return pool.now(), pool.statistics(), attrs.evolve(pool.failures), self._load()

    def _sample(self) -> ScalingSample:
        then, pool_then, failures_then, load_then = self._last
        self._last = now, pool, failures, load = self._totals()
        failed_time = failures.seconds - failures_then.seconds
        given_up = failures.items - failures_then.items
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
            completed=max(0, pool.completed - pool_then.completed - given_up),
            call_time=max(0.0, pool.call_time - pool_then.call_time - failed_time),
            call_time_squared=pool.call_time_squared - pool_then.call_time_squared,
            busy_time=max(0.0, pool.busy_time - pool_then.busy_time - failed_time),
            resting_time=max(0.0, pool.resting_time - pool_then.resting_time),
            blocked_time=load.blocked_time - load_then.blocked_time,
            emitted=load.emitted - load_then.emitted,
            failed=failures.attempts - failures_then.attempts,
            refusals=failures.refusals - failures_then.refusals,
            timeouts=failures.timeouts - failures_then.timeouts,
            failed_time=failed_time,
            backing_off=self._pool.backing_off,
            troubled=self._throttle.is_troubled,
        )
