"""scikit-learn estimators around LightGBM's and XGBoost's own."""

import warnings
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone, is_classifier
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from ..alerts import FairnessWarning, warn
from ..constraint import Options
from ..data import Column, ColumnChoice, Declared, Reading, read, stand_in
from ..data.containers import length
from ..data.copies import fingerprints, overlap
from ..data.quantity import replaced
from ..data.spelling import is_text, respelt
from ..repairing.adjustment import Part
from ..repairing.driver import Driver
from ..repairing.links import Link, response
from ..repairing.result import Repair
from ..repairing.terms import Terms
from .inputs import aligned, offsets, picked, table
from .libraries import kind, library
from .margins import FEWEST_ROWS, as_if_new
from .stage import BoosterRows, FairStage
from .trees import ELSEWHERE, as_margins, by_output, by_row

HELD = 0.25  # The share of the people that is held out, where a budget comes with no validation rows.
_OFFSET = {"lightgbm": "init_score", "xgboost": "base_margin"}
_RAW = {"lightgbm": "raw_score", "xgboost": "output_margin"}
_PARTIAL = ("start_iteration", "num_iteration", "iteration_range", "pred_early_stop")
_OWN = ("raw_score", "output_margin", "pred_leaf", "pred_contrib")  # these ask for the library's own kind of output


