"""Functions for other processes, in a module that is quick to import."""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import warnings
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path


class TwoArguments(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


@dataclass(frozen=True)
class Frozen(Exception):
    code: int


class LoadsBadly:
    def __reduce__(self):
        return int, ("not a number",)


def misbehave(item):
    if item == "raise":
        raise KeyError("from afar")
    if item == "odd error":
        raise TwoArguments(1, 2)
    if item == "lock":
        return threading.Lock()
    if item == "bad load":
        return LoadsBadly()
    if item == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    if item == "hang":
        time.sleep(1000)
    if item == "big":
        return "x" * 2_000_000
    return item


def logged(folder, item):
    note(folder, item)
    return misbehave(item)


def fail_once(folder, item):
    marker = Path(folder, str(item))
    if item % 50 == 7 and not marker.exists():
        marker.touch()
        raise OSError
    return item


def kill_worker_once(folder, item):
    marker = Path(folder, "killed")
    if item == 50 and not marker.exists():
        marker.touch()
        misbehave("die")
    return item


def mark_slowly(path):
    Path(path).write_text("started")
    time.sleep(0.3)
    Path(path).write_text("finished")


def spell(word):
    yield from word


class Later:
    def __init__(self, item):
        self.item = item

    def __await__(self):
        yield from ()
        return self.item


async def _nothing():
    pass


def make_coroutine(item):
    return _nothing()


def note(folder, text):
    with Path(folder, "log").open("a") as file:
        file.write(f"{text}\n")


def notes(folder):
    log = Path(folder, "log")
    return log.read_text().splitlines() if log.exists() else []


def is_alive(pid):
    """A zombie that nobody has reaped doesn't count."""
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return state.strip()[:1] not in (b"", b"Z")


def payload(number, size):
    return bytes([number % 256]) * size


def make_payload(folder, item):
    number, size, seconds = item
    note(folder, f"{os.getpid()} {number}")
    time.sleep(seconds)
    return number, payload(number, size)


def run_command(folder, item):
    note(folder, subprocess.Popen(["sleep", str(item)], process_group=0).pid)
    os.system(f"echo $$ >> {folder}/log; exec sleep {item}")


def fork_and_come_back(ending):
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return sys.exit(3) if ending == "exit" else misbehave(ending)


def fork_and_die(item):
    if os.fork() == 0:
        time.sleep(1000)
    misbehave("die")


def use_a_pool(item):
    with warnings.catch_warnings(action="ignore"), get_context("fork").Pool(1) as pool:
        pool.apply_async(time.sleep, [1000])
        time.sleep(0.05)
    return item


class Heavy:
    """Notes each time that it is unpickled."""

    def __init__(self, folder):
        self.folder, self.weights = folder, bytes(1_000_000)

    def __setstate__(self, state):
        vars(self).update(state)
        note(self.folder, "loaded")

    def __call__(self, item):
        return item


_reused = bytearray(100_000)


def reuse_a_buffer(item):
    _reused[0] = item
    return pickle.PickleBuffer(_reused)


def grow(size):
    return bytes(size)


@contextmanager
def transaction(folder, set_up=0.0):
    time.sleep(set_up)
    rows = []
    note(folder, "begin")
    try:
        yield rows
    except BaseException as error:
        note(folder, f"roll back {type(error).__name__}")
        raise
    note(folder, f"commit {rows}")


def insert(rows, item):
    if item == "slow":
        time.sleep(0.3)
    if item == "stubborn":
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        time.sleep(1000)
    rows.append(misbehave(item))
    return os.getpid() if item == "pid" else item


@contextmanager
def broken_resource(when):
    if when == "enter":
        raise OSError("no way in")
    try:
        yield []
    finally:
        raise OSError("no way out")


def raise_it(make_error):
    raise make_error()


def compute(seconds):
    until = time.process_time() + seconds
    while time.process_time() < until:
        pass
