"""Random graphs under random trouble. For a long run: pytest tests/test_soak.py --soak-messages N

A graph is a row of hops, each moving messages from one chain to the next in its own way.
Every message must reach the end or be counted by whatever lost it.
"""

import contextlib
import gc
import itertools
import random
import signal
import threading

import pytest
import trio

import chanflow as cf
from tests.helpers import Boom, run_virtually

EXPECTED = (Boom, cf.SenderFailed, trio.BrokenResourceError, KeyboardInterrupt)


class Graph:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.length = rng.choice([50, 500, 5000])
        self.fails_on = rng.choice([None, None, rng.randrange(self.length)])
        self.threads = rng.random() < 0.2  # these need real time
        self.chains, self.runs, self.services, self.pools = [], [], [], []
        self.in_hand = 0  # taken by the test's own code, and not yet passed on
        self.reached, self.inboxes = [], []
        self.is_exact = True

    def chain(self):
        rng = self.rng
        options = [
            {"order": cf.Priority(lambda n: n % 5)},
            {"order": cf.RoundRobin(lambda n: n % 3)},
            {
                "limits": [
                    cf.Limit(3, rng.choice([cf.Block(), cf.DropOldest()]), key=lambda n: n % 4)
                ]
            },
            {"order": cf.Latest(lambda n: n % 50)},
            {"max_age": 0.5},
            {"weigh": lambda n: n % 3},
            *[{}] * 8,
        ]
        policy = rng.choice([cf.Block()] * 5 + [cf.DropNewest(), cf.DropOldest(0.001)])
        ends = cf.open_chain(rng.choice([0, 1, 16, 64, 500]), policy, **rng.choice(options))
        self.chains.append(ends[0])
        return ends

    async def work(self, item):
        if not self.threads and self.rng.random() < 0.02:
            await trio.sleep(self.rng.random())
        return self.check(item)

    def check(self, item):
        if item == self.fails_on:
            raise Boom
        return item

    async def pass_on(self, item, tx, step=None):
        self.in_hand += 1
        await tx.send(await step(item) if step else item)
        self.in_hand -= 1

    async def by_flow(self, rx, tx):
        rng = self.rng
        flow = self.stages(cf.source(rx, capacity=rng.choice([1, 64])))
        async with flow.open() as run:
            self.runs.append(run)
            if rng.random() < 0.3:
                run.measure_latency()
            async for item in run:
                await self.pass_on(item, tx)

    def stages(self, flow):
        rng = self.rng
        for _ in range(rng.randint(1, 3)):
            options = {"on_error": rng.choice([None, id]), "ordered": rng.random() < 0.5}
            if self.threads:
                flow = flow.map(self.check, workers=2, run_in="thread", **options)
            elif rng.random() < 0.15:
                flow = flow.route(lambda n: n % 3, {0: self.stages}, default=lambda f: f)
            elif rng.random() < 0.15:
                flow = flow.batch(5, within=0.2, key=lambda n: n % 4, max_keys=3).flat_map(list)
            elif rng.random() < 0.1:
                flow = (
                    cf.concat(cf.source([]), flow).scan(lambda _, n: n, None).distinct(remember=9)
                )
            elif rng.random() < 0.3:
                flow = flow.map(rng.choice([self.check, self.work])).buffer(8, cf.DropOldest())
            else:
                workers = rng.choice([1, 7, cf.Auto(1, 20)])
                extra = rng.choice(
                    [{}, {"key": lambda n: n % 7}, {"timeout": 9, "retry": cf.Retry(2)}]
                )
                flow = flow.map(self.work, workers=workers, **options, **extra)
        return flow

    async def by_tracked_flow(self, rx, tx):
        """Branches may each lose an item, so here it is the source that counts."""

        def ack(items):
            assert not unsent.intersection(items)
            unsettled.difference_update(items)

        async def send(item):
            await tx.send(item)
            unsent.remove(item)
            self.in_hand -= 1

        async def items():
            async for item in rx:
                self.in_hand += 1
                unsent.add(item)
                unsettled.add(item)
                yield item

        unsettled, unsent = set(), set()
        flow = cf.source(items(), ack=ack, nack=unsettled.difference_update).tee(
            lambda f: f.map(self.work, workers=3).map(send),
            lambda f: f.aggregate(max, int, every=0.5, key=bool),
            lambda f: f.debounce(0.1).take(3),
        )
        try:
            await flow.run()
        finally:
            assert not (unsettled and self.is_exact)

    async def by_broadcast(self, rx, tx):
        async def publish(end):
            with end:
                async for item in rx:
                    await self.pass_on(item, end)

        with cf.Broadcast(replay=2) as room:
            inbox, _stuck = room.subscribe(8), room.subscribe(4, cf.Disconnect())
            ends = room.clone(), room.clone()
        self.inboxes.append(inbox)
        async with trio.open_nursery() as nursery:
            for end in ends:
                nursery.start_soon(publish, end)
            async for item in inbox:
                await self.pass_on(item, tx)

    async def by_selector(self, rx, tx):
        with cf.Selector(
            {key: rx.clone() for key in range(3)}, self.rng.choice([0, 1, 64])
        ) as inbox:
            async for _, item in inbox:
                await self.pass_on(item, tx)

    async def by_select(self, rx, tx):
        timers = cf.receiving(cf.ticker(0.7), lambda _: None), cf.after(0.3), None
        case = cf.receiving(rx, on_end=lambda: "end")
        while (item := await cf.select(case, case, *timers)) != "end":
            if item is not None:
                self.in_hand += 1
                await cf.select(cf.sending(tx, item))
                self.in_hand -= 1

    async def by_pool(self, rx, tx):
        async with cf.open_controller() as controller:
            if tx.statistics().max_buffer_size > 0 and self.rng.random() < 0.3:
                controller.pace(tx, self.rng.choice([cf.Watermarks(), cf.Smooth()]))
            self.pools.append(controller.scale(rx, lambda n: self.pass_on(n, tx, self.work), 3))

    async def by_service(self, rx, tx):
        async def client():
            async for item in rx:
                with (
                    contextlib.suppress(cf.Overloaded),
                    trio.move_on_after(self.rng.uniform(0.3, 3)),
                ):
                    await self.pass_on(item, tx, service.call)

        async def work_on_all(items):
            return [await self.work(item) for item in items]

        options = self.rng.choice(
            [{}, {"coalesce": abs}, {"batch": 3}, {"batch": 4, "within": 0.01}]
        )
        handler = work_on_all if "batch" in options else self.work
        async with (
            cf.open_service(handler, 2, 2, max_age=1, **options) as service,
            trio.open_nursery() as nursery,
        ):
            self.services.append(service)
            for _ in range(6):
                nursery.start_soon(client)

    async def hop(self, how, rx, tx):
        with rx, tx:
            await how(rx, tx)

    async def trouble(self, scope):
        rng = self.rng
        for _ in range(rng.randrange(12)):
            for _ in range(rng.randrange(40)):
                await trio.lowlevel.checkpoint()
            roll = rng.random()
            if roll < 0.04:
                scope.cancel()
            elif roll < 0.08:  # between two steps, so that the test's own counts stay right
                trio.lowlevel.current_trio_token().run_sync_soon(signal.raise_signal, signal.SIGINT)
            elif roll < 0.12 and self.runs:
                rng.choice(self.runs).stop()
            elif roll < 0.5 and self.pools:
                rng.choice(self.pools).resize(rng.randint(1, 8))
            else:
                with contextlib.suppress(trio.ClosedResourceError):
                    rng.choice(self.chains).resize(rng.randint(1, 50))

    async def main(self):
        async def produce(tx):
            with tx:
                await tx.send_many(range(self.length))

        ways = [
            self.by_flow,
            self.by_flow,
            self.by_tracked_flow,
            self.by_broadcast,
            self.by_selector,
            self.by_select,
            self.by_pool,
            self.by_service,
        ]
        with trio.fail_after(60 if self.threads else 20_000):
            async with trio.open_nursery() as nursery:
                tx, rx = self.chain()
                nursery.start_soon(produce, tx)
                for _ in range(self.rng.randint(1, 4)):
                    tx, next_rx = self.chain()
                    nursery.start_soon(self.hop, self.rng.choice(ways), rx, tx)
                    rx = next_rx
                nursery.start_soon(self.trouble, nursery.cancel_scope)
                with rx:
                    async for item in rx:
                        self.reached.append(item)

    def run(self):
        """Return how many messages went in."""
        with contextlib.suppress(*EXPECTED):
            (trio.run if self.threads else run_virtually)(self.main)
        chains = [tx.statistics() for tx in self.chains + self.inboxes]
        lost = sum(each.dropped + each.held for each in chains)
        lost += sum(run.statistics().lost for run in self.runs)
        assert chains[0].offered == len(self.reached) + lost + self.in_hand
        assert len(set(self.reached)) == len(self.reached)
        assert not any(each.tasks_waiting_send or each.tasks_waiting_receive for each in chains)
        assert not any(s.statistics().waiting or s.statistics().running for s in self.services)
        assert not any(pool.statistics().busy for pool in self.pools)
        return chains[0].offered


