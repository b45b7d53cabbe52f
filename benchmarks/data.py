"""The real data sets as tasks. S is among the model's inputs, as in the paper."""

import functools
import io
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cfreg import Probabilities
from cfreg.datasets import Split, load_adult

from .sources import SOURCES, fetch


@dataclass(frozen=True)
class Part:
    x: Tensor
    y: Tensor
    f: Tensor  # (n,) int64 strata, or (n, columns) float32 quantities
    s: Any  # (n,) int64 groups, or Probabilities

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: Any) -> "Part":
        return Part(self.x[rows], self.y[rows], self.f[rows], self.s[rows])


Predictor = Callable[[Part], Tensor]  # hard decisions, or regression outputs


@dataclass(frozen=True)
class Task:
    """Data with its standard loop: one hidden layer, Adam, batches of 512."""

    train: Part
    test: Part
    hidden: int
    epochs: int
    rate: float = 1e-3
    decay: bool = False  # of the rate, linearly to 0 over the second half
    outputs: int = 1
    regression: bool = False
    true_gap: Callable[[Predictor], float] | None = None  # where the data is synthetic
    validation: Part | None = None
    encoder: Callable[[], torch.nn.Module] | None = None  # in place of the hidden layer

    def held_out(self, fold: int = 0) -> "Task":
        """A fifth of the training rows, counted from the end, becomes the validation set."""
        size, rows = len(self.train) // 5, torch.arange(len(self.train))
        held = (len(rows) - 1 - rows) // size == fold % 5
        return replace(self, train=self.train[~held], validation=self.train[held])

    def shortened(self, quick: bool) -> "Task":
        return replace(self, train=self.train[:4_000], epochs=4) if quick else self

    def given(self, f: Callable[[Part], Tensor]) -> "Task":
        """The same task under other fair variables."""
        parts = {name: getattr(self, name) for name in ("train", "test", "validation")}
        return replace(self, **{name: replace(part, f=f(part)) for name, part in parts.items() if part is not None})


def _adult(
    f: Callable[[pd.DataFrame], np.ndarray] | None = None, s: list[str] | None = None, blind: bool = False
) -> Task:
    splits: tuple[Split, Split] = load_adult(include_sensitive=not blind)
    whole = Part(*(torch.cat([getattr(split, name) for split in splits]) for name in "xyfs"))
    frame = pd.concat([pd.DataFrame(split.columns) for split in splits]).assign(white=lambda t: t.race == "White")
    if f is not None:
        whole = replace(whole, f=torch.tensor(f(frame)))
    if s is not None:
        whole = replace(whole, s=torch.tensor(_codes(frame[s])))
    return Task(whole[: len(splits[0])], whole[len(splits[0]) :], hidden=60, epochs=30)


def _compas() -> Task:
    """ProPublica's two-year recidivism file (Angwin, Larson, Mattu and Kirchner 2016), with the paper's 11 inputs."""
    frame = pd.read_csv(fetch(SOURCES["compas"]))
    frame = frame[frame.days_b_screening_arrest.abs() <= 30].assign(white=lambda t: t.race == "Caucasian")
    x = frame[["sex", "age_cat", "c_charge_degree", "white", "priors_count", "days_b_screening_arrest", "decile_score"]]
    parts = _split(x, frame.two_year_recid, _codes(frame[["c_charge_degree"]]), frame.white, shuffle=False)
    return Task(*parts, hidden=8, epochs=150)


def _dutch() -> Task:
    """Statistics Netherlands' 2001 census, in the copy of Le Quy et al. (2022). Not the paper's private extract."""
    frame = arff("dutch", dtype=str)
    parts = _split(
        frame.drop(columns="occupation"), frame.occupation == "2_1", _codes(frame[["edu_level"]]), frame.sex == "1"
    )
    return Task(*parts, hidden=35, epochs=20)


def _law_school() -> Task:
    """The LSAC study (Wightman 1998), in the copy of Le Quy et al. (2022)."""
    frame = arff("law_school", dtype=float)
    f = frame[["lsat", "ugpa"]].to_numpy(np.float32)
    return Task(*_split(frame.drop(columns="pass_bar"), frame.pass_bar, f, frame.racetxt), hidden=32, epochs=50)


