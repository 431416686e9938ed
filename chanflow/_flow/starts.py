"""The ways to start a flow from an iterable, a channel or files."""

import inspect
from collections.abc import AsyncIterable, Callable, Iterable
from typing import Any, Literal, overload

from .._base.checks import (
    check_count,
    check_no_yield,
    check_optional,
    check_path,
    check_sync_callable,
)
from .._chain.receive import Receiver
from .._files.chunks import TextChunk
from .flow import Flow
from .plan import Plan, check_flow_capacity
from .sources.base import Reader, Reading, Source
from .sources.channels import ChainReader, ChannelReader
from .sources.files import FilesSource, Line, Path, numbered_lines
from .sources.iterables import IterableReader, IterableSource
from .sources.threads import ThreadReader
from .tracking.items import Tracking


def _start(origin: Source, capacity: int) -> Flow[Any]:
    check_flow_capacity(capacity)
    return Flow(Plan(origin, capacity, (), origin.is_tracked))


def _checked_tracking(ack: Any, nack: Any, resume: Path | None, key: Any) -> Tracking:
    check_optional(check_no_yield, ack=ack, nack=nack)
    check_optional(check_sync_callable, key=key)
    if resume is None and key is not None:
        raise ValueError("a source's key names its items in the state file, so it needs resume=")
    return Tracking(ack, nack, None if resume is None else check_path("resume", resume), key)


def source[T](
    items: Iterable[T] | AsyncIterable[T],
    *,
    run_in: Literal["thread"] | None = None,
    capacity: int = 64,
    total: int | None = None,
    ack: Callable[[list[T]], object] | None = None,
    nack: Callable[[list[T]], object] | None = None,
    resume: Path | None = None,
    key: Callable[[T], object] | None = None,
) -> Flow[T]:
    """Start a flow from an iterable, an async iterable, or a receive channel or stream.

    The run closes the iterator or the channel when it is done with it.

    Args:
        items: The source.
        run_in: "thread", for an iterable that blocks.
        capacity: The size of the flow's links.
        total: How many items there are, for `Progress`, if ``items`` has no length.
        ack: Called, and awaited if need be, with lists of the items that are done: all that was
            made from them has left the flow.
        nack: Likewise, as the run ends, with those that were read and are not done.
        resume: A file that keeps the keys of the items that are done. Later runs skip them.
        key: Gives an item's key for ``resume``. Strings, numbers and paths are their own.
    """
    if not isinstance(items, (Iterable, AsyncIterable)):
        is_factory = inspect.isgeneratorfunction(items) or inspect.isasyncgenfunction(items)
        raise TypeError(
            "source() needs an iterable, an async iterable or a receive channel, got "
            + type(items).__name__
            + ("; call the generator function first" if is_factory else "")
        )
    if run_in not in (None, "thread"):
        raise ValueError(f'a source\'s run_in must be None or "thread", got {run_in!r}')
    if total is not None:
        check_count("total", total, 0)
    tracking = None
    if ack is not None or nack is not None or resume is not None or key is not None:
        tracking = _checked_tracking(ack, nack, resume, key)
    reader: Callable[[Any, Reading], Reader] = IterableReader
    if run_in is not None:
        if not isinstance(items, Iterable):
            raise TypeError("run_in is for sources that block, and this one is async; drop it")
        reader = ThreadReader
    elif hasattr(items, "receive") and isinstance(items, AsyncIterable):
        reader = ChannelReader
        if isinstance(items, Receiver):
            items._check_can_share("source()")
            reader = ChainReader
    return _start(IterableSource(items, reader, total, tracking), capacity)


@overload
def read_lines(
    paths: Path | Iterable[Path],
    *,
    encoding: str = ...,
    errors: str = ...,
    numbered: Literal[False] = ...,
    max_line: int = ...,
    resume: Path | None = ...,
    follow: bool = ...,
    capacity: int = ...,
) -> Flow[str]: ...
@overload
def read_lines(
    paths: Path | Iterable[Path],
    *,
    encoding: str = ...,
    errors: str = ...,
    numbered: Literal[True],
    max_line: int = ...,
    resume: Path | None = ...,
    follow: bool = ...,
    capacity: int = ...,
) -> Flow[Line]: ...
def read_lines(
    paths: Path | Iterable[Path],
    *,
    encoding: str = "utf-8-sig",
    errors: str = "strict",
    numbered: bool = False,
    max_line: int = 2**24,
    resume: Path | None = None,
    follow: bool = False,
    capacity: int = 64,
) -> Flow[Any]:
    """Start a flow of the lines of text files, without their line ends.

    Errors name the file, and come after the lines before them.

    Args:
        paths: One path or several. ".gz", ".bz2", ".xz" and ".zst" files are decompressed,
            and "-" is standard input.
        encoding: As for `open`. The default accepts a byte-order mark.
        errors: As for `open`.
        numbered: Yield a `Line` in place of the bare text.
        max_line: A line with more characters is a `ValueError`, and is not read whole.
        resume: A file that keeps which lines are done. Later runs skip them.
        follow: Read on as the one file grows, and after it is rotated, until the run is stopped.
        capacity: The size of the flow's links.
    """
    split = numbered_lines if numbered else iter
    return _start(FilesSource(paths, encoding, errors, max_line, split, resume, follow), capacity)


def read_chunks(
    paths: Path | Iterable[Path],
    *,
    encoding: str = "utf-8-sig",
    errors: str = "strict",
    max_line: int = 2**24,
    resume: Path | None = None,
    capacity: int = 64,
) -> Flow[TextChunk]:
    """Start a flow of the text of files, a few hundred kilobytes of whole lines at a time.

    A chunk costs far less to pass on, or to send to a process, than its lines would. The
    arguments and the errors are those of `read_lines`. Links hold an eighth of ``capacity``.
    """
    return _start(FilesSource(paths, encoding, errors, max_line, None, resume), capacity)
