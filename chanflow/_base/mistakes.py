"""Mistakes in a program that show only once it runs."""

from types import AsyncGeneratorType, CoroutineType, GeneratorType

_MARK = "_chanflow_program_error"


class ProgramError(Exception):
    """The program's fault and not an item's, so no retry or error handler applies."""


def mark_as_program_error(error: Exception) -> None:
    """For someone else's exception, which must keep its class."""
    vars(error)[_MARK] = True


def is_program_error(error: BaseException) -> bool:
    return isinstance(error, ProgramError) or _MARK in vars(error)


class SyncFunctionError(ProgramError, TypeError):
    def __init__(self, name: str) -> None:
        super().__init__(
            f"{name!r} is a sync function, so on trio's thread it can neither run in several "
            'workers nor time out; make it an async def, or pass run_in="thread" for '
            'blocking calls or run_in="process" for computation'
        )


class StrayGeneratorError(ProgramError, TypeError):
    pass


def check_ran(result: object) -> None:
    """Refuse a generator from a function whose result is never iterated."""
    if type(result) is GeneratorType or type(result) is AsyncGeneratorType:
        raise StrayGeneratorError(
            "the function returned a generator, whose body would never run; take out the yield"
        )


def check_not_awaitable(result: object) -> None:
    """For a function whose result is never awaited."""
    if type(result) is CoroutineType:
        result.close()
        raise TypeError("a function that must be sync returned a coroutine; await it in a map")
