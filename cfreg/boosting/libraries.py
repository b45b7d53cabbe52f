"""What the fair stage needs of a trained booster. Neither library is imported until one of its objects is met."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..repairing.links import Link

Derivatives = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # of the stage's sums. All are (outputs, n)

# The fair trees. They need little detail, and more would let them learn which rows belong to which group.
LEAVES, RATE, BINS = 31, 0.15, 255
ROWS_PER_LEAF = 500  # on average
LEAF_SHARE, LEAF_ROWS = 0.002, 20  # the least in a leaf

ELSEWHERE = "Correct its scores with cfreg.repair, which takes any model."


def leaves(rows: int, theirs: int) -> int:
    """No more than the booster's own trees have."""
    return min(max(rows // ROWS_PER_LEAF, 4), LEAVES, theirs or LEAVES)


class Trees:
    """A booster of the user's, which is never changed. It grows a stage of more trees, and adds them to a copy."""

    link: Link | None  # None after a custom objective
    outputs: int
    rounds: int

    def __init__(self, booster: Any, settings: dict[str, Any]) -> None:
        """`settings` are those of an estimator that its booster does not hold."""
        self.booster, self.settings = booster, settings

    @staticmethod
    def kind(model: Any) -> type["Trees"]:
        if library(model) == "lightgbm":
            from .lightgbm import LightGBM

            return LightGBM
        from .xgboost import XGBoost

        return XGBoost

    @staticmethod
    def of(model: Any, settings: dict[str, Any] | None = None) -> "Trees":
        """From a booster, or a fitted estimator."""
        return Trees.kind(model).of_model(model, settings or {})

    @classmethod
    def of_model(cls, model: Any, settings: dict[str, Any]) -> "Trees":
        raise NotImplementedError

    @classmethod
    def fitted(cls, estimator: Any, x: Any, y: Any, params: dict[str, Any]) -> tuple["Trees", np.ndarray | None]:
        """Runs the estimator's `fit`. Also gives those rows' margins if it ends with them, as they are dear anew."""
        raise NotImplementedError

    def margins(self, x: Any, offset: np.ndarray | None = None) -> np.ndarray:
        """(outputs, n), as the link takes them. `offset` is laid out likewise."""
        raise NotImplementedError

    def stage(self, x: Any, seed: int) -> "Stage":
        raise NotImplementedError

    def extended(self, stage: "Stage", strength: float, bias: float) -> Any:
        """A new booster: this one, then the stage's trees with their leaves scaled, and `bias` added to the first."""
        raise NotImplementedError

    def added(self, x: Any, first: int) -> np.ndarray:
        """What the rounds from this one on add to the margins."""
        raise NotImplementedError

    @staticmethod
    def rounds_of(booster: Any) -> int:
        return booster.current_iteration() if library(booster) == "lightgbm" else booster.num_boosted_rounds()

    def content(self) -> bytes:
        raise NotImplementedError

    @staticmethod
    def from_content(name: str, content: bytes) -> Any:
        if name == "lightgbm":
            import lightgbm

            return lightgbm.Booster(model_str=content.decode())
        import xgboost

        return xgboost.Booster(model_file=bytearray(content))


class Stage:
    """Trees that start from 0, under the booster's own constraints."""

    booster: Any

    def grow(self, derivatives: Derivatives) -> None:
        """One round."""
        raise NotImplementedError

    def sums(self, x: Any = None) -> np.ndarray:
        """(outputs, n), for these rows or for those that it grows on."""
        raise NotImplementedError


def library(model: Any) -> str:
    packages = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    name = type(model).__name__
    if "XGBRF" in name:
        raise TypeError(f"A {name} averages its trees, so no more can be added to it. {ELSEWHERE}")
    for package in {"lightgbm", "xgboost"} & packages:
        return package
    raise TypeError(f"To take fair trees, a model must be LightGBM's or XGBoost's, but is a {name}. {ELSEWHERE}")


def unknown_link(objective: str) -> ValueError:
    return ValueError(
        f"The objective {objective!r} has no logistic, softmax, identity or log link to one prediction a row, so trees "
        f"cannot be added to it fairly. {ELSEWHERE}"
    )


def by_output(values: np.ndarray) -> np.ndarray:
    """From a library's (n,) or (n, outputs)."""
    return np.asarray(values, np.float64).reshape(len(values), -1).T


def by_row(values: np.ndarray) -> np.ndarray:
    return values[0] if len(values) == 1 else values.T
