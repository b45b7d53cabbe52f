"""scikit-learn's gradient boosting, set up to predict one quantity from F on rows that it was not fitted to."""

import copy
from collections.abc import Iterator

import numpy as np

from ..inputs import Batch
from .estimate import folds

MAX_TRAINING_ROWS = 100_000
_NATIVE_LEVELS = 250  # the boosted trees take at most 255 categories in a column
_FEWEST = 10


class Features:
    """F for the trees: ranks of the continuous columns, so that units are moot, then the categorical ones."""

    def __init__(self, batch: Batch, members: np.ndarray) -> None:
        """`members` gives the levels of each of the batch's strata, as (strata, columns)."""
        ranks = [np.searchsorted(np.sort(column), column) / len(column) for column in batch.continuous]
        codes = []
        for levels in members.T:  # numbered as they come, not as the labels sort
            _, first, inverse = np.unique(levels, return_index=True, return_inverse=True)
            codes.append(np.argsort(np.argsort(first))[inverse][batch.stratum])
        self.values = np.column_stack([*ranks, *codes]) if ranks or codes else np.zeros((len(batch), 1))
        self.ranks = self.values[:, : len(ranks)]
        self.native = [len(ranks) + j for j, column in enumerate(codes) if column.max() < _NATIVE_LEVELS]
        self.wide = [len(ranks) + j for j, column in enumerate(codes) if column.max() >= _NATIVE_LEVELS]
        self.weight = batch.weight

    def beside(self, z: np.ndarray, weight: np.ndarray) -> "Features":
        """These features followed by z, under other weights."""
        wider = copy.copy(self)
        wider.values, wider.weight = np.column_stack([self.values, z]), weight
        return wider

    def predict(
        self, target: np.ndarray, train: np.ndarray, test: np.ndarray, seed: int, *, binary: bool, leaves: int = 15
    ) -> np.ndarray:
        """E[target | F] at the `test` rows. `target` holds the values of the `train` rows."""
        from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

        weight = None if self.weight is None else self.weight[train]
        scarce = min(target.sum(), (1 - target).sum()) if binary else len(train) / 2
        if scarce < _FEWEST or np.ptp(target) == 0:
            return np.full(len(test), np.average(target, weights=weight) if len(train) else 0.0)
        x, held = self.values[train], self.values[test]
        if self.wide:
            x[:, self.wide], held[:, self.wide] = _target_encoded(x[:, self.wide], target, held[:, self.wide])
        model = (HistGradientBoostingClassifier if binary else HistGradientBoostingRegressor)(
            learning_rate=0.15,
            max_leaf_nodes=leaves,
            min_samples_leaf=int(np.clip(len(train) // 20, 5, 40)),
            l2_regularization=1.0,
            categorical_features=self.native or None,
            early_stopping=True,
            validation_fraction=0.2,
            n_iter_no_change=5,
            random_state=seed,
        ).fit(x, target, sample_weight=weight)
        return model.predict_proba(held)[:, 1] if binary else model.predict(held)

    def propensity(self, group: np.ndarray, groups: int, train: np.ndarray, test: np.ndarray, seed: int) -> np.ndarray:
        """P(S | F) at the `test` rows, (groups, n)."""
        wanted = [1] if groups == 2 else range(groups)
        columns = np.array([self.predict(1 * (group[train] == g), train, test, seed, binary=True) for g in wanted])
        return np.concatenate([1 - columns, columns]) if groups == 2 else columns / np.maximum(columns.sum(0), 1e-12)


def _target_encoded(x: np.ndarray, target: np.ndarray, held: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each level as its mean target. A training row gets that from the other half, or it would read its own answer."""
    from sklearn.preprocessing import TargetEncoder

    def encode(known: slice, rows: np.ndarray) -> np.ndarray:
        return TargetEncoder(target_type="continuous").fit(x[known], target[known]).transform(rows)

    first, second = slice(len(x) // 2), slice(len(x) // 2, None)
    return np.concatenate([encode(second, x[first]), encode(first, x[second])]), encode(slice(None), held)


def splits(
    group: np.ndarray, generator: np.random.Generator, count: int = 5
) -> Iterator[tuple[np.ndarray, np.ndarray, int]]:
    """Training rows, held-out rows and a seed for each fold."""
    count = count if len(group) < 2 * MAX_TRAINING_ROWS else 2
    fold = folds(group, count, generator)
    for number in range(count):
        train = generator.permutation(np.flatnonzero(fold != number))[:MAX_TRAINING_ROWS]
        if len(test := np.flatnonzero(fold == number)):
            yield train, test, int(generator.integers(2**31))
