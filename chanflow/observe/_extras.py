"""The optional dependencies."""

import importlib


def require(module: str, extra: str) -> None:
    try:
        importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this needs {module}, from chanflow's {extra!r} extra; in chanflow's folder, run: "
            f'pip install ".[{extra}]"'
        ) from error
