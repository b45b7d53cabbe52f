"""target="score": z is one score a row, and the gap is closed at every cut-off."""

from typing import Any

import numpy as np
from scipy.special import ndtri

from ..options import Options
from ..schedule import Processes, Schedule
from ..summary import OutcomeKind
from . import constants as c
from .base import Priced, Target, as_logits, logit, priced_sigmoid
from .quantiles import Quantiles


class Score(Target):
    """One decision at each of several running quantiles. Between two of them the gap has little room to grow."""

    saved = (*Target.saved, "quantiles")

    def __init__(self, width: int, options: Options, schedule: Schedule) -> None:
        super().__init__(width, options, schedule)
        levels = (np.arange(c.CUTOFFS) + 0.5) / c.CUTOFFS
        self.quantiles = Quantiles(levels)
        self._heights_per_width = c.SCORE_HEIGHT * np.sqrt(levels * (1 - levels))
        self._deviations = 2 * float(ndtri(levels[-1]))  # between the outermost cut-offs of a normal score
        self.refresh()

    @staticmethod
    def kind_of(width: int) -> OutcomeKind:
        return OutcomeKind(c.CUTOFFS, "each")

    @classmethod
    def check_shape(cls, shape: tuple[int, ...], width: int, options: Options) -> None:
        if width != 1 + options.paired:
            raise ValueError(
                f'target="score" needs one score a row, (n,) or (n, 1), but z has shape {shape}. '
                "For two class logits, pass select=lambda z: z[:, 1] - z[:, 0]."
            )

    def refresh(self) -> None:
        """Each sigmoid spans the way to its neighbours, so together they have a slope everywhere.

        That slope is in proportion to z's spread, as is a squared error's, so z's units do not matter.
        """
        cuts = self.quantiles.values()
        spread = (cuts[-1] - cuts[0]) / self._deviations
        self.reference_scale = c.SCORE_GRADIENT * float(spread)
        apart = np.abs(np.concatenate([cuts[1:2] - cuts[:1], (cuts[2:] - cuts[:-2]) / 2, cuts[-1:] - cuts[-2:-1]]))
        widths = np.maximum(apart, c.NARROWEST * spread) if spread > 0 else np.ones(len(cuts))
        self.cuts, self._steepness, self._heights = np.array(
            [cuts, 1 / widths, widths * self._heights_per_width * spread]
        )[..., None]

    def terms(self, price: np.ndarray, coefficient: np.ndarray) -> tuple[np.ndarray, ...]:
        return coefficient * self._heights, self.cuts, self._steepness

    def surrogate(self, xp: Any, z: Any, *terms: Any) -> tuple[Any, Any]:
        z, chain = (z, None) if self.options.from_logits else as_logits(xp, z, self.options.paired)
        value, slope = priced_sigmoid(xp, z[1:] - z[:1] if self.options.paired else z, *terms)
        slope = slope.sum(0)[None]
        slope = xp.concatenate([-slope, slope]) if self.options.paired else slope
        return value, slope if chain is None else slope * chain

    def gradient_sizes(self, xp: Any, z: Any, gradient: Any) -> tuple[Any, Any, Any]:
        if not self.options.paired:
            return super().gradient_sizes(xp, z, gradient)
        p = xp.softmax(z, 0) if self.options.from_logits else z
        gradient = gradient if self.options.from_logits else gradient * p
        return xp.abs(own := gradient[1] - p[1] * gradient.sum(0)), own, 1.0

    def _score(self, z: np.ndarray) -> np.ndarray:
        if not self.options.from_logits:
            return logit(z[-1])
        return z[1] - z[0] if self.options.paired else z[0]

    def hard(self, z: np.ndarray) -> np.ndarray:
        return self._score(z) > self.cuts

    @property
    def started(self) -> bool:
        return self.quantiles.started

    def start(self, z: np.ndarray, weight: np.ndarray | None, rows: float, processes: Processes) -> None:
        self.quantiles.start(self._score(z), weight, processes)
        self.refresh()

    def follow(self, z: np.ndarray, weight: np.ndarray | None) -> None:
        self.quantiles.hold_out(self._score(z), weight)
        super().follow(z, weight)

    def sums(self, z: np.ndarray, weight: np.ndarray | None, priced: Priced) -> np.ndarray | None:
        return self.quantiles.count(self._score(z), weight) if self.schedule.learns(priced.step) else None

    def update(self, sums: np.ndarray, rows: float) -> None:
        self.quantiles.learn(sums, rows, self.schedule.memory)
        self.refresh()
