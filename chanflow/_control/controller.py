"""The controller: pools and pacing for the user's own chains."""

from collections.abc import AsyncGenerator, Callable
from functools import partial
from typing import Any

import trio

from .._base.cancelling import is_cancellation
from .._base.checks import (
    check_callback,
    check_count,
    check_name,
    check_no_yield,
    check_optional,
    check_period,
    check_type,
)
from .._base.contexts import async_context
from .._base.mistakes import SyncFunctionError
from .._base.refusals import RefusalTest
from .._base.supervisor import Supervisor
from .._chain.receive import ReceiveChain
from .._chain.send import SendChain
from .._chain.state import Chain
from .._workers.functions import kind_of, name_of
from .._workers.options import PATIENCE, CallOptions
from .._workers.resources import Resource
from .auto import Auto, bounds_of, check_workers
from .consumers import ChainPool, WorkerPool
from .decisions import Decision, DecisionLog
from .gate import check_pacing
from .policies.pacing import Watermarks
from .policies.protocols import PacingPolicy
from .scaling import Load
from .steering import INTERVAL, Steering, check_can_grow


class _Block(Supervisor):
    """A failure in any pool, or in the body, ends them all."""

    def __init__(self) -> None:
        super().__init__()
        self.body = trio.CancelScope()
        self.pools: set[ChainPool] = set()

    @property
    def has_ended(self) -> bool:
        return self.body.cancel_called or self.nursery.cancel_scope.cancel_called

    def fail(self, error: BaseException) -> None:
        super().fail(error)
        self._abort(error)

    def on_leaving(self, error: BaseException | None) -> None:
        if error is not None:
            self._abort(None if is_cancellation(error) else error)

    def on_helper_failed(self, error: BaseException) -> None:
        (self.fail if isinstance(error, Exception) else self._abort)(error)

    def on_cancelled(self) -> None:
        self._abort(None)

    def _abort(self, error: BaseException | None) -> None:
        self.body.cancel()
        while self.pools:
            self.pools.pop().abort(error)


class Controller:
    """Sizes worker pools and paces producers. Made by `open_controller`."""

    def __init__(self, block: _Block, interval: float) -> None:
        self._block = block
        self._steering = Steering(block.start_helper, interval)
        self._scaled: dict[Chain[Any], object] = {}  # the scaling policy on each chain

    @property
    def decisions(self) -> tuple[Decision, ...]:
        """The latest 100 decisions on each of the latest 1,000 pools and chains, oldest first."""
        return self._steering.decisions

    def scale[T](
        self,
        rx: ReceiveChain[T],
        handler: Callable[..., object],
        workers: int | Auto = Auto(),
        batch: int | None = None,
        *,
        name: str | None = None,
        resource: Resource[Any] | None = None,
        refusal: RefusalTest | None = None,
        patience: float = PATIENCE,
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
            refusal: As in `StageOptions`.
            patience: As in `StageOptions`.
        """
        self._check_open()
        check_type("rx", rx, ReceiveChain, "a ReceiveChain", "make one with open_chain()")
        rx._check_open()
        check_no_yield("handler", handler)
        check_workers(workers)
        check_optional(check_count, batch=batch)
        check_optional(check_name, name=name)
        options = CallOptions(resource=resource, refusal=refusal, patience=patience)
        options.check(handler)
        options.check_can_pause(is_auto=isinstance(workers, Auto))
        name = name or name_of(handler)
        minimum, maximum = bounds_of(workers)
        if maximum > 1 and kind_of(handler) == "sync":
            raise SyncFunctionError(name)
        chain = rx._chain
        if isinstance(workers, Auto):
            check_can_grow(workers.policy, getattr(chain.gate, "policy", None), chain.capacity)
            self._scaled[chain] = workers.policy
        pool = ChainPool(name, rx, handler, options, self._block, batch, workers)
        pool.resize(minimum)
        log = self._steering.new_log(name)
        self._block.pools.add(pool)
        run_pool = partial(self._run_pool, pool, chain, workers, log)
        self._block.start(run_pool, f"chanflow pool {name}")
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
        check_optional(check_callback, on_pause=on_pause, on_resume=on_resume)
        chain = tx._chain
        check_pacing(chain, chain.capacity, policy)
        check_can_grow(self._scaled.get(chain), policy, chain.capacity)
        if chain.gate is not None:
            raise ValueError(f"{chain} is already paced, and can have only one policy")
        self._steering.pace(chain, policy, on_pause, on_resume)

    def _check_open(self) -> None:
        if self._block.has_ended:
            raise trio.ClosedResourceError("the controller's block has ended")

    async def _run_pool(
        self, pool: ChainPool, chain: Chain[Any], workers: int | Auto, log: DecisionLog
    ) -> None:
        scaling = self._steering.steer(pool, workers, lambda: Load.of(chain), log)
        try:
            await pool.run()
        finally:
            scaling.cancel()
            self._block.pools.discard(pool)
            self._scaled.pop(chain, None)


@async_context
async def open_controller(interval: float = INTERVAL) -> AsyncGenerator[Controller]:
    """Open a `Controller`. The block ends once all of its pools have drained their chains.

    Args:
        interval: Seconds between samples of each pool.
    """
    check_period("interval", interval)
    async with _Block() as block:
        with block.body:
            yield Controller(block, interval)
