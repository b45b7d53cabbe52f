"""Conditionally fair gradient-boosted trees, with LightGBM and XGBoost as they are released.

The user's fit is left alone. `stage` grows fair trees on top of it, as one kind of correction for the driver in
`repairing`, and `correction` serves them. `run` is their repair. `estimators` is the scikit-learn interface, which
first makes the training rows' `margins` like new rows'. `objective` trains both stages in one instead, and `rounds` is
the loss of either. `trees` says what those need of a booster, and `libraries` picks `lightgbm` or `xgboost` to give it.
"""

from .estimators import FairClassifier, FairRegressor
from .objective import FairObjective
from .run import repair

__all__ = ["FairClassifier", "FairObjective", "FairRegressor", "repair"]

FairClassifier.__module__ = FairRegressor.__module__ = __name__  # as pickles name them
