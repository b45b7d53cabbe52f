"""A custom objective for `lightgbm.train` and `xgboost.train`."""

import weakref
from typing import Any, NoReturn

import numpy as np
import torch

from .. import propensity as propensities
from .. import targets
from ..inputs import ColumnChoice, Declared, Options, read, stand_in
from ..inputs.options import FIXED_VOLUME
from ..learning import unknown_stats
from . import libraries
from .rounds import Rounds

TARGETS = ("decision", "score", "mean")
_OTHER_ROWS = (
    "A FairObjective belongs to the rows of its f and s, so it cannot serve cv() or distributed training. To "
    "cross-validate, give FairClassifier to scikit-learn's cross_validate."
)


class FairObjective:
    """A logistic or squared loss plus the penalty, on a booster's raw margin.

        booster = lightgbm.train({"objective": FairObjective(f=f, s=s)}, lightgbm.Dataset(x, y))
        booster = xgboost.train({}, xgboost.DMatrix(x, y), 200, obj=FairObjective(f=f, s=s))

    `f` and `s` hold the data set's rows, in its order. Labels and weights come from the data set. The loss is logistic
    for decisions, and for a score whose labels are 0 or 1. Each new run of training starts afresh.

    The options are those of `ConditionalFairnessRegularizer`, with "decision", "score" or "mean" as the target.
    """

    def __init__(
        self,
        *,
        f: Any,
        s: Any,
        target: str = "decision",
        weight: float = 1.0,
        max_gap: float | None = None,
        min_ratio: float | None = None,
        favourable: int = 1,
        threshold: float | None = None,
        positive_rate: float | None = None,
        propensity: Any = "auto",
        categorical: ColumnChoice = None,
        continuous: ColumnChoice = None,
        seed: int = 0,
    ) -> None:
        if target not in TARGETS:
            raise ValueError(f"target must be one of {list(TARGETS)} for trees, but is {target!r}.")
        if threshold is not None and positive_rate is not None:
            raise ValueError(FIXED_VOLUME)
        self._options = Options(
            target, weight, max_gap, 0.5 if threshold is None else threshold, propensity=propensity, seed=seed,
            positive_rate=positive_rate, min_ratio=min_ratio, favourable=favourable, whole=True,
        )  # fmt: skip
        targets.choose(self._options).check_z(torch.zeros(0), 1, self._options)
        propensities.check(propensity)
        self._f, self._s, self._declared = f, s, Declared(categorical, continuous)
        self._rounds: Rounds | None = None
        self._data: Any = lambda: None  # a weak reference to the data set
        self._labels = self._first = np.zeros(0)
        self._left = 0  # rounds of this run, if the library has let on

    @property
    def threshold(self) -> float:
        """The probability above which a decision is positive. With `positive_rate` it follows the margins."""
        return float(self._rounds.target.threshold() if self._rounds else self._options.threshold)

    def stats(self) -> dict[str, float]:
        """As the regularizer's, for the trees before the latest one."""
        return self._rounds.stats() if self._rounds else unknown_stats(self._options)

    def __call__(self, margin: np.ndarray, data: Any) -> tuple[np.ndarray, np.ndarray]:
        if not hasattr(data, "get_label"):
            raise TypeError(
                "FairObjective is for lightgbm.train and xgboost.train. Use FairClassifier or FairRegressor."
            )
        fresh = self._rounds is None or _starts(margin, self._first)
        if fresh or data is not self._data():
            if getattr(data, "used_indices", None) is not None:
                raise ValueError(f"The data set is a subset of another, whose rows LightGBM reorders. {_OTHER_ROWS}")
            labels, weight = np.array(data.get_label()), data.get_weight()
            if not (fresh or np.array_equal(labels, self._labels)):
                raise ValueError(f"The data set's labels changed during training. {_OTHER_ROWS}")
            if fresh:
                self._begin(labels, None if weight is None or not len(weight) else np.array(weight), None, margin)
            self._data, self._left = weakref.ref(data), libraries.inspect_run(own_weights=False)
        return self._derivatives(margin, self._weight)

    def _begin(self, labels: np.ndarray, weight: np.ndarray | None, logistic: bool | None, margin: np.ndarray) -> None:
        if margin.size != len(margin) or labels.size != len(labels):
            raise ValueError(f"Fair trees have one output a row, but the margins have shape {margin.shape}.")
        if len(margin) != (rows := len(stand_in(self._s))):
            raise ValueError(f"The booster trains on {len(margin):,} rows, but s has {rows:,}. {_OTHER_ROWS}")
        read({"the labels": labels}, weight)
        if logistic is None:
            logistic = {"decision": True, "mean": False}.get(self._options.target, bool(np.isin(labels, (0, 1)).all()))
        if logistic and (labels.min() < 0 or labels.max() > 1):
            raise ValueError(
                f"The labels run from {labels.min():g} to {labels.max():g}, but a decision needs 0 and 1. Recode them, "
                'or for a regression pass target="mean".'
            )
        self._rounds = Rounds(self._options, self._declared, self._f, self._s, weight)
        self._labels, self._logistic, self._weight, self._first = (
            labels.astype(np.float32),
            logistic,
            weight,
            margin.copy(),
        )

    def _derivatives(self, margin: np.ndarray, weight: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """The first and second, as both libraries leave the weights to the objective."""
        assert self._rounds is not None
        margin = margin.reshape(-1).astype(np.float32)
        if self._logistic:
            chance = np.tanh(margin / 2) / 2 + np.float32(0.5)
            gradient, hessian = chance - self._labels, np.maximum(chance * (1 - chance), np.float32(1e-7))
        else:
            gradient, hessian = margin - self._labels, np.ones_like(margin)
        if weight is not None:
            gradient, hessian = gradient * weight, hessian * weight
        slope = self._rounds.slope(margin)
        if self._logistic:  # about the sigmoid's curvature on its slope. Without it, sure rows' leaves would leap
            hessian += np.abs(slope) / 2
        elif self._options.target == "mean":  # the libraries' squared error is halved
            slope /= 2
        else:  # it resists a score's prices more than a cross-entropy does, and the rounds are few
            slope *= 2
        gradient += slope
        self._left -= 1
        if self._left == 0:
            self._rounds.review()
        return gradient, hessian

    def __deepcopy__(self, memo: dict[int, Any]) -> "FairObjective":
        """LightGBM trains on a copy of its parameters, which would leave this object without its figures."""
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"A FairObjective holds each row's S and F, so it is not pickled. Save the booster. {_OTHER_ROWS}"
        )


def _starts(margin: np.ndarray, first: np.ndarray) -> bool:
    """No tree has been grown: the margins are all alike, or those that the last run began with."""
    alike = margin.flat[0] == margin.flat[-1] and bool((margin == margin.flat[0]).all())
    return alike or (margin.flat[0] == first.flat[0] and np.array_equal(margin, first))
