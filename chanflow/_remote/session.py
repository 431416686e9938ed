"""A worker process and all that it starts, as one session that only the parent signals."""

import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import NoReturn

type SignalHandler = Callable[[int, FrameType | None], None]

if sys.platform == "win32":

    @contextmanager
    def holding_signals() -> Generator[None]:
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
    def holding_signals() -> Generator[None]:
        """A child that this thread starts gets no signal until `begin_session`."""
        resource_tracker.ensure_running()  # first, as starting it unblocks some
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def signal_session(leader: int, *, kill: bool) -> None:
        for group in (*_groups_in_session(leader) - {leader}, leader):
            with suppress(ProcessLookupError, PermissionError):  # macOS's word for only zombies
                os.killpg(group, signal.SIGKILL if kill else signal.SIGINT)

    def _groups_in_session(leader: int) -> set[int]:
        """Some commands, such as ``timeout``, make a group of their own. Only /proc shows them."""
        groups = set()
        with suppress(OSError):
            for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
                with suppress(OSError):
                    if os.getsid(pid) == leader:
                        groups.add(os.getpgid(pid))
        return groups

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


def end_fork(error: BaseException | None) -> NoReturn:
    """A fork that comes back from the user's call ends as a script would, and answers nothing."""
    code = error.code if isinstance(error, SystemExit) else error
    try:
        if isinstance(code, BaseException):
            traceback.print_exception(code)
        elif not isinstance(code, int | None):
            print(code, file=sys.stderr)
        sys.stdout.flush()
    finally:
        os._exit(code if isinstance(code, int) else int(code is not None))


def _parent() -> multiprocessing.process.BaseProcess:
    parent = multiprocessing.parent_process()
    assert parent is not None
    return parent


def _end_with_parent() -> None:
    _parent().join()
    signal_session(os.getpid(), kill=True)
    os._exit(1)
