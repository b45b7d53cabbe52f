"""What the fair stage needs of a trained booster."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ..repairing.links import Link

T = TypeVar("T")
Derivatives = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # of the stage's sums. All are (outputs, n)

# The fair trees. They need little detail, and more would let them learn which rows belong to which group.
LEAVES, RATE, BINS = 31, 0.15, 255  # The most leaves, the learning rate and the bins of a column.
ROWS_PER_LEAF = 500  # The rows in a leaf, on average.
LEAF_SHARE, LEAF_ROWS = 0.002, 20  # The least size of a leaf, as a share of the rows and as a count.

ELSEWHERE = "Correct its scores with cfreg.repair, which takes any model."


def leaves(rows: int, theirs: int) -> int:
    """No more than the booster's own trees have."""
    return min(max(rows // ROWS_PER_LEAF, 4), LEAVES, theirs or LEAVES)


class Trees:
    """A booster of the user's, which is never changed. It grows a stage of more trees, and adds them to a copy."""

    link: Link | None  # None after a custom objective
    width: int  # the library's outputs for a row
    parallel = 1  # the trees that each output gets in a round
    rounds: int

    def __init__(self, booster: Any, settings: dict[str, Any]) -> None:
        """`settings` are those of an estimator that its booster does not hold."""
        self.booster, self.settings = booster, settings

    @property
    def outputs(self) -> int:
        """The margins of a row. A softmax of two classes has one, their difference, and its link is the logistic."""
        return 1 if self.width == 2 else self.width

    def copies(self, strength: float, bias: float, trees: list[T]) -> list[tuple[T, float, float]]:
        """For `extended`: each of a stage's trees, with the factor on its leaves and what is then added to them."""
        # SHAP and ONNX need every round to have as many trees, so a tree is repeated where the booster has several.
        parts = np.repeat([-0.5, 0.5] if self.width == 2 else [1.0], self.parallel) / self.parallel
        return [
            (tree, part * strength, part * bias * (at < self.outputs))
            for at, tree in enumerate(trees if strength else [])
            for part in parts.tolist()
        ]

    @classmethod
    def of_model(cls, model: Any, settings: dict[str, Any]) -> "Trees":
        raise NotImplementedError

    @classmethod
    def fitted(cls, estimator: Any, x: Any, y: Any, params: dict[str, Any]) -> tuple["Trees", np.ndarray | None]:
        """Runs the estimator's `fit`. Also gives those rows' margins if it ends with them, to save predicting them."""
        raise NotImplementedError

    def margins(self, x: Any, offset: np.ndarray | None = None) -> np.ndarray:
        """(outputs, n), as the link takes them. `offset` is laid out likewise."""
        raise NotImplementedError

    def stage(self, x: Any, seed: int) -> "Stage":
        raise NotImplementedError

    def extended(self, stage: Any, strength: float, bias: float) -> Any:
        """A new booster: this one, then the trees of a stage's booster, scaled, with `bias` added to the first."""
        raise NotImplementedError

    def added(self, x: Any, first: int) -> np.ndarray:
        """What the rounds from this one on add to the margins."""
        raise NotImplementedError

    def until(self, rounds: int) -> "Trees":
        """Its first rounds."""
        raise NotImplementedError

    @staticmethod
    def content(booster: Any) -> bytes:
        raise NotImplementedError

    @staticmethod
    def from_content(content: bytes) -> Any:
        raise NotImplementedError


class Stage:
    """Trees that start from 0, under the booster's own constraints."""

    booster: Any

    def grow(self, derivatives: Derivatives) -> None:
        """One round."""
        raise NotImplementedError

    def sums(self, x: Any = None) -> np.ndarray:
        """(outputs, n), for these rows or for those that it grows on."""
        raise NotImplementedError


def unknown_link(objective: str) -> ValueError:
    return ValueError(
        f"The objective {objective!r} has no logistic, softmax, identity or log link to one prediction a row, so trees "
        f"cannot be added to it fairly. {ELSEWHERE}"
    )


def by_output(values: np.ndarray) -> np.ndarray:
    """From a library's (n,) or (n, outputs)."""
    return np.asarray(values, np.float64).reshape(len(values), -1).T


def as_margins(values: np.ndarray) -> np.ndarray:
    """From a library's raw outputs as `by_output` gives them. Two classes have one margin."""
    return values[1:] - values[:1] if len(values) == 2 else values


def by_row(values: np.ndarray) -> np.ndarray:
    return values[0] if len(values) == 1 else values.T
