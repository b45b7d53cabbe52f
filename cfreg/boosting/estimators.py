"""scikit-learn estimators around LightGBM's and XGBoost's own."""

from typing import Any, ClassVar

import numpy as np
from scipy.special import expit, logit
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone, is_classifier
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import check_is_fitted

from ..data import Column, ColumnChoice, Declared, read, read_each, stand_in
from ..data.spelling import respelt
from .libraries import Library, inspect_run, unbalanced
from .rounds import Rounds, checked_options


class _Fair(BaseEstimator):
    __metadata_request__fit: ClassVar = {"f": True, "s": True}  # there is no fitting without them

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

    def _encoded(self, labels: Column, estimator: Any) -> tuple[np.ndarray, np.ndarray | None, int]:
        """The labels as numbers, the weights that the estimator's settings give them, and the favourable class."""
        raise NotImplementedError

    def fit(
        self, X: Any, y: Any, *, f: Any, s: Any, sample_weight: Any = None, validation: Any = None, **fit_params: Any
    ) -> Any:
        """`validation` is `(X, f, s)` of rows that are not trained on: the gap that is closed is then theirs."""
        library = Library.of(clone(self.estimator))
        if is_classifier(self.estimator) != is_classifier(self):
            raise TypeError(f"{type(self).__name__} cannot wrap a {type(self.estimator).__name__}. Use the other one.")
        if library.estimator.objective not in library.plain:
            raise ValueError(
                f"The estimator's objective is {library.estimator.objective!r}, but fair trees bring their own: a "
                "logistic or a squared loss. Leave it at its default."
            )
        cohort = read_each({"X": stand_in(X), "f": f, "s": s, "y": y}, sample_weight, probable=True)
        rows, weight = cohort.everyone, None
        if rows.weight is not None:
            weight = np.zeros(rows.given)
            weight[rows.positions] = rows.weight
        columns = (rows if rows.keep is None else read({"y": y})).columns["y"]  # the booster needs every row's
        if len(columns) != 1:
            raise ValueError(f"y must be one value a row, but has {len(columns)} columns.")
        labels, emphasis, favourable = self._encoded(columns[0], library.estimator)
        options = checked_options(
            target=self.target, weight=self.weight, max_gap=self.max_gap, min_ratio=self.min_ratio,
            favourable=favourable, threshold=self.threshold, positive_rate=self.positive_rate,
            propensity=clone(self.propensity, safe=False), seed=self.seed,
        )  # fmt: skip
        rounds = Rounds(options, Declared(self.categorical, self.continuous), cohort, labels, is_classifier(self))
        held, waiting = _held(validation), list[np.ndarray]()
        if validation is not None:
            rounds.hold_out(*validation[1:])
        # Class weights shape the loss. The gap is still that of the rows as they are.
        loss_weight = weight if emphasis is None else emphasis * (1 if weight is None else weight)

        def derivatives(y: np.ndarray, margin: np.ndarray, sample_weight: Any = None) -> tuple[np.ndarray, np.ndarray]:
            if not rounds.penalty.steps:
                rounds.left = inspect_run(own_weights=True)
            found = rounds.derivatives(margin, loss_weight)
            if waiting:
                rounds.validate(waiting.pop())
            return found

        mean = np.average(labels, weights=loss_weight)
        start = float(logit(mean) if is_classifier(self) else mean)
        library.fit(X, labels, derivatives, start, held, waiting.append, sample_weight=loss_weight, **fit_params)
        if waiting:
            rounds.validate(waiting.pop())
        self._estimator, self.stats_ = library.estimator, rounds.stats()
        self.threshold_ = float(rounds.penalty.threshold())
        return self

    @property
    def booster_(self) -> Any:
        """The library's own, which needs neither cfreg nor S. Its raw margin is the fair logit or prediction."""
        return self._fitted().booster()

    @property
    def feature_importances_(self) -> np.ndarray:
        return self._fitted().estimator.feature_importances_

    @property
    def n_features_in_(self) -> int:
        return self._fitted().estimator.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        return self._fitted().estimator.feature_names_in_

    def _fitted(self) -> Library:
        check_is_fitted(self, "stats_")
        return Library.of(self._estimator)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


