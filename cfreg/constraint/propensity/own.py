"""P(S | F) from the user's own estimator, with scikit-learn's `fit` and `predict_proba`."""

import numpy as np

from ...data import Batch, Schema
from ..options import Options
from .base import Propensity


class OwnEstimator(Propensity):
    """The estimator is fitted in place, to the design matrix and the groups numbered from 0. It is not saved."""

    name = "own"

    def __init__(self, schema: Schema, options: Options) -> None:
        super().__init__(schema, options)
        self.estimator = options.propensity

    def _fit(self, batch: Batch) -> None:
        design, group, weight = (
            self.schema.design_matrix(self.scale(batch.continuous), batch.stratum),
            batch.group,
            batch.weight,
        )
        if batch.chances is not None:  # each row once in every group, weighted by its chance
            group, row = np.nonzero(batch.chances)
            design, weight = design[row], (batch.chances * batch.weights())[group, row]
        self.estimator.fit(design, group, **{} if weight is None else {"sample_weight": weight / weight.mean()})

    def _predict(self, scores: np.ndarray, stratum: np.ndarray) -> np.ndarray:
        expected = (len(stratum), self.schema.groups.size)
        if not len(stratum):
            return np.zeros(expected[::-1], np.float32)
        probability = np.asarray(self.estimator.predict_proba(self.schema.design_matrix(scores, stratum)), np.float32)
        if probability.shape != expected or not ((probability >= 0) & (probability <= 1)).all():
            raise ValueError(
                f"propensity.predict_proba must give probabilities of shape {expected}, one column per group, "
                f"but gave shape {probability.shape} with values from {probability.min()} to {probability.max()}."
            )
        return np.ascontiguousarray(probability.T)