class _Fair(BaseEstimator):
    __metadata_request__fit: ClassVar = {"f": True, "s": True, "cluster": True}  # they mean nothing to other steps
    # As an estimator that was pickled before there were offsets, a record and a reference has them.
    _link: Link | None = None
    _steepness, _offset, _missed = 1.0, False, False
    _record: Repair | Driver | None = None
    reference: Any = None
    pairs = "all"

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
        reference: Any = None,
        pairs: str = "all",
        propensity: Any = "auto",
        categorical: ColumnChoice = None,
        continuous: ColumnChoice = None,
        seed: int = 0,
    ) -> None:
        self.estimator, self.target, self.weight = estimator, target, weight
        self.max_gap, self.min_ratio, self.favourable = max_gap, min_ratio, favourable
        self.threshold, self.positive_rate, self.propensity = threshold, positive_rate, propensity
        self.reference, self.pairs = reference, pairs
        self.categorical, self.continuous, self.seed = categorical, continuous, seed

    def _labels(self, labels: Column) -> np.ndarray:
        """Checks y. Returns each row's class, to be held out evenly, or zeros."""
        raise NotImplementedError

    def _for_library(self, y: Any) -> Any:
        return y

    def _favourable(self) -> Any:
        return self.favourable

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        f: Any,
        s: Any,
        sample_weight: Any = None,
        cluster: Any = None,
        validation: Any = None,
        **fit_params: Any,
    ) -> Any:
        """Run the estimator's own `fit`, add the fair trees, and return this estimator.

        Args:
            X: (n, inputs), in any container that the library takes.
            y: (n,) labels or values.
            f: The fair variables, as in `cfreg.audit`.
            s: The groups, as in `cfreg.audit`.
            sample_weight: (n,) weights, which count in both the loss and the gap.
            cluster: (n,) ids, where one person has several rows.
            validation: `(X, f, s)` of other rows, followed by their offset and their clusters if there are any. The
                fair trees' strength is tuned on them. Under a budget, the default is a quarter of the people.
            **fit_params: For the estimator's `fit`.

        Raises:
            ValueError: The lengths differ, an option does not suit the target, or there are too few rows to hold out.
        """
        name, X = self._library(), table(X)
        reading, labels, classes = self._read(
            X, y, {"f": f, "s": s, "sample_weight": sample_weight, "cluster": cluster}
        )
        offset, terms = offsets(_OFFSET[name], fit_params.get(_OFFSET[name]), X), self._terms()
        apart = self._validation(validation, X, offset is not None, cluster, reading)
        held = None
        if apart is None and terms.options.weight and terms.limits:
            out = reading.drawn(HELD, np.random.default_rng(self.seed % 2**64), classes[reading.rows.positions])
            if (few := reading.rows.size < FEWEST_ROWS) or not out.any():
                what = f"rows, and {reading.rows.size}" if few else "clusters, and these"
                raise ValueError(f"A budget is held on a quarter of the {what} are too few for that.")
            reading, held = reading.take(~out), reading.take(out)

        def own_fit(rows: np.ndarray, **changed: Any) -> tuple[Any, BoosterRows]:
            return self._own_fit(X, labels, rows, offset, sample_weight, fit_params | changed)

        def refit(rows: np.ndarray) -> BoosterRows:  # what the user's callbacks have recorded must stay
            return own_fit(rows, **deepcopy({key: fit_params[key] for key in fit_params.keys() & {"callbacks"}}))[1]

        estimator, inputs = own_fit(np.arange(len(labels)) if held is None else reading.rows.positions)
        if is_classifier(self) and terms.options.weight:
            inputs = as_if_new(inputs, reading, held, classes, refit, self.seed)
        part = None if held is None else Part(inputs, held)
        if apart and terms.options.weight:
            part = Part(BoosterRows(inputs.trees, *apart[:2]), apart[2])
        self._finish(estimator, Driver(terms, Part(inputs, reading), part, part))
        self._offset = offset is not None
        return self

    def _read(self, X: Any, y: Any, given: dict[str, Any]) -> tuple[Reading, np.ndarray, np.ndarray]:
        """The reading, and every row's label and class."""
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        for name in (name for name in "fs" if isinstance(given[name], Mapping) and length(given[name]) > length(X)):
            raise ValueError(
                f"{name} is a dict of {length(given[name]):,} rows, but X has {length(X):,}. scikit-learn cannot pick "
                "a fold's rows from a dict, so pass a DataFrame."
            )
        columns = read({"X": stand_in(X), "y": y}).columns["y"]
        if len(columns) != 1:
            raise ValueError(f"y must be one value a row, but has {len(columns)} columns.")
        classes, declared = self._labels(columns[0]), Declared(self.categorical, self.continuous)
        reading = Reading.of(
            {"labels": y} | given, declared, x=X, favourable=self._favourable(), reference=self.reference
        )
        if is_classifier(self) and len(np.unique(classes[reading.rows.positions])) < 2:
            raise ValueError(
                "sample_weight leaves a single class to train on. For equal opportunity, give every row its weight, "
                "and leave s unknown (None or NaN) where y is not the good outcome."
            )
        return reading, columns[0].values, classes

    def _validation(
        self, validation: Any, X: Any, offset: bool, clusters: Any, trained: Reading
    ) -> tuple[Any, np.ndarray | None, Reading] | None:
        if validation is None:
            return None
        if not isinstance(validation, tuple | list) or len(validation) not in (3, 4, 5):
            raise TypeError("validation must be (X, f, s) of held-out rows. It needs no labels.")
        x, (f, s, own_offset, cluster) = table(validation[0]), (*validation[1:], None, None)[:4]
        if offset != (own_offset is not None):
            raise ValueError(
                f"An offset is part of what is made fair, so with {_OFFSET[library(self.estimator)]}= validation must "
                "be (X, f, s, offset), and without it (X, f, s)."
            )
        declared = Declared(self.categorical, self.continuous)
        s = replaced(s, lambda name, own: own.cut_into(trained.bands(name)))
        reading = Reading.of(
            {"f": f, "s": s, "cluster": cluster}, declared, x=x, favourable=trained.favourable, reference=self.reference
        )
        doubts = []
        if clusters is not None and cluster is None:
            doubts.append("The validation rows' clusters are not known. Pass validation=(X, f, s, offset, cluster).")
        elif clusters is not None:
            ours, theirs = (read({"cluster": ids}).columns["cluster"][0].values.tolist() for ids in (clusters, cluster))
            if shared := len(set(ours) & set(theirs)):
                doubts.append(f"{shared:,} of the validation rows' clusters have training rows, so they are not new.")
        if overlap(fingerprints(x), fingerprints(X)):
            doubts.append("Many of the validation rows are among the training rows, so they are not new.")
        return x, offsets("validation's offset", own_offset, x), replace(reading, doubts=tuple(doubts))

    def _finish(self, estimator: Any, driver: Driver) -> None:
        """Put the fair trees into the library's estimator."""
        stage, (strength, self._missed) = driver.fitted, driver.tune()
        assert isinstance(stage, FairStage)
        stage.rounds.review(None if driver.tuner else 1.0)
        both = stage.correction(strength, driver.threshold).trees
        estimator._Booster = both.booster  # neither library has a public way that keeps its other attributes
        estimator.n_estimators = both.rounds  # ONNX's converter counts the classes by it
        self._estimator, self._link, self._steepness = estimator, stage.link, getattr(both, "steepness", 1.0)
        self.threshold_, self.stats_ = driver.threshold, driver.stats()
        self._record = driver if driver.tuner and driver.terms.limits else None
        if self.booster_ is not both.booster:
            raise RuntimeError(f"This release of {library(estimator)} keeps its booster elsewhere. Upgrade cfreg.")

    def _own_fit(
        self, X: Any, y: np.ndarray, rows: np.ndarray, offset: Any, sample_weight: Any, fit_params: dict[str, Any]
    ) -> tuple[Any, BoosterRows]:
        """The library's, on these rows."""
        estimator, params = clone(self.estimator), self._evaluated(fit_params)
        each = {"sample_weight": sample_weight, _OFFSET[(name := library(estimator))]: params.get(_OFFSET[name])}
        params |= {key: np.asarray(value, np.float64)[rows] for key, value in each.items() if value is not None}
        trees, margins = kind(name).fitted(estimator, picked(X, rows), self._for_library(y[rows]), params)
        inputs = BoosterRows(trees, X, offset, None if margins is None else (rows, margins), memorised=True)
        if trees.link is None:  # a loss of the user's own
            trees.link = "identity" if not is_classifier(self) else "softmax" if trees.outputs > 1 else "logistic"
        elif is_classifier(self) and trees.link not in ("logistic", "softmax"):
            raise ValueError(f"The classifier's objective gives no probabilities. {ELSEWHERE}")
        return estimator, inputs

    def _library(self) -> str:
        name, wrapped = library(self.estimator), type(self.estimator).__name__
        if any(word in wrapped for word in ("Dask", "Spark", "Rank")):
            raise TypeError(
                f"Train a {wrapped} as usual, and give it to cfreg.boosting.repair with a sample of the rows."
            )
        if is_classifier(self.estimator) != is_classifier(self):
            raise TypeError(f"{type(self).__name__} cannot wrap a {wrapped}. Use the other one.")
        return name

    def _terms(self) -> Terms:
        classes = len(getattr(self, "classes_", ()))
        if self.threshold is not None and self.target != "decision":
            raise ValueError(f'threshold has no meaning for target="{self.target}". It applies to target="decision".')
        return Terms.of(
            self.target, classes if classes > 2 else 1, weight=1 if self.weight is None else self.weight,
            max_gap=self.max_gap, min_ratio=self.min_ratio, favourable=self._favourable(), threshold=self.threshold,
            positive_rate=self.positive_rate, pairs=self.pairs, reference=self.reference,
            propensity=clone(self.propensity, safe=False), seed=self.seed,
        )  # fmt: skip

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
        X, name, options = aligned(X, self.booster_), library(self._estimator), dict(options)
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
            return self._estimator.predict(X, **options), True
        if name == "xgboost" and offset is not None:
            options["base_margin"], offset = by_row(offset), None
        margins = by_output(self._estimator.predict(X, **options, **{_RAW[name]: True})) + (
            0 if offset is None else offset
        )
        return (
            (by_row(margins), True)
            if raw
            else ((as_margins(margins) if self._link == "logistic" else margins) * self._steepness, False)
        )

    def _judged(self, score: float) -> float:
        """Below that of any model that meets its budget, so that no search is rewarded for missing one."""
        return min(score, 0) - 1 if self._missed else score

    @property
    def estimator_(self) -> Any:
        """The library's own, fitted, with both stages."""
        if self._fitted() is not None and self.threshold_ != Options.threshold:
            warn(
                f"estimator_.predict decides at 0.5, but the decisions are fair at threshold_={self.threshold_:g}. "
                "Ship that threshold with it, and apply it to predict_proba."
            )
        return self._estimator

    def _fitted(self) -> Any:
        check_is_fitted(self, "stats_")
        return self._estimator

    @property
    def booster_(self) -> Any:
        """The library's own, which needs neither cfreg nor S."""
        estimator = self._fitted()
        return estimator.booster_ if library(estimator) == "lightgbm" else estimator.get_booster()

    @property
    def repair_(self) -> Repair | None:
        """The record of a budget, from the held-out rows. Its audits are made when it is first asked for."""
        check_is_fitted(self, "stats_")
        if isinstance(self._record, Driver):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", FairnessWarning)  # `fit` has read the same columns, and spoken of them
                self._record = self._record.record()
        return self._record

    def __getstate__(self) -> dict[str, Any]:
        return dict(super().__getstate__()) | ({} if self._record is None else {"_record": self.repair_})

    @property
    def feature_importances_(self) -> np.ndarray:
        return self._fitted().feature_importances_

    @property
    def n_features_in_(self) -> int:
        return self._fitted().n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        return self._fitted().feature_names_in_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


