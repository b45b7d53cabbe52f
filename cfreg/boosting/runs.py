"""What a custom objective must know of the run that calls it."""

import inspect
import sys
from typing import Any

from ..repairing.links import Link

_UNBALANCE = ("is_unbalance", "unbalance", "unbalanced_sets")


def inspect_run(link: Link) -> int:
    """Refuse settings that would silently undo a custom objective. Returns the number of rounds, or 0 if unknown.

    An objective is told none of this, so it is read from the arguments of the library's public `train`. Should one of
    them be renamed, this raises.
    """
    libraries = [sys.modules[name] for name in ("lightgbm", "xgboost") if name in sys.modules]
    running = [inspect.unwrap(function).__code__ for library in libraries for function in (library.train, library.cv)]
    frame = inspect.currentframe()
    while frame and frame.f_code not in running:
        frame = frame.f_back
    if frame is None:  # the user calls `update` round by round
        return 0
    if frame.f_code.co_name == "cv":
        raise ValueError(
            "cv() trains on folds, whose rows are not those of f and s. Give FairClassifier or FairRegressor to "
            "scikit-learn's cross_validate."
        )
    found = frame.f_locals
    patience = found.get("early_stopping_rounds") or dict(found["params"]).get("early_stopping_round") or 0
    if int(patience) > 0 or any(_stops_early(callback) for callback in found["callbacks"] or ()):
        raise ValueError(
            "Early stopping keeps the round with the best loss, which is one from before the gap has closed. Use "
            "FairClassifier or FairRegressor, or train as usual and call cfreg.boosting.repair."
        )
    settings = dict(found["params"])
    if isinstance(named := settings.get("objective"), str) and frame.f_globals["__name__"].startswith("xgboost"):
        from .xgboost import LINKS

        if named in ("reg:absoluteerror", "reg:quantileerror"):
            raise ValueError(
                f"XGBoost sets each leaf anew under objective={named!r}, which undoes FairObjective's gradients. Use "
                "FairRegressor, which takes that objective."
            )
        if named != "reg:squarederror" and LINKS.get(named) != link:
            raise ValueError(
                f"XGBoost keeps the link of objective={named!r}, but FairObjective trains with the {link} link, so the "
                "predictions would be wrong. Leave it out, or train as usual and call cfreg.boosting.repair."
            )
    scaled = settings.get("scale_pos_weight") not in (None, 1)
    if name := "scale_pos_weight" if scaled else _unbalanced(settings):
        raise ValueError(f"{name} has no effect on a custom objective. Use FairClassifier, which applies it.")
    return int(found["num_boost_round"])


def _stops_early(callback: Any) -> bool:
    kinds = [sys.modules["xgboost"].callback.EarlyStopping] if "xgboost" in sys.modules else []
    kinds += [type(sys.modules["lightgbm"].early_stopping(1))] if "lightgbm" in sys.modules else []
    return isinstance(callback, tuple(kinds))


def _unbalanced(settings: dict[str, Any]) -> str | None:
    """The name under which LightGBM's `is_unbalance` is switched on, if it is. The library takes it as text too."""
    return next((name for name in _UNBALANCE if str(settings.get(name)).lower() in ("true", "+")), None)
