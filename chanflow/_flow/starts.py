"""The ways to start a flow."""

import inspect
from collections.abc import AsyncIterable, Iterable
from typing import Any, Literal, TypeVar, overload

import trio

from .._base.checks import check_count, check_type
from .._chain.receive import Receiver
from .._files.chunks import TextChunk
from .._select.selector import check_budget
from .flow import Flow
from .plan import Plan
from .sources.base import Source
from .sources.channels import ChainReader, ChannelReader
from .sources.files import FilesSource, Line, Path, numbered_lines
from .sources.iterables import IterableReader, IterableSource
from .sources.merge import MergeSource
from .sources.threads import ThreadReader

T = TypeVar("T")


def _start(origin: Source, capacity: int, inputs: tuple[Plan, ...] = ()) -> Flow[Any]:
    check_count("capacity", capacity, 1, "for a link with no buffer or no bound, use buffer()")
    return Flow(Plan(origin, capacity, inputs))


def source(
    items: Iterable[T] | AsyncIterable[T],
    *,
    run_in: Literal["thread"] | None = None,
    capacity: int = 64,
) -> Flow[T]:
    """Start a flow from an iterable, an async iterable or a receive channel.

    The run closes the iterator or the channel when it is done with it.

    Args:
        items: The source.
        run_in: "thread", for an iterable that blocks.
        capacity: The size of the flow's links.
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
    if run_in is not None:
        if not isinstance(items, Iterable):
            raise TypeError("run_in is for sources that block, and this one is async; drop it")
        return _start(IterableSource(items, ThreadReader), capacity)
    if not isinstance(items, trio.abc.ReceiveChannel):
        return _start(IterableSource(items, IterableReader), capacity)
    reader = ChainReader if isinstance(items, Receiver) else ChannelReader
    return _start(IterableSource(items, reader), capacity)


@overload
def read_lines(
    paths: Path | Iterable[Path],
    *,
    encoding: str = ...,
    errors: str = ...,
    numbered: Literal[False] = ...,
    max_line: int = ...,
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
    capacity: int = ...,
) -> Flow[Line]: ...
def read_lines(
    paths: Path | Iterable[Path],
    *,
    encoding: str = "utf-8-sig",
    errors: str = "strict",
    numbered: bool = False,
    max_line: int = 2**24,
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
        capacity: The size of the flow's links.
    """
    split = numbered_lines if numbered else iter
    return _start(FilesSource(paths, encoding, errors, max_line, split), capacity)


def read_chunks(
    paths: Path | Iterable[Path],
    *,
    encoding: str = "utf-8-sig",
    errors: str = "strict",
    max_line: int = 2**24,
    capacity: int = 64,
) -> Flow[TextChunk]:
    """Start a flow of the text of files, a few hundred kilobytes of whole lines at a time.

    A chunk costs far less to pass on, or to send to a process, than its lines would. The
    arguments and the errors are those of `read_lines`. Links hold an eighth of ``capacity``.
    """
    return _start(FilesSource(paths, encoding, errors, max_line, None), capacity)


def merge(*flows: Flow[T], budget: int = 64, capacity: int = 64) -> Flow[T]:
    """Start a flow of the results of several flows, served fairly. If one fails, the run does.

    Args:
        *flows: The inputs. Each keeps its own order.
        budget: The most items from one input in a round, as for `Selector`.
        capacity: The size of the merged flow's links.
    """
    if not flows:
        raise ValueError("merge needs at least one flow")
    for flow in flows:
        check_type("each input of merge", flow, Flow, "a Flow", "wrap it in source()")
    check_budget(budget)
    return _start(MergeSource(budget), capacity, tuple(flow._plan for flow in flows))
