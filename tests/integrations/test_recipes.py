"""Each recipe in integrations/ runs as a user would run it, and ends well below the plain gap of about 0.19."""

import re

import pytest

from tests.support import ROOT, python, torchrun

RECIPES = ROOT / "integrations"
slow = pytest.mark.slow


def figures(name, output):
    return [float(value) for value in re.search(rf"^{re.escape(name)} +(.*)", output, re.MULTILINE)[1].split()]


@pytest.mark.parametrize(
    ("recipe", "largest_gap"),
    [
        pytest.param("plain_loop.py", 0.03, marks=slow),
        pytest.param("with_boosting.py", 0.06, marks=slow),
        pytest.param("continuous_dataframe.py", 0.07, marks=slow),
        pytest.param("lenders_table.py", 0.05, marks=slow),
        pytest.param("with_lightning.py", 0.08, marks=slow),
        pytest.param("with_lightning.py 2", 0.08, marks=slow),
        pytest.param("with_skorch.py", 0.08, marks=slow),
        pytest.param("with_accelerate.py", 0.04, marks=slow),
        pytest.param("with_trainer.py", 0.08, marks=slow),
    ],
)
def test_recipe(recipe, largest_gap, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    output = python(RECIPES / recipe.split()[0], *recipe.split()[1:], cwd=tmp_path)
    assert figures("Gap given F (ΔCF)", output)[0] <= largest_gap and figures("Accuracy", output)[0] > (
        0.64 if "lender" in recipe else 0.78
    )


@slow
def test_a_cluster_trains_and_a_sample_certifies():
    assert "Certified against a gap of at most 0.1" in python(RECIPES / "with_dask.py")


@slow
def test_women_on_one_rank_and_men_on_the_other():
    output = torchrun(RECIPES / "with_torchrun.py")
    assert figures("Uncorrected gap", output)[0] <= 0.04 and figures("Accuracy", output)[0] >= 0.815


@slow
def test_the_resnets_gap_on_new_images_falls_threefold():
    output = python(RECIPES / "resnet_digits.py")
    (plain, fair), accuracy = figures("Uncorrected gap", output), figures("Accuracy", output)[1]
    assert fair <= plain / 3 and accuracy > 0.72
