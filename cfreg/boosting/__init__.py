"""Conditionally fair gradient-boosted trees, with LightGBM and XGBoost as they are released.

`rounds` steps the penalty on a booster's margins. `objective` adds the loss, `estimators` the scikit-learn
interface, and `libraries` holds all that differs between the two.
"""

from .estimators import FairClassifier, FairRegressor
from .objective import FairObjective

__all__ = ["FairClassifier", "FairObjective", "FairRegressor"]

FairClassifier.__module__ = FairRegressor.__module__ = __name__  # as pickles name them
