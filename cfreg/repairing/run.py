"""`cfreg.repair`, whose kind of correction is a small network, or a table of points, on the columns of x."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from ..auditing.codes import jumps
from ..constraint import Options, Schedule
from ..data import ColumnChoice, Declared, Reading, stand_in
from ..data.anonymity import anonymous
from ..data.labels import listed, plain
from . import constants as c
from . import directions, features, population
from .adjustment import Adjustment, Part
from .driver import certified_repair
from .network import NetworkCorrection, layers
from .result import Repair
from .scores import FrozenScores
from .terms import Terms
from .training import Trainer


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
    positive_rate: float | None = None,
    favourable: int | None = None,
    reference: Any = None,
    pairs: str = "all",
    use_sensitive: bool = False,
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

    The chance that an attempt ends in a wrong certificate is at most 1 − `confidence`. That holds for one attempt on a
    set of rows. The other arguments are those of `cfreg.audit`.

    Args:
        scores: The model's logits, (n,) or (n, classes). For `target="mean"`, they are its (n,) predictions.
        x: (n, columns) that the correction may read. Text, categories and missing values are fine.
        max_gap: The largest gap allowed. Give this, `min_ratio` or both.
        min_ratio: The least ratio allowed between two groups' adjusted rates.
        y: The true labels, as 0 and 1 or the classes' numbers. The correction is not fitted to them.
        certify: The share of the rows to keep for the certificate, or a mask of them. They must be new to the model.
        target: "decision"; "score", for every cut-off; or "mean", which keeps the overall mean.
        from_logits: False if `scores` are probabilities.
        threshold: The probability above which a decision is positive.
        positive_rate: The share of the rows to accept, in place of `threshold`. The result's `threshold` then follows.
        favourable: 1 if a high score is the good decision, and 0 if a low one is. By default a ratio holds for both.
        pairs: With "reference", `min_ratio` applies only to each group's rate over that of `reference`.
        use_sensitive: True lets the correction read a column of `x` that is `s`. By default it is left out.
        additive: True makes the correction a sum of one curve or table for each column. `.points` lists them.
        monotone: The columns of `x` with which the score only rises (1) or only falls (-1). That is kept.
        confidence: The level of the certificate.

    Raises:
        ValueError: There is no budget, there are fewer than 100 rows to fit or to certify, or the scores are not on
            the scale that `from_logits` says.

    Examples:
        >>> from sklearn.linear_model import LogisticRegression
        >>> train, test = cfreg.datasets.load_adult()
        >>> scores = LogisticRegression(max_iter=300).fit(train.x, train.y).decision_function(test.x)
        >>> fixed = cfreg.repair(scores, test.x, f=test.f, s=test.s, max_gap=0.1)
        >>> fixed.certified, fixed.decide(scores, test.x).shape
        (True, (15060,))
    """
    frozen, table = FrozenScores.given_for(target, scores, from_logits, additive), features.read_table(x)
    width, signs = len(frozen.margins()), directions.required(monotone, table)
    terms = Terms.of(
        target, width, max_gap=max_gap, min_ratio=min_ratio, favourable=favourable, positive_rate=positive_rate,
        threshold=None if threshold == Options.threshold else threshold, pairs=pairs, reference=reference,
        confidence=confidence, seed=seed,
    )  # fmt: skip
    if width > 1 and any(signs):
        raise ValueError(f"monotone is about one score, but there is one for each of {width} classes.")
    given = {"the scores": stand_in(scores), "f": f, "s": s, "y": y, "cluster": cluster, "sample_weight": sample_weight}
    model = ScoredTable(frozen, table, signs, additive, use_sensitive)
    return certified_repair(
        model, terms, certify, x, given, Declared(categorical, continuous), favourable=favourable, reference=reference
    )


