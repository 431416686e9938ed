import gzip
import json
import os
import re
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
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
        (re.sub(rb"(?m)^(?=[12])", b"shop.example:443 ", LOG), []),
        (bytes(1000) + LOG.replace(b"\n\n", b"\n\0\0\n\0\0"), []),
        (LOG, ["--processes", "2", "--lookup-ms", "1"]),
    ],
    ids=["plain", "from Windows", "vhost_combined", "with NULs", "processes and lookup"],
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


@pytest.mark.parametrize("others", [[], ["-"]], ids=["alone", "among good ones"])
def test_a_file_in_which_nothing_is_understood_is_named(others, tmp_path):
    (tmp_path / "notes.txt").write_text("not a request\n")
    (tmp_path / "blank.log").write_text("\n \n")
    code, _, errors = run("file_lines", *others, *tmp_path.iterdir(), stdin=LOG)
    assert code == 1 and "notes.txt" in errors and "blank.log" not in errors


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


class SiteWithBase(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "Text/HTML")
        self.end_headers()
        self.wfile.write(b'<base target="x"><base href="/deep/"><base href="/no/"><a href="page">')

    def log_message(self, *args):
        pass


def test_the_crawler_obeys_a_base_and_any_case_of_content_type(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), SiteWithBase) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        try:
            output = run("crawler", url, "--rate", "100")[1]
        finally:
            server.shutdown()
    assert output.splitlines()[:-1] == [url, url + "deep/page"]


@pytest.mark.skipif(os.name != "posix", reason="sends a POSIX signal")
def test_the_crawler_stops_cleanly_on_ctrl_c():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command("crawler", "--rate", "10"), **pipes) as crawler:
        crawler.stdout.readline()
        crawler.send_signal(signal.SIGINT)
        output = crawler.stdout.read()
    assert crawler.returncode == 0 and "stopped: " in output and "Traceback" not in output
