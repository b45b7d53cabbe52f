"""Models that predict one quantity from F, on rows that they were not fitted to.

Boosted trees find interactions, but can only approximate a sum of many columns, such as a scorecard. So an additive
model is fitted first. The trees read its index, and the prediction is the blend of the two that does best.
"""

import copy
import warnings
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, ndtri

from ..constants import (
    CLUSTERED_TREES,
    FEWEST_TO_LEARN,
    FOLDS,
    INDEX_WIDTH,
    KNOTS,
    LEAF_ROWS,
    LEAVES,
    MAX_TRAINING_ROWS,
    NATIVE_LEVELS,
    TREES,
)
from .design import Design, numbered_as_they_come
from .noise import divide


class Split(NamedTuple):
    train: np.ndarray
    test: np.ndarray
    seed: int


def splits(design: Design, count: int = FOLDS) -> list[Split]:
    generator = design.generator("splits")
    count = count if len(design.group) < 2 * MAX_TRAINING_ROWS else 2  # half the rows are then enough to train on
    fold = design.folds(design.group, count, generator)
    return [
        Split(generator.permutation(np.flatnonzero(fold != number))[:MAX_TRAINING_ROWS], test, seed)
        for number, seed in enumerate(generator.integers(2**31, size=count).tolist())
        if len(test := np.flatnonzero(fold == number))
    ]


def ranks(column: np.ndarray) -> np.ndarray:
    """The share of rows below each value, counting half of its ties. Units, outliers and tails leave no trace."""
    _, inverse, counts = np.unique(column, return_inverse=True, return_counts=True)
    return ((counts.cumsum() - counts / 2) / len(column))[inverse]


