"""A worker process's side of its pipe, run in a thread here, where it can be watched."""

import pickle
import socket
import threading
from functools import partial

import pytest

from chanflow._base.nothing import NOTHING, do_nothing
from chanflow._remote import child
from chanflow._remote.errors import PackedError
from chanflow._remote.journal import JOURNAL_BYTES, Journal
from chanflow._remote.packing import pack, unpack
from chanflow._remote.pipe import Pipe
from chanflow._remote.shipments import Shipment, run_chunk, withdraw
from tests.stages import remote


class Parent:
    def __init__(self, sock):
        self.pipe, self.journal = Pipe(sock), Journal(bytearray(JOURNAL_BYTES))

    def answer(self):
        self.large = []
        while not isinstance(message := self.pipe.receive_some(), child.Answer):
            self.large += [] if message is NOTHING else [message]
        return message.error and message.error.unpack()

    def ask(self, verb, argument):
        self.pipe.post((verb, argument))
        while self.pipe.unsent:
            self.pipe.send_some()
        return self.answer()

    def run(self, *items):
        self.journal.clear()
        error = self.ask("run", [pack(item, "") for item in items])
        return [unpack(each, "") for each in self.journal.read(iter(self.large))], error


@pytest.fixture
def parent(monkeypatch):
    monkeypatch.setattr(child, "begin_session", do_nothing)
    monkeypatch.setattr("chanflow._remote.calls.SHIPPED_SECONDS", 60)
    ours, theirs = socket.socketpair()
    with ours:
        parent = Parent(ours)
        thread = threading.Thread(target=child.serve, args=(theirs, parent.journal.memory))
        thread.start()
        assert parent.answer() is None
        yield parent
    thread.join()


def test_small_and_large_results_keep_their_order_up_to_an_error(parent):
    parent.ask("load", pack(remote.misbehave, ""))
    results, error = parent.run(1, bytes(50_000), 2, "raise", 3)
    assert results == [1, bytes(50_000), 2] and type(error) is KeyError


def test_a_chunk_ends_once_it_has_much_to_send(parent):
    parent.ask("load", pack(remote.misbehave, ""))
    assert parent.run("big", 1) == (["x" * 2_000_000], None)


@pytest.mark.parametrize(
    ("fn", "text"), [(remote.make_coroutine, "can't leave"), (remote.misbehave, "can't be pickled")]
)
def test_results_that_cannot_travel(fn, text, parent):
    parent.ask("load", pack(fn, ""))
    assert text in str(parent.run("lock")[1])


@pytest.mark.parametrize(
    ("error", "ending"), [(None, "commit [1]"), (remote.Frozen(1), "roll back Frozen")]
)
def test_a_resource_is_entered_used_and_left(error, ending, parent, tmp_path):
    assert parent.ask("enter", pack(partial(remote.transaction, tmp_path), "")) is None
    parent.ask("load", pack(partial(remote.insert, child.OwnResource()), ""))
    assert parent.run(1) == ([1], None)
    assert parent.ask("leave", error and PackedError.of(error)) is None
    assert remote.notes(tmp_path) == ["begin", ending]


def test_a_resource_that_was_never_entered_is_not_left(parent):
    assert "plain context manager" in str(parent.ask("enter", pack(list, "")))
    assert parent.ask("leave", None) is None


def test_nothing_starts_once_the_parent_has_said_stop(parent):
    parent.journal.stop()
    assert type(parent.ask("load", pack(abs, ""))) is KeyboardInterrupt


def test_a_message_that_is_cut_at_any_byte_is_the_end_of_the_pipe():
    sender = Pipe(None)
    sender.post([1, pickle.PickleBuffer(b"out of band")])
    data = b"".join(sender.unsent)
    for length in range(len(data)):
        ours, theirs = socket.socketpair()
        with theirs:
            theirs.sendall(data[:length])
        with ours, pytest.raises(ConnectionResetError):
            pipe = Pipe(ours)
            while pipe.receive_some() is NOTHING:
                pass


def test_a_shipment_that_is_withdrawn_starts_no_further_call(monkeypatch):
    monkeypatch.setattr("chanflow._remote.calls.SHIPPED_SECONDS", 60)

    def call(item):
        return withdraw(b"ticket")

    first, second = run_chunk(Shipment([1, 2, 3], b"ticket"), call).outcomes
    assert unpack(first, "") is True and type(second.unpack()).__name__ == "CancelledError"
    assert not withdraw(b"ticket")


def test_an_executors_result_that_cannot_be_pickled_fails_its_item():
    (outcome,) = run_chunk(Shipment(["lock"], b"another"), remote.misbehave).outcomes
    assert type(outcome.unpack()) is pickle.PicklingError
