"""How one worker makes a call: retry around throttle around rate around timeout."""

import math
from collections.abc import Callable
from types import CoroutineType
from typing import Any

import trio

from .._base.kinds import is_awaitable
from .._base.mistakes import SyncFunctionError, mark_as_program_error
from .._base.raising import add_note, raise_as_is, set_context, unwrapped
from .._base.refusals import seconds_refused
from .._base.turns import TURN_SECONDS
from .._remote.calls import Unfinished
from .blame import Record
from .bottom import Kind
from .functions import is_items_own, not_an_ending
from .offload.base import Offload
from .offload.chunks import Chunk
from .pool import Pool, Seat
from .rate import Claim
from .throttle import OutOfPatience, Throttle
from .timeout import RollingTimeout


class Caller:
    """One worker's way to call ``fn(item)``.

    With no option that needs more, `call` is ``fn`` itself. Then, if the pool has a throttle, use
    `attempts` while that is engaged, and for an item whose call has raised.
    """

    def __init__(
        self, fn: Callable[[Any], Any], offload: Offload | None, pool: Pool, seat: Seat
    ) -> None:
        self.fn = fn
        self.offload = offload
        self._pool = pool
        self._options = options = pool.options
        self.timeout = RollingTimeout(options.timeout or math.inf)
        self._seat = seat
        plain = offload is None and not (options.timeout or options.retry or pool.rates)
        # Returns an awaitable, or, for a bare sync function, the result.
        self.call: Callable[[Any], Any] = fn if plain else self.attempts

    @trio.lowlevel.disable_ki_protection
    async def attempts(
        self, item: Any, error: BaseException | None = None, record: Record | None = None
    ) -> Any:
        """Call until it succeeds or retries run out. ``error`` is that of an attempt before."""
        options, timeout, pool = self._options, self.timeout, self._pool
        while True:
            if error is not None and type(error) is not Unfinished:
                record = record or pool.new_record(self._seat)
                if (error := await self._wait_to_retry(error, record)) is not None:
                    try:  # a coroutine can't raise StopIteration
                        raise_as_is(
                            not_an_ending(error) if isinstance(error, StopIteration) else error
                        )
                    finally:
                        del error  # or its traceback makes a cycle, which keeps the item alive
            try:
                if type(error) is Unfinished:
                    return await error.awaitable
                error = None
                if self.offload is not None or (pool.throttle and pool.throttle.is_engaged):
                    await self.get_ready()
                if pool.rates is not None:
                    if claims := pool.rates.try_start(item, pool.now):
                        await self._wait_for_rates(item, claims)
                    pool.on_allowed(self._seat)
                if options.timeout is None:
                    result = self.fn(item) if self.offload is None else self._run_alone(item)
                    if type(result) is CoroutineType or is_awaitable(result):
                        return await result
                    pool.check_plain(result)
                    return result
                with timeout:
                    result = self.fn(item) if self.offload is None else self._run_alone(item)
                    if type(result) is not CoroutineType and not is_awaitable(result):
                        raise SyncFunctionError(pool.name)
                    return await result
                error = trio.TooSlowError(f"{pool.name!r} took over {options.timeout} s")
                if self.offload is not None:
                    await self.offload.give_up(error)
            except _Carried as carried:
                error = carried.error
            except Exception as caught:
                error = caught

    async def get_ready(self) -> None:
        """Wait for what must come before a call, or a chunk of them, and isn't its own time."""
        pool, seat, throttle = self._pool, self._seat, self._pool.throttle
        if self.offload is not None and not self.offload.is_prepared:
            self.timeout.stand_down()
            with pool.resting(seat):
                await self.offload.prepare(self.fn)
        if throttle is not None and throttle.is_engaged and not throttle.try_start(seat):
            self.timeout.stand_down()
            with pool.waiting_to_call(seat):
                await throttle.wait_to_start(seat)

    async def _wait_for_rates(self, item: Any, claims: list[Claim] | None) -> None:
        """It holds no slot meanwhile. If it must then wait for one, the rates are asked again."""
        pool, throttle = self._pool, self._pool.throttle
        assert pool.rates is not None
        self.timeout.stand_down()
        while claims:
            if throttle is not None:
                throttle.forget(self._seat)
            with pool.waiting_to_call(self._seat):
                await pool.rates.wait_to_start(claims, pool.now)
            if throttle is None or not throttle.is_engaged:
                return
            stamped = pool.now()
            await self.get_ready()
            is_stale = pool.now() - stamped > TURN_SECONDS
            claims = pool.rates.try_start(item, pool.now) if is_stale else None

    async def run_chunk(self, chunk: Chunk) -> None:
        assert self.offload is not None
        await self.offload.run(chunk)
        self._pool.on_chunk_done(chunk)

    async def _run_alone(self, item: Any) -> Any:
        chunk = Chunk(self.fn, [item])
        await self.run_chunk(chunk)
        if type(chunk.error) is Unfinished:
            return await chunk.error.awaitable
        if chunk.error is not None:
            raise _Carried(chunk.take_error())
        return chunk.results[0]

    def give_up(self, error: Exception) -> Exception:
        """Count an error that came after the call had returned. Return what the item fails with."""
        if self._pool.throttle is not None:
            try:
                self._report(self._pool.throttle, error, record := Record())
            except Exception as mistake:
                return mistake
            self._pool.on_given_up(self._seat, record)
        return error

    def _report(self, throttle: Throttle, error: Exception, record: Record) -> float | None:
        """Count a failed attempt. Return what `seconds_refused` does."""
        told: float | None = self._decide(error, seconds_refused, error, self._options.refusal)
        timed_out = isinstance(unwrapped(error), trio.TooSlowError | TimeoutError)
        kind: Kind = "refusal" if told is not None else "timeout" if timed_out else "error"
        self._pool.count_failure(self._seat, kind)
        throttle.fail(self._seat, error, record, kind, told)
        return told

    async def _wait_to_retry(self, error: BaseException, record: Record) -> BaseException | None:
        """Wait for the next attempt. If there is none, return what the item fails with."""
        pool, throttle = self._pool, self._pool.throttle
        if throttle is None or not (isinstance(error, Exception) and is_items_own(error)):
            return error
        try:
            if isinstance(error, OutOfPatience):  # before its call
                raise error
            told = self._report(throttle, error, record)
            with pool.waiting_to_call(self._seat, backing_off=True):
                if await self._back_off(throttle, error, record, told):
                    return None
            if record.calls > 1:
                add_note(error, f"after {record.calls} attempts")
        except OutOfPatience as ending:
            error = ending.error
            if ending.record is not record and not pool.may_delay_items:  # it is another caller's
                error = ConnectionRefusedError(
                    f"every call of {pool.name!r} was refused for patience={throttle.patience:g} s"
                )
        pool.on_given_up(self._seat, record)
        return error

    async def _back_off(
        self, throttle: Throttle, error: Exception, record: Record, told: float | None
    ) -> bool:
        retry = self._options.retry
        if retry is not None and not self._decide(error, retry._covers, error):
            retry = None
        allowed = 1 if retry is None else retry.attempts
        if told is not None and throttle.attempts_spent(record) >= allowed:
            await throttle.appeal(error, record, told, may_wait=self._pool.may_delay_items)
        if throttle.attempts_spent(record) >= allowed:
            return False
        failures = max(1, min(record.spent, allowed - 1))
        delay = 0.0 if retry is None else self._decide(error, retry._delay, failures)
        if told is None or record.is_to_blame:
            await trio.sleep(max(delay, told or 0))
            return True
        await throttle.sit_out(max(delay, told))
        return True

    @staticmethod
    def _decide(error: Exception, fn: Callable[..., Any], *args: object) -> Any:
        """Call code of the user's that says what to do about ``error``. Its own error is fatal."""
        try:
            return fn(*args)
        except Exception as mistake:
            if mistake is not error:
                set_context(mistake, error)
            add_note(mistake, "raised by refusal, Retry.errors or Retry.backoff")
            mark_as_program_error(mistake)
            raise


class _Carried(Exception):
    """Takes any exception out of a coroutine, even a StopIteration."""

    def __init__(self, error: BaseException | None) -> None:
        self.error = error
