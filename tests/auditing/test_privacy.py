"""A page or a saved repair shows no figure of fewer than 10 people, not even by subtraction."""

import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import matplotlib
import numpy as np
import pandas as pd
import pytest

import cfreg
from cfreg.data.anonymity import anonymous, may_show
from cfreg.repairing import constants
from tests.support import slow


def page(found, folder, *check):
    return found.to_html(folder / "page.html", *check).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("people", "options", "shown"),
    [
        ([[50], [20], [1]], {}, [[1], [1], [0]]),
        ([[50], [20], [1]], {"totals": (0,)}, [[1], [0], [0]]),
        ([[50], [20], [0]], {"totals": (0,)}, [[1], [1], [0]]),
        ([[50], [6], [5]], {"totals": (0,)}, [[1], [0], [0]]),
        ([[50], [20], [6], [5]], {"totals": (0,), "overlapping": True}, [[1], [0], [0], [0]]),
        ([[90, 80], [30, 40], [50, 1]], {"totals": (0, 1)}, [[1, 1], [0, 0], [0, 0]]),
    ],
)
def test_the_cells_that_may_be_shown(people, options, shown):
    assert may_show(np.array(people), **options).tolist() == np.array(shown, bool).tolist()


def test_a_value_that_is_shown_is_many_peoples_and_no_outliers():
    values = np.r_[np.zeros(20), np.arange(1.0, 100), [1e9] * 30]
    person = np.r_[np.arange(119), [119] * 30]
    assert anonymous(np.array([0, 50, 1e9]), values, person).tolist() == pytest.approx([0, 49.5, 90.5])
    assert anonymous(np.array([1e9]), values, None) == 1e9


@pytest.mark.parametrize("target", ["decision", slow("score"), "mean"])
@pytest.mark.parametrize("layout", ["a group of one", "one cluster", "one attribute of two", "one unknown"])
def test_a_page_is_the_same_whatever_a_lone_person_got(layout, target, tmp_path):
    random, pages = np.random.default_rng(0), []
    s, f, z = random.choice(["F", "M"], 600).astype(object), random.integers(3, size=600), random.normal(size=600)
    lone = 25 if layout == "one cluster" else 1
    s[:lone], y = None if layout == "one unknown" else "X", random.normal(z)
    options = {"cluster": np.maximum(np.arange(600), 24)} if layout == "one cluster" else {}
    groups = cfreg.Each({"sex": s, "old": f > 0}) if "attribute" in layout else s
    for z[:lone] in (-9, 9):
        made, truth = (z > 0, y > 0) if target == "decision" else (z, y)
        found = cfreg.audit(made, f=f % 2, s=groups, y=truth, target=target, **options)
        pages.append(page(found, tmp_path, check := found.check(max_gap=0.5)))
        assert "X" in str(found.to_dict()) or layout == "one unknown"
    assert pages[0] == pages[1]
    assert ("fewer than 10 people: X." in pages[0]) == (not check) == (layout != "one unknown")


def test_a_total_less_the_cells_that_are_shown_is_never_a_few_people():
    sizes = {("A", "F"): 210, ("B", "F"): 190, ("C", "F"): 1, ("A", "M"): 201, ("B", "M"): 199, ("C", "M"): 30}
    f, s = np.repeat(list(sizes), list(sizes.values()), axis=0).T
    made = np.arange(len(f)) % 3 > 0
    one, both = (
        cfreg.audit(made, f=f, s=groups) for groups in (s, cfreg.Each({"sex": s, "odd": np.arange(len(f)) % 2}))
    )

    def cells(audit):
        return {record["stratum"]: (record["rows F"], record["rows M"]) for record in audit.strata}

    assert cells(one._withheld()) == {"A": (210, 201), "B": (0, 199), "C": (0, 30)}
    assert cells(both._withheld().by_attribute["sex"]) == {"A": (210, 201)}  # The other table has each stratum's total.
    assert cells(one)["C"] == (1, 30)


def test_one_error_rate_is_not_shown_where_it_would_give_the_other():
    s, y = np.repeat(["a", "b"], 200), np.r_[np.arange(200) % 2, np.arange(200) < 3]
    first, second = (shown := cfreg.audit(np.arange(400) % 3 > 0, f=None, s=s, y=y)._withheld()).by_group
    assert 0 < first["fpr"] < 1 and np.isnan([second["tpr"], second["fpr"], second["positives"], shown.delta_eo]).all()


