"""Report on Apache or nginx access logs, in the common or the combined format."""

import argparse
import contextlib
import importlib.util
import itertools
import json
import random
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import trio

import chanflow as cf
from chanflow import observe

TOP_PATHS = 10
MALFORMED_SHOWN = 5

# It matches each line of a chunk in turn. It reads only as far as the size, so it takes both
# formats, and lines that are cut off further on. Other lines, unless blank, go in its last group.
LOG_LINE = re.compile(
    r"(?:[ \t\ufeff\0]*+(?:"
    r"(?:[^ ,\n]++ (?=[^-\s]\S*+ - [^\[]))?"  # the site, in Debian's vhost_combined
    r"(\S++)[^\[\n]++\[[^]\n]*+\][^\S\n]++"  # client, user, time
    r'" *+(?:[^ "\\\n]++|\\.)*+ *+((?:[^ ?"\\\n]++|\\.)*+)(?:[^"\\\n]++|\\.)*+"'  # path
    r"[^\S\n]++([0-9]{3})[^\S\n]++(?:([0-9]{1,19})|-)(?!\S).*+"  # status, size
    r"|[^\S\n]*+)|(.*+))\n"
)


class Report:
    def __init__(self) -> None:
        self.bytes = self.malformed = 0
        self.clients: set[str] = set()
        self.statuses = Counter[str]()
        self.paths = Counter[str]()
        self.first_malformed: list[str] = []
        self.understood = Counter[str]()  # lines, in each file that has any

    def add(self, other: Report) -> None:
        self.bytes += other.bytes
        self.malformed += other.malformed
        self.clients |= other.clients
        self.statuses.update(other.statuses)
        self.paths.update(other.paths)
        self.understood.update(other.understood)
        self.first_malformed = (self.first_malformed + other.first_malformed)[:MALFORMED_SHOWN]

    def as_json(self) -> str:
        figures = {
            "requests": self.statuses.total(),
            "bytes": self.bytes,
            "clients": len(self.clients),
            "statuses": dict(sorted(self.statuses.items())),
            "top_paths": self.paths.most_common(TOP_PATHS),
            "malformed": self.malformed,
        }
        return json.dumps(figures, indent=2)

    def as_lines(self) -> Iterator[str]:
        requests = self.statuses.total()
        yield f"requests   {requests:,}"
        yield f"bytes      {self.bytes:,}"
        yield f"clients    {len(self.clients):,}"
        yield "statuses"
        for status, count in sorted(self.statuses.items()):
            yield f"  {count:>9,}  {status}  {count / requests:6.1%}"
        yield "top paths"
        for path, count in self.paths.most_common(TOP_PATHS):
            yield f"  {count:>9,}  {path[:120]}"
        yield f"malformed  {self.malformed:,}"
        yield from self.first_malformed


def tally(chunk: cf.TextChunk) -> Report:
    fields = LOG_LINE.split(chunk.text)
    clients, paths, statuses, sizes, bad = (fields[group::6] for group in range(1, 6))
    report = Report()
    report.clients = set(filter(None, clients))
    report.statuses = Counter(filter(None, statuses))
    report.paths = Counter(filter(None, paths))
    if pathless := report.statuses.total() - report.paths.total():
        report.paths["-"] += pathless
    report.bytes = sum(map(int, filter(None, sizes)))
    for number, text in itertools.compress(enumerate(bad, chunk.first_line), bad):
        report.first_malformed.append(f"  {chunk.path}:{number}: {text[:60]}")
    report.malformed = len(report.first_malformed)
    if report.statuses or report.malformed:
        report.understood[chunk.path] = report.statuses.total()
    return report


