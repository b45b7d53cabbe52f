"""Models that predict one quantity from F, on rows that they were not fitted to.

Boosted trees find interactions, but can only approximate a sum of many columns, such as a scorecard. So an additive
model is fitted first, and the trees read its index. The prediction is the blend that does best, which for an outcome
may include a small network.
"""

import copy
import math
import warnings
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, ndtri

from ...data.categories import numbered
from ...data.ranks import ranks
from ...gaps import divide
from ..constants import (
    DEPARTURE_LEAVES,
    FEWER_ROWS,
    FEWEST_TO_LEARN,
    FOLDS,
    INDEX_WIDTH,
    KNOTS,
    LEAF_ROWS,
    LEAVES,
    MAX_TRAINING_ROWS,
    MODEL_FOLDS,
    NEIGHBOURHOODS,
    NETWORK,
    NETWORK_BATCHES,
    NETWORK_COLUMNS,
    NETWORK_ROWS,
    TREE_LEVELS,
    TREES,
)
from .design import Design, numbered_as_they_come


class Fold(NamedTuple):
    train: np.ndarray
    test: np.ndarray
    seed: int

    def size(self, values: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """The root mean square of each of (k, n), over the test rows."""
        return np.sqrt(np.average(np.square(values[:, self.test]), axis=1, weights=weight[self.test]))


def splits(design: Design, count: int = MODEL_FOLDS) -> list[Fold]:
    generator = design.generator("splits")
    count = count if len(design.group) < 2 * MAX_TRAINING_ROWS else 2  # half the rows are then enough to train on
    fold = design.folds(design.group, count, generator)
    return [
        Fold(generator.permutation(np.flatnonzero(fold != number))[:MAX_TRAINING_ROWS], test, seed)
        for number, seed in enumerate(generator.integers(2**31, size=count).tolist())
        if len(test := np.flatnonzero(fold == number))
    ]


def in_turn(splits: list[Fold]) -> list[tuple[Fold, Fold]]:
    """Each split with the next."""
    return list(zip(splits, splits[1:] + splits[:1], strict=True))


def subsampled(split: Fold) -> Fold:
    """With fewer rows to learn from. How far a model then moves is a measure of its error."""
    return split._replace(train=split.train[: int(FEWER_ROWS * len(split.train))])


def neighbourhoods(design: Design, points: np.ndarray) -> np.ndarray:
    """k-means on (n, columns), within each stratum."""
    from sklearn.cluster import KMeans

    generator = design.generator("neighbourhoods")
    some = points[generator.permutation(len(points))[:MAX_TRAINING_ROWS]]
    count = min(math.ceil(NEIGHBOURHOODS / len(design.strata)), len(np.unique(some, axis=0)))
    clusters = KMeans(count, n_init=1, random_state=int(generator.integers(2**31))).fit(some).predict(points)
    return numbered(design.stratum * count + clusters)


class Features:
    """F for the models: ranks of the continuous columns, then the categorical ones."""

    def __init__(self, design: Design) -> None:
        columns = [ranks(column) for column in design.continuous]
        codes = [numbered_as_they_come(levels)[design.stratum] for levels in design.members.T]
        nothing = np.zeros((len(design.group), 0))
        self.ranks = np.column_stack([nothing, *columns])
        self.values = np.column_stack([*map(_binned, columns), *codes] or [np.zeros(len(nothing))])
        self.levels = {len(columns) + j: int(column.max()) + 1 for j, column in enumerate(codes)}
        self.weight, self.cluster = design.weight, design.cluster

    def beside(self, extra: np.ndarray, weight: np.ndarray | None = None) -> "Features":
        """These features followed by more for the trees, maybe under other weights."""
        wider = copy.copy(self)
        wider.values = np.column_stack([self.values, *(_binned(ranks(column)) for column in extra.T)])
        wider.weight = self.weight if weight is None else weight
        return wider

    def predict(self, target: np.ndarray, split: Fold, network: bool = False) -> np.ndarray:
        """E[target | F], (n,), filled in at the split's rows. A bool is a label, and anything else a quantity."""
        train, test, _ = split
        if target.dtype == bool and target[train].sum() > len(train) / 2:
            return 1 - self.predict(~target, split, network)  # the same models, whichever label is counted
        if (constant := self._constant(target, train)) is not None:
            return np.full(len(target), constant)
        rows, (index, trees, learnt) = np.concatenate([train, test]), np.zeros((3, len(target)))
        index[rows] = self._index(target, train, rows)
        trees[rows] = self.beside(index[:, None]).trees(target, split._replace(test=rows))
        found = [expit(index) if target.dtype == bool else index, trees]
        some = train[:NETWORK_ROWS]
        if network and self.ranks.shape[1] >= NETWORK_COLUMNS and self._constant(target, some) is None:
            learnt[rows] = self._network(target, Fold(some, rows, split.seed))
            found.append(learnt)
        return _blend(np.array(found)[:, test], target[test], self.weight[test]) @ np.array(found)

    def propensity(self, member: np.ndarray, split: Fold) -> np.ndarray:
        """P(S | F), filled in at the split's rows, from each group's indicator or chance. Both are (groups, n)."""
        columns = np.array([self.predict(row, split) for row in (member[:1] if len(member) == 2 else member)]).clip(
            0, 1
        )
        return np.concatenate([columns, 1 - columns]) if len(member) == 2 else divide(columns, columns.sum(0))

    def trees(self, target: np.ndarray, split: Fold, leaves: int = LEAVES) -> np.ndarray:
        """E[target | F] at the split's test rows."""
        from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

        train, test, seed = split
        # Whole clusters say when to stop. Rows whose own cluster has been learnt would say so far too late.
        unit = np.arange(len(train)) if self.cluster is None else numbered_as_they_come(self.cluster[train])
        known, binary = unit % FOLDS > 0, target.dtype == bool
        if (constant := self._constant(target, train[known])) is not None:
            return np.full(len(test), constant)
        x, held = self.values[train], self.values[test]
        # The trees' tolerances are absolute, so they are given outputs in standard deviations.
        origin, scale = (0, 1) if binary else (target[train].mean(), target[train].std())
        y, weight = (target[train] - origin) / scale, self.weight[train] / self.weight[train].mean()
        if wide := [column for column, levels in self.levels.items() if levels > TREE_LEVELS]:
            x[:, wide], held[:, wide] = _target_encoded(x[:, wide], y, held[:, wide])
        model = (HistGradientBoostingClassifier if binary else HistGradientBoostingRegressor)(
            max_leaf_nodes=leaves,
            min_samples_leaf=int(np.clip(len(train) // 20, *LEAF_ROWS)),
            categorical_features=[column for column in self.levels if column not in wide] or None,
            early_stopping=True,
            random_state=seed,
            **TREES,
        )
        weights = {"sample_weight": weight[known], "sample_weight_val": weight[~known]} if np.ptp(weight) else {}
        model.fit(x[known], y[known], X_val=x[~known], y_val=y[~known], **weights)
        rows = np.vstack([x[~known], held])
        found = np.array([model.predict_proba(rows)[:, 1] if binary else model.predict(rows)] * 2)
        # The trees stop some rounds after their best, so with nothing to learn they are worse than the mean.
        found[1] = np.average(y, weights=weight)
        checked, found = np.split(found, [(~known).sum()], axis=1)
        return origin + scale * _blend(checked, y[~known], weight[~known]) @ found

    def departure(self, target: np.ndarray, split: Fold, other: Fold, own: np.ndarray, out: np.ndarray) -> None:
        """Learn from the split's `own` rows. Fill `out`, (2, n), at its test rows and then at the other's."""
        both = Fold(split.train[own[split.train]], np.concatenate([split.test, other.test]), split.seed)
        out[0, split.test], out[1, other.test] = np.split(self.trees(target, both, DEPARTURE_LEAVES), [len(split.test)])

    def _constant(self, target: np.ndarray, train: np.ndarray) -> float | None:
        """The mean, if there is too little to learn more from."""
        known = target[train]
        scarce = min(known.sum(), (~known).sum()) if target.dtype == bool else len(train) / 2
        if scarce >= FEWEST_TO_LEARN and known.min() != known.max():
            return None
        return float(np.average(known, weights=self.weight[train])) if len(train) else 0.0

    def _fit(self, model: Any, x: np.ndarray, y: np.ndarray, train: np.ndarray) -> None:
        from sklearn.exceptions import ConvergenceWarning

        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # the blend gives a rough model no more than it earns
            model.fit(x, y, (self.weight[train] / self.weight[train].mean()).astype(x.dtype))

    def _index(self, target: np.ndarray, train: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The additive model's logit, or its output for a quantity."""
        from sklearn.linear_model import LogisticRegression, Ridge

        model = LogisticRegression(solver="newton-cholesky") if target.dtype == bool else Ridge()
        self._fit(model, self._columns(train, KNOTS), target[train], train)
        parts = [self._columns(part, KNOTS) @ model.coef_.ravel() for part in _in_parts(rows)]
        return np.concatenate(parts) + model.intercept_

    def _network(self, target: np.ndarray, split: Fold) -> np.ndarray:
        from sklearn.neural_network import MLPClassifier, MLPRegressor

        (train, test, seed), binary = split, target.dtype == bool
        origin, scale = (0, 1) if binary else (target[train].mean(), target[train].std())
        model = (MLPClassifier if binary else MLPRegressor)(
            batch_size=-(-len(train) // NETWORK_BATCHES), early_stopping=True, random_state=seed, **NETWORK
        )
        self._fit(model, self._columns(train), (target[train] - origin) / scale, train)
        parts = map(self._columns, _in_parts(test))
        return np.concatenate(
            [model.predict_proba(x)[:, 1] if binary else origin + scale * model.predict(x) for x in parts]
        )

    def _columns(self, rows: np.ndarray, knots: tuple[float, ...] = ()) -> np.ndarray:
        """Normal scores, then bends and indicators of levels for as long as there is room."""
        scores = ndtri(self.ranks[rows])
        columns = [scores]
        if scores.shape[1] * (1 + len(knots)) <= INDEX_WIDTH:
            columns += [np.maximum(scores - knot, 0) / len(knots) for knot in knots]  # smaller, so shrunk harder
        for column, levels in sorted(self.levels.items(), key=lambda item: item[1]):
            if sum(part.shape[1] for part in columns) + levels <= INDEX_WIDTH:
                columns.append(self.values[rows, column, None] == np.arange(levels))
        return np.hstack(columns)


def calibrated(probability: np.ndarray, label: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """How common the label is among rows with about each row's probability."""
    from sklearn.isotonic import IsotonicRegression

    return IsotonicRegression().fit_transform(probability, label, sample_weight=weight)


def _in_parts(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, -(-len(rows) // MAX_TRAINING_ROWS))


def _blend(predictions: np.ndarray, target: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The mixture of held-out predictions with the least squared error. It has too few numbers to leak the rows."""
    from scipy.optimize import nnls

    errors = (predictions - target) * np.sqrt(weight)
    # With a row of ones beside the errors, least squares gives a multiple of the best parts that sum to 1.
    system = np.vstack([divide(errors.T, np.linalg.norm(errors)), np.ones(len(errors))])
    parts = nnls(system, np.r_[np.zeros(len(target)), 1])[0]
    return parts / parts.sum()


def _binned(ranks: np.ndarray) -> np.ndarray:
    """The trees would bin the values themselves, but many times slower under weights."""
    return np.floor(ranks * TREE_LEVELS)


def _target_encoded(x: np.ndarray, target: np.ndarray, held: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each level as its mean target. A training row gets that from the other half, or it would read its own answer."""
    from sklearn.preprocessing import TargetEncoder

    def encode(known: slice, rows: np.ndarray) -> np.ndarray:
        return TargetEncoder(target_type="continuous").fit(x[known], target[known]).transform(rows)

    first, second = slice(len(x) // 2), slice(len(x) // 2, None)
    return np.concatenate([encode(second, x[first]), encode(first, x[second])]), encode(slice(None), held)
