"""`repair`: fair trees on top of a booster that was trained anywhere, with a certificate."""

from typing import Any, NamedTuple

import numpy as np

from ..auditing.labels import position
from ..data import ColumnChoice, Declared
from ..repairing import constants, population
from ..repairing.attempt import Attempt, terms_of
from ..repairing.certificate import Search
from ..repairing.links import Link
from ..repairing.result import Repair
from ..repairing.scores import FrozenScores
from .inputs import BoosterRows, aligned, offsets, table
from .libraries import Trees, library
from .stage import FairStage


class BoosterCorrection(NamedTuple):
    trees: Trees  # both stages
    first: int  # the round at which the fair one begins
    link: Link
    from_logits: bool
    threshold: float
    bands: list[population.Band]

    def corrected(self, scores: Any, x: Any, strict: bool) -> FrozenScores:
        frozen = FrozenScores.read(scores, self.from_logits, self.link)
        population.check_batch(frozen, x, self.bands, self.trees.outputs, strict)
        return frozen.moved(self.trees.added(aligned(x, self.trees.booster), self.first))

    def parts(self, native: bool = False) -> dict[str, Any]:
        trees = self.trees
        booster = trees.booster if native else np.frombuffer(trees.content(), np.uint8)
        own = {"library": library(trees.booster), "booster": booster, "settings": trees.settings}
        return (
            {name: value for name, value in self._asdict().items() if name != "trees"}
            | own
            | {"bands": list(map(list, self.bands))}
        )

    @classmethod
    def from_parts(cls, parts: dict[str, Any]) -> "BoosterCorrection":
        booster = parts["booster"]
        booster = (
            Trees.from_content(parts["library"], booster.tobytes()) if isinstance(booster, np.ndarray) else booster
        )
        bands = [population.Band(*each) for each in parts["bands"]]
        return cls(Trees.of(booster, parts["settings"]), *(parts[name] for name in cls._fields[1:-1]), bands)  # type: ignore[call-arg]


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
    favourable: int | str | None = None,
    confidence: float = 0.95,
    cluster: Any = None,
    sample_weight: Any = None,
    categorical: ColumnChoice = None,
    continuous: ColumnChoice = None,
    seed: int = 0,
) -> Repair:
    """Add as few points to a booster's margins as a budget allows, and certify that. The result's `.booster` ships.

    Args:
        booster: A trained model of LightGBM or XGBoost, or its estimator. It is left as it is.
        x: Rows as the booster reads them. The certifying ones must be new to it.
        favourable: The number of the good class, or its text among an estimator's `classes_`.
        offset: The `init_score` or `base_margin` of these rows, if the booster is used with one.
        target: By default "decision" for a logistic or softmax link, and otherwise "mean".
        from_logits: Whether the result, when called with a classifier's scores, takes margins or probabilities. A
            regression's are always its predictions.

    The other arguments are those of `cfreg.repair`.
    """
    trees, x = Trees.of(booster), table(x)
    trees.link = trees.link or ("softmax" if trees.outputs > 1 else "logistic" if target == "decision" else None)
    if trees.link is None and target is None:
        raise ValueError('The booster has a custom objective. Pass target="decision" for logits, or target="mean".')
    link = trees.link = trees.link or "identity"
    target = target or ("decision" if link in ("logistic", "softmax") else "mean")
    if isinstance(favourable, str) and hasattr(booster, "classes_"):
        favourable = position("favourable", favourable, booster.classes_.tolist(), "the model's classes_")
    terms = terms_of(target, max_gap, min_ratio, threshold, favourable, confidence, seed, trees.outputs)
    if target == "decision" and link in ("identity", "log"):
        raise ValueError('The booster is a regression, so its target is "mean" or "score".')
    rows, declared = (
        BoosterRows(trees, x, offsets("offset", offset, x, trees.outputs)),
        Declared(categorical, continuous),
    )
    frozen = FrozenScores(x, rows.margins().T, True, link)
    arguments = {"x": x, "f": f, "s": s, "y": y, "cluster": cluster, "certify": certify}
    attempt = Attempt(frozen, arguments, sample_weight, declared, terms)

    stage = FairStage(rows, attempt.growing, attempt.as_audited, attempt.options, constants.PROVING)
    stage.rounds.review(None)
    sums = rows.sums(stage.trees, attempt.certifying.everyone.positions)
    record = attempt.search(stage.lander(rows, attempt.held), lambda strength: strength * sums + stage.bias(strength))
    served = from_logits and link in ("logistic", "softmax") and target != "mean"
    return finished(stage, trees, record, served, threshold)


def finished(
    stage: FairStage, trees: Trees, record: Search, from_logits: bool, threshold: float, booster: Any = None
) -> Repair:
    if booster is None:
        booster = trees.extended(stage.trees, record.strength, stage.bias(record.strength))
    bands = population.bands(population.telling(stage.margins))
    both = Trees.of(booster, trees.settings)
    return Repair(BoosterCorrection(both, trees.rounds, stage.link, from_logits, float(threshold), bands), record)
