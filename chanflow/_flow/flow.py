"""`Flow`: the immutable description that users build and open."""

import math
import os
import signal
from collections import deque
from collections.abc import AsyncIterable, Awaitable, Callable, Hashable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any, Generic, TypeGuard, TypeIs, Unpack, overload

import trio
from trio.lowlevel import enable_ki_protection

from .._base.checks import (
    check_callable,
    check_callback,
    check_count,
    check_delay,
    check_no_yield,
    check_optional,
    check_path,
    check_period,
    check_sync_callable,
    check_type,
)
from .._base.contexts import exit_context
from .._base.kinds import Consumer, Feeder
from .._base.supervisor import Supervisor
from .._base.variance import T_co
from .._chain.options import ChainOptions, ChainSettings
from .._chain.overflow import BLOCK, Overflow
from .._chain.receive import ReceiveChain
from .._chain.send import SendChain
from .._control.auto import Auto
from .._control.gate import check_pacing
from .._control.policies.protocols import PacingPolicy
from .._control.steering import check_can_grow
from .._workers.resources import Resource
from .branching import forked
from .engine.lifetime import Execution
from .engine.outlets import ChannelOutlet, Collecting, Destination, Outlet
from .nesting import feed
from .operators.aggregate import Aggregate, Aggregating, AggregatingByTime, Folding
from .operators.base import Operator
from .operators.batch import Batch
from .operators.debounce import Debounce
from .operators.distinct import Distinct
from .operators.enumerate import Enumerate
from .operators.expand import Expand
from .operators.filter import Filter
from .operators.flat_map import FlatMap
from .operators.for_each import ForEach
from .operators.map import Map
from .operators.route import Route
from .operators.scan import Scan
from .operators.skip import Skip
from .operators.take import Take
from .operators.take_while import TakeWhile
from .plan import Plan
from .run import Run, open_run
from .stages import BufferStage, OperatorStage, Stage, StageOptions, ThroughStage, WriteStage
from .statistics import RunStatistics

type _Many[U] = Iterable[U] | AsyncIterable[U] | Flow[U]
type _Branch[U, V] = Callable[[Flow[U]], Flow[V]]


