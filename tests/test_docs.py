"""Every Python sample in the docs runs, and prints what the docs say."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SAMPLE = re.compile(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", re.DOTALL)


@pytest.mark.parametrize(
    ("code", "output"),
    [
        pytest.param(*sample, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, sample in enumerate(SAMPLE.findall(page.read_text("utf-8")), 1)
    ],
)
def test_sample(code, output, tmp_path):
    (tmp_path / "sample.py").write_text(code, "utf-8")
    done = subprocess.run(
        [sys.executable, "sample.py"], cwd=tmp_path, capture_output=True, text=True, timeout=100
    )
    assert (done.returncode, done.stdout) == (0, output), done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    links = re.findall(r"\]\((?!https://)([^)#]+)[^)]*\)", prose)  # mkdocs checks the anchors
    assert [link for link in links if not (page.parent / link).exists()] == []
