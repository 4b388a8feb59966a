"""Runs each page's code in order, checks its links, and builds the site.

A page may begin with `<!-- data: EXAMPLE PATH -->`, to have that example's `make_data` write PATH first.
A block marked `notest` needs a cluster, an account or a download.
"""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import torch_tfrecord as ttr
from torch_tfrecord._cli import main

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def run_shell_line(line):
    """Those that install or build the project are tried by test_install.py and by CI itself."""
    words = shlex.split(line, comments=True)
    if words[:1] == ["torch-tfrecord"]:
        result = CliRunner().invoke(main, words[1:])
        assert result.exit_code == 0, result.output
    elif words[:1] == ["python"] and words[1].startswith("examples/"):
        subprocess.run([sys.executable, ROOT / words[1], *words[2:]], check=True)


@pytest.mark.slow
@pytest.mark.filterwarnings("error::torch_tfrecord.TFRecordWarning")
@pages
def test_code_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for example, path in re.findall(r"<!-- data: (\S+) (\S+) -->", text):
        runpy.run_path(str(ROOT / "examples" / example))["make_data"](path)
    for marker, kind, block in re.findall(
        r"^(<!-- notest -->\n)?```(python|sh)\n(.*?)^```", text, re.S | re.M
    ):
        code = compile(block, page.name, "exec") if kind == "python" else None
        if code and not marker:
            exec(code, namespace)
        elif not marker:
            for line in block.splitlines():
                run_shell_line(line)


@pages
def test_links_lead_somewhere(page):
    for target, _, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)(#([^)]*))?\)", page.read_text(encoding="utf-8")
    ):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


def test_the_reference_has_every_public_name():
    listed = re.findall(r"`([\w.]+)`", (ROOT / "docs" / "reference.md").read_text(encoding="utf-8"))
    assert {*ttr.__all__, *(f"tools.{name}" for name in ttr.tools.__all__)} <= set(listed)


@pytest.mark.slow
def test_the_site_builds_with_no_broken_link(tmp_path):
    pytest.importorskip("mkdocstrings")
    subprocess.run(
        [sys.executable, "-m", "mkdocs", "build", "--strict", "-d", tmp_path], cwd=ROOT, check=True
    )
    assert "best fit within groups" in (tmp_path / "search" / "search_index.json").read_text(encoding="utf-8")
