"""A continuous F with outliers, missing-value codes or a heavy tail works as well as a clean one."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import norm, rankdata

from benchmarks import methods, synthetic
from cfreg.data.ranks import Scale
from tests.support import Variant, response

DIRTY = {
    "one code": lambda x: np.r_[99_999_999, x[1:]],
    "codes in a few rows": lambda x: np.where(np.arange(len(x)) % 200 == 0, -9_999_999, x),
    "skewed": lambda x: np.exp(3 * x),
    "heavy tails": lambda x: np.tan(np.pi * (norm.cdf(x) - 0.5)),
}


@pytest.mark.parametrize("dirty", DIRTY.values(), ids=DIRTY)
@pytest.mark.parametrize("batches", ["one", "of 8", "sorted"])
def test_scores_are_those_of_the_ranks(dirty, batches):
    values, scale = dirty(np.random.default_rng(0).normal(size=8_000)), Scale(1)
    stream = np.sort(values) if batches == "sorted" else values
    for part in np.split(stream[None], {"one": 1, "of 8": 1_000, "sorted": 100}[batches], axis=1):
        scale.add(scale.count(part, weight := np.ones(part.size)))
        if scale.coarse():
            scale.refine(part, weight)
    expected = norm.ppf((rankdata(values) - 0.5) / len(values)).clip(-3, 3)
    assert np.abs(scale(values[None])[0] - expected).mean() < (0.01 if batches == "one" else 0.07)
    assert len(scale.knots[0]) <= 128


@pytest.mark.parametrize("target", ["representation", "decision", "mean"])
@pytest.mark.parametrize("fitted", [False, True])
def test_one_code_hardly_moves_the_gradient(target, fitted):
    variant = Variant(target, "mixed")
    whole, probe = variant.batch(0, 4_000), variant.batch(1, 500)

    def gradient(income):
        rows, reg = whole._replace(f=whole.f | {"income": income}), variant.regularizer()
        if fitted:
            reg.fit(f=rows.f, s=rows.s)
        for batch in map(rows.take, np.split(np.arange(4_000), 10)):
            z = variant.z(batch).movedim(0, -1) * batch.x[:, 1].sign()  # the gap flips along the column
            reg(z.movedim(-1, 0), f=batch.f, s=batch.s)
        return response(reg, variant.z(probe), probe.f, probe.s)[1]

    clean = gradient(whole.f["income"])
    assert (gradient(DIRTY["one code"](whole.f["income"])) - clean).norm() < 0.1 * clean.norm()


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"target": "decision"}, {"weight": 20}], ids=str)
def test_the_true_gap_is_no_larger_than_the_clean_runs(options):
    def outcome(task):
        runs = [methods.regularized(task, seed, **options) for seed in range(2)]
        return np.mean([((run(task.test) == task.test.y).float().mean(), task.true_gap(run)) for run in runs], axis=0)

    task = synthetic.continuous()
    clean = outcome(task)
    for name in ("codes in a few rows", "skewed"):
        f = torch.tensor(np.apply_along_axis(DIRTY[name], 0, task.train.f.numpy()))
        accuracy, gap = outcome(replace(task, train=replace(task.train, f=f)))
        assert accuracy == pytest.approx(clean[0], abs=0.01) and gap <= clean[1] + 0.01
