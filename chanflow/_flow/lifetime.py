"""Opening a run, taking it down, and choosing the one exception that leaves its block."""

import signal
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager
from typing import Any

import trio

from .._base.raising import raise_as_is, raise_first
from .._control.controller import Controller
from .failures import Failures, leaves
from .plan import Plan
from .run import Run
from .segments.base import Segment, Shared
from .wiring import Wiring


class _Tasks:
    """The run is over once the consumer has left and every segment has ended."""

    def __init__(self, shared: Shared, segments: list[Segment], nursery: trio.Nursery) -> None:
        self._grace = shared.grace
        self._nursery = nursery
        self._unfinished = len(segments) + 1
        self.last_segment_done = trio.Event()
        for segment in segments:
            last = segment is segments[-1]
            nursery.start_soon(self._run, segment, last, name=f"chanflow stage {segment.name}")
        nursery.start_soon(self._watch_for_cancellation, name="chanflow run")

    async def _run(self, segment: Segment, last: bool) -> None:
        await segment.run()
        if last:
            self.last_segment_done.set()
        self.one_done()

    def one_done(self) -> None:
        self._unfinished -= 1
        if not self._unfinished:
            self._nursery.cancel_scope.cancel()

    async def _watch_for_cancellation(self) -> None:
        try:
            await trio.sleep_forever()
        finally:
            self._grace.withdraw()


async def _drain_on_signal(signals: AsyncIterator[int], run: Run[Any]) -> None:
    await anext(signals)
    run.stop()
    await anext(signals)
    raise KeyboardInterrupt


@asynccontextmanager
async def open_run(
    plan: Plan, drain_on: Sequence[signal.Signals | int] = (), *, to_the_end: bool = False
) -> AsyncIterator[Run[Any]]:
    """With ``to_the_end``, results pile up in the run until the work is done."""
    for source in plan.sources():
        source.claim()
    run: Run[Any] | None = None
    from_body = from_tasks = None
    try:
        with ExitStack() as stack:
            signals = (
                stack.enter_context(trio.open_signal_receiver(*drain_on)) if drain_on else None
            )
            async with trio.open_nursery() as nursery:
                wiring = Wiring(shared := Shared(Controller(nursery)))
                run = Run(wiring, wiring.wire(plan, unread=to_the_end))
                tasks = _Tasks(shared, wiring.segments, nursery)
                if signals is not None:
                    nursery.start_soon(_drain_on_signal, signals, run, name="chanflow signals")
                try:
                    if to_the_end:
                        await tasks.last_segment_done.wait()
                    yield run
                except trio.Cancelled:
                    raise
                except BaseException as error:  # kept from the nursery, which would rush clean-up
                    from_body = error
                finally:
                    _close(run, shared.failures)
                    tasks.one_done()
    except BaseException as error:
        from_tasks = error
    _conclude(run, from_body, from_tasks)


def _close(run: Run[Any], failures: Failures) -> None:
    try:
        run.close()
    except Exception as error:  # from a buffer's on_drop
        failures.cleanup_errors.append(error)


def _conclude(
    run: Run[Any] | None, from_body: BaseException | None, from_tasks: BaseException | None
) -> None:
    escaped = [] if from_tasks is None else list(leaves(from_tasks))
    errors = [error for error in escaped if not isinstance(error, trio.Cancelled)]
    if run is not None:
        run._ended = run._last.now()
        run._shared.failures.add_notes()
        errors += run._shared.failures.unraised_cleanup_errors()
        if any(isinstance(error, Exception) for error in errors):
            run._outcome = "failed"
    if isinstance(from_body, KeyboardInterrupt | SystemExit):
        errors.insert(0, from_body)
    errors.sort(key=lambda error: isinstance(error, Exception))  # Ctrl-C goes first
    if errors:
        if from_body is not None and from_body is not errors[0]:
            errors[0].__context__ = from_body  # as if raised in a ``finally``
        raise_first(errors)
    if from_body is not None:
        raise_as_is(from_body)
    if escaped:
        raise_as_is(escaped[0])