class FairClassifier(ClassifierMixin, _Fair):
    """A scikit-learn classifier that fits LightGBM or XGBoost as usual, and then adds trees that close the gap.

    The other arguments are those of `cfreg.ConditionalFairnessRegularizer`. `threshold` and `positive_rate` are about
    `classes_[1]`, the label that sorts last.

    Args:
        estimator: An `LGBMClassifier` or an `XGBClassifier`. It is cloned.
        target: "decision" or "score".
        weight: The penalty's strength. 0 gives the plain model.
        favourable: The label in `y` whose rates `min_ratio` compares.
        reference: The group that the others are compared with.
        pairs: With "reference", `min_ratio` applies only to each group's rate over the reference's.

    Attributes:
        threshold_ (float): The probability above which a decision is positive.
        stats_ (dict[str, float]): The final figures, as from the regularizer's `stats`.

    Raises:
        TypeError: In `fit`, the estimator is not a classifier of those libraries.

    Examples:
        >>> from lightgbm import LGBMClassifier
        >>> train, test = cfreg.datasets.load_adult()
        >>> model = cfreg.boosting.FairClassifier(LGBMClassifier(verbose=-1))
        >>> decisions = model.fit(train.x.numpy(), train.y, f=train.f, s=train.s).predict(test.x.numpy())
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
            raise ValueError(f"An evaluation set has the label {labels[unknown].tolist()[0]!r}, which y does not.")
        codes = self.classes_.searchsorted(labels)
        return self.classes_[codes] if library(self.estimator) == "lightgbm" else codes

    def _favourable(self) -> int | None:
        classes, named = self.classes_.tolist(), self.favourable
        unclear = self.min_ratio is not None and (is_text(self.classes_) or len(classes) > 2)
        named = respelt(np.array([named]), self.classes_).item() if isinstance(named, str) else named
        if named not in (classes if unclear else [*classes, None]):
            raise ValueError(f"favourable must be one of y's labels, {classes}, but is {self.favourable!r}.")
        return None if named is None else classes.index(named)

    def decision_function(self, X: Any, **options: Any) -> np.ndarray:
        """The logit of `classes_[1]`, or of each of three or more classes."""
        found, own = self._outputs(X, options)
        return found if own else by_row(found)

    def predict_proba(self, X: Any, **options: Any) -> np.ndarray:
        """(n, classes). Each method that predicts takes `offset=`, and the library's own options."""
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
    """The same for an `LGBMRegressor` or an `XGBRegressor`. The target is "mean", or "score" for every cut-off.

    For a mean, `max_gap` is in the units of `y`, and the overall mean is kept. The arguments and errors are those of
    `cfreg.boosting.FairClassifier`.

    Examples:
        >>> from lightgbm import LGBMRegressor
        >>> rows = cfreg.datasets.load_adult()[1]
        >>> model = cfreg.boosting.FairRegressor(LGBMRegressor(verbose=-1))
        >>> expected = model.fit(rows.x.numpy(), rows.y, f=rows.f, s=rows.s).predict(rows.x[:5].numpy())
    """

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
        reference: Any = None,
        pairs: str = "all",
        propensity: Any = "auto",
        categorical: ColumnChoice = None,
        continuous: ColumnChoice = None,
        seed: int = 0,
    ) -> None:
        super().__init__(
            estimator, target=target, weight=weight, max_gap=max_gap, min_ratio=min_ratio, favourable=favourable,
            threshold=threshold, positive_rate=positive_rate, propensity=propensity, categorical=categorical,
            continuous=continuous, seed=seed, reference=reference, pairs=pairs,
        )  # fmt: skip

    def _labels(self, labels: Column) -> np.ndarray:
        if self.target == "decision":
            raise ValueError('target="decision" is for FairClassifier. A regressor takes "mean" or "score".')
        if labels.text:
            raise ValueError(f"y must be numbers for a regression, but holds text such as {str(labels.values[0])!r}.")
        return np.zeros(len(labels.values))

    def predict(self, X: Any, **options: Any) -> np.ndarray:
        found, own = self._outputs(X, options)
        return found if own else response(self._link or "identity", found)[0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        return self._judged(super().score(X, y, sample_weight))
