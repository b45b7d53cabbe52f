"""What a fresh adversary can still read of S in a representation, beyond F."""

from typing import Any, NamedTuple

import numpy as np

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
    parts = list(splits(batch.group, generator, 3))

    if schema.continuous:
        propensity = np.zeros((groups, len(batch)))
        for train, test, fold_seed in parts:
            propensity[:, test] = features.propensity(batch.group, groups, train, test, fold_seed)
    else:
        counts = np.bincount(
            batch.group * schema.strata.size + batch.stratum, batch.weight, groups * schema.strata.size
        )
        counts = counts.reshape(groups, -1)
        propensity = (counts / counts.sum(0))[:, batch.stratum]

    scores = []
    for group in playable[-1:] if groups == 2 else playable:
        member = batch.group == group
        weight = np.abs(member - propensity[group]) * batch.weights() / batch.weights().mean()
        if weight.mean() > 0.01 * member.var():
            scores.append([_accuracy(x, features, member, weight / weight.mean(), parts) for x in (z, z[:, :0])])
    if not scores:
        raise ValueError("Nothing to compare: f determines s, so no two groups share an F.")
    return Probe(*np.mean(scores, 0).tolist())


def _accuracy(
    z: np.ndarray,
    features: Features,
    member: np.ndarray,
    weight: np.ndarray,
    parts: list[tuple[np.ndarray, np.ndarray, int]],
) -> float:
    from sklearn.decomposition import PCA
    from sklearn.linear_model import RidgeClassifier
    from sklearn.preprocessing import scale

    z = scale(z.astype(np.float64)) if z.shape[1] else z
    narrow = PCA(min(_TREE_WIDTH, len(z)), random_state=0).fit_transform(z) if z.shape[1] > _TREE_WIDTH else z
    trees, guesses = features.beside(narrow, weight), np.zeros((2, len(z)), bool)
    for train, test, seed in parts:
        train = train[weight[train] > 0]
        guesses[:, test] = trees.predict(1 * member[train], train, test, seed, binary=True) > 0.5
        if z.shape[1] and np.ptp(1 * member[train]):
            guesses[1, test] = RidgeClassifier().fit(z[train], member[train], weight[train]).predict(z[test])
    return float(((guesses == member) @ weight).max() / weight.sum())
