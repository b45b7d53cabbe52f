"""What must hold for any data."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import cfreg
from cfreg.data import Batch
from tests.support import VARIANTS, assert_same, is_finite, response

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
seeds, variants = st.integers(0, 10_000), st.sampled_from(VARIANTS)


def examples(count):
    return settings(max_examples=count, derandomize=True, deadline=None, database=None)


@st.composite
def disguises(draw):
    """A function that gives the same rows in another order, coding, container and units, and that order."""
    generator = np.random.default_rng(draw(seeds))
    levels = draw(
        st.lists(st.integers(-(2**62), 2**62), min_size=3, max_size=3, unique=True) | st.permutations(["x", "<y>", ""])
    )
    groups = draw(st.permutations([True, False]) | st.permutations([-1.0, 7.0]) | st.permutations(["a", "é"]))
    scale, shift = draw(st.sampled_from([1e-6, 1, 1e6])), draw(st.sampled_from([0, -50_000, 1e7]))
    container = draw(st.sampled_from([dict, pd.DataFrame, pl.DataFrame]))
    recode = {
        "dept": lambda column: [levels[["law", "art", "maths"].index(value)] for value in column],
        "income": lambda column: scale * (column + shift),
    }

    def disguise(batch):
        batch = batch.take(order := generator.permutation(len(batch.s)))
        f = container({name: recode[name](column) for name, column in batch.f.items()})
        return batch._replace(f=f, s=[groups[int(value == "m")] for value in batch.s]), order

    return disguise


@examples(40)
@given(variants, seeds, disguises())
def test_training_does_not_depend_on_order_coding_container_or_units(variant, seed, disguise):
    clean, disguised = variant.regularizer(), variant.regularizer()
    for batch in map(variant.batch, range(seed, seed + 4)):
        other, order = disguise(batch)
        clean(variant.z(batch), f=batch.f, s=batch.s)
        disguised(variant.z(other), f=other.f, s=other.s)
    penalty, gradient = response(clean, variant.z(batch), batch.f, batch.s)
    torch.testing.assert_close(
        response(disguised, variant.z(other), other.f, other.s), (penalty, gradient[order]), rtol=1e-2, atol=2e-4
    )


@examples(4)
@given(st.sampled_from(VARIANTS[:3]), seeds, disguises())
def test_nor_does_the_audit(variant, seed, disguise):
    batch = variant.batch(seed, 300)
    first, second = (cfreg.audit(rows.y, f=rows.f, s=rows.s) for rows in (batch, disguise(batch)[0]))
    assert (first.gap, *first.interval, first.p_value) == pytest.approx((second.gap, *second.interval, second.p_value))


@examples(15)
@given(seeds, st.sampled_from([1e-8, 1, 1e8]))
def test_a_weight_of_two_is_a_repeated_row_in_point_estimates(seed, scale):
    batch, weight = VARIANTS[0].batch(seed), np.random.default_rng(seed).integers(3, size=64)

    def estimates(rows, **weights):
        audit = cfreg.audit(rows.y, f=rows.f, s=rows.s, y=rows.x[:, 1] > 0, **weights)
        reg = VARIANTS[0].regularizer().fit(f=rows.f, s=rows.s, **weights)
        return (
            cfreg.metrics.delta_cf(rows.y, f=rows.f, s=rows.s, **weights),
            audit.plug_in,
            audit.delta_dp,
            audit.accuracy,
            audit.coverage,
            reg.stats()["coverage"],
        )

    assert estimates(batch, sample_weight=scale * weight) == pytest.approx(
        estimates(batch.take(np.repeat(np.arange(64), weight)))
    )


@examples(20)
@given(variants, seeds, st.sampled_from([1e-12, 7, 1e12]))
def test_the_scale_of_the_weights_changes_nothing(variant, seed, scale):
    def penalties(scale):
        reg, weight = variant.regularizer(), scale * (np.arange(64) % 4)
        return [
            reg(variant.z(b), f=b.f, s=b.s, sample_weight=weight).item()
            for b in map(variant.batch, range(seed, seed + 4))
        ]

    assert penalties(scale) == pytest.approx(penalties(1), abs=1e-4)


numbers = st.sampled_from([0.0, 1.0, -1e-30, 1e9]) | st.floats(-1e4, 1e4, width=32)
rows = st.tuples(numbers, st.integers(0, 40), numbers, st.integers(0, 3), st.sampled_from([0, 1e-6, 1, 1, 1e6]))


@examples(80)
@given(variants, st.lists(st.lists(rows, max_size=6), min_size=1, max_size=6))
def test_any_legal_batches_give_finite_penalties_and_gradients(variant, batches):
    reg = variant.regularizer()
    for batch in batches:
        z, level, amount, s, weight = (list(column) for column in zip(*batch, strict=True)) if batch else [[]] * 5
        z, columns = torch.tensor(z, requires_grad=True), {"dept": level, "income": amount}
        penalty = reg(z, f={name: columns[name] for name in variant.batch(0).f}, s=s, sample_weight=weight)
        penalty.backward()
        assert penalty.isfinite() and z.grad.isfinite().all()
    assert is_finite(reg)


@examples(40)
@given(
    variants,
    st.integers(0, 3),
    st.sampled_from(["f", "s", "sample_weight"]),
    st.sampled_from([None, np.nan, np.inf, "drop"]),
    st.booleans(),
)
def test_a_refused_call_changes_no_state(variant, steps, argument, fault, through_fit):
    reg, batch = variant.warmed(steps), variant.batch(9)
    assume(argument != "f" or len(batch.f) == 1)
    assume(argument == "sample_weight" or fault in (np.inf, "drop"))  # f and s may have missing values
    arguments = {"f": batch.f, "s": np.char.add(batch.s, "new"), "sample_weight": np.ones(64)}
    values = list(next(iter(batch.f.values())) if argument == "f" else arguments[argument])[1:]
    arguments[argument] = values if fault == "drop" else [fault, *values]
    with pytest.raises(ValueError, match=argument):
        reg.fit(**arguments) if through_fit else reg(variant.z(batch), **arguments)
    reg.adversary_step()
    assert_same(reg, variant.warmed(steps))


def test_each_rows_share_of_a_batch_is_its_share_of_the_weight():
    batch = Batch(np.arange(3) % 2, np.zeros(3, int), np.zeros((0, 3)), np.array([1.0, 3.0, 4.0])).counted()
    assert batch.share().tolist() == [0.125, 0.375, 0.5] and batch.take(np.arange(2)).share().tolist() == [0.25, 0.75]
