"""A service's lifetime."""

from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterable

from .._base.checks import check_callable, check_optional, check_per_key
from .._base.contexts import async_context, open_bare_nursery
from .._base.refusals import RefusalTest
from .._chain.keyed import KeyedChain
from .._chain.labelled import LabelledChain
from .._chain.options import FIFO, ChainSettings, Limit, Order
from .._chain.overflow import Overflow, Reject
from .._control.auto import Auto, bounds_of, check_workers
from .._control.steering import check_can_grow
from .._workers.functions import kind_of, name_of
from .._workers.options import PATIENCE, CallOptions
from .performers import Ticket, turn_away
from .service import Reply, Request, Service


@async_context
async def open_service(
    handler: Callable[[Request], Awaitable[Reply]],
    workers: int | Auto = 4,
    capacity: float = 256,
    overflow: Overflow = Reject(),
    fallback: Callable[[Request], Awaitable[Reply] | Reply] | None = None,
    *,
    limits: Iterable[Limit] = (),
    order: Order = FIFO,
    max_age: float | None = None,
    key: Callable[[Request], Hashable] | None = None,
    per_key: int = 1,
    name: str | None = None,
    refusal: RefusalTest | None = None,
    patience: float = PATIENCE,
) -> AsyncIterator[Service[Request, Reply]]:
    """Open a `Service`. Leaving the block refuses new calls, and finishes accepted ones.

    If the block fails or is cancelled, running handlers are cancelled and waited for.

    Args:
        handler: An async function from a request to its reply.
        workers: How many handlers run at once: a number, or `Auto`.
        capacity: How many requests may wait.
        overflow: What happens to one more. In place of `Redirect`, use ``fallback``.
        fallback: Answers the requests that are turned away. Another service's ``call``
            makes a ladder.
        limits: Quotas on waiting requests.
        order: Which waiting request starts next.
        max_age: Seconds after which a waiting request is turned away.
        key: At most ``per_key`` requests with equal keys run at once. Others go past the rest.
        per_key: See ``key``.
        name: For errors and statistics; by default, the handler's name.
        refusal: As in `StageOptions`.
        patience: As in `StageOptions`.
    """
    check_callable("handler", handler)
    check_optional(check_callable, fallback=fallback)
    check_workers(workers)
    check_per_key(key, per_key)
    calling = CallOptions(refusal=refusal, patience=patience)
    calling.check(handler)
    calling.check_can_pause(is_auto=isinstance(workers, Auto))
    name = name or name_of(handler)
    if kind_of(handler) == "sync":
        raise TypeError(
            f"a service's handler must be async, and {name_of(handler)!r} is not; make it an "
            "async def, which can await trio.to_thread.run_sync for blocking work"
        )
    options = ChainSettings(capacity, overflow, name, limits=limits, order=order, max_age=max_age)
    if options.redirects:
        raise ValueError("a redirected request would get no reply; pass fallback=other.call")
    if isinstance(workers, Auto):
        check_can_grow(workers.policy, None, capacity)
    options.on_drop = turn_away
    chain: LabelledChain[Ticket] = (
        LabelledChain(options) if key is None else KeyedChain(options, key, per_key)
    )

    async with open_bare_nursery() as nursery:
        service = Service(
            name, handler, fallback, chain, nursery, calling, isinstance(workers, Auto)
        )
        pool = service._pool
        pool.resize(bounds_of(workers)[0])
        nursery.start_soon(service._supervise, name=f"chanflow service {name}")
        service._steering.steer(pool, workers, pool.load)
        try:
            yield service
        finally:
            service._stop_accepting()
    if chain.aborted:
        raise chain.refusal()
