"""When a pool's next attempt may start, given how its last ones have ended.

Under `Auto`, an `Allowance` limits how many run at once. Under `Auto` or ``retry``, a pool that
gets nothing but refusals *pauses*, and lets one probe through at a time.

Attempts are numbered as they start. A refusal is *overtaken* when an attempt that started after
it gets some other answer, which shows that the back end is up.

While nothing fails, the throttle is not engaged, and calls needn't pass through it.
"""

import math
from collections.abc import Callable, Iterable

import attrs
import trio
from trio.lowlevel import ParkingLot, enable_ki_protection

from .._base.mistakes import mark_as_program_error
from .._base.nothing import do_nothing
from .._base.raising import add_note
from .._base.refusals import blames_the_request
from .allowance import Allowance
from .blame import Doubt, Record
from .bottom import Kind

_PROBE_SECONDS = (0.1, 5.0)  # between those, a quarter of the pause so far
_LOW_RATE_SECONDS = 3.0


class OutOfPatience(Exception):
    """The item that was waiting must fail, with the latest refusal."""

    def __init__(self, pause: Pause) -> None:
        self.error = pause.error
        self.record = pause.record


@attrs.define
class Pause:
    began: float
    deadline: float
    error: Exception  # the latest
    record: Record  # of the item that got it
    next_probe: float = 0.0


