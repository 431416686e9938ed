"""Sharing a driver's time out among its steps.

Reading the clock around every call would double the cost of cheap stages. So a stretch of
work is timed call by call only if the last one was slow, or now and then. The other stretches
are split in the proportions of the quick ones that were timed.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from ..._base.turns import TURN_SECONDS
from .steps import Step

_SLOW_ITEM = 20e-6  # seconds
_SAMPLE_ONE_IN = 61


class Profile:
    def __init__(self, now: Callable[[], float], origin: Step, enabled: bool) -> None:
        self.timing = False
        self.seconds_per_item = 0.0  # in the last stretch
        self.waiters: list[Step] = []  # the steps that await
        self._enabled = enabled
        self._now = now
        self._origin = origin
        self._step: Step | None = None  # the one that is running, as far as is known
        self._began = self._since = self._untimed = 0.0
        self._stretches = 0
        self._plain_functions: dict[Step, Callable[[Any], Any]] = {}
        self._slow: defaultdict[Step, float] = defaultdict(float)
        self._quick: defaultdict[Step, float] = defaultdict(float)
        self._recent: defaultdict[Step, float] = defaultdict(float)  # not yet known as either

    def switch(self, step: Step | None) -> Step | None:
        """Charge the time from now on to ``step``, and return the one before."""
        now = self._now()
        spent, previous = now - self._since, self._step
        self._since, self._step = now, step
        if previous is None:
            pass
        elif self.timing:
            self._recent[previous] += spent
        elif spent > 2 * TURN_SECONDS and self.waiters:  # only a wait overruns a turn like this
            self._slow[self.waiters[0]] += spent
        else:
            self._untimed += spent
        return previous

    def begin(self, origin: Step) -> None:
        self._began = self._since = self._now()
        self._step = origin

    def end(self, items: int) -> None:
        if self.switch(None) is None:
            return
        if items:
            self.seconds_per_item = (self._since - self._began) / items
        slow = self.seconds_per_item > _SLOW_ITEM or len(self.waiters) > 1
        while self._recent:
            step, spent = self._recent.popitem()
            (self._slow if slow else self._quick)[step] += spent
        self._stretches = stretches = (self._stretches + 1) % _SAMPLE_ONE_IN
        if (slow or not stretches) is not self.timing:
            self.toggle_timing()

    def toggle_timing(self) -> None:
        if self._enabled:
            self.timing = not self.timing
            for step in self._origin.later():
                step.fn = self._timed(step) if self.timing else self._plain_functions[step]

    def _timed(self, step: Step) -> Callable[[Any], Any]:
        fn = self._plain_functions[step] = step.fn

        def call(item: Any) -> Any:
            self.switch(step)
            return fn(item)

        return call

    def seconds(self, step: Step) -> float:
        self.switch(self._step)
        sampled = sum(self._quick.values())
        share = self._quick.get(step, 0.0) * (1 + self._untimed / sampled) if sampled else 0.0
        return share + self._slow.get(step, 0.0) + self._recent.get(step, 0.0)
