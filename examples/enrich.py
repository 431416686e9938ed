"""Send each row of a JSON Lines file to an API, and write it out with the answer.

Stop or kill it at any instant, and run the same command again: OUT ends up with each row once,
in order. To start over, delete OUT.state. Rows that fail go to OUT.dead, where a kill may
repeat one. With no URL, a local stand-in takes the place of a real API.
"""

import argparse
import contextlib
import json
import os
import random
import signal
import sys
import threading
import time
from collections.abc import Generator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

import httpx
import trio

import chanflow as cf
from chanflow import observe

STAND_IN_SLOTS = 20


class Row(NamedTuple):
    number: int
    text: str
    fields: dict[str, Any]


def parse(line: cf.Line) -> Row:
    fields = json.loads(line.text.encode())  # encoding refuses the bytes that weren't UTF-8
    if not isinstance(fields, dict) or "enrichment" in fields:
        raise ValueError('a row must be a JSON object with no "enrichment" yet')
    json.dumps(fields, allow_nan=False)  # refuses what couldn't be written back as JSON
    return Row(line.number, line.text, fields)


def is_worth_retrying(error: Exception) -> bool:
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.is_server_error or error.response.status_code == 429
    return isinstance(error, httpx.TransportError)


def would_fail_any_row(error: Exception) -> bool:
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.is_redirect or error.response.status_code in (401, 403, 404, 405)
    return isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)


async def enrich(source: str, target: str, url: str, *, use_proxies: bool) -> int:
    state, dead_letters = f"{target}.state", f"{target}.dead"

    async def ask(row: Row) -> dict[str, Any]:
        response = await client.post(url, content=row.text)
        return {**row.fields, "enrichment": response.raise_for_status().json()}

    def append_dead_letter(letter: dict[str, Any]) -> None:
        with open(dead_letters, "a", encoding="utf-8") as file:
            print(json.dumps(letter), file=file, flush=True)
            os.fsync(file.fileno())  # the row is done once this returns

    async def dead_letter(failure: cf.Failure) -> None:
        if would_fail_any_row(failure.error):
            raise failure.error  # the row stays undone, for a run with the right URL
        row, error = failure.item, f"{type(failure.error).__name__}: {failure.error}"
        letter = {"line": row.number, "error": error, "text": row.text}
        await trio.to_thread.run_sync(append_dead_letter, letter)

    def has_text(line: cf.Line) -> bool:
        return bool(line.text.strip())

    retry = cf.Retry(5, is_worth_retrying)
    flow = (
        cf.read_lines(source, numbered=True, errors="surrogateescape", resume=state)
        .filter(has_text)
        .map(parse, on_error=dead_letter)
        .map(ask, workers=cf.Auto(1, 500), retry=retry, on_error=dead_letter)
        .map(json.dumps)
        .write_lines(target)
    )
    if os.path.exists(dead_letters) and not os.path.exists(state):
        os.replace(dead_letters, f"{dead_letters}.old")
    async with (
        httpx.AsyncClient(
            headers={"Content-Type": "application/json"},
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=50),
            timeout=60,
            trust_env=use_proxies,
        ) as client,
        flow.open(drain_on=[signal.SIGINT, signal.SIGTERM]) as run,
        observe.dashboard(run),
    ):
        statistics = await run.wait()
    print(
        f"{statistics.outcome}: {statistics.stages[-1].emitted} rows written, "
        f"{statistics.lost} to {dead_letters}, {statistics.skipped} lines done earlier"
    )
    is_all_dead = statistics.lost and not os.path.getsize(target)
    return 0 if statistics.outcome == "exhausted" and not is_all_dead else 1


class StandIn(BaseHTTPRequestHandler):
    """No real API: it counts a row's bytes, refuses calls over a limit, and fails now and then."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    slots = threading.Semaphore(STAND_IN_SLOTS)

    def do_POST(self) -> None:
        row, status = self.rfile.read(int(self.headers["Content-Length"])), 429
        if self.slots.acquire(blocking=False):
            time.sleep(random.uniform(0.05, 0.15))
            self.slots.release()
            status = 500 if random.random() < 0.01 else 200
        answer = json.dumps({"stand_in": True, "bytes": len(row)}).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, format: str, *args: object) -> None:
        pass


class StandInServer(ThreadingHTTPServer):
    request_queue_size = 512


@contextlib.contextmanager
def serve_stand_in() -> Generator[str]:
    with StandInServer(("127.0.0.1", 0), StandIn) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        print("No --url, so the answers come from a local stand-in.", file=sys.stderr)
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", metavar="IN", help="JSON Lines, which may be compressed")
    parser.add_argument("target", metavar="OUT")
    parser.add_argument("--url", help="takes each row as a POST, and answers with JSON")
    options = parser.parse_args()
    with contextlib.nullcontext(options.url) if options.url else serve_stand_in() as url:
        if not url.startswith(("http://", "https://")):
            parser.error("the URL must start with http:// or https://")
        try:
            paths = options.source, options.target
            sys.exit(trio.run(lambda: enrich(*paths, url, use_proxies=bool(options.url))))
        except (OSError, EOFError, RuntimeError, ValueError) as error:
            sys.exit(f"enrich: {error}")
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            sys.exit(f"enrich: {url}: {error}")
        except KeyboardInterrupt:
            sys.exit(130)


if __name__ == "__main__":
    main()
