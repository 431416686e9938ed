"""The options for how a call is made, checked."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Any, Literal

import attrs

from .._base.checks import (
    check_callable,
    check_callback,
    check_delay,
    check_optional,
    check_period,
    check_type,
)
from .._base.refusals import RefusalTest
from .._remote.packing import pack
from .functions import kind_of, name_of
from .offload.base import Offload, StartHelper
from .offload.executor import OnExecutor
from .offload.process import InProcess
from .offload.thread import InThread
from .rate import Rate, Rates
from .resources import Resource
from .retry import Retry

PATIENCE = 300.0

type RunIn = Literal["thread", "process"] | Executor


@attrs.frozen
class CallOptions:
    run_in: RunIn | None = None
    timeout: float | None = None
    retry: Retry | None = None
    rate: Rate | Sequence[Rate] | None = None
    refusal: RefusalTest | None = None
    patience: float = PATIENCE
    resource: Resource[Any] | None = None

    def check(self, fn: Callable[..., Any]) -> None:
        check_optional(check_period, timeout=self.timeout)
        check_optional(check_callable, resource=self.resource)
        if self.retry is not None:
            check_type("retry", self.retry, Retry, "a Retry", "write retry=Retry(3)")
        for rate in self._each_rate():
            check_type("rate", rate, Rate, "a Rate or a list of them", "write rate=Rate(10)")
        check_optional(check_callback, refusal=self.refusal)
        if isinstance(self.refusal, type):
            name = self.refusal.__name__
            raise TypeError(f"refusal must be a function, such as lambda e: isinstance(e, {name})")
        check_delay("patience", self.patience)
        if self.run_in is not None:
            self._check_run_in(fn)

    def check_can_pause(self, *, is_auto: bool) -> None:
        if (self.refusal is not None or self.patience != PATIENCE) and not (is_auto or self.retry):
            raise ValueError("refusal and patience have no effect without Auto workers, or a retry")

    def _each_rate(self) -> Sequence[Any]:
        if isinstance(self.rate, list | tuple):
            return self.rate
        return () if self.rate is None else (self.rate,)

    def make_rates(self) -> Rates | None:
        return Rates(rates) if (rates := self._each_rate()) else None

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
