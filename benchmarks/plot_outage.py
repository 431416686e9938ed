"""Draws the README's picture. Run: python -m benchmarks.plot_outage docs/outage.png"""

import itertools
import random
import sys
from collections import Counter

import trio
from matplotlib.figure import Figure

import chanflow as cf
from tests.control.refusing import Api, TooMany
from tests.helpers import run_virtually

SECONDS, OUTAGE = 100, (40, 60)


async def simulate():
    def turn_away(item):
        is_down = OUTAGE[0] <= trio.current_time() < OUTAGE[1]
        if is_down or api.callers >= api.limit:
            refused.append(trio.current_time())
            return ConnectionRefusedError() if is_down else TooMany()
        return None

    api, refused = Api(random.Random(0), seconds=0.1, limit=40), []
    api.turn_away = turn_away
    flow = cf.source(itertools.count()).map(api.ask, workers=cf.Auto(1, 500), retry=cf.Retry(5))
    with trio.move_on_after(SECONDS):
        await flow.run()  # an item that ran out of attempts would fail it
    return api, refused


def draw(api, refused, path):
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    axes, seconds = figure.subplots(), range(SECONDS)
    axes.axvspan(*OUTAGE, color="0.92", label="the back end is down")
    axes.axhline(api.limit / api.seconds, color="0.4", linestyle="--", label="its capacity")
    for label, times in (("answered", api.served), ("refused", refused)):
        counts = Counter(map(int, times))
        axes.plot([each + 0.5 for each in seconds], [counts[each] for each in seconds], label=label)
    axes.set(xlabel="seconds", ylabel="calls a second", xlim=(0, SECONDS), ylim=(0, None))
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(path)


if __name__ == "__main__":
    trio._core._run._r.seed(0)
    draw(*run_virtually(simulate), sys.argv[1])
