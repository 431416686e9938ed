"""When a task that never has to wait must let the others run.

One `Turn` serves a whole trio run, so a loop can't escape it by opening new chains.
It restarts only when the running task leaves or comes back from the scheduler. A task
that wakes from some other wait inherits what is left, and at worst yields early.
"""

import math
import sys
from collections.abc import Callable
from time import perf_counter

import trio
from trio.lowlevel import cancel_shielded_checkpoint

TURN_SECONDS = 0.001
TURN_CALLS = 64


class Turn:
    __slots__ = ("calls", "deadline", "now")

    def __init__(self, now: Callable[[], float]) -> None:
        self.now = now
        self.calls = 0
        self.deadline = -math.inf
        self.restart()

    def restart(self) -> None:
        self.calls = 0
        self.deadline = self.now() + TURN_SECONDS

    def end(self) -> None:
        self.deadline = -math.inf

    def spend(self, most_calls: int = TURN_CALLS) -> bool:
        """Count one call, and say whether the turn is over."""
        self.calls += 1
        return self.calls >= most_calls or self.now() > self.deadline

    async def pause(self) -> None:
        """Yield to the scheduler. Never cancelled, so it is safe after a commit."""
        self.restart()
        await cancel_shielded_checkpoint()
        self.restart()


class _NeverStarted(Turn):
    __slots__ = ()

    def restart(self) -> None:
        pass


# Always over. Ends can be made outside trio, so each holds this until its first call.
NO_TURN = _NeverStarted(perf_counter)

_run_turn = trio.lowlevel.RunVar[Turn]("chanflow turn")


def on_virtual_time() -> bool:
    testing = sys.modules.get("trio.testing")  # importing it would import pytest too
    return testing is not None and isinstance(trio.lowlevel.current_clock(), testing.MockClock)


def require_trio() -> None:
    """Under another event loop, trio's own errors don't say what is wrong."""
    try:
        trio.lowlevel.current_clock()
    except RuntimeError:
        raise RuntimeError(
            "chanflow needs trio, and trio is not running in this thread; start the program "
            "with trio.run(), as asyncio can't run it"
        ) from None


def current_turn() -> Turn:
    try:
        return _run_turn.get()
    except RuntimeError:
        require_trio()
        raise
    except LookupError:
        # perf_counter is far cheaper than trio's clock, but must not steer virtual time.
        clock = trio.lowlevel.current_clock()
        turn = Turn(clock.current_time if on_virtual_time() else perf_counter)
        _run_turn.set(turn)
        return turn
