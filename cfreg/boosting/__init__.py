"""Conditionally fair gradient-boosted trees, with LightGBM and XGBoost as they are released.

The user's fit is left alone. `stage` grows fair trees on top of it, and `fitting` finds how strong they must be, on
rows from `folds`. `correction` certifies that, and `estimators` is the scikit-learn interface.
`objective` trains both in one instead. `rounds` is the loss of either, and `libraries` what differs between the two.
"""

from .correction import repair
from .estimators import FairClassifier, FairRegressor
from .objective import FairObjective

__all__ = ["FairClassifier", "FairObjective", "FairRegressor", "repair"]

FairClassifier.__module__ = FairRegressor.__module__ = __name__  # as pickles name them
