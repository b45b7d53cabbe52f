"""`repair`: fit a correction on some rows, and find the mildest strength that the others certify."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.special import logit

from ..alerts import warn
from ..constraint import Pace, Penalty
from ..data import Batches, ColumnChoice, Declared, Rows
from ..data.ranks import anonymous
from ..loops.modes import own_arithmetic
from . import constants as c
from . import features, population
from .attempt import Attempt, drawn, terms_of
from .certificate import Certifier
from .correction import STRENGTHS, Trainer, layers, weights
from .network import NetworkCorrection
from .result import Repair
from .scores import FrozenScores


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
        scores: The frozen model's logits, or with `from_logits=False` its probabilities: one a row, or two classes'.
        x: The columns that the correction may read. Text, categories and missing values are fine. Leave S out.
        max_gap: The largest ΔCF allowed. Give it, `min_ratio` or both.
        min_ratio: The least ratio allowed between two groups' adjusted rates of the `favourable` decision, 0 or 1.
            If that is not named, the ratio must hold for both.
        y: The true labels, 0 or 1, only to report accuracy.
        certify: The share of the rows to keep for the certificate, or a mask of them. They must be new to the model.
        target: "decision", at `threshold`; or "score", at every cut-off.

    The other arguments are those of `audit`.
    """
    frozen, table = FrozenScores.read(scores, from_logits), features.read_table(x)
    if target == "mean" or frozen.link == "softmax":
        raise ValueError('cfreg.repair takes one score a row, or two classes\', with target="decision" or "score".')
    terms = terms_of(target, max_gap, min_ratio, threshold, favourable, confidence, seed)
    arguments = {"x": x, "f": f, "s": s, "y": y, "cluster": cluster, "certify": certify}
    attempt = Attempt(frozen, arguments, sample_weight, Declared(categorical, continuous), terms)
    cohort, generator, certifier = attempt.cohort, attempt.generator, attempt.certifier
    fitting = cohort.take(used := attempt.fitting)

    encodings = features.fit(columns := features.taken(table, fitting.everyone.positions))
    encodings = [encoding.profiled(*column) for encoding, column in zip(encodings, table, strict=True)]
    most = c.MAX_VALUES // sum(encoding.size for encoding in encodings)
    if len(used) > most:
        fitting = cohort.take(used := used[np.sort(generator.permutation(len(used))[:most])])
        columns = features.taken(table, fitting.everyone.positions)
    logits = frozen.logits()[fitting.everyone.positions]
    centre = float(
        anonymous(np.sort(logits), np.array([len(logits) // 2]))[0] if target == "score" else logit(threshold)
    )
    deviation = float(np.clip(logits, *np.quantile(logits, [0.01, 0.99])).std()) or float(logits.std()) or 1.0
    bands = population.bands(frozen.logits())
    correction = NetworkCorrection(
        encodings, centre, deviation, torch.nn.Sequential(), from_logits, float(threshold), bands
    )
    inputs = correction.inputs(logits, columns)
    for name, rows in fitting.attributes.items():
        _notice_s(inputs[fitting.known(name), 1:], encodings, rows)

    theirs = attempt.certifier_of(fitting)
    half = drawn(attempt.people[used], 0.5, generator)
    if min(half.sum(), (~half).sum()) < c.FEWEST_ROWS / 10:
        raise ValueError("The fitting rows lie in too few clusters to be split in two. Pass rows from more clusters.")
    with torch.inference_mode(False), torch.enable_grad(), own_arithmetic(), torch.device("cpu"):
        network, course = Trainer(inputs, *_fitted(theirs), terms.either).best(half)

    def at(strength: float) -> NetworkCorrection:
        *first, (weight, bias) = weights(network)
        scale = strength * deviation / c.SPREAD
        return correction._replace(module=layers(*first, (weight * scale, bias * scale)).requires_grad_(False).eval())

    def best_effort() -> int:
        """Chosen on the fitting rows, so that the audit of the result is still one of rows that played no part."""
        return 0 if theirs.seems_within() else course.mildest(c.AIM)

    shift = at(1).shift(certifier.frozen.logits(), features.taken(table, certifier.rows.positions))
    strengths = STRENGTHS[course.fairest()] * np.linspace(0, 1, c.STRENGTHS + 1)
    record = certifier.search(
        lambda strength: strength * shift, strengths, lambda: float(STRENGTHS[best_effort()]), len(used)
    )
    return Repair(at(record.strength), record)


def _fitted(fitting: Certifier) -> tuple[Penalty, Batches]:
    """The propensities of the fitting rows, with F read as their audit reads it."""
    auditors, rows = fitting.panel.auditors, fitting.rows
    parts = {
        name: replace(a.batch, keep=None if len(a.known) == rows.size else a.known) for name, a in auditors.items()
    }
    penalty = Penalty(fitting.options, Pace.batches())
    penalty.fit(list(auditors), {name: auditor.schema for name, auditor in auditors.items()}, parts)
    return penalty, Batches.counted(dict(sorted(parts.items())), rows.size, rows.weight)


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
