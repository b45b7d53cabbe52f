"""What every repair does besides learning: read the rows, check the scores' scale, deal the rows out, and search."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ..alerts import warn
from ..auditing.auditor import clusters, encode_for_audit
from ..auditing.constants import FEWEST_OTHER_DECISIONS
from ..auditing.estimators.ties import copies, jumps
from ..constraint import Options
from ..constraint.options import share
from ..constraint.targets import TARGETS
from ..data import Batch, Cohort, Declared, Rows, read_each, stand_in
from . import constants as c
from .certificate import Certifier, Search, Shift, Terms
from .landing import Lander
from .links import response
from .scores import FrozenScores


def terms_of(
    target: str,
    max_gap: Any,
    min_ratio: Any,
    threshold: Any,
    favourable: Any,
    confidence: Any,
    seed: int,
    width: int = 1,
) -> Terms:
    if target not in ("decision", "score", "mean"):
        raise ValueError(f'target must be "decision", "score" or "mean" for a repair, but is {target!r}.')
    if max_gap is None and min_ratio is None:
        raise ValueError("A repair needs a budget to certify: pass max_gap, min_ratio or both, as in max_gap=0.08.")
    if isinstance(favourable, str):
        raise ValueError(
            f"Scores carry no labels, so favourable cannot be {favourable!r}. Pass 1 if a high score is the good "
            "decision, and 0 if a low one is. For predict_proba's columns, it is the label's place in classes_."
        )
    if width > 2 and (target != "decision" or threshold != 0.5):
        raise ValueError(
            f'There are {width} classes, decided by argmax, so they take target="decision" and no threshold.'
        )
    if width > 2 and min_ratio is not None and favourable is None:
        raise ValueError(f"min_ratio needs favourable=, the number of the good one of the {width} classes.")
    limits = {"max_gap": max_gap, "min_ratio": None if target == "mean" else min_ratio}
    options = Options(target, **limits, favourable=1 if favourable is None else favourable, seed=seed)
    TARGETS[target].check_shape((0, width), width, options)
    return Terms(
        options,
        min_ratio and share("min_ratio", min_ratio, "the lowest rate over the highest"),
        share("threshold", threshold, "a probability"),
        share("confidence", confidence, "a probability"),
        favourable is None and width <= 2 and target != "mean",
    )


def aimed(terms: Terms, frozen: FrozenScores) -> Options:
    """The correction's options. A ratio of means becomes a gap, and one for either decision that of the rarer."""
    options = terms.options
    if options.target == "mean" and terms.min_ratio is not None:
        if (predictions := response(frozen.link, frozen.margins())).min() < 0:
            raise ValueError("min_ratio needs predictions that are positive, but some are negative. Use max_gap.")
        allowed = (1 - terms.min_ratio) * float(predictions.mean())
        return replace(options, max_gap=allowed if options.max_gap is None else min(allowed, options.max_gap))
    if options.target == "decision" and frozen.link == "logistic":
        options = replace(options, threshold=terms.threshold)
    rarer = int(frozen.above(terms.threshold).mean() < 0.5)
    return replace(options, favourable=rarer) if terms.either and terms.min_ratio else options


class Attempt:
    """`arguments` holds x, f, s, y, cluster and certify, as the user gave them."""

    def __init__(
        self, frozen: FrozenScores, arguments: dict[str, Any], sample_weight: Any, declared: Declared, terms: Terms
    ) -> None:
        self.frozen, certify = frozen, arguments["certify"]
        given = {"scores": stand_in(frozen.given), **arguments, "x": stand_in(arguments["x"])}
        given = {name: data for name, data in given.items() if data is not None or name in ("f", "s")}
        if not np.ndim(certify):
            given.pop("certify", None)
        cohort = read_each(given, sample_weight, probable=True)
        self.generator = np.random.default_rng(terms.options.seed % 2**64)
        cohort.require_groups()
        people = _people(cohort, declared, frozen)
        kept = _certifying(cohort.everyone, people, certify, self.generator)
        _check_scale(frozen, terms.options.target, terms.threshold)
        for name in ("scores", "x", "certify"):
            cohort.everyone.columns.pop(name, None)
        fitting = np.flatnonzero(~np.isin(people, people[kept]))  # a certifying row's copy would give it away
        landing = drawn(people[fitting], c.LANDING, self.generator)
        if min(landing.sum(), (~landing).sum()) < c.FEWEST_ROWS / 10:
            raise ValueError("The fitting rows lie in too few clusters to be split. Pass rows from more clusters.")
        self.certifying, self.growing, self.held = map(
            cohort.take, (np.flatnonzero(kept), fitting[~landing], fitting[landing])
        )
        self.certifier, self.own = (
            Certifier(part, frozen.take(part.everyone.positions), declared, terms)
            for part in (self.certifying, cohort.take(fitting))
        )
        self.options = aimed(terms, self.own.frozen)
        kinds = np.array([[field.kind for field in a.schema.f] for a in self.own.panel.auditors.values()], str)
        self.as_audited = Declared(
            np.flatnonzero((kinds == "declared").any(0)).tolist(),
            np.flatnonzero((kinds == "continuous").all(0)).tolist(),
        )

    @cached_property
    def _growing_batches(self) -> list[tuple[np.ndarray, Batch]]:
        parts = self.growing.attributes.items()
        return [(self.growing.known(name), encode_for_audit(rows, self.as_audited)[1]) for name, rows in parts]

    def rough(self, values: np.ndarray, there: np.ndarray) -> bool:
        """Whether a column of the growing rows behaves like codes: groups or scores jump from value to value."""
        margins, at = self.frozen.margins()[:1, self.growing.everyone.positions], np.cumsum(there) - 1
        for known, batch in self._growing_batches:
            both = np.flatnonzero(there[known])
            if len(both) and jumps(values[at[known[both]]], batch.take(both), margins[:, known[both]]):
                return True
        return False

    def search(self, lander: Lander, shift: Shift) -> Search:
        """A best effort is chosen on the fitting rows, so that its audit is still one of rows that played no part."""

        def best_effort() -> float:
            return 0.0 if self.own.seems_within(c.LEFT_ALONE) else lander.land().strength

        strengths = np.linspace(0, lander.fairest().strength, c.STRENGTHS + 1)
        return self.certifier.search(shift, strengths, best_effort, self.own.rows.size)


def _check_scale(frozen: FrozenScores, target: str | None, threshold: float) -> None:
    frozen.refuse_class_probabilities()
    if target == "mean" or frozen.link != "logistic":
        return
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
        ids, margins = np.arange(cohort.everyone.size), frozen.margins()
        for name, rows in cohort.attributes.items():
            if (found := copies(encode_for_audit(rows, declared)[1], margins[:, rows.positions])) is not None:
                known = cohort.known(name)
                ids[known] = ids[known][np.unique(found, return_index=True)[1]][found]
    return np.unique(ids, return_inverse=True)[1]


def drawn(people: np.ndarray, part: float, generator: np.random.Generator) -> np.ndarray:
    """A random share of the rows, which keeps each person's together."""
    distinct, ids = np.unique(people, return_inverse=True)
    return (generator.permutation(len(distinct)) < round(part * len(distinct)))[ids]


def _certifying(rows: Rows, people: np.ndarray, certify: Any, generator: np.random.Generator) -> np.ndarray:
    if "certify" not in rows.columns:
        kept = drawn(people, share("certify", certify, "a share of the rows, unless it is a mask,"), generator)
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
