"""Every block of the manual runs, each page from top to bottom."""

import re
import shlex
import shutil

import matplotlib
import numpy as np
import pandas as pd
import pytest
import torch

from cfreg.cli import main
from tests.support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
LONG = ("comparing", "images", "lender", "network", "repair", "text", "trees")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def name(page):
    return page.relative_to(ROOT).as_posix()


def require_the_pretrained_model(code):
    for model in re.findall(r'^NAME = "(.*)"', code, re.MULTILINE):
        try:
            pytest.importorskip("transformers").AutoConfig.from_pretrained(model)
        except OSError:
            pytest.skip(f"cannot download {model}")


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, marks=[pytest.mark.ci] * (page.stem in LONG)) for page in PAGES if blocks(page, "python")],
    ids=name,
)
def test_the_python_runs_and_gives_what_the_page_shows(page, tmp_path, monkeypatch, capsys, request):
    require_the_pretrained_model(code := "\n".join(blocks(page, "python")))
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    torch.manual_seed(0)
    exec(compile(code, str(page), "exec"), {})

    printed = capsys.readouterr().out
    for shown in blocks(page, "text"):
        assert " ".join(shown.split()) in " ".join(printed.split())
    if (shipped := tmp_path / "model.pt").exists():
        assert b"cfreg" not in shipped.read_bytes()
    if page.parent.name == "tutorials":
        pictures = re.findall(r"!\[.*\]\((.*)\)", page.read_text(encoding="utf-8"))
        assert pictures and sorted(pictures) == sorted(path.name for path in tmp_path.glob("*.png"))
        for picture in pictures if request.config.getoption("--redraw") else ():
            shutil.copy(picture, page.parent)


@pytest.mark.parametrize(
    "command", [block for page in PAGES for block in blocks(page, "console")], ids=["README", "guide"]
)
def test_the_audit_commands_pass_a_fair_file(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    labels = {"approved": ["yes", "no"], "race": ["a", "b"], "sex": ["F", "M"], "grade": ["A", "B", "C"]}
    draw = np.random.default_rng(0).choice
    pd.DataFrame({column: draw(own, 5_000) for column, own in labels.items()}).to_csv("decisions.csv", index=False)
    assert main(shlex.split(command)[1:]) == 0 and "Pass, against a" in capsys.readouterr().out


def test_the_only_shell_commands_are_the_demo_and_the_tests():
    """test_package.py runs the first, and .ci/run the second."""
    (commands,) = [block for page in PAGES for block in blocks(page, "sh")]
    demo, tests = (line.split("#")[0].strip() for line in commands.splitlines())
    assert demo.endswith("python -m cfreg.demo --html page.html")
    assert tests in (ROOT / ".ci" / "run").read_text().splitlines()


def test_no_block_is_of_a_kind_that_is_not_run():
    fences = [fence for page in PAGES for fence in re.findall(r"(?m)^ *```.*", page.read_text(encoding="utf-8"))]
    assert set(fences[::2]) == {"```python", "```text", "```console", "```sh"}
    assert all(blocks(page, "python") for page in PAGES if blocks(page, "text"))


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere_on_a_git_host(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
