"""Handling users' exceptions, which may be frozen, falsy or unprintable."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NoReturn

_MOST_CAUSES = 32


def add_note(error: BaseException, note: str) -> None:
    """`BaseException.add_note` sets an attribute, which a frozen dataclass refuses."""
    with suppress(AttributeError):  # its class has given __notes__ another meaning
        vars(error).setdefault("__notes__", []).append(note)


def set_context(error: BaseException, context: BaseException | None) -> None:
    object.__setattr__(error, "__context__", context)


def describe(error: object) -> str:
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


def unwrapped(error: Exception) -> Exception:
    """A nursery wraps even a lone exception in a group."""
    while isinstance(error, ExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error


def is_refused_connection(error: BaseException) -> bool:
    """Clients wrap it several times: as a cause, as an argument, or in a group."""
    causes = [error]
    for cause in causes:
        if isinstance(cause, ConnectionRefusedError):
            return True
        members = cause.exceptions if isinstance(cause, BaseExceptionGroup) else ()
        if len(causes) < _MOST_CAUSES:
            inner = (cause.__cause__, *cause.args, *members)
            causes += (each for each in inner if isinstance(each, BaseException))
    return False


def raise_as_is(error: BaseException) -> NoReturn:
    """Raise ``error`` without making the exception being handled its context."""
    context = error.__context__
    try:
        raise error
    finally:
        set_context(error, context)
        del error  # its traceback holds this frame


def raise_first(errors: Sequence[BaseException]) -> NoReturn:
    first, *others = errors
    if others:
        add_note(first, f"{len(others)} more followed, starting with {describe(others[0])}")
    raise_as_is(first)


def is_passing_on(raised: BaseException, error: BaseException) -> bool:
    """Whether a context manager that was given ``error`` meant ``raised`` to be that error."""
    try:  # contextlib assigns its traceback, which a frozen one refuses
        error.__traceback__ = error.__traceback__
    except Exception as refusal:
        return raised is error or (type(raised) is type(refusal) and raised.__context__ is error)
    return raised is error
