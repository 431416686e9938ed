"""The stages of a flow, as checked, immutable descriptions."""

import inspect
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, NamedTuple, TypedDict

import attrs

from .._base.checks import (
    check_callable,
    check_count,
    check_name,
    check_no_yield,
    check_option_names,
    check_optional,
    check_per_key,
    check_type,
)
from .._base.mistakes import SyncFunctionError
from .._base.refusals import RefusalTest
from .._base.variance import Item_co, T_contra
from .._chain.options import ChainSettings
from .._control.auto import Auto, bounds_of, check_workers
from .._control.policies.protocols import PacingPolicy
from .._files.blocks import STDIN
from .._files.decompressing import format_of
from .._workers.functions import kind_of, name_of, takes_one_argument
from .._workers.options import CallOptions, RunIn
from .._workers.rate import Rate
from .._workers.retry import Retry
from .operators.base import Operator
from .operators.expand import Expand


@attrs.frozen
class Failure(Generic[Item_co]):  # noqa: UP046
    """What ``on_error`` is given.

    Attributes:
        stage: The stage's name.
        item: The item that the stage was given.
        error: What the call raised.
    """

    stage: str
    item: Item_co = attrs.field(repr=False)
    error: Exception


class StageOptions(TypedDict, Generic[T_contra], total=False):  # noqa: UP046
    """The keyword options of ``map``, ``filter``, ``flat_map``, ``for_each`` and ``expand``.

    Each of them also takes ``resource``: a function that makes an async context manager,
    which each worker enters once. The call is then ``fn(resource, item)``. In a thread or a
    process it may make a plain one, which is entered and left there.

    Attributes:
        workers: How many calls run at once: a number (1), or `Auto`.
        ordered: Whether results keep the order of the input: True, except for ``for_each``.
        window: The most items that are started and not yet passed on. By default, the larger
            of the flow's capacity and four times the workers; under `Auto`, four times the
            maximum, or if unordered, eight times the current workers if that is less.
            Past a ``batch``, half of each.
        on_error: Called with a `Failure`, and then the flow goes on. By default the run fails.
        name: For statistics and errors. By default, the function's name.
        key: Items with equal keys are taken in order, and run ``per_key`` at a time.
        per_key: 1, unless there is a ``key`` and you say otherwise.
        run_in: "thread", "process" or a `concurrent.futures.Executor`.
        timeout: Seconds for each attempt, not counting any queueing.
        retry: When to try a failed call again.
        rate: How often calls may start: one `Rate`, or a list.
        refusal: Says whether an error is a refusal: True, False, the seconds to wait, or None
            for the default.
        patience: Under `Auto` or ``retry``, the seconds (300) for which the stage pauses while
            every call is refused.
    """

    workers: int | Auto
    ordered: bool
    window: int | None
    on_error: Callable[[Failure[T_contra]], object] | None
    name: str | None
    key: Callable[[T_contra], Hashable] | None
    per_key: int
    run_in: RunIn | None
    timeout: float | None
    retry: Retry | None
    rate: Rate | Sequence[Rate] | None
    refusal: RefusalTest | None
    patience: float


@attrs.frozen
class Calling:
    """A stage's `StageOptions`, checked."""

    call: CallOptions = attrs.Factory(CallOptions)
    workers: int | Auto = 1
    ordered: bool = True
    window: int | None = None
    on_error: Callable[[Failure], object] | None = None
    key: Callable[[Any], Hashable] | None = None
    per_key: int = 1

    def __attrs_post_init__(self) -> None:
        check_workers(self.workers)
        check_type("ordered", self.ordered, bool, "True or False")
        check_optional(check_count, window=self.window)
        check_optional(check_no_yield, on_error=self.on_error)
        self.call.check_can_pause(is_auto=isinstance(self.workers, Auto))
        check_per_key(self.key, self.per_key)

    @property
    def must_await(self) -> bool:
        concurrent = bounds_of(self.workers)[1] > 1 or self.call.timeout is not None
        return concurrent and self.call.run_in is None


_PLAINLY = Calling()
_CALL_OPTION_NAMES = attrs.fields_dict(CallOptions).keys()
_OPTION_NAMES = {*StageOptions.__annotations__, "resource"}


