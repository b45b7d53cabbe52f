"""Adult, the census data set of the paper's first experiment, shipped with the package.

Barry Becker and Ronny Kohavi (1996), UCI Machine Learning Repository, under CC BY 4.0: see CREDIT.txt in this folder.
"""

import csv
import lzma
from dataclasses import dataclass
from importlib.resources import files

import numpy as np
import torch
from torch import Tensor

__all__ = ["Split", "load_adult"]

_COLUMNS = (
    "age", "workclass", "fnlwgt", "education", "education-num", "marital-status", "occupation", "relationship",
    "race", "sex", "capital-gain", "capital-loss", "hours-per-week", "native-country", "income",
)  # fmt: skip


@dataclass(frozen=True)
class Split:
    """The tensors `x`, `y`, `f` and `s` to train on, their `feature_names`, and the raw `columns`.

    `split["occupation"]` is one raw column, as an array. `load_adult` has an example.
    """

    x: Tensor  # (n, inputs) float32
    y: Tensor  # (n,) float32
    f: Tensor  # (n,) int64
    s: Tensor  # (n,) int64
    columns: dict[str, np.ndarray]
    feature_names: tuple[str, ...]  # of the columns of x

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name]

    def __len__(self) -> int:
        return len(self.y)


def load_adult(*, include_sensitive: bool = False) -> tuple[Split, Split]:
    """Return the training and test sets of Adult, without the rows that lack a value: 30,162 and 15,060 rows.

    `y` is an income above $50,000, `f` is the occupation (14, in alphabetical order) and `s` is 1 for men. `x` holds
    the other columns, one-hot or standardised on the training set.

    Args:
        include_sensitive: Whether `x` has a column for sex.

    Examples:
        >>> train, test = cfreg.datasets.load_adult()
        >>> tuple(train.x.shape), str(test["occupation"][0])
        ((30162, 102), 'Machine-op-inspct')
    """
    train, test = _read("adult.data.xz"), _read("adult.test.xz")
    inputs = [name for name in _COLUMNS if name not in ("sex", "income")]

    def split(columns: dict[str, np.ndarray]) -> Split:
        x = {}
        for name in inputs:
            if train[name].dtype.kind == "i":
                x[name] = (columns[name] - train[name].mean()) / train[name].std()
            else:
                x |= {f"{name}={level}": columns[name] == level for level in np.unique(train[name])}
        if include_sensitive:
            x["sex=Male"] = columns["sex"] == "Male"
        return Split(
            x=torch.from_numpy(np.stack(list(x.values()), axis=1, dtype=np.float32)),
            y=torch.from_numpy(columns["income"] == ">50K").float(),
            f=torch.from_numpy(np.unique(train["occupation"]).searchsorted(columns["occupation"])),
            s=torch.from_numpy(columns["sex"] == "Male").long(),
            columns=columns,
            feature_names=tuple(x),
        )

    return split(train), split(test)


def _read(name: str) -> dict[str, np.ndarray]:
    text = lzma.decompress(files(__name__).joinpath(name).read_bytes()).decode()
    # The test file opens with a comment line, and ends each row with a full stop.
    rows = csv.reader((line.rstrip(".") for line in text.splitlines()), skipinitialspace=True)
    complete = [row for row in rows if len(row) == len(_COLUMNS) and "?" not in row]
    columns = zip(_COLUMNS, zip(*complete, strict=True), strict=True)
    return {name: np.array(values, np.int64 if values[0].isdigit() else str) for name, values in columns}
