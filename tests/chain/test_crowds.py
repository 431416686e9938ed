"""Waiting senders, with every option, policy, batch, select and pacing at once."""

import contextlib
from collections import Counter
from operator import attrgetter

import trio
from hypothesis import given
from hypothesis import strategies as st

import chanflow as cf
from tests.chain.model import Item
from tests.chain.test_model import keys, orders, weights
from tests.helpers import Drops, run_virtually

policies = st.sampled_from(
    [cf.Block(), cf.Block(), cf.DropNewest(), cf.DropOldest(), cf.DropOldest(1), cf.Reject(2)]
)
pauses = st.sampled_from([0, 0, 0, 1, 2])
timeouts = st.sampled_from([float("inf"), float("inf"), 1, 3])
sends = st.tuples(keys, weights, pauses, timeouts, st.sampled_from(["send", "many", "select"]))
limit_keys = [attrgetter("key"), lambda item: item.serial % 2]


@given(
    capacity=st.integers(0, 5),
    policy=policies,
    quotas=st.lists(st.tuples(st.integers(1, 2), policies), max_size=2),
    order=orders,
    max_age=st.sampled_from([None, 2]),
    weighed=st.booleans(),
    pace=st.sampled_from([None, None, cf.Watermarks(), cf.Smooth()]),
    scripts=st.lists(st.lists(sends, max_size=6), min_size=1, max_size=6),
    reads=st.lists(st.tuples(pauses, st.sampled_from([1, 2, 3, 99])), min_size=1, max_size=4),
)
def test_nothing_is_lost_stuck_or_over_quota(
    capacity, policy, quotas, order, max_age, weighed, pace, scripts, reads
):
    limits = [cf.Limit(*quota, key=key) for quota, key in zip(quotas, limit_keys, strict=False)]
    tx, rx = cf.open_chain(
        capacity,
        policy,
        limits=limits,
        order=order,
        max_age=max_age,
        weigh=attrgetter("weight") if weighed else None,
        on_drop=(drops := Drops()),
    )
    sent, rejected, received = [], [], []

    class Check(trio.abc.Instrument):
        def after_task_step(self, task):
            stats = tx.statistics()
            if stats.current_buffer_used > capacity and stats.held > 1:
                violations.append(stats)

    def check_quotas(buffered):
        for limit in limits:
            assert max(Counter(map(limit.key, buffered)).values(), default=0) <= limit.count

    async def produce(tx, sender, script):
        with tx:
            for index, (key, weight, pause, timeout, how) in enumerate(script):
                item = Item(sender * 100 + index, key, weight)
                if pause:
                    await trio.sleep(pause)
                try:
                    with trio.move_on_after(timeout):
                        if how == "select":
                            await cf.select(cf.sending(tx, item))
                        else:
                            await (tx.send(item) if how == "send" else tx.send_many([item]))
                        sent.append(item)
                except cf.ChainFull:
                    rejected.append(item)

    async def main():
        trio.lowlevel.add_instrument(Check())
        with trio.fail_after(10_000):
            async with cf.open_controller() as controller, trio.open_nursery() as nursery:
                if pace and capacity:
                    controller.pace(tx, pace)
                with tx:
                    for sender, script in enumerate(scripts):
                        nursery.start_soon(produce, tx.clone(), sender, script)
                with contextlib.suppress(trio.EndOfChannel):
                    while True:
                        for pause, most in reads:
                            await trio.sleep(pause)
                            received.extend(items := await rx.receive_many(most))
                            check_quotas(items[1:])  # these were all buffered at one instant

    violations = []
    run_virtually(main)
    assert not violations
    assert sorted(received + [item for item, _ in drops]) == sorted(sent)
    stats = rx.statistics()
    assert (stats.offered, stats.delivered, stats.dropped, stats.rejected) == (
        len(sent) + len(rejected),
        len(received),
        len(drops),
        len(rejected),
    )
