"""A quantity as S."""

import datetime
import json
import pickle

import dask.dataframe
import duckdb
import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import cfreg
from benchmarks.suites.quantity import confounded
from cfreg import Each, Quantity, cli
from cfreg.auditing import engines
from cfreg.data.bands import NARROWEST, Bands
from cfreg.repairing import constants
from tests.support import Regularizer, assert_same


def people(seed, rows):
    """Approval rises with age and then falls."""
    random = np.random.default_rng(seed)
    t = pd.DataFrame({"age": random.integers(20, 80, rows), "grade": random.integers(3, size=rows)})
    t = t.assign(merit=random.normal(size=rows), proxy=(t.age - 50) / 18 + random.normal(0, 0.2, rows))
    t["score"] = 1.5 * t.merit + 1 - (t.proxy - 0.3) ** 2
    return t.assign(ok=1 * (t.score > 0), y=1 * (random.logistic(t.score) > 0))


T, NEW, INPUTS = people(0, 20_000), people(1, 60_000), ["merit", "proxy"]
BORN = pd.Timestamp("2030") - pd.to_timedelta(T.age * 365, "D")


def spread(made):
    return np.ptp(pd.Series(np.ravel(made) * 1.0).groupby(pd.qcut(NEW.age, 10, labels=False)).mean())


def inputs(t):
    return torch.tensor(t[INPUTS].to_numpy()).float()


def trained(steps, s=lambda rows: Quantity(T.age.to_numpy()[rows]), start=None, **options):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(2, 16), nn.ReLU(), nn.Linear(16, 1))
    reg, x, y = Regularizer(model, **options), inputs(T), torch.tensor(T.y.to_numpy()).float()
    both, optimizer = nn.ModuleList([model, reg]), torch.optim.SGD(model.parameters(), 0.2)
    if start:
        both.load_state_dict(start.state_dict())
    for step in steps:
        rows = np.random.default_rng(step).integers(len(T), size=256)
        loss = nn.functional.binary_cross_entropy_with_logits(model(x[rows])[:, 0], y[rows])
        optimizer.zero_grad()
        (loss + reg(f=T.grade.to_numpy()[rows], s=s(rows))).backward()
        optimizer.step()
    return both


@pytest.mark.parametrize(
    ("options", "least", "most"), [({}, 0, 0.1), ({"target": "decision", "max_gap": 0.25}, 0.1, 0.25)]
)
def test_a_loop_levels_the_rates_as_far_as_the_audits_bands_ask(options, least, most):
    model, reg = trained(range(700), **options)
    made = model(inputs(NEW)) > 0
    gap = cfreg.audit(made, f=NEW.grade, s=Quantity(NEW.age)).gap
    assert least <= gap <= most < spread(NEW.ok) - 0.2
    assert not least or reg.stats()["gap"] == pytest.approx(gap, abs=0.05)


@pytest.mark.parametrize("options", [{}, {"target": "mean"}, {"layer": "1"}])
def test_a_run_resumes_exactly_with_missing_values_beside_another_attribute(options):
    whole = Each({"age": Quantity((T.age + T.merit).mask(T.grade == 0)), "odd": T.index % 2})
    half = pickle.loads(pickle.dumps(trained(range(7), whole.__getitem__, **options)))
    assert_same(
        trained(range(7, 14), whole.__getitem__, half, **options), trained(range(14), whole.__getitem__, **options)
    )


def test_only_ranks_count():
    expected = trained(range(10))[0]
    for values in (np.exp(T.age / 3), BORN.max() - BORN, pd.Timestamp("2000") + (BORN.max() - BORN)):
        assert_same(trained(range(10), Quantity(values).__getitem__)[0], expected)


def test_fit_and_validate_use_the_same_bands():
    reg = Regularizer(target="decision", propensity="logistic").fit(f=T.grade, s=Quantity(T.age))
    reg(torch.tensor(T.score[:99].to_numpy(), requires_grad=True), f=T.grade[:99], s=Quantity(T.age[:99]))
    for part in (T[T.age < 40], T[T.age >= 40]):
        reg.validate(torch.tensor(part.score.to_numpy()), f=part.grade, s=Quantity(part.age))
    assert reg.stats()["validation_gap"] == pytest.approx(cfreg.metrics.delta_cf(T.ok, f=T.grade, s=Quantity(T.age)))


def test_a_confounder_that_gives_the_label_away_is_ignored():
    found = confounded(True, 0)
    assert 0.82 <= found["accuracy"] <= 0.86 and found["correlation"] <= 0.1


