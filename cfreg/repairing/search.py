"""`repair`: fit a correction on some rows, and find the mildest strength that the others certify."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from ..alerts import warn
from ..constraint import Pace
from ..constraint.constants import CORRECTION_PROPORTIONAL
from ..data import Cohort, ColumnChoice, Declared, Rows
from ..data.ranks import anonymous
from ..loops.modes import own_arithmetic
from . import constants as c
from . import directions, features, population
from .adjustment import Adjustment
from .attempt import Attempt, terms_of
from .landing import Lander
from .network import NetworkCorrection
from .result import Repair
from .scores import FrozenScores
from .training import Form, Trainer


def repair(
    scores: Any,
    x: Any,
    *,
    f: Any,
    s: Any,
    max_gap: float | None = None,
    min_ratio: float | None = None,
    y: Any = None,
    certify: Any = 0.5,
    target: str = "decision",
    from_logits: bool = True,
    threshold: float = 0.5,
    favourable: int | None = None,
    additive: bool = False,
    monotone: Mapping[Any, int] | None = None,
    confidence: float = 0.95,
    cluster: Any = None,
    sample_weight: Any = None,
    categorical: ColumnChoice = None,
    continuous: ColumnChoice = None,
    seed: int = 0,
) -> Repair:
    """Correct a frozen model's scores as mildly as a budget allows, and certify that on rows that were not fitted on.

    The chance that an attempt ends in a wrong certificate is at most 1 − `confidence`. Trying again on the same rows,
    with another seed or other columns, spends that promise.

    Args:
        scores: The frozen model's logits, or with `from_logits=False` its probabilities: one a row, or one for each
            class. For target="mean", its predictions.
        x: The columns that the correction may read. Text, categories and missing values are fine. Leave S out.
        max_gap: The largest ΔCF allowed. Give it, `min_ratio` or both.
        min_ratio: The least ratio allowed between two groups' adjusted rates of the `favourable` decision, 0 or 1.
            If that is not named, the ratio must hold for both.
        y: The true labels, as 0 and 1 or the classes' numbers. They are only reported on.
        certify: The share of the rows to keep for the certificate, or a mask of them. They must be new to the model.
        target: "decision", at `threshold`; "score", at every cut-off; or "mean", which keeps the overall mean.
        additive: The correction is a sum of one curve or table for each column. `.points` lists them.
        monotone: Columns of `x` with which the score only rises (1) or only falls (-1). The corrected one does too.

    The other arguments are those of `audit`.
    """
    frozen, table = FrozenScores.given_for(target, scores, from_logits, additive), features.read_table(x)
    margins, signs = frozen.margins(), directions.required(monotone, table)
    terms = terms_of(target, max_gap, min_ratio, threshold, favourable, confidence, seed, len(margins))
    if len(margins) > 1 and any(signs):
        raise ValueError(f"monotone is about one score, but there is one for each of {len(margins)} classes.")
    arguments = {"x": x, "f": f, "s": s, "y": y, "cluster": cluster, "certify": certify}
    attempt = Attempt(frozen, arguments, sample_weight, Declared(categorical, continuous), terms)

    def of(cohort: Cohort) -> tuple[np.ndarray, features.Gappy]:
        return margins[:, cohort.everyone.positions], features.taken(table, cohort.everyone.positions)

    growing = attempt.growing
    encodings = features.fit(of(growing)[1], signs, additive, attempt.rough)
    encodings = [encoding.profiled(*column) for encoding, column in zip(encodings, table, strict=True)]
    if growing.everyone.size > (most := c.MAX_VALUES // sum(encoding.size for encoding in encodings)):
        growing = growing.take(np.sort(attempt.generator.permutation(growing.everyone.size)[:most]))
    own, columns = of(growing)
    pace = Pace.batches()._replace(budget_proportional=CORRECTION_PROPORTIONAL)
    fitted = Adjustment(own, frozen.link, growing, attempt.as_audited, attempt.options, c.PROVING, pace)
    logits, bands = population.telling(own), population.bands(population.telling(margins))
    centre = fitted.cut if target == "decision" else float(anonymous(np.sort(logits), np.array([len(logits) // 2]))[0])
    deviation = float(np.clip(logits, *np.quantile(logits, [0.01, 0.99])).std()) or float(logits.std()) or 1.0
    correction = NetworkCorrection(
        encodings, centre, deviation, torch.nn.Sequential(), frozen.from_logits, float(threshold), bands, frozen.link
    )._replace(classes=frozen.names)
    inputs = correction.inputs(own, columns)
    for name, rows in growing.attributes.items():
        _notice_s(inputs[growing.known(name), 1:], encodings, rows)

    each = np.concatenate([[0], *map(features.Encoding.signs, encodings, signs)])
    trainer, held = Trainer(fitted, inputs, deviation, each), of(attempt.held)

    def trained(form: Form) -> tuple[NetworkCorrection, Lander]:
        with torch.inference_mode(False), torch.enable_grad(), own_arithmetic(), torch.device("cpu"):
            found = correction._replace(module=trainer.train(form))
        (grown := copy.copy(fitted)).sums = found.apply(inputs)
        return found, Lander(grown, attempt.held, held[0], found.shift(*held))

    correction, lander = trained("additive" if additive else "wide")
    if not additive and len(inputs) < c.ROWS_PER_FEATURE * max(int(inputs.count_nonzero()) / len(inputs), c.HIDDEN):
        rival = trained("narrow")
        if rival[1].fairest().seen[0] < lander.fairest().seen[0] + c.AS_FAIR:
            correction, lander = rival

    certifying, bias = of(attempt.certifying), lander.fitted.bias
    sums, unit = (correction.scaled(*each).shift(*certifying) for each in ((1, 0), (0, 1)))
    record = attempt.search(lander, lambda strength: strength * sums + bias(strength) * unit)
    correction = correction.scaled(record.strength, bias(record.strength))
    positive = frozen.link == "identity" and margins.min() >= 0
    if positive and (below := (own + correction.apply(inputs) < 0).mean()) > c.MOST_NEGATIVE:
        raise ValueError(
            f"No prediction is negative, but added points would make {below:.0%} of them so. Leave additive out, for a "
            "correction by a factor, or repair the predictions' logarithms."
        )
    seen = directions.observed(correction, own, columns, signs) if len(margins) == 1 else ()
    return Repair(correction, record._replace(directions=seen))


def _notice_s(inputs: torch.Tensor, encodings: list[features.Encoding], rows: Rows) -> None:
    """By a column's name, or by a feature that gives a group away under any name or coding."""
    owners = np.repeat(np.arange(len(encodings)), [encoding.size for encoding in encodings])
    inputs, size = inputs - inputs.mean(0), inputs.std(0) * math.sqrt(len(inputs) - 1)
    for column in rows.columns["s"]:
        found = [
            at for at, encoding in enumerate(encodings) if column.name is not None and encoding.name == str(column.name)
        ]
        labels, counts = np.unique(column.values, return_counts=True)
        if column.chances is None:
            members = (column.values[:, None] == labels[np.argsort(-counts)[:5]]).astype(np.float32)
        else:
            members = column.chances.values.T.astype(np.float32)
        centred = torch.from_numpy(members - members.mean(0))
        correlation = (inputs.T @ centred).abs() / (size[:, None] * centred.norm(dim=0) + 1e-12)
        for at in [*found, *owners[(correlation.amax(1) > c.GIVES_S).numpy()]][:1]:
            name = f"x[:, {at}]" if encodings[at].name is None else f"x[{encodings[at].name!r}]"
            warn(
                f"{name} is the sensitive attribute, {column.title}. The correction will read it, which amounts to a "
                "threshold for each group, and some laws forbid that. Drop it from x, unless that is meant."
            )
