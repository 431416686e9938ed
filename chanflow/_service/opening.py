"""A service's lifetime."""

import math
from collections.abc import AsyncGenerator, Awaitable, Callable, Hashable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, overload

from .._base.checks import (
    check_callable,
    check_callback,
    check_count,
    check_number,
    check_optional,
    check_per_key,
)
from .._base.contexts import async_context, open_bare_nursery
from .._base.refusals import RefusalTest
from .._chain.keyed import KeyedChain
from .._chain.opening import build_labelled
from .._chain.options import FIFO, ChainSettings, Latest, Limit, Order
from .._chain.overflow import Overflow, Reject
from .._chain.removable import RemovableChain
from .._control.auto import Auto, bounds_of, check_workers
from .._control.steering import check_can_grow
from .._workers.functions import kind_of, name_of
from .._workers.options import PATIENCE, CallOptions
from .batching import Batchers
from .block import Block
from .performers import Performers
from .service import Queue, Service
from .tickets import turn_away


@overload
def open_service[Request, Reply](
    handler: Callable[[Request], Awaitable[Reply]],
    workers: int | Auto = ...,
    capacity: float = ...,
    overflow: Overflow = ...,
    fallback: Callable[[Request], Awaitable[Reply] | Reply] | None = ...,
    *,
    batch: None = None,
    coalesce: Callable[[Request], Hashable] | None = ...,
    limits: Iterable[Limit] = ...,
    order: Order = ...,
    max_age: float | None = ...,
    key: Callable[[Request], Hashable] | None = ...,
    per_key: int = ...,
    name: str | None = ...,
    refusal: RefusalTest | None = ...,
    patience: float = ...,
) -> AbstractAsyncContextManager[Service[Request, Reply], None]: ...
@overload
def open_service[Request, Reply](
    handler: Callable[[list[Request]], Awaitable[Sequence[Reply | Exception]]],
    workers: int | Auto = ...,
    capacity: float = ...,
    overflow: Overflow = ...,
    fallback: Callable[[Request], Awaitable[Reply] | Reply] | None = ...,
    *,
    batch: int,
    within: float = ...,
    coalesce: Callable[[Request], Hashable] | None = ...,
    limits: Iterable[Limit] = ...,
    order: Order = ...,
    max_age: float | None = ...,
    key: Callable[[Request], Hashable] | None = ...,
    per_key: int = ...,
    name: str | None = ...,
    refusal: RefusalTest | None = ...,
    patience: float = ...,
) -> AbstractAsyncContextManager[Service[Request, Reply], None]: ...
@async_context
async def open_service(
    handler: Callable[[Any], Awaitable[Any]],
    workers: int | Auto = 4,
    capacity: float = 256,
    overflow: Overflow = Reject(),
    fallback: Callable[[Any], Any] | None = None,
    *,
    batch: int | None = None,
    within: float = 0,
    coalesce: Callable[[Any], Hashable] | None = None,
    limits: Iterable[Limit] = (),
    order: Order = FIFO,
    max_age: float | None = None,
    key: Callable[[Any], Hashable] | None = None,
    per_key: int = 1,
    name: str | None = None,
    refusal: RefusalTest | None = None,
    patience: float = PATIENCE,
) -> AsyncGenerator[Service[Any, Any]]:
    """Open a `Service`. Leaving the block refuses new calls, and finishes accepted ones.

    If the block fails or is cancelled, running handlers are cancelled and waited for.

    Args:
        handler: An async function from a request to its reply.
        workers: How many handlers run at once: a number, or `Auto`.
        capacity: How many requests may wait.
        overflow: What happens to one more. In place of `Redirect`, use ``fallback``.
        fallback: Answers the requests that are turned away. Another service's ``call``
            makes a ladder.
        batch: The handler gets a list of up to this many requests, and returns a list of replies.
            An exception in that list is raised to just its caller.
        within: Seconds for which a request may wait for others to fill its list.
        coalesce: Requests with equal ``coalesce(request)``, waiting or running, share one call.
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
    check_optional(check_count, batch=batch)
    check_optional(check_callback, coalesce=coalesce)
    check_number(
        "within", within, "a finite number of seconds, 0 or more", lambda n: 0 <= n < math.inf
    )
    if within and batch is None:
        raise ValueError("within is the time for a list of requests to fill, so it needs batch=")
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
    options.check_keeps_receiver("a service")
    if key is not None and isinstance(order, Latest):
        raise ValueError("a service can have key= or the order Latest, and not both")
    if isinstance(workers, Auto):
        check_can_grow(workers.policy, None, capacity)
    options.on_drop = turn_away
    chain = _queue(options, key, per_key)

    async with open_bare_nursery() as nursery:
        block, is_auto = Block(name, nursery, chain), isinstance(workers, Auto)
        if batch is None:
            pool = Performers(name, chain, calling, is_auto)
        else:
            pool = Batchers(name, chain, calling, is_auto, handler, block, batch, within)
        service = Service[Any, Any](handler, fallback, coalesce, chain, pool, block)
        pool.resize(bounds_of(workers)[0])
        nursery.start_soon(service._supervise, name=f"chanflow service {name}")
        service._steering.steer(pool, workers, pool.load)
        try:
            yield service
        finally:
            service._stop_accepting()
    if chain.aborted:
        raise chain.refusal()


def _queue(options: ChainSettings, key: Callable[[Any], Hashable] | None, per_key: int) -> Queue:
    if key is not None:
        return KeyedChain(options, key, per_key)
    return build_labelled(options) if options.needs_labels else RemovableChain(options)