def test_the_trees_hold_their_budget_on_validation_rows_in_the_same_bands():
    held, trees = people(2, 20_000), lightgbm.LGBMClassifier(n_estimators=40, n_jobs=1, verbose=-1)
    held = held[(held.age > 30) | (held.index % 2 == 0)]
    model = cfreg.boosting.FairClassifier(trees, max_gap=0.2)
    model.fit(T[INPUTS], T.y, f=None, s=Quantity(T.age), validation=(held[INPUTS], None, Quantity(held.age)))
    assert model.repair_.after.groups == cfreg.audit(T.ok, f=None, s=Quantity(T.age)).groups
    assert spread(model.predict(NEW[INPUTS])) <= 0.2


def test_a_repair_names_its_bands_and_does_not_read_the_quantity(monkeypatch):
    monkeypatch.setattr(constants, "STEPS", 200)
    x, new = (t[INPUTS].assign(born=2030 - t.age) for t in (T, NEW))
    fixed = cfreg.repair(T.score, x, f=T.grade, s=Quantity(T.age), max_gap=0.25)
    assert fixed.certified and spread(fixed.decide(NEW.score, new)) <= 0.25
    assert "under 26; 26 to 31" in fixed.summary and "does not read x['born']" in fixed.summary


def test_finish_from_batches(monkeypatch):
    monkeypatch.setattr(constants, "STEPS", 200)
    model, reg = trained(range(300), target="decision", weight=0)
    batches = [(inputs(part), part.grade, Quantity(part.age)) for part in (T[:999], T[999:])]
    assert reg.finish(batches, max_gap=0.25).certified and spread(model(inputs(NEW)) > 0) <= 0.25


def test_explain_and_the_probe():
    found = cfreg.explain({"merit": T.merit, "proxy": T.proxy}, f=T.grade, s=Quantity(T.age, cuts=[50]))
    assert found.by_input[0]["input"] == "proxy" and found.totals[0]["group"] in ("under 50", "50 or more")
    assert cfreg.probe(T.proxy[:1_000], f=None, s=Quantity(T.age[:1_000], cuts=[40, 60])).accuracy > 0.8


@pytest.mark.parametrize(
    ("values", "cuts", "names"),
    [
        (T.age, [40, 41, 61.5], ["under 40", "40", "41 to 61", "62 or more"]),
        (T.merit * 1e5, [-5e4, 0.5], ["under -50,000", "-50,000 to under 0.5", "0.5 or more"]),
        (BORN, ["1970-01-01", "1990-06-15"], ["before 1970-01-01", "1970-01-01 to 1990-06-14", "1990-06-15 or later"]),
        (BORN.dt.date, datetime.date(1980, 1, 1), ["before 1980-01-01", "1980-01-01 or later"]),
        (T.age * (T.age > 77), None, ["under 78", "78 or more"]),
    ],
)
def test_bands_are_named_by_their_values_in_order(values, cuts, names):
    assert cfreg.audit(T.ok, f=None, s=Quantity(values, cuts)).groups == names


def test_a_cut_belongs_to_the_band_above_it():
    found, expected = (
        cfreg.audit(T.ok, f=T.grade, s=s) for s in (Quantity(T.age, [40, 62]), np.digitize(T.age, [40, 62]))
    )
    assert found.plug_in == expected.plug_in
    assert [own["rows"] for own in found.by_group] == [own["rows"] for own in expected.by_group]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.floats(-1e9, 1e9), st.integers(1, 300)), min_size=2, max_size=60, unique_by=lambda p: p[0])
)
def test_ties_leave_no_band_empty_and_no_sliver(pairs):
    values, people = np.transpose(pairs)
    bands = Bands.of(values, people, "number")
    shares = np.bincount(bands.numbers(values), people) / people.sum()
    assert 2 <= len(shares) == len(set(bands.names())) <= 10 and shares.min() > 0
    assert len(shares) == 2 or shares.min() >= NARROWEST - 0.005


@pytest.mark.parametrize(
    "engine",
    [lambda t: t, pl.from_pandas, duckdb.from_df, dask.dataframe.from_pandas],
    ids=["pandas", "polars", "duckdb", "dask"],
)
@pytest.mark.parametrize(
    ("column", "cuts"),
    [("age", None), ("gappy", [40, 62]), ("born", None), ("merit", None), ("tenths", [0.7]), ("tenths", None)],
)
def test_an_engine_cuts_a_column_as_the_rows_are_cut(engine, column, cuts):
    t = T.assign(born=BORN, gappy=T.age.mask(T.grade == 0), odd=T.index % 2)[:3_000]
    t["tenths"] = (t.age % 10 / 10).astype("f4")
    s = Each({column: Quantity(column, cuts), "odd": "odd"})
    found = cfreg.audit("ok", f="grade", s=s, data=engine(t)).by_attribute[column]
    expected = cfreg.audit(t.ok, f=t.grade, s=Quantity(t[column], cuts))
    assert (found.groups, found.unknown_rows) == (expected.groups, expected.unknown_rows)
    assert found.plug_in == pytest.approx(expected.plug_in)


