import base64
import json
import re
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest

import cfreg

LABELS = ["<script>alert(1)</script>", r"$\frac{a$ to $b", "_hidden & 猫", "007", "bell\x07\x1b[31m"]
generator = np.random.default_rng(0)
F = {"<b>dept</b>": generator.choice(LABELS, 1_500), "$x$": generator.normal(size=1_500)}
S = generator.choice(["<img src=x>", "_$women$"], 1_500)


@pytest.fixture(scope="module")
def comparison():
    coin = generator.random(1_500)
    return cfreg.compare(
        {"<i>before</i>": cfreg.audit(coin < 0.3 + 0.3 * (S[0] == S), f=F, s=S)},
        after=cfreg.audit(coin < 0.5, f=F, s=S),
    )


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.sources = set(), "", []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_page_is_self_contained_and_labels_stay_text(comparison, tmp_path):
    page = Page(comparison.to_html(tmp_path / "audit.html").read_text(encoding="utf-8"))
    assert not page.tags & {"script", "b", "i", "link"}
    assert all(
        label in page.text
        for label in (*LABELS[:4], "<img src=x>", "<i>before</i>", "seed 0", "scikit-learn", "Assumption")
    )
    assert len(page.sources) == 3 and all(source.startswith("data:image/svg+xml;base64,") for source in page.sources)
    drawn = " ".join(
        "".join(ElementTree.fromstring(base64.b64decode(source.split(",")[1])).itertext()) for source in page.sources
    )
    assert all(label in drawn for label in (*LABELS[:4], "$x$", "_$women$", "<i>before</i>"))


def test_the_same_audit_writes_the_same_page(comparison, tmp_path):
    assert comparison.to_html(tmp_path / "a.html").read_bytes() == comparison.to_html(tmp_path / "b.html").read_bytes()


def test_side_by_side_in_the_terminal_and_in_a_notebook(comparison):
    before, after = comparison.audits.values()
    assert re.search(rf"Gap given F \(ΔCF\) +{before.gap:.3f} +{after.gap:.3f}", str(comparison))
    notebook = Page(comparison._repr_html_())
    assert "table" in notebook.tags and "i" not in notebook.tags and before.summary in notebook.text
    assert json.loads(json.dumps(comparison.to_dict(), allow_nan=False))["after"]["gap"] == after.gap


def test_without_matplotlib_the_page_has_a_hint(comparison, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.warns(UserWarning, match="pip install matplotlib"):
        page = Page(comparison.to_html(tmp_path / "audit.html").read_text(encoding="utf-8"))
    assert not page.sources and "table" in page.tags


@pytest.mark.parametrize(
    "options",
    [
        {"f": np.arange(1_500) % 300, "categorical": True},
        {"f": S},
        {"f": None, "y_pred": np.arange(1_500) % 3, "s": np.arange(1_500) % 4},
        {"y_pred": 1e5 * F["$x$"], "target": "mean", "y": F["$x$"]},
    ],
)
def test_every_kind_of_audit_has_a_page(options, tmp_path):
    audit = cfreg.audit(**{"y_pred": F["$x$"] > 0, "f": F["<b>dept</b>"], "s": S} | options)
    text = Page(audit.to_html(tmp_path / "audit.html").read_text(encoding="utf-8")).text
    assert audit.summary in text and not re.search(r"\bnan\b", text)
