"""From each row's probabilities b of being in each group to a stand-in for S (regression calibration).

Weighting by b blurs the groups together, and so hides most of a gap. Regressing the outcome on b does not:

    S − π  is replaced by  Cov(S | F) Cov(b | F)⁻¹ (b − π).

If b is calibrated, and says nothing of the outcome that S and F do not, both have the same covariance with it.
"""

from itertools import combinations_with_replacement

import numpy as np

from ..storage.stateful import Stateful, padded

LEAST_EXPLAINED = 0.05  # The floor on the share of S's variance that b explains. It bounds the noise that b adds.
PRIOR_ROWS = 100  # The rows at which a stratum's own covariance counts as much as the average one.
GROWTH = 1.1  # The growth in the rows seen, after which the matrices are worked out anew.


class RegressionCalibration(Stateful):
    """One matrix for each stratum. Along a continuous column it is the average one, which closes the same gap."""

    saved = ("sums", "seen", "solved", "boost", "clarity", "blur")

    def __init__(self) -> None:
        self.sums = np.zeros((0, 2, 0, 0))  # (strata, 2, groups, groups): Cov(S | F) and Cov(b | F), times the rows
        self.seen = self.solved = 0.0
        self.boost = np.zeros((0, 0, 0))  # (groups, groups, strata): the matrix, less the identity
        self.clarity = 1.0  # the least share that b explains of any contrast between groups
        self.blur = np.zeros(0)  # the variance of each group's stand-in, over that of S

    def resize(self, groups: int, strata: int) -> None:
        self.sums, self.boost = padded(self.sums, strata, 2, groups, groups), padded(self.boost, groups, groups, strata)
        self.blur = np.maximum(padded(self.blur, groups), 1)

    def apply(self, residual: np.ndarray, stratum: np.ndarray) -> np.ndarray:
        """From b − π to what stands in for S − π, as (groups, n)."""
        return residual + np.array([(part.take(stratum, axis=1) * residual).sum(0) for part in self.boost])

    def measure(
        self, stratum: np.ndarray, share: np.ndarray, chances: np.ndarray, weight: np.ndarray | None
    ) -> np.ndarray:
        """Sums over the rows. `share` is their π, which is all 0 in a stratum that has not been counted yet."""
        weight, residual = share.sum(0) * (1 if weight is None else weight), chances - share
        sums = np.zeros_like(self.sums)
        for g, h in combinations_with_replacement(range(len(share)), 2):
            for kind, values in enumerate([share[g] * ((g == h) - share[h]), residual[g] * residual[h]]):
                sums[:, kind, g, h] = sums[:, kind, h, g] = np.bincount(stratum, values * weight, len(sums))
        return sums

    def learn(self, sums: np.ndarray, count: float) -> None:
        """The first rows fade, as their π was rough and its error would pass for information."""
        self.sums = self.sums * (self.seen / (self.seen + count)) + sums
        self.seen += count
        if self.seen < GROWTH * self.solved or not self.sums.any():
            return
        self.solved, pooled = self.seen, self.sums.sum(0, keepdims=True) / (self.seen / 2)
        matrix, shares = _solved(np.concatenate([pooled, self.sums + PRIOR_ROWS * pooled]))
        self.boost = np.ascontiguousarray((matrix[1:] - np.eye(len(self.blur))).transpose(1, 2, 0))
        self.clarity = float(shares[0].min())
        self.blur = np.maximum(np.diag(matrix[0] @ pooled[0, 1] @ matrix[0].T) / (np.diag(pooled[0, 0]) + 1e-12), 1)


def _solved(pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cov(S) Cov(b)⁻¹ for each pair, and the shares of S's variance that b explains, which are kept off 0."""
    scale = np.trace(pairs[:, 0], axis1=1, axis2=2)[:, None, None, None] + 1e-12
    # Both are 0 along (1, …, 1), and for a group that is absent. What is added there cancels.
    of_s, of_b = (pairs / scale + 1 + 1e-6 * np.eye(pairs.shape[-1])).swapaxes(0, 1)
    root = np.linalg.cholesky(of_s)
    inverse = np.linalg.inv(root)
    shares, axes = np.linalg.eigh(inverse @ of_b @ inverse.swapaxes(1, 2))
    return root @ (axes / np.clip(shares, LEAST_EXPLAINED, 1)[:, None]) @ axes.swapaxes(1, 2) @ inverse, shares
