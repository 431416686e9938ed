"""One worker process, as its parent sees it.

It has a pipe of its own, so a death at any byte is only the end of that pipe. Every wait may be
cancelled, and taken up again later.
"""

import multiprocessing
import socket
import threading
from collections.abc import Generator
from contextlib import ExitStack, contextmanager, suppress

import trio
from trio.lowlevel import checkpoint_if_cancelled, notify_closing, wait_readable, wait_writable

from ..._base.threads import in_thread
from ..._base.turns import current_turn
from ..._remote.child import Answer, Verb, serve
from ..._remote.journal import Journal
from ..._remote.packing import Large
from ..._remote.pipe import Pipe
from ..._remote.session import holding_signals, signal_session

_SOCKET_BYTES = 1 << 20


class Child:
    def __init__(self, journal: Journal) -> None:
        self.request: str | None = "start"  # what it has yet to answer
        self.exit_code: int | None = None
        self.gone = trio.Event()  # and so is all that it started
        self.sent_by_pipe: list[Large] = []  # since the last request
        self._journal = journal
        self._turn = current_turn()

    async def launch(self) -> None:
        """Unless this raises, `aclose` must follow."""
        with ExitStack() as undo:
            ours, theirs = _socket_pair()
            self._pipe = Pipe(undo.enter_context(ours))
            with theirs:
                context = multiprocessing.get_context("spawn")
                self._process = context.Process(target=serve, args=(theirs, self._journal.memory))
                self._journal.clear()
                await in_thread(self._start, trio.lowlevel.current_trio_token())
            undo.pop_all()

    def _start(self, token: trio.lowlevel.TrioToken) -> None:
        with holding_signals():
            self._process.start()
        try:
            threading.Thread(target=self._outlive, args=[token], daemon=True).start()
        except RuntimeError:
            self._process.kill()
            self._process.join()
            raise

    def _outlive(self, token: trio.lowlevel.TrioToken) -> None:
        """End what it started at once, while its number can't yet have gone to another."""
        self._process.join()
        signal_session(self._pid, kill=True)
        with suppress(trio.RunFinishedError):
            token.run_sync_soon(self._on_gone)

    @property
    def _pid(self) -> int:
        assert self._process.pid is not None
        return self._process.pid

    def _on_gone(self) -> None:
        self.exit_code = self._process.exitcode
        with suppress(OSError):  # a fork that has left the session may hold the other end
            self._pipe.socket.shutdown(socket.SHUT_RDWR)
        self.gone.set()

    async def ask(self, verb: Verb, argument: object) -> Answer | None:
        self.request = verb
        self.sent_by_pipe = []
        self._pipe.post((verb, argument))
        return await self.answer()

    async def answer(self) -> Answer | None:
        """Finish the last request. None means that the child has died."""
        try:
            while not isinstance(message := await self._step(), Answer):
                if isinstance(message, Large):
                    self.sent_by_pipe.append(message)
        except OSError:
            self.kill()  # it may only have closed its pipe
            await self.gone.wait()
            return None
        self.request = None
        return message

    async def _step(self) -> object:
        pipe, turn = self._pipe, self._turn
        if turn.spend():
            await turn.pause()
            await checkpoint_if_cancelled()
        try:
            if not pipe.unsent:
                return pipe.receive_some()
            pipe.send_some()
        except BlockingIOError:
            await (wait_writable if pipe.unsent else wait_readable)(pipe.socket)
            turn.restart()
        return None

    def interrupt(self) -> None:
        """Raise KeyboardInterrupt in the running call, and in the commands that it runs."""
        self._journal.interrupt()
        signal_session(self._pid, kill=False)

    def kill(self) -> None:
        self._process.kill()

    @contextmanager
    def killed_after(self, seconds: float) -> Generator[None]:
        """Shield a wait for the child. The seconds are real, whatever trio's clock is."""
        timer = threading.Timer(seconds, self.kill)
        timer.start()
        try:
            with trio.CancelScope(shield=True):
                yield
        finally:
            timer.cancel()
            timer.join()

    async def aclose(self, seconds: float) -> None:
        """It has that long to exit by itself."""
        notify_closing(self._pipe.socket)
        with self._pipe.socket, suppress(OSError):
            self._pipe.socket.shutdown(socket.SHUT_RDWR)  # a fork of ours may hold it too
        with self.killed_after(seconds):
            await self.gone.wait()
        del self._process, self._pipe, self._journal  # a traceback may keep this object


def _socket_pair() -> tuple[socket.socket, socket.socket]:
    pair = socket.socketpair()
    for sock in pair:
        with suppress(OSError):
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BYTES)
        if sock.family in (socket.AF_INET, socket.AF_INET6):  # as on Windows
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    pair[0].setblocking(False)
    return pair
