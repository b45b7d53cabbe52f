"""What a fresh adversary can still read of S in a representation, beyond F."""

from typing import Any, NamedTuple

import numpy as np

from ..gaps import Table
from ..inputs import ColumnChoice, Declared, read
from .learners import Features, splits
from .run import encode_for_audit

_TREE_WIDTH = 64  # a wider z reaches the trees through its principal components
_FEWEST_ROWS = 25  # of a group


class Probe(NamedTuple):
    """Held-out accuracies under equation 23's weights, where ½ is chance and 1 is S given away."""

    accuracy: float  # of an adversary that sees z and F
    baseline: float  # of one that sees F alone

    def __repr__(self) -> str:
        return f"Probe(accuracy={self.accuracy:.3f}, baseline={self.baseline:.3f})"


def probe(
    z: Any,
    *,
    f: Any,
    s: Any,
    sample_weight: Any = None,
    categorical: ColumnChoice = None,
    continuous: ColumnChoice = None,
    seed: int = 0,
) -> Probe:
    """Train new adversaries to tell `s` from `z` and `f`, and score them on rows that they have not seen.

    The better of a linear model and boosted trees counts, with each group played against the rest. An accuracy above
    the baseline shows that z leaks S. One at the baseline shows only that these adversaries found no leak.
    """
    if getattr(z, "ndim", 0) > 2:
        z = z.reshape(len(z), -1)
    rows = read({"z": z, "f": f, "s": s}, sample_weight)
    if any(column.values.dtype.kind == "U" for column in rows.columns["z"]):
        raise ValueError("z must be numbers, but holds text.")
    schema, batch = encode_for_audit(rows, Declared(categorical, continuous))
    groups = schema.groups.size
    playable = np.flatnonzero(np.bincount(batch.group) >= _FEWEST_ROWS)
    if len(playable) < 2:
        raise ValueError(f"Nothing to compare: s needs two groups of at least {_FEWEST_ROWS} rows.")
    z = np.stack([column.values for column in rows.columns["z"]], axis=1, dtype=np.float32)
    features, generator = Features(batch, schema.strata.members), np.random.default_rng(seed)
    tallies = np.zeros((groups, 5))
    for train, test, fold_seed in splits(batch.group, generator, 3):
        # Weights from the training rows alone. Counted on all rows, they would make held-out guesses worse than chance.
        if schema.continuous:
            propensity = features.propensity(batch.group, groups, train, np.arange(len(batch)), fold_seed)
        else:
            table = Table.of(
                batch.take(train), np.zeros((0, len(train))), batch.weights()[train], groups, schema.strata.size
            )
            propensity = (table.total / np.maximum(table.total.sum(0), 1e-300))[:, batch.stratum]
        for group in playable[-1:] if groups == 2 else playable:
            member, variance = batch.group == group, propensity[group] * (1 - propensity[group])
            weight = np.abs(member - propensity[group]) * (variance > 0.02 * member.var()) * batch.weights()
            if np.count_nonzero(weight[train]) >= _FEWEST_ROWS:
                weight /= weight[weight > 0].mean()
                rows_of = train[weight[train] > 0], test
                guesses = [g for x in (z, z[:, :0]) for g in _guesses(x, features, member, weight, *rows_of, fold_seed)]
                tallies[group] += [*((np.array(guesses) == member[test]) @ weight[test]), weight[test].sum()]
    tallies = tallies[tallies[:, -1] > 0]
    if not len(tallies):
        raise ValueError("Nothing to compare: f determines s, so no two groups share an F.")
    return Probe(*(tallies[:, :-1] / tallies[:, -1:]).reshape(-1, 2, 2).max(2).mean(0).tolist())


def _guesses(
    z: np.ndarray,
    features: Features,
    member: np.ndarray,
    weight: np.ndarray,
    train: np.ndarray,
    test: np.ndarray,
    seed: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The held-out guesses of boosted trees on z and F, and of a linear model on z."""
    from sklearn.decomposition import PCA
    from sklearn.linear_model import RidgeClassifier
    from sklearn.preprocessing import StandardScaler

    if z.shape[1]:
        z = StandardScaler().fit(z[train]).transform(z)
    narrow = z
    if z.shape[1] > _TREE_WIDTH:
        narrow = PCA(min(_TREE_WIDTH, len(train)), random_state=seed).fit(z[train]).transform(z)
    trees = features.beside(narrow, weight).predict(1 * member[train], train, test, seed, binary=True) > 0.5
    if not z.shape[1] or member[train].all() or not member[train].any():
        return trees, trees
    return trees, RidgeClassifier().fit(z[train].astype(np.float64), member[train], weight[train]).predict(z[test])
