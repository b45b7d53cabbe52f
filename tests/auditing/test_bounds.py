"""The audit's statistics against exact values and known truth."""

import ast
import itertools
import os
from graphlib import TopologicalSorter
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import cfreg
from benchmarks import data, populations
from benchmarks.sources import SOURCES
from benchmarks.suites import calibration
from cfreg.auditing.constants import NOT_NORMAL
from cfreg.auditing.estimators.cells import Grid
from cfreg.auditing.estimators.gap import folded_mean, joint_deviation
from cfreg.auditing.estimators.noise import Noise
from tests.auditing.test_audit import coin
from tests.auditing.test_groups import counted
from tests.support import ROOT


@pytest.mark.parametrize(("events", "rows"), [(0, 15), (1, 40), (12, 50), (300, 1_000)])
def test_the_margin_of_one_cell_is_wilsons(events, rows):
    rate = events / rows
    noise = Noise.of(rate * (1 - rate) / rows, np.array([1 - 2 * rate]), np.array([rows]))
    wilson = stats.binomtest(events, rows).proportion_ci(method="wilson").high - rate
    assert wilson <= noise.margin(1.96) <= 1.01 * wilson and noise.score(noise.margin(1.96)) == pytest.approx(1.96)


@pytest.mark.parametrize("sizes", [(1, 1), (2, 2), (3, 60), (10, 100), (20, 20)])
def test_no_more_of_the_plug_in_is_put_down_to_noise_than_counts_give(sizes):
    """Every possible stratum of these sizes, weighted by its exact chance under any two rates."""
    counts = np.array(list(itertools.product(*(range(size + 1) for size in sizes)))).T
    group = np.repeat([0, 1], sizes)
    decided = np.r_[np.arange(sizes[0]), np.arange(sizes[1])][:, None] < counts[group]
    place = np.broadcast_to(np.arange(counts.shape[1]), decided.shape).ravel()
    grid = Grid(np.repeat(group, counts.shape[1]), place, counts.shape, np.ones(len(place)), None)
    cells = grid.cells(decided.reshape(1, -1))
    gaps, deviations = np.ptp(cells.rates[:, 0], axis=0), joint_deviation(cells.deviation)
    for rates in itertools.product([0, 0.003, 0.02, 0.1, 0.2, 0.3, 0.5, 0.9], repeat=2):
        chance = stats.binom.pmf(counts, np.c_[sizes].T, np.c_[rates].T).prod(0)
        assert folded_mean(np.ptp(rates), chance @ deviations) <= (1 + 2 * NOT_NORMAL) * (chance @ gaps) + 1e-12


@pytest.mark.parametrize("deviations", [[1] * 3, [1] * 5, [1] * 12, [1] * 40, [1, 1, 0], [1, 0.3, 0.3, 0.3, 0.1]])
def test_a_gap_among_several_groups_hides_no_better_than_the_folded_normal_allows(deviations):
    deviations = np.array(deviations, float)
    noise, joint = (
        np.random.default_rng(0).normal(size=(20_000, len(deviations))),
        joint_deviation(deviations[:, None, None]),
    )
    for gap in (0, 0.5, 1, 2, 4):
        means = np.r_[gap * deviations[:2] / deviations[:2].sum() * [1, -1], 0 * deviations[2:]]
        ratio = folded_mean(gap, joint.item()) / np.ptp(means + deviations * np.r_[noise, -noise], axis=1).mean()
        assert (0.95 if len(deviations) <= 5 else 0) < ratio < 1.01


def test_the_p_value_of_one_stratum_is_the_exact_one():
    events = np.arange(31)
    exact = stats.hypergeom.pmf(events, 200, 30, 50)[np.abs(events - 7.5) >= 4.5].sum()
    rows = counted((0, "a", 12, 50), (0, "b", 18, 150))
    assert cfreg.audit(**rows).p_value == pytest.approx(exact, abs=0.02)


def test_a_small_gap_that_all_strata_share_is_found():
    generator, f, s = coin(6_000, 1_500)
    audit = cfreg.audit(generator.random(6_000) < 0.4 + 0.08 * s, f=f, s=s, categorical=True)
    assert audit.p_value <= 0.005


