"""Every policy, capacity and option against the reference model."""

import functools
import itertools
import math
import queue
import threading
from operator import attrgetter

import attrs
import trio
from hypothesis import reject, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from trio.testing import MockClock, wait_all_tasks_blocked

import chanflow as cf
from tests.chain.model import Item, Model, Refused, Unspecified, Waiting
from tests.helpers import Boom, Call, Drops

key_of = attrgetter("key")
capacities = st.sampled_from([0, 1, 2, 3, 5, math.inf])
orders = st.sampled_from(
    [
        cf.Fifo(),
        cf.Priority(key_of),
        cf.RoundRobin(key_of),
        cf.RoundRobin(key_of, 2),
        cf.Latest(key_of),
    ]
)
policy_kinds = st.sampled_from(
    [
        cf.Block,
        cf.Block,
        cf.DropNewest,
        cf.DropOldest,
        cf.Reject,
        cf.Redirect,
        cf.Abort,
        cf.Disconnect,
    ]
)
picks = st.integers(0, 3)
keys = st.integers(0, 2)
weights = st.integers(0, 4)


def make_policy(kind, after, spill):
    if kind is cf.Block:
        return kind()
    return kind(spill, after=after) if kind is cf.Redirect else kind(after)


def in_trio(method):
    @functools.wraps(method)
    def call(self, **arguments):
        try:
            return trio.from_thread.run(
                functools.partial(method, self, **arguments), trio_token=self.token
            )
        except Unspecified:
            reject()

    return call


class ChainMachine(RuleBasedStateMachine):
    """Its rules run in a trio thread, on virtual time."""

    def __init__(self):
        super().__init__()
        self.clock = MockClock()
        tokens = queue.SimpleQueue()

        async def host():
            async with trio.open_nursery() as self.nursery:
                tokens.put(trio.lowlevel.current_trio_token())
                await trio.sleep_forever()

        self.thread = threading.Thread(target=lambda: trio.run(host, clock=self.clock))
        self.thread.start()
        self.token = tokens.get()
        self.serials = itertools.count()
        self.calls = []

    def teardown(self):
        self.token.run_sync_soon(self.nursery.cancel_scope.cancel)
        self.thread.join()

    def open(self, capacity, kind, after, limit=None, order=None, max_age=None, weighed=False):
        spill, self.spilled = cf.open_chain(math.inf)
        policy = make_policy(kind, after, spill)
        limit = limit and cf.Limit(limit[0], make_policy(limit[1], after, spill), key=key_of)
        order = order or cf.Fifo()
        self.drops, self.seen_spilled = Drops(), []
        tx, rx = cf.open_chain(
            capacity,
            policy,
            on_drop=self.drops,
            limits=[limit] if limit else [],
            order=order,
            max_age=max_age,
            weigh=attrgetter("weight") if weighed else None,
        )
        self.ends = {"tx": [tx], "rx": [rx]}
        self.model = Model(capacity, policy, limit, order, max_age, weighed)

    def pick(self, side, pick):
        index = pick % len(self.ends[side])
        return index, self.ends[side][index]

    def same(self, real, modelled):
        try:
            got = real()
        except Exception as error:
            got = type(error)
        try:
            expected = modelled()
        except Refused as refused:
            expected = refused.kind
        assert got == expected

    async def launch(self, fn, *args):
        call = Call(fn, args)
        self.calls.append(call)
        self.nursery.start_soon(call.run)
        await wait_all_tasks_blocked()
        return call

    def try_send(self, pick=0, key=0, weight=1):
        (index, tx), item = self.pick("tx", pick), Item(next(self.serials), key, weight)

        def modelled():
            if policy := self.model.offer(index, item):
                self.model.react(item, policy, self.drops)

        self.same(lambda: tx.send_nowait(item), modelled)

    async def start_send(self, pick, key, weight):
        (index, tx), item = self.pick("tx", pick), Item(next(self.serials), key, weight)
        call = await self.launch(tx.send, item)
        try:
            policy = self.model.offer(index, item)
        except Refused as refused:
            self.model.results[call] = refused.kind
            return
        if policy is None:
            self.model.results[call] = None
        elif policy.after:
            self.model.senders.append(Waiting(call, index, item, self.model.now))
        else:
            self.finish_send(call, item, policy)

    def finish_send(self, call, item, policy):
        try:
            self.model.results[call] = self.model.react(item, policy, self.drops)
        except Refused as refused:
            self.model.results[call] = refused.kind

    def try_receive(self, pick=0):
        index, rx = self.pick("rx", pick)
        self.same(rx.receive_nowait, lambda: self.model.take(index))

    @rule(pick=picks, items=st.lists(st.tuples(keys, weights), min_size=1, max_size=4))
    @in_trio
    async def send_nowait(self, pick, items):
        for key, weight in items:
            self.try_send(pick, key, weight)

    @rule(pick=picks)
    @in_trio
    async def receive_nowait(self, pick):
        self.try_receive(pick)

    @rule(pick=picks)
    @in_trio
    async def receive(self, pick):
        index, rx = self.pick("rx", pick)
        call = await self.launch(rx.receive)
        try:
            self.model.results[call] = self.model.take(index)
        except Refused as refused:
            if refused.kind is trio.WouldBlock:
                self.model.receivers.append(Waiting(call, index, None, None))
            else:
                self.model.results[call] = refused.kind

    @rule(side=st.sampled_from(["tx", "rx"]), pick=picks)
    @in_trio
    async def clone(self, side, pick):
        index, end = self.pick(side, pick)
        if index in self.model.open[side]:
            self.model.open[side].add(len(self.ends[side]))
            self.ends[side].append(end.clone())

    @precondition(
        lambda self: len(self.calls) + self.model.counts.total() > 5
    )  # or most runs would end too soon
    @rule(side=st.sampled_from(["tx", "rx", "fail"]), pick=picks)
    @in_trio
    async def close(self, side, pick):
        index, end = self.pick("rx" if side == "rx" else "tx", pick)
        end.fail(Boom()) if side == "fail" else end.close()
        self.model.close("rx" if side == "rx" else "tx", index, failing=side == "fail")

    @rule(pick=picks, capacity=capacities)
    @in_trio
    async def resize(self, pick, capacity):
        index, tx = self.pick("tx", pick)
        if index in self.model.open["tx"]:
            tx.resize(capacity)
            self.model.capacity = capacity
            self.model.admit()

    @precondition(lambda self: self.model.senders or self.model.receivers)
    @rule(pick=picks, then=st.sampled_from(["try_send", "try_receive"]), first=st.booleans())
    @in_trio
    async def cancel(self, pick, then, first):
        """Cancel a waiter just before or just after something else happens."""
        waiters = self.model.senders + self.model.receivers
        waiter = waiters[pick % len(waiters)]

        other = getattr(self, then)
        if not first:
            other()
        waiter.call.scope.cancel()
        for waiting in (self.model.senders, self.model.receivers):
            if waiter in waiting:
                waiting.remove(waiter)
        if isinstance(self.model.results.get(waiter.call), type):
            del self.model.results[waiter.call]  # a cancellation overtakes a lasting error
        if first:
            other()
        self.model.admit()  # a lighter item may have been queued behind it

    @invariant()
    @in_trio
    async def agrees(self):
        await wait_all_tasks_blocked()
        model = self.model
        results = {
            call: type(call.error) if hasattr(call.outcome, "error") else call.value
            for call in self.calls
            if call.outcome is not None
        }
        assert results == model.results
        # An expiry may let in an item that replaces another, and they are reported in any order.
        in_order = sorted if isinstance(model.order, cf.Latest) else list
        assert in_order(self.drops) == in_order(model.drops)
        self.seen_spilled += [
            self.spilled.receive_nowait() for _ in range(self.spilled.statistics().held)
        ]
        assert self.seen_spilled == model.spilled
        stats = attrs.asdict(self.ends["tx"][0].statistics())
        del stats["name"], stats["fill"]
        counted = {
            name: model.counts[name] for name in ("delivered", "dropped", "rejected", "redirected")
        }
        assert stats == {
            "current_buffer_used": model.weight(model.buffer),
            "peak_buffer_used": model.peak,
            "max_buffer_size": model.capacity,
            "open_send_channels": len(model.open["tx"]),
            "open_receive_channels": len(model.open["rx"]),
            "tasks_waiting_send": len(model.senders),
            "tasks_waiting_receive": len(model.receivers),
            "offered": model.counts.total() + len(model.buffer),
            "held": len(model.buffer),
            "expired": model.expired,
            **counted,
        }


