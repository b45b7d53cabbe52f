import re

import pytest
import torch

from tests.support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
LONG = ("comparing", "lending", "repair", "trees")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, marks=[pytest.mark.slow] * (page.stem in LONG)) for page in PAGES if blocks(page, "python")],
    ids=lambda page: page.name,
)
def test_every_python_block_runs_and_prints_what_the_page_shows(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    exec(compile("\n".join(blocks(page, "python")), str(page), "exec"), {})
    printed = capsys.readouterr().out
    for shown in blocks(page, "text"):
        assert " ".join(shown.split()) in " ".join(printed.split())
    if (shipped := tmp_path / "model.pt").exists():
        assert b"cfreg" not in shipped.read_bytes()


def test_the_only_shell_commands_are_the_demo_and_the_tests():
    """test_package.py runs the first, and .ci/run the second."""
    (commands,) = [block for page in PAGES for block in blocks(page, "sh")]
    demo, tests = (line.split("#")[0].strip() for line in commands.splitlines())
    assert demo.endswith("python -m cfreg.demo --html page.html")
    assert tests in (ROOT / ".ci" / "run").read_text().splitlines()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
