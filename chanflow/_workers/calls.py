"""How one worker makes a call: retry around rate around timeout."""

import math
from collections.abc import Callable
from concurrent.futures import Executor
from types import CoroutineType
from typing import Any, Literal, TypeAlias

import attrs
import trio

from .._base.checks import check_callable, check_optional, check_period, check_type
from .._base.kinds import is_awaitable
from .._base.mistakes import SyncFunctionError
from .._base.raising import add_note, raise_as_is
from .._remote.calls import Unfinished
from .._remote.packing import pack
from .functions import is_items_own, kind_of, name_of, not_an_ending
from .offload.base import Offload, StartHelper
from .offload.chunks import Chunk
from .offload.executor import OnExecutor
from .offload.process import InProcess
from .offload.thread import InThread
from .pool import Pool, Seat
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
        for what, value in {"function": fn, "resource": self.resource}.items():
            try:
                pack(value, what)
            except Exception as error:
                raise TypeError(
                    f'run_in="process" needs a {what} that can be pickled, and {name_of(value)!r} '
                    "can't be; define it with def at the top level of a module"
                ) from error

    def make_offload(self, start_helper: StartHelper) -> Offload | None:
        if self.run_in is None:
            return None
        if isinstance(self.run_in, Executor):
            return OnExecutor(self.run_in)
        return InThread(start_helper) if self.run_in == "thread" else InProcess(self.timeout)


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
        self.timeout = RollingTimeout(options.timeout or math.inf)
        self._seat = seat
        plain = offload is None and not (options.timeout or options.retry or options.rate)
        # Returns an awaitable, or, for a bare sync function, the result.
        self.call: Callable[[Any], Any] = fn if plain else self.attempts

    @trio.lowlevel.disable_ki_protection
    async def attempts(self, item: Any, error: BaseException | None = None) -> Any:
        """Call until it succeeds or retries run out. ``error`` is a first attempt's."""
        options, timeout = self._options, self.timeout
        failures = 0
        while True:
            if error is not None and type(error) is not Unfinished:
                failures += 1
                if not await self._back_off(error, failures):
                    try:
                        raise_as_is(not_an_ending(error))
                    finally:
                        del error  # or its traceback makes a cycle, which keeps the item alive
            try:
                if type(error) is Unfinished:
                    return await error.awaitable
                if self.offload is not None:
                    timeout.stand_down()
                    await self.offload.prepare(self.fn)
                if options.rate is not None:
                    await self._obey(options.rate, item)
                error = None
                if options.timeout is None:
                    result = self._begin(item)
                    awaitable = type(result) is CoroutineType or is_awaitable(result)
                    return await result if awaitable else result
                with timeout:
                    result = self.fn(item) if self.offload is None else self._begin(item)
                    if type(result) is not CoroutineType and not is_awaitable(result):
                        raise SyncFunctionError(self._pool.name)
                    return await result
                error = trio.TooSlowError(f"{self._pool.name!r} took over {options.timeout} s")
                if self.offload is not None:
                    await self.offload.give_up(error)
            except _Carried as carried:
                error = carried.error
            except Exception as caught:
                error = caught

    def _begin(self, item: Any) -> Any:
        return self.fn(item) if self.offload is None else self._run_alone(item)

    async def run_chunk(self, chunk: Chunk) -> None:
        assert self.offload is not None
        await self.offload.run(chunk)
        self._pool.on_weighed(chunk.item_bytes, chunk.result_bytes)

    async def _run_alone(self, item: Any) -> Any:
        chunk = Chunk(self.fn, [item])
        await self.run_chunk(chunk)
        if type(chunk.error) is Unfinished:
            return await chunk.error.awaitable
        if chunk.error is not None:
            raise _Carried(chunk.take_error())
        return chunk.results[0]

    async def _back_off(self, error: BaseException, failures: int) -> bool:
        """Wait for the next attempt, or say that there is none."""
        retry = self._options.retry
        delay = retry._delay(error, failures) if retry and is_items_own(error) else None
        if delay is None:
            if failures > 1:
                add_note(error, f"after {failures} attempts")
            return False
        with self._pool.resting(self._seat):
            await trio.sleep(delay)
        return True

    async def _obey(self, rate: Rate, item: Any) -> None:
        now = self._pool.now
        key = None if rate.key is None else rate.key(item)
        if not rate._try_start(key, now):
            self.timeout.stand_down()
            with self._pool.resting(self._seat):
                await rate._wait_to_start(key, now)
        self._pool.on_allowed(self._seat)


class _Carried(Exception):
    """Takes any exception out of a coroutine, even a StopIteration."""

    def __init__(self, error: BaseException | None) -> None:
        self.error = error
