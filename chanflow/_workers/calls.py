"""How one worker makes a call: resource, then retry around rate around timeout."""

import functools
import math
import pickle
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Executor
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from inspect import isawaitable
from types import CoroutineType
from typing import Any, Literal, TypeAlias

import attrs
import trio

from .._base.checks import check_callable, check_optional, check_period, check_type
from .._base.raising import raise_as_is
from .chunks import Chunk
from .functions import SyncFunctionError, kind_of, name_of
from .offload import InThread, Offload, OnExecutor
from .pool import Pool, Seat
from .process import InProcess
from .rate import Rate
from .retry import Retry
from .timeout import RollingTimeout

RunIn: TypeAlias = Literal["thread", "process"] | Executor
ResourceFactory: TypeAlias = Callable[[], AbstractAsyncContextManager[Any]]


@attrs.frozen
class CallOptions:
    run_in: RunIn | None = None
    timeout: float | None = None
    retry: Retry | None = None
    rate: Rate | None = None
    resource: ResourceFactory | None = None

    def check(self, fn: Callable[..., Any]) -> None:
        check_optional(check_period, timeout=self.timeout)
        check_optional(check_callable, resource=self.resource)
        if self.retry is not None:
            check_type("retry", self.retry, Retry, "a Retry", "write retry=Retry(3)")
        if self.rate is not None:
            check_type("rate", self.rate, Rate, "a Rate", "write rate=Rate(10, period=1.0)")
        if self.run_in is not None:
            self._check_run_in(fn)

    def _check_run_in(self, fn: Callable[..., Any]) -> None:
        if self.run_in not in ("thread", "process") and not isinstance(self.run_in, Executor):
            raise (ValueError if isinstance(self.run_in, str) else TypeError)(
                f'run_in must be "thread", "process" or a concurrent.futures.Executor, got '
                f"{self.run_in!r}; for Dask, pass client.get_executor()"
            )
        if kind_of(fn) == "async":
            raise TypeError(f"run_in needs a sync function, but {name_of(fn)!r} is async; drop it")
        if self.run_in != "process":
            if self.timeout is not None:
                raise ValueError(
                    "timeout can't stop a call in a thread or on an executor; use "
                    'run_in="process", or the blocking library\'s own timeout'
                )
            return
        if self.resource is not None:
            raise ValueError(
                'a resource can\'t be shared with run_in="process"; open it in the function, '
                "and keep it with functools.cache"
            )
        try:
            pickle.dumps(fn)
        except Exception as error:
            raise TypeError(
                f'run_in="process" needs a function that can be pickled, and {name_of(fn)!r} '
                "can't be; define it with def at the top level of a module"
            ) from error


class Caller:
    """One worker's way to call ``fn(item)``."""

    def __init__(
        self,
        fn: Callable[[Any], Any],
        options: CallOptions,
        offload: Offload | None,
        pool: Pool,
        seat: Seat,
    ) -> None:
        self.fn = fn
        self.offload = offload
        self._options = options
        self._pool = pool
        self._seat = seat
        self.timeout = RollingTimeout(options.timeout or math.inf)
        self.on_allowed: Callable[[], object] = bool  # told when the rate lets a call start
        plain = offload is None and not (options.timeout or options.retry or options.rate)
        # Returns an awaitable, or, for a bare sync function, the result.
        self.call: Callable[[Any], Any] = fn if plain else self.attempts

    async def attempts(self, item: Any, error: BaseException | None = None) -> Any:
        """Call until it succeeds or retries run out. ``error`` is a first attempt's."""
        options, timeout = self._options, self.timeout
        failures = 0
        while True:
            if error is not None:
                failures += 1
                await self._back_off(error, failures)
            try:
                if self.offload is not None:
                    timeout.stand_down()
                    await self.offload.prepare()
                if options.rate is not None:
                    await self._obey(options.rate, item)
                if options.timeout is None:
                    result = self._begin(item)
                    awaitable = type(result) is CoroutineType or isawaitable(result)
                    return await result if awaitable else result
                with timeout:
                    result = self.fn(item) if self.offload is None else self._begin(item)
                    if type(result) is not CoroutineType and not isawaitable(result):
                        raise SyncFunctionError(self._pool.name)
                    return await result
                raise trio.TooSlowError(f"{self._pool.name!r} took over {options.timeout} s")
            except _Carried as carried:
                error = carried.error
            except Exception as caught:
                error = caught

    def _begin(self, item: Any) -> Any:
        return self.fn(item) if self.offload is None else self._run_alone(self.offload, item)

    async def _run_alone(self, offload: Offload, item: Any) -> Any:
        chunk = Chunk(self.fn, [item])
        await offload.run(chunk)
        if chunk.error is not None:
            raise _Carried(chunk.error)
        return chunk.results[0]

    async def _back_off(self, error: BaseException, failures: int) -> None:
        retry = self._options.retry
        delay = None
        if retry and isinstance(error, Exception) and not isinstance(error, SyncFunctionError):
            delay = retry._delay(error, failures)
        if delay is None:
            if failures > 1:
                error.add_note(f"after {failures} attempts")
            raise_as_is(not_an_ending(error))
        with self._pool.resting(self._seat):
            await trio.sleep(delay)

    async def _obey(self, rate: Rate, item: Any) -> None:
        now = self._pool.now
        key = None if rate.key is None else rate.key(item)
        window = rate._window(key, now)
        if window.waiting or not rate._try_start(window, now()):
            self.timeout.stand_down()
            with self._pool.resting(self._seat):
                await rate._wait_to_start(window, now)
        self.on_allowed()


class _Carried(Exception):
    """Takes any exception out of a coroutine, even a StopIteration."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


def not_an_ending(error: BaseException) -> BaseException:
    """Wrap the exceptions that a loop would take for its end."""
    if not isinstance(error, StopIteration | StopAsyncIteration | trio.EndOfChannel):
        return error
    wrapped = RuntimeError(f"user code raised {type(error).__name__}")
    wrapped.__cause__ = error
    return wrapped


@asynccontextmanager
async def open_caller(
    bind: Callable[[tuple[Any, ...]], Callable[[Any], Any]],
    options: CallOptions,
    pool: Pool,
    seat: Seat,
) -> AsyncIterator[Caller]:
    """``bind`` makes the one-argument function, given what comes before the item."""
    async with nullcontext() if options.resource is None else options.resource() as resource:
        fn = bind(() if options.resource is None else (resource,))
        offload: Offload | None = None
        if isinstance(options.run_in, Executor):
            offload = OnExecutor(options.run_in)
        elif options.run_in is not None:
            offload = InThread() if options.run_in == "thread" else InProcess(fn)
        try:
            yield Caller(fn, options, offload, pool, seat)
        finally:
            if offload is not None:
                await offload.aclose()


def with_leading(fn: Callable[..., Any], leading: tuple[Any, ...]) -> Callable[..., Any]:
    return functools.partial(fn, *leading) if leading else fn
