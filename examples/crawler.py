"""Crawl one site politely. With no URL, it serves itself a flaky site on loopback.

The first Ctrl-C finishes the pages in progress and reports; the second stops at once.
"""

import argparse
import contextlib
import re
import signal
import sys
import threading
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from html.parser import HTMLParser
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import ClassVar

import httpx
import trio

import chanflow as cf

MOST_CHARACTERS = 2_000_000  # of one page
CALLS_PER_HOST = 4
DEMO_PAGES = 60


class LinkFinder(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.links: list[str] = []
        self.base: str | None = None

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        link = dict(attrs).get("href")
        if tag == "a" and link:
            self.links.append(link)
        elif tag == "base" and self.base is None and "href" in dict(attrs):
            self.base = link or ""


def resolve(page: httpx.URL, links: list[str]) -> Iterator[httpx.URL]:
    for link in links:
        with contextlib.suppress(httpx.InvalidURL, ValueError):
            url = page.join(re.sub(r"[\t\r\n]", "", link).strip())
            if url.scheme in ("http", "https") and url.host:
                yield url.copy_with(fragment=None)


async def fetch_links(client: httpx.AsyncClient, url: httpx.URL) -> Iterator[httpx.URL]:
    async with client.stream("GET", url) as response:
        if response.has_redirect_location:
            return resolve(url, [response.headers["location"]])
        response.raise_for_status()
        finder, characters = LinkFinder(), 0
        if "html" in response.headers.get("content-type", "").partition(";")[0].lower():
            async for text in response.aiter_text():
                finder.feed(text)
                if (characters := characters + len(text)) > MOST_CHARACTERS:
                    break
        return resolve(next(resolve(url, [finder.base or ""]), url), finder.links)


def is_worth_retrying(error: Exception) -> bool:
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.is_server_error or error.response.status_code == 429
    return isinstance(error, httpx.TransportError | trio.TooSlowError)


async def crawl(start: httpx.URL, rate: int, *, use_proxies: bool) -> None:
    async def visit(url: httpx.URL, add: Callable[[httpx.URL], None]) -> httpx.URL:
        for target in await fetch_links(client, url):
            if target.netloc == start.netloc:
                add(target)
        return url

    dead_letters: list[cf.Failure] = []
    flow = cf.source([start]).expand(
        visit,
        unique=lambda url: (url.scheme, url.raw_path),
        workers=8,
        key=lambda url: url.host,
        per_key=CALLS_PER_HOST,
        rate=cf.Rate(rate, key=lambda url: url.host),
        timeout=10,
        retry=cf.Retry(4, is_worth_retrying),
        patience=60,
        on_error=dead_letters.append,
    )
    pages = 0
    async with (
        httpx.AsyncClient(trust_env=use_proxies) as client,
        flow.open(drain_on=[signal.SIGINT, signal.SIGTERM]) as run,
    ):
        async for url in run:
            pages += 1
            print(url, flush=True)
    unvisited = sum(stage.abandoned for stage in run.statistics().stages)
    print(f"{run.outcome}: {pages} pages, {len(dead_letters)} dead, {unvisited} not visited")
    for failure in dead_letters:
        error = failure.error
        reason = error.response if isinstance(error, httpx.HTTPStatusError) else error
        print(f"dead: {failure.item} {reason!r}")


class FlakySite(BaseHTTPRequestHandler):
    """A tree of pages. Some fail at first, one always does, and one link is broken."""

    visits: ClassVar = Counter[int]()

    def do_GET(self) -> None:
        name = self.path.strip("/") or "0"
        if not name.isdigit():
            self.send_error(404)
            return
        page = int(name)
        self.visits[page] += 1
        if page == DEMO_PAGES - 1:
            self.send_error(500)
        elif page % 5 == 2 and self.visits[page] == 1:
            self.send_error(503)
        elif page % 11 != 7 or self.visits[page] > 1:  # else hang up without a word
            children = range(2 * page + 1, min(2 * page + 3, DEMO_PAGES))
            links = ["/", "/#top", "missing", "mailto:", *map(str, children)]
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write("".join(f'<a href="{link}">link</a>' for link in links).encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


@contextlib.contextmanager
def serve_flaky_site() -> Generator[str]:
    with ThreadingHTTPServer(("127.0.0.1", 0), FlakySite) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", nargs="?", help="where to start; it doesn't read robots.txt")
    parser.add_argument("--rate", type=int, help="requests a second: 2, or 50 for the demo site")
    options = parser.parse_args()
    rate = options.rate if options.rate is not None else 2 if options.url else 50
    if rate < 1:
        parser.error("--rate must be at least 1")
    with contextlib.nullcontext(options.url) if options.url else serve_flaky_site() as url:
        if not url.startswith(("http://", "https://")):
            parser.error("the URL must start with http:// or https://")
        try:
            trio.run(lambda: crawl(httpx.URL(url), rate, use_proxies=bool(options.url)))
        except httpx.InvalidURL as error:
            parser.error(str(error))
        except KeyboardInterrupt:
            sys.exit(130)


if __name__ == "__main__":
    main()