def _hmda() -> Task:
    """Boston mortgage applications (Munnell et al. 1996), through the R package AER."""
    frame = pd.read_csv(fetch(SOURCES["hmda"]), index_col=0)
    f = frame[["pirat", "lvrat"]].to_numpy(np.float32)
    return Task(*_split(frame.drop(columns="deny"), frame.deny == "yes", f, frame.afam == "yes"), hidden=16, epochs=250)


def _cps(units: Callable[[pd.Series], pd.Series]) -> Task:
    """Hourly earnings in the Current Population Survey (Stock and Watson 2007), through the R package AER."""
    frame = pd.read_csv(fetch(SOURCES["cps"]), index_col=0)
    f = frame[["education", "age"]].to_numpy(np.float32)
    parts = _split(frame.drop(columns="earnings"), units(frame.earnings), f, frame.gender == "male")
    return Task(*parts, hidden=32, epochs=20, rate=3e-3, decay=True, regression=True)


@dataclass(frozen=True)
class Census:
    """One file of ACS income."""

    x: Tensor  # blind: neither SEX nor RAC1P is among the inputs
    y: Tensor  # income above $50,000
    columns: pd.DataFrame  # all of the file's, as integers: SEX, RAC1P, SCHL, OCCP, WKHP, AGEP and the rest

    def table(self) -> pd.DataFrame:
        """The blind inputs as a user would hold them."""
        return self.columns.drop(columns=["SEX", "RAC1P", "PINCP"])

    def part(self, f: str | list[str] = "SCHL", s: str = "SEX") -> Part:
        """One column as `f` gives strata, and a list gives quantities. Strata and groups keep the Census's codes."""
        fair = self.columns[f].to_numpy(np.int64 if isinstance(f, str) else np.float32)
        return Part(self.x, self.y, torch.tensor(fair), torch.tensor(self.columns[s].to_numpy()))


