"""The answer of a poll that found no item. ``None`` is a valid item, and raising is slow."""

from typing import Any

NOTHING: Any = sentinel("NOTHING")


def do_nothing(*args: object) -> None:
    pass
