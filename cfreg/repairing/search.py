"""`repair`: fit a correction on some rows, and find the mildest strength that the others certify."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.special import logit

from ..alerts import warn
from ..auditing.auditor import clusters, encode_for_audit
from ..auditing.constants import FEWEST_OTHER_DECISIONS
from ..auditing.estimators.ties import copies
from ..constraint import Options, Pace, Penalty
from ..constraint.options import share
from ..constraint.targets import TARGETS
from ..data import Batches, Cohort, ColumnChoice, Declared, Rows, read_each, stand_in
from ..data.ranks import anonymous
from ..loops.modes import own_arithmetic
from . import constants as c
from . import features, population
from .certificate import Certifier
from .correction import STRENGTHS, Trainer, layers, weights
from .result import Correction, Repair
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
    either = favourable is None
    options = _options(target, max_gap, min_ratio, threshold, 1 if either else favourable, seed)
    confidence, declared = share("confidence", confidence, "a probability"), Declared(categorical, continuous)
    frozen, table = FrozenScores.read(scores, from_logits), features.read_table(x)
    optional = {"y": y, "cluster": cluster, "certify": certify if np.ndim(certify) else None}
    given = {"scores": stand_in(scores), "x": stand_in(x), "f": f, "s": s}
    cohort = read_each(
        given | {name: data for name, data in optional.items() if data is not None}, sample_weight, probable=True
    )
    generator = np.random.default_rng(seed % 2**64)
    cohort.require_groups()
    people = _people(cohort, declared, frozen)
    kept = _certifying(cohort.everyone, people, certify, generator)
    _check_scale(frozen, target, threshold)
    for name in ("scores", "x", "certify"):
        cohort.everyone.columns.pop(name, None)
    used = np.flatnonzero(~np.isin(people, people[kept]))  # a copy of a certifying row would give it away
    fitting, certifying = cohort.take(used), cohort.take(np.flatnonzero(kept))

    def certifier_of(part: Cohort) -> Certifier:
        return Certifier(part, frozen.take(part.everyone.positions), declared, options, threshold, confidence, either)

    certifier = certifier_of(certifying)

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
    correction = Correction(encodings, centre, deviation, torch.nn.Sequential(), from_logits, float(threshold), bands)
    inputs = correction.inputs(logits, columns)
    for name, rows in fitting.attributes.items():
        _notice_s(inputs[fitting.known(name), 1:], encodings, rows)

    theirs = certifier_of(fitting)
    half = _drawn(people[used], 0.5, generator)
    if min(half.sum(), (~half).sum()) < c.FEWEST_ROWS / 10:
        raise ValueError("The fitting rows lie in too few clusters to be split in two. Pass rows from more clusters.")
    with torch.inference_mode(False), torch.enable_grad(), own_arithmetic(), torch.device("cpu"):
        network, course = Trainer(inputs, *_fitted(theirs), either).best(half)

    def at(strength: float) -> Correction:
        *first, (weight, bias) = weights(network)
        scale = strength * deviation / c.SPREAD
        return correction._replace(module=layers(*first, (weight * scale, bias * scale)).requires_grad_(False).eval())

    def best_effort() -> int:
        """Chosen on the fitting rows, so that the audit of the result is still one of rows that played no part."""
        return 0 if theirs.seems_within() else course.mildest(c.AIM)

    shift = at(1).shift(certifier.frozen.logits(), features.taken(table, certifying.everyone.positions))
    strengths = STRENGTHS[course.fairest()] * np.linspace(0, 1, c.STRENGTHS + 1)
    record = certifier.search(shift, strengths, lambda: float(STRENGTHS[best_effort()]), len(used))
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


def _options(target: str, max_gap: Any, min_ratio: Any, threshold: Any, favourable: Any, seed: int) -> Options:
    if target not in ("decision", "score"):
        raise ValueError(f'target must be "decision" or "score" for a repair, but is {target!r}.')
    if max_gap is None and min_ratio is None:
        raise ValueError("A repair needs a budget to certify: pass max_gap, min_ratio or both, as in max_gap=0.08.")
    if isinstance(favourable, str):
        raise ValueError(
            f"FrozenScores carry no labels, so favourable cannot be {favourable!r}. Pass 1 if a high score is the good "
            "decision, and 0 if a low one is. For predict_proba's two columns, it is the label's place in classes_."
        )
    share("threshold", threshold, "a probability")
    options = Options(target, max_gap=max_gap, min_ratio=min_ratio, favourable=favourable, seed=seed)
    TARGETS[target].check_shape((0,), 1, options)
    return options


def _check_scale(frozen: FrozenScores, target: str, threshold: float) -> None:
    if frozen.look_like_probabilities():
        message = (
            "scores lie between 0 and 1, like probabilities, but are being read as logits. Pass from_logits=False."
        )
        if target == "decision":
            raise ValueError(message)
        warn(message)
    if target != "decision":
        return
    logits, above = frozen.logits(), frozen.above(threshold)
    near = np.unique(np.abs(logits))
    one_sided = frozen.from_logits and (logits.min() >= 0 or logits.max() <= 0)
    if min(above.sum(), (~above).sum()) < FEWEST_OTHER_DECISIONS:
        found = f"{above.sum():,} of {len(above):,} lie above threshold={threshold:g}, so the decisions are all alike"
    elif one_sided and len(near) >= 1_000 and near[19] < c.EDGE * near[199]:
        found = "they stop at 0, as percentages and logarithms of probabilities do"
    else:
        return
    raise ValueError(
        f"scores run from {frozen.values.min():.4g} to {frozen.values.max():.4g}, and are read as "
        f"{'logits' if frozen.from_logits else 'probabilities'}: {found}. Set threshold= to the probability at which "
        "you decide, which for a rare event is far below 0.5. Pass probabilities with from_logits=False, and any other "
        "score as (score - cutoff) / its standard deviation."
    )


def _people(cohort: Cohort, declared: Declared, frozen: FrozenScores) -> np.ndarray:
    """An id for each row. Those that share one are not independent."""
    if (ids := clusters(cohort.everyone)) is None:
        ids, logits = np.arange(cohort.everyone.size), frozen.logits()
        for name, rows in cohort.attributes.items():
            if (found := copies(encode_for_audit(rows, declared)[1], logits[None, rows.positions])) is not None:
                known = cohort.known(name)
                ids[known] = ids[known][np.unique(found, return_index=True)[1]][found]
    return np.unique(ids, return_inverse=True)[1]


def _drawn(people: np.ndarray, part: float, generator: np.random.Generator) -> np.ndarray:
    """A random share of the rows, which keeps each person's together."""
    distinct, ids = np.unique(people, return_inverse=True)
    return (generator.permutation(len(distinct)) < round(part * len(distinct)))[ids]


def _certifying(rows: Rows, people: np.ndarray, certify: Any, generator: np.random.Generator) -> np.ndarray:
    if "certify" not in rows.columns:
        kept = _drawn(people, share("certify", certify, "a share of the rows, unless it is a mask,"), generator)
    else:
        mask, *more = rows.columns["certify"]
        if more or mask.values.dtype.kind == "U" or not np.isin(mask.values, (0, 1)).all():
            raise ValueError("certify must be a share, or a mask that is True for each certifying row. It is neither.")
        kept = mask.values.astype(bool)
        if "cluster" in rows.columns and np.isin(people[kept], people[~kept]).any():
            raise ValueError("certify splits a cluster, so its rows are not new. Keep each cluster on one side.")
    if min(kept.sum(), left := (~np.isin(people, people[kept])).sum()) < c.FEWEST_ROWS:
        raise ValueError(
            f"Too few rows: {left:,} to fit on and {kept.sum():,} to certify on. Each needs {c.FEWEST_ROWS} "
            "at the very least, and a certificate usually takes thousands."
        )
    return kept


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
