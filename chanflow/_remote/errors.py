"""Carrying an exception to another process with its class.

pickle rebuilds one as ``cls(*args)``, which fails, or garbles the message, for most classes
that have an ``__init__`` of their own, and loses slots. Here it is rebuilt without that call.
"""

import pickle
import traceback
from collections.abc import Callable
from contextlib import suppress
from types import MemberDescriptorType
from typing import Any, NamedTuple

from .._base.raising import add_note, describe, is_refused_connection

type Dumps = Callable[[object], bytes]

_SLOTS_LEFT_OUT = {
    (AttributeError, "obj"),  # which may be anything at all
    (BaseExceptionGroup, "exceptions"),
    (BaseExceptionGroup, "message"),
}


class RemoteTraceback(Exception):
    """The cause of an exception from another process. Its text is the traceback there."""


class _RemoteRefusal(RemoteTraceback, ConnectionRefusedError):
    pass


class PackedError(NamedTuple):
    pickled: bytes
    trace: str
    was_refused: bool  # by a connection, which only its causes show

    @classmethod
    def of(cls, error: BaseException, dumps: Dumps = pickle.dumps) -> PackedError:
        return cls(dumps(_portable(error, dumps)), _trace_of(error), is_refused_connection(error))

    def unpack(self) -> BaseException:
        error: BaseException
        try:
            error = pickle.loads(self.pickled)
        except Exception as cause:
            error = pickle.UnpicklingError(f"an exception can't be unpickled: {cause}")
        kind = _RemoteRefusal if self.was_refused else RemoteTraceback
        object.__setattr__(error, "__cause__", kind("\n" + self.trace))
        return error


def _trace_of(error: BaseException) -> str:
    try:
        return "".join(traceback.format_exception(error))
    except Exception:
        return "".join(traceback.format_tb(error.__traceback__))


class _Recipe:
    """Unpickles as an exception."""

    def __init__(self, *parts: object) -> None:
        self._parts = parts

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, self._parts


def _portable(error: BaseException, dumps: Dumps) -> object:
    """Return something that unpickles as ``error``, or else as much of it as can be."""
    kind: Any = type(error)
    builtin = _builtin_base(kind)
    if kind.__reduce__ is not builtin.__reduce__ and _survives(error, dumps):
        return error
    notes = []

    def kept(name: str, value: object) -> object:
        if _survives(value, dumps):
            return value
        notes.append(f"{name} couldn't be pickled, so its repr stands for it")
        return describe(value)

    args: tuple[object, ...]
    if isinstance(error, BaseExceptionGroup):
        args = (error.message, [_portable(each, dumps) for each in error.exceptions])
    else:
        args = tuple(kept("an argument", each) for each in builtin.__reduce__(error)[1])
    fields = {name: kept(name, value) for name, value in _fields_of(error).items()}
    for candidate in (_Recipe(kind, args, fields, notes), error):
        if _survives(candidate, dumps):
            return candidate
    notes.append(f"it was a {kind.__qualname__}, a class that couldn't be pickled")
    bases = (base for base in kind.__mro__ if issubclass(base, BaseException))
    recipes = (_Recipe(base, args, fields, notes) for base in bases)
    return next(recipe for recipe in recipes if _survives(recipe, dumps))


def _fields_of(error: BaseException) -> dict[str, object]:
    fields = dict(vars(error))
    for cls in type(error).__mro__:
        for name, slot in vars(cls).items():
            if type(slot) is MemberDescriptorType and (cls, name) not in _SLOTS_LEFT_OUT:
                with suppress(AttributeError):
                    value = slot.__get__(error)
                    if value is not None or cls.__module__ != "builtins":  # there, it means unset
                        fields[name] = value
    return fields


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