class Flow(Feeder, Generic[T_co]):  # noqa: UP046
    """A description of a pipeline. Nothing runs until it is opened.

    Start one with `source`, `read_lines`, `read_chunks`, `merge`, `concat` or `zip`. Each stage
    method returns a new flow. A stage's function may be sync or async.
    """

    __slots__ = ("_plan",)

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def __repr__(self) -> str:
        return f"<Flow {self._plan}>"

    def _feed(self, consume: Consumer, supervisor: Supervisor) -> Awaitable[None]:
        return feed(self._plan, consume, supervisor)

    def _then(self, stage: Stage) -> Flow[Any]:
        return Flow(self._plan.then(stage))

    def _check_not_tracked(self, verb: str, remedy: str) -> None:
        if self._plan.is_tracked:
            raise ValueError(
                f"{verb} can't tell which item each of its results was made from, and ack and "
                f"resume need to know; {remedy}"
            )

    def _then_operator(self, operator: Operator, fn: Callable[..., Any] | None = None) -> Flow[Any]:
        if operator.instead_of_resuming is not None and self._plan.state_files:
            raise ValueError(
                f"under resume, {operator.verb} would start afresh in each run, and give other "
                f"results than an unbroken one; {operator.instead_of_resuming}"
            )
        if fn is None:
            return self._then(OperatorStage(operator, operator.verb))
        check_no_yield(f"{operator.verb}'s function", fn)
        return self._then_call(operator, fn, {})

    def _then_call(
        self, operator: Operator, fn: Callable[..., Any], options: dict[str, Any]
    ) -> Flow[Any]:
        stage = OperatorStage.checked(operator, fn, options)
        workers, stages = stage.options.workers, self._plan.stages
        if isinstance(workers, Auto) and stages and isinstance(before := stages[-1], BufferStage):
            check_can_grow(workers.policy, before.pace, before.settings.capacity)
        return self._then(stage)

    @overload
    def map[U](
        self, fn: Callable[[T_co], Awaitable[U]], **options: Unpack[StageOptions[T_co]]
    ) -> Flow[U]: ...
    @overload
    def map[U](self, fn: Callable[[T_co], U], **options: Unpack[StageOptions[T_co]]) -> Flow[U]: ...
    @overload
    def map[R, U](
        self,
        fn: Callable[[R, T_co], Awaitable[U]],
        *,
        resource: Resource[R],
        **options: Unpack[StageOptions[T_co]],
    ) -> Flow[U]: ...
    @overload
    def map[R, U](
        self,
        fn: Callable[[R, T_co], U],
        *,
        resource: Resource[R],
        **options: Unpack[StageOptions[T_co]],
    ) -> Flow[U]: ...
    def map(self, fn: Callable[..., Any], **options: Any) -> Flow[Any]:
        """Replace each item with ``fn(item)``."""
        return self._then_call(Map(), fn, options)

    @overload
    def filter[U](
        self, fn: Callable[[T_co], TypeIs[U]], **options: Unpack[StageOptions[T_co]]
    ) -> Flow[U]: ...
    @overload
    def filter[U](
        self, fn: Callable[[T_co], TypeGuard[U]], **options: Unpack[StageOptions[T_co]]
    ) -> Flow[U]: ...
    @overload
    def filter(
        self, fn: Callable[[T_co], object], **options: Unpack[StageOptions[T_co]]
    ) -> Flow[T_co]: ...
    @overload
    def filter[R](
        self,
        fn: Callable[[R, T_co], object],
        *,
        resource: Resource[R],
        **options: Unpack[StageOptions[T_co]],
    ) -> Flow[T_co]: ...
    def filter(self, fn: Callable[..., Any], **options: Any) -> Flow[Any]:
        """Keep the items for which ``fn(item)`` is true."""
        check_no_yield("filter's function", fn)
        return self._then_call(Filter(), fn, options)

    @overload
    def flat_map[U](
        self,
        fn: Callable[[T_co], Awaitable[_Many[U]]],
        **options: Unpack[StageOptions[T_co]],
    ) -> Flow[U]: ...
    @overload
    def flat_map[U](
        self, fn: Callable[[T_co], _Many[U]], **options: Unpack[StageOptions[T_co]]
    ) -> Flow[U]: ...
    @overload
    def flat_map[R, U](
        self,
        fn: Callable[[R, T_co], Awaitable[_Many[U]]],
        *,
        resource: Resource[R],
        **options: Unpack[StageOptions[T_co]],
    ) -> Flow[U]: ...
    @overload
    def flat_map[R, U](
        self,
        fn: Callable[[R, T_co], _Many[U]],
        *,
        resource: Resource[R],
        **options: Unpack[StageOptions[T_co]],
    ) -> Flow[U]: ...
    def flat_map(self, fn: Callable[..., Any], **options: Any) -> Flow[Any]:
        """Replace each item with all that ``fn(item)`` yields. It may also return a flow.

        Generators and flows are read lazily. Under ``retry`` or ``timeout``, or in another
        process, each call's results are gathered before any is passed on.
        """
        return self._then_call(FlatMap(), fn, options)

    @overload
    def expand[U](
        self,
        fn: Callable[[T_co, Callable[[T_co], None]], Awaitable[U]],
        *,
        unique: Callable[[T_co], Hashable] | None = None,
        max_pending: int = ...,
        **options: Unpack[StageOptions[T_co]],
    ) -> Flow[U]: ...
    @overload
    def expand[U](
        self,
        fn: Callable[[T_co, Callable[[T_co], None]], U],
        *,
        unique: Callable[[T_co], Hashable] | None = None,
        max_pending: int = ...,
        **options: Unpack[StageOptions[T_co]],
    ) -> Flow[U]: ...
    @overload
    def expand[R, U](
        self,
        fn: Callable[[R, T_co, Callable[[T_co], None]], Awaitable[U]],
        *,
        unique: Callable[[T_co], Hashable] | None = None,
        max_pending: int = ...,
        resource: Resource[R],
        **options: Unpack[StageOptions[T_co]],
    ) -> Flow[U]: ...
    @overload
    def expand[R, U](
        self,
        fn: Callable[[R, T_co, Callable[[T_co], None]], U],
        *,
        unique: Callable[[T_co], Hashable] | None = None,
        max_pending: int = ...,
        resource: Resource[R],
        **options: Unpack[StageOptions[T_co]],
    ) -> Flow[U]: ...
    def expand(
        self,
        fn: Callable[..., Any],
        *,
        unique: Callable[[Any], Hashable] | None = None,
        max_pending: int = 1_000_000,
        **options: Any,
    ) -> Flow[Any]:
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
        self,
        size: int,
        *,
        within: float | None = None,
        weigh: Callable[[T_co], float] | None = None,
        key: Callable[[T_co], Hashable] | None = None,
        max_keys: int = 1000,
    ) -> Flow[list[T_co]]:
        """Group items into lists. A list is never empty, and is passed on before a failure.

        Args:
            size: The most items in a list.
            within: Pass a list on this many seconds after its first item, even if not full.
            weigh: Makes ``size`` count ``weigh(item)``. A heavier item goes alone.
            key: Each list then has items of one key.
            max_keys: Past this many lists that aren't full, the oldest is passed on early.
        """
        check_count("size", size)
        check_optional(check_period, within=within)
        check_optional(check_callback, weigh=weigh, key=key)
        check_count("max_keys", max_keys)
        return self._then_operator(Batch(size, within, weigh, key, max_keys))

    @overload
    def aggregate[V](
        self,
        fn: Callable[[V, T_co], V],
        initial: Callable[[], V],
        *,
        every: float,
        key: None = None,
        time: Callable[[T_co], float] | None = ...,
        late: float = ...,
        max_keys: int = ...,
    ) -> Flow[Aggregate[None, V]]: ...
    @overload
    def aggregate[V, K: Hashable](
        self,
        fn: Callable[[V, T_co], V],
        initial: Callable[[], V],
        *,
        every: float,
        key: Callable[[T_co], K],
        time: Callable[[T_co], float] | None = ...,
        late: float = ...,
        max_keys: int = ...,
    ) -> Flow[Aggregate[K, V]]: ...
    def aggregate(
        self,
        fn: Callable[[Any, Any], Any],
        initial: Callable[[], Any],
        *,
        every: float,
        key: Callable[[Any], Hashable] | None = None,
        time: Callable[[Any], float] | None = None,
        late: float = 0,
        max_keys: int = 100_000,
    ) -> Flow[Any]:
        """Fold the items of each key and each period of time into an `Aggregate`.

        Args:
            fn: A sync ``fn(value, item)``, which returns the new value.
            initial: Makes the first value, as ``int`` and ``list`` do.
            every: The periods' length in seconds. Each starts at a multiple of it.
            key: Each key is folded by itself.
            time: Gives an item's own time, in seconds. By default, it is when the item came.
            late: With ``time``, a period closes once an item is this far past its end. An item
                for a period that has closed makes a further result.
            max_keys: Past this many open values, over all periods, the oldest is passed on early.
        """
        check_callback("aggregate's function", fn)
        if not callable(initial):
            raise TypeError(
                f"initial must make a new value each time, as int or list does, got "
                f"{type(initial).__name__}; pass a function, such as lambda: 0"
            )
        check_optional(check_callback, initial=initial, key=key, time=time)
        check_period("every", every)
        check_delay("late", late)
        check_count("max_keys", max_keys)
        if late and time is None:
            raise ValueError("no item is late by the time at which it came, so late needs time=")
        folding = Folding(fn, initial, every, key, time, late, max_keys)
        return self._then_operator((Aggregating if time is None else AggregatingByTime)(folding))

    def debounce(
        self,
        seconds: float,
        key: Callable[[T_co], Hashable] | None = None,
        *,
        max_keys: int = 100_000,
    ) -> Flow[T_co]:
        """Pass an item on once ``seconds`` have gone by with no other, which would replace it.

        Args:
            seconds: How long the quiet must last.
            key: Only an item with an equal key replaces another.
            max_keys: Past this many waiting items, the oldest is passed on early.
        """
        check_period("seconds", seconds)
        check_optional(check_callback, key=key)
        check_count("max_keys", max_keys)
        return self._then_operator(Debounce(seconds, key, max_keys))

    def distinct(
        self, key: Callable[[T_co], Hashable] | None = None, *, remember: float
    ) -> Flow[T_co]:
        """Skip an item whose key is among the last ``remember`` distinct ones that were seen.

        Args:
            key: By default, an item is its own key.
            remember: How many keys to keep in memory, or `math.inf` for all.
        """
        check_optional(check_callback, key=key)
        if remember != math.inf:
            check_count("remember", remember, 1, "use math.inf to keep every key")
        return self._then_operator(Distinct(key, remember))

    @overload
    def scan[U](self, fn: Callable[[U, T_co], Awaitable[U]], initial: U) -> Flow[U]: ...
    @overload
    def scan[U](self, fn: Callable[[U, T_co], U], initial: U) -> Flow[U]: ...
    def scan(self, fn: Callable[[Any, Any], Any], initial: Any) -> Flow[Any]:
        """Replace each item with ``fn(value, item)``, where ``value`` is the result before it.

        Each run begins with ``initial``, or if that is unhashable, with a shallow copy of it.
        """
        check_callable("scan's function", fn)
        return self._then_operator(Scan(initial), fn)

    def enumerate(self, start: int = 0) -> Flow[tuple[int, T_co]]:
        """Replace each item with ``(number, item)``, counting from ``start``."""
        check_type("start", start, int, "an integer")
        return self._then_operator(Enumerate(start))

    def skip(self, n: int) -> Flow[T_co]:
        """Leave out the first ``n`` items."""
        check_count("n", n, 0)
        return self._then_operator(Skip(n))

    def take_while(self, fn: Callable[[T_co], object]) -> Flow[T_co]:
        """Pass items on until ``fn(item)`` is false for one, then cancel the work upstream."""
        check_callable("take_while's function", fn)
        return self._then_operator(TakeWhile(), fn)

    def take(self, n: int) -> Flow[T_co]:
        """Pass on the first ``n`` items, then cancel the work upstream."""
        check_count("n", n, 0)
        return self._then_operator(Take(n))

    def buffer(
        self,
        capacity: float,
        overflow: Overflow = BLOCK,
        *,
        pace: PacingPolicy | None = None,
        **chain_options: Unpack[ChainOptions[T_co]],
    ) -> Flow[T_co]:
        """Make the link at this point a chain of your own design.

        Args:
            capacity: As for `open_chain`.
            overflow: As for `open_chain`. `Reject` and `Abort` fail the run.
            pace: Slows the stages before it, from its fill level.
            **chain_options: The other options of `open_chain`.
        """
        settings = ChainSettings.given_to("buffer", capacity, overflow, chain_options)
        settings.check_keeps_receiver("a buffer")
        if pace is not None:
            check_pacing("the buffer", capacity, pace)
        return self._then(BufferStage(settings, pace))

    @overload
    def through[U](
        self,
        fn: Callable[[ReceiveChain[T_co], SendChain[U]], Awaitable[object]],
        *,
        name: str | None = None,
    ) -> Flow[U]: ...
    @overload
    def through[U](
        self, fn: Callable[[ReceiveChain[T_co]], AsyncIterable[U]], *, name: str | None = None
    ) -> Flow[U]: ...
    def through(self, fn: Callable[..., Any], *, name: str | None = None) -> Flow[Any]:
        """Run ``await fn(rx, tx)``, or an async generator ``fn(items)``, as a stage."""
        self._check_not_tracked("through", "use other stages, such as map, flat_map and batch")
        return self._then(ThroughStage.checked(fn, name))

    def pipe[U](self, fn: Callable[[Flow[T_co]], U]) -> U:
        """Return ``fn(self)``, so that shared parts of a flow read in order."""
        check_callable("pipe's function", fn)
        return fn(self)

    @overload
    def route[U](
        self, fn: Callable[[T_co], object], branches: Mapping[Any, _Branch[T_co, U]]
    ) -> Flow[U]: ...
    @overload
    def route[U, V](
        self,
        fn: Callable[[T_co], object],
        branches: Mapping[Any, _Branch[T_co, U]],
        *,
        default: _Branch[T_co, V] | None,
    ) -> Flow[U | V]: ...
    def route(
        self,
        fn: Callable[[Any], object],
        branches: Mapping[Any, _Branch[Any, Any]],
        *,
        default: _Branch[Any, Any] | None = None,
    ) -> Flow[Any]:
        """Send each item down the branch for ``fn(item)``, and merge the branches' results.

        Args:
            fn: Gives an item's key.
            branches: For each key, a function from a flow to a flow.
            default: The branch for all other keys. With none, they fail the run with `KeyError`.
        """
        check_callable("route's function", fn)
        check_type("branches", branches, Mapping, "a mapping from keys to functions")
        labelled = [(str(key), branch) for key, branch in branches.items()]
        if default is not None:
            labelled.append(("default", default))
        if not labelled:
            raise ValueError("route needs at least one branch")
        trunk = self._then_operator(Route(branches, has_default=default is not None), fn)
        return Flow(forked(trunk._plan, labelled, Flow, routes=True))

    @overload
    def tee[U](self, a: _Branch[T_co, U], /) -> Flow[U]: ...
    @overload
    def tee[U, V](self, a: _Branch[T_co, U], b: _Branch[T_co, V], /) -> Flow[U | V]: ...
    @overload
    def tee[U, V, W](
        self, a: _Branch[T_co, U], b: _Branch[T_co, V], c: _Branch[T_co, W], /
    ) -> Flow[U | V | W]: ...
    @overload
    def tee[U, V, W, X](
        self, a: _Branch[T_co, U], b: _Branch[T_co, V], c: _Branch[T_co, W], d: _Branch[T_co, X], /
    ) -> Flow[U | V | W | X]: ...
    @overload
    def tee[U](
        self,
        a: _Branch[T_co, U],
        b: _Branch[T_co, U],
        c: _Branch[T_co, U],
        d: _Branch[T_co, U],
        e: _Branch[T_co, U],
        /,
        *more: _Branch[T_co, U],
    ) -> Flow[U]: ...
    def tee(self, *branches: _Branch[Any, Any]) -> Flow[Any]:
        """Send each item down every branch, and merge their results.

        A branch is a function from a flow to a flow. All of them get the very same object.
        """
        if not branches:
            raise ValueError("tee needs at least one branch")
        labelled = [(f"tee[{number}]", branch) for number, branch in enumerate(branches)]
        return Flow(forked(self._plan, labelled, Flow, routes=False))

    def write_lines(
        self: Flow[str], path: str | os.PathLike[str], *, encoding: str = "utf-8"
    ) -> Flow[str]:
        """Write each string to a file, with a line feed after it, and then pass it on.

        It replaces the file. Under ``resume``, it continues it from what was last saved.
        """
        return self._then(WriteStage(check_path("path", path), encoding))

    def open(
        self, *, drain_on: Iterable[signal.Signals | int] | signal.Signals = ()
    ) -> AbstractAsyncContextManager[Run[T_co]]:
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

    async def collect(self) -> list[T_co]:
        """Run the flow, and return its results."""
        results: list[T_co] = []
        await Execution(self._plan, Collecting(results), timed=False).run_to_the_end()
        return results

    @overload
    async def for_each(
        self, fn: Callable[[T_co], object], **options: Unpack[StageOptions[T_co]]
    ) -> RunStatistics: ...
    @overload
    async def for_each[R](
        self,
        fn: Callable[[R, T_co], object],
        *,
        resource: Resource[R],
        **options: Unpack[StageOptions[T_co]],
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
    async def into(self, tx: Destination[T_co]) -> RunStatistics:
        """Run the flow, send its results on ``tx``, and return the run's statistics.

        This closes ``tx``, or fails it if the run fails. To keep it open, pass a clone.
        """
        check_type("tx", tx, Destination, "a send channel or stream")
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
