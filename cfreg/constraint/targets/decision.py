"""target="decision": z holds class scores, and the gap of the hard decisions is closed."""

from typing import Any

import numpy as np
from scipy.special import expit

from ...data.outcomes import MAX_CLASSES
from ..options import Options
from ..schedule import Processes, Schedule
from ..summary import OutcomeKind
from . import constants as c
from .base import Priced, Target, as_logits, logit, priced_sigmoid
from .quantiles import Quantiles
from .volume import Volume


class Decision(Target):
    """Three or more classes are decided by argmax. Otherwise a margin, the logit of yes, is held against a cut-off."""

    saved: tuple[str, ...] = (*Target.saved, "quantile", "volume", "temperature")
    shapes, columns = "(n,), (n, 1) or (n, classes)", "classes"

    def __init__(self, width: int, options: Options, schedule: Schedule) -> None:
        super().__init__(width, options, schedule)
        self.classes, self.paired = self.kind.distance == "classes", self.kind.outputs < width
        self.quantile = None if options.positive_rate is None else Quantiles(np.array([1 - options.positive_rate]))
        self.volume = None if self.quantile or self.classes else Volume(self.kind.outputs)
        self.temperature = 1.0  # of the sigmoid, at the highest price
        self.refresh()

    @staticmethod
    def kind_of(width: int) -> OutcomeKind:
        return OutcomeKind(width, "classes") if width > 2 else OutcomeKind()

    @classmethod
    def check_shape(cls, shape: tuple[int, ...], width: int, options: Options) -> None:
        if width > MAX_CLASSES or (width > 1 and width not in shape[1:]):
            raise ValueError(
                f'target="{options.target}" needs z of shape {cls.shapes} with {cls.columns} ≤ {MAX_CLASSES:,}, '
                f"but received {shape}. Pick each row's scores with select=."
            )
        cls._check_options(width, options)

    @staticmethod
    def _check_options(width: int, options: Options) -> None:
        if width > 2 and (options.threshold != 0.5 or options.positive_rate is not None):
            name = "threshold" if options.positive_rate is None else "positive_rate"
            raise ValueError(f"{name} applies to binary decisions, but z has {width} classes, decided by argmax.")
        if (options.favourable or 0) >= max(width, 2):
            raise ValueError(f"favourable is {options.favourable}, but the classes are 0 to {max(width, 2) - 1}.")

    def refresh(self) -> None:
        if self.quantile is None:
            chance = np.array(self.options.threshold, ndmin=1)[:, None]
            cut = logit(chance)
        else:
            chance = expit(cut := self.quantile.values()[:, None])
        self.chance, self.cut = (a.item() if a.size == 1 else a.astype(np.float32) for a in (chance, cut))
        self.watched = bool(self.volume and self.volume.rare())
        self.common = self.volume.price if self.volume and self.volume.price.any() else None

    def threshold(self) -> Any:
        return self.options.threshold if self.quantile is None else self.chance

    def terms(self, price: np.ndarray, coefficient: np.ndarray) -> tuple[Any, ...]:
        """The temperature rises with the price.

        A flat sigmoid reaches rows that the loss is sure of and no longer holds, and which any price would then move.
        """
        if self.temperature == 1:
            return coefficient, self.cut, 1.0
        price = np.abs(price).max(0, keepdims=True) if self.classes else np.abs(price)
        return coefficient, self.cut, 1 / (1 + (self.temperature - 1) * np.minimum(price / c.FULL_TEMPERATURE_PRICE, 1))

    def surrogate(self, xp: Any, z: Any, *terms: Any) -> tuple[Any, Any]:
        (coefficient, _, steepness), chain = terms, None
        if not self.options.from_logits:
            z, chain = as_logits(xp, z, self.classes or self.paired)
        if self.classes:
            soft = xp.exp((z - xp.amax(z, 0)) * steepness)
            soft = soft / soft.sum(0)
            cost = (soft * coefficient).sum(0)
            value, slope = cost.sum() - coefficient.sum() / self.width, soft * (coefficient - cost) * steepness
        elif self.paired:
            value, slope = priced_sigmoid(xp, z[1:] - z[:1], *terms)
            slope = xp.concatenate([-slope, slope])
        else:
            value, slope = priced_sigmoid(xp, z, *terms)
        return value, slope if chain is None else slope * chain

    def gradient_sizes(self, xp: Any, z: Any, gradient: Any) -> tuple[Any, Any, Any]:
        """In logits. A calibrated model's cross-entropy has a mean |gradient| of 2 p (1 − p)."""
        if self.classes or self.paired:
            p = xp.softmax(z, 0) if self.options.from_logits else z
            gradient = gradient if self.options.from_logits else gradient * p
            gradient = gradient - p * gradient.sum(0)
        else:
            p = xp.sigmoid(z) if self.options.from_logits else z
            gradient = gradient if self.options.from_logits else gradient * p * (1 - p)
        return xp.abs(gradient).sum(0), gradient.sum(0), 2 * (p * (1 - p)).sum(0)

    def margin(self, z: np.ndarray) -> np.ndarray:
        """For classes, the lead of the first over the second."""
        if self.classes:
            second, first = np.partition(z, -2, axis=0)[-2:, None]
            return first - second if self.options.from_logits else logit(first / (first + second + 1e-30))
        if self.options.from_logits:
            return z[1:] - z[:1] if self.paired else z
        return logit(z[1:] if self.paired else z)

    def hard(self, z: np.ndarray) -> np.ndarray:
        if self.classes:
            return z.argmax(0) == np.arange(self.width)[:, None]
        if self.options.from_logits or self.quantile is not None:
            return self.margin(z) > self.cut
        return (z[1:] if self.paired else z) > self.chance

    @property
    def started(self) -> bool:
        return self.quantile is None or self.quantile.started

    def start(self, z: np.ndarray, weight: np.ndarray | None, rows: float, processes: Processes) -> None:
        assert self.quantile
        self.quantile.start(self.margin(z)[0], weight, processes)
        self.refresh()

    def follow(self, z: np.ndarray, weight: np.ndarray | None) -> None:
        """A confident network leaves no row on the slope of a steep sigmoid, where a price could move it."""
        margin = self.margin(z)
        size = np.sqrt(np.square(margin).mean()) if self.classes else margin.std(1).mean()
        self.temperature = max(1.0, c.TEMPERATURE * float(size))
        if self.quantile:
            self.quantile.hold_out(margin[0], weight)
        super().follow(z, weight)

    def sums(self, z: np.ndarray, weight: np.ndarray | None, priced: Priced) -> Any:
        if self.quantile:
            return self.quantile.count(self.margin(z)[0], weight)
        if self.volume and (
            self.schedule.due(priced.step, c.COUNT_EVERY) or (self.watched and self.schedule.learns(priced.step))
        ):
            return self.volume.count(self.margin(z), self.cut, priced, weight)
        return None

    def update(self, sums: Any, rows: float) -> None:
        if self.quantile:
            self.quantile.learn(sums, rows, self.schedule.memory)
        elif self.volume:
            self.volume.learn(sums, *(c.VOLUME_GAIN if self.schedule.memory else c.ROUND_VOLUME_GAIN))
        self.refresh()