class Throttle:
    def __init__(
        self,
        busy_seats: Callable[[], Iterable[object]],
        patience: float,
        *,
        narrows: bool,
        can_give_up: bool,
    ) -> None:
        self.allowance = Allowance(trio.current_time()) if narrows else None
        self.patience = patience
        self.is_engaged = True  # until the first success, which a pause needs to know of
        self.holds_to_allowance = True  # if not, only the pool's size keeps to it
        self.pause: Pause | None = None
        self.on_pause: Callable[[str, str], None] = do_nothing
        self.on_change: Callable[[], None] = do_nothing
        self._can_give_up = can_give_up
        self._has_run_out = False  # since the last success
        self._last_straw: Pause | None = None
        self._news = ParkingLot()  # of a pause, for those that sit out
        self._busy_seats = busy_seats
        self._running: dict[object, int] = {}
        self._streaming: set[object] = set()  # they have had their answer, and go on
        self._started = self._answered = self._last_failure = 0
        self._pauses = self._refusals_in_a_row = self._awaiting_verdict = 0
        self._has_succeeded = False
        self._resumed = self._last_pause_seconds = self._last_start = 0.0
        self._doubt = Doubt()
        self._refused: dict[object, int] = {}  # how often the item in each seat has been
        self._line = trio.StrictFIFOLock()
        self._front_line = trio.StrictFIFOLock()
        self._in_line = 0
        self._room = ParkingLot()  # for the first in each line
        self._verdicts = ParkingLot()

    @property
    def is_troubled(self) -> bool:
        is_narrowed = self.allowance is not None and self.allowance.is_deep_in_a_burst
        return is_narrowed or self.pause is not None

    @enable_ki_protection
    def try_start(self, seat: object) -> bool:
        """The seat's last attempt has succeeded, unless it was reported to have failed."""
        self.succeed(seat)
        if self._in_line or self.pause is not None or self._seconds_to_room():
            return False
        self._start(seat)
        return True

    @enable_ki_protection
    async def wait_to_start(self, seat: object) -> None:
        """Items that keep being refused go first, or they might always just miss a rate's turn."""
        line = self._front_line if self._refused.get(seat, 0) > 1 else self._line
        self._in_line += 1
        try:
            async with line:
                self._check_patience()
                while seconds := self._seconds_to_turn(line):
                    with trio.move_on_at(min(trio.current_time() + seconds, self._deadline)):
                        await self._room.park()
                    self._check_patience()
                self._start(seat)
        finally:
            self._in_line -= 1
            if line is self._front_line:
                self._room.unpark_all()

    def _seconds_to_turn(self, line: trio.StrictFIFOLock) -> float:
        gives_way = line is self._line and self.pause is None and self._front_line.locked()
        return math.inf if gives_way else self._seconds_to_room()

    def _seconds_to_room(self) -> float:
        if self.pause is not None:
            if self._latest_running() > self._last_failure:
                return math.inf
            return max(0, self.pause.next_probe - trio.current_time())
        if (allowance := self.allowance) is None:
            return 0
        if self.holds_to_allowance and self._one_more > allowance.limit:
            return math.inf
        gap = allowance.bottom.gap
        return gap and max(0, self._last_start + gap - trio.current_time())

    @property
    def _one_more(self) -> int:
        return len(self._running) + len(self._streaming) + 1

    def _start(self, seat: object) -> None:
        if self.is_engaged:
            self._running[seat] = self._started = self._started + 1
            self._last_start = trio.current_time()

    def is_running(self, seat: object) -> bool:
        return seat in self._running or not self.is_engaged

    def _latest_running(self) -> int:
        return next(reversed(self._running.values()), -1)

    @enable_ki_protection
    def stream(self, seat: object) -> None:
        """Its generator has given a first result."""
        self.succeed(seat)
        self._streaming.add(seat)

    @enable_ki_protection
    def end_stream(self, seat: object) -> bool:
        """Say whether it had begun."""
        had_begun = seat in self._streaming
        self._streaming.discard(seat)
        return had_begun

    @enable_ki_protection
    def succeed(self, seat: object) -> None:
        number = self._running.pop(seat, None)
        if number is None:
            return
        self._has_succeeded, self._has_run_out = True, False
        self._doubt.on_success(after_refusals=self._refused.pop(seat, 0))
        if (allowance := self.allowance) is not None:
            allowance.succeed(number, self._one_more, trio.current_time())
        self._on_answer(number, "a probe has succeeded")
        is_free = allowance is None or allowance.is_idle
        is_settled = not (self._in_line or self._refused or self._doubt.items >= 1)
        if is_free and is_settled and self._answered > self._last_failure:
            self.is_engaged = False
            self._running.clear()
        self.on_change()

    @enable_ki_protection
    def forget(self, seat: object) -> None:
        """Its attempt has ended, and shows nothing."""
        if self._running.pop(seat, None) is not None:
            self._on_end()

    @enable_ki_protection
    def give_up(self, seat: object, record: Record) -> None:
        if self._refused.pop(seat, 0) and self.pause is None:
            self._doubt.on_given_up(was_overtaken=self._answered > record.first_stamp)

    def _on_answer(self, number: int, news: str) -> None:
        self._answered = max(self._answered, number)
        if number > self._last_failure:
            self._refusals_in_a_row = 0
            if self.pause is not None:
                self._resumed = trio.current_time()
                self._last_pause_seconds = min(_LOW_RATE_SECONDS, self._resumed - self.pause.began)
                self.pause = None
                self._pauses += 1
                self._doubt.suspect_a_low_rate()
                self.on_pause("resume", news)
        self._on_end()

    def _on_end(self) -> None:
        if self._in_line:
            self._room.unpark_all()
        if self._awaiting_verdict:
            self._verdicts.unpark_all()

    @enable_ki_protection
    def fail(
        self, seat: object, error: Exception, record: Record, kind: Kind, told: float | None
    ) -> None:
        """``told`` is None unless it was refused, and then the seconds that it must wait."""
        if not self.is_engaged:
            self.is_engaged = True
            calling = (each for each in self._busy_seats() if each not in self._streaming)
            self._running = dict.fromkeys(calling, self._started)
        number = self._running.pop(seat, self._started)
        record.calls += 1
        record.spent += 1
        record.is_to_blame = told is not None and self._answered > record.first_stamp
        is_its_own = record.is_to_blame or record.calls > 2 or blames_the_request(error)
        if self.allowance is not None:
            self.allowance.count_failure(kind, trio.current_time())
        if self.allowance is not None and not is_its_own:
            running, now = self._one_more, trio.current_time()
            self.allowance.fail(kind, running, self._in_line, self._started, now)
            self.on_change()
        if told is None:
            self._on_answer(number, "a probe has failed in another way")
        self._last_failure = self._started
        if told is not None:
            self._refused[seat] = self._refused.get(seat, 0) + 1
            self._on_refusal(error, record, number, told)
            self._on_end()

    def _on_refusal(self, error: Exception, record: Record, number: int, told: float) -> None:
        now = trio.current_time()
        record.first_refused = min(record.first_refused, now)
        record.refusals += 1
        has_sat_one_out = record.stamp < math.inf and record.pauses != self._pauses
        # Where a quota runs out, attempts that started together may arrive in any order.
        record.stamp, record.pauses = self._started if told else number, self._pauses
        if not told:
            record.first_stamp = min(record.first_stamp, number)
        if self._may_pause(record, told):
            self._refusals_in_a_row += 1
            if (told or self._refusals_in_a_row > 1) and self._is_unanswered():
                self._begin_pause(error, record)
            if has_sat_one_out:
                self._give_back(record, keep=1)
        if self.pause is not None:
            self.pause.error, self.pause.record = error, record
            self._space_probes(self.pause, told)
            self._give_back(record)

    def _may_pause(self, record: Record, told: float) -> bool:
        is_worth_it = bool(self._has_succeeded or told) and self._answered <= record.first_stamp
        return is_worth_it and self._doubt.items < 1 and self.patience > 0

    def _is_unanswered(self) -> bool:
        """No attempt is running that could show the back end to be up."""
        return self._latest_running() < self._answered or not self._running

    def _begin_pause(self, error: Exception, record: Record) -> None:
        if self.pause is None:
            now = trio.current_time()
            self.pause = Pause(now, now + self.patience, error, record)
            self._news.unpark_all()
            self.on_pause("pause", "every call is being refused")
            self._on_end()

    def _space_probes(self, pause: Pause, told: float) -> None:
        now, (shortest, longest) = trio.current_time(), _PROBE_SECONDS
        if pause.began - self._resumed < self._last_pause_seconds:  # it may be a low rate
            shortest = max(shortest, self._last_pause_seconds / 3)
        pause.next_probe = now + max(told, min(longest, max(shortest, (now - pause.began) / 4)))

    def _give_back(self, record: Record, keep: int = 0) -> None:
        """An item that is refused through pause after pause must still fail in the end."""
        pause = None if record.is_to_blame else self.pause
        since = trio.current_time() if pause is None else pause.began
        if since - record.first_refused <= self.patience:
            record.spent -= record.refusals - keep
            record.refusals = keep

    @enable_ki_protection
    async def appeal(
        self, error: Exception, record: Record, told: float, *, may_wait: bool
    ) -> None:
        """A refused item has no attempt left. Give it one back if this turns out to be a pause."""
        self._awaiting_verdict += 1
        try:
            while self.pause is None and record.pauses == self._pauses:
                if self._answered > record.stamp or not self.patience:
                    return
                if self._is_unanswered():
                    if not self._may_pause(record, told):
                        return
                    self._begin_pause(error, record)
                    assert self.pause is not None
                    self._space_probes(self.pause, told)
                elif may_wait and (self._has_succeeded or told):
                    await self._verdicts.park()
                else:
                    return
            self._give_back(record)
        finally:
            self._awaiting_verdict -= 1

    def attempts_spent(self, record: Record) -> float:
        is_patient = self.allowance is not None and self._can_give_up and self.patience > 0
        return record.spent - is_patient * record.refusals * (1 - self._doubt.price_of_a_refusal)

    async def sit_out(self, seconds: float) -> None:
        """Wait that long, unless patience runs out first."""
        until = trio.current_time() + seconds
        while until > trio.current_time():
            self._check_patience()
            with trio.move_on_at(min(until, self._deadline)):
                await self._news.park()
        await trio.lowlevel.checkpoint()

    @property
    def _deadline(self) -> float:
        return math.inf if self.pause is None else self.pause.deadline

    @enable_ki_protection
    def _check_patience(self) -> None:
        """Each time that it runs out, the first item to notice is given up."""
        if self._last_straw is not None:
            raise OutOfPatience(self._last_straw)
        if (pause := self.pause) is None or (now := trio.current_time()) < pause.deadline:
            return
        error, pause.deadline = pause.error, now + self.patience
        note = f"every call was refused for patience={self.patience:g} seconds"
        if note not in vars(error).get("__notes__", ()):
            add_note(error, note)
        if not self._can_give_up:
            pause.next_probe = min(pause.next_probe, now)
        elif self._has_run_out:
            add_note(error, "and then for as long again, so the stage has given up")
            mark_as_program_error(error)
            self._last_straw = attrs.evolve(pause)
            self._news.unpark_all()
            self._room.unpark_all()
        self._has_run_out = True
        raise OutOfPatience(pause)

    @enable_ki_protection
    def stop_holding(self) -> None:
        """For generators, which may hold their slots until one that is held back has ended."""
        self.holds_to_allowance = False
        self._on_end()
