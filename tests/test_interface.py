"""The export list, the types, and the errors for bad options."""

import ast
import inspect
import math
import pickle
import re
import subprocess
import sys
from pathlib import Path
from typing import TypeAliasType, get_overloads

import mypy.api
import pytest
import trio

import chanflow as cf
from chanflow import observe
from tests.helpers import echo

ROOT = Path(__file__).parent.parent


def test_the_export_list_is_complete():
    public = {name for name in dir(cf) if not name.startswith("_")} - {"observe"}
    assert public == set(cf.__all__)


def public_callables():
    for module in (cf, observe):
        for value in map(vars(module).get, module.__all__):
            if inspect.isclass(value):
                members = inspect.getmembers(value)
                yield from (getattr(m, "fget", m) for name, m in members if name[0] != "_")
                yield value
            else:
                yield value


def own_types_in(hint):
    """An alias that isn't exported stands for what it holds."""
    names = set()
    for module, name in re.findall(r"(chanflow[\w.]*)\.(\w+)", str(hint)):
        kind = getattr(sys.modules[module], name)
        is_shorthand = isinstance(kind, TypeAliasType) and name not in cf.__all__
        names |= own_types_in(kind.__value__) if is_shorthand else {name}
    return names


def test_every_type_in_a_public_signature_is_exported():
    exported = {*cf.__all__, *observe.__all__}
    mentioned = set()
    for value in public_callables():
        if str(getattr(value, "__module__", "")).startswith("chanflow"):
            for each in (value, *(get_overloads(value) if inspect.isfunction(value) else ())):
                hints = getattr(each, "__annotations__", {})
                mentioned |= own_types_in([hint for name, hint in hints.items() if name[0] != "_"])
    assert len(mentioned) > 20 and mentioned <= exported, mentioned - exported


def test_only_the_chain_layer_touches_a_chains_insides():
    insides = {"buffer", "room", "quick", "open_road", "senders", "receivers", "listeners"}
    touched = []
    for path in (ROOT / "chanflow").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            is_a_chains = isinstance(node, ast.Attribute) and ast.unparse(node.value).endswith(
                "chain"
            )
            if is_a_chains and (node.attr in insides or isinstance(node.ctx, ast.Store)):
                touched.append(path.parent.name)
    assert set(touched) == {"_chain"}


