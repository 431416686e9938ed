"""``examples/model_server.py``, over real HTTP."""

import signal
import subprocess
from collections import Counter
from contextlib import contextmanager

import httpx
import trio

from tests.test_examples import command

SECONDS = 0.5
CAPACITY = 2 * 8 / SECONDS  # requests a second
STARTED = 'chanflow_wait_seconds_count{stage="predict",subject="predict"}'


@contextmanager
def serving():
    arguments = command("model_server", "--port", "0", "--seconds", str(SECONDS))
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server, server.stdout.readline().split()[-1]
        finally:
            server.kill()


def client_of(url):
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
    return httpx.AsyncClient(base_url=url, trust_env=False, limits=limits, timeout=60)


async def test_a_quiet_tenant_gets_every_answer_under_overload():
    async def ask(tenant, words):
        reply = await client.post("/predict", content="a " * words, headers={"X-Tenant": tenant})
        statuses[tenant, reply.status_code] += 1
        if reply.status_code == 200:
            assert reply.json()["words"] == words
        else:
            assert reply.headers["Retry-After"] == "1"

    statuses = Counter()
    with serving() as (_, url):
        async with client_of(url) as client:
            async with trio.open_nursery() as nursery:
                began = trio.current_time()
                for number in range(320):
                    await trio.sleep_until(began + number / (2.5 * CAPACITY))
                    nursery.start_soon(ask, f"hog {number % 2}" if number % 16 else "quiet", number)
            metrics = (await client.get("/metrics")).text
    assert statuses["quiet", 200] == 20 and statuses["hog 0", 503] and statuses["hog 1", 503]
    answered = sum(count for (_, status), count in statuses.items() if status == 200)
    assert f"{STARTED} {answered}" in metrics


async def test_bad_requests_and_a_clean_shutdown():
    async def ask():
        statuses.append((await client.post("/predict", content="a")).status_code)

    statuses = []
    with serving() as (server, url):
        async with client_of(url) as client, trio.open_nursery() as nursery:
            for body, status in ((b"\xff", 400), (b"a" * 70_000, 413)):
                assert (await client.post("/predict", content=body)).status_code == status
            assert (await client.get("/")).status_code == 404
            nursery.start_soon(ask)
            while f"{STARTED} 1" not in (await client.get("/metrics")).text:
                await trio.sleep(0.01)
            server.send_signal(signal.SIGTERM)
        assert statuses == [200] and server.wait(30) == 0
        assert server.stdout.read() == "answered 1 of 1 requests\n"