def build_flow(paths: list[str], options: argparse.Namespace) -> cf.Flow[Report]:
    async def pretend_lookup(item: str | cf.TextChunk) -> list[cf.TextChunk]:
        """Stands in for a network lookup, such as reverse DNS. It only waits."""
        await trio.sleep(options.lookup_ms / 1000)
        return [] if isinstance(item, str) else [item]

    chunks = cf.read_chunks(paths, encoding=options.encoding, errors="backslashreplace")
    if options.lookup_ms:  # each chunk follows its lines through the lookup
        lines = chunks.flat_map(lambda chunk: [*chunk, chunk], name="lines")
        lines = lines.buffer(1000, pace=cf.Watermarks(), name="reader")
        chunks = lines.flat_map(pretend_lookup, workers=cf.Auto(1, 1000))
    run_in: cf.RunIn | None = "process" if options.processes else None
    return chunks.map(tally, workers=options.processes or 1, run_in=run_in)


async def analyse(paths: list[str], options: argparse.Namespace) -> tuple[Report, list[str]]:
    report = Report()
    watching = sys.stderr.isatty() and importlib.util.find_spec("rich")
    async with (
        build_flow(paths, options).open() as run,
        observe.dashboard(run) if watching else contextlib.nullcontext(),
    ):
        async for part in run:
            report.add(part)
    return report, list(describe_control(run.decisions)) if options.lookup_ms else []


def describe_control(decisions: tuple[cf.Decision, ...]) -> Iterator[str]:
    yield "controller, on the stand-in for a network lookup"
    for decision in [each for each in decisions if each.subject != "reader"][-8:]:
        yield f"  {decision.change}: {decision.reason}"
    if any(decision.change == "pause" for decision in decisions):
        yield "  paused the reader whenever its buffer passed 80% full"


def write_sample(path: Path) -> None:
    rng = random.Random(0)
    pages = ["/", "/about", "/api/items?page=2", "/app.js", "/login", "/favicon.ico"]
    with path.open("w") as file:
        for second in range(5000):
            client = f"{rng.choice(['192.0.2.', '2001:db8::'])}{rng.randrange(200)}"
            (page,) = rng.choices(pages, [8, 1, 5, 4, 2, 3])
            (status,) = rng.choices([200, 304, 404, 500], [90, 6, 3, 1])
            time = f"01/Jan/2025:{second // 3600:02}:{second // 60 % 60:02}:{second % 60:02} +0000"
            size = "-" if status == 304 else rng.randrange(50_000)
            print(f'{client} - - [{time}] "GET {page} HTTP/1.1" {status} {size}', file=file)
        print("a line that is not a request", file=file)


def printable(text: str) -> str:
    """Logs hold whatever clients sent, which must not be able to steer the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def at_least(least: int, kind: type[float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= kind(text) < float("inf"):
            raise argparse.ArgumentTypeError(f"expected {least} or more, got {text}")
        return kind(text)

    return number


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("files", nargs="*", metavar="FILE", help="plain, compressed or -; by default, a sample")
    add("--json", action="store_true", help="print the report as JSON")
    add("--encoding", default="utf-8-sig", help="the files' encoding; by default, UTF-8")
    add("--processes", type=at_least(1, int), metavar="N", help="parse in N processes")
    lookup = "wait N ms for each line, as a stand-in for a network lookup"
    add("--lookup-ms", type=at_least(0, float), metavar="N", help=lookup)
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()
    with tempfile.TemporaryDirectory() as folder:
        if not options.files:
            print("No file was given, so this is a generated sample.", file=sys.stderr)
            write_sample(sample := Path(folder, "sample.log"))
        try:
            report, control = trio.run(analyse, options.files or [str(sample)], options)
        except (OSError, EOFError, ValueError, LookupError) as error:
            sys.exit(printable(f"error: {error}"))
        except KeyboardInterrupt:
            sys.exit(130)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    print(report.as_json() if options.json else "\n".join(map(printable, report.as_lines())))
    for line in control:
        print(line, file=sys.stderr if options.json else sys.stdout)
    if bad := ", ".join(path for path, count in report.understood.items() if not count):
        sys.exit(printable(f"No line was understood in {bad}. Check the format, and --encoding."))


if __name__ == "__main__":
    main()