def modules_after(code):
    command = [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"]
    return set(subprocess.check_output(command, text=True, cwd=ROOT).split())


def test_importing_needs_no_extra():
    extras = {"rich", "matplotlib", "prometheus_client", "pytest", "dask"}
    assert not extras & modules_after("import chanflow.observe; from chanflow import *; source")


def test_a_worker_process_imports_none_of_our_dependencies():
    loaded = modules_after("import chanflow, chanflow._remote.child")
    assert not {"trio", "attrs", "outcome"} & loaded


def test_types_flow_through(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    output, _, code = mypy.api.run(["--strict", f"--cache-dir={tmp_path}", "tests/typed_usage.py"])
    assert code == 0, output


def test_errors_can_cross_processes():
    assert pickle.loads(pickle.dumps(cf.ChainFull("full", 1))).item == 1
    overloaded = pickle.loads(pickle.dumps(cf.Overloaded("expired", 1, "api")))
    assert (overloaded.reason, overloaded.request) == ("expired", 1) and "api" in str(overloaded)


tx, rx = cf.open_chain(1)
memory_rx = trio.open_memory_channel(1)[1]
flow = cf.source([])


async def generator_function():
    yield


@pytest.mark.parametrize(
    ("call", "kind", "text"),
    [
        (lambda: cf.open_chain(-1), ValueError, "capacity must be an integer.*got -1; use 0"),
        (lambda: cf.open_chain(1.5), TypeError, "math.inf"),
        (lambda: cf.open_chain(1, cf.DropOldest), TypeError, "pass an instance: DropOldest"),
        (lambda: cf.open_chain(1, "drop"), TypeError, r"Block\(\), DropNewest"),
        (lambda: cf.open_chain(1, yield_every=0), ValueError, "use 1"),
        (lambda: cf.open_chain(1, on_drop=echo), TypeError, "never awaited"),
        (lambda: cf.open_chain(1, max_age=0), ValueError, "above 0"),
        (lambda: cf.open_chain(1, name=1), TypeError, "a string"),
        (lambda: cf.open_chain(1, order="fifo"), TypeError, "Priority"),
        (lambda: cf.open_chain(1, limits=cf.Limit(1, cf.Block())), TypeError, r"limits=\["),
        (lambda: cf.Limit(0, cf.Block()), ValueError, "Limit.count"),
        (lambda: cf.Limit(1, cf.Block(), only=list[int]), TypeError, "a class"),
        (lambda: cf.Reject(after=math.nan), ValueError, "Reject.after"),
        (lambda: cf.Redirect(rx), TypeError, "a SendChain"),
        (lambda: tx.fail(ValueError), TypeError, "pass an instance"),
        (lambda: tx.resize(True), TypeError, "integer"),
        (cf.select_nowait, ValueError, "at least one case"),
        (lambda: cf.select_nowait(rx), TypeError, r"receiving\(rx\)"),
        (lambda: cf.receiving(memory_rx), TypeError, r"merge\(\) takes one through source\(\)"),
        (lambda: cf.receiving(rx, 1), TypeError, "then must be callable"),
        (lambda: cf.receiving(rx, on_end=1), TypeError, "on_end must be callable"),
        (lambda: cf.Selector({0: memory_rx}), TypeError, r"merge\(\) takes one through source"),
        (lambda: cf.Selector([rx]), TypeError, "enumerate"),
        (lambda: cf.Selector(budget=-1), ValueError, "budget"),
        (lambda: cf.Selector({0: rx}).add(0, rx), ValueError, "already in use"),
        (lambda: cf.Selector().remove(0), KeyError, "no chain"),
        (lambda: cf.source(generator_function), TypeError, "call the generator function"),
        (lambda: cf.source([], capacity=0), ValueError, r"use buffer\(\)"),
        (lambda: cf.source([], run_in="process"), ValueError, "None or"),
        (lambda: cf.source(rx, run_in="thread"), TypeError, "is async"),
        (lambda: cf.read_lines([1]), TypeError, "a string or a Path"),
        (lambda: cf.read_lines("a", encoding="hex"), LookupError, "not a text encoding"),
        (lambda: cf.read_lines("a", errors="skip"), LookupError, "skip"),
        (cf.merge, ValueError, "at least one"),
        (lambda: cf.merge(rx), TypeError, r"wrap it in source\(\)"),
        (lambda: flow.map(1), TypeError, "without calling it"),
        (lambda: flow.map(echo, worker=2), TypeError, "no option 'worker'; it takes"),
        (lambda: flow.map(echo, workers="auto"), TypeError, "Auto"),
        (lambda: flow.map(abs, workers=2), TypeError, 'run_in="thread"'),
        (lambda: flow.map(abs, timeout=1), TypeError, 'run_in="thread"'),
        (lambda: flow.map(echo, run_in="thread"), TypeError, "is async"),
        (lambda: flow.map(abs, run_in="threads"), ValueError, "get_executor"),
        (lambda: flow.map(abs, run_in="thread", timeout=1), ValueError, "can't stop"),
        (lambda: flow.map(lambda n: n, run_in="process"), TypeError, "top level"),
        (lambda: flow.map(abs, run_in="process", resource=lambda: 1), TypeError, "a resource that"),
        (lambda: flow.map(echo, retry=3), TypeError, r"Retry\(3\)"),
        (lambda: flow.map(echo, rate=3), TypeError, r"Rate\(10"),
        (lambda: flow.map(echo, rate=[cf.Rate(1), 3]), TypeError, "a list of them"),
        (lambda: flow.map(echo, per_key=2), ValueError, "needs key="),
        (lambda: flow.map(echo, patience=-1), ValueError, "patience"),
        (lambda: flow.map(echo, refusal=echo), TypeError, "never awaited"),
        (lambda: cf.Adaptive("speed"), ValueError, '"latency" or "throughput"'),
        (lambda: flow.map(echo, refusal=OSError), TypeError, r"isinstance\(e, OSError\)"),
        (lambda: flow.map(echo, patience=9), ValueError, "no effect without Auto"),
        (lambda: flow.map(echo, window=0), ValueError, "window"),
        (lambda: flow.expand(echo, ordered=True), ValueError, "no input order"),
        (lambda: flow.batch(0), ValueError, "size"),
        (lambda: flow.batch(1, within="1"), TypeError, "seconds"),
        (lambda: flow.batch(1, key=echo), TypeError, "never awaited"),
        (lambda: flow.aggregate(max, 0, every=1), TypeError, "lambda: 0"),
        (lambda: flow.aggregate(max, int, every=1, late=1), ValueError, "needs time="),
        (lambda: flow.distinct(remember=0), ValueError, "math.inf"),
        (lambda: flow.debounce(0), ValueError, "above 0"),
        (lambda: flow.scan(None, 0), TypeError, "callable"),
        (lambda: flow.through(echo), TypeError, "that yields"),
        (lambda: flow.route(abs, {}), ValueError, "at least one branch"),
        (lambda: flow.route(abs, [id]), TypeError, "a mapping"),
        (flow.tee, ValueError, "at least one branch"),
        (lambda: flow.tee(flow), TypeError, "a function from a flow to a flow"),
        (lambda: flow.tee(lambda f: f.for_each(id)), TypeError, "and not for_each"),
        (lambda: flow.tee(lambda f: flow), ValueError, "uses it 0 times"),
        (lambda: flow.tee(lambda f: cf.zip(f, f)), ValueError, "use tee"),
        (lambda: cf.concat([]), TypeError, r"wrap it in source\(\)"),
        (lambda: flow.take(-1), ValueError, "at least 0"),
        (lambda: flow.through(print), TypeError, "async def"),
        (lambda: flow.buffer(0, pace=cf.Smooth()), ValueError, "finite capacity"),
        (
            lambda: flow.buffer(1, maxage=1),
            TypeError,
            r"buffer\(\) has no option 'maxage'.*max_age",
        ),
        (lambda: cf.Broadcast().subscribe(1, nme=""), TypeError, r"subscribe\(\) has no option"),
        (lambda: flow.buffer(1, on_drop=lambda *_: (yield)), TypeError, "take out the yield"),
        (lambda: flow.buffer(1, pace=0.5), TypeError, "Watermarks"),
        (
            lambda: flow.buffer(math.inf).map(echo, workers=cf.Auto(1, 2, cf.StepScaling())),
            ValueError,
            "unbounded",
        ),
        (lambda: cf.Retry(3, errors=KeyboardInterrupt), TypeError, "Exception class"),
        (lambda: cf.Retry(3, backoff=-1), ValueError, "backoff"),
        (lambda: cf.Rate(1, period=0), ValueError, "period"),
        (lambda: cf.Auto(5, 4), ValueError, "below the minimum"),
        (lambda: cf.Auto(policy=cf.Watermarks()), TypeError, "scaler"),
        (lambda: cf.StepScaling(grow_above=1), ValueError, "below 1"),
        (lambda: cf.Watermarks(0.5, 0.5), ValueError, "below pause"),
        (lambda: cf.Watermarks(80, 50), ValueError, "from 0 to 1"),
        (lambda: cf.Smooth(0), ValueError, "above 0"),
    ],
)
def test_a_bad_option_is_refused_where_it_is_written(call, kind, text):
    with pytest.raises(kind, match=text):
        call()
