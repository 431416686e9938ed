"""What the engine asks of a source."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, Iterable, Sequence, Set
from typing import Any, NamedTuple, Protocol

import trio

from ..._base.supervisor import Supervisor
from ..._chain.receive import Receiver
from ..._chain.state import Chain
from ..statistics import Progress
from ..tracking.books import Books
from ..tracking.items import Tracking


class Reader(ABC):
    """One run's reading of a source."""

    name = "source"
    has_senders = False  # closing it raises an error in other tasks
    is_async = False  # `read` returns an async iterable
    can_leave = True  # after `stop`, the rest of what `read` returned needn't be iterated
    can_end = False  # `read` may end before its inputs do
    can_time_out = False  # cancelling `read` loses nothing
    may_linger = False  # it has a task of its own, and after `stop`, `read` may still wait
    strict_chains: tuple[Chain[Any], ...] = ()  # those that nothing may read ahead of
    stopped = False
    has_failed = False  # what `read` has raised is its own error, and not an input's

    def begin(self, most: float) -> None:  # noqa: B027
        """Called before the first `read`. The flow needs no more than ``most`` items."""

    @abstractmethod
    async def read(self, in_bulk: int) -> Iterable[Any] | AsyncIterable[Any] | None:
        """Return the next items, or None at the end.

        A list has been taken from the source whole. Anything else is read only as far as it
        is iterated, and is closed afterwards. Up to ``in_bulk`` items would wait for no call.
        """

    def stop(self) -> None:
        """Make `read` end once it has returned what the source can't take back."""
        self.stopped = True

    async def aclose(self) -> None:  # noqa: B027
        pass

    @property
    def read_ahead(self) -> int:
        """Items that it has taken from the source, and that `read` has not returned."""
        return 0

    def leftovers(self) -> list[Any]:
        """After `aclose`, the items of `read_ahead`."""
        return []

    def progress(self, finished: int) -> Progress | None:
        """How far the job has got, given that this many of its items are finished."""
        return None


class Forked(Protocol):
    """What the reader of some branches' results needs of the fork before them."""

    ending: Exception | None

    def returned(self, index: int, results: list[Any]) -> list[Any]: ...
    def on_branch_ended(self, index: int) -> None: ...
    def on_branch_failed(self, error: Exception) -> None: ...


class Reading(NamedTuple):
    """What a run gives a source to open with."""

    supervisor: Supervisor
    capacity: int
    inputs: Sequence[Receiver[Any]]  # the results of `Plan.inputs`
    books: Books | None  # if its own items are tracked, or any input's
    bare_inputs: Set[int] = frozenset()  # those that aren't
    cues: Sequence[trio.Event] = ()  # each starts an input, under `Source.cues_inputs`
    fork: Forked | None = None


class Source(ABC):
    """The immutable description of a source, apart from whether it has been used up."""

    scale = 1  # its items are large, so default links hold this many times fewer
    is_tracked = False
    can_end = False  # see `Reader.can_end`
    cues_inputs = False  # they don't start with the run
    makes_values = False  # its items are not its inputs' results themselves
    tracking: Tracking | None = None  # if the engine is to put its items in their envelopes
    resume: str | None = None
    paths: Sequence[str] = ()  # the files that it reads
    total: int | None = None  # its size, if it was told

    def __init__(self, *, single_use: bool) -> None:
        self._single_use = single_use
        self._spent = False

    def claim(self) -> None:
        if self._spent:
            raise RuntimeError(
                f"{self} can be read only once, and has already been opened; make a new flow "
                "with a fresh source, or start from a list"
            )
        self._spent = self._single_use

    @abstractmethod
    def open(self, reading: Reading) -> Reader: ...
