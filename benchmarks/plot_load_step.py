"""Draws the README's picture. Run: python -m benchmarks.plot_load_step docs/load_step.png"""

import random
import sys

import trio

import chanflow as cf
from chanflow import observe
from tests.control.scenarios import BackEnd
from tests.helpers import run_virtually


async def main():
    rng = random.Random(0)
    tx, rx = cf.open_chain(500, cf.DropNewest(), name="requests")
    async with cf.open_controller() as controller, tx:
        pool = controller.scale(rx, BackEnd(rng, 0.1).call, cf.Auto(1, 500), name="pool")
        async with observe.record(rx, pool) as timeline:
            for rate, until in ((25, 10), (500, 30), (25, 60)):
                while trio.current_time() < until:
                    await trio.sleep(rng.expovariate(rate))
                    tx.send_nowait(None)
    return timeline


if __name__ == "__main__":
    run_virtually(main).plot(sys.argv[1])
