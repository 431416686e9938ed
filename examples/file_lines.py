"""Report on Apache or nginx access logs, in the common or the combined format."""

import argparse
import contextlib
import importlib.util
import json
import random
import re
import sys
import tempfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import trio

import chanflow as cf
from chanflow import observe

BATCH = 500
TOP_PATHS = 10
MALFORMED_SHOWN = 5

# It stops after the size, so it takes both formats, and lines that are cut off further on.
LOG_LINE = re.compile(
    r"[\s\ufeff]*+(\S++)\s[^\[]*+\[[^]]*+\]\s++"  # client, user, time
    r'"((?:[^"\\]++|\\.)*+)"\s++([0-9]{3})\s++([0-9]{1,19}|-)(?!\S)',  # request, status, size
)


class Report:
    def __init__(self) -> None:
        self.bytes = self.malformed = 0
        self.clients: set[str] = set()
        self.statuses = Counter[str]()
        self.paths = Counter[str]()
        self.first_malformed: list[cf.Line] = []

    def add(self, other: "Report") -> None:
        self.bytes += other.bytes
        self.malformed += other.malformed
        self.clients |= other.clients
        self.statuses.update(other.statuses)
        self.paths.update(other.paths)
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
        for line in self.first_malformed:
            yield f"  {line.path}:{line.number}: {line.text[:60]}"


def tally(lines: Iterable[tuple[str, int, str]]) -> Report:
    report = Report()
    for line in lines:
        match = LOG_LINE.match(line[2])
        if match is None:
            report.malformed += 1
            report.first_malformed.append(cf.Line(*line))
            continue
        client, request, status, size = match.groups()
        words = request.split(maxsplit=2)
        report.clients.add(client)
        report.statuses[status] += 1
        report.paths[words[1].partition("?")[0] if len(words) > 1 else "-"] += 1
        report.bytes += 0 if size == "-" else int(size)
    return report


def build_flow(paths: list[str], options: argparse.Namespace) -> cf.Flow[Report]:
    async def pretend_lookup(line: cf.Line) -> cf.Line:
        """Stands in for a network lookup, such as reverse DNS. It only waits."""
        await trio.sleep(options.lookup_ms / 1000)
        return line

    lines = cf.read_lines(
        paths, encoding=options.encoding, errors="backslashreplace", numbered=True, capacity=BATCH
    ).filter(lambda line: line.text.lstrip("\ufeff").strip(), name="skip blanks")
    if options.lookup_ms:
        lines = lines.buffer(1000, pace=cf.Watermarks(), name="reader")
        lines = lines.map(pretend_lookup, workers=cf.Auto(1, 1000))
    if not options.processes:
        return lines.batch(BATCH, within=1).buffer(2).map(tally)
    # Plain tuples are much quicker to pickle than named ones.
    batches = lines.map(lambda line: line[:], name="unname").batch(BATCH, within=1).buffer(2)
    return batches.map(
        tally, workers=options.processes, run_in="process", window=16 * options.processes
    )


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
    add("files", nargs="*", metavar="FILE", help="plain, .gz, .bz2 or -; by default, a sample")
    add("--json", action="store_true", help="print the report as JSON")
    add("--encoding", default="utf-8-sig", help="the files' encoding; by default, UTF-8")
    add("--processes", type=at_least(1, int), metavar="N", help="parse in N processes")
    add(
        "--lookup-ms",
        type=at_least(0, float),
        metavar="N",
        help="wait N ms for each line, as a stand-in for a network lookup",
    )
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()
    with tempfile.TemporaryDirectory() as folder:
        if not options.files:
            print("No file was given, so this is a generated sample.", file=sys.stderr)
            write_sample(sample := Path(folder, "sample.log"))
        try:
            report, control = trio.run(analyse, options.files or [str(sample)], options)
        except (OSError, EOFError, ValueError, LookupError, zlib.error) as error:
            sys.exit(printable(f"error: {error}"))
        except KeyboardInterrupt:
            sys.exit(130)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    print(report.as_json() if options.json else "\n".join(map(printable, report.as_lines())))
    for line in control:
        print(line, file=sys.stderr if options.json else sys.stdout)
    if report.malformed and not report.statuses:
        print("No line was understood. Check the log format, and --encoding.", file=sys.stderr)


if __name__ == "__main__":
    main()
