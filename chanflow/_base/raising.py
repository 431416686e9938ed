"""Handling users' exceptions, which may be frozen, falsy or unprintable."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NoReturn

import trio

from .turns import is_cancelled


def add_note(error: BaseException, note: str) -> None:
    """`BaseException.add_note` sets an attribute, which a frozen dataclass refuses."""
    with suppress(AttributeError):  # its class has given __notes__ another meaning
        vars(error).setdefault("__notes__", []).append(note)


def set_context(error: BaseException, context: BaseException | None) -> None:
    object.__setattr__(error, "__context__", context)


def describe(error: BaseException) -> str:
    try:
        return repr(error)
    except Exception:
        return type(error).__name__


def leaves(error: BaseException) -> Iterator[BaseException]:
    """The exceptions in a group at any depth, or else ``error`` itself."""
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from leaves(member)
    else:
        yield error


def is_cancellation(error: BaseException) -> bool:
    return all(isinstance(leaf, trio.Cancelled) for leaf in leaves(error))


def raise_as_is(error: BaseException) -> NoReturn:
    """Raise ``error`` without making the exception being handled its context."""
    context = error.__context__
    try:
        raise error
    finally:
        set_context(error, context)


def raise_first(errors: Sequence[BaseException]) -> NoReturn:
    first, *others = errors
    if others:
        add_note(first, f"{len(others)} more followed, starting with {describe(others[0])}")
    raise_as_is(first)


def is_from_cleanup(error: BaseException) -> bool:
    """Whether user code raised ``error`` while it was unwinding from a cancellation."""
    return is_cancelled() and _follows_cancellation(error, set())


def _follows_cancellation(error: BaseException | None, seen: set[int]) -> bool:
    if error is None or id(error) in seen:
        return False
    seen.add(id(error))
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    return isinstance(error, trio.Cancelled) or any(
        _follows_cancellation(other, seen) for other in (error.__context__, *members)
    )
