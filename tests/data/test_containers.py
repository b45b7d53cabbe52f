"""Containers and values that cannot be read are refused by name, and the odd ones that can are read rightly."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import torch

import cfreg
from tests.support import Regularizer

DECIDED, S = [1, 0, 1, 1, 0, 0], [0, 1, 0, 1, 0, 1]


@pytest.mark.parametrize("argument", ["f", "s"])
@pytest.mark.parametrize(
    ("data", "received"),
    [
        ([b"\xff", b"a"] * 3, r"not UTF-8, such as b'\\xff'"),
        ([2**70, 1] * 3, r"beyond 64 bits, 1\.181e\+21"),
        (pl.Series([2**70, 1] * 3, dtype=pl.Int128), "beyond 64 bits"),
        (pl.DataFrame({"low": S, "high": S}).to_struct(), "values of type dict"),
        (pl.Series(np.ones((6, 2))), "values of type list"),
        (torch.tensor(S).to_sparse(), "sparse tensor"),
        (scipy.sparse.eye(6, format="csr"), "sparse csr_matrix"),
        (pl.DataFrame({"a": S}).lazy(), "LazyFrame"),
        (torch.tensor(S).to("meta"), "meta device"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_argument_and_what_was_received(argument, data, received):
    reg, z = Regularizer(target="decision"), torch.randn(6, requires_grad=True)
    reg(z, **(good := {"f": torch.tensor(S), "s": torch.tensor(S)}))
    with pytest.raises((ValueError, TypeError), match=f"^{argument} .*{received}"):
        reg(z, **good | {argument: data})


def test_a_sparse_z_is_refused():
    with pytest.raises(TypeError, match="z must be a dense tensor"):
        Regularizer()(torch.eye(6).to_sparse(), f=None, s=S)


VIEWS = pa.array(["a", "a", "b", "b", None, "b"], pa.string_view())
CODED = pa.array([0.5, 0.5, 1.5, 1.5, None, 1.5]).dictionary_encode()


@pytest.mark.parametrize(
    "f",
    [
        *(wrap(column) for column in (VIEWS, CODED) for wrap in (lambda same: same, lambda one: pa.table({"f": one}))),
        *(pd.Series(column, dtype=pd.ArrowDtype(column.type)) for column in (VIEWS, CODED)),
        VIEWS.cast(pa.binary_view()),
    ],
)
def test_arrow_views_and_dictionaries(f):
    assert cfreg.metrics.delta_cf(DECIDED, f=f, s=S, sample_weight=np.arange(6) != 4) == pytest.approx(0.7)
