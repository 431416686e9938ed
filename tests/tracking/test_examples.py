"""The examples that must survive a kill."""

import json
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import time
from contextlib import closing, suppress

import pytest
import redis

from tests.test_examples import command, run


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def rows_in(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_enrich_through_a_kill_and_a_drain(tmp_path):
    source, out = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    rows = b"".join(b'{"id": %d}\r\n' % number for number in range(600))
    source.write_bytes(b"\xef\xbb\xbf" + rows + b'\r\n \r\n[1]\r\n{"id": "\xe9"}\r\n{"id": 600}')
    for number, size in (signal.SIGKILL, 5_000), (signal.SIGTERM, 12_000):
        with subprocess.Popen(command("enrich", source, out), stderr=subprocess.DEVNULL) as job:
            wait_until(lambda size=size: out.exists() and out.stat().st_size > size)
            job.send_signal(number)
        assert job.returncode == (1 if number == signal.SIGTERM else -number)
    code, report, errors = run("enrich", source, out)
    assert code == 0 and report.startswith("exhausted") and "stand-in" in errors
    assert [row["id"] for row in rows_in(out)] == list(range(601))
    assert {row["line"] for row in rows_in(tmp_path / "out.jsonl.dead")} == {603, 604}


def test_enrich_keeps_its_rows_if_the_url_is_wrong(tmp_path):
    source, out = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    source.write_text('{"id": 1}\n')
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/"
        environment = {**os.environ, "no_proxy": "*"}
        wrong = command("enrich", source, out, "--url", url)
        done = subprocess.run(wrong, env=environment, capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.startswith(f"enrich: {url}")
    assert run("enrich", source, out)[0] == 0 and len(rows_in(out)) == 1


@pytest.fixture
def server(tmp_path):
    if not (shutil.which("redis-server") or os.environ.get("REQUIRE_REDIS")):
        pytest.skip("redis-server is not installed")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    arguments = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    url = f"redis://127.0.0.1:{port}"

    def is_up():
        with suppress(redis.ConnectionError):
            return client.ping()

    with (
        subprocess.Popen(arguments, cwd=tmp_path, stdout=subprocess.DEVNULL) as process,
        redis.Redis.from_url(url) as client,
    ):
        try:
            wait_until(is_up)
            yield url, client
        finally:
            process.kill()


def test_the_stream_consumer_acknowledges_only_what_it_has_committed(server, tmp_path):
    def stored():
        with closing(sqlite3.connect(path)) as database, suppress(sqlite3.OperationalError):
            return {row[0].encode() for row in database.execute("SELECT id FROM messages")}
        return set()

    def acknowledged():
        (group,) = client.xinfo_groups("events")
        pending = {
            each["message_id"]
            for each in client.xpending_range("events", "sqlite", "-", "+", 10**6)
        }
        return set(ids[: ids.index(group["last-delivered-id"]) + 1]) - pending, pending

    (url, client), path = server, tmp_path / "events.db"
    with client.pipeline() as adding:
        for number in range(30_000):
            adding.xadd("events", {"number": number, "raw": b"\xff"})
        ids = adding.execute()
    consume = command("stream_consumer", url, "events", path)
    with subprocess.Popen(consume) as job:
        wait_until(stored)
        with closing(sqlite3.connect(path)) as database:
            database.execute("BEGIN IMMEDIATE")  # so that it is killed with messages in hand
            time.sleep(0.5)
            job.kill()
    done, pending = acknowledged()
    assert done <= stored() and pending - stored()
    with subprocess.Popen(consume, stdout=subprocess.PIPE) as job:
        wait_until(lambda: len(stored()) == len(ids))
        job.terminate()
        assert job.stdout.read().startswith(b"stopped")
    assert (job.returncode, acknowledged()) == (0, (set(ids), set()))
