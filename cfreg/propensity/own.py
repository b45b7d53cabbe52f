"""P(S | F) from the user's own estimator, with scikit-learn's `fit` and `predict_proba`."""

import numpy as np

from ..inputs import Batch, Schema
from ..options import Options
from .base import Propensity


class Own(Propensity):
    """The estimator is fitted in place, to `design_matrix` and the groups numbered from 0. It is not saved."""

    def __init__(self, schema: Schema, options: Options) -> None:
        super().__init__(schema, options)
        self.estimator = options.propensity
        self._by_stratum: np.ndarray | None = None

    def _fit(self, batch: Batch) -> None:
        weight = {} if batch.weight is None else {"sample_weight": batch.weight / batch.weight.mean()}
        self.estimator.fit(self.design_matrix(batch), batch.group, **weight)

    def _predict(self, batch: Batch) -> np.ndarray:
        expected = (len(batch), self.schema.groups.size)
        if not len(batch):
            return np.zeros(expected[::-1])
        probability = np.asarray(self.estimator.predict_proba(self.design_matrix(batch)), np.float64)
        if probability.shape != expected or not ((probability >= 0) & (probability <= 1)).all():
            raise ValueError(
                f"propensity.predict_proba must give probabilities of shape {expected}, one column per group, "
                f"but gave shape {probability.shape} with values from {probability.min()} to {probability.max()}."
            )
        return np.ascontiguousarray(probability.T)

    def by_stratum(self) -> np.ndarray:
        if self._by_stratum is None:
            self._by_stratum = super().by_stratum()
        return self._by_stratum
