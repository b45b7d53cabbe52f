"""A model's outcome as the audit reads it."""

from typing import Any, NamedTuple

import numpy as np

from ..data import Column, Outcome, hard_labels, read_outcome
from ..data.labels import position


class Decided(NamedTuple):
    """A model's outcome, and which of it the groups are compared on."""

    outcome: Outcome
    output: int = -1
    no_ratio: str = ""  # why ratios do not apply, if they do not
    opposite: Any = None  # the other of two decisions, if neither was named as the favourable one
    labels: list[Any] | None = None  # all the decisions that can be made

    @classmethod
    def read(
        cls,
        columns: list[Column],
        target: str,
        favourable: Any,
        weight: np.ndarray | None,
        labels: list[Any] | None = None,
    ) -> "Decided":
        """The weights place a score's cut-offs. `labels` are the decisions that can be made, if they are known."""
        if target == "mean" and len(columns) > 1:
            raise ValueError(f"y_pred has {len(columns)} columns. Audit one regression output at a time.")
        outcome = read_outcome(columns, target, weight, labels)
        if target == "mean":
            if favourable is not None:
                raise ValueError(f'favourable names a decision, and target="mean" has none, but it is {favourable!r}.')
            signed = (outcome.values < 0).any()
            return cls(
                outcome, no_ratio="some outputs are negative, so a ratio means nothing. Use max_gap." * int(signed)
            )
        if target == "score":
            labels, of = [False, True], "the decisions score > cutoff"
        else:
            labels, of = (
                labels or np.unique(np.hstack([np.unique(hard_labels([c])) for c in columns])).tolist(),
                "y_pred",
            )
        return cls._counting(outcome, favourable, labels, of)._replace(labels=labels)

    @classmethod
    def _counting(cls, outcome: Outcome, favourable: Any, labels: list[Any], of: str) -> "Decided":
        if favourable is None:
            unclear = outcome.classes or any(isinstance(label, str) for label in labels)
            if unclear:
                return cls(outcome, no_ratio=f"pass favourable= to the audit, one of {labels[:10]}.")
            counted = next(iter(outcome.labels), 1)
            return cls(outcome, opposite=next((other for other in labels if other != counted), type(counted)(0)))
        output = position("favourable", favourable, labels, of)
        if outcome.classes:
            return cls(outcome, output)
        values = outcome.values if labels[output] == outcome.labels[0] else ~outcome.values
        return cls(outcome._replace(values=values, labels=[labels[output]]))

    @property
    def target(self) -> str:
        return {"cutoff": "score", "label": "labels"}.get(
            self.outcome.each, "decision" if self.outcome.labels else "mean"
        )

    @property
    def counted(self) -> list[Any]:
        """The decisions for which a ratio must hold."""
        opposite = [] if self.opposite is None else [self.opposite]
        return [self.outcome.labels[self.output], *opposite] if self.outcome.labels else []

    def parts(self) -> "list[Decided]":
        """Each label or cut-off as a decision of its own."""
        if not self.outcome.each:
            return [self]
        return [self._replace(outcome=Outcome(values[None], self.outcome.labels)) for values in self.outcome.values]

    def content(self) -> np.ndarray:
        """(outputs, n), by which rows can be put in order. Several decisions become one number."""
        values = self.outcome.values
        return np.array([sum(row * 2.0 ** (at % 50) for at, row in enumerate(values))]) if self.outcome.each else values
