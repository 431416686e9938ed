"""`select`, in three passes: poll every case, queue on every chain, withdraw the losers.

The first waiter to be woken withdraws the others in the same step, so no second case can
happen. All polling comes before any queueing, so a select never meets itself.
"""

import itertools
import math
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, overload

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
from .cases import After, Case

_KINDS = frozenset(Case.__subclasses__())
_ENDED = sentinel("_ENDED")
_serial = itertools.count(1)
_last_served = attrgetter("_end._served")

# A case that isn't ready, with the label of the item that it would send.
type _Pending = list[tuple[Case[Any], Any]]


class _CaseWaiter(Waiter):
    __slots__ = ("case", "rivals")

    case: Case[Any]
    rivals: list[_CaseWaiter]

    def wake(self, outcome: Outcome[Any]) -> None:
        for rival in self.rivals:
            if rival is not self:
                rival.withdraw()
        super().wake(Value((self.case, outcome)))

    def abort(self, _raise_cancel: object) -> Abort:
        for rival in self.rivals:
            rival.withdraw()
        return Abort.SUCCEEDED


def _in_order(given: Sequence[Any], biased: bool) -> Sequence[Case[Any]]:
    if len(given) == 2:  # the loop and the sort would be a third of the whole call
        first, second = given
        if type(first) in _KINDS and type(second) in _KINDS:
            return given if biased or first._end._served <= second._end._served else (second, first)
    for case in given:
        if type(case) not in _KINDS:
            return _in_order(cases, biased) if (cases := _without_none(given)) else ()
    if not given:
        raise ValueError("select needs at least one case; with none it could never return")
    return given if biased or len(given) == 1 else sorted(given, key=_last_served)


def _without_none(given: Sequence[Any]) -> list[Case[Any]]:
    for case in given:
        if case is not None and type(case) not in _KINDS:
            raise TypeError(
                "each case must be receiving(rx), sending(tx, item), after(seconds) or None, got "
                f"{type(case).__name__}; only chains and runs can be selected on, but merge() "
                "takes any channel as a source"
            )
    return [case for case in given if case is not None]


def _poll(cases: Sequence[Case[Any]], pending: _Pending) -> tuple[Case[Any], Any] | None:
    for case in cases:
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
        raise trio.EndOfChannel("every case of the select is None, or its chain has ended")
    return None


async def _wait_for_winner(
    given: Sequence[Any], biased: bool, pending: _Pending
) -> tuple[Case[Any], Any]:
    timers = [case for case, _ in pending if isinstance(case, After)]
    timer = min(timers, key=lambda case: case.seconds, default=None)
    deadline = math.inf if timer is None else trio.current_time() + timer.seconds
    while (winner := await _wait(pending, deadline)) is None:
        await checkpoint_if_cancelled()
        pending.clear()
        if (winner := _poll(_in_order(given, biased), pending)) is not None:
            break
        if timer is not None and trio.current_time() >= deadline:
            return timer, None
    return winner


async def _wait(pending: _Pending, until: float) -> tuple[Case[Any], Any] | None:
    """Return None if the cases need polling again."""
    waiters: list[_CaseWaiter] = []
    for case, label in pending:
        if type(case) is After:
            continue
        waiter = _CaseWaiter(case._end, None, label)
        waiter.case = case
        waiter.rivals = waiters
        waiters.append(waiter)
        case._enqueue(waiter)
        chain = case._end._chain
        until = min(until, chain.due)
        if chain.options.max_age is not None and label is not None:  # an expiry makes room
            until = min(until, chain.next_expiry, trio.current_time() + chain.options.max_age)
    if not waiters:
        await trio.sleep_until(until)
        return None
    try:
        if until == math.inf:
            case, outcome = await trio.lowlevel.wait_task_rescheduled(waiter.abort)
        else:
            with trio.move_on_at(until) as expiry:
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
    return value if case._is_bare else case._result(value)


