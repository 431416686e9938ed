"""The stages of a flow, as checked, immutable descriptions."""

import enum
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, Generic, TypeAlias, TypedDict, TypeVar

import attrs

from .._base.checks import (
    check_callable,
    check_count,
    check_name,
    check_optional,
    check_sync_callable,
    check_type,
)
from .._chain.options import ChainOptions
from .._control.auto import Auto, bounds_of, check_workers
from .._control.policies.protocols import PacingPolicy
from .._workers.calls import CallOptions, RunIn
from .._workers.functions import SyncFunctionError, kind_of, name_of
from .._workers.rate import Rate
from .._workers.retry import Retry

T = TypeVar("T")
T_contra = TypeVar("T_contra", contravariant=True)


@attrs.frozen
class Failure:
    """What ``on_error`` is given.

    Attributes:
        stage: The stage's name.
        item: The item that the stage was given.
        error: What the call raised.
    """

    stage: str
    item: Any = attrs.field(repr=False)
    error: Exception


class StageOptions(TypedDict, Generic[T_contra], total=False):
    """The keyword options of ``map``, ``filter``, ``flat_map``, ``for_each`` and ``expand``.

    Each of them also takes ``resource``: a function that makes an async context manager,
    which each worker enters once. The call is then ``fn(resource, item)``.

    Attributes:
        workers: How many calls run at once: a number (1), or `Auto`.
        ordered: Whether results keep the order of the input (True).
        window: The most items that are started and not yet passed on. By default, the larger
            of the flow's capacity and four times the workers; under `Auto`, eight times the
            current workers, up to four times the maximum.
        on_error: Called with a `Failure`, and then the flow goes on. By default the run fails.
        name: For statistics and errors. By default, the function's name.
        key: Items with equal keys run one at a time, in order.
        run_in: "thread", "process" or a `concurrent.futures.Executor`.
        timeout: Seconds for each attempt, not counting any queueing.
        retry: When to try a failed call again.
        rate: How often calls may start.
    """

    workers: int | Auto
    ordered: bool
    window: int | None
    on_error: Callable[[Failure], object] | None
    name: str | None
    key: Callable[[T_contra], Hashable] | None
    run_in: RunIn | None
    timeout: float | None
    retry: Retry | None
    rate: Rate | None


class Verb(enum.Enum):
    MAP = "map"
    FILTER = "filter"
    FLAT_MAP = "flat_map"
    FOR_EACH = "for_each"
    EXPAND = "expand"
    TAKE = "take"


_NO_CALL_OPTIONS = CallOptions()
_CALL_OPTION_NAMES = attrs.fields_dict(CallOptions).keys()
_OPTION_NAMES = {*StageOptions.__annotations__, "resource"}


@attrs.frozen
class CallStage:
    verb: Verb
    fn: Callable[..., Any]
    name: str
    call: CallOptions = _NO_CALL_OPTIONS
    workers: int | Auto = 1
    ordered: bool = True
    window: int | None = None
    on_error: Callable[[Failure], object] | None = None
    key: Callable[[Any], Hashable] | None = None
    unique: Callable[[Any], Hashable] | None = None
    max_pending: int = 0

    @classmethod
    def checked(
        cls, verb: Verb, fn: Callable[..., Any], options: dict[str, Any], **extra: Any
    ) -> "CallStage":
        check_callable(f"{verb.value}'s function", fn)
        if not options and not extra:
            return cls(verb, fn, name_of(fn))
        if unknown := options.keys() - _OPTION_NAMES:
            known = ", ".join(sorted(_OPTION_NAMES))
            raise TypeError(f"{verb.value}() has no option {min(unknown)!r}; it takes {known}")
        call = CallOptions(**{key: options.pop(key) for key in options.keys() & _CALL_OPTION_NAMES})
        call.check(fn)
        name = options.pop("name", None)
        stage = cls(verb, fn, name_of(fn) if name is None else name, call, **options, **extra)
        check_name("name", stage.name)
        check_workers(stage.workers)
        check_type("ordered", stage.ordered, bool, "True or False")
        check_optional(check_count, window=stage.window)
        check_optional(check_callable, on_error=stage.on_error)
        check_optional(check_sync_callable, key=stage.key, unique=stage.unique)
        if stage.must_await and kind_of(fn) == "sync":
            raise SyncFunctionError(stage.name)
        return stage

    @property
    def must_await(self) -> bool:
        concurrent = bounds_of(self.workers)[1] > 1 or self.call.timeout is not None
        return concurrent and self.call.run_in is None

    @property
    def needs_pool(self) -> bool:
        if self.workers != 1 or self.key or self.window or self.verb is Verb.EXPAND:
            return True
        return self.call is not _NO_CALL_OPTIONS and self.call != _NO_CALL_OPTIONS

    def __str__(self) -> str:
        workers = self.workers
        size = (
            f"Auto({workers.minimum}, {workers.maximum})" if isinstance(workers, Auto) else workers
        )
        return f"{self.verb.value}({self.name}{'' if workers == 1 else f', workers={size}'})"


@attrs.frozen
class TakeStage:
    count: int

    def __str__(self) -> str:
        return f"take({self.count})"


@attrs.frozen
class BatchStage:
    size: float
    within: float | None
    weigh: Callable[[Any], float] | None

    def __str__(self) -> str:
        return f"batch({self.size}{'' if self.within is None else f', within={self.within}'})"


@attrs.frozen
class BufferStage:
    options: ChainOptions
    pace: PacingPolicy | None

    def __str__(self) -> str:
        return f"buffer({self.options.capacity}, {type(self.options.overflow).__name__})"


@attrs.frozen
class ThroughStage:
    fn: Callable[[Any, Any], Awaitable[object]]
    name: str

    def __str__(self) -> str:
        return f"through({self.name})"


Stage: TypeAlias = CallStage | TakeStage | BatchStage | BufferStage | ThroughStage
