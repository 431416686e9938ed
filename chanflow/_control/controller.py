"""The controller: it owns the tasks that scale pools and pace chains."""

import math
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from operator import attrgetter
from typing import Any, TypeVar

import trio

from .._base.checks import (
    check_callable,
    check_count,
    check_name,
    check_optional,
    check_period,
    check_sync_callable,
    check_type,
)
from .._base.raising import open_bare_nursery
from .._chain.receive import ReceiveChain
from .._chain.send import SendChain
from .._chain.state import Chain
from .._workers.calls import CallOptions, ResourceFactory
from .._workers.functions import SyncFunctionError, kind_of, name_of
from .._workers.pool import Pool
from .auto import Auto, bounds_of, check_workers
from .consumers import ChainPool, WorkerPool
from .decisions import Decision, DecisionLog
from .gate import PacingGate, check_pacing
from .policies.pacing import Watermarks
from .policies.protocols import PacingPolicy
from .policies.step import StepScaling
from .scaling import Load, Scaling

T = TypeVar("T")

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


class Controller:
    """Sizes worker pools and paces producers. Made by `open_controller`."""

    def __init__(self, nursery: trio.Nursery, interval: float = INTERVAL) -> None:
        self._nursery = nursery
        self._interval = interval
        self._logs: deque[DecisionLog] = deque(maxlen=_SUBJECTS_KEPT)
        self._scaled: dict[Chain[Any], object] = {}  # the scaling policy on each chain
        self._running_pools = 0
        self._leaving = False
        self._closed = False

    @property
    def decisions(self) -> tuple[Decision, ...]:
        """The latest 100 decisions on each of the latest 1,000 pools and chains, oldest first."""
        recent = (decision for log in self._logs for decision in log.recent)
        return tuple(sorted(recent, key=attrgetter("time")))

    def scale(
        self,
        rx: ReceiveChain[T],
        handler: Callable[..., object],
        workers: int | Auto = Auto(),
        batch: int | None = None,
        *,
        name: str | None = None,
        resource: ResourceFactory | None = None,
    ) -> WorkerPool:
        """Start a pool that awaits ``handler(item)`` for each item of ``rx``, which it owns.

        A handler's error fails the controller's block. So does a failed chain, once its
        items have been handled.

        Args:
            rx: The pool's input.
            handler: An async function.
            workers: A number, or `Auto`.
            batch: Give the handler lists of up to this many items.
            name: For statistics and decisions; by default, the handler's name.
            resource: Makes an async context manager that each worker enters once. The call
                is then ``handler(resource, item)``.
        """
        self._check_open()
        check_type("rx", rx, ReceiveChain, "a ReceiveChain", "make one with open_chain()")
        rx._check_open()
        check_callable("handler", handler)
        check_workers(workers)
        check_optional(check_count, batch=batch)
        check_optional(check_name, name=name)
        options = CallOptions(resource=resource)
        options.check(handler)
        name = name or name_of(handler)
        minimum, maximum = bounds_of(workers)
        if maximum > 1 and kind_of(handler) == "sync":
            raise SyncFunctionError(name)
        chain = rx._chain
        if isinstance(workers, Auto):
            check_can_grow(workers.policy, getattr(chain.gate, "policy", None), chain.capacity)
            self._scaled[chain] = workers.policy
        pool = ChainPool(name, rx, handler, options, batch, must_await=maximum > 1)
        pool.resize(minimum)
        log = self._new_log(name)
        self._running_pools += 1
        self._nursery.start_soon(self._run_pool, pool, workers, log, name=f"chanflow pool {name}")
        return WorkerPool(pool, workers, log)

    def pace(
        self,
        tx: SendChain[Any],
        policy: PacingPolicy = Watermarks(),
        on_pause: Callable[[], object] | None = None,
        on_resume: Callable[[], object] | None = None,
    ) -> None:
        """Hold the awaited sends and send cases of ``tx``'s chain, until the controller ends.

        ``send_nowait`` isn't held, so a producer that uses it should obey the callbacks.

        Args:
            tx: Any send end of a chain with a finite capacity above 0.
            policy: When to hold.
            on_pause: Called when holding begins.
            on_resume: Called when it ends, even if that is because the controller does.
        """
        self._check_open()
        check_type("tx", tx, SendChain, "a SendChain", "make one with open_chain()")
        check_optional(check_sync_callable, on_pause=on_pause, on_resume=on_resume)
        chain = tx._chain
        check_pacing(chain, chain.capacity, policy)
        check_can_grow(self._scaled.get(chain), policy, chain.capacity)
        if chain.gate is not None:
            raise ValueError(f"{chain} is already paced, and can have only one policy")
        name = chain.options.name or "chain"
        gate = PacingGate(chain, policy, on_pause, on_resume, self._new_log(name))
        self._nursery.start_soon(gate.run, name=f"chanflow pacer of {name}")

    def _check_open(self) -> None:
        if self._closed:
            raise trio.ClosedResourceError("the controller's block has ended")

    def _new_log(self, subject: str) -> DecisionLog:
        self._logs.append(log := DecisionLog(subject))
        return log

    def _start_steering(
        self,
        nursery: trio.Nursery,
        pool: Pool,
        auto: Auto,
        load: Callable[[], Load],
        log: DecisionLog | None = None,
    ) -> trio.CancelScope:
        """Apply ``auto`` to ``pool`` until the returned scope is cancelled."""
        scaling = Scaling(pool, auto, load, log or self._new_log(pool.name))
        nursery.start_soon(scaling.run, self._interval, name=f"chanflow scaler of {pool.name}")
        return scaling.scope

    async def _run_pool(self, pool: ChainPool, workers: int | Auto, log: DecisionLog) -> None:
        chain = pool._rx._chain
        async with open_bare_nursery() as nursery:
            if isinstance(workers, Auto):
                self._start_steering(nursery, pool, workers, lambda: Load.of(chain), log)
            await pool.run()
            nursery.cancel_scope.cancel()
        self._scaled.pop(chain, None)
        self._running_pools -= 1
        self._finish_if_drained()

    def _finish_if_drained(self) -> None:
        if self._leaving and not self._running_pools:
            self._closed = True
            self._nursery.cancel_scope.cancel()


@asynccontextmanager
async def open_controller(interval: float = INTERVAL) -> AsyncIterator[Controller]:
    """Open a `Controller`. The block ends once all of its pools have drained their chains.

    Args:
        interval: Seconds between samples of each pool.
    """
    check_period("interval", interval)
    async with open_bare_nursery() as nursery:
        controller = Controller(nursery, interval)
        try:
            yield controller
        except BaseException:
            controller._closed = True
            raise
        controller._leaving = True
        controller._finish_if_drained()
