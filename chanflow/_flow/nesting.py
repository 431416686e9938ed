"""Running a flow that ``flat_map``'s function has returned."""

from contextlib import suppress
from typing import Any

import trio
from outcome import Outcome, Value, acapture
from trio.lowlevel import enable_ki_protection

from .._base.contexts import open_bare_nursery
from .._base.kinds import Consumer
from .._base.mistakes import mark_as_program_error
from .._base.supervisor import Supervisor
from .plan import Plan
from .run import Run, open_run


@enable_ki_protection
async def feed(plan: Plan, consume: Consumer, outer: Supervisor) -> None:
    """It has a task of its own, so that the outer run's cancellation spares its clean-up."""

    @enable_ki_protection
    async def host() -> None:
        with trio.CancelScope() as scope:
            outer.shield(scope)
            try:
                async with open_run(plan, ()) as run:
                    runs.append(run)
                    opened.set()
                    await finished.wait()
            finally:
                outer.unshield(scope)

    async def consume_all() -> None:
        await opened.wait()
        (run,) = runs
        with suppress(StopAsyncIteration):
            while True:
                await consume(map(anext, runs), True)
                if not run._strict_chains():
                    at_hand: list[Any] = []
                    run._chain.take_more(at_hand, run._yield_every)
                    await consume(iter(at_hand), False)

    if plan.is_tracked:
        error = ValueError(
            "flat_map can't tell when it has finished with the items of a flow that has ack or "
            "resume; put those on the outer source, or join the flows with concat() or merge()"
        )
        mark_as_program_error(error)
        raise error
    runs, opened, finished = list[Run[Any]](), trio.Event(), trio.Event()
    ending: Outcome[None] = Value(None)
    try:
        async with open_bare_nursery() as nursery:
            # Not `nursery.start`, which waits for ever for a shielded task if it is cancelled.
            nursery.start_soon(host, name="chanflow inner run")
            ending = await acapture(consume_all)  # or the nursery would rush the clean-up
            finished.set()
    except trio.Cancelled:
        ending.unwrap()
        raise
    ending.unwrap()