def test_an_engine_finds_the_tenths_of_very_many_values_on_a_sample(monkeypatch):
    monkeypatch.setattr(engines, "MAX_VALUES", 5_000)
    found = cfreg.audit("ok", f=None, s=Quantity("proxy"), data=duckdb.from_df(T))
    assert [own["rows"] for own in found.by_group] == pytest.approx([2_000] * 10, rel=0.2)


def test_a_row_that_stands_for_several_people_counts_as_many_times():
    counts = T[T.index % (T.age // 10) == 0]
    summed = counts.groupby(["age", "ok"]).size().reset_index(name="people")
    found = cfreg.audit(summed.ok, f=None, s=Quantity(summed.age), count=summed.people)
    assert found.groups == cfreg.audit(counts.ok, f=None, s=Quantity(counts.age)).groups


def test_the_page_draws_the_rate_along_s(tmp_path):
    page = cfreg.audit(T.ok, f=T.grade, s=Quantity(T.age)).to_html(tmp_path / "page.html").read_text(encoding="utf-8")
    assert 'alt="The rate along age"' in page and "74 or more" in page


@pytest.mark.parametrize(
    ("flags", "s"),
    [
        ("age --continuous age", Quantity(T.age)),
        ("age --cuts AGE=40,62.5", Quantity(T.age, [40, 62.5])),
        ("born --cuts born=1980-01-01", Quantity(BORN, ["1980-01-01"])),
    ],
)
def test_the_command_takes_a_quantity(flags, s, tmp_path):
    T.assign(born=BORN).to_csv(rows := tmp_path / "rows.csv", index=False)
    flags = [*f"--decision ok --given grade --sensitive {flags} --json".split(), str(out := tmp_path / "out.json")]
    assert cli.main(["audit", str(rows), *flags]) == 0
    found, expected = json.loads(out.read_text()), cfreg.audit(T.ok, f=T.grade, s=s)
    assert found["groups"] == expected.groups and found["plug_in"] == pytest.approx(expected.plug_in)


def by_audit(s):
    cfreg.audit(T.ok, f=None, s=s())


def by_loop(s):
    trained(range(10), s().__getitem__)[1].remove()


@pytest.mark.parametrize("entry", [by_audit, by_loop])
@pytest.mark.parametrize(
    ("s", "said"),
    [
        (lambda: Quantity(T.age * 0), "is a constant"),
        (lambda: Quantity(T.age.mask(T.index == 5, np.inf)), "infinite value.*row 5"),
        (lambda: Quantity(T.age, [62, 40]), "ascending order"),
        (lambda: Quantity(T.age, [40, 90, 95]), "empty band: nobody is between 90 and 95"),
        (lambda: Quantity(T.age.astype(str)), "holds text"),
        (lambda: Quantity(BORN, [1980]), "cuts are numbers"),
        (lambda: T.merit.to_numpy(), r"cfreg\.Quantity"),
        (lambda: T.age.to_numpy(), r"cfreg\.Quantity"),
    ],
)
def test_bad_input_is_refused_by_name(entry, s, said):
    with pytest.raises(ValueError, match=said):
        entry(s)


@pytest.mark.parametrize("later", [lambda rows: rows % 2, lambda rows: Quantity(rows, [9])])
def test_an_attribute_keeps_its_kind_and_its_cuts(later):
    with pytest.raises(ValueError, match="s changed"):
        trained([5], later, trained(range(2)))


def test_a_cut_is_meant_in_the_columns_own_precision_and_time_zone():
    t = T.assign(tenths=(T.age % 10 / 10).astype("f4"))
    t["hour"] = (pd.Timestamp("2024-01-01") + pd.to_timedelta(T.age, "h")).dt.tz_localize("America/New_York")
    for name, cut, below in (("tenths", 0.7, T.age % 10 < 7), ("hour", "2024-01-03", T.age < 48)):
        for found in (
            cfreg.audit(t.ok, f=None, s=Quantity(t[name], [cut])),
            cfreg.audit("ok", f=None, s=Quantity(name, [cut]), data=t),
        ):
            assert found.by_group[0]["rows"] == below.sum()
