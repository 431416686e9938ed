import io
import itertools
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import httpx
import matplotlib
import prometheus_client
import pytest
import trio
from prometheus_client.parser import text_string_to_metric_families
from rich.console import Console

import chanflow as cf
from chanflow import observe
from chanflow.observe import _prometheus
from tests.helpers import Boom, drain, echo, failing_on, filled, sleeper

AWKWARD = '_[red]$\\x$"\x1b[2J\n'
AWKWARD_SHOWN = '_[red]$\\x$"\\x1b[2J\\n'


def slow_flow(source=None):
    flow = (source or cf.source(range(1000))).map(failing_on(3), on_error=id)
    return flow.map(sleeper(1), workers=cf.Auto(1, 4), name=AWKWARD).buffer(5).map(abs).map(abs)


async def test_the_dashboard_on_a_terminal(autojump_clock):
    console = Console(
        file=io.StringIO(), force_terminal=True, color_system=None, width=120, _environ={}
    )
    async with slow_flow().open() as run, observe.dashboard(run, console=console):
        await trio.sleep(15)
    screen = console.file.getvalue().rpartition("stage  ")[2].splitlines()
    rows = {line.split()[0]: line for line in screen[1:8]}
    assert list(rows) == ["source", "check", AWKWARD_SHOWN, "buffer", "abs", "consumer"]
    assert "██████████ 100%" in rows["check"] and "1 failed" in rows["check"]
    assert "bottleneck" in rows[AWKWARD_SHOWN]
    assert re.fullmatch(r".*: wait p50 \S+ s p99 \S+ s, call p50 9\d\d ms p99 9\d\d ms", screen[8])
    assert "of 1,000 items" in screen[9] and f"{AWKWARD_SHOWN}: workers " in screen[10]


async def test_what_is_printed_under_the_dashboard_stays_text():
    console = Console(file=io.StringIO(), force_terminal=True, color_system=None, _environ={})
    async with observe.dashboard(filled([])[0], console=console):
        print("[/var/log/a] :smile:", end="", flush=True, file=sys.stderr)
        print("[/unflushed]", end="", file=sys.stderr)
    assert all(text in console.file.getvalue() for text in ("a] :smile:\n", "[/unflushed]\n"))


async def test_off_a_terminal_it_prints_a_line_now_and_then(autojump_clock, capsys):
    tx, _rx = filled(range(5), 2, overflow=cf.DropOldest(), name="jobs")
    async with cf.open_service(echo) as service, observe.dashboard(tx, tx, api=service):
        for _ in range(30):
            await service.call(None)
        await trio.sleep(25)
    lines = capsys.readouterr().err.splitlines()
    jobs = "0.0/s, fill 100%, 3 dropped"
    times = "wait p50 <1 ms p99 <1 ms, call p50 <1 ms p99 <1 ms"
    assert lines[0] == f"jobs {jobs} | jobs #2 {jobs} | api 3.0/s, fill 0%, 4 workers, {times}"
    assert len(lines) == 2


async def test_a_pause_shows(autojump_clock, capsys):
    async def call(item):
        if item and trio.current_time() < 60:
            raise ConnectionRefusedError

    flow = cf.source(range(2)).map(call, retry=cf.Retry(2))
    async with flow.open() as run, observe.dashboard(run):
        await run.wait()
    assert ", paused" in capsys.readouterr().err


async def test_progress_through_a_file_is_in_bytes(tmp_path, capsys):
    (tmp_path / "file").write_text("x\n" * 1000)
    async with (
        cf.read_lines(tmp_path / "file").open() as run,
        observe.dashboard(run, interval=0.01),
    ):
        await run.receive()
        await trio.sleep(0.1)
    line = capsys.readouterr().err.splitlines()[-1]
    assert line.startswith("done 2 bytes of 2.0 kB") and line.endswith("consumer 0.0/s, bottleneck")


async def test_the_time_remaining_leaves_out_what_was_skipped(tmp_path, autojump_clock, capsys):
    autojump_clock.autojump_threshold = 0.1  # the state file is kept in a thread
    await cf.source(range(900), resume=tmp_path / "state").run()
    flow = cf.source(iter(range(1000)), total=1000, resume=tmp_path / "state").map(sleeper(10))
    async with flow.open() as run, observe.dashboard(run, interval=10.5):
        for _ in range(4):
            await run.receive()
    assert "done 903 of 1,000 items, 0:16:59 left" in capsys.readouterr().err


async def test_the_bodys_error_comes_out_bare():
    tx, _rx = cf.open_chain(1)
    with pytest.raises(Boom):
        async with observe.dashboard(tx), observe.record(tx):
            raise Boom


