"""Real clients against a real server on loopback, in real time."""

import email.utils
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
import requests
import trio

import chanflow as cf
from chanflow._base.refusals import seconds_refused
from tests.helpers import until_error


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server.site
        status, wait = site.admit(self.path)
        if status == 200:
            time.sleep(0.03)
            site.slots.release()
        self.send_response(status)
        if wait:
            self.send_header("Retry-After", wait)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *args):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256
    daemon_threads = False


class Site:
    """It serves five requests at once, and sheds the rest."""

    def __init__(self):
        self.slots, self.port, self.times = threading.Semaphore(5), 0, []
        self.closed_until, self.as_date = 0, False
        self.start()

    def start(self):
        self.server = Server(("127.0.0.1", self.port), Handler)
        self.server.site, self.port = self, self.server.server_port
        self.url = f"http://127.0.0.1:{self.port}/"
        threading.Thread(target=self.server.serve_forever, args=[0.01]).start()

    def stop(self):
        self.server.shutdown()
        self.server.server_close()

    def admit(self, path):
        self.times.append(now := time.time())
        if path.startswith("/status/"):
            return int(path[-3:]), "7"
        if now < self.closed_until:
            date = email.utils.formatdate(self.closed_until, usegmt=True)
            return 503, date if self.as_date else str(self.closed_until - int(now))
        return (200 if self.slots.acquire(blocking=False) else 429), None


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield (site := Site())
    site.stop()


async def fetch_all(site, count, then=None):
    async def fetch(item):
        (await client.get(site.url)).raise_for_status()

    flow = cf.source(range(count)).map(fetch, workers=cf.Auto(1, 500), retry=cf.Retry(5))
    async with httpx.AsyncClient(trust_env=False) as client, flow.open() as run:
        await run.receive()
        if then is not None:
            await then()
        assert (await run.wait()).lost == 0
    return [each.change for each in run.decisions]


async def test_a_server_that_sheds_load(site):
    await fetch_all(site, 300)
    assert len(site.times) < 360


@pytest.mark.parametrize("as_date", [False, True])
async def test_retry_after_is_obeyed(site, as_date):
    site.closed_until, site.as_date = int(time.time()) + 2, as_date
    assert "pause" in await fetch_all(site, 20)
    assert sum(when < site.closed_until for when in site.times) <= 8


async def test_a_server_that_goes_down_and_comes_back(site):
    async def restart():
        await trio.to_thread.run_sync(site.stop)
        await trio.sleep(3)  # longer than five attempts last
        site.start()

    assert "pause" in await fetch_all(site, 100, restart)


def by_httpx(url):
    httpx.get(url, trust_env=False).raise_for_status()


async def by_async_httpx(url):
    async with httpx.AsyncClient(trust_env=False) as client:
        (await client.get(url)).raise_for_status()


def by_requests(url):
    requests.get(url).raise_for_status()


def by_urllib(url):
    try:
        urllib.request.urlopen(url).close()
    except urllib.error.HTTPError as error:
        error.close()
        raise


def by_any(pair):
    pair[0](pair[1])


@pytest.mark.parametrize("run_in", ["thread", "process"])
async def test_the_errors_of_real_clients(site, run_in):
    (closed := Site()).stop()
    urls = [f"{site.url}status/{status}" for status in (429, 503, 529, 404, 500)] + [closed.url]
    calls = [(client, url) for client in (by_httpx, by_requests, by_urllib) for url in urls]
    failures = []
    await cf.source(calls).map(by_any, run_in=run_in, on_error=failures.append).collect()
    await cf.source(urls).map(by_async_httpx, on_error=failures.append).collect()
    assert [seconds_refused(each.error, None) for each in failures] == [7, 7, 7, None, None, 0] * 4


async def test_a_stage_in_a_process_pauses(site):
    site.closed_until = int(time.time()) + 3
    flow = cf.source([site.url] * 3).map(by_urllib, run_in="process", retry=cf.Retry(1))
    assert await until_error(flow) == ([None] * 3, None)
