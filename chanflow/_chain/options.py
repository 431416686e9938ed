"""A chain's settings: quotas, orders, and the checked bundle that a chain is built from."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, Generic, Literal, TypedDict

import attrs

from .._base.checks import (
    check_callback,
    check_capacity,
    check_count,
    check_name,
    check_option_names,
    check_optional,
    check_period,
    check_sync_callable,
    check_type,
    field_check,
)
from .._base.turns import TURN_CALLS
from .._base.variance import T_contra
from .overflow import BLOCK, Block, Disconnect, Overflow, Redirect, check_overflow

DropReason = Literal["overflow", "expired", "replaced", "closed", "aborted"]


def _check_classes(option: str, value: Any) -> None:
    try:
        isinstance(None, value)
    except TypeError:
        raise TypeError(f"{option} must be a class or a tuple of classes, got {value!r}") from None


@attrs.frozen
class Limit:
    """A quota on buffered items inside a chain, with its own overflow policy.

    Attributes:
        count: How many of the items may be buffered at once.
        overflow: What happens to one more.
        only: Count only instances of this class, or of these classes.
        key: Keep one counter for each value of ``key(item)``.
    """

    count: int = attrs.field(validator=field_check(check_count))
    overflow: Overflow = attrs.field(validator=field_check(check_overflow))
    only: Any = attrs.field(default=None, validator=field_check(_check_classes, optional=True))
    key: Callable[[Any], Hashable] | None = attrs.field(
        default=None, validator=field_check(check_sync_callable, optional=True)
    )


@attrs.frozen
class Fifo:
    """Items leave in the order in which they came."""


@attrs.frozen
class Priority:
    """The item with the lowest ``key(item)`` leaves first; ties leave in arrival order."""

    key: Callable[[Any], Any] = attrs.field(validator=field_check(check_sync_callable))


@attrs.frozen
class RoundRobin:
    """The values of ``key(item)`` take turns, each with up to ``budget`` items a turn."""

    key: Callable[[Any], Hashable] = attrs.field(validator=field_check(check_sync_callable))
    budget: int = attrs.field(default=1, validator=field_check(check_count))


@attrs.frozen
class Latest:
    """An item replaces the buffered one with an equal ``key(item)``, in that one's place."""

    key: Callable[[Any], Hashable] = attrs.field(validator=field_check(check_sync_callable))


Order = Fifo | Priority | RoundRobin | Latest

FIFO = Fifo()


def _as_limits(limits: Iterable[Limit]) -> tuple[Limit, ...]:
    if limits == ():
        return ()
    check_type("limits", limits, Iterable, "a list of Limit", "write limits=[Limit(...)]")
    limits = tuple(limits)
    for limit in limits:
        check_type("each of limits", limit, Limit, "a Limit")
    return limits


class ChainOptions(TypedDict, Generic[T_contra], total=False):  # noqa: UP046
    """The keyword options of `open_chain`, as ``buffer`` and ``subscribe`` take them."""

    name: str | None
    on_drop: Callable[[T_contra, DropReason], object] | None
    yield_every: int
    limits: Iterable[Limit]
    order: Order
    max_age: float | None
    weigh: Callable[[T_contra], float] | None


@attrs.define
class ChainSettings:
    """The arguments of `open_chain`, checked."""

    capacity: float
    overflow: Overflow = BLOCK
    name: str | None = None
    on_drop: Callable[[Any, DropReason], object] | None = None
    yield_every: int = TURN_CALLS
    limits: tuple[Limit, ...] = attrs.field(default=(), converter=_as_limits)
    order: Order = FIFO
    max_age: float | None = None
    weigh: Callable[[Any], float] | None = None

    def __attrs_post_init__(self) -> None:
        check_capacity("capacity", self.capacity)
        # Chains are opened by the thousand, so defaults skip their checks.
        if self.overflow is not BLOCK:
            check_overflow("overflow", self.overflow)
        if self.yield_every is not TURN_CALLS:
            check_count("yield_every", self.yield_every, 1, "use 1 to yield on every call")
        if self.order is not FIFO:
            expected = "Fifo(), Priority(key), RoundRobin(key) or Latest(key)"
            check_type("order", self.order, Order, expected)
        if self.name is not None:
            check_name("name", self.name)
        if self.max_age is not None:
            check_period("max_age", self.max_age)
        if self.on_drop is not None or self.weigh is not None:
            check_optional(check_callback, on_drop=self.on_drop)
            check_optional(check_sync_callable, weigh=self.weigh)

    @classmethod
    def given_to(
        cls, method: str, capacity: float, overflow: Overflow, options: ChainOptions[Any]
    ) -> ChainSettings:
        check_option_names(method, options, ChainOptions.__annotations__.keys())
        return cls(capacity, overflow, **options)

    @property
    def is_strict(self) -> bool:
        """Whether it reorders, expires or sheds what waits in it, and so must do the waiting."""
        return (
            self.max_age is not None
            or type(self.order) is not Fifo
            or any(type(policy) is not Block for policy in self._policies)
        )

    @property
    def needs_labels(self) -> bool:
        return bool(self.limits or self.max_age or self.weigh) or type(self.order) is not Fifo

    @property
    def redirects(self) -> list[Redirect]:
        if self.overflow is BLOCK and not self.limits:
            return []
        return [policy for policy in self._policies if isinstance(policy, Redirect)]

    def check_keeps_receiver(self, user: str) -> None:
        if any(isinstance(policy, Disconnect) for policy in self._policies):
            raise ValueError(f"Disconnect is for subscribers, and {user} has none; use Reject()")

    @property
    def _policies(self) -> list[Overflow]:
        return [self.overflow, *(limit.overflow for limit in self.limits)]
