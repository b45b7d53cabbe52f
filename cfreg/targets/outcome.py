"""What the targets share that turn z into an outcome, and let the core's game price it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._runtime.ranks import Ranks
from ..core import Basis, Budget, Distance, Game, Quote, Rows, Smooth, Strata, check_cells
from ..inputs import Batch, Options, Schema
from ..propensity import Propensity
from . import constants as c
from . import review
from .base import Concern, Target

_SMOOTH_CELL = 80  # the numbers that a mixed F keeps for one cell, where a categorical F keeps a few


class OutcomeTarget(Target):
    """A subclass gives `soft` and `hard`. To keep running figures of its own, it adds `observe` and `absorb`."""

    statistic = "gap"
    saved: tuple[str, ...] = ("game",)
    rates = True  # the outcomes are 0 or 1
    started = True  # `hard` has the running figures that it needs

    def __init__(
        self, width: int, propensity: Propensity, options: Options, ranks: Ranks, *, outputs: int, distance: Distance
    ) -> None:
        super().__init__(width, propensity, options, ranks)
        schema = propensity.schema
        self.smooth = bool(schema.continuous)
        if self.smooth:
            basis = Basis(len(schema.continuous), bool(schema.categorical), options.seed)
            self.game = Game(Smooth(outputs, distance, self.rates, basis), options.max_gap)
        else:
            self.game = Game(Strata(outputs, distance, self.rates), options.max_gap)

    def soft(self, z: Tensor) -> Tensor:
        """The differentiable outcome, (n, outputs)."""
        raise NotImplementedError

    def hard(self, z: np.ndarray) -> np.ndarray:
        """The real outcome, (outputs, n), of order 1. Here z is (width, n)."""
        raise NotImplementedError

    def start(self, z: np.ndarray, weight: np.ndarray | None, rows: Rows) -> None:
        """Take them from this batch. Unlike the other methods, it may use collectives."""
        raise NotImplementedError

    def observe(self, z: np.ndarray, outcome: np.ndarray, weight: np.ndarray | None, view: Quote) -> Any:
        """Sums over the rows for `absorb`."""

    def absorb(self, sums: Any, rows: Rows) -> None:
        raise NotImplementedError

    def unit(self) -> float:
        """What a difference of 1 in `hard` is in the user's units."""
        return 1.0

    @staticmethod
    def check_size(width: int, schema: Schema) -> None:
        check_cells(schema.groups.size, width * (_SMOOTH_CELL if schema.continuous else 1), schema.strata.size)

    def resize(self, schema: Schema) -> None:
        self.game.resize(schema.groups.size, schema.strata.size)

    def retune(self, options: Options) -> None:
        if (options.max_gap is None) != (self.options.max_gap is None):
            self.game.budget = Budget(self.game.space.gaps_count, options.max_gap is not None)
        self.options = options

    def look(self, z: Tensor, batch: Batch, factor: float = 0.0) -> Quote:
        rows = self.propensity.at_points(batch) if self.smooth else self.propensity.in_strata(batch)
        return self.game.quote(rows, factor)

    def penalty(self, z: Tensor, batch: Batch, factor: float) -> tuple[Tensor, Quote]:
        view = self.look(z, batch, factor)
        price = torch.from_numpy(view.price.T.astype(np.float64 if z.dtype is torch.float64 else np.float32, "C"))
        return (self.soft(z) * (price if z.is_cpu else price.to(z.device))).sum(), view

    def measure(self, z: Tensor, view: Quote) -> tuple[Any, Any]:
        values, weight = z.numpy(force=True).T, view.rows.weight  # the one time that the host waits for the device
        if not float(np.vdot(values, values)) < c.Z_LIMIT**2:
            finite = (np.abs(values) < c.Z_LIMIT).all(0)
            values, weight = np.where(finite, values, 0), finite * (1.0 if weight is None else weight)
        if not self.started:
            self.start(values, weight, view.rows)
        outcome = self.hard(values)
        return self.game.measure(view, outcome, weight), self.observe(values, outcome, weight, view)

    def learn(self, view: Quote, sums: tuple[Any, Any]) -> None:
        max_gap, unit = self.options.max_gap, self.unit()
        steering = unit and self.options.weight  # at weight 0 the multiplier would only wind up
        self.game.ascend(view.rows, sums[0], max_gap / unit if steering and max_gap is not None else None)
        if sums[1] is not None:
            self.absorb(sums[1], view.rows)

    def progress(self) -> float:
        return float(self.game.space.gaps().max()) * self.unit()

    def strength(self) -> float:
        return float(self.game.budget.multiplier.max())

    def concerns(self) -> Iterator[Concern]:
        if self.options.weight and self.options.max_gap is not None:
            yield from review.budget(self.game, self.options.max_gap, self.unit(), self.propensity.marginal())
        yield from review.small_groups(self.game, self.unit(), self.propensity)