class PlainChain(ChainMachine):
    @initialize(capacity=capacities, kind=policy_kinds, after=st.sampled_from([0, 10]))
    def begin(self, capacity, kind, after):
        self.open(capacity, kind, after)

    @rule(pick=picks)
    @in_trio
    async def send(self, pick):
        moment = 2 ** -(len(self.calls) + 1)  # so that no two timers coincide
        self.clock.jump(moment)
        self.model.now += moment
        await self.start_send(pick, 0, 1)

    @precondition(lambda self: self.model.senders and self.model.policy.after < math.inf)
    @rule()
    @in_trio
    async def run_out_of_patience(self):
        sender = self.model.senders.pop(0)
        self.model.now = sender.since + self.model.policy.after
        self.clock.jump(self.model.now - trio.current_time())
        await wait_all_tasks_blocked()
        self.finish_send(sender.call, sender.item, self.model.policy)


class ChainWithOptions(ChainMachine):
    """A sender that waits never runs out of patience here. See test_crowds for those."""

    @initialize(
        capacity=capacities,
        kind=policy_kinds,
        limit=st.none() | st.tuples(st.integers(1, 2), policy_kinds),
        order=orders,
        max_age=st.sampled_from([None, 2]),
        weighed=st.booleans(),
    )
    def begin(self, capacity, kind, **options):
        self.open(capacity, kind, 10**6, **options)

    @rule()
    @in_trio
    async def tick(self):
        self.clock.jump(1)
        self.model.now += 1
        if self.model.senders:  # they notice
            self.model.expire()

    @rule(pick=picks, items=st.lists(st.tuples(keys, weights), min_size=1, max_size=4))
    @in_trio
    async def send(self, pick, items):
        for key, weight in items:
            await self.start_send(pick, key, weight)


TestPlainChain = PlainChain.TestCase
TestChainWithOptions = ChainWithOptions.TestCase
TestPlainChain.settings = TestChainWithOptions.settings = settings(stateful_step_count=40)
