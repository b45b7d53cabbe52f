"""Data as users hold it gives the clean result, or an error that names the cause and changes nothing."""

import enum
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

import cfreg
from tests.support import Regularizer, Variant, assert_same, response

generator = np.random.default_rng(0)
F, S = generator.integers(3, size=80), generator.integers(2, size=80)
AMOUNT = generator.normal(size=80).astype(np.float32)
Z = torch.tensor(generator.normal(size=80) + S).float().requires_grad_()
WORDS = np.array(["zebra", "äpfel", "猫"])
Level = enum.Enum("Level", "A B C")

CODINGS = {
    "tensor": torch.tensor,
    "uint8 tensor": lambda v: torch.tensor(v, dtype=torch.uint8),
    "column": lambda v: torch.tensor(v)[:, None],
    "list": list,
    "list of scalar tensors": lambda v: list(torch.tensor(v)),
    "negative": lambda v: (v * -60).astype(np.int8),
    "huge": lambda v: v * 10**17 - 5,
    "words": lambda v: WORDS[v],
    "list of words": lambda v: WORDS[v].tolist(),
    "bytes": lambda v: np.char.encode(WORDS[v]),
    "enum": lambda v: [Level(int(code) + 1) for code in v],
    "string enum": lambda v: [
        list(enum.Enum("Race", {"BLACK": "b", "BROWN": "r", "WHITE": "w"}, type=str))[i] for i in v
    ],
    "multi-index": lambda v: pd.MultiIndex.from_arrays([v > 0, v > 1]),
    "series": lambda v: pd.Series(WORDS[v], index=np.arange(len(v))[::-1]),
    "index": pd.Index,
    "nullable": lambda v: pd.Series(v, dtype="Int64"),
    "string dtype": lambda v: pd.array(WORDS[v], dtype="string"),
    "float categorical": lambda v: pd.Series(v / 10).astype("category"),
    "intervals": lambda v: pd.cut(v, 3),
    "polars": lambda v: pl.Series(WORDS[v]).cast(pl.Categorical),
    "arrow": pa.array,
    "one-hot": lambda v: np.eye(3, dtype=bool)[v],
    "rows of tuples": lambda v: [(int(code), "same") for code in v],
}


def outcome(f, s, options=None, **call):
    reg = Regularizer(target="decision", **options or {})
    for _ in range(3):
        reg(Z, f=f, s=s, **call)
    found = response(reg, Z, f, s, **call)
    assert found[1].abs().max() > 0
    return found


@pytest.mark.parametrize("coding", CODINGS)
def test_any_coding_and_container(coding):
    f, s = CODINGS[coding](F), CODINGS[coding](S)
    torch.testing.assert_close(outcome(f, s), outcome(F, S))
    assert cfreg.metrics.delta_cf(Z > 0, f=f, s=s) == pytest.approx(cfreg.metrics.delta_cf(Z > 0, f=F, s=S))


@pytest.mark.parametrize(
    "container",
    [
        pd.DataFrame,
        pl.DataFrame,
        pa.table,
        lambda columns: pd.DataFrame(columns).convert_dtypes(),
        lambda columns: pd.DataFrame(columns).to_numpy(),
        lambda columns: pd.DataFrame(columns).to_records(index=False),
        lambda columns: columns | {"amount": [Decimal(float(value)) for value in AMOUNT]},
    ],
)
def test_mixed_columns_in_any_table(container):
    torch.testing.assert_close(
        outcome(container({"level": WORDS[F], "amount": AMOUNT}), S), outcome({"a": F, "b": AMOUNT}, S)
    )


def test_declared_kinds_override_dtypes():
    scores = np.rint(AMOUNT * 100)
    expected = outcome({"level": F, "score": scores}, S)
    torch.testing.assert_close(outcome({"level": F, "score": scores.astype(int)}, S, {"continuous": "score"}), expected)
    torch.testing.assert_close(outcome(np.column_stack([F, scores]), S.astype(float), {"categorical": [0]}), expected)


def test_named_columns_may_change_order():
    reg = Variant("decision", "mixed").warmed()
    batch = Variant("decision", "mixed").batch(9, 80)
    torch.testing.assert_close(
        response(reg, Z, dict(reversed(batch.f.items())), batch.s), response(reg, Z, batch.f, batch.s)
    )


def test_several_columns_of_s_are_their_intersections():
    other = AMOUNT > 0
    torch.testing.assert_close(outcome(F, {"sex": S, "young": other}), outcome(F, 2 * S + other))


@pytest.mark.parametrize("holder", [lambda v: pd.Series(v, dtype="Int64"), list, pl.Series, pa.array])
def test_rows_of_weight_zero_may_hold_anything(holder):
    known = np.arange(80) % 3 > 0
    f, s = (holder([int(v) if ok else None for v, ok in zip(column, known, strict=True)]) for column in (F, S))
    penalty, gradient = outcome(f, s, sample_weight=known)
    torch.testing.assert_close((penalty, gradient), outcome(F, S, sample_weight=known * 1e-9))
    assert not gradient[~known].any()