@pytest.mark.parametrize("target", ["decision", "labels", "mean"])
def test_a_page_of_a_few_clusters_holds_no_figure(target, tmp_path):
    who, pages = np.arange(400) // 50, []
    for rate in (0.3, 0.6):
        made = np.random.default_rng(0).random((400, 1 + (target == "labels"))) < rate
        found = cfreg.audit(made, f=None, s=who % 2, y=made[::-1], cluster=who, target=target)
        pages.append(page(found, tmp_path, found.check(max_gap=0.2)))
    assert pages[0] == pages[1] and "No group has 10 people or clusters" in pages[0]


@pytest.mark.parametrize(("target", "others"), [("decision", True), ("decision", False), ("mean", True)])
def test_a_page_is_the_same_whatever_a_groups_only_label_is(target, others, tmp_path):
    random, s = np.random.default_rng(0), np.arange(600) % 2
    made, y = random.random(600) < 0.7, np.where((s == 1) & others, random.random(600) < 0.5, np.nan)
    pages = [page(cfreg.audit(made, f=None, s=s, y=y, target=target), tmp_path) for y[0] in (0, 1)]
    assert pages[0] == pages[1]


def test_a_page_is_the_same_whatever_the_only_probable_member_got(tmp_path):
    random = np.random.default_rng(0)
    chance, made = random.random(2_000), random.random(2_000) < 0.5
    chances = pd.DataFrame(np.r_[[[0, 0, 1]], np.c_[chance, 1 - chance, 0 * chance][1:]], columns=list("abc"))
    pages = [page(cfreg.audit(made, f=None, s=cfreg.Probabilities(chances)), tmp_path) for made[0] in (0, 1)]
    assert pages[0] == pages[1]


def test_a_repairs_page_and_file_owe_nothing_to_a_lone_person(monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "STEPS", 20)
    random, found = np.random.default_rng(0), []
    s = random.choice(["F", "M"], 3_000)
    x = random.normal(s == "M")
    scores, s[:2] = random.normal(x - 0.5), "X"
    for scores[:2] in (-9, 9):
        fixed = cfreg.repair(scores, x, f=None, s=s, max_gap=0.3, certify=np.arange(3_000) % 2 == 0, additive=True)
        found.append((page(fixed, tmp_path), cfreg.load_repair(fixed.save(tmp_path / "repair.pt")).after.to_dict()))
    assert found[0] == found[1] and not fixed.certified and "people: X." in fixed.summary


def test_a_repair_files_no_label_or_value_of_a_few_customers(monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "STEPS", 20)
    random, who = np.random.default_rng(0), np.arange(400).repeat(25)
    s, income = random.integers(2, size=400), np.r_[[7_654_321] * 3, random.uniform(20_000, 60_000, 397)]
    firm = np.char.add("firm ", np.minimum(np.arange(400), 200).astype(str))
    x = pd.DataFrame({"income": income[who], "firm": firm[who], "proxy": random.normal(s[who])})
    x.loc[who == 7, "income"] = np.nan
    fixed = cfreg.repair(random.normal(s[who] - 0.5), x, f=None, s=s[who], cluster=who, max_gap=0.2, additive=True)
    points = pd.DataFrame(cfreg.load_repair(fixed.save(tmp_path / "repair.pt")).points).groupby("column").value
    assert points.get_group("firm").tolist() == ["firm 200"] and b"firm 1" not in pickle.dumps(fixed)
    assert points.get_group("income").max() < 60_000 and not points.get_group("income").isin(income).any()
    assert points.get_group("income").notna().all()


@pytest.mark.filterwarnings("error")
def test_threads_write_pages_at_once_and_touch_no_global_setting(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    f, s = random.choice(["$10 to $20", "東京", "x"], 900), random.choice(["a", "b"], 900)
    found = cfreg.audit(random.random(900) < 0.5, f=f, s=s)
    alone = page(found, tmp_path)
    monkeypatch.setattr(matplotlib.RcParams, "__setitem__", None)
    with ThreadPoolExecutor(4) as pool:
        written = list(pool.map(lambda n: found.to_html(tmp_path / f"{n}.html").read_text("utf-8"), range(4)))
    assert written == [alone] * 4 and len(re.findall("<img", alone)) == 3