@overload
async def select[A](a: Case[A] | None, /, *, biased: bool = ...) -> A: ...
@overload
async def select[A, B](a: Case[A] | None, b: Case[B] | None, /, *, biased: bool = ...) -> A | B: ...
@overload
async def select[A, B, C](
    a: Case[A] | None, b: Case[B] | None, c: Case[C] | None, /, *, biased: bool = ...
) -> A | B | C: ...
@overload
async def select[A, B, C, D](
    a: Case[A] | None,
    b: Case[B] | None,
    c: Case[C] | None,
    d: Case[D] | None,
    /,
    *,
    biased: bool = ...,
) -> A | B | C | D: ...
@overload
async def select[A, B, C, D, E](
    a: Case[A] | None,
    b: Case[B] | None,
    c: Case[C] | None,
    d: Case[D] | None,
    e: Case[E] | None,
    /,
    *,
    biased: bool = ...,
) -> A | B | C | D | E: ...
@overload
async def select[A, B, C, D, E, F](
    a: Case[A] | None,
    b: Case[B] | None,
    c: Case[C] | None,
    d: Case[D] | None,
    e: Case[E] | None,
    f: Case[F] | None,
    /,
    *,
    biased: bool = ...,
) -> A | B | C | D | E | F: ...
@overload
async def select[A, B, C, D, E, F, G](
    a: Case[A] | None,
    b: Case[B] | None,
    c: Case[C] | None,
    d: Case[D] | None,
    e: Case[E] | None,
    f: Case[F] | None,
    g: Case[G] | None,
    /,
    *,
    biased: bool = ...,
) -> A | B | C | D | E | F | G: ...
@overload
async def select[A, B, C, D, E, F, G, H](
    a: Case[A] | None,
    b: Case[B] | None,
    c: Case[C] | None,
    d: Case[D] | None,
    e: Case[E] | None,
    f: Case[F] | None,
    g: Case[G] | None,
    h: Case[H] | None,
    /,
    *,
    biased: bool = ...,
) -> A | B | C | D | E | F | G | H: ...
@overload
async def select[A](*cases: Case[A] | None, biased: bool = ...) -> A: ...
@enable_ki_protection
async def select(*cases: Case[Any] | None, biased: bool = False) -> Any:
    """Wait until one of the cases can happen, make only that one happen, and return its result.

    If the call is cancelled, none has happened.

    Args:
        *cases: Any that is None is skipped.
        biased: Of the cases that are ready, the first wins. By default, it is the one whose end
            was chosen least recently.

    Raises:
        trio.EndOfChannel: Every case is None, or has an ended chain and no ``on_end``.
        SenderFailed: A case receives from a chain that failed.
        trio.BrokenResourceError: A case sends on a chain with no receiver.
    """
    ordered = _in_order(cases, biased)
    turn = current_turn()
    await checkpoint_if_cancelled()
    try:
        pending: _Pending = []
        winner = _poll(ordered, pending)
        if has_waited := winner is None:
            winner = await _wait_for_winner(cases, biased, pending)
            turn.restart()
    except Exception as error:
        await yield_before_raising(error)
        raise
    assert winner is not None
    case, value = winner
    if value is _ENDED:
        await trio.lowlevel.checkpoint()
    elif not has_waited and turn.spend(case._end._yield_every):
        await turn.pause()
    return _conclude(case, value)


@overload
def select_nowait[A](a: Case[A] | None, /, *, biased: bool = ...) -> A: ...
@overload
def select_nowait[A, B](
    a: Case[A] | None, b: Case[B] | None, /, *, biased: bool = ...
) -> A | B: ...
@overload
def select_nowait[A, B, C](
    a: Case[A] | None, b: Case[B] | None, c: Case[C] | None, /, *, biased: bool = ...
) -> A | B | C: ...
@overload
def select_nowait[A, B, C, D](
    a: Case[A] | None,
    b: Case[B] | None,
    c: Case[C] | None,
    d: Case[D] | None,
    /,
    *,
    biased: bool = ...,
) -> A | B | C | D: ...
@overload
def select_nowait[A, B, C, D, E](
    a: Case[A] | None,
    b: Case[B] | None,
    c: Case[C] | None,
    d: Case[D] | None,
    e: Case[E] | None,
    /,
    *,
    biased: bool = ...,
) -> A | B | C | D | E: ...
@overload
def select_nowait[A, B, C, D, E, F](
    a: Case[A] | None,
    b: Case[B] | None,
    c: Case[C] | None,
    d: Case[D] | None,
    e: Case[E] | None,
    f: Case[F] | None,
    /,
    *,
    biased: bool = ...,
) -> A | B | C | D | E | F: ...
@overload
def select_nowait[A, B, C, D, E, F, G](
    a: Case[A] | None,
    b: Case[B] | None,
    c: Case[C] | None,
    d: Case[D] | None,
    e: Case[E] | None,
    f: Case[F] | None,
    g: Case[G] | None,
    /,
    *,
    biased: bool = ...,
) -> A | B | C | D | E | F | G: ...
@overload
def select_nowait[A, B, C, D, E, F, G, H](
    a: Case[A] | None,
    b: Case[B] | None,
    c: Case[C] | None,
    d: Case[D] | None,
    e: Case[E] | None,
    f: Case[F] | None,
    g: Case[G] | None,
    h: Case[H] | None,
    /,
    *,
    biased: bool = ...,
) -> A | B | C | D | E | F | G | H: ...
@overload
def select_nowait[A](*cases: Case[A] | None, biased: bool = ...) -> A: ...
@enable_ki_protection
def select_nowait(*cases: Case[Any] | None, biased: bool = False) -> Any:
    """Like `select`, but raise `trio.WouldBlock` if no case is ready."""
    winner = _poll(_in_order(cases, biased), [])
    if winner is None:
        raise trio.WouldBlock("no case is ready")
    case, value = winner
    return _conclude(case, value)
