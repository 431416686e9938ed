"""What a send does when its item can't go in: wait for room, then react."""

import math
from typing import Any

import trio
from trio.lowlevel import cancel_shielded_checkpoint

from .._base.calling import call_interruptibly
from .._base.cancelling import is_cancelled
from .end import End
from .errors import ChainAborted, ChainFull
from .overflow import BLOCK, Abort, Disconnect, DropNewest, DropOldest, Overflow, Redirect, Reject
from .state import Chain
from .waiters import NO_ROTA, RestlessWaiter, Rota, Stall

# A task's steps can fall at either end of a pass, so it takes two yields to be sure
# that every other runnable task has had a step.
_PASSES_TO_STALL = 2


async def wait_for_room(
    end: End[Any], item: Any, label: Any, policy: Overflow, since: float | None = None
) -> Overflow | None:
    """Queue until ``item`` is taken and return None, or return the policy to react with.

    A policy's ``after`` counts from ``since``, or from now.
    """
    chain = end._chain
    if chain.stall_rota is NO_ROTA:
        chain.stall_rota, chain.expiry_rota = Rota(), Rota()
    waiter = RestlessWaiter(end, item, label, policy)
    chain.enqueue_sender(waiter)
    since = trio.current_time() if since is None else since
    evicting = False
    try:
        while waiter.outcome is None:
            react_at = since + waiter.policy.after
            if is_cancelled():
                await waiter.sleep(math.inf)
            elif trio.current_time() < react_at:
                chain.stall_rota.leave(waiter)
                await _sleep_or_expire(chain, waiter, react_at)
            elif not waiter.stalled:
                await _watch_for_stall(chain, waiter)
            else:
                waiter.stalled = False
                held = chain.gate is not None and not chain.gate.is_open
                policy = BLOCK if held else chain.obstacle(label) or waiter.policy
                if policy is waiter.policy:
                    evicting = isinstance(policy, DropOldest)
                    return policy
                waiter.policy = policy
        waiter.outcome.unwrap()
        return None
    finally:
        chain.stall_rota.leave(waiter)
        chain.expiry_rota.leave(waiter)
        if waiter in end._waiters:
            waiter.withdraw()
        # Lighter items may have been queued behind this one. But an eviction must find the
        # chain as it is now, and settles it afterwards.
        if waiter.outcome is None and not (chain.plain or evicting):
            chain.settle()


async def _sleep_or_expire(chain: Chain[Any], waiter: RestlessWaiter, until: float) -> None:
    if chain.options.max_age is None or not chain.expiry_rota.join(waiter):
        await waiter.sleep(until)
        return
    await waiter.sleep(min(until, chain.next_expiry))
    if waiter.outcome is None:
        chain.expire()


async def _watch_for_stall(chain: Chain[Any], waiter: RestlessWaiter) -> None:
    """Give receivers that are only waiting for their turn the chance to make room."""
    if not chain.stall_rota.join(waiter):
        await waiter.sleep(math.inf)
        return
    delivered, passes = chain.delivered, 0
    while passes < _PASSES_TO_STALL:
        await cancel_shielded_checkpoint()
        if waiter.outcome is not None or chain.delivered != delivered:
            return
        if chain.passes_owed:
            chain.passes_owed -= 1
        else:
            passes += 1
    chain.expire()
    chain.stall = Stall(delivered, chain.options.yield_every)
    for member in chain.stall_rota.members:
        member.stalled = True
        member.nudge()


def react(chain: Chain[Any], item: Any, label: Any, policy: Overflow) -> None:
    """Apply ``policy`` to an item that can't go in, without waiting."""
    if isinstance(policy, DropNewest):
        chain.drop([item], "overflow")
    elif isinstance(policy, DropOldest):
        chain.evict_for(item, label)
    elif isinstance(policy, Reject):
        chain.rejected += 1
        raise ChainFull(f"{chain} is full", item)
    elif isinstance(policy, Redirect):
        with _Redirecting(chain):
            policy.to.send_nowait(_transformed(item, policy))
    elif isinstance(policy, Abort):
        chain.rejected += 1
        try:
            chain.abort()
        finally:  # an error from on_drop becomes the context, and can't hide the abort
            raise ChainAborted(str(chain.refusal()), item)
    elif isinstance(policy, Disconnect):
        chain.disconnect()
        chain.drop([item], "overflow")
    else:
        raise trio.WouldBlock(f"{chain} is full")


async def react_patiently(chain: Chain[Any], item: Any, label: Any, policy: Overflow) -> None:
    """Like `react`, but a redirected item may wait for room in the other chain."""
    if isinstance(policy, Redirect):
        with _Redirecting(chain):
            await policy.to.send(_transformed(item, policy))
    else:
        react(chain, item, label, policy)


def _transformed(item: Any, policy: Redirect) -> Any:
    return item if policy.transform is None else call_interruptibly(policy.transform, item)


class _Redirecting:
    """Counts the item by how its send to the other chain ends."""

    def __init__(self, chain: Chain[Any]) -> None:
        self._chain = chain

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if error is None:
            self._chain.redirected += 1
        elif isinstance(error, ChainFull | ChainAborted):
            self._chain.rejected += 1
