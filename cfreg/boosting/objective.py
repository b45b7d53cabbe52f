"""A custom objective for `lightgbm.train` and `xgboost.train`."""

import weakref
from typing import Any, NoReturn

import numpy as np

from ..constraint import Options, Penalty, Schedule
from ..data import ColumnChoice, Declared, Reading, stand_in
from ..repairing.terms import TARGETS
from .rounds import Rounds
from .runs import inspect_run
from .trees import by_output

_OTHER_ROWS = (
    "A FairObjective belongs to the rows of its f and s, so it cannot serve cv() or distributed training. To "
    "cross-validate, give FairClassifier to scikit-learn's cross_validate. On a cluster, use cfreg.boosting.repair."
)


class FairObjective:
    """A custom objective for `lightgbm.train` and `xgboost.train`: a logistic or squared loss, plus the penalty.

    The booster then predicts raw margins. The loss is logistic for decisions, and for a score whose labels are 0 or 1.
    The other arguments are those of `cfreg.ConditionalFairnessRegularizer`.

    Args:
        f: The fair variables of the data set's n rows, in its order.
        s: Their groups.
        target: "decision", "score" or "mean".

    Raises:
        ValueError: In training, the rows are not those of `f` and `s`, or a setting such as early stopping would undo
            the penalty.

    Examples:
        >>> import lightgbm
        >>> rows = cfreg.datasets.load_adult()[1]
        >>> objective = cfreg.boosting.FairObjective(f=rows.f, s=rows.s)
        >>> data = lightgbm.Dataset(rows.x.numpy(), rows.y.numpy())
        >>> booster = lightgbm.train({"objective": objective, "verbose": -1}, data, 100)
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
        favourable: int | None = None,
        threshold: float | None = None,
        positive_rate: float | None = None,
        propensity: Any = "auto",
        categorical: ColumnChoice = None,
        continuous: ColumnChoice = None,
        seed: int = 0,
    ) -> None:
        if target not in TARGETS:
            raise ValueError(f"target must be one of {list(TARGETS)} for trees, but is {target!r}.")
        self._options = Options.given(
            target=target, weight=weight, max_gap=max_gap, min_ratio=min_ratio, favourable=favourable,
            threshold=threshold, positive_rate=positive_rate, propensity=propensity, seed=seed,
        )  # fmt: skip
        self._f, self._s, self._declared = f, s, Declared(categorical, continuous)
        self._rounds: Rounds | None = None
        self._data: Any = lambda: None  # a weak reference to the data set
        self._left = 0  # rounds of this run, where that is known
        self._first = np.zeros(0)  # the margins that the run began with

    @property
    def threshold(self) -> float:
        """The probability above which a decision is positive. With `positive_rate` it follows the margins."""
        return float(self._rounds.penalty.threshold() if self._rounds else self._options.threshold)

    def stats(self) -> dict[str, float]:
        """As the regularizer's, for the trees before the latest one."""
        return self._rounds.penalty.stats() if self._rounds else Penalty(self._options).stats()

    def __call__(self, margin: np.ndarray, data: Any) -> tuple[np.ndarray, np.ndarray]:
        if not hasattr(data, "get_label"):
            raise TypeError(
                "FairObjective is for lightgbm.train and xgboost.train. Use FairClassifier or FairRegressor."
            )
        rounds = None if self._rounds is None or _starts(margin, self._first) else self._rounds
        if rounds is None or data is not self._data():
            if getattr(data, "used_indices", None) is not None:
                raise ValueError(f"The data set is a subset of another, whose rows LightGBM reorders. {_OTHER_ROWS}")
            labels, weight = np.array(data.get_label()), data.get_weight()
            if rounds is None:
                self._rounds = rounds = self._begin(
                    labels, margin, weight if len(weight if weight is not None else ()) else None
                )
                self._first = margin.copy()
            elif not np.array_equal(labels, rounds.labels[0]):
                raise ValueError(f"The data set's labels changed during training. {_OTHER_ROWS}")
            self._data, self._left = weakref.ref(data), inspect_run(rounds.link)
        gradient, curvature = rounds.derivatives(by_output(margin).astype(np.float32))
        self._left -= 1
        if self._left == 0:
            rounds.review()
        return gradient[0], curvature[0]

    def _begin(self, labels: np.ndarray, margin: np.ndarray, weight: Any) -> Rounds:
        if margin.size != len(margin) or labels.size != len(labels):
            raise ValueError(
                f"FairObjective has one output a row, but the margins have shape {margin.shape}. Use FairClassifier."
            )
        if len(margin) != (size := len(stand_in(self._s))):
            raise ValueError(f"The booster trains on {len(margin):,} rows, but s has {size:,}. {_OTHER_ROWS}")
        reading = Reading.of(
            {"f": self._f, "s": self._s, "the labels": labels, "sample_weight": weight}, self._declared
        )
        logistic = self._options.target == "decision" or (
            self._options.target == "score" and np.isin(labels, (0, 1)).all()
        )
        if logistic and (labels.min() < 0 or labels.max() > 1):
            raise ValueError(
                f"The labels run from {labels.min():g} to {labels.max():g}, but a decision needs 0 and 1. Recode them, "
                'or for a regression pass target="mean".'
            )
        cohort = reading.cohort._replace(attributes=reading.to_fit().cohort.attributes)  # Everyone stays in the loss.
        penalty, batches = Penalty.on(cohort, reading.declared, self._options, Schedule.rounds())
        check = penalty.label_check
        check.differing += check.count(labels[check.pairs(next(iter(batches.parts.values())))])
        return Rounds(penalty, batches, "logistic" if logistic else "identity", labels[None])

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