def parse(text):
    return {
        (
            sample.name,
            *(sample.labels[key] for key in sorted(sample.labels, reverse=True)),
        ): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


async def test_a_real_scrape():
    registry = prometheus_client.CollectorRegistry()
    server, thread = prometheus_client.start_http_server(0, "127.0.0.1", registry)
    flow = cf.source(range(10)).map(failing_on(3), on_error=id, name=AWKWARD)
    broadcast = cf.Broadcast()
    try:
        async with flow.open() as run, cf.open_controller() as controller:
            _tx, rx = filled([1], 4)
            pool = controller.scale(filled([1], close=True)[1], echo, workers=3)
            registry.register(observe.PrometheusCollector(rx, pool, broadcast, etl=run))
            await broadcast.send_many([item async for item in run])
            async with httpx.AsyncClient(trust_env=False) as client:
                reply = await client.get(f"http://127.0.0.1:{server.server_port}/metrics")
    finally:
        server.shutdown()
        server.server_close()
        thread.join()
    metrics = parse(reply.text)
    assert metrics["chanflow_items_total", "etl", AWKWARD] == 9
    assert metrics["chanflow_lost_items_total", "etl", AWKWARD, "failed"] == 1
    assert metrics["chanflow_lost_items_total", "broadcast", "broadcast", "dropped"] == 9
    assert metrics["chanflow_stage_seconds_total", "etl", "busy", AWKWARD] > 0
    assert metrics["chanflow_fill_ratio", "chain", "chain"] == 0.25
    assert metrics["chanflow_workers", "echo", "echo"] == 3


def scrape(registry):
    return prometheus_client.generate_latest(registry).decode()


async def test_histograms_and_expired_items(autojump_clock):
    registry = prometheus_client.CollectorRegistry()
    async with cf.open_service(trio.sleep) as service:
        _, rx = filled([1], max_age=1)
        registry.register(observe.PrometheusCollector(api=service, rx=rx))
        for seconds in (0.1, 0.3, 10**6):
            await service.call(seconds)
    assert drain(rx) == []
    metrics = parse(scrape(registry))
    bounds = "0.05", "0.1", "0.25", "0.5", "+Inf"
    buckets = [metrics["chanflow_call_seconds_bucket", "api", "api", le] for le in bounds]
    assert buckets == [0, 1, 1, 2, 3] and metrics["chanflow_wait_seconds_count", "api", "api"] == 3
    assert metrics["chanflow_call_seconds_sum", "api", "api"] == pytest.approx(10**6 + 0.4)
    lost = [metrics["chanflow_lost_items_total", "rx", "rx", why] for why in ("dropped", "expired")]
    assert lost == [0, 1]


@pytest.mark.parametrize("auto_describe", [False, True])
async def test_several_collectors_in_one_registry(auto_describe):
    def subjects(source):
        text = scrape(source)
        assert text.count("# TYPE chanflow_fill_ratio") == 1
        return [key[1] for key in parse(text) if key[0] == "chanflow_fill_ratio"]

    registry, apart = (prometheus_client.CollectorRegistry(auto_describe) for _ in range(2))
    first, second = (observe.PrometheusCollector(filled([])[0]) for _ in range(2))
    registry.register(first)
    registry.register(second)
    apart.register(second)
    only = ["chanflow_fill_ratio"]
    assert (
        subjects(registry) == subjects(registry.restricted_registry(only)) == ["chain", "chain #2"]
    )
    assert subjects(apart.restricted_registry(only)) == subjects(first) == ["chain"]
    registry.unregister(first)
    assert subjects(registry) == ["chain"]


async def test_an_error_in_statistics_fails_just_the_scrape():
    class Flaky:
        statistics = filled([])[0].statistics

    registry = prometheus_client.CollectorRegistry()
    registry.register(observe.PrometheusCollector(subject := Flaky()))
    subject.statistics = lambda: 1 / 0
    with pytest.raises(RuntimeError, match="could not be read"):
        await trio.to_thread.run_sync(scrape, registry)


def test_a_scrape_gets_the_last_figures_if_trio_is_stuck_or_gone(monkeypatch):
    monkeypatch.setattr(_prometheus, "_PATIENCE_SECONDS", 0.01)
    registry = prometheus_client.CollectorRegistry()

    def fill():
        return parse(prometheus_client.generate_latest(registry).decode())[
            "chanflow_fill_ratio", "chain", "chain"
        ]

    async def main():
        tx, _rx = filled([1], 4)
        registry.register(observe.PrometheusCollector(tx))
        tx.send_nowait(2)
        assert threads.submit(fill).result() == 0.25
        assert fill() == 0.5

    with ThreadPoolExecutor(1) as threads:
        trio.run(main)
        assert threads.submit(fill).result() == 0.5


async def test_a_timeline_is_bounded_and_spans_the_whole_block(autojump_clock, tmp_path):
    flow = slow_flow(cf.source(itertools.count()))
    async with flow.open() as run, observe.record(run, interval=1, max_samples=20) as timeline:
        for _ in range(2000):
            await run.receive()
    times = [time for time, _ in timeline.samples]
    assert 10 <= len(times) <= 20 and (times[0], times[-1]) == (0, trio.current_time())
    assert timeline.samples[-1][1][-1].items == 2000
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        timeline.plot(tmp_path / "plot.svg")
    texts = {each.text for each in ElementTree.parse(tmp_path / "plot.svg").iter()}
    assert {"fill", "workers", "items per second", AWKWARD_SHOWN, "abs #2"} <= texts


@pytest.mark.parametrize(
    ("module", "extra"),
    [("rich", "dashboard"), ("prometheus_client", "prometheus"), ("matplotlib", "plot")],
)
async def test_a_missing_extra_gives_the_install_command(module, extra, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, module, None)
    tx, _rx = cf.open_chain(1)
    with pytest.raises(ImportError, match=rf'pip install "\.\[{extra}\]"'):
        observe.PrometheusCollector(tx)
        async with observe.dashboard(tx), observe.record(tx) as timeline:
            timeline.plot(tmp_path / "plot.png")


@pytest.mark.parametrize(
    ("subjects", "text"), [((), "at least one"), ([cf.source([])], "open the flow")]
)
async def test_bad_subjects(subjects, text):
    with pytest.raises(TypeError, match=text):
        observe.PrometheusCollector(*subjects)