def busy_threads():
    """trio keeps idle threads for a few seconds, and names them by what they are doing."""
    return {each for each in threading.enumerate() if " from " in each.name or not each.daemon}


@pytest.mark.timeout(0)
@pytest.mark.slow
def test_soak(request):
    remaining, before = request.config.getoption("--soak-messages"), busy_threads()
    for seed in itertools.count(request.config.getoption("--soak-seed")):
        trio._core._run._r.seed(seed)  # trio shuffles its tasks, and has no public seed
        try:
            remaining -= Graph(seed).run()
        except BaseException as error:
            error.add_note(f"repeat with --soak-seed {seed}")
            raise
        if remaining <= 0:
            break
    gc.collect()  # warnings about unawaited coroutines and open generators are errors here
    assert busy_threads() <= before


# Python itself can be interrupted between making a coroutine and awaiting it.
@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_ctrl_c_at_any_instruction(frequent_switches):
    """Counts can't be exact here, but nothing may hang or fail in any other way."""
    for seed in range(60):
        graph = Graph(seed)
        graph.threads, graph.fails_on, graph.length = False, None, 10**9
        graph.is_exact = False
        graph.trouble = lambda scope, graph=graph: interrupt_soon(graph.rng.uniform(0.001, 0.02))
        with pytest.raises(BaseExceptionGroup) as caught:
            run_virtually(graph.main)
        assert caught.group_contains(KeyboardInterrupt) and not caught.value.split(EXPECTED)[1]
    del caught, graph
    gc.collect()  # or such a warning could come in a later test


async def interrupt_soon(seconds):
    threading.Timer(seconds, signal.raise_signal, [signal.SIGINT]).start()