@pytest.mark.slow
def test_a_fair_models_upper_end_sheds_the_plug_ins_bias():
    draws = [coin(15_000, 100, seed=seed) for seed in range(10)]
    audits = [cfreg.audit(generator.random(15_000) < 0.3, f=f, s=s, categorical=True) for generator, f, s in draws]
    plug_in, high = np.mean([(audit.plug_in, audit.interval[1]) for audit in audits], axis=0)
    assert 0.03 < high <= 0.05 < plug_in


def calibrated(kind, case, draws):
    """Each bound is what a true 5% would pass 999 times in 1,000."""
    found, most = calibration.run(kind, case, first=5_000, draws=draws), stats.binom.ppf(0.999, draws, 0.05) / draws
    assert found["above"] + found["below"] <= most and found["wrong_pass"] <= most
    assert found["differences"] > 0 and found["differences_covered"] >= (1 - most) * found["differences"] - 1e-9
    assert found["ratios"] > 0 and found["ratios_covered"] >= (1 - most) * found["ratios"] - 1e-9
    assert found["wrong_fail"] <= most
    assert found["truth"] or found["rejects"] <= most
    return found


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "estimate", "high", "rejects"),
    [("fair", (0, 0.012), 0.08, 0), ("small gap", (0.008, 0.035), 0.09, 0.12), ("large gap", (0.125, 0.16), 0.19, 1)],
)
def test_calibration_with_categorical_f(case, estimate, high, rejects):
    found = calibrated("categorical", case, 20)
    assert estimate[0] <= found["gap"] <= estimate[1] and found["high"] <= high
    assert found["rejects"] == pytest.approx(rejects, abs=0.16)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["means: unequal spreads, fair", "8 rows a customer across strata, small group, fair"])
def test_a_true_null_is_kept_where_one_kind_of_resampling_would_reject_it(case):
    assert calibrated("categorical", case, 15)["rejects"] <= 0.14


@pytest.mark.slow
def test_a_scorecard_on_many_columns_is_no_finding():
    audit = cfreg.audit(**populations.wide(0, 12, "scorecard", rows=3_000).arguments)
    assert audit.delta_dp > 0.4 and audit.gap < 0.015 and audit.p_value > 0.05 and audit.interval[1] < 0.08


@pytest.mark.slow
def test_a_large_gap_that_changes_sign_is_not_underestimated():
    found = calibration.run("continuous", "large gap that changes sign", first=0, draws=5)
    assert not found["above"] and found["high"] < found["truth"] + 0.04


@pytest.mark.slow
@pytest.mark.parametrize("case", populations.CATEGORICAL)
def test_every_categorical_case(case):
    calibrated("categorical", case, 60)


@pytest.mark.slow
@pytest.mark.parametrize("case", populations.CONTINUOUS)
def test_every_continuous_case(case):
    found = calibration.run("continuous", case, first=5_000, draws=1)
    if case == "1,000 codes as floats, 10,000 rows, small gap":  # ten rows a code cannot tell it from chance
        assert found["high"] >= found["truth"] and not found["wrong_pass"]
    else:
        assert found["gap"] == pytest.approx(found["truth"], abs=0.08 if found["high"] > 0.09 else 0.025)
    assert not found["above"] and not found["below"]


@pytest.mark.slow
def test_races_given_education_on_the_census():
    if not all(Path(os.environ.get("CFREG_DATA", ""), SOURCES[name].path).exists() for name in ("acs", "acs-train")):
        pytest.skip("needs the acs folder under CFREG_DATA")
    train, test = data.acs()
    assert (train.x.shape[0], test.x.shape, test.part().f.max().item()) == (332_900, train.x.shape, 24)
    assert calibrated("census", "ACS income, race given education", 12)["named"] >= 0.8
    assert calibrated("proxy", "white and others, a good proxy", 12)["rejects"] == 1


def test_the_audits_imports_have_no_circle_and_estimators_import_no_rendering():
    folder, imports = ROOT / "cfreg" / "auditing", {}
    for path in folder.rglob("*.py"):
        imports[path] = set()
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level:
                base = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
                for alias in node.names:
                    tried = base.with_suffix(".py"), base / f"{alias.name}.py", base / "__init__.py"
                    imports[path].add(next(file for file in tried if file.exists()))
    assert len(list(TopologicalSorter(imports).static_order())) > 20
    used = {file for path, files in imports.items() if path.parent.name == "estimators" for file in files}
    assert {file.name for file in used if file.parent in (folder, folder / "rendering")} == {"constants.py"}
