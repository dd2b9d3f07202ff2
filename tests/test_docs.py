"""Runs the manual's code and the demo."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from jaxlearn.cli.main import app

ROOT = Path(__file__).parents[1]
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text("utf-8")
]


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_code_runs(page, monkeypatch, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text("utf-8"), {"__name__": "manual"}
    for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(compile(block, page.name, "exec", dont_inherit=True), names)
    shell = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    for command in re.findall(r"^jaxlearn (.*)", shell.replace("\\\n", ""), re.MULTILINE):
        assert CliRunner().invoke(app, shlex.split(command)).exit_code == 0, command


def test_the_demo_prints_a_table_and_saves_a_figure(tmp_path, capsys):
    runpy.run_path(str(ROOT / "examples" / "demo.py"))["main"](tmp_path / "demo.png")
    printed = capsys.readouterr().out
    assert "4,096 runs, 10,000 rounds of sampled play" in printed and "rounds per second" in printed
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_learned_source_weights_help_the_worst_group():
    even, learned = runpy.run_path(str(ROOT / "examples" / "source_weights.py"))["main"]()
    assert max(learned) < 0.7 * max(even)


@pytest.mark.slow
def test_a_network_trained_through_play_beats_the_best_rate():
    hedge, network = runpy.run_path(str(ROOT / "examples" / "learned_learner.py"))["main"]()
    assert network > hedge + 0.02


def test_the_api_reference_is_current():
    page = runpy.run_path(str(ROOT / "docs" / "make_api.py"))["page"]()
    assert page == (ROOT / "docs" / "api.md").read_text("utf-8"), "run make docs"


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    for name, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    ):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", own).lower().replace(" ", "-") for own in headings], anchor
