"""`Flow`: the immutable description that users build and open."""

import os
import signal
from collections import deque
from collections.abc import AsyncIterable, Awaitable, Callable, Hashable, Iterable
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any, Generic, TypeAlias, TypeVar, Unpack, overload

import trio
from trio.lowlevel import enable_ki_protection

from .._base.checks import (
    check_count,
    check_name,
    check_no_yield,
    check_optional,
    check_path,
    check_period,
    check_sync_callable,
    check_type,
)
from .._base.contexts import exit_context
from .._chain.options import ChainOptions, ChainSettings
from .._chain.overflow import BLOCK, Overflow
from .._chain.receive import ReceiveChain
from .._chain.send import SendChain
from .._control.auto import Auto
from .._control.gate import check_pacing
from .._control.policies.protocols import PacingPolicy
from .._control.steering import check_can_grow
from .._workers.functions import kind_of, name_of
from .._workers.resources import Resource
from .engine.lifetime import Execution
from .engine.outlets import ChannelOutlet, Collecting, Outlet
from .operators.base import Operator
from .operators.batch import Batch
from .operators.expand import Expand
from .operators.filter import Filter
from .operators.flat_map import FlatMap
from .operators.for_each import ForEach
from .operators.map import Map
from .operators.take import Take
from .plan import Plan
from .run import Run, open_run
from .stages import BufferStage, OperatorStage, Stage, StageOptions, ThroughStage, WriteStage
from .statistics import RunStatistics

T = TypeVar("T", covariant=True)
U = TypeVar("U")
R = TypeVar("R")

_Many: TypeAlias = Iterable[U] | AsyncIterable[U]


