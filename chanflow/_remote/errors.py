"""Carrying an exception to another process with its class.

pickle rebuilds one as ``cls(*args)``, which fails, or garbles the message, for most classes
that have an ``__init__`` of their own. Those are rebuilt here without calling it.
"""

import pickle
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from .._base.raising import add_note, describe

Dumps = Callable[[object], bytes]


class RemoteTraceback(Exception):
    """The cause of an exception from another process. Its text is the traceback there."""


class PackedError(NamedTuple):
    pickled: bytes
    trace: str

    @classmethod
    def of(cls, error: BaseException, dumps: Dumps = pickle.dumps) -> "PackedError":
        return cls(dumps(_portable(error, dumps)), "".join(traceback.format_exception(error)))

    def unpack(self) -> BaseException:
        error: BaseException
        try:
            error = pickle.loads(self.pickled)
        except Exception as cause:
            error = pickle.UnpicklingError(f"an exception can't be unpickled: {cause}")
        object.__setattr__(error, "__cause__", RemoteTraceback("\n" + self.trace))
        return error


class _Recipe:
    """Unpickles as an exception."""

    def __init__(self, *parts: object) -> None:
        self._parts = parts

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, self._parts


def _portable(error: BaseException, dumps: Dumps) -> object:
    """Return ``error`` if it survives pickling, or else as much of it as does."""
    kind: Any = type(error)
    builtin = _builtin_base(kind)
    if not isinstance(error, BaseExceptionGroup):
        with suppress(Exception):
            copy = pickle.loads(dumps(error))
            knows_how = kind.__reduce__ is not builtin.__reduce__
            if type(copy) is kind and (knows_how or str(copy) == str(error)):
                return error
    notes = []

    def kept(name: str, value: Any) -> object:
        if _survives(value, dumps):
            return value
        notes.append(f"{name} couldn't be pickled, so its repr stands for it")
        return describe(value)

    _, given, *state = builtin.__reduce__(error)
    if isinstance(error, BaseExceptionGroup):
        args = (error.message, [_portable(each, dumps) for each in error.exceptions])
    else:
        args = tuple(kept("an argument", each) for each in given)  # type: ignore[assignment]
    own: Any = object.__getstate__(error)
    slots = own[1] if isinstance(own, tuple) else {}
    fields = {name: kept(name, value) for name, value in dict(*state, **slots).items()}
    for cls in kind.__mro__:
        recipe = _Recipe(cls, args, fields, notes)
        if issubclass(cls, BaseException) and _survives(recipe, dumps):
            return recipe
        if cls is kind:
            notes.append(f"it was a {kind.__qualname__}, a class that couldn't be pickled")
    raise AssertionError("BaseException takes any arguments")


def _rebuild(cls: Any, args: tuple[Any, ...], fields: dict[str, Any], notes: list[str]) -> Any:
    builtin = _builtin_base(cls)
    error = builtin.__new__(cls, *args)
    builtin.__init__(error, *args)
    for name, value in fields.items():
        object.__setattr__(error, name, value)
    for note in notes:
        add_note(error, note)
    return error


def _builtin_base(cls: type) -> Any:
    bases = (base for base in cls.__mro__ if issubclass(base, BaseException))
    builtins = [base for base in bases if base.__module__ == "builtins"]
    return max(builtins, key=lambda base: base.__basicsize__)  # the one that lays it out


def _survives(value: object, dumps: Dumps) -> bool:
    try:
        pickle.loads(dumps(value))
    except Exception:
        return False
    return True
