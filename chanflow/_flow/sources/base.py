"""What a flow knows of its source."""

from abc import ABC, abstractmethod

from ..segments.base import Segment, Shared
from ..segments.feeds import Feed
from ..segments.fused import FusedSegment


class Source(ABC):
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
    def segment(self, shared: Shared, capacity: int) -> Segment: ...


def fed_by(feed: Feed, shared: Shared, capacity: int) -> FusedSegment:
    segment = FusedSegment(shared, capacity)
    segment.set_feed(feed, listed=True)
    return segment