@pytest.mark.parametrize(
    "coded",
    [
        lambda f: np.ma.masked_equal(f, 0),
        lambda f: [value or None for value in f.tolist()],
        lambda f: pd.Series(f, dtype="Int64").mask(f == 0),
        lambda f: pd.Series(f, dtype="category").mask(f == 0),
        lambda f: pd.Series(WORDS[f]).mask(f == 0),
        lambda f: np.where(f == 0, " ", WORDS[f]),
    ],
)
def test_a_missing_value_in_f_is_a_level_of_its_own(coded):
    torch.testing.assert_close(outcome(coded(F), S), outcome(F, S))


def spoilt(values, value):
    return [*values[:5].tolist(), value, *values[6:].tolist()]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"s": S[:1]}, "s has 1 rows, but z has 80"),
        ({"f": torch.tensor(F[:-1]), "s": torch.tensor(S)}, "f has 79 rows"),
        ({"s": 1}, "single value"),
        ({"s": None}, "s must have shape"),
        ({"f": spoilt(F, np.inf)}, "f has 1 missing or infinite.*row 5"),
        ({"s": spoilt(S, np.inf)}, "s has 1 missing or infinite"),
        ({"s": S + 0.5}, "s must hold group labels.*fractional.*cfreg.Probabilities"),
        ({"s": spoilt(S, "1")}, "all numbers or all strings"),
        ({"f": pd.Series(F), "s": pd.Series(S, index=np.arange(1, 81))}, "indexes of f and s disagree"),
        ({"f": np.column_stack([F, F])}, "columns of f changed"),
        ({"f": None}, "columns of f changed"),
        ({"f": WORDS[F]}, "f changed: it holds text"),
        ({"f": AMOUNT}, "continuous="),
        ({"f": [torch.tensor(F)] * 80}, "rows or columns"),
        ({"f": [tuple(WORDS[F]), torch.tensor(F)]}, "rows or columns"),
        ({"f": [tuple(WORDS[F])] * 2}, "pass columns as a dict"),
        ({"s": S.astype("datetime64[D]")}, "dtype datetime64"),
        ({"f": F.astype("datetime64[D]")}, "f changed"),
        ({"f": F + 7, "sample_weight": -np.ones(80)}, "sample_weight must not be negative"),
        ({"sample_weight": spoilt(S, np.nan)}, "sample_weight has 1 missing"),
        ({"f": F + 7, "z": Z[:, None].expand(80, 3)}, "z changed"),
        ({"z": Z.detach().long()}, "z must hold floats"),
    ],
)
def test_a_refused_call_names_the_cause_and_changes_nothing(changes, cause):
    reg = Regularizer(target="decision")
    reg(Z, f=F, s=S)
    before = reg.state_dict()
    with pytest.raises(ValueError, match=cause):
        reg(**{"z": Z, "f": F, "s": S} | changes)
    reg.adversary_step()
    assert_same(reg, before)


def test_a_renamed_column_is_refused():
    reg = Regularizer()
    reg(Z, f={"dept": F}, s=S)
    with pytest.raises(ValueError, match=r"\['region'\].*\['dept'\]"):
        reg(Z, f={"region": F}, s=S)


def test_many_integer_levels_warn_unless_declared():
    with pytest.warns(UserWarning, match="continuous="):
        Regularizer()(Z, f=np.arange(80), s=S)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        Regularizer(categorical=True)(Z, f=np.arange(80), s=S)


@pytest.mark.filterwarnings("ignore:.*more than 50 levels")
@pytest.mark.parametrize("argument", ["f", "s"])
@pytest.mark.filterwarnings("ignore:s holds")
def test_an_id_column_is_refused_quickly(argument):
    cause = {"f": "looks like an ID", "s": "limit is 256|different numbers"}[argument]
    reg, ids = Regularizer(), np.arange(200_000)
    with pytest.raises(ValueError, match=cause):
        for start in range(0, 4_000, 80):
            reg(Z, **{"f": F, "s": S} | {argument: ids[start : start + 80]})
    whole = {"f": ids % 3, "s": ids % 2} | {argument: ids}
    for entry in (cfreg.audit, cfreg.metrics.delta_cf, cfreg.probe, lambda _, **rows: Regularizer().fit(**rows)):
        with pytest.raises(ValueError, match=cause):
            entry(ids % 2, **whole)


def test_the_limit_on_strata_holds_for_declared_columns_too():
    with pytest.raises(ValueError, match="limit is 100,000"):
        Regularizer(categorical=True).fit(f=np.arange(200_000), s=np.arange(200_000) % 2)


@pytest.mark.parametrize("kind", ["categorical", "continuous", "mixed"])
def test_arrays_of_known_labels_are_read_as_lists_are(kind):
    """The first take a short way, and the second never do."""
    variant = Variant("decision", kind)
    arrays, lists = variant.regularizer(), variant.regularizer()
    for batch in map(variant.batch, range(4)):
        arrays(variant.z(batch), f=dict(reversed(batch.f.items())), s=batch.s)
        lists(variant.z(batch), f={name: own.tolist() for name, own in reversed(batch.f.items())}, s=batch.s.tolist())
    assert_same(arrays, lists)
