"""Work for other processes, in a module that is quick to import."""

import functools
import time


def spin(steps):
    total = 0
    for step in range(steps):
        total += step
    return total


@functools.cache
def steps_for(seconds):
    """A fixed amount of computing that takes about this long here."""
    best = float("inf")
    for _ in range(300):
        began = time.perf_counter()
        spin(20_000)
        best = min(best, time.perf_counter() - began)
    return round(20_000 * seconds / best)
