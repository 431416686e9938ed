"""Functions for other processes, in a module that is quick to import."""

import os
import signal
import threading
import time
from pathlib import Path


class TwoArguments(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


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


def logged(log, item):
    with Path(log).open("a") as file:
        file.write(f"{item}\n")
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
