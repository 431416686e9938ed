"""What the sources that read other flows share."""

from abc import ABC
from typing import Any

from .base import Reader, Reading


class JoinReader(Reader, ABC):
    can_leave = False
    can_time_out = True

    def __init__(self, reading: Reading) -> None:
        self.inputs = reading.inputs
        self._bare_inputs = reading.bare_inputs
        chains = (chain for rx in self.inputs for chain in rx._strict_chains())
        self.strict_chains = tuple(dict.fromkeys(chains))
        self.at_once = 1 if self.strict_chains else 2 * reading.capacity  # all of a wide link

    def alike(self, index: int, items: list[Any]) -> list[Any]:
        """Put an untracked input's items in envelopes, if the others' are."""
        return [(item, None) for item in items] if index in self._bare_inputs else items