class OperatorStage(NamedTuple):
    """An operator, with its function if it has one, and how that is called."""

    operator: Operator
    name: str
    fn: Callable[..., Any] | None = None
    options: Calling = _PLAINLY

    @classmethod
    def checked(
        cls, operator: Operator, fn: Callable[..., Any], options: dict[str, Any]
    ) -> OperatorStage:
        if not callable(fn):
            check_callable(f"{operator.verb}'s function", fn)
        if not options:
            return cls(operator, name_of(fn), fn)
        check_option_names(operator.verb, options, _OPTION_NAMES)
        call = CallOptions(**{key: options.pop(key) for key in options.keys() & _CALL_OPTION_NAMES})
        call.check(fn)
        if (name := options.pop("name", None)) is None:
            name = name_of(fn)
        check_name("name", name)
        calling = Calling(call, **options)
        if calling.must_await and kind_of(fn) == "sync":
            raise SyncFunctionError(name)
        return cls(operator, name, fn, calling)

    @property
    def needs_pool(self) -> bool:
        options = self.options
        return options is not _PLAINLY and bool(
            options.workers != 1
            or options.key
            or options.window
            or options.call != _PLAINLY.call
            or isinstance(self.operator, Expand)
        )

    def named(self, name: str) -> OperatorStage:
        return self._replace(name=name)

    def __str__(self) -> str:
        if self.fn is None:
            return f"{self.operator.verb}({self.operator.arguments()})"
        workers = self.options.workers
        size = (
            f"Auto({workers.minimum}, {workers.maximum})" if isinstance(workers, Auto) else workers
        )
        return f"{self.operator.verb}({self.name}{'' if workers == 1 else f', workers={size}'})"


@attrs.frozen
class BufferStage:
    settings: ChainSettings
    pace: PacingPolicy | None

    @property
    def name(self) -> str:
        return self.settings.name or "buffer"

    def named(self, name: str) -> BufferStage:
        return attrs.evolve(self, settings=attrs.evolve(self.settings, name=name))

    def check_can_open(self) -> None:
        if any(redirect.to._is_closed() for redirect in self.settings.redirects):
            raise RuntimeError(
                f"the chain that stage {self.name!r} redirects to is closed, as it is after a run; "
                "make a new flow, with Redirect(tx.clone()) to keep the chain open"
            )

    def __str__(self) -> str:
        return f"buffer({self.settings.capacity}, {type(self.settings.overflow).__name__})"


@attrs.frozen
class ThroughStage:
    fn: Callable[..., Any]
    name: str
    yields: bool  # it takes just the items

    @classmethod
    def checked(cls, fn: Callable[..., Any], name: str | None) -> ThroughStage:
        check_callable("through's function", fn)
        check_optional(check_name, name=name)
        if not (yields := takes_one_argument(fn)):
            check_no_yield("through's function, since it takes rx and tx,", fn)
        if kind_of(fn) == "sync" or (yields and inspect.iscoroutinefunction(fn)):
            raise TypeError(
                "through needs an async def fn(rx, tx), or an async def fn(items) that yields, "
                f"and {name_of(fn)!r} is neither"
            )
        return cls(fn, name or name_of(fn), yields)

    def named(self, name: str) -> ThroughStage:
        return attrs.evolve(self, name=name)

    def __str__(self) -> str:
        return f"through({self.name})"


@attrs.frozen
class WriteStage:
    path: str
    encoding: str
    name: str = "write_lines"

    def __attrs_post_init__(self) -> None:
        "".encode(self.encoding)  # refuses a codec that is unknown, or not for text
        if self.path == STDIN:
            raise ValueError("write_lines needs a file; for standard output, use for_each(print)")
        if format_of(self.path):
            raise ValueError(
                f"write_lines doesn't compress, so it won't write {self.path}; "
                "write a plain file, and compress that"
            )

    def named(self, name: str) -> WriteStage:
        return attrs.evolve(self, name=name)

    def __str__(self) -> str:
        return f"write_lines({self.path!r})"


type Stage = OperatorStage | BufferStage | ThroughStage | WriteStage
