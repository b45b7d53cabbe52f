"""Smooth functions of a continuous or mixed F, which can be fitted a batch at a time.

A function is a row of coefficients: a part that all strata share, then a coarser one for each stratum of a mixed F.
Products of matrices go through torch, as NumPy's would start a second pool of threads beside the model's.
"""

import math

import numpy as np
import torch

from ..storage.stateful import Stateful
from . import constants as c
from .samples import PointSample


class Basis(Stateful):
    """A constant, random Fourier features of the continuous columns, and the columns themselves."""

    saved = ("frequencies", "phases", "covariance", "inverse", "local_inverse", "seen")

    def __init__(self, columns: int, mixed: bool, seed: int) -> None:
        self.waves, self.local = c.WAVES * (1 if columns <= 2 else 2), c.LOCAL_WAVES
        self.size, self.mixed, self.strata = 1 + self.waves + columns, mixed, 0
        generator = np.random.default_rng(seed % 2**64)
        # In an order in which the first few, which also serve each stratum, span all the frequencies.
        scales = np.geomspace(c.SLOWEST_WAVE, c.FASTEST_WAVE, self.waves).reshape(self.local, -1).T.ravel()
        self.frequencies = _single(generator.normal(size=(self.waves, columns)) * scales[:, None] / math.sqrt(columns))
        self.phases = _single(generator.uniform(0, 2 * math.pi, (self.waves, 1)))
        self.covariance, self.seen = np.zeros((self.size, self.size), np.float32), 0.0
        self.inverse, self.local_inverse = _single(np.eye(self.size)), _single(np.eye(self.local))

    def resize(self, strata: int) -> int:
        self.strata = strata * self.mixed
        return self.size + self.strata * self.local

    def features(self, sample: PointSample) -> np.ndarray:
        """(features, n), each of order 1."""
        if sample.features is None:
            sample.features = torch.empty(self.size, len(sample.stratum), dtype=torch.float32, device="cpu").numpy()
            waves, columns = sample.features[1 : 1 + self.waves], sample.features[1 + self.waves :]
            sample.features[0] = 1
            np.arcsinh(sample.scores, out=columns)  # spends the waves where the rows are
            angles = torch.addmm(*map(torch.from_numpy, (self.phases, self.frequencies, columns)))
            np.cos(angles.numpy(), out=waves)  # on an AMD EPYC, torch's cosine takes three times as long
        return sample.features

    def evaluate(self, functions: np.ndarray, sample: PointSample) -> np.ndarray:
        """From (functions, coefficients) to (functions, n)."""
        features = self.features(sample)
        values = _product(functions[:, : self.size], features)
        if self.mixed:
            local = functions[:, self.size :].reshape(len(functions), self.strata, self.local)
            values += np.einsum("fnl,ln->fn", local.take(sample.stratum, axis=1), features[: self.local])
        return values

    def correlate(self, values: np.ndarray, sample: PointSample) -> np.ndarray:
        """Σ over the rows of float32 values (functions, n) times each feature: (functions, coefficients)."""
        features = self.features(sample)
        shared = _product(values, features.T)
        if not self.mixed:
            return shared
        each = torch.from_numpy(values).T[:, :, None] * torch.from_numpy(features[: self.local]).T[:, None]
        local = each.new_zeros(self.strata, len(values), self.local).index_add_(
            0, torch.from_numpy(sample.stratum), each
        )
        return np.concatenate([shared, local.numpy().swapaxes(0, 1).reshape(len(values), -1)], axis=1)

    def solve(self, correlations: np.ndarray, mass: np.ndarray | None, count: float) -> np.ndarray:
        """The functions closest to the values that were correlated. `mass` is each stratum's share of the rows."""
        shared = _product(correlations[:, : self.size], self.inverse)
        if mass is None:
            return shared
        local = _product(correlations[:, self.size :].reshape(-1, self.local), self.local_inverse)
        # Shrunk where rows are few, and halved because the shared part answers the same rows.
        local = local.reshape(len(shared), -1, self.local) * _single(0.5 / (mass + c.LOCAL_PRIOR / count))[:, None]
        return np.concatenate([shared, local.reshape(len(shared), -1)], axis=1)

    def regress(
        self, values: np.ndarray, emphasis: np.ndarray, expected: np.ndarray, sample: PointSample
    ) -> np.ndarray:
        """The functions closest to values (functions, n) of all the rows at once, by a few exact steps of `solve`.

        `emphasis` weights each row, and may be signed. `expected` is what it is on average.
        """
        mass = np.bincount(sample.stratum, sample.weight, self.strata) / sample.total_weight if self.mixed else None
        emphasis, expected = _single(emphasis * sample.share()), _single(expected * sample.share())
        functions, residual = np.zeros((len(values), self.resize(self.strata)), np.float32), _single(values).copy()
        for _ in range(c.SWEEPS):
            direction = self.solve(self.correlate(weighted := residual * emphasis, sample), mass, sample.count)
            change = self.evaluate(direction, sample)
            step = ((weighted * change).sum(1) / ((change * change * expected).sum(1) + 1e-30))[:, None]
            functions += step * direction
            residual -= step * change
        return functions

    def second_moments(self, sample: PointSample) -> np.ndarray:
        features = self.features(sample)
        return _product(_single(features * sample.share()), features.T)

    def whiten(self, second_moments: np.ndarray, count: float) -> None:
        self.seen += count
        rate = min(1.0, count / min(self.seen, c.BASIS_ROWS))
        self.covariance = self.covariance + rate * (second_moments - self.covariance)
        ridged = torch.from_numpy(self.covariance + _single(np.eye(self.size) * self.size * (c.RIDGE + 1 / self.seen)))
        self.inverse = _single(torch.linalg.inv(ridged).numpy())
        if self.mixed:
            self.local_inverse = _single(torch.linalg.inv(ridged[: self.local, : self.local]).numpy())

    def freedom(self) -> float:
        """How many numbers a fitted function really has."""
        local = (self.covariance[: self.local, : self.local] * self.local_inverse).sum() / 2
        return float((self.covariance * self.inverse).sum() + self.strata * local)


def _single(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array, np.float32)


def _product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return torch.from_numpy(left).mm(torch.from_numpy(right)).numpy()
