"""What a penalty asks of a target, and what the targets with cut-offs share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...storage.stateful import Stateful
from ..options import Options
from ..schedule import Processes, Schedule
from ..summary import OutcomeKind


class Priced(NamedTuple):
    """A batch's prices, as a target's running figures need them."""

    step: int
    price: np.ndarray  # (outputs, n)
    effect: Callable[[], float]  # The gradient that a price of 1 gives a row, relative to the usual loss's.


class Target(Stateful):
    """A subclass gives the real outcome, `hard`, and its smooth `surrogate`. z is always (width, n).

    To keep running figures of z, it adds `start`, `sums` and `update`. All attributes share them.
    """

    saved: tuple[str, ...] = ("steered",)
    unit = 1.0  # what a difference of 1 in `hard` is in the user's units
    common: np.ndarray | None = None  # (outputs, 1): a price that every row pays
    reference_scale = 1.0  # the scale of the loss that a weight of 1 suits

    def __init__(self, width: int, options: Options, schedule: Schedule) -> None:
        self.width, self.options, self.schedule = width, options, schedule
        self.kind = self.kind_of(width)
        self.steered = False  # by held-out rows

    @staticmethod
    def kind_of(width: int) -> OutcomeKind:
        raise NotImplementedError

    @classmethod
    def check_shape(cls, shape: tuple[int, ...], width: int, options: Options) -> None:
        """Refuse a z of the user's shape, with `width` values a row, that does not suit this target and its options."""

    def hard(self, z: np.ndarray) -> np.ndarray:
        """The real outcome, (outputs, n), of order 1."""
        raise NotImplementedError

    def terms(self, price: np.ndarray, coefficient: np.ndarray) -> tuple[Any, ...]:
        """All that `surrogate` needs besides z. Each is a float, or broadcasts to (outputs, n)."""
        raise NotImplementedError

    def surrogate(self, xp: Any, z: Any, *terms: Any) -> tuple[Any, Any]:
        """Σ charge × the smooth outcome, and its derivative by z. `xp` is NumPy, or torch for a z on a device."""
        raise NotImplementedError

    def gradient_sizes(self, xp: Any, z: Any, gradient: Any) -> tuple[Any, Any, Any]:
        """For each row: the size of a loss's gradient, its signed part, and the usual loss's size."""
        if not self.options.from_logits:
            gradient = gradient * z * (1 - z)
        return xp.abs(gradient).sum(0), gradient.sum(0), 1.0

    @property
    def started(self) -> bool:
        """It has the running figures that it needs."""
        return True

    def start(self, z: np.ndarray, weight: np.ndarray | None, rows: float, processes: Processes) -> None:
        raise NotImplementedError

    def sums(self, z: np.ndarray, weight: np.ndarray | None, priced: Priced) -> Any:
        """Over the rows, for `update`; or None."""

    def update(self, sums: Any, rows: float) -> None:
        raise NotImplementedError

    def follow(self, z: np.ndarray, weight: np.ndarray | None) -> None:
        """Adapt to the held-out rows that steer."""
        self.steered = True
        self.refresh()

    def refresh(self) -> None:
        """Set what follows from the options and the running figures."""

    def retune(self, options: Options) -> None:
        self.check_shape((0, self.width), self.width, options)
        self.options = options
        self.refresh()

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.refresh()

    def threshold(self) -> Any:
        return self.options.threshold


def logit(probability: np.ndarray) -> np.ndarray:
    return as_logits(np, probability)[0]


def as_logits(xp: Any, probability: Any, of_classes: bool = False) -> tuple[Any, Any]:
    """With their derivative by the probabilities."""
    tiny = xp.finfo(probability.dtype).eps
    inside = probability.clip(tiny, 1 if of_classes else 1 - tiny)
    rest = 1 if of_classes else 1 - inside
    return xp.log(inside / rest), (inside == probability) / (inside * rest)


def priced_sigmoid(xp: Any, margin: Any, coefficient: Any, cut: Any, steepness: Any) -> tuple[Any, Any]:
    """Σ charge × (σ((margin − cut) × steepness) − ½), and its derivative. σ is steepest where a decision flips.

    Without the ½, a model that is undecided would pay for how the groups happen to fall into batches. That would show
    in the loss, and mislead a learning-rate finder.
    """
    plain = isinstance(cut, float) and isinstance(steepness, float) and (cut, steepness) == (0, 1)
    soft = xp.tanh(margin * 0.5 if plain else (margin - cut) * (steepness * 0.5)) * 0.5  # NumPy's fastest way
    slope = coefficient * (0.25 - soft * soft)
    return (coefficient * soft).sum(), slope if plain else slope * steepness
