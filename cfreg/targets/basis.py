"""Functions of a continuous or mixed F that can be learnt a batch at a time, by preconditioned least squares."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..inputs import Batch
from ..propensity import Propensity
from ..ranks import Ranks
from ..state import Stateful

LOCAL = 16
LOW, HIGH = 0.5, 3.0  # frequencies, in radians per standard deviation
RIDGE = 1e-3
_WARM_ROWS, _REFRESH = 2_048, 32


class Coefficients(NamedTuple):
    """Several functions of F: a part that all strata share, and a coarser one for each (none without categories)."""

    shared: Tensor  # (functions, features)
    local: Tensor  # (strata, functions, LOCAL)


class Basis(Stateful):
    """A constant, the standardised columns, and random Fourier features of them, whitened as the batches come."""

    saved = ("frequencies", "phases", "covariance", "inverse", "local_inverse", "rows", "steps")

    def __init__(self, propensity: Propensity, ranks: Ranks, seed: int) -> None:
        self.propensity, self.ranks = propensity, ranks
        columns = len(propensity.schema.continuous)
        self.mixed = bool(propensity.schema.categorical)
        self.waves = 64 if columns <= 2 else 128
        self.size = 1 + self.waves + columns
        generator = np.random.default_rng(seed % 2**64)
        scales = np.geomspace(LOW, HIGH, self.waves).reshape(LOCAL, -1).T.ravel()  # so that the first few span them all
        frequencies = generator.normal(size=(self.waves, columns)) * scales[:, None]
        self.frequencies = _tensor(frequencies / math.sqrt(columns))
        self.phases = _tensor(generator.uniform(0, 2 * math.pi, (self.waves, 1)))
        self.covariance, self.inverse = _tensor(np.zeros((self.size, self.size))), _tensor(np.eye(self.size))
        self.local_inverse = _tensor(np.eye(LOCAL))
        self.rows, self.steps = 0.0, 0

    def features(self, batch: Batch) -> Tensor:
        """(features, n), each of order 1. The first LOCAL, the constant and some waves, also serve each stratum."""
        if "features" not in batch.cache:
            # asinh leaves the bulk alone and pulls in a long tail, such as that of incomes.
            x = torch.from_numpy(np.arcsinh(self.propensity.standardised(batch).T))
            array = np.empty((self.size, len(batch)), np.float32)
            features, waves = torch.from_numpy(array), array[1 : 1 + self.waves]
            torch.addmm(self.phases, self.frequencies, x, out=features[1 : 1 + self.waves])
            np.cos(waves, out=waves)
            array[0], array[1 + self.waves :] = 1, x.numpy()
            batch.cache["features"] = features
        return batch.cache["features"]

    def zeros(self, functions: int, strata: int) -> Coefficients:
        return Coefficients(
            _tensor(np.zeros((functions, self.size))), _tensor(np.zeros((strata * self.mixed, functions, LOCAL)))
        )

    def evaluate(self, coefficients: Coefficients, batch: Batch) -> np.ndarray:
        """(functions, n)"""
        features = self.features(batch)
        values = coefficients.shared @ features
        if self.mixed:
            local = coefficients.local.index_select(0, torch.from_numpy(batch.stratum))
            values += (local * features[:LOCAL].T[:, None]).sum(2).T
        return values.numpy()

    def regress(self, values: np.ndarray, batch: Batch) -> Coefficients:
        """The functions closest to `values`, (functions, n), which come already multiplied by each row's share."""
        features, targets = self.features(batch), _tensor(values)
        shared = self.ranks.sum_(targets @ features.T) @ self.inverse
        strata = self.propensity.schema.strata.size * self.mixed
        local = targets.new_zeros(strata, len(targets), LOCAL)
        if self.mixed:
            local.index_add_(0, torch.from_numpy(batch.stratum), targets.T[:, :, None] * features[:LOCAL].T[:, None])
            (share,) = self.ranks.sum(np.bincount(batch.stratum, batch.weights(), strata) / batch.total_weight)
            # Shrunk where rows are few, and halved because the shared part answers the same rows.
            local = (self.ranks.sum_(local) @ self.local_inverse) / _tensor(2 * (share + 32 / batch.total_rows))[
                :, None, None
            ]
        return Coefficients(shared, local)

    def observe(self, batch: Batch) -> None:
        """The covariance of F's features hardly moves once it is known, so most batches skip this."""
        self.steps += 1
        if self.rows >= _WARM_ROWS and self.steps % _REFRESH:
            return
        features = self.features(batch)
        covariance = self.ranks.sum_((features * _tensor(batch.weights() / batch.total_weight)) @ features.T)
        self.rows += batch.total_rows
        self.covariance = self.covariance.lerp(covariance, min(1.0, batch.total_rows / min(self.rows, 4 * _WARM_ROWS)))
        ridge = self.size * (RIDGE + 1 / self.rows) * torch.eye(self.size, dtype=torch.float32, device="cpu")
        self.inverse = torch.linalg.inv(self.covariance + ridge).contiguous()
        if self.mixed:
            self.local_inverse = torch.linalg.inv((self.covariance + ridge)[:LOCAL, :LOCAL]).contiguous()


def _tensor(array: np.ndarray) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(array, np.float32))
