"""What a policy sees, and what it answers."""

from collections.abc import Callable
from typing import Protocol, runtime_checkable

import attrs


@attrs.frozen
class ScalingSample:
    """One controller interval in the life of a pool. Times are in seconds.

    Attributes:
        now: The time on trio's clock.
        elapsed: The length of the interval.
        workers: The pool's size.
        busy: Workers that are in a call now.
        idle_times: For each idle worker, how long it has been idle.
        fill: The input chain's fill now.
        backlog: Items that it holds now.
        senders_waiting: Senders that wait for room now, or are held by pacing.
        arrived: Sends that took effect in the interval, including those that were refused.
        refused: Items that the chain dropped, rejected or redirected in the interval.
        sends_held: Sends that began to wait in the interval.
        completed: Items whose call succeeded in the interval.
        call_time: The whole time of those calls.
        call_time_squared: The sum of their squared times.
        busy_time: Time in calls during the interval, summed over the workers.
        resting_time: Likewise, for time spent waiting for a retry, a rate or a pause.
        blocked_time: For how much of the interval the pool's output was full.
        emitted: Items that left the pool's stage in the interval. 0 if it has no output.
        failed: Attempts that failed in the interval.
        refusals: Those of them that the back end refused.
        timeouts: Those of them that timed out.
        failed_time: The whole time of the attempts that failed.
        backing_off: Workers that are waiting to try an item again now.
        troubled: Whether the pool is paused, or narrowed by a burst of failures.
    """

    now: float
    elapsed: float
    workers: int
    busy: int = 0
    idle_times: tuple[float, ...] = ()
    fill: float = 0.0
    backlog: int = 0
    senders_waiting: int = 0
    arrived: int = 0
    refused: int = 0
    sends_held: int = 0
    completed: int = 0
    call_time: float = 0.0
    call_time_squared: float = 0.0
    busy_time: float = 0.0
    resting_time: float = 0.0
    blocked_time: float = 0.0
    emitted: int = 0
    failed: int = 0
    refusals: int = 0
    timeouts: int = 0
    failed_time: float = 0.0
    backing_off: int = 0
    troubled: bool = False


@attrs.frozen
class Resize:
    """A scaling policy's decision. The controller keeps it within the pool's bounds.

    Attributes:
        workers: The new size.
        reason: Why, in a few words, for the list of decisions.
    """

    workers: int = attrs.field(validator=attrs.validators.instance_of(int))
    reason: str


@runtime_checkable
class ScalingPolicy(Protocol):
    """Decides a pool's size."""

    def scaler(self, minimum: int, maximum: int) -> Callable[[ScalingSample], Resize | None]:
        """Return a function with fresh state, to be called once in each interval."""


@attrs.frozen
class PacingSample:
    """A paced chain, at one moment.

    Attributes:
        now: The time on trio's clock.
        fill: From 0 to 1.
        capacity: The chain's capacity.
        sent: Items that it has accepted since pacing began.
        taken: Items that it has delivered since then.
    """

    now: float
    fill: float
    capacity: float
    sent: int
    taken: int


@runtime_checkable
class PacingPolicy(Protocol):
    """Decides when a chain's senders may send."""

    def pacer(self) -> Callable[[PacingSample], float]:
        """Return a function with fresh state, which says for how many seconds to hold senders.

        It is called whenever an item comes or goes, and when a hold runs out. Each answer
        replaces the last: 0 lets senders go, and `math.inf` holds them until the next call.
        """
