"""The one driver of every correction: split the rows, fit, tune the strength, certify and record.

A certificate is sound only if the correction, and the strengths and their order, owe nothing to the groups' outcomes in
the certifying rows. So `Driver` settles all of those on the fitting rows.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from ..alerts import warn
from ..auditing.codes import with_codes
from ..constraint.learner import HeldOut, Stats
from ..constraint.options import share
from ..data import Declared, Reading
from . import constants as c
from .adjustment import FrozenModel, Part
from .certificate import Certifier, with_truth
from .result import Repair
from .terms import Terms
from .tuning import GapEstimator, Tuner, fairest


def certified_repair(
    model: FrozenModel, terms: Terms, certify: Any, x: Any, given: dict[str, Any], declared: Declared, **options: Any
) -> Repair:
    """Correct a model on rows that are new to it. `given`, `declared` and the options are those of `Reading.of`."""
    if terms.limits is None:
        raise ValueError("A repair needs a budget to certify: pass max_gap, min_ratio or both, as in max_gap=0.08.")
    given |= {"certify": certify if np.ndim(certify) else None}
    options["favourable"] = options["favourable"] if terms.options.target == "decision" else None
    whole = Part(model, Reading.of(given, declared, x=x, **options))
    generator, reading = np.random.default_rng(terms.options.seed % 2**64), whole.reading
    certifying = _certifying(reading, certify, generator, given["cluster"] is not None)
    fitting = ~reading.with_their_people(certifying)  # A certifying row's copy would give it away.
    if min(certifying.sum(), fitting.sum()) < c.FEWEST_ROWS:
        raise ValueError(
            f"Too few rows: {fitting.sum():,} to fit on and {certifying.sum():,} to certify on. Each needs "
            f"{c.FEWEST_ROWS} at the very least, and a certificate usually takes thousands."
        )
    scores = whole.scores()
    scores.check_scale(terms.options.target, terms.threshold, terms.options.positive_rate)
    whole = Part(model, with_truth(reading, scores, str(terms.options.target)))
    part = whole.take(fitting)
    tuning = part.reading.drawn(c.TUNING, generator)
    if min(tuning.sum(), (~tuning).sum()) < c.FEWEST_ROWS / 10:
        raise ValueError("The fitting rows lie in too few clusters to be split. Pass rows from more clusters.")
    return Driver(terms, part.take(~tuning), part.take(tuning), whole.take(certifying)).record()


def _certifying(reading: Reading, certify: Any, generator: np.random.Generator, clusters: bool) -> np.ndarray:
    if "certify" not in reading.rows.columns:
        return reading.drawn(share("certify", certify, "a share of the rows, unless it is a mask,"), generator)
    mask, *more = reading.rows.columns["certify"]
    if more or mask.text or not np.isin(mask.values, (0, 1)).all():
        raise ValueError("certify must be a share, or a mask that is True for each certifying row. It is neither.")
    if clusters and (reading.with_their_people(mask.values == 1) != mask.values).any():
        raise ValueError("certify splits a cluster, so its rows are not new. Keep each cluster on one side.")
    return mask.values == 1


class Driver:
    """Fits a correction on the `training` rows, and finds its strength.

    A repair takes the mildest strength that the `certifying` rows prove, and tunes it on the `tuning` rows only if
    there is none. An estimator passes the same rows as both, and takes the tuned strength whether or not they prove it.
    With no such rows, the strength is 1.
    """

    def __init__(self, terms: Terms, training: Part, tuning: Part | None, certifying: Part | None) -> None:
        self.terms, self.certifying, self.proving = terms, certifying, tuning is not certifying
        self.fitting = [training.reading, *([tuning.reading] if tuning and self.proving else [])]
        training = Part(training.model, training.reading.to_fit())
        tuning = tuning and Part(tuning.model, tuning.reading.to_fit())
        if "continuous" in training.reading.declared.kinds(training.reading.fair_columns):
            outcome = Certifier.outcome(training, terms, terms.threshold).outcome.values
            training = training._replace(reading=with_codes(training.reading, outcome))
        self.reading, aim = training.reading, c.PROVING_AIM if self.proving else c.TUNING_AIM
        candidates = training.model.fit(training.reading, terms.aimed(training), aim)
        self.fitted, self.tuner = next(candidates), None
        if tuning is not None:
            self.tuner = Tuner(self.fitted, tuning, terms)
            for simpler in (Tuner(fitted, tuning, terms) for fitted in candidates):
                if simpler.held.share(simpler.fairest) < self.tuner.held.share(self.tuner.fairest) + c.AS_FAIR:
                    self.fitted, self.tuner = simpler.fitted, simpler
            if self.fitted.collapses(c.STRONGEST) and self.fitted.collapses(self._first_tested()):
                self.fitted.keep_volume()
                self.tuner = Tuner(self.fitted, tuning, terms)
        self.threshold = self.fitted.threshold(terms.threshold)

    def _first_tested(self) -> float:
        """The fairest strength, as far as rows show that do not certify."""
        assert self.tuner is not None
        return self.tuner.fairest if self.proving else fairest(self.tuner.own)

    def tune(self) -> tuple[float, bool]:
        """The least strength at which the budget holds on new rows, and whether none does."""
        if self.tuner is None:
            return float(bool(self.terms.options.weight)), False
        if self.proving and self.tuner.own.share(0.0, less_noise=True) <= c.LEFT_ALONE:
            return 0.0, False
        return self.tuner.tuned

    def stats(self) -> Stats:
        """The penalty's figures at the tuned strength, on the fitting rows and the held-out ones."""
        found, (strength, missed) = self.fitted.penalty.stats(), self.tune()
        if self.tuner is None:
            return (
                found if strength else found | GapEstimator(self.fitted, self.fitted.part, self.terms).stats(strength)
            )
        held = self.tuner.held.stats(strength)
        if missed:
            figures = " and ".join(f"a {name} of {held[name]:.3g}" for name in ("gap", "ratio") if name in held)
            warn(
                f"The budget is missed, or too close to tell: the fairest correction leaves {figures} on the held-out "
                "rows. Relax it, or give the model inputs that say more about S, or fewer constraints."
            )
        return found | self.tuner.own.stats(strength) | HeldOut(held).named()

    def record(self) -> Repair:
        assert self.certifying is not None
        model, reading = self.certifying
        notes = tuple(dict.fromkeys(reading.notes + self.reading.notes))
        reading = replace(reading, declared=self.reading.declared, notes=notes).standing_for(self.fitting)
        certifier = Certifier(self.fitted, Part(model, reading), self.terms, self.threshold)
        record = certifier.search(self._first_tested(), lambda: self.tune()[0], self.proving)
        record = record._replace(fitting_rows=sum(own.rows.size for own in self.fitting))
        return Repair(self.fitted.correction(record.strength, self.threshold), record)
