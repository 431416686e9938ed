"""What a chain with options works out about an item before it touches any state."""

from collections.abc import Hashable
from typing import Any


class Label:
    """Hashed by identity, so it can leave the middle of an OrderedDict in one step."""

    __slots__ = ("entered", "expires", "item", "key", "lane", "quotas", "weight")

    item: Any
    weight: float
    key: Any  # the order's
    lane: Hashable  # in a `KeyedChain`
    quotas: tuple[tuple[Any, Hashable], ...]  # each a `Ledger`, and the key in it
    entered: float  # set when it is buffered, if arrivals are timed
    expires: float  # set when it is buffered
