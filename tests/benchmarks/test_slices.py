"""A slice of the panel and of the audit's calibration, so that a change which spoils either fails in CI."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.__main__ import HERE
from benchmarks.suites import calibration, panel
from benchmarks.sweep import frame

pytestmark = pytest.mark.ci

# These need only the bundled data. Between them they have each kind of F, and most targets and options.
SETUPS = [
    ("the bare call", "Adult given occupation"),
    ("the decision target", "Adult, equalized odds"),
    ("the decision target", "8 continuous columns"),
    ("regression", "2 columns, absolute error, mean"),
    ("classes", "2 columns, 5 classes"),
    ("other losses", "Adult, summed"),
    ("budgets", "Adult, min_ratio"),
    ("a fixed volume", "2 columns, the top 30%"),
    ("held-out steering", "Adult, max_gap, steered"),
    ("codes as floats", "40 codes, decision"),
]


def test_a_slice_of_the_panel_scores_as_it_is_recorded():
    """Another processor rounds otherwise, and so gives what another seed would. The limits allow for that."""
    recorded = frame(HERE / "results" / "panel.jsonl").groupby(panel.SETUP).score.mean()
    setups = [(*setup, "1,500 of 256") for setup in SETUPS]
    worse = {setup: panel.run(*setup, seed=0)["score"] - recorded[setup] for setup in setups}
    assert max(worse.values()) < 0.03 and np.mean(list(worse.values())) < 0.007, worse


CASES = [
    "fair",
    "100 strata, 15,000 rows, hidden gap",
    "5 groups, hidden gap",
    "tiny group, gap",
    "weights by decision, hidden gap",
    "8 rows a customer, hidden gap",
    "means: unequal spreads, hidden gap",
    "probabilities: gap",
]


def test_a_slice_of_the_calibration_covers_the_truth_and_is_no_wider_than_recorded():
    found = pd.DataFrame({case: calibration.run("categorical", case, first=0, draws=25) for case in CASES}).T
    recorded = frame(HERE / "results" / "calibration.jsonl").query("kind == 'categorical'").groupby("case").high.mean()
    missed = found.above + found.below
    assert missed.mean() <= 0.07 and missed.max() <= 0.2, missed
    assert found.wrong_pass.mean() <= 0.05 and found.rejects["fair"] <= 0.2
    assert (found.high < 1.2 * recorded[CASES]).all(), found.high


def test_a_continuous_f_is_covered_too():
    found = calibration.run("continuous", "large gap that changes sign", first=0, draws=5)
    assert found["above"] + found["below"] <= 0.2 and found["rejects"] == 1
