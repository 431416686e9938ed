"""What a benchmark is: one job, done by chanflow and by a peer."""

from collections.abc import Callable

import attrs
import trio
import uvloop

# Does the job on that many items, and returns how many it saw through.
Side = Callable[[int], int]


@attrs.frozen
class Job:
    name: str
    ours: Side
    against: str
    peer: Side
    sizes: tuple[int, int] = (5_000, 100_000)
    floor: float | None = None
    aim: float | None = None
    peer_share: float = 1  # a very slow peer gets this share of the items; times are per item


def on_trio(fn, *args, **kwargs):
    return lambda count: trio.run(lambda: fn(count, *args, **kwargs))


def on_uvloop(fn, *args):
    return lambda count: uvloop.run(fn(count, *args))
