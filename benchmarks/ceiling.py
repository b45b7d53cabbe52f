"""The best rule that does not read S: LinearPost (Xian and Zhao 2024), here with strata.

It accepts where 2 P(y | x) − 1 exceeds Σ λ(g, F) P(g | x) / P(g | F). λ solves the dual problem, in which each
stratum's λ sums to 0 and has a size of at most `price`. Frank-Wolfe finds it.
"""

from collections.abc import Callable

import numpy as np

from .data import Part

STEPS = 150
Rule = Callable[[np.ndarray, np.ndarray], np.ndarray]


def rule(chances: np.ndarray, rows: Part, price: float) -> Rule:
    """`chances` has the columns P(not y), P(y) and each group's. The rule takes such chances, and F."""
    f, s = rows.f.numpy(), rows.s.numpy()
    shape = max(f.max() + 1, 1_000), chances.shape[1] - 2
    counts = np.bincount(f * shape[1] + s, minlength=np.prod(shape)).reshape(shape)
    mix, dual = (counts + 1) / (counts + 1).sum(1, keepdims=True), np.zeros(shape)

    def decide(chances: np.ndarray, f: np.ndarray) -> np.ndarray:
        return 2 * chances[:, 1] - 1 > ((dual / mix)[f] * chances[:, 2:]).sum(1)

    for step in range(STEPS):
        made = np.bincount(f * shape[1] + s, decide(chances, f), np.prod(shape)).reshape(shape)
        rates = (made + made.sum(1, keepdims=True) / counts.sum(1, keepdims=True).clip(1)) / (counts + 1)
        corner = np.eye(shape[1])[rates.argmax(1)] - np.eye(shape[1])[rates.argmin(1)]
        dual += (price * corner - dual) * 2 / (step + 2)
    return decide
