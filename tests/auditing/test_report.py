import base64
import json
import re
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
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

    def plots(self):
        images = (ElementTree.fromstring(base64.b64decode(source.split(",")[1])) for source in self.sources)
        return [" ".join(" ".join(image.itertext()).split()) for image in images]


def test_the_page_is_self_contained_and_labels_stay_text(comparison, tmp_path):
    page = Page(comparison.to_html(tmp_path / "audit.html").read_text(encoding="utf-8"))
    assert not page.tags & {"script", "b", "i", "link"}
    assert all(
        label in page.text
        for label in (*LABELS[:4], "<img src=x>", "<i>before</i>", "seed 0", "scikit-learn", "Assumption")
    )
    assert len(page.sources) == 4 and all(source.startswith("data:image/svg+xml;base64,") for source in page.sources)
    drawn = " ".join(page.plots())
    assert all(label in drawn for label in (*LABELS[:4], "$x$", "_$women$", "<i>before</i>"))


@pytest.mark.slow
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


@pytest.mark.slow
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


def written(shown, folder, **options):
    return Page(shown.to_html(folder / "audit.html", **options).read_text(encoding="utf-8"))


def test_the_page_opens_with_the_verdict_and_then_the_groups(comparison, tmp_path):
    audit = comparison.audits["<i>before</i>"]
    check, other = audit.check(min_ratio=0.8), next(r for r in audit.by_group if r["group"] != audit.reference)
    page = written(audit, tmp_path, check=check)
    ratio = "{:.3f} ({:.3f} to {:.3f})".format(other["ratio"], *other["ratio_interval"])
    places = [page.text.index(text) for text in ("Fail, against", check.reasons[0], "Adjusted", "ΔCF", "Strata")]
    assert places == sorted(places) and ratio in page.text[places[2] : places[3]] and ratio in str(audit)
    assert "the limit, 0.8" in page.text and "ratio against the reference" in page.plots()[0]
    assert not page.tags & {"script", "b", "i"} and len(page.sources) == 4


@pytest.mark.slow
def test_a_comparison_shows_every_verdict_and_the_groups_side_by_side(comparison, tmp_path):
    before, after = comparison.audits.values()
    text = written(comparison, tmp_path, check=after.check(max_gap=0.2)).text
    assert "<i>before</i>: Fail" in text and "after: Pass" in text
    first, second = (next(r for r in a.by_group if r["group"] != a.reference)["ratio"] for a in (before, after))
    assert re.search(rf"before.* {first:.3f} \(.*\n +after.* {second:.3f} \(", str(comparison))


def test_a_page_refuses_the_verdict_of_another_audit(comparison, tmp_path):
    before, after = comparison.audits.values()
    with pytest.raises(ValueError, match="another audit"):
        written(before, tmp_path, check=after.check(max_gap=0.2))
    with pytest.raises(TypeError, match="but is a str"):
        written(before, tmp_path, check="pass")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*differ only by case")
def test_labels_that_nearly_match_are_told_apart_in_every_table_and_plot(tmp_path):
    words = "Applicants from the northern administrative district, " * 2
    long = np.array([f"{words}{middle}, {words}and beyond" for middle in ("urban", "rural", "mixed")])
    rows = np.arange(540)
    audit = cfreg.audit(rows % 4 == 0, f=long[rows // 3 % 3], s=long[rows % 3], reference=long[2])
    page = written(audit, tmp_path)
    assert all("urban" in text and "rural" in text for text in (str(audit), page.text, *page.plots()))
    spaced = cfreg.audit(rows % 4 == 0, f=None, s=pd.Categorical(np.array(["a", "a ", "a\x1b"])[rows % 3]))
    assert all(label in str(spaced) for label in ("'a '", r"'a\x1b'")) and "\x1b" not in str(spaced)


@pytest.mark.slow
def test_with_many_groups_a_stratum_names_its_extremes(tmp_path):
    rows = np.arange(1_800)
    audit = cfreg.audit(rows // 18 < 10 * (1 + rows % 9), f=rows // 9 % 2, s=np.char.add("g", (rows % 9).astype(str)))
    strata = written(audit, tmp_path).text.rpartition("Strata")[2]
    assert "g80.900 of 100g00.100 of 100" in strata and "g4" not in strata
