"""``expand``: like ``map``, but its calls add to its own input."""

from collections.abc import Callable, Hashable

from .base import Operator


class Expand(Operator):
    verb = "expand"

    def __init__(self, unique: Callable[..., Hashable] | None, max_pending: int) -> None:
        self.unique = unique
        self.max_pending = max_pending
