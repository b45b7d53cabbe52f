"""Estimates of the propensity P(S | F). To add one, subclass `Propensity` and list it in `MODELS`."""

from typing import Any

from ..inputs import Options, Schema
from .base import Propensity
from .counts import Counts
from .learnt import MLP, Logistic
from .own import Own

MODELS: dict[str, type[Propensity]] = {"counts": Counts, "logistic": Logistic, "mlp": MLP}


def check(choice: Any) -> None:
    if isinstance(choice, str):
        if choice != "auto" and choice not in MODELS:
            raise ValueError(f"propensity must be one of {['auto', *MODELS]} or an estimator, but is {choice!r}.")
    elif isinstance(choice, type) or not (hasattr(choice, "fit") and hasattr(choice, "predict_proba")):
        raise TypeError(f"propensity must be a name, or an instance with fit and predict_proba, but is {choice!r}.")


def build(schema: Schema, options: Options) -> Propensity:
    if not isinstance(options.propensity, str):
        model: type[Propensity] = Own
    elif options.propensity == "auto":
        model = MLP if schema.continuous else Counts
    else:
        model = MODELS[options.propensity]
    propensity = model(schema, options)
    propensity.resize(schema)
    return propensity
