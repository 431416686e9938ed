"""A worker process and all that it starts, as one group that only the parent signals."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType

SignalHandler = Callable[[int, FrameType | None], None]

if sys.platform == "win32":

    @contextmanager
    def holding_signals() -> Iterator[None]:
        yield

    def signal_session(leader: int, *, kill: bool) -> None:
        """Windows has no such groups."""

    def begin_session(on_signal: SignalHandler) -> None:
        signal.signal(signal.SIGINT, on_signal)
        threading.Thread(target=_end_with_parent, daemon=True).start()

else:
    import fcntl
    from multiprocessing import resource_tracker

    @contextmanager
    def holding_signals() -> Iterator[None]:
        """A child that this thread starts gets no signal until `begin_session`."""
        resource_tracker.ensure_running()  # first, as starting it unblocks some
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def signal_session(leader: int, *, kill: bool) -> None:
        with suppress(ProcessLookupError, PermissionError):  # macOS's word for only zombies
            os.killpg(leader, signal.SIGKILL if kill else signal.SIGINT)

    def begin_session(on_signal: SignalHandler) -> None:
        """Leave the parent's group. A service manager signals every process all the same."""
        os.setsid()
        for number in signal.sigpending():
            signal.sigwait([number])
        # Unlike an ignored or a blocked signal, a handler isn't passed on to commands.
        stops = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        usual = {number: signal.signal(number, on_signal) for number in stops}
        signal.pthread_sigmask(signal.SIG_SETMASK, [])

        def in_a_fork() -> None:
            for number, handler in usual.items():
                signal.signal(number, handler)

        os.register_at_fork(after_in_child=in_a_fork)
        if sys.platform == "linux":  # the kernel can do this even while a call holds the GIL
            parent = _parent().sentinel
            fcntl.fcntl(parent, fcntl.F_SETOWN, -os.getpid())
            fcntl.fcntl(parent, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(parent, fcntl.F_SETFL, os.O_ASYNC)
        threading.Thread(target=_end_with_parent, daemon=True).start()


def _parent() -> multiprocessing.process.BaseProcess:
    parent = multiprocessing.parent_process()
    assert parent is not None
    return parent


def _end_with_parent() -> None:
    _parent().join()
    signal_session(os.getpid(), kill=True)
    os._exit(1)
