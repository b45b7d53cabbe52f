"""Shrinkage of a difference that was measured on held-out rows, by the part of it that may be chance."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from . import constants as c


class Shrinkage(NamedTuple):
    """James and Stein's factors, 1 − noise / (signal + noise). Each field is (groups, outputs, 1)."""

    shared: np.ndarray  # the mean over F, which is far better known than its course along F
    in_shared: np.ndarray
    in_rest: np.ndarray


def sign_flips(estimate: Callable[[np.ndarray], np.ndarray], residual: np.ndarray) -> list[np.ndarray]:
    """What an estimate finds in pure noise: the rows' own residuals, (outputs, n), under random signs."""
    signs = np.random.default_rng(0).integers(2, size=(c.DRAWS, residual.shape[1]), dtype=np.int8) * 2 - 1
    return [estimate(residual * sign) for sign in signs]


def shrinkage(found: np.ndarray, draws: list[np.ndarray], weight: np.ndarray) -> Shrinkage:
    """`found` and each draw are (groups, outputs, places). `weight` is each group's at each place."""
    weight = (weight / np.maximum(weight.sum(1, keepdims=True), 1e-300))[:, None]

    def energies(values: np.ndarray) -> np.ndarray:
        shared = (values * weight).sum(2, keepdims=True)
        return np.array([np.square(shared), (np.square(values - shared) * weight).sum(2, keepdims=True)])

    noise = np.mean([energies(draw) for draw in draws], axis=0)
    factors = np.maximum(1 - noise / np.maximum(energies(found), 1e-30), 0)
    return Shrinkage((found * weight).sum(2, keepdims=True), *factors)
