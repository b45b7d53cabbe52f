"""What a fresh adversary can still read of S in a representation, beyond F."""

from typing import Any, NamedTuple

import numpy as np

from ..alerts import progress
from ..data import ColumnChoice, Declared, Each, Probabilities, Reading
from ..gaps import divide
from ..storage.records import public
from .constants import PROBE_FEWEST_ROWS, PROBE_OVERLAP, PROBE_TREE_WIDTH
from .estimators import Design
from .estimators.learners import Features, Fold, splits


@public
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
    """Train new adversaries to guess `s` from `z` and `f`, and score them on rows that they have not seen.

    The better of a linear model and boosted trees counts. The other arguments are those of `cfreg.audit`.

    Args:
        z: A representation, with the n rows first.
        s: One attribute, with each row's own group.

    Returns:
        The `accuracy` from z and F, and the `baseline` from F alone. 0.5 is chance. More than the baseline shows
            that z leaks S. One at the baseline shows only that these two models found no leak.

    Raises:
        TypeError: `s` is an `Each` or `Probabilities`.
        ValueError: Fewer than two groups have 25 rows, or `f` determines `s`.

    Examples:
        >>> s = torch.arange(400) % 2
        >>> cfreg.probe(torch.randn(400, 3) + 5 * s[:, None], f=None, s=s).accuracy > 0.95
        True
    """
    if getattr(z, "ndim", 0) > 2:
        z = z.reshape(len(z), -1)
    if isinstance(s, Each | Probabilities):
        raise TypeError(f"s is {type(s).__name__}, but one attribute with each row's own group is needed here.")
    reading = Reading.of({"z": z, "f": f, "s": s, "sample_weight": sample_weight}, Declared(categorical, continuous))
    rows = reading.rows
    if any(column.text for column in rows.columns["z"]):
        raise ValueError("z must be numbers, but holds text.")
    z = np.stack([column.values for column in rows.columns["z"]], axis=1, dtype=np.float32)
    design = Design.of(reading, "", int(seed), z[None, :, 0])
    groups, z = len(design.groups), z[design.order]
    playable = np.flatnonzero(np.bincount(design.group) >= PROBE_FEWEST_ROWS)
    if len(playable) < 2:
        raise ValueError(f"Nothing to compare: s needs two groups of at least {PROBE_FEWEST_ROWS} rows.")
    features, tallies = Features(design), np.zeros((groups, 5))
    for split in progress(splits(design), "probing"):
        propensity = _propensity(design, features, split)
        for group in playable[-1:] if groups == 2 else playable:
            member, variance = design.group == group, propensity[group] * (1 - propensity[group])
            weight = np.abs(member - propensity[group]) * (variance > PROBE_OVERLAP * member.var()) * design.weight
            if np.count_nonzero(weight[split.train]) >= PROBE_FEWEST_ROWS:
                weight /= weight[weight > 0].mean()
                weighted, test = split._replace(train=split.train[weight[split.train] > 0]), split.test
                guesses = [g for x in (z, z[:, :0]) for g in _guesses(x, features, member, weight, weighted)]
                tallies[group] += [*((np.array(guesses) == member[test]) @ weight[test]), weight[test].sum()]
    tallies = tallies[tallies[:, -1] > 0]
    if not len(tallies):
        raise ValueError("Nothing to compare: f determines s, so no two groups share an F.")
    return Probe(*(tallies[:, :-1] / tallies[:, -1:]).reshape(-1, 2, 2).max(2).mean(0).tolist())


def _propensity(design: Design, features: Features, split: Fold) -> np.ndarray:
    """From the training rows alone. Counted on all rows, it would make held-out guesses worse than chance."""
    groups, strata, train = len(design.groups), len(design.strata), split.train
    if len(design.continuous):
        return features.propensity(design.membership(), split)
    cell = design.group[train] * strata + design.stratum[train]
    total = np.bincount(cell, design.weight[train], groups * strata).reshape(groups, strata)
    return divide(total, total.sum(0))[:, design.stratum]


def _guesses(
    z: np.ndarray, features: Features, member: np.ndarray, weight: np.ndarray, split: Fold
) -> tuple[np.ndarray, np.ndarray]:
    """The held-out guesses of boosted trees on z and F, and of a linear model on z."""
    from sklearn.decomposition import PCA
    from sklearn.linear_model import RidgeClassifier
    from sklearn.preprocessing import StandardScaler

    train, test, seed = split
    if z.shape[1]:
        z = StandardScaler().fit(z[train]).transform(z)
    narrow = z
    if z.shape[1] > PROBE_TREE_WIDTH:
        narrow = PCA(min(PROBE_TREE_WIDTH, len(train)), random_state=seed).fit(z[train]).transform(z)
    trees = features.beside(narrow, weight).trees(member, split) > 0.5
    if not z.shape[1] or member[train].all() or not member[train].any():
        return trees, trees
    return trees, RidgeClassifier().fit(z[train].astype(np.float64), member[train], weight[train]).predict(z[test])
