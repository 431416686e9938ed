"""A worker process's life: it answers requests until its pipe ends.

A request names a method of `_Worker`, and gives its argument. Results that are too large for the
journal are sent as they come, and then an `Answer`. The first answer is unasked: it has started.
"""

import io
import os
import socket
import sys
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import partial
from time import perf_counter, process_time
from types import FrameType
from typing import Any, Literal, NamedTuple

from .._base.nothing import NOTHING
from .._base.raising import is_passing_on
from .calls import make_calls
from .errors import PackedError
from .journal import Journal
from .packing import Packed, pack, unpack
from .pipe import Pipe
from .session import begin_session, end_fork

type Verb = Literal["enter", "load", "run", "leave"]

_resource: object = None


class Answer(NamedTuple):
    error: PackedError | None = None
    seconds: float = 0.0
    cpu_seconds: float = 0.0


class OwnResource:
    """Unpickles as the resource that this process has entered."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _own_resource, ()


def _own_resource() -> object:
    return _resource


def _cpu_seconds() -> float:
    commands = os.times()
    return process_time() + commands.children_user + commands.children_system


def serve(sock: socket.socket, memory: Any) -> None:
    sock.set_inheritable(False)
    sock.setblocking(True)
    worker = _Worker(Pipe(sock), Journal(memory))
    begin_session(worker.on_signal)
    with sock, suppress(ConnectionError):
        worker.serve()


class _Worker:
    def __init__(self, pipe: Pipe, journal: Journal) -> None:
        self._pipe = pipe
        self._journal = journal
        self._fn: Callable[[Any], Any] = NOTHING
        self._manager: AbstractContextManager[Any] | None = None
        self._is_a_fork = False
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=lambda: setattr(self, "_is_a_fork", True))
        # What a call has printed must not be lost when a later one is killed.
        self._stdout = sys.stdout if isinstance(sys.stdout, io.TextIOWrapper) else None
        if self._stdout is not None:
            self._stdout.reconfigure(line_buffering=True)

    def serve(self) -> None:
        self._send(Answer())
        while True:
            self._send(self._answer(*self._receive()))

    def _answer(self, verb: Verb, argument: Any) -> Answer:
        began, cpu_before, packed = perf_counter(), _cpu_seconds(), None
        try:
            getattr(self, verb)(argument)
        except BaseException as error:
            packed = PackedError.of(error)
        return Answer(packed, perf_counter() - began, _cpu_seconds() - cpu_before)

    def enter(self, factory: Packed) -> None:
        self._interruptibly(self._enter, factory)

    def _enter(self, factory: Packed) -> None:
        global _resource
        manager = unpack(factory, "the resource")()
        if not isinstance(manager, AbstractContextManager):
            raise TypeError(
                f'with run_in="process", resource must make a plain context manager, got '
                f"{type(manager).__name__}; write it with contextlib.contextmanager"
            )
        _resource = manager.__enter__()
        self._manager = manager

    def load(self, fn: Packed) -> None:
        self._fn = self._interruptibly(partial(unpack, what="the function"), fn)

    def run(self, items: list[Packed]) -> None:
        self._journal.rewind()
        unpacked = (unpack(item, "an item") for item in items)
        make_calls(partial(self._interruptibly, self._fn), unpacked, pack, self._keep)

    def leave(self, packed: PackedError | None) -> None:
        if self._manager is None:
            return
        if packed is None:
            self._manager.__exit__(None, None, None)
            return
        error = packed.unpack()
        try:
            self._manager.__exit__(type(error), error, None)
        except BaseException as raised:
            if not is_passing_on(raised, error):
                raise

    def _interruptibly(self, fn: Callable[[Any], Any], argument: Any) -> Any:
        if self._journal.is_stopped:
            raise KeyboardInterrupt
        try:
            return fn(argument)
        finally:
            if self._is_a_fork:
                end_fork(sys.exception())
            if self._stdout is not None and not self._stdout.closed:
                self._stdout.flush()

    def on_signal(self, number: int, frame: FrameType | None) -> None:
        """Only the parent can interrupt, and only the user's code: a message is never cut."""
        codes = (each.f_code for each, _ in traceback.walk_stack(frame))
        if self._journal.is_interrupted and _Worker._interruptibly.__code__ in codes:
            raise KeyboardInterrupt

    def _keep(self, outcome: Packed) -> None:
        if isinstance(outcome, bytes):
            self._journal.append(outcome)
        else:
            self._send(outcome)
            self._journal.append(b"")

    def _send(self, message: object) -> None:
        self._pipe.post(message)
        while self._pipe.unsent:
            self._pipe.send_some()

    def _receive(self) -> Any:
        while (message := self._pipe.receive_some()) is NOTHING:
            pass
        return message
