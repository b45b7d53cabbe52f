"""What the decision and mean targets share: an adversary that is a function of F alone.

With r = (S − π) / (π (1 − π)), the gap at F is E[r Ŷ | F], so

    ΔCF = sup over |a| ≤ 1 of E[r a(F) Ŷ].

This is the paper's Q with h restricted to a(F) Ŷ / (π (1 − π)). The model descends on a differentiable stand-in for Ŷ,
while a ascends on the real one, so the real gap is what closes. With more groups there is one a per group, against
the rest. `StratumPrices` and `SmoothPrices` hold a for categorical and for continuous F.
"""

import numpy as np
import torch
from torch import Tensor

from ..gaps import check_cells, output_scale
from ..inputs import Batch, Schema
from ..options import Options
from ..propensity import Propensity
from ..ranks import Ranks
from .base import Z_LIMIT, Target
from .budget import Budget
from .prices import GAP_EVERY
from .smooth import SmoothPrices
from .strata import StratumPrices


class OutcomeTarget(Target):
    statistic = "gap"
    saved: tuple[str, ...] = ("prices", "budget")

    def __init__(
        self, width: int, propensity: Propensity, options: Options, ranks: Ranks, *, outputs: int, classes: bool
    ) -> None:
        super().__init__(width, propensity, options, ranks)
        holder = SmoothPrices if propensity.schema.continuous else StratumPrices
        self.prices = holder(outputs, classes, propensity, ranks, options.seed)
        self.budget = Budget(options.max_gap)
        self.scale = output_scale(outputs, classes)

    def soft(self, z: Tensor) -> Tensor:
        """The differentiable outcome, (n, outputs)."""
        raise NotImplementedError

    def hard(self, z: np.ndarray, weight: np.ndarray | None, batch: Batch) -> np.ndarray:
        """The real outcome, (outputs, n), of order 1. Called once a step, with z as (width, n)."""
        raise NotImplementedError

    def unit(self) -> float:
        """What a difference of 1 in `hard` is in the user's units."""
        return 1.0

    @property
    def strength(self) -> float:  # type: ignore[override]
        return self.budget.bound

    @staticmethod
    def check_size(width: int, schema: Schema) -> None:
        check_cells(schema.groups.size, width * (SmoothPrices.PER_CELL if schema.continuous else 1), schema.strata.size)

    def resize(self, schema: Schema) -> None:
        self.prices.resize(schema)

    def penalty(self, z: Tensor, batch: Batch, factor: float) -> Tensor:
        price = self.prices.of_rows(batch)
        price *= batch.share() * (factor * self.scale)  # r a(F) / n
        flat = torch.from_numpy(price.ravel("F").astype(np.float64 if z.dtype is torch.float64 else np.float32))
        return torch.dot(flat if z.is_cpu else flat.to(z.device), self.soft(z).reshape(-1))

    def step(self, z: Tensor, batch: Batch, penalised: bool) -> None:
        values, weight = z.numpy(force=True).T, batch.weight  # the one time that the host waits for the device
        if np.count_nonzero(sound := np.abs(values) < Z_LIMIT) < values.size:
            finite = sound.all(0)
            values, weight = np.where(finite, values, 0), batch.weights() * finite
        self.prices.ascend(batch, self.hard(values, weight, batch), weight, self.budget.bound)
        if penalised and self.budget.max_gap is not None and self.prices.steps % GAP_EVERY == 0:
            self.budget.update(self.progress(), self.unit(), batch.total_rows, GAP_EVERY)

    def progress(self) -> float:
        return self.prices.gap() * self.unit()

    def concerns(self) -> dict[str, str]:
        if not self.budget.stuck:
            return {}
        return {
            "budget": f"The budget max_gap={self.budget.max_gap:g} is not being met: the gap is {self.progress():.3g} "
            "after hundreds of steps. Check that the penalty is added to the loss. Then raise weight, train longer, or "
            "relax max_gap: it may lie below the sampling noise of this data (the noise floor in cfreg.audit)."
        }