class Features:
    """F for the models: ranks of the continuous columns, then the categorical ones."""

    def __init__(self, design: Design) -> None:
        columns = [ranks(column) for column in design.continuous]
        codes = [numbered_as_they_come(levels)[design.stratum] for levels in design.members.T]
        self.values = np.column_stack([*columns, *codes]) if columns or codes else np.zeros((len(design.group), 1))
        self.ranks = self.values[:, : len(columns)]
        self.levels = {len(columns) + j: int(column.max()) + 1 for j, column in enumerate(codes)}
        self.weight, self.cluster = design.weight, design.cluster

    def beside(self, extra: np.ndarray, weight: np.ndarray | None = None) -> "Features":
        """These features followed by more for the trees, maybe under other weights."""
        wider = copy.copy(self)
        wider.values, wider.weight = np.column_stack([self.values, extra]), self.weight if weight is None else weight
        return wider

    def predict(self, target: np.ndarray, split: Split) -> np.ndarray:
        """E[target | F], (n,), filled in at the split's rows. A bool is a label, and anything else a quantity."""
        train, test, _ = split
        if target.dtype == bool and target[train].sum() > len(train) / 2:
            return 1 - self.predict(~target, split)  # the same models, whichever label is counted
        if (constant := self._constant(target, train)) is not None:
            return np.full(len(target), constant)
        rows, (index, trees) = np.concatenate([train, test]), np.zeros((2, len(target)))
        index[rows] = self._index(target, train, rows)
        trees[rows] = self.beside(index).trees(target, split._replace(test=rows))
        additive = expit(index) if target.dtype == bool else index
        # One number is too little for the test rows to leak through.
        step, weight = trees - additive, self.weight[test]
        part = divide((weight * step[test]) @ (target - additive)[test], weight @ np.square(step[test]))
        return additive + part.clip(0, 1) * step

    def propensity(self, group: np.ndarray, groups: int, split: Split) -> np.ndarray:
        """P(S | F), (groups, n), filled in at the split's rows."""
        columns = np.array([self.predict(group == number, split) for number in range(1 if groups == 2 else groups)])
        return np.concatenate([columns, 1 - columns]) if groups == 2 else divide(columns, columns.sum(0))

    def trees(self, target: np.ndarray, split: Split, leaves: int = LEAVES) -> np.ndarray:
        """E[target | F] at the split's test rows."""
        from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

        train, test, seed = split
        if (constant := self._constant(target, train)) is not None:
            return np.full(len(test), constant)
        x, held, binary = self.values[train], self.values[test], target.dtype == bool
        # The trees' tolerances are absolute, so they are given outputs in standard deviations.
        origin, unit = (0, 1) if binary else (target[train].mean(), target[train].std())
        y, weight = (target[train] - origin) / unit, self.weight[train] / self.weight[train].mean()
        if wide := [column for column, levels in self.levels.items() if levels > NATIVE_LEVELS]:
            x[:, wide], held[:, wide] = _target_encoded(x[:, wide], y, held[:, wide])
        model = (HistGradientBoostingClassifier if binary else HistGradientBoostingRegressor)(
            max_leaf_nodes=leaves,
            min_samples_leaf=int(np.clip(len(train) // 20, *LEAF_ROWS)),
            categorical_features=[column for column in self.levels if column not in wide] or None,
            early_stopping=self.cluster is None,
            random_state=seed,
            **TREES,
        )
        if self.cluster is None:
            model.fit(x, y, sample_weight=weight if np.ptp(weight) else None)
            return origin + unit * (model.predict_proba(held)[:, 1] if binary else model.predict(held))

        # scikit-learn would stop by rows whose own cluster it has learnt, and so far too late.
        known = numbered_as_they_come(self.cluster[train]) % FOLDS > 0
        if (constant := self._constant(target, train[known])) is not None:
            return np.full(len(test), constant)
        model.set_params(max_iter=CLUSTERED_TREES).fit(x[known], y[known], sample_weight=weight[known])

        def stages(rows: np.ndarray) -> Iterator[np.ndarray]:
            return (stage[:, 1] for stage in model.staged_predict_proba(rows)) if binary else model.staged_predict(rows)

        best = int(np.argmin([weight[~known] @ np.square(y[~known] - stage) for stage in stages(x[~known])]))
        return origin + unit * next(islice(stages(held), best, None))

    def _constant(self, target: np.ndarray, train: np.ndarray) -> float | None:
        """The mean, if there is too little to learn more from."""
        known = target[train]
        scarce = min(known.sum(), (~known).sum()) if target.dtype == bool else len(train) / 2
        if scarce >= FEWEST_TO_LEARN and known.min() != known.max():
            return None
        return float(np.average(known, weights=self.weight[train])) if len(train) else 0.0

    def _index(self, target: np.ndarray, train: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The additive model's logit, or its output for a quantity."""
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import LogisticRegression, Ridge

        binary = target.dtype == bool
        model: Any = LogisticRegression(solver="newton-cholesky", max_iter=25) if binary else Ridge()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # a rough index is still a good feature
            model.fit(self._additive(train), target[train], self.weight[train] / self.weight[train].mean())
        parts = np.array_split(rows, -(-len(rows) // MAX_TRAINING_ROWS))
        return np.concatenate([self._additive(part) @ model.coef_.ravel() for part in parts]) + model.intercept_

    def _additive(self, rows: np.ndarray) -> np.ndarray:
        """Normal scores, then bends and indicators of levels for as long as there is room."""
        scores = ndtri(self.ranks[rows])
        columns = [scores]
        if scores.shape[1] * (1 + len(KNOTS)) <= INDEX_WIDTH:
            columns += [np.maximum(scores - knot, 0) / len(KNOTS) for knot in KNOTS]  # smaller, so shrunk harder
        for column, levels in sorted(self.levels.items(), key=lambda item: item[1]):
            if sum(part.shape[1] for part in columns) + levels <= INDEX_WIDTH:
                columns.append(self.values[rows, column, None] == np.arange(levels))
        return np.hstack(columns)


def _target_encoded(x: np.ndarray, target: np.ndarray, held: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each level as its mean target. A training row gets that from the other half, or it would read its own answer."""
    from sklearn.preprocessing import TargetEncoder

    def encode(known: slice, rows: np.ndarray) -> np.ndarray:
        return TargetEncoder(target_type="continuous").fit(x[known], target[known]).transform(rows)

    first, second = slice(len(x) // 2), slice(len(x) // 2, None)
    return np.concatenate([encode(second, x[first]), encode(first, x[second])]), encode(slice(None), held)