@functools.cache
def acs() -> tuple[Census, Census]:
    """Training and test rows of ACSIncome (US Census Bureau; Ding et al. 2021), in the Aequitas project's copy.

    The training rows are that copy's validation file. Occupations enter x by the hundreds of their code, which the
    Census orders by kind of work, and places of birth by region.
    """
    frames = [pd.read_parquet(fetch(SOURCES[name])).astype(np.int64) for name in ("acs-train", "acs")]
    whole = pd.concat(frames, ignore_index=True)
    numbers, known = whole[["AGEP", "WKHP", "SCHL"]], frames[0][["AGEP", "WKHP", "SCHL"]]
    labels = whole[["COW", "MAR", "RELP"]].assign(OCCP=whole.OCCP // 100, POBP=whole.POBP // 100).astype("category")
    inputs = ((numbers - known.mean()) / known.std()).to_numpy(np.float32), pd.get_dummies(labels).to_numpy(bool)
    x = torch.from_numpy(np.ascontiguousarray(np.hstack(inputs)))
    train, test = (
        Census(rows, torch.tensor(frame.PINCP.to_numpy(np.float32)), frame)
        for rows, frame in zip(x.split([len(frame) for frame in frames]), frames, strict=True)
    )
    return train, test


def acs_task(seed: int, rows: int, validation: int = 0, f: str | list[str] = "SCHL", s: str = "SEX") -> Task:
    """Blind ACS income: so many rows drawn for training and for validation, and all of the test rows."""
    train, test = (census.part(f, s) for census in acs())
    order = torch.randperm(len(train), generator=torch.Generator().manual_seed(seed))
    held = train[order[rows : rows + validation]] if validation else None
    return Task(train[order[:rows]], test, hidden=60, epochs=30 if rows <= 30_000 else 10, validation=held)


def four_races(part: Part) -> Part:
    """White, Black, Asian, and all others together."""
    return replace(part, s=torch.tensor([0, 1, 3, 3, 3, 2, 3, 3, 3])[part.s])


def degrees(schooling: Tensor) -> Tensor:
    """The Census's 24 levels as five: no diploma, a diploma, some college, a bachelor's degree, and more."""
    return torch.bucketize(schooling, torch.tensor([15, 17, 20, 21]))


ACS_TASKS = {"sex": "sex given education", "work": "sex given occupation", "race": "race given education"}


def acs_parts(name: str) -> list[Part]:
    """The training and test rows of one of `ACS_TASKS`, with groups numbered from 0.

    Education has 24 levels. Occupations are the 99 hundreds of their code, and the races are those of `four_races`.
    """
    given = {"sex": ("SCHL", "SEX"), "work": ("OCCP", "SEX"), "race": ("SCHL", "RAC1P")}[name]
    parts = (census.part(*given) for census in acs())
    parts = (four_races(part) if name == "race" else replace(part, s=part.s - 1) for part in parts)
    return [replace(part, f=part.f // 100) if name == "work" else part for part in parts]


def dealt(rows: int, seed: int, *sizes: int) -> list[np.ndarray]:
    """The positions of random parts of these sizes, which share no row."""
    return np.split(np.random.default_rng(seed).permutation(rows), np.cumsum(sizes))[:-1]


def probable(part: Part, seed: int, signal: float = 2.0) -> Part:
    """S by Bayes' rule from F and a clue, such as a surname: noise, plus `signal` on the row's own group."""
    member = torch.nn.functional.one_hot(part.s).double()
    clue = signal * member + torch.randn(member.shape, generator=torch.Generator().manual_seed(seed))
    prior = member.new_zeros(int(part.f.max()) + 1, member.shape[1]).index_add_(0, part.f, member)[part.f]
    return replace(part, s=Probabilities(dict(enumerate((prior.log() + signal * clue).softmax(1).T))))


def arff(name: str, dtype: type) -> pd.DataFrame:
    """By hand, because the law school file breaks its own header and strict readers refuse it."""
    header, rows = fetch(SOURCES[name]).read_text().split("@data")
    names = [line.split()[1] for line in header.splitlines() if line.startswith("@attribute")]
    return pd.read_csv(io.StringIO(rows), names=names, dtype=dtype)


def _codes(frame: pd.DataFrame) -> np.ndarray:
    return frame.groupby(list(frame)).ngroup().to_numpy()


def _split(x: pd.DataFrame, y: pd.Series, f: np.ndarray, s: pd.Series, shuffle: bool = True) -> tuple[Part, Part]:
    """70/30, with text one-hot and numbers standardised on the training rows."""
    order = np.random.default_rng(0).permutation(len(x)) if shuffle else np.arange(len(x))
    train, test = np.split(order, [len(x) - len(x) // 10 * 3])
    numbers = x.select_dtypes("number")
    x = x.assign(**((numbers - numbers.iloc[train].mean()) / numbers.iloc[train].std()))
    arrays = pd.get_dummies(x).to_numpy(np.float32), y.to_numpy(np.float32), f, s.to_numpy(np.int64)
    whole = Part(*(torch.tensor(np.ascontiguousarray(array)) for array in arrays))
    return whole[torch.from_numpy(train)], whole[torch.from_numpy(test)]


LOADERS: dict[str, Callable[[], Task]] = {
    "adult": _adult,
    "adult-blind": lambda: _adult(blind=True),
    "adult-intersections": lambda: _adult(s=["white", "sex"]),
    "adult-sparse": lambda: _adult(f=lambda t: _codes(t[["occupation", "hours-per-week", "education-num"]])),
    "adult-continuous": lambda: _adult(f=lambda t: t[["hours-per-week", "education-num"]].to_numpy(np.float32)),
    "compas": _compas,
    "dutch": _dutch,
    "law_school": _law_school,
    "hmda": _hmda,
    "cps-log": lambda: _cps(np.log),
    "cps-dollars": lambda: _cps(lambda earnings: earnings),
}


@functools.cache
def load(name: str) -> Task:
    return LOADERS[name]()
