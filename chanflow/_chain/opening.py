"""Making a chain."""

from collections.abc import Callable, Iterable
from typing import Any

from .._base.turns import TURN_CALLS
from .labelled import LabelledChain
from .latest import LatestChain
from .options import FIFO, ChainSettings, DropReason, Latest, Limit, Order
from .overflow import BLOCK, Overflow
from .receive import ReceiveChain
from .send import SendChain
from .state import Chain


# A class, as in trio, so that open_chain[int](8) works both at run time and for mypy.
class open_chain[T](tuple[SendChain[T], ReceiveChain[T]]):
    """Open a chain, and return its send end and its receive end.

    Args:
        capacity: How many items it buffers: an integer, 0 or more, or `math.inf`.
        overflow: What happens to a send that finds it full.
        name: Shown in errors and statistics.
        on_drop: Called as ``on_drop(item, reason)`` once for each dropped item. Its errors
            reach whoever caused the drop.
        yield_every: A task that never has to wait still yields to the scheduler after
            this many calls, or about 1 ms. With 1, every call is a full checkpoint.
        limits: Quotas inside the chain, each with its own policy.
        order: Which item leaves next.
        max_age: Seconds in the buffer after which an item is dropped as "expired".
        weigh: Makes the capacity count ``weigh(item)``. An item that is heavier than the
            whole capacity passes alone.
    """

    def __new__(  # type: ignore[misc]
        cls,
        capacity: float,
        overflow: Overflow = BLOCK,
        *,
        name: str | None = None,
        on_drop: Callable[[T, DropReason], object] | None = None,
        yield_every: int = TURN_CALLS,
        limits: Iterable[Limit] = (),
        order: Order = FIFO,
        max_age: float | None = None,
        weigh: Callable[[T], float] | None = None,
    ) -> tuple[SendChain[T], ReceiveChain[T]]:
        return open_ends(
            ChainSettings(
                capacity, overflow, name, on_drop, yield_every, limits, order, max_age, weigh
            )
        )


def build_labelled(options: ChainSettings) -> LabelledChain[Any]:
    return LatestChain(options) if type(options.order) is Latest else LabelledChain(options)


def build_chain(options: ChainSettings) -> Chain[Any]:
    return build_labelled(options) if options.needs_labels else Chain(options)


def open_ends(options: ChainSettings) -> tuple[SendChain[Any], ReceiveChain[Any]]:
    chain = build_chain(options)
    return SendChain(chain), ReceiveChain(chain)
