"""A frozen model's scores: from the user's container to logits, and back."""

from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import expit, logit

from ..data import Column, read

_SUREST = 1e-12  # a probability of 0 or 1 counts as this far from it


class FrozenScores(NamedTuple):
    given: Any
    values: np.ndarray  # (n, 1) or (n, 2)
    from_logits: bool

    @classmethod
    def read(cls, given: Any, from_logits: bool) -> "FrozenScores":
        columns = read({"scores": given}).columns["scores"]
        if len(columns) > 2:
            raise ValueError(f"scores has {len(columns)} columns, but a repair takes one score a row, or two classes'.")
        if any(column.values.dtype.kind == "U" for column in columns):
            raise ValueError("scores must be numbers, but holds text.")
        values = np.array([column.values for column in columns], np.float64).T
        if not from_logits and ((values < 0) | (values > 1)).any():
            raise ValueError("from_logits=False promises probabilities, but scores has values outside 0 to 1.")
        if not from_logits and len(columns) == 2 and (np.abs(values.sum(1) - 1) > 0.01).any():
            raise ValueError("scores has two columns that do not sum to 1, so they are not two classes' probabilities.")
        return cls(given, values, from_logits)

    def take(self, rows: np.ndarray) -> "FrozenScores":
        return FrozenScores(None, self.values[rows], self.from_logits)

    def look_like_probabilities(self) -> bool:
        return self.from_logits and bool(((self.values >= 0) & (self.values <= 1)).all())

    def logits(self) -> np.ndarray:
        if not self.from_logits:
            return _logit(self.values[:, -1])
        return self.values[:, 0] if self.values.shape[1] == 1 else self.values[:, 1] - self.values[:, 0]

    def column(self) -> Column:
        return Column("scores", None, None, self.values[:, -1] if not self.from_logits else self.logits())

    def moved(self, shift: np.ndarray) -> "FrozenScores":
        """With `shift` added to the logits. A row that it does not move keeps its very value."""
        values, moves = self.values.copy(), shift != 0
        if self.from_logits:
            values[:, -1] += shift
        else:
            logits = (self.logits() + shift)[moves, None]
            values[moves] = expit(logits * [-1, 1][-values.shape[1] :])
        return self._replace(values=values)

    def above(self, threshold: float) -> np.ndarray:
        return self.logits() > logit(threshold) if self.from_logits else self.values[:, -1] > threshold

    def contained(self, values: np.ndarray | None = None) -> Any:
        """The values in the shape and container that came. Or one value a row, in that kind of container."""
        given, whole = self.given, values is None
        if values is None:
            values = self.values if len(np.shape(given)) == 2 else self.values[:, 0]
        if isinstance(given, torch.Tensor):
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


def _logit(probability: np.ndarray) -> np.ndarray:
    return logit(np.clip(probability, _SUREST, 1 - _SUREST))
