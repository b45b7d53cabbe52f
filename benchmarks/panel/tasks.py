"""The panel's data. Unless a set-up adds it, S is not among the inputs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

import cfreg

from .. import data, synthetic
from ..sources import SOURCES, fetch

TWINS = 400  # Values of F, and people at each, on which a synthetic task's true gap is counted.
BANDS = {"WKHP": [20, 30, 36, 40, 41, 46, 51, 60], "AGEP": [25, 30, 40, 50, 60]}


@dataclass(frozen=True)
class Rows:
    x: Tensor
    y: Tensor
    f: Tensor  # What the regularizer is given.
    s: Any  # The same.
    groups: Tensor  # (n, attributes) The true groups, between which the gap is counted.
    strata: Tensor  # Within which it is counted: F's own values, or bands of a continuous F.

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: Any) -> "Rows":
        return Rows(*(column[rows] for column in vars(self).values()))


@dataclass(frozen=True)
class Task:
    train: Rows
    test: Rows
    twins: tuple[Tensor, ...] = ()  # For a synthetic task, the inputs of the same people in each group.

    def changed(self, change: Callable[[Rows], dict[str, Any]]) -> "Task":
        return replace(
            self, train=replace(self.train, **change(self.train)), test=replace(self.test, **change(self.test))
        )


def _codes(column: Any) -> Tensor:
    return torch.tensor(pd.factorize(np.asarray(column), sort=True)[0])


def _floats(values: Any) -> Tensor:
    return torch.tensor(np.asarray(values, np.float32))


def _task(x: Any, y: Any, s: Any, f: Any, training_rows: int, strata: Any = None) -> Task:
    """A table as `f` holds quantities, and a single column holds labels."""
    fair, groups = _floats(f) if np.ndim(f) == 2 else _codes(f), _codes(s)
    whole = Rows(_floats(x), _floats(y), fair, groups, groups[:, None], _codes(f if strata is None else strata))
    return Task(whole[:training_rows], whole[training_rows:])


def _inputs(table: pd.DataFrame, numbers: list[str], labels: list[str]) -> np.ndarray:
    standardised = (table[numbers] - table[numbers].mean()) / table[numbers].std()
    return np.hstack(
        [standardised.to_numpy(np.float32), pd.get_dummies(table[labels].astype(str)).to_numpy(np.float32)]
    )


def adult(given: str | None) -> Task:
    parts = (pd.DataFrame(split.columns).assign(y=split.y.numpy()) for split in cfreg.datasets.load_adult())
    table = pd.concat(parts).sample(frac=1, random_state=0)
    numbers = ["age", "education-num", "capital-gain", "capital-loss", "hours-per-week"]
    x = _inputs(table, numbers, ["workclass", "marital-status", "occupation", "relationship", "race"])
    return _task(x, table.y, table.sex, table[given] if given else np.zeros(len(table)), 25_000)


def dutch(given: str) -> Task:
    table = data.arff("dutch", dtype=str).sample(frac=1, random_state=0)
    x = _inputs(table, [], list(table.columns.drop(["sex", "occupation"])))
    return _task(x, table.occupation == "2_1", table.sex, table[given], 35_000)


@cache
def _census() -> tuple[pd.DataFrame, np.ndarray]:
    table = pd.read_parquet(fetch(SOURCES["acs"])).sample(200_000, random_state=0)
    table = table.assign(
        y=table.PINCP > 0,
        job=table.OCCP // 400,
        school=np.digitize(table.SCHL, [16, 18, 21, 22]),
        race=table.RAC1P.where(table.RAC1P.isin([0, 1, 5]), 8),
        cohort=table.SEX * 10 + (table.AGEP.rank(pct=True) * 9.999).astype(int),
    )
    return table, _inputs(table, ["AGEP", "SCHL", "WKHP"], ["job", "school", "COW", "MAR", "RELP"])


def acs(
    s: str = "SEX", given: str | list[str] = "school", rows: int = 40_000, thinned: str = "", kept: float = 1.0
) -> Task:
    """Of the rows that the query `thinned` picks, only the share `kept` stays."""
    table, x = _census()
    if thinned:
        stays = ~table.eval(thinned).to_numpy() | (np.random.default_rng(0).random(len(table)) < kept)
        table, x = table[stays], x[stays]
    if isinstance(given, str):
        return _task(x, table.y, table[s], table[given], rows)
    bands = sum(np.digitize(table[name], BANDS[name]) * 100**at for at, name in enumerate(given))
    return _task(x, table.y, table[s], table[given], rows, bands)


def acs_each(attributes: Sequence[str]) -> Task:
    table = _census()[0]
    columns = table.assign(white=table.RAC1P == 0, older=table.AGEP >= 40)
    task, groups = acs(), torch.column_stack([_codes(columns[name]) for name in attributes])
    parts = zip((task.train, task.test), groups.split([len(task.train), len(task.test)]), strict=True)
    train, test = (
        replace(rows, s=cfreg.Each(dict(zip(attributes, own.T, strict=True))), groups=own) for rows, own in parts
    )
    return Task(train, test)


def acs_labels() -> Task:
    """A high income, long hours, and being married, from the other columns."""
    table = _census()[0]
    labels = np.column_stack([table.y, table.WKHP > 40, table.MAR.min() == table.MAR])
    return _task(_inputs(table, ["AGEP", "SCHL"], ["job", "school", "COW"]), labels, table.SEX, table.school, 40_000)


def acs_hours(edges: Sequence[int] = ()) -> Task:
    """The weekly hours, standardised or as classes, from the other columns."""
    table = _census()[0]
    y = np.digitize(table.WKHP, edges) if edges else (table.WKHP - table.WKHP.mean()) / table.WKHP.std()
    x = _inputs(table, ["AGEP", "SCHL"], ["job", "school", "COW", "MAR", "RELP"])
    return _task(x, y, table.SEX, table.school, 40_000)


def curved(columns: int, outcome: Callable[[np.ndarray], np.ndarray] = lambda merit: merit > 0) -> Task:
    """The bias changes sign along F's first column. The others move the outcome, and two of them the groups' mix."""
    generator, n = np.random.default_rng(columns), 240_000

    def bias(first: np.ndarray) -> np.ndarray:
        return 0.7 + 1.8 * np.tanh(1.5 * first)

    f = generator.normal(size=(n, columns))
    s = generator.random(n) < 0.15 + 0.7 / (1 + np.exp(-np.sin(2 * f[:, 0]) - f[:, 1] - 0.5 * f[:, -1]))
    skill, proxy = generator.normal(size=n), (s - 0.5) * bias(f[:, 0]) + generator.normal(size=n)
    merit = np.sin(2 * f[:, 0]) + f[:, 1:].sum(1) / math.sqrt(columns - 1) + 1.2 * skill + proxy
    y, in_raw_units = outcome(merit - generator.logistic(size=n)), np.c_[np.exp(f[:, :1]), 600 + 50 * f[:, 1:]]
    task = _task(np.c_[f, skill, proxy], y, s, in_raw_units, 40_000, np.zeros(n))
    places, (skill, luck) = np.repeat(f[:TWINS], TWINS, 0), generator.normal(size=(TWINS**2, 2)).T
    twins = (np.c_[places, skill, luck + side * bias(places[:, 0])] for side in (-0.5, 0.5))
    return replace(task, twins=tuple(map(_floats, twins)))


def coded() -> Task:
    """Forty codes in a float column. The bias has either sign, in no order."""
    generator, n = np.random.default_rng(0), 200_000
    sign, base = generator.choice([-1, 1], 40), generator.normal(0, 0.5, 40)
    f, s = generator.integers(40, size=n), generator.integers(2, size=n)
    skill, proxy = generator.normal(size=n), generator.normal(1.5 * (s - 0.5) * sign[f])
    y = generator.logistic(1.5 * skill + proxy + base[f]) > 0
    return _task(np.c_[skill, proxy, np.eye(40)[f]], y, s, f[:, None], 40_000, f)


def memorised() -> Task:
    """4,000 rows of 200 columns, under equalized odds."""
    task = synthetic.wide(0)
    train, test = (Rows(part.x, part.y, part.f, part.s, part.s[:, None], part.f) for part in (task.train, task.test))
    return Task(train, test)


def probable(task: Task) -> Task:
    """The regularizer sees only probabilities of S."""
    return task.changed(lambda rows: {"s": data.probable(data.Part(rows.x, rows.y, rows.strata, rows.s), 0, 1.5).s})


def fair_already(task: Task) -> Task:
    """S is shuffled, so that no model has a gap."""

    def shuffled(rows: Rows) -> dict[str, Any]:
        s = rows.s[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))]
        return {"s": s, "groups": s[:, None]}

    return task.changed(shuffled)
