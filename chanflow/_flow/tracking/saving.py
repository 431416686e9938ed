"""Opening and saving a run's state file, in step with its output files."""

import math
import os
from contextlib import ExitStack
from typing import Any, Protocol

import trio
from outcome import Error, Outcome, capture
from trio.lowlevel import enable_ki_protection

from ..._base.raising import raise_as_is
from ..._base.supervisor import Supervisor
from ..._base.threads import in_thread
from ..._files.state import StateFile, start_over
from ..._files.writing import LineWriter, Written
from .outputs import Output
from .tracker import Tracker

_INTERVAL = 1.0
_REST_SECONDS = 0.001
_REST_EVERY = 0.01


class Resumable(Protocol):
    """A ledger that is kept in the state file."""

    kind: str
    skipped: int

    @property
    def has_news(self) -> bool: ...

    def load(self, saved: Any, state: StateFile, number: int) -> None:
        """Called in a thread, before any item is read."""

    def snapshot(self) -> tuple[Any, list[str]]:
        """Return what replaces ``saved``, and the keys to add."""

    def close(self) -> None: ...


class Saver:
    def __init__(self, tracker: Tracker, path: str) -> None:
        self.ledgers: list[Resumable] = []
        self._outputs: list[Output] = []
        self._tracker = tracker
        self._path = path
        self._state: StateFile | None = None  # None unless it may be saved to
        self._open = ExitStack()
        self._lock = trio.Lock()
        self._loading: Outcome[None] | None = None
        self._next_rest = math.inf

    def add_output(self, writer: LineWriter) -> Output:
        self._outputs.append(output := Output(writer, self._tracker))
        return output

    async def open(self) -> None:
        """Each source and each writer calls it, and all of them get its error."""
        async with self._lock:
            if self._loading is None:
                self._loading = await in_thread(capture, self._load)
        if isinstance(self._loading, Error):
            raise_as_is(self._loading.error)

    def _load(self) -> None:
        state = StateFile(self._path)
        self._open.callback(state.close)
        kinds = [ledger.kind for ledger in self.ledgers]
        job = state.load() or {
            "sources": [{"kind": kind, "saved": None} for kind in kinds],
            "outputs": [[0, 0] for _ in self._outputs],
        }
        outputs = [Written(*each) for each in job["outputs"]]
        if [each["kind"] for each in job["sources"]] != kinds or len(outputs) != len(self._outputs):
            raise ValueError(
                f"{self._path} belongs to a job with other sources or outputs; give resume= "
                f"another path, or {start_over(self._path)}"
            )
        for number, (ledger, each) in enumerate(zip(self.ledgers, job["sources"], strict=True)):
            self._open.callback(ledger.close)
            ledger.load(each["saved"], state, number)
        for output, written in zip(self._outputs, outputs, strict=True):
            self._check(output.writer, written)
        for output, written in zip(self._outputs, outputs, strict=True):
            self._open.callback(output.writer.close)
            output.writer.cut_back(written.length)
            output.kept = written.length
        self._state = state

    def _check(self, writer: LineWriter, written: Written) -> None:
        if written.length and not writer.fits(written):
            fault = "no longer begins with"
            if not os.path.exists(writer.path):
                fault = "doesn't exist, and should hold"
            elif os.path.getsize(writer.path) < written.length:
                fault = "is shorter than"
            raise ValueError(
                f"{writer.path} {fault} the {written.length:,} bytes that {self._path} counts as "
                f"written; put it back, or {start_over(self._path)}"
            )
        if written.length and not writer.can_continue(written.length):
            raise ValueError(
                f"{writer.path} was written in another encoding; pass that one to write_lines, "
                f"or {start_over(self._path)}"
            )

    @enable_ki_protection
    async def keep_up(self, supervisor: Supervisor) -> None:
        due = trio.current_time()
        while True:
            self._tracker.tell_ledgers()
            if self._state is not None and any(ledger.has_news for ledger in self.ledgers):
                await trio.sleep_until(due)
                due = trio.current_time() + _INTERVAL
                await self._save()
            else:
                await self._tracker.news.park()

    async def _save(self) -> None:
        with trio.CancelScope(shield=True):
            async with self._lock:
                if self._state is not None:
                    self._tracker.tell_ledgers()
                    snapshots = [ledger.snapshot() for ledger in self.ledgers]
                    lengths = [(output.writer, output.kept) for output in self._outputs]
                    self._next_rest = trio.current_time() + _REST_EVERY
                    await in_thread(self._write, snapshots, lengths)
                    self._next_rest = math.inf

    async def make_way(self) -> None:
        """A loop that never sleeps can keep the GIL from a save for seconds."""
        if self._next_rest < math.inf and self._next_rest <= (now := trio.current_time()):
            self._next_rest = now + _REST_EVERY
            await trio.sleep(_REST_SECONDS)

    def _write(
        self, snapshots: list[tuple[Any, list[str]]], lengths: list[tuple[LineWriter, int]]
    ) -> None:
        # A failed sync may succeed the next time, with the data lost. So nothing more is saved.
        state, self._state = self._state, None
        assert state is not None
        job = {
            "outputs": [writer.sync(length) for writer, length in lengths],
            "sources": [
                {"kind": ledger.kind, "saved": saved}
                for ledger, (saved, _) in zip(self.ledgers, snapshots, strict=True)
            ],
        }
        state.save(job, {number: keys for number, (_, keys) in enumerate(snapshots) if keys})
        self._state = state

    async def finish(self) -> None:
        try:
            await self._save()
        finally:
            self._state = None
            with trio.CancelScope(shield=True):
                await in_thread(self._open.close)