class Flow(Generic[T]):
    """A description of a pipeline. Nothing runs until it is opened.

    Start one with `source`, `read_lines`, `read_chunks` or `merge`. Each stage method returns
    a new flow. A stage's function may be sync or async, and takes the `StageOptions`.
    """

    __slots__ = ("_plan",)

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def __repr__(self) -> str:
        return f"<Flow {self._plan}>"

    def _then(self, stage: Stage) -> "Flow[Any]":
        return Flow(self._plan.then(stage))

    def _check_not_tracked(self, verb: str, remedy: str) -> None:
        if self._plan.is_tracked:
            raise ValueError(
                f"{verb} can't tell which item each of its results was made from, and ack and "
                f"resume need to know; {remedy}"
            )

    def _then_operator(self, operator: Operator) -> "Flow[Any]":
        return self._then(OperatorStage(operator, operator.verb))

    def _then_call(
        self, operator: Operator, fn: Callable[..., Any], options: dict[str, Any]
    ) -> "Flow[Any]":
        stage = OperatorStage.checked(operator, fn, options)
        workers, stages = stage.options.workers, self._plan.stages
        if isinstance(workers, Auto) and stages and isinstance(before := stages[-1], BufferStage):
            check_can_grow(workers.policy, before.pace, before.settings.capacity)
        return self._then(stage)

    @overload
    def map(
        self, fn: Callable[[T], Awaitable[U]], **options: Unpack[StageOptions[T]]
    ) -> "Flow[U]": ...
    @overload
    def map(self, fn: Callable[[T], U], **options: Unpack[StageOptions[T]]) -> "Flow[U]": ...
    @overload
    def map(
        self,
        fn: Callable[[R, T], Awaitable[U]],
        *,
        resource: Resource[R],
        **options: Unpack[StageOptions[T]],
    ) -> "Flow[U]": ...
    @overload
    def map(
        self, fn: Callable[[R, T], U], *, resource: Resource[R], **options: Unpack[StageOptions[T]]
    ) -> "Flow[U]": ...
    def map(self, fn: Callable[..., Any], **options: Any) -> "Flow[Any]":
        """Replace each item with ``fn(item)``."""
        return self._then_call(Map(), fn, options)

    @overload
    def filter(
        self, fn: Callable[[T], object], **options: Unpack[StageOptions[T]]
    ) -> "Flow[T]": ...
    @overload
    def filter(
        self,
        fn: Callable[[R, T], object],
        *,
        resource: Resource[R],
        **options: Unpack[StageOptions[T]],
    ) -> "Flow[T]": ...
    def filter(self, fn: Callable[..., Any], **options: Any) -> "Flow[Any]":
        """Keep the items for which ``fn(item)`` is true."""
        check_no_yield("filter's function", fn)
        return self._then_call(Filter(), fn, options)

    @overload
    def flat_map(
        self,
        fn: Callable[[T], Awaitable[_Many[U]]],
        **options: Unpack[StageOptions[T]],
    ) -> "Flow[U]": ...
    @overload
    def flat_map(
        self, fn: Callable[[T], _Many[U]], **options: Unpack[StageOptions[T]]
    ) -> "Flow[U]": ...
    @overload
    def flat_map(
        self,
        fn: Callable[[R, T], Awaitable[_Many[U]]],
        *,
        resource: Resource[R],
        **options: Unpack[StageOptions[T]],
    ) -> "Flow[U]": ...
    @overload
    def flat_map(
        self,
        fn: Callable[[R, T], _Many[U]],
        *,
        resource: Resource[R],
        **options: Unpack[StageOptions[T]],
    ) -> "Flow[U]": ...
    def flat_map(self, fn: Callable[..., Any], **options: Any) -> "Flow[Any]":
        """Replace each item with all that ``fn(item)`` yields. Generators are read lazily.

        Under ``retry`` or ``timeout``, or in another process, each call's results are
        gathered before any is passed on.
        """
        return self._then_call(FlatMap(), fn, options)

    @overload
    def expand(
        self,
        fn: Callable[[T, Callable[[T], None]], Awaitable[U]],
        *,
        unique: Callable[[T], Hashable] | None = None,
        max_pending: int = ...,
        **options: Unpack[StageOptions[T]],
    ) -> "Flow[U]": ...
    @overload
    def expand(
        self,
        fn: Callable[[T, Callable[[T], None]], U],
        *,
        unique: Callable[[T], Hashable] | None = None,
        max_pending: int = ...,
        **options: Unpack[StageOptions[T]],
    ) -> "Flow[U]": ...
    @overload
    def expand(
        self,
        fn: Callable[[R, T, Callable[[T], None]], Awaitable[U]],
        *,
        unique: Callable[[T], Hashable] | None = None,
        max_pending: int = ...,
        resource: Resource[R],
        **options: Unpack[StageOptions[T]],
    ) -> "Flow[U]": ...
    @overload
    def expand(
        self,
        fn: Callable[[R, T, Callable[[T], None]], U],
        *,
        unique: Callable[[T], Hashable] | None = None,
        max_pending: int = ...,
        resource: Resource[R],
        **options: Unpack[StageOptions[T]],
    ) -> "Flow[U]": ...
    def expand(
        self,
        fn: Callable[..., Any],
        *,
        unique: Callable[[Any], Hashable] | None = None,
        max_pending: int = 1_000_000,
        **options: Any,
    ) -> "Flow[Any]":
        """Replace each item with ``fn(item, add)``, where ``add(new_item)`` queues more work.

        ``add`` never waits. Results are unordered, and the stage ends when nothing is queued,
        running or due for a retry.

        Args:
            fn: Returns the item's result.
            unique: Skip an item whose ``unique(item)`` has been seen. The keys stay in memory.
            max_pending: The run fails if more added items than this are waiting to start.
            **options: See `StageOptions`.
        """
        self._check_not_tracked("expand", "make that a flow of its own, inside a map's function")
        check_count("max_pending", max_pending)
        check_optional(check_sync_callable, unique=unique)
        if options.setdefault("ordered", False):
            raise ValueError("expand's results have no input order to keep; drop ordered=True")
        return self._then_call(Expand(unique, max_pending), fn, options)

    def batch(
        self, size: int, *, within: float | None = None, weigh: Callable[[T], float] | None = None
    ) -> "Flow[list[T]]":
        """Group items into lists. A list is never empty, and is passed on before a failure.

        Args:
            size: The most items in a list.
            within: Pass a list on this many seconds after its first item, even if not full.
            weigh: Makes ``size`` count ``weigh(item)``. A heavier item goes alone.
        """
        check_count("size", size)
        check_optional(check_period, within=within)
        check_optional(check_sync_callable, weigh=weigh)
        return self._then_operator(Batch(size, within, weigh))

    def take(self, n: int) -> "Flow[T]":
        """Pass on the first ``n`` items, then cancel the work upstream."""
        check_count("n", n, 0)
        return self._then_operator(Take(n))

    def buffer(
        self,
        capacity: float,
        overflow: Overflow = BLOCK,
        *,
        pace: PacingPolicy | None = None,
        **chain_options: Unpack[ChainOptions[T]],
    ) -> "Flow[T]":
        """Make the link at this point a chain of your own design.

        Args:
            capacity: As for `open_chain`.
            overflow: As for `open_chain`. `Reject` and `Abort` fail the run.
            pace: Slows the stages before it, from its fill level.
            **chain_options: The other options of `open_chain`.
        """
        settings = ChainSettings.given_to("buffer", capacity, overflow, chain_options)
        if pace is not None:
            check_pacing("the buffer", capacity, pace)
        return self._then(BufferStage(settings, pace))

    def through(
        self,
        fn: Callable[[ReceiveChain[T], SendChain[U]], Awaitable[object]],
        *,
        name: str | None = None,
    ) -> "Flow[U]":
        """Run ``await fn(rx, tx)`` as a stage, which ends when it returns."""
        self._check_not_tracked("through", "use map, filter, flat_map or batch in its place")
        check_no_yield("through's function", fn)
        check_optional(check_name, name=name)
        if kind_of(fn) == "sync":
            raise TypeError(f"through needs an async def fn(rx, tx), and {name_of(fn)!r} is sync")
        return self._then(ThroughStage(fn, name or name_of(fn)))

    def write_lines(
        self: "Flow[str]", path: str | os.PathLike[str], *, encoding: str = "utf-8"
    ) -> "Flow[str]":
        """Write each string to a file, with a line feed after it, and then pass it on.

        It replaces the file. Under ``resume``, it continues it from what was last saved.
        """
        return self._then(WriteStage(check_path("path", path), encoding))

    def open(
        self, *, drain_on: Iterable[signal.Signals | int] | signal.Signals = ()
    ) -> AbstractAsyncContextManager[Run[T]]:
        """Start the flow, in ``async with``. Leaving the block cancels what is left of it.

        Args:
            drain_on: On the first of these signals, call `Run.stop`. On the second, raise
                `KeyboardInterrupt`.

        Raises:
            RuntimeError: The source is an iterator or a channel that was opened before.
        """
        signals = [drain_on] if isinstance(drain_on, int) else drain_on
        return open_run(self._plan, [signal.Signals(each) for each in signals])

    @enable_ki_protection
    async def run(
        self, *, drain_on: Iterable[signal.Signals | int] | signal.Signals = ()
    ) -> RunStatistics:
        """Run the flow for what its stages do, discard its results, and return its statistics.

        Args:
            drain_on: As for `open`.
        """
        async with self.open(drain_on=drain_on) as run:
            await run.wait()
        return run.statistics()

    async def collect(self) -> list[T]:
        """Run the flow, and return its results."""
        results: list[T] = []
        await Execution(self._plan, Collecting(results), timed=False).run_to_the_end()
        return results

    @overload
    async def for_each(
        self, fn: Callable[[T], object], **options: Unpack[StageOptions[T]]
    ) -> RunStatistics: ...
    @overload
    async def for_each(
        self,
        fn: Callable[[R, T], object],
        *,
        resource: Resource[R],
        **options: Unpack[StageOptions[T]],
    ) -> RunStatistics: ...
    async def for_each(self, fn: Callable[..., Any], **options: Any) -> RunStatistics:
        """Run the flow, call ``fn(item)`` on each result, and return the run's statistics.

        There are no results to keep in order, so by default a slow item holds no other up.
        """
        check_no_yield("for_each's function", fn)
        if options:
            options.setdefault("ordered", False)
        plan = self._then_call(ForEach(), fn, options)._plan
        return (await Execution(plan, Outlet(deque(maxlen=0))).run_to_the_end()).statistics()

    @enable_ki_protection
    async def into(self, tx: trio.abc.SendChannel[T]) -> RunStatistics:
        """Run the flow, send its results on ``tx``, and return the run's statistics.

        This closes ``tx``, or fails it if the run fails. To keep it open, pass a clone.
        """
        check_type("tx", tx, trio.abc.SendChannel, "a send channel")
        outlet = ChannelOutlet(tx)
        await tx.__aenter__()
        try:
            execution = await Execution(self._plan, outlet).run_to_the_end()
        except BaseException as error:
            # A receiver that sees the channel close may cancel us, which must not hide the error.
            with suppress(trio.Cancelled):
                await exit_context(tx, error)
            raise
        await exit_context(tx, None)
        return execution.statistics()
