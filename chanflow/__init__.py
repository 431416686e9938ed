"""CSP channels, select, pipelines and overload control for trio."""

import importlib as _importlib
import typing as _typing

if _typing.TYPE_CHECKING:
    from ._exports import *  # noqa: F403
    from ._exports import __all__ as __all__
else:
    # Each worker process imports this package, and needs little of it. So the rest, and trio,
    # are loaded by the first use of a public name.

    def __getattr__(name: str) -> object:
        if name == "__all__" or not (name.startswith("_") or name == "observe"):
            exports = _importlib.import_module("._exports", __name__)
            for each in ("__all__", *exports.__all__):
                globals().setdefault(each, getattr(exports, each))
        if name not in globals():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*__getattr__("__all__"), *globals()})
