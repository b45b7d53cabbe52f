"""scikit-learn estimators around LightGBM's and XGBoost's own."""

from copy import deepcopy
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone, is_classifier
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from ..constraint.options import share
from ..data import Cohort, Column, ColumnChoice, Declared, read, read_each, stand_in
from ..data.spelling import respelt
from ..repairing.attempt import aimed
from ..repairing.certificate import Terms
from ..repairing.links import Link, response
from ..repairing.result import Repair
from ..repairing.scores import FrozenScores
from .fitting import Fitted, Part
from .folds import as_if_new, forgotten, split
from .inputs import BoosterRows, aligned, offsets, picked, table
from .libraries import ELSEWHERE, Trees, by_output, by_row, library
from .rounds import checked_options

_OFFSET = {"lightgbm": "init_score", "xgboost": "base_margin"}
_RAW = {"lightgbm": "raw_score", "xgboost": "output_margin"}
_PARTIAL = ("start_iteration", "num_iteration", "iteration_range", "pred_early_stop")
_OWN = ("raw_score", "output_margin", "pred_leaf", "pred_contrib")  # these ask for the library's own kind of output


class _Fair(BaseEstimator):
    __metadata_request__fit: ClassVar = {"f": True, "s": True}  # there is no fitting without them
    # As an estimator that was pickled before there were offsets, and a record, has them.
    _link: Link | None = None
    _steepness, _offset, _missed = 1.0, False, False
    _record: Repair | Fitted | None = None

    def __init__(
        self,
        estimator: Any,
        *,
        target: str = "decision",
        weight: float = 1.0,
        max_gap: float | None = None,
        min_ratio: float | None = None,
        favourable: Any = None,
        threshold: float | None = None,
        positive_rate: float | None = None,
        propensity: Any = "auto",
        categorical: ColumnChoice = None,
        continuous: ColumnChoice = None,
        seed: int = 0,
    ) -> None:
        self.estimator, self.target, self.weight = estimator, target, weight
        self.max_gap, self.min_ratio, self.favourable = max_gap, min_ratio, favourable
        self.threshold, self.positive_rate, self.propensity = threshold, positive_rate, propensity
        self.categorical, self.continuous, self.seed = categorical, continuous, seed

    def _labels(self, labels: Column) -> np.ndarray:
        """Checks y. Returns each row's class, to be held out evenly, or zeros."""
        raise NotImplementedError

    def _for_library(self, y: Any) -> Any:
        return y

    def _favourable(self) -> Any:
        return 1 if self.favourable is None else self.favourable

    def fit(
        self, X: Any, y: Any, *, f: Any, s: Any, sample_weight: Any = None, validation: Any = None, **fit_params: Any
    ) -> Any:
        """The estimator's own `fit`, which gets `fit_params`, and then the fair trees.

        `validation` is `(X, f, s)` of rows that are not trained on, and then their offset if there is one. A budget is
        held on those. Without them, it is held on a quarter of the rows, which are kept out of training.
        """
        name, declared = self._library(), Declared(self.categorical, self.continuous)
        X = table(X)
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        cohort = read_each({"X": stand_in(X), "f": f, "s": s, "y": y}, sample_weight, probable=True)
        cohort.require_groups()
        columns = (cohort.everyone if cohort.everyone.keep is None else read({"y": y})).columns["y"]
        if len(columns) != 1:
            raise ValueError(f"y must be one value a row, but has {len(columns)} columns.")
        classes = (labels := self._labels(columns[0]))[cohort.everyone.positions]
        if sample_weight is not None and is_classifier(self) and len(np.unique(classes)) < 2:
            raise ValueError(
                "sample_weight leaves a single class to train on. For equal opportunity, give every row its weight, "
                "and leave s unknown (None or NaN) where y is not the good outcome."
            )
        cohort.everyone.columns.pop("X")
        cohort.everyone.columns.pop("y")
        offset = offsets(_OFFSET[name], fit_params.get(_OFFSET[name]), X)
        terms, apart = self._terms(), _validation(validation, offset is not None, _OFFSET[name])
        held = None
        if apart is None and terms.options.weight and (self.max_gap, self.min_ratio) != (None, None):
            cohort, held = split(cohort, classes, self.seed)

        def own_fit(rows: np.ndarray, **changed: Any) -> tuple[Any, BoosterRows]:
            return self._own_fit(X, columns[0].values, rows, offset, sample_weight, fit_params | changed)

        def refit(rows: np.ndarray) -> BoosterRows:  # what the user's callbacks have recorded must stay
            return own_fit(rows, **deepcopy({key: fit_params[key] for key in fit_params.keys() & {"callbacks"}}))[1]

        rows = cohort.everyone.positions
        estimator, inputs = own_fit(np.arange(cohort.everyone.given) if held is None else rows)
        if is_classifier(self) and terms.options.weight:
            inputs = as_if_new(inputs, rows, labels[rows], refit, self.seed)
            if held and inputs.memorised:
                inputs = forgotten(inputs, rows, held.everyone.positions, labels, sample_weight)
        trees = inputs.trees
        assert trees.link is not None
        part = Part(BoosterRows(trees, *apart[:2]), apart[2]) if apart else held and Part(inputs, held)
        if terms.options.target == "mean" and terms.min_ratio is not None:
            terms = terms._replace(options=aimed(terms, FrozenScores(None, inputs.margins().T, True, trees.link)))
        fitted = Fitted(Part(inputs, cohort), part, declared, terms.options)
        estimator._Booster = fitted.booster  # neither library has a public way that keeps its other attributes
        estimator.n_estimators = fitted.rounds  # ONNX's converter counts the classes by it
        self._estimator, self._link, self._steepness = estimator, trees.link, getattr(trees, "steepness", 1.0)
        self._offset, self._missed, self.stats_ = offset is not None, fitted.landing.missed, fitted.stats()
        self.threshold_ = float(expit(fitted.stage.cut) if self.positive_rate else terms.options.threshold)
        self._record = fitted if fitted.lander and terms.options.goal else None
        if self.booster_ is not fitted.booster:
            raise RuntimeError(f"This release of {name} keeps its booster elsewhere. Upgrade cfreg.")
        return self

    def _own_fit(
        self, X: Any, y: np.ndarray, rows: np.ndarray, offset: Any, sample_weight: Any, fit_params: dict[str, Any]
    ) -> tuple[Any, BoosterRows]:
        """The library's, on these rows."""
        estimator, params = clone(self.estimator), self._evaluated(fit_params)
        each = {"sample_weight": sample_weight, _OFFSET[(name := library(estimator))]: params.get(_OFFSET[name])}
        params |= {key: np.asarray(value, np.float64)[rows] for key, value in each.items() if value is not None}
        trees, margins = Trees.kind(estimator).fitted(estimator, picked(X, rows), self._for_library(y[rows]), params)
        inputs = BoosterRows(trees, X, offset, None if margins is None else (rows, margins))
        inputs.memorised = True
        if trees.link is None:  # a loss of the user's own
            trees.link = "identity" if not is_classifier(self) else "softmax" if trees.outputs > 1 else "logistic"
        elif is_classifier(self) and trees.link not in ("logistic", "softmax"):
            raise ValueError(f"The classifier's objective gives no probabilities. {ELSEWHERE}")
        return estimator, inputs

    def _library(self) -> str:
        name, kind = library(self.estimator), type(self.estimator).__name__
        if any(word in kind for word in ("Dask", "Spark", "Rank")):
            raise TypeError(f"Train a {kind} as usual, and give it to cfreg.boosting.repair with a sample of the rows.")
        if is_classifier(self.estimator) != is_classifier(self):
            raise TypeError(f"{type(self).__name__} cannot wrap a {kind}. Use the other one.")
        return name

    def _terms(self) -> Terms:
        of_means, classes = self.target == "mean", len(getattr(self, "classes_", ()))
        options = checked_options(
            target=self.target, outputs=classes if classes > 2 else 1, weight=1 if self.weight is None else self.weight,
            max_gap=self.max_gap, min_ratio=None if of_means else self.min_ratio, favourable=self._favourable(),
            threshold=self.threshold, positive_rate=self.positive_rate, propensity=clone(self.propensity, safe=False),
            seed=self.seed,
        )  # fmt: skip
        ratio = self.min_ratio and share("min_ratio", self.min_ratio, "the lowest rate over the highest")
        return Terms(options, ratio, options.threshold, 0.95, False)

    def _evaluated(self, fit_params: dict[str, Any]) -> dict[str, Any]:
        """With the evaluation sets' labels coded like the training set's, and a fair model to start from unwrapped."""
        found = {name: value.booster_ if isinstance(value, _Fair) else value for name, value in fit_params.items()}
        if (sets := found.get("eval_set")) is not None:
            found["eval_set"] = [
                (x, self._for_library(y))
                for x, y in ([sets] if isinstance(sets, tuple) and not isinstance(sets[0], tuple | list) else sets)
            ]
        if (labels := found.get("eval_y")) is not None:
            found["eval_y"] = (
                tuple(map(self._for_library, labels)) if isinstance(labels, tuple) else self._for_library(labels)
            )
        return found

    def _outputs(self, X: Any, options: dict[str, Any]) -> tuple[Any, bool]:
        """The margins, as (outputs, n). Or the library's own output, if an option asks for one, and then True."""
        name, options, X = library(self.estimator_), dict(options), aligned(X, self.booster_)
        if len(X.shape) != 2 or X.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {X.shape[-1]} features, but {type(self).__name__} is expecting {self.n_features_in_} features "
                f"as input. Reshape your data to (rows, features), from {X.shape}."
            )
        if cut := [key for key in _PARTIAL if options.get(key)]:
            raise ValueError(f"{cut[0]} could leave out the fair trees, which come last. If you mean to, use booster_.")
        given = [value for key in ("offset", _OFFSET[name]) if (value := options.pop(key, None)) is not None]
        if self._offset and not given and not (options.get("pred_contrib") or options.get("pred_leaf")):
            raise ValueError(
                f"The model was fitted with an offset, and is fair only with it. Pass offset= or {_OFFSET[name]}=."
            )
        offset, raw = offsets("offset", given[0], X) if given else None, options.pop(_RAW[name], False)
        if any(options.get(key) for key in _OWN):
            return self.estimator_.predict(X, **options), True
        if name == "xgboost" and offset is not None:
            options["base_margin"], offset = by_row(offset), None
        margins = by_output(self.estimator_.predict(X, **options, **{_RAW[name]: True})) + (
            0 if offset is None else offset
        )
        return (by_row(margins), True) if raw else (margins * self._steepness, False)

    def _judged(self, score: float) -> float:
        """Below that of any model that meets its budget, so that no search is rewarded for missing one."""
        return min(score, 0) - 1 if self._missed else score

    @property
    def estimator_(self) -> Any:
        """The library's own, fitted, with both stages."""
        check_is_fitted(self, "stats_")
        return self._estimator

    @property
    def booster_(self) -> Any:
        """The library's own, which needs neither cfreg nor S."""
        estimator = self.estimator_
        return estimator.booster_ if library(estimator) == "lightgbm" else estimator.get_booster()

    @property
    def repair_(self) -> Repair | None:
        """The record of a budget, from the held-out rows. Its audits are made when it is first asked for."""
        check_is_fitted(self, "stats_")
        if isinstance(self._record, Fitted):
            self._record = self._record.record(self.min_ratio, self.threshold_)
        return self._record

    def __getstate__(self) -> dict[str, Any]:
        return dict(super().__getstate__()) | ({} if self._record is None else {"_record": self.repair_})

    @property
    def feature_importances_(self) -> np.ndarray:
        return self.estimator_.feature_importances_

    @property
    def n_features_in_(self) -> int:
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        return self.estimator_.feature_names_in_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


