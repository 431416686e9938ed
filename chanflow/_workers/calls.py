"""How one worker makes a call: retry around rate around timeout."""

import math
import pickle
from collections.abc import Callable
from concurrent.futures import Executor
from types import CoroutineType
from typing import Any, Literal, TypeAlias

import attrs
import trio

from .._base.calling import is_awaitable
from .._base.checks import check_callable, check_optional, check_period, check_type
from .._base.mistakes import SyncFunctionError
from .._base.raising import add_note, raise_as_is
from .chunks import Chunk, Unfinished
from .functions import is_items_own, kind_of, name_of, not_an_ending
from .offload import InThread, Offload, OnExecutor
from .pool import Pool, Seat
from .process import InProcess
from .rate import Rate
from .resources import Resource
from .retry import Retry
from .timeout import RollingTimeout

RunIn: TypeAlias = Literal["thread", "process"] | Executor


@attrs.frozen
class CallOptions:
    run_in: RunIn | None = None
    timeout: float | None = None
    retry: Retry | None = None
    rate: Rate | None = None
    resource: Resource[Any] | None = None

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
        self, fn: Callable[[Any], Any], options: CallOptions, pool: Pool, seat: Seat
    ) -> None:
        self.fn = fn
        self.offload = offload = _offload_for(fn, options.run_in)
        self._options = options
        self._pool = pool
        self.timeout = RollingTimeout(options.timeout or math.inf)
        self._seat = seat
        plain = offload is None and not (options.timeout or options.retry or options.rate)
        # Returns an awaitable, or, for a bare sync function, the result.
        self.call: Callable[[Any], Any] = fn if plain else self.attempts

    async def attempts(self, item: Any, error: BaseException | None = None) -> Any:
        """Call until it succeeds or retries run out. ``error`` is a first attempt's."""
        options, timeout = self._options, self.timeout
        failures = 0
        while True:
            if error is not None and type(error) is not Unfinished:
                failures += 1
                await self._back_off(error, failures)
            try:
                if type(error) is Unfinished:
                    return await error.awaitable
                if self.offload is not None:
                    timeout.stand_down()
                    await self.offload.prepare()
                if options.rate is not None:
                    await self._obey(options.rate, item)
                if options.timeout is None:
                    result = self._begin(item)
                    awaitable = type(result) is CoroutineType or is_awaitable(result)
                    return await result if awaitable else result
                with timeout:
                    result = self.fn(item) if self.offload is None else self._begin(item)
                    if type(result) is not CoroutineType and not is_awaitable(result):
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
        if type(chunk.error) is Unfinished:
            return await chunk.error.awaitable
        if chunk.error is not None:
            raise _Carried(chunk.error)
        return chunk.results[0]

    async def _back_off(self, error: BaseException, failures: int) -> None:
        retry = self._options.retry
        delay = retry._delay(error, failures) if retry and is_items_own(error) else None
        if delay is None:
            if failures > 1:
                add_note(error, f"after {failures} attempts")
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
        self._pool.on_allowed(self._seat)

    async def aclose(self) -> None:
        self.timeout.stand_down()
        if self.offload is not None:
            await self.offload.aclose()


def _offload_for(fn: Callable[[Any], Any], run_in: RunIn | None) -> Offload | None:
    if isinstance(run_in, Executor):
        return OnExecutor(run_in)
    if run_in is None:
        return None
    return InThread() if run_in == "thread" else InProcess(fn)


class _Carried(Exception):
    """Takes any exception out of a coroutine, even a StopIteration."""

    def __init__(self, error: BaseException) -> None:
        self.error = error