class FairClassifier(ClassifierMixin, _Fair):
    """An `LGBMClassifier` or `XGBClassifier` of two classes, trained with `FairObjective`, whose options it takes.

        model = FairClassifier(XGBClassifier(n_estimators=200), max_gap=0.05).fit(x, y, f=f, s=s)

    `favourable` is one of y's labels. `threshold` and `positive_rate` are about `classes_[1]`, the one that sorts last.
    After `fit` it has `booster_`, `threshold_` and `stats_`, and holds nothing of the rows.
    """

    def _encoded(self, labels: Column, estimator: Any) -> tuple[np.ndarray, np.ndarray | None, int]:
        if self.target == "mean":
            raise ValueError('target="mean" is for FairRegressor. A classifier takes "decision" or "score".')
        self.classes_, codes = np.unique(labels.values, return_inverse=True)
        if len(classes := self.classes_.tolist()) != 2:
            raise ValueError(f"FairClassifier takes two classes, but y has {len(classes):,}: {classes[:5]}.")
        unclear = self.min_ratio is not None and labels.values.dtype.kind == "U"
        named = self.favourable
        named = respelt(np.array([named]), self.classes_).item() if isinstance(named, str) else named
        if named not in (classes if unclear else [*classes, None]):
            raise ValueError(f"favourable must be one of y's labels, {classes}, but is {self.favourable!r}.")
        favourable = 1 if named is None else classes.index(named)
        return codes, _class_weights(estimator, codes, classes), favourable

    def decision_function(self, X: Any, **options: Any) -> np.ndarray:
        """The logit of `classes_[1]`."""
        return self._fitted().margin(X, **options)

    def predict_proba(self, X: Any, **options: Any) -> np.ndarray:
        chance = expit(self.decision_function(X, **options).astype(np.float64))
        return np.column_stack([1 - chance, chance])

    def predict(self, X: Any, **options: Any) -> np.ndarray:
        """The decisions at `threshold_`, which are the ones that were made fair."""
        chosen = self.predict_proba(X, **options)[:, 1] > self.threshold_
        return self.classes_[chosen.astype(np.intp)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        return super().score(X, read({"y": y}).columns["y"][0].labels(self.classes_), sample_weight)


class FairRegressor(RegressorMixin, _Fair):
    """An `LGBMRegressor` or `XGBRegressor`, trained with `FairObjective`. The target is "mean" or "score"."""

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

    def _encoded(self, labels: Column, estimator: Any) -> tuple[np.ndarray, np.ndarray | None, int]:
        if self.target == "decision":
            raise ValueError('target="decision" is for FairClassifier. A regressor takes "mean" or "score".')
        if labels.values.dtype.kind == "U":
            raise ValueError(f"y must be numbers for a regression, but holds text such as {labels.values[0].item()!r}.")
        return labels.values.astype(np.float64), None, 1 if self.favourable is None else self.favourable

    def predict(self, X: Any, **options: Any) -> np.ndarray:
        return self._fitted().margin(X, **options)


def _held(validation: Any) -> Any:
    """Its X, once its parts have been seen to line up."""
    if validation is None:
        return None
    if not isinstance(validation, tuple | list) or len(validation) != 3:
        raise TypeError("validation must be (X, f, s) of held-out rows. It needs no labels.")
    x, f, s = validation
    read_each({"validation's X": stand_in(x), "f": f, "s": s}, probable=True)
    return x


def _class_weights(estimator: Any, codes: np.ndarray, classes: list[Any]) -> np.ndarray | None:
    """What the library's own objective would have applied. The estimator is left without `class_weight`."""
    settings, weights = estimator.get_params(), np.ones(2)
    if (chosen := settings.get("class_weight")) is not None:
        weights = compute_class_weight(chosen, classes=np.array(classes), y=np.array(classes)[codes])
        estimator.set_params(class_weight=None)
    if unbalanced(settings):
        counts = np.bincount(codes)
        weights = weights * counts.max() / counts
    weights = weights * [1, settings.get("scale_pos_weight") or 1]
    return None if (weights == 1).all() else weights[codes]
