"""How much time a request must have left to be worth starting.

With less than the *typical* call takes, it would probably be wasted. Under overload the bar is
higher, since each call that is cut short costs another request its turn. With ``t`` left, workers
finish ``P(call <= t) / mean(min(call, t))`` requests a second, and the *ample* margin is the least
``t`` that gets nearly the most out of them. A few very slow calls raise neither.
"""

from collections import OrderedDict, deque
from collections.abc import Hashable
from itertools import accumulate, islice

_CALLS_KEPT = 256
_LATEST = 5
_KEYS_KEPT = 256
_NEARLY = 0.998
_CUT_SHORT = 1.25  # a cancelled call counts as this much longer, so that a tight margin grows


class Margins:
    def __init__(self) -> None:
        self._times: deque[float] = deque(maxlen=_CALLS_KEPT)
        self._unseen = 0
        self._median = self._ample = self._slowest = 0.0
        self._typical: float | None = 0.0
        self._slow_by_key = OrderedDict[int, float]()  # by hash, to keep no key alive

    def add(self, seconds: float, was_cancelled: bool) -> None:
        self._times.append(seconds * _CUT_SHORT if was_cancelled else seconds)
        self._unseen += 1
        self._typical = None

    def credit(self, key: Hashable) -> None:
        """The last call was for this key."""
        slow = self._slow_by_key
        slow[hash(key)] = max(self._times[-1], 0.9 * slow.pop(hash(key), 0))
        if len(slow) > _KEYS_KEPT:
            slow.popitem(last=False)

    def of(self, key: Hashable) -> tuple[float, float]:
        """The typical and the ample margin. A key with quick calls doesn't pay for others'."""
        typical = self._refresh()
        if (slow := self._slow_by_key.get(hash(key))) is None:
            return typical, self._ample
        return min(typical, slow), min(self._ample, 2 * slow)

    @property
    def slowest(self) -> float:
        self._refresh()
        return self._slowest

    def _refresh(self) -> float:
        times = self._times
        if self._unseen * 16 > len(times):  # for every call, it would be slow
            self._unseen, self._slowest = 0, max(times)
            self._median, self._ample = _margins(sorted(times))
        if self._typical is None:  # the latest calls count too, so that a slow spell ends at once
            latest = sorted(islice(reversed(times), _LATEST))
            self._typical = min(self._median, latest[len(latest) // 2]) if len(latest) > 2 else 0.0
        return self._typical


def _margins(times: list[float]) -> tuple[float, float]:
    middle = (len(times) - 1) // 2
    yields = [
        count / (total + (len(times) - count) * time or 1e-9)
        for count, (time, total) in enumerate(zip(times, accumulate(times), strict=True), 1)
    ][middle:]
    enough = _NEARLY * max(yields)
    ample = next(time for time, each in zip(times[middle:], yields, strict=True) if each >= enough)
    return times[middle], ample
