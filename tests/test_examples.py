import gzip
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"

LOG = b"""\
192.0.2.1 - - [01/Jan/2025:00:00:00 +0000] "GET /a?page=1 HTTP/1.1" 200 100
2001:db8::1 - a b [01/Jan/2025:00:00:01 +0000] "GET /a HTTP/2" 304 - "-" "\\"an\\" caf\xe9"

192.0.2.1 - "" [01/Jan/2025:00:00:02 +0000] "GET /\\"b\\"\x1b[2J HTTP/1.1" 404 20 "-" "cut of
not a request
192.0.2.2 - - [01/Jan/2025:00:00:03 +0000] "-" 400 3
"""
REPORT = {
    "requests": 4,
    "bytes": 123,
    "clients": 3,
    "statuses": {"200": 1, "304": 1, "400": 1, "404": 1},
    "top_paths": [["/a", 2], ['/\\"b\\"\x1b[2J', 1], ["-", 1]],
    "malformed": 1,
}


def command(name, *arguments):
    return [sys.executable, EXAMPLES / f"{name}.py", *arguments]


def run(name, *arguments, stdin=b""):
    done = subprocess.run(command(name, *arguments), input=stdin, capture_output=True, timeout=100)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (LOG, []),
        (b"\xef\xbb\xbf" + LOG.replace(b"\n", b"\r\n").rstrip(), []),
        (LOG, ["--processes", "2", "--lookup-ms", "1"]),
    ],
    ids=["plain", "from Windows", "processes and lookup"],
)
def test_the_report(data, options):
    code, output, _ = run("file_lines", "-", "--json", *options, stdin=data)
    assert (code, json.loads(output)) == (0, REPORT)


def test_the_text_report_names_malformed_lines_and_cannot_steer_the_terminal(tmp_path):
    (path := tmp_path / "access.log.gz").write_bytes(gzip.compress(LOG))
    _, output, _ = run("file_lines", path, path)
    assert output.startswith("requests   8\n") and "\x1b" not in output
    assert output.count(f"{path}:5: not a request") == 2


def test_the_sample_with_a_lookup():
    _, output, _ = run("file_lines", "--lookup-ms", "2")
    assert output.startswith("requests   5,000\n")
    assert "stand-in for a network lookup" in output and "workers 1 -> " in output


@pytest.mark.parametrize("data", [None, gzip.compress(LOG * 999)[:-20]], ids=["missing", "cut off"])
def test_a_bad_file_gives_one_line_and_no_report(data, tmp_path):
    if data:
        (tmp_path / "bad.gz").write_bytes(data)
    code, output, errors = run("file_lines", "-", tmp_path / "bad.gz", stdin=LOG)
    assert (code, output, errors.count("\n")) == (1, "", 1) and "bad.gz" in errors


def test_flood_and_control():
    delays = re.findall(r"overtaken by (\d+)", run("flood_and_control")[1])
    assert len(delays) == 3 and max(map(int, delays)) <= 32


def test_the_resize_ladder():
    handled = dict(re.findall(r"^(\w+) +(\d+)", run("resize_service")[1], re.MULTILINE))
    assert handled == {"accurate": "12", "coarse": "21", "blank": "27"}
    assert run("resize_service", "--burst", "500")[:2] == (1, "")


def test_the_crawler():
    code, output, errors = run("crawler", "--rate", "1000")
    assert (code, errors) == (0, "")
    assert "exhausted: 59 pages, 2 dead, 0 not visited" in output


@pytest.mark.skipif(os.name != "posix", reason="sends a POSIX signal")
def test_the_crawler_stops_cleanly_on_ctrl_c():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command("crawler", "--rate", "10"), **pipes) as crawler:
        crawler.stdout.readline()
        crawler.send_signal(signal.SIGINT)
        output = crawler.stdout.read()
    assert crawler.returncode == 0 and "stopped: " in output and "Traceback" not in output
