"""The intake of an ``expand`` stage, whose calls add to its own input."""

from collections import deque
from collections.abc import Callable, Hashable
from inspect import isawaitable
from typing import Any

import attrs
import trio

from ..._base.nothing import NOTHING
from ..failures import TooMuchPending
from ..meters import Inlet
from ..stages import CallStage
from .intake import Intake


def _too_much(name: str, max_pending: int) -> TooMuchPending:
    return TooMuchPending(
        f"stage {name!r} has more than max_pending={max_pending} items waiting to start; "
        "pass unique= if they repeat, or raise max_pending"
    )


class ExpandingIntake(Intake):
    """Added items start before new ones from upstream, which keeps the frontier small."""

    def __init__(self, inlet: Inlet, stage: CallStage) -> None:
        super().__init__(inlet, stage.key, in_bulk=False)
        self._stage = stage
        self._frontier: deque[Any] = deque()
        self._seen: set[Hashable] = set()
        self._added = 0
        self._stopping = False
        self.overflow: TooMuchPending | None = None

    def add(self, item: Any) -> None:
        if not self._is_new(item):
            return
        if len(self._frontier) >= self._stage.max_pending:
            self.overflow = _too_much(self._stage.name, self._stage.max_pending)
            raise self.overflow
        self._added += 1
        if not self._stopping:
            self._frontier.append(item)
            self.on_ready()

    @trio.lowlevel.disable_ki_protection
    def _is_new(self, item: Any) -> bool:
        if self._stage.unique is None:
            return True
        known = len(self._seen)
        self._seen.add(self._stage.unique(item))
        return len(self._seen) > known

    def _next_item(self) -> Any:
        if self._frontier:
            return self._frontier.popleft()
        while (item := super()._next_item()) is not NOTHING:
            try:
                if self._is_new(item):
                    break
                self.skipped += 1
            except Exception as error:
                self.started += 1
                self.on_bad_key((self.started - 1, item), error)
                return NOTHING
        return item

    def stop(self) -> None:
        """The frontier is a source, and may be endless, so it is abandoned."""
        self._stopping = True
        self._frontier.clear()
        self.on_end()

    @property
    def drained(self) -> bool:
        return super().drained and not self._frontier

    @property
    def added(self) -> int:
        return self._added

    @property
    def pending(self) -> int:
        return len(self._frontier)


@attrs.frozen
class HoldingAdds:
    """Calls ``fn(item, add)``, and returns the result with what it added.

    It is for calls that run elsewhere, or that may be retried and would add things twice.
    """

    fn: Callable[..., Any]
    name: str
    max_pending: int

    def __call__(self, item: Any) -> Any:
        added: list[Any] = []

        def add(new_item: Any) -> None:
            if len(added) >= self.max_pending:
                raise _too_much(self.name, self.max_pending)
            added.append(new_item)

        async def finish() -> tuple[Any, list[Any]]:
            return await result, added

        result = self.fn(item, add)
        return finish() if isawaitable(result) else (result, added)
