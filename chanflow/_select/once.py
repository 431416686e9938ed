"""`select`, in three passes: poll every case, queue on every chain, withdraw the losers.

The first waiter to be woken withdraws the others in the same step, so no second case can
happen. All polling comes before any queueing, so a select never meets itself.
"""

import itertools
import math
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, TypeVar, overload

import trio
from outcome import Outcome, Value
from trio.lowlevel import Abort, checkpoint_if_cancelled, enable_ki_protection

from .._base.calling import call_interruptibly
from .._base.nothing import NOTHING
from .._base.raising import raise_as_is
from .._base.turns import current_turn
from .._chain.errors import yield_before_raising
from .._chain.receive import Receiver
from .._chain.waiters import Waiter
from .cases import Case

A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
D = TypeVar("D")
E = TypeVar("E")
F = TypeVar("F")
G = TypeVar("G")
H = TypeVar("H")

_ENDED = object()
_serial = itertools.count(1)
_last_served = attrgetter("_end._served")

# A case that isn't ready, with the label of the item that it would send.
_Pending = list[tuple[Case[Any], Any]]


class _CaseWaiter(Waiter):
    __slots__ = ("case", "rivals")

    case: Case[Any]
    rivals: "list[_CaseWaiter]"

    def wake(self, outcome: Outcome[Any]) -> None:
        for rival in self.rivals:
            if rival is not self:
                rival.withdraw()
        super().wake(Value((self.case, outcome)))

    def abort(self, _raise_cancel: object) -> Abort:
        for rival in self.rivals:
            rival.withdraw()
        return Abort.SUCCEEDED


def _check_cases(cases: Sequence[object]) -> None:
    if not cases:
        raise ValueError("select needs at least one case; with none it could never return")
    for case in cases:
        if not isinstance(case, Case):
            raise TypeError(
                f"each case must be receiving(rx) or sending(tx, item), got {type(case).__name__}; "
                "only chains and runs can be selected on, but merge() takes any channel as a source"
            )


def _poll(cases: Sequence[Case[Any]], pending: _Pending) -> tuple[Case[Any], Any] | None:
    for case in sorted(cases, key=_last_served):
        try:
            value, label = case._try()
        except trio.EndOfChannel:
            if case._on_end is None:
                continue
            return case, _ENDED
        if value is not NOTHING:
            return case, value
        pending.append((case, label))
    if not pending:
        raise trio.EndOfChannel("every chain in the select has ended")
    return None


async def _wait(pending: _Pending) -> tuple[Case[Any], Any] | None:
    """Return None if the cases need polling again."""
    waiters: list[_CaseWaiter] = []
    # A case that sends is woken by an item's expiry, which makes room.
    next_expiry = math.inf
    for case, label in pending:
        waiter = _CaseWaiter(case._end, None, label)
        waiter.case = case
        waiter.rivals = waiters
        waiters.append(waiter)
        case._enqueue(waiter)
        chain = case._end._chain
        if chain.options.max_age is not None and label is not None:
            next_expiry = min(
                next_expiry, chain.next_expiry, trio.current_time() + chain.options.max_age
            )
    try:
        if next_expiry == math.inf:
            case, outcome = await trio.lowlevel.wait_task_rescheduled(waiter.abort)
        else:
            with trio.move_on_at(next_expiry) as expiry:
                case, outcome = await trio.lowlevel.wait_task_rescheduled(waiter.abort)
            if expiry.cancelled_caught:
                return None
    finally:
        waiters.clear()
        for loser, label in pending:
            if label is not None:  # lighter items may have been queued behind this one
                loser._end._chain.settle()
    try:
        return case, outcome.unwrap()
    except trio.EndOfChannel:
        await trio.lowlevel.checkpoint()
        return None
    except Exception as error:
        raise_as_is(case._end._explain(error) if isinstance(case._end, Receiver) else error)


def _conclude(case: Case[Any], value: Any) -> Any:
    case._end._served = next(_serial)
    if value is _ENDED:
        assert case._on_end is not None
        return call_interruptibly(case._on_end)
    return case._result(value)


