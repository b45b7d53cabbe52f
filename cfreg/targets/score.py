"""target="score": z is one score a row, and the gap is closed at every cut-off."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._runtime.ranks import Ranks
from ..core import Outcomes, Quantiles, Quote, Rows
from ..inputs import Options, Schema
from ..propensity import Propensity
from . import constants as c
from . import logits
from .outcome import OutcomeTarget


class Score(OutcomeTarget):
    """One decision at each of several running quantiles. Between two of them the gap has little room to grow."""

    uses = ("max_gap", "from_logits")
    saved = (*OutcomeTarget.saved, "quantiles")

    def __init__(self, width: int, propensity: Propensity, options: Options, ranks: Ranks) -> None:
        super().__init__(width, propensity, options, ranks, Outcomes(c.CUTOFFS, "each"))
        levels = (np.arange(c.CUTOFFS) + 0.5) / c.CUTOFFS
        self.quantiles, self.game.gain = Quantiles(levels), logits.gain(levels)[:, None].astype(np.float32)
        self.game.firm = True  # a squared error resists some ten times more than a cross-entropy
        self._heights = c.SCORE_FORCE * np.sqrt(levels * (1 - levels))
        self._deviations = 2 * float(torch.special.ndtri(torch.tensor(levels[-1], device="cpu")))  # in a normal score
        self._place()

    @staticmethod
    def check_options(options: Options) -> None:
        logits.check_rate(options)

    @classmethod
    def check_z(cls, z: Tensor, width: int, options: Options) -> None:
        if width != 1:
            raise ValueError(
                f'target="score" needs one score a row, (n,) or (n, 1), but z has shape {tuple(z.shape)}. '
                "For two class logits, pass select=lambda z: z[:, 1] - z[:, 0]."
            )
        logits.check_range(z, options)

    @staticmethod
    def check_size(width: int, schema: Schema) -> None:
        OutcomeTarget.check_size(c.CUTOFFS, schema)

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._place()

    def _place(self) -> None:
        """Each sigmoid spans the way to its neighbours, so together they have a slope everywhere.

        That slope is in proportion to z's spread, as is a squared error's, so z's units do not matter.
        """
        self.cuts = cuts = self.quantiles.values()
        spread = (cuts[-1] - cuts[0]) / self._deviations
        apart = np.abs(np.concatenate([cuts[1:2] - cuts[:1], (cuts[2:] - cuts[:-2]) / 2, cuts[-1:] - cuts[-2:-1]]))
        widths = np.maximum(apart, c.NARROWEST * spread) if spread > 0 else np.ones(len(cuts))
        self._shape = np.array([cuts, 1 / widths, widths * self._heights * spread])

    def soft(self, z: Tensor, view: Quote) -> Tensor:
        cuts, steepness, heights = torch.from_numpy(self._shape).to(z.device, z.dtype).unbind()
        z = z if self.options.from_logits else z.logit(torch.finfo(z.dtype).eps)
        return ((z - cuts) * steepness).sigmoid() * heights

    def _score(self, z: np.ndarray) -> np.ndarray:
        return z[0] if self.options.from_logits else logits.logit(z[0])

    def hard(self, z: np.ndarray) -> np.ndarray:
        return self._score(z) > self.cuts[:, None]

    @property
    def started(self) -> bool:
        return self.quantiles.started

    def start(self, z: np.ndarray, weight: np.ndarray | None, rows: Rows) -> None:
        self.quantiles.start(*logits.gathered(self._score(z), weight, self.ranks))
        self._place()

    def follow(self, z: np.ndarray, weight: np.ndarray | None) -> None:
        self.quantiles.hold_out(self._score(z), weight)
        self._place()

    def observe(self, z: np.ndarray, outcome: np.ndarray, weight: np.ndarray | None, view: Quote) -> np.ndarray:
        return self.quantiles.count(self._score(z), weight)

    def absorb(self, sums: np.ndarray, rows: Rows) -> None:
        self.quantiles.learn(sums, rows.count, self.options.whole)
        self._place()
