"""The intake of an ``expand`` stage, whose calls add to its own input."""

from collections import deque
from collections.abc import Callable, Hashable
from typing import Any

import attrs
import trio

from ..._base.kinds import is_awaitable
from ..._base.mistakes import ProgramError
from ..._base.nothing import NOTHING
from .intake import Intake, Supply, Workers


class TooMuchPending(ProgramError, RuntimeError):
    pass


def _too_much(name: str, max_pending: int) -> TooMuchPending:
    return TooMuchPending(
        f"stage {name!r} has more than max_pending={max_pending} items waiting to start; "
        "pass unique= if they repeat, or raise max_pending"
    )


class ExpandingIntake(Intake):
    """Added items start before new ones from upstream, which keeps the frontier small."""

    def __init__(
        self,
        supply: Supply,
        workers: Workers,
        unique: Callable[[Any], Hashable] | None,
        max_pending: int,
        may_repeat: bool,
    ) -> None:
        super().__init__(supply._replace(in_bulk=False), workers)
        self._unique = unique
        self._max_pending = max_pending
        self._holds_adds = may_repeat or bool(supply.call.run_in)
        self._frontier: deque[Any] = deque()
        self._seen: set[Hashable] = set()
        self._stopping = False
        self._overflow: TooMuchPending | None = None

    def wrap(self, fn: Callable[..., Any]) -> Callable[[Any], Any]:
        if self._holds_adds:
            return HoldingAdds(fn, self._workers.name, self._max_pending)
        return lambda item: fn(item, self.add)

    def unwrap(self, result: Any) -> Any:
        """Return what the user's function did, given what the one from `wrap` did."""
        if self._holds_adds:
            result, added = result
            for item in added:
                self.add(item)
        if self._overflow is not None:  # the function swallowed it
            raise self._overflow
        return result

    def add(self, item: Any) -> None:
        if not self._is_new(item):
            return
        if len(self._frontier) >= self._max_pending:
            self._overflow = _too_much(self._workers.name, self._max_pending)
            raise self._overflow
        self.added += 1
        if not self._stopping:
            self._frontier.append(item)
            self._workers.on_ready()

    @trio.lowlevel.disable_ki_protection
    def _is_new(self, item: Any) -> bool:
        if self._unique is None:
            return True
        known = len(self._seen)
        self._seen.add(self._unique(item))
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
                self._workers.fail((self.started - 1, item), error)
                return NOTHING
        return item

    def stop(self) -> None:
        """The frontier is a source, and may be endless, so it is abandoned."""
        self._stopping = True
        self._frontier.clear()
        self._workers.on_ready()

    @property
    def drained(self) -> bool:
        return super().drained and not self._frontier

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
        return finish() if is_awaitable(result) else (result, added)