@overload
async def select(a: Case[A], /) -> A: ...
@overload
async def select(a: Case[A], b: Case[B], /) -> A | B: ...
@overload
async def select(a: Case[A], b: Case[B], c: Case[C], /) -> A | B | C: ...
@overload
async def select(a: Case[A], b: Case[B], c: Case[C], d: Case[D], /) -> A | B | C | D: ...
@overload
async def select(
    a: Case[A], b: Case[B], c: Case[C], d: Case[D], e: Case[E], /
) -> A | B | C | D | E: ...
@overload
async def select(
    a: Case[A], b: Case[B], c: Case[C], d: Case[D], e: Case[E], f: Case[F], /
) -> A | B | C | D | E | F: ...
@overload
async def select(
    a: Case[A], b: Case[B], c: Case[C], d: Case[D], e: Case[E], f: Case[F], g: Case[G], /
) -> A | B | C | D | E | F | G: ...
@overload
async def select(
    a: Case[A],
    b: Case[B],
    c: Case[C],
    d: Case[D],
    e: Case[E],
    f: Case[F],
    g: Case[G],
    h: Case[H],
    /,
) -> A | B | C | D | E | F | G | H: ...
@overload
async def select(*cases: Case[A]) -> A: ...
@enable_ki_protection
async def select(*cases: Case[Any]) -> Any:
    """Wait until one of the cases can happen, make only that one happen, and return its result.

    Of the cases that are ready, the one whose end was chosen least recently wins. If the
    call is cancelled, none has happened.

    Raises:
        trio.EndOfChannel: Every case receives from an ended chain, and has no ``on_end``.
        SenderFailed: A case receives from a chain that failed.
        trio.BrokenResourceError: A case sends on a chain with no receiver.
    """
    _check_cases(cases)
    turn = current_turn()
    await checkpoint_if_cancelled()
    try:
        pending: _Pending = []
        while (winner := _poll(cases, pending)) is None:
            winner = await _wait(pending)
            turn.restart()
            if winner is not None:
                break
            pending.clear()
    except Exception as error:
        await yield_before_raising(error)
        raise
    case, value = winner
    if value is _ENDED:
        await trio.lowlevel.checkpoint()
    elif turn.spend(case._end._yield_every):
        await turn.pause()
    return _conclude(case, value)


@overload
def select_nowait(a: Case[A], /) -> A: ...
@overload
def select_nowait(a: Case[A], b: Case[B], /) -> A | B: ...
@overload
def select_nowait(a: Case[A], b: Case[B], c: Case[C], /) -> A | B | C: ...
@overload
def select_nowait(a: Case[A], b: Case[B], c: Case[C], d: Case[D], /) -> A | B | C | D: ...
@overload
def select_nowait(
    a: Case[A], b: Case[B], c: Case[C], d: Case[D], e: Case[E], /
) -> A | B | C | D | E: ...
@overload
def select_nowait(
    a: Case[A], b: Case[B], c: Case[C], d: Case[D], e: Case[E], f: Case[F], /
) -> A | B | C | D | E | F: ...
@overload
def select_nowait(
    a: Case[A], b: Case[B], c: Case[C], d: Case[D], e: Case[E], f: Case[F], g: Case[G], /
) -> A | B | C | D | E | F | G: ...
@overload
def select_nowait(
    a: Case[A],
    b: Case[B],
    c: Case[C],
    d: Case[D],
    e: Case[E],
    f: Case[F],
    g: Case[G],
    h: Case[H],
    /,
) -> A | B | C | D | E | F | G | H: ...
@overload
def select_nowait(*cases: Case[A]) -> A: ...
@enable_ki_protection
def select_nowait(*cases: Case[Any]) -> Any:
    """Like `select`, but raise `trio.WouldBlock` if no case is ready."""
    _check_cases(cases)
    winner = _poll(cases, [])
    if winner is None:
        raise trio.WouldBlock("no case is ready")
    return _conclude(*winner)