class FairClassifier(ClassifierMixin, _Fair):
    """An `LGBMClassifier` or `XGBClassifier`, fitted as usual, with fair trees on top.

        model = FairClassifier(XGBClassifier(n_estimators=200), max_gap=0.05).fit(x, y, f=f, s=s)

    The options are the regularizer's. `favourable` is one of y's labels. `threshold` and `positive_rate` are about
    `classes_[1]`, the one that sorts last.
    """

    def _labels(self, labels: Column) -> np.ndarray:
        if self.target == "mean":
            raise ValueError('target="mean" is for FairRegressor. A classifier takes "decision" or "score".')
        check_classification_targets(labels.values)
        self.classes_, codes = np.unique(labels.values, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"y holds one class, {self.classes_.tolist()}, but a classifier needs two or more.")
        return codes

    def _for_library(self, y: Any) -> np.ndarray:
        """LightGBM's class weights go by the user's labels, and XGBoost takes only their numbers."""
        labels = read({"y": y}).columns["y"][0].labels(self.classes_)
        if (unknown := ~np.isin(labels, self.classes_)).any():
            raise ValueError(f"An evaluation set has the label {labels[unknown][0].item()!r}, which y does not.")
        codes = self.classes_.searchsorted(labels)
        return self.classes_[codes] if library(self.estimator) == "lightgbm" else codes

    def _favourable(self) -> int:
        classes, named = self.classes_.tolist(), self.favourable
        unclear = self.min_ratio is not None and (self.classes_.dtype.kind == "U" or len(classes) > 2)
        named = respelt(np.array([named]), self.classes_).item() if isinstance(named, str) else named
        if named not in (classes if unclear else [*classes, None]):
            raise ValueError(f"favourable must be one of y's labels, {classes}, but is {self.favourable!r}.")
        return 1 if named is None else classes.index(named)

    def decision_function(self, X: Any, **options: Any) -> np.ndarray:
        """The logit of `classes_[1]`, or of each of three or more classes."""
        found, own = self._outputs(X, options)
        return found if own else by_row(found)

    def predict_proba(self, X: Any, **options: Any) -> np.ndarray:
        found, own = self._outputs(X, options)
        if own:
            return found
        chances = response(self._link or "logistic", found)
        return (chances if len(chances) > 1 else np.concatenate([1 - chances, chances])).T

    def predict(self, X: Any, **options: Any) -> np.ndarray:
        """The decisions that were made fair: those at `threshold_`, or the likeliest of three or more classes."""
        found, own = self._outputs(X, options)
        if own:
            return found
        return self.classes_[found.argmax(0) if len(found) > 1 else (expit(found[0]) > self.threshold_).astype(np.intp)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        return self._judged(super().score(X, read({"y": y}).columns["y"][0].labels(self.classes_), sample_weight))


class FairRegressor(RegressorMixin, _Fair):
    """An `LGBMRegressor` or `XGBRegressor`, fitted as usual, with fair trees on top, for "mean" or "score"."""

    def __init__(
        self,
        estimator: Any,
        *,
        target: str = "mean",
        weight: float = 1.0,
        max_gap: float | None = None,
        min_ratio: float | None = None,
        favourable: Any = None,
        threshold: float | None = None,
        positive_rate: float | None = None,
        propensity: Any = "auto",
        categorical: ColumnChoice = None,
        continuous: ColumnChoice = None,
        seed: int = 0,
    ) -> None:
        super().__init__(
            estimator, target=target, weight=weight, max_gap=max_gap, min_ratio=min_ratio, favourable=favourable,
            threshold=threshold, positive_rate=positive_rate, propensity=propensity, categorical=categorical,
            continuous=continuous, seed=seed,
        )  # fmt: skip

    def _labels(self, labels: Column) -> np.ndarray:
        if self.target == "decision":
            raise ValueError('target="decision" is for FairClassifier. A regressor takes "mean" or "score".')
        if labels.values.dtype.kind == "U":
            raise ValueError(f"y must be numbers for a regression, but holds text such as {labels.values[0].item()!r}.")
        return np.zeros(len(labels.values))

    def predict(self, X: Any, **options: Any) -> np.ndarray:
        found, own = self._outputs(X, options)
        return found if own else response(self._link or "identity", found)[0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        return self._judged(super().score(X, y, sample_weight))


def _validation(validation: Any, offset: bool, name: str) -> tuple[Any, np.ndarray | None, Cohort] | None:
    if validation is None:
        return None
    if not isinstance(validation, tuple | list) or len(validation) not in (3, 4):
        raise TypeError("validation must be (X, f, s) of held-out rows. It needs no labels.")
    x, (f, s, *more) = table(validation[0]), validation[1:]
    if offset != bool(more and more[0] is not None):
        raise ValueError(
            f"An offset is part of what is made fair, so with {name}= validation must be (X, f, s, offset), and "
            "without it (X, f, s)."
        )
    cohort = read_each({"validation's X": stand_in(x), "f": f, "s": s}, probable=True)
    return x, offsets("validation's offset", more[0], x) if offset else None, cohort
