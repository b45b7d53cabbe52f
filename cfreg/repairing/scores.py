"""A frozen model's scores: from the user's container to logits, and back."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit

from ..auditing.constants import FEWEST_OTHER_DECISIONS
from ..data import Column, read
from ..data.containers import is_tensor
from . import constants as c
from .links import Link, response

_EPSILON = 1e-12  # The least distance of a probability from 0 and 1, so that its logit is finite.


class FrozenScores(NamedTuple):
    given: Any
    values: np.ndarray  # (n, columns)
    from_logits: bool  # they are margins, and otherwise predictions
    link: Link = "logistic"
    names: Sequence[str] = ()  # of the columns, if they are named by text
    raw: bool = False  # They come straight from a linear layer, so they are surely logits.

    @classmethod
    def read(cls, given: Any, from_logits: bool, link: Link = "logistic") -> "FrozenScores":
        columns = read({"scores": given}).columns["scores"]
        if any(column.text for column in columns):
            raise ValueError("scores must be numbers, but holds text.")
        values = np.array([column.values for column in columns], np.float64).T
        if link in ("identity", "log") and len(columns) > 1:
            raise ValueError(f"scores has {len(columns)} columns, but a regression's repair takes one.")
        if not from_logits and link in ("logistic", "softmax") and ((values < 0) | (values > 1)).any():
            raise ValueError("from_logits=False promises probabilities, but scores has values outside 0 to 1.")
        if not from_logits and len(columns) > 1 and (np.abs(values.sum(1) - 1) > 0.01).any():
            raise ValueError("scores has columns that do not sum to 1, so they are not the classes' probabilities.")
        if link in ("logistic", "softmax"):
            link = "softmax" if len(columns) > 2 else "logistic"
        return cls(given, values, from_logits, link, [own.name for own in columns if isinstance(own.name, str)])

    @classmethod
    def given_for(cls, target: str, given: Any, from_logits: bool, additive: bool) -> "FrozenScores":
        """A regression that is never negative is corrected by a factor, and so stays so, unless it gets points."""
        if target != "mean":
            return cls.read(given, from_logits)
        found = cls.read(given, False, "identity")
        if not from_logits and found.values.min(initial=0) >= 0 and found.values.max(initial=0) <= 1:
            return found._replace(link="logistic")
        return found if additive or found.values.min(initial=0) < 0 else found._replace(link="log")

    def take(self, rows: np.ndarray) -> "FrozenScores":
        return self._replace(given=None, values=self.values[rows])

    def look_like_probabilities(self) -> bool:
        return self.from_logits and not self.raw and bool(((self.values >= 0) & (self.values <= 1)).all())

    def refuse_class_probabilities(self) -> None:
        """Logits do not sum to 1 by chance. Probabilities may have been rounded, which only several rows can show."""
        tolerance = 0.01 if len(self.values) >= 10 else 1e-6
        several = self.values.shape[1] > 1 and len(self.values) and self.look_like_probabilities()
        if several and (np.abs(self.values.sum(1) - 1) < tolerance).all():
            raise ValueError(
                "scores sum to 1 in each row, like predict_proba's, but are being read as logits. Pass logits, or make "
                "the repair with from_logits=False."
            )

    def check_scale(self, target: str | None, threshold: float, positive_rate: float | None) -> None:
        """Refuse a classifier's scores that are not what they are being read as."""
        self.refuse_class_probabilities()
        if target == "mean" or self.link != "logistic":
            return
        if self.look_like_probabilities():
            raise ValueError(
                "scores lie between 0 and 1, like probabilities, but are being read as logits. Pass from_logits=False."
            )
        if target != "decision":
            return
        logits = self.logits()
        if positive_rate is not None:
            threshold = float(expit(np.quantile(logits, 1 - positive_rate)))
        above, near = self.above(threshold), np.unique(np.abs(logits))
        one_sided = self.from_logits and not self.raw and (logits.min() >= 0 or logits.max() <= 0)
        if min(above.sum(), (~above).sum()) < FEWEST_OTHER_DECISIONS or min(threshold, 1 - threshold) < _EPSILON:
            found = (
                f"{above.sum():,} of {len(above):,} lie above threshold={threshold:g}, so the decisions are all alike"
            )
        elif one_sided and len(near) >= 1_000 and near[19] < c.EDGE * near[199]:
            found = "they stop at 0, as percentages and logarithms of probabilities do"
        else:
            return
        raise ValueError(
            f"scores run from {self.values.min():.4g} to {self.values.max():.4g}, and are read as "
            f"{'logits' if self.from_logits else 'probabilities'}: {found}. Set threshold= to the probability at which "
            "you decide, which for a rare event is far below 0.5. Pass probabilities with from_logits=False, and any "
            "other score as (score - cutoff) / its standard deviation."
        )

    def margins(self) -> np.ndarray:
        """(outputs, n). Two classes have one output."""
        values = self.values.T
        if self.link == "logistic" and not self.from_logits:
            return logit(np.clip(values[-1:], _EPSILON, 1 - _EPSILON))
        if self.from_logits or self.link == "identity":
            return values[1:] - values[:1] if len(values) == 2 else values
        return np.log(np.maximum(values, _EPSILON))

    def logits(self) -> np.ndarray:
        return self.margins()[0]

    def predictions(self) -> np.ndarray:
        """Of one output."""
        return response(self.link, self.margins())[0] if self.from_logits else self.values[:, -1]

    def column(self, target: str | None, threshold: float) -> Column:
        """The outcome that an audit judges."""
        if target == "score":
            return Column("scores", None, None, self.logits() if self.from_logits else self.values[:, -1])
        return Column("y_pred", None, None, self.predictions() if target == "mean" else self.decisions(threshold) * 1)

    def moved(self, shift: np.ndarray) -> "FrozenScores":
        """With `shift`, (outputs, n) or (n,), added to the margins. A row that it does not move keeps its value."""
        values, shift = self.values.copy(), np.broadcast_to(shift, (margins := self.margins()).shape)
        if self.from_logits:
            values[:, -len(shift) :] += shift.T
        elif self.link == "log":
            values *= np.exp(shift.T)
        elif (moves := shift.any(0)).any():
            margins = (margins + shift)[:, moves]
            values[moves] = expit(margins.T * [-1, 1]) if values.shape[1] == 2 else response(self.link, margins).T
        return self._replace(values=values)

    def above(self, threshold: float) -> np.ndarray:
        return self.logits() > logit(threshold) if self.from_logits else self.values[:, -1] > threshold

    def decisions(self, threshold: float) -> np.ndarray:
        return self.values.argmax(1) if self.link == "softmax" else self.above(threshold)

    def contained(self, values: np.ndarray | None = None) -> Any:
        """The values in the shape and container that came. Or one value a row, in that kind of container."""
        given, whole = self.given, values is None
        if values is None:
            values = self.values if len(np.shape(given)) == 2 else self.values[:, 0]
        if is_tensor(given):
            import torch

            dtype = given.dtype if whole and given.is_floating_point() else None
            return torch.from_numpy(values).to(given.device, dtype)
        if whole and (theirs := np.asarray(given).dtype).kind == "f":
            values = values.astype(theirs)
        package = type(given).__module__.partition(".")[0]
        if package == "pandas" and values.ndim == 2:
            return type(given)(values, given.index, given.columns)
        if package == "pandas":
            series = given if given.ndim == 1 else given.iloc[:, -1]
            return type(series)(values, series.index, name=series.name)
        if package == "polars" and values.ndim == 2:
            return type(given)(values, given.columns, orient="row")
        if package == "polars":
            series = given if len(given.shape) == 1 else given[:, -1]
            return type(series)(series.name, values)
        return values.tolist() if isinstance(given, list | tuple) else values