class ScoredTable(NamedTuple):
    """A frozen model of which only the scores are known, with the columns that a correction may read."""

    frozen: FrozenScores
    table: features.InputColumns
    signs: list[int]
    additive: bool
    use_sensitive: bool

    def scores(self, rows: np.ndarray) -> FrozenScores:
        return self.frozen.take(rows)

    def columns(self, reading: Reading) -> features.InputColumns:
        return features.taken(self.table, reading.rows.positions)

    def fit(self, reading: Reading, options: Options, aim: float) -> Iterator[Adjustment]:
        columns, margins = self.columns(reading), self.scores(reading.rows.positions).margins()[:1]

        def rough(values: np.ndarray, there: np.ndarray) -> bool:
            """Whether a column behaves like codes: the groups or the scores jump from value to value."""
            for name, (_, batch) in reading.encoded.items():
                both = np.flatnonzero(there[known := reading.cohort.known(name)])
                if len(both) and jumps(
                    values[(np.cumsum(there) - 1)[known[both]]], batch.take(both), margins[:, known[both]]
                ):
                    return True
            return False

        unread = [] if self.use_sensitive else features.sensitive(columns, reading)
        encodings = features.fit(columns, reading.person, self.signs, self.additive, rough, unread)
        encodings = [encoding.profiled(*column) for encoding, column in zip(encodings, self.table, strict=True)]
        most = c.MAX_VALUES // sum(encoding.size for encoding in encodings)
        reading = reading.sampled(most, options.seed)
        fitted = FittedNetwork(Part(self, reading), options, aim, encodings)
        if unread:
            titles = listed([plain(self.table[at][0].title) for at in unread])
            fitted.notes = (
                f"The correction does not read {titles}, which is the sensitive attribute or one of its groups.",
            )
        yield from map(fitted.trained, [False] if self.additive else Trainer.forms(fitted.inputs))


class FittedNetwork(Adjustment):
    def __init__(self, part: Part, options: Options, aim: float, encodings: list[features.Encoding]) -> None:
        super().__init__(part, options, aim, Schedule.batches())
        assert isinstance(part.model, ScoredTable)
        self.model, frozen, logits, person = (
            part.model,
            self.frozen,
            population.single_logit(self.margins),
            part.reading.person,
        )
        centre = self.cut if options.target == "decision" else anonymous(np.median(logits)[None], logits, person).item()
        self.network = NetworkCorrection(
            encodings, centre, self.deviation, torch.nn.Sequential(), frozen.from_logits, 0.0,
            population.bands(logits, person), frozen.link, frozen.names,
        )  # fmt: skip
        how = "a table of points" if self.model.additive else "a small network"
        self.description = f"A frozen model's scores, corrected by {how} on {len(encodings):,} column(s)"
        self.inputs = self.network.inputs(self.margins, self.model.columns(part.reading))

    def trained(self, narrow: bool) -> "FittedNetwork":
        """A copy that has learnt its correction."""
        signs = np.concatenate([[0], *map(features.Encoding.signs, self.network.encodings, self.model.signs)])
        module = layers(*Trainer(self, self.inputs, signs).train(not self.model.additive, narrow)).requires_grad_(False)
        (found := copy.copy(self)).network = self.network._replace(module=module, trained=module)
        found.sums, found._biases = found.network.apply(self.inputs), {0.0: 0.0}
        return found

    def added(self, part: Part) -> tuple[np.ndarray, Any]:
        rows = part.scores().margins(), self.model.columns(part.reading)
        return self.network.shift(*rows), self.network.at(0, 1).shift(*rows) if self.model.additive else 1.0

    def correction(self, strength: float, threshold: float) -> NetworkCorrection:
        return self.network.at(strength, self.bias(strength))._replace(threshold=threshold)

    def directions(self) -> list[dict[str, Any]]:
        columns = self.model.columns(self.part.reading)
        return (
            directions.observed(self.network, self.margins, columns, self.model.signs) if len(self.margins) == 1 else []
        )

    def refusal(self, strength: float) -> str:
        if self.link != "identity" or self.margins.min() < 0:
            return ""
        below = (self.margins + self.shift(self.part)(strength) < 0).mean()
        return (
            f"No prediction is negative, but added points would make {below:.0%} of them so. Leave additive out, for a "
            "correction by a factor, or repair the predictions' logarithms."
        ) * int(below > c.MOST_NEGATIVE)
