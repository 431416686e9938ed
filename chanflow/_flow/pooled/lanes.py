"""Jobs that take turns by key."""

from collections import deque
from collections.abc import Callable, Hashable
from typing import Any

from ..._base.nothing import NOTHING

Job = tuple[int, Any]  # an item's position in the input, and the item


class Lanes:
    """The first in a lane holds it; an empty lane is deleted."""

    def __init__(self) -> None:
        self._lanes: dict[Hashable, deque[Job]] = {}

    def enter(self, key: Hashable, job: Job) -> bool:
        """Say whether ``job`` holds the lane. If not, `leave` will return it in its turn."""
        lane = self._lanes.get(key)
        if lane is None:
            self._lanes[key] = deque((job,))
        elif lane[0] is not job:
            lane.append(job)
            return False
        return True

    def leave(self, key: Hashable) -> Job | None:
        lane = self._lanes[key]
        lane.popleft()
        if lane:
            return lane[0]
        del self._lanes[key]
        return None


class RateLine:
    """Lets just one worker wait for each key's rate, so that the others serve other keys."""

    def __init__(
        self,
        lanes: Lanes,
        key_of: Callable[[Any], Hashable],
        put_back: Callable[[Job | None], None],
    ) -> None:
        self._lanes = lanes
        self._key_of = key_of
        self._put_back = put_back
        self._held: Any = NOTHING

    def enter(self, job: Job) -> bool:
        key = self._key_of(job[1])
        if not self._lanes.enter(key, job):
            return False
        self._held = key
        return True

    def leave(self) -> None:
        key, self._held = self._held, NOTHING
        if key is not NOTHING:
            self._put_back(self._lanes.leave(key))
