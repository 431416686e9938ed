"""Work for other processes, in a module that is quick to import."""

import functools
import itertools
import time


def spin(steps):
    """It allocates nothing, or its speed would differ with each process's heap."""
    bit = 0
    for _ in itertools.repeat(None, steps):
        bit ^= 1
    return bit


@functools.cache
def steps_for(seconds):
    """A fixed amount of computing that takes about this long here."""
    best = float("inf")
    for _ in range(300):
        began = time.perf_counter()
        spin(20_000)
        best = min(best, time.perf_counter() - began)
    return round(20_000 * seconds / best)


def negate(array):
    array *= -1
    return array
