"""`repair`: fair trees on top of a booster that was trained anywhere, with a certificate."""

from typing import Any

from ..constraint import Options
from ..data import ColumnChoice, Declared
from ..data.labels import position
from ..repairing.driver import certified_repair
from ..repairing.result import Repair
from ..repairing.terms import Terms
from .inputs import offsets, table
from .libraries import trees_of
from .stage import BoosterRows


def repair(
    booster: Any,
    x: Any,
    *,
    f: Any,
    s: Any,
    offset: Any = None,
    max_gap: float | None = None,
    min_ratio: float | None = None,
    y: Any = None,
    certify: Any = 0.5,
    target: str | None = None,
    from_logits: bool = True,
    threshold: float = 0.5,
    positive_rate: float | None = None,
    favourable: int | str | None = None,
    reference: Any = None,
    pairs: str = "all",
    confidence: float = 0.95,
    cluster: Any = None,
    sample_weight: Any = None,
    categorical: ColumnChoice = None,
    continuous: ColumnChoice = None,
    seed: int = 0,
) -> Repair:
    """Add trees to a trained booster until it meets a budget, and certify that on rows that they were not fitted on.

    The other arguments are those of `cfreg.repair`.

    Args:
        booster: A trained model of LightGBM or XGBoost, or its estimator. It is left as it is.
        x: (n, inputs), as the booster reads them. The certifying rows must be new to it.
        offset: The `init_score` or `base_margin` of these rows, if the booster is used with one.
        target: By default it is "decision" for a logistic or softmax link, and otherwise "mean".
        from_logits: Whether the result, when you call it, takes a classifier's margins or its probabilities.
        favourable: The number of the good class, or its text among an estimator's `classes_`.

    Returns:
        The record. Its `booster` is the library's own kind of model, with the new trees.

    Raises:
        TypeError: The model cannot take more trees.
        ValueError: There is no budget, or there are fewer than 100 rows to fit or to certify.

    Examples:
        >>> from lightgbm import LGBMClassifier
        >>> train, test = cfreg.datasets.load_adult()
        >>> trained = LGBMClassifier(verbose=-1).fit(train.x.numpy(), train.y)
        >>> cfreg.boosting.repair(trained, test.x.numpy(), f=test.f, s=test.s, max_gap=0.1).certified
        True
    """
    trees, x = trees_of(booster), table(x)
    trees.link = trees.link or ("softmax" if trees.outputs > 1 else "logistic" if target == "decision" else None)
    if trees.link is None and target is None:
        raise ValueError('The booster has a custom objective. Pass target="decision" for logits, or target="mean".')
    link = trees.link = trees.link or "identity"
    target = target or ("decision" if link in ("logistic", "softmax") else "mean")
    if isinstance(favourable, str) and hasattr(booster, "classes_"):
        favourable = position("favourable", favourable, booster.classes_.tolist(), "the model's classes_")
    terms = Terms.of(
        target, trees.outputs, max_gap=max_gap, min_ratio=min_ratio, favourable=favourable, positive_rate=positive_rate,
        threshold=None if threshold == Options.threshold else threshold, pairs=pairs, reference=reference,
        confidence=confidence, seed=seed,
    )  # fmt: skip
    if target == "decision" and link in ("identity", "log"):
        raise ValueError('The booster is a regression, so its target is "mean" or "score".')
    model = BoosterRows(trees, x, offsets("offset", offset, x, trees.width), from_logits=from_logits)
    given = {"f": f, "s": s, "y": y, "cluster": cluster, "sample_weight": sample_weight}
    return certified_repair(
        model,
        terms,
        certify,
        model.x,
        given,
        Declared(categorical, continuous),
        favourable=favourable,
        reference=reference,
    )
