"""Which library a model is of. Neither is imported until one of its objects is met."""

from importlib import import_module
from typing import Any

from .trees import ELSEWHERE, Trees

_CLASSES = {"lightgbm": "LightGBM", "xgboost": "XGBoost"}
_WRAPPED = {  # scikit-learn's wrappers, by an attribute of each
    "steps": "Put the fair estimator at its end, as in make_pipeline(steps, FairClassifier(booster)). To repair a "
    "fitted one, call cfreg.boosting.repair(pipeline[-1], pipeline[:-1].transform(x), ...).",
    "ensemble": "Calibration moves the decisions, so it must come before the correction. Call "
    "cfreg.repair(calibrated.predict_proba(x), x, from_logits=False, ...).",
    "refit": "Search over the fair estimator, or repair the search's best_estimator_.",
}


def library(model: Any) -> str:
    packages, name = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}, type(model).__name__
    if "XGBRF" in name:
        raise TypeError(f"A {name} averages its trees, so no more can be added to it. {ELSEWHERE}")
    for package in _CLASSES.keys() & packages:
        return package
    remedy = next((way for attribute, way in _WRAPPED.items() if hasattr(model, attribute)), ELSEWHERE)
    raise TypeError(f"To take fair trees, a model must be LightGBM's or XGBoost's, but is a {name}. {remedy}")


def kind(name: str) -> type[Trees]:
    return getattr(import_module(f".{name}", __package__), _CLASSES[name])


def trees_of(model: Any, settings: dict[str, Any] | None = None) -> Trees:
    """From a booster, or a fitted estimator."""
    return kind(library(model)).of_model(model, settings or {})
