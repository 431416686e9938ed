"""The tasks that scale pools and pace chains, for a controller, a run or a service."""

import math
from collections import deque
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

import trio

from .._chain.state import Chain
from .._workers.pool import Pool
from .auto import Auto
from .decisions import Decision, DecisionLog
from .gate import PacingGate
from .policies.pacing import Watermarks
from .policies.protocols import PacingPolicy
from .policies.step import StepScaling
from .scaling import Load, Scaling

INTERVAL = 0.1
_SUBJECTS_KEPT = 1000


def check_can_grow(scaling: object, pacing: object, capacity: float) -> None:
    """Refuse a `StepScaling` whose mark the fill can't reach."""
    if not isinstance(scaling, StepScaling):
        return
    if capacity == math.inf:
        raise ValueError(
            "StepScaling follows the fill level, which is always 0 on an unbounded chain; "
            "give the chain a capacity, or use Adaptive()"
        )
    if isinstance(pacing, Watermarks) and scaling.grow_above >= pacing.pause:
        raise ValueError(
            f"StepScaling.grow_above must be below the chain's pause mark ({pacing.pause}), "
            f"got {scaling.grow_above}; producers would pause before the pool grows"
        )


class Steering:
    def __init__(self, start_soon: Callable[..., None], interval: float = INTERVAL) -> None:
        self._start_soon = start_soon
        self._interval = interval
        self._logs: deque[DecisionLog] = deque(maxlen=_SUBJECTS_KEPT)

    @property
    def decisions(self) -> tuple[Decision, ...]:
        recent = (decision for log in self._logs for decision in log.recent)
        return tuple(sorted(recent, key=attrgetter("time")))

    def new_log(self, subject: str) -> DecisionLog:
        self._logs.append(log := DecisionLog(subject))
        return log

    def steer(
        self,
        pool: Pool,
        workers: int | Auto,
        load: Callable[[], Load],
        log: DecisionLog | None = None,
    ) -> trio.CancelScope:
        """Record the pool's pauses. Under `Auto`, size it until the returned scope is cancelled."""
        log = log or self.new_log(pool.name)
        if pool.throttle is not None:
            pool.throttle.on_pause = log.add
        if not isinstance(workers, Auto):
            return trio.CancelScope()
        scaling = Scaling(pool, workers, load, log)
        self._start_soon(
            partial(scaling.run, self._interval), name=f"chanflow scaler of {pool.name}"
        )
        return scaling.scope

    def pace(
        self,
        chain: Chain[Any],
        policy: PacingPolicy,
        on_pause: Callable[[], object] | None = None,
        on_resume: Callable[[], object] | None = None,
    ) -> None:
        name = chain.options.name or "chain"
        gate = PacingGate(chain, policy, on_pause, on_resume, self.new_log(name))
        self._start_soon(gate.run, name=f"chanflow pacer of {name}")
