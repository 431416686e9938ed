import itertools
import os
import signal
import subprocess
import sys

import pytest
import trio

import chanflow as cf

pytestmark = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")

PROGRAM = """
import itertools, signal, sys, time, trio, chanflow as cf

def work(item):
    time.sleep(float(sys.argv[1]) if item else 0)
    return item

async def main():
    flow = cf.source(itertools.count(), capacity=4).map(work, workers=2, run_in="process")
    async with flow.open(drain_on=[signal.SIGINT, signal.SIGTERM]) as run:
        async for item in run:
            print(item, flush=True)
    print(run.outcome, run.statistics().lost, run.statistics().stages[0].received)

if __name__ == "__main__":
    trio.run(main)
elif sys.argv[1] == "0":
    print("a child is starting", flush=True)
    time.sleep(0.3)
"""


def kill_each(parent, number):
    """As systemd does, whatever their groups."""
    children = subprocess.check_output(["pgrep", "-P", str(parent)]).split()
    for pid in (*map(int, children), parent):
        os.kill(pid, number)


def launch(tmp_path, seconds, text=PROGRAM):
    (script := tmp_path / "script.py").write_text(text)
    return subprocess.Popen(
        [sys.executable, script, str(seconds)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


@pytest.mark.parametrize(
    ("send", "number"),
    [
        (os.killpg, signal.SIGINT),
        (os.kill, signal.SIGTERM),
        (os.killpg, signal.SIGTERM),
        (kill_each, signal.SIGTERM),
    ],
)
def test_the_first_signal_drains(send, number, tmp_path):
    with launch(tmp_path, 0.01) as program:
        lines = [program.stdout.readline() for _ in range(30)]
        send(program.pid, number)
        *items, summary = lines + program.stdout.readlines()
        assert program.stderr.read() == ""
    assert list(map(int, items)) == list(range(len(items)))
    assert (summary, program.returncode) == (f"stopped 0 {len(items)}\n", 0)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_spares_a_child_that_is_still_starting(number, tmp_path):
    with launch(tmp_path, 0) as program:
        program.stdout.readline()
        os.killpg(program.pid, number)
        assert "stopped 0" in program.stdout.read() and program.stderr.read() == ""


def test_the_second_signal_interrupts(tmp_path):
    with launch(tmp_path, 1000) as program:
        program.stdout.readline()
        program.send_signal(signal.SIGINT)
        program.send_signal(signal.SIGTERM)
        errors = program.stderr.read()
    assert errors.splitlines()[-1] == "KeyboardInterrupt" and "ExceptionGroup" not in errors


def test_children_do_not_outlive_a_killed_parent(tmp_path):
    with launch(tmp_path, 1000) as program:
        program.stdout.readline()
        program.kill()
        assert program.stdout.read() == ""  # returns once every process has closed the pipe


COMMAND_PROGRAM = """
import subprocess, trio, chanflow as cf

def work(item):
    subprocess.Popen(["sh", "-c", "echo started; exec sleep 1000"])
    return sum(range(10**15))  # it holds the GIL

if __name__ == "__main__":
    trio.run(cf.source([1]).map(work, run_in="process").collect)
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_command_ends_with_the_program(number, tmp_path):
    if number == signal.SIGKILL and sys.platform != "linux":
        pytest.skip("only Linux can end a call that holds the GIL")
    with launch(tmp_path, 0, COMMAND_PROGRAM) as program:
        assert program.stdout.readline() == "started\n"
        os.killpg(program.pid, number)
        assert program.stdout.read() == ""


def test_handlers_are_restored():
    async def main():
        async with cf.source([1]).map(trio.sleep).open(drain_on=signal.SIGUSR1) as run:
            signal.raise_signal(signal.SIGUSR1)
            await trio.sleep(0.01)
            signal.raise_signal(signal.SIGUSR1)
            await run.receive()

    with pytest.raises(KeyboardInterrupt):
        trio.run(main)
    assert signal.getsignal(signal.SIGUSR1) == signal.SIG_DFL


async def drain(outcomes):
    flow = cf.source(itertools.count(), capacity=1).map(lambda _: trio.sleep(0.001))
    outcomes.append((await flow.run(drain_on=signal.SIGUSR1)).outcome)


@pytest.mark.parametrize("first_has_ended", [False, True])
async def test_runs_that_overlap_all_drain(first_has_ended):
    outcomes = []
    async with trio.open_nursery() as nursery:
        async with cf.source(itertools.count()).open(drain_on=signal.SIGUSR1) as first:
            for _ in range(2):
                nursery.start_soon(drain, outcomes)
            await trio.sleep(0.02)
            if not first_has_ended:
                signal.raise_signal(signal.SIGUSR1)
                assert (await first.wait()).outcome == "stopped"
        if first_has_ended:
            signal.raise_signal(signal.SIGUSR1)
    assert outcomes == ["stopped", "stopped"]
    assert signal.getsignal(signal.SIGUSR1) == signal.SIG_DFL


async def test_a_handler_that_someone_puts_back_too_late_steps_aside():
    caught = []
    usual = signal.signal(signal.SIGUSR1, lambda *_: caught.append(True))
    try:
        async with cf.source([]).open(drain_on=signal.SIGUSR1):
            ours = signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        signal.signal(signal.SIGUSR1, ours)
        signal.raise_signal(signal.SIGUSR1)
    finally:
        signal.signal(signal.SIGUSR1, usual)
    assert caught == [True]


async def test_signals_that_cannot_be_caught_are_refused():
    flow = cf.source(iter([1]))
    with pytest.raises(OSError):
        await flow.run(drain_on=[signal.SIGUSR1, signal.SIGKILL])
    assert signal.getsignal(signal.SIGUSR1) == signal.SIG_DFL
    with pytest.raises(RuntimeError, match="main thread"):
        await trio.to_thread.run_sync(trio.run, lambda: flow.run(drain_on=signal.SIGUSR1))
    assert await flow.collect() == [1]


SILENT_PROGRAM = """
import signal, threading, trio, chanflow as cf

def items():
    yield 1
    print("silent", flush=True)
    threading.Event().wait()

flow = cf.source(items(), run_in="thread").batch(9).map(lambda batch: print(batch, flush=True))
trio.run(lambda: flow.run(drain_on=signal.SIGTERM))
"""


def test_with_a_silent_source_the_first_signal_flushes_and_the_second_ends_it():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", SILENT_PROGRAM], **pipes) as program:
        assert program.stdout.readline() == "silent\n"
        program.terminate()
        assert program.stdout.readline() == "[1]\n"
        program.terminate()
        assert program.stderr.read().splitlines()[-1] == "KeyboardInterrupt"
