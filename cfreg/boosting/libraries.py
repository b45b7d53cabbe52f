"""What LightGBM and XGBoost each do around a custom objective. Neither is imported until one of its objects is met."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import expit

_UNBALANCE = ("is_unbalance", "unbalance", "unbalanced_sets")
VALIDATE_EVERY = 5  # rounds. The prices move over some ten

Derivatives = Callable[..., tuple[np.ndarray, np.ndarray]]
Report = Callable[[np.ndarray], None]


def inspect_run(own_weights: bool) -> int:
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
            "Early stopping keeps the round with the best loss, which is one from before the gap has closed. Turn it "
            "off, and fix the number of rounds: that of a plain model's best round, and at least 100."
        )
    settings = {} if own_weights else dict(found["params"])
    scaled = settings.get("scale_pos_weight") not in (None, 1)
    if name := "scale_pos_weight" if scaled else unbalanced(settings):
        raise ValueError(f"{name} has no effect on a custom objective. Use FairClassifier, which applies it.")
    return int(found["num_boost_round"])


def _stops_early(callback: Any) -> bool:
    kinds = [sys.modules["xgboost"].callback.EarlyStopping] if "xgboost" in sys.modules else []
    kinds += [type(sys.modules["lightgbm"].early_stopping(1))] if "lightgbm" in sys.modules else []
    return isinstance(callback, tuple(kinds))


def unbalanced(settings: dict[str, Any]) -> str | None:
    """The name under which LightGBM's `is_unbalance` is switched on, if it is. The library takes it as text too."""
    return next((name for name in _UNBALANCE if str(settings.get(name)).lower() in ("true", "+")), None)


class Library:
    """Fits a copy of the user's estimator, and reads its margins."""

    plain: tuple[Any, ...]  # the objectives that ours can stand in for

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    @staticmethod
    def of(estimator: Any) -> "Library":
        packages = {kind.__module__.partition(".")[0] for kind in type(estimator).__mro__}
        name = type(estimator).__name__
        if not packages & {"lightgbm", "xgboost"} or any(word in name for word in ("Dask", "Spark", "Rank", "RF")):
            raise TypeError(
                "estimator must be LightGBM's or XGBoost's boosted classifier or regressor, on one machine, "
                f"but is a {name}."
            )
        return LightGBM(estimator) if "lightgbm" in packages else XGBoost(estimator)

    def fit(
        self, x: Any, y: np.ndarray, derivatives: Derivatives, start: float, held: Any, report: Report, **more: Any
    ) -> None:
        """Boost from the margin `start`. Now and then, `report` gets the margins of any rows in `held`."""
        raise NotImplementedError

    def margin(self, x: Any, **options: Any) -> np.ndarray:
        raise NotImplementedError

    def booster(self) -> Any:
        raise NotImplementedError


class LightGBM(Library):
    plain = (None, "binary", "regression", "regression_l2", "l2", "mse", "mean_squared_error")

    def fit(
        self, x: Any, y: np.ndarray, derivatives: Derivatives, start: float, held: Any, report: Report, **more: Any
    ) -> None:
        settings = self.estimator.get_params()
        if settings.get("linear_tree") or more.get("init_score") is not None or more.get("init_model") is not None:
            start = 0.0
        if start:
            more["init_score"] = np.full(len(y), start)
            if (labels := [pair[1] for pair in more.get("eval_set") or ()]) and "eval_init_score" not in more:
                more["eval_init_score"] = [np.full(len(part), start) for part in labels]
        rescales = "dart" in (settings.get("boosting"), settings["boosting_type"])  # its old trees, every round
        done, margin = 0, np.array(start)

        def validate(state: Any) -> None:
            nonlocal done, margin
            if (state.iteration + 1) % VALIDATE_EVERY == 0:
                added = state.model.predict(held, start_iteration=done, raw_score=True)
                if not rescales:
                    done, margin, added = state.model.current_iteration(), margin + added, np.zeros(())
                report(margin + added)

        more["callbacks"] = [*(more.get("callbacks") or ()), *([] if held is None else [validate])]
        self.estimator.set_params(objective=derivatives).fit(x, y, **more)
        self.estimator.set_params(objective=None)
        if start:  # LightGBM keeps its own starting score in the first tree's leaves too
            booster = self.booster()
            for leaf in range(booster.dump_model(num_iteration=1)["tree_info"][0]["num_leaves"]):
                booster.set_leaf_output(0, leaf, booster.get_leaf_output(0, leaf) + start)

    def margin(self, x: Any, **options: Any) -> np.ndarray:
        return self.estimator.predict(x, raw_score=True, **options)

    def booster(self) -> Any:
        return self.estimator.booster_


class XGBoost(Library):
    plain = (None, "binary:logistic", "reg:squarederror")

    def fit(
        self, x: Any, y: np.ndarray, derivatives: Derivatives, start: float, held: Any, report: Report, **more: Any
    ) -> None:
        import xgboost

        estimator, objective, callbacks = self.estimator, self.estimator.objective, self.estimator.callbacks
        if estimator.base_score is None and more.get("xgb_model") is None:  # a classifier's is a probability
            estimator.base_score = float(expit(start)) if isinstance(estimator, xgboost.XGBClassifier) else start
        if held is not None:
            kinds = {name: getattr(estimator, name) for name in ("missing", "enable_categorical", "feature_types")}
            matrix = xgboost.DMatrix(held, **kinds)  # the booster remembers its margins from one call to the next

            class Validate(xgboost.callback.TrainingCallback):
                def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
                    if (epoch + 1) % VALIDATE_EVERY == 0:
                        report(model.predict(matrix, output_margin=True))
                    return False

            estimator.callbacks = [*(callbacks or ()), Validate()]
        estimator.objective = derivatives
        estimator.fit(x, y, **more)
        estimator.objective, estimator.callbacks = objective, callbacks

    def margin(self, x: Any, **options: Any) -> np.ndarray:
        return self.estimator.predict(x, output_margin=True, **options)

    def booster(self) -> Any:
        return self.estimator.get_booster()
