"""The standard library's executors that pickle, in a program of their own."""

import subprocess
import sys

import pytest

PROGRAM = """
import concurrent.futures, contextlib, sys

with contextlib.suppress(ImportError):
    import cloudpickle

setting = "unset"

def initialize():
    global setting
    setting = "set"

def work(item):
    return setting

if __name__ == "__main__":
    import trio, chanflow as cf

    with getattr(concurrent.futures, sys.argv[1])(1, initializer=initialize) as executor:
        results = trio.run(cf.source(range(100)).map(work, run_in=executor).collect)
        print(results == [executor.submit(work, 0).result()] * 100)
"""


@pytest.mark.parametrize("name", ["ProcessPoolExecutor", "InterpreterPoolExecutor"])
def test_a_main_function_gives_what_plain_submit_does(name, tmp_path):
    (script := tmp_path / "script.py").write_text(PROGRAM)
    assert subprocess.check_output([sys.executable, script, name], text=True) == "True\n"
