"""What the targets share that turn z into an outcome, and let the core's game price it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._runtime.ranks import Ranks
from ..core import Basis, Budget, Game, Goal, Outcomes, Quote, Rows, Smooth, Strata, Summary, Unmixing, check_cells
from ..inputs import Batch, Options, Schema
from ..propensity import Propensity
from . import constants as c
from . import review
from .base import Concern, Target

_SMOOTH_CELL = 80  # the numbers that a mixed F keeps for one cell, where a categorical F keeps a few


class OutcomeTarget(Target):
    """A subclass gives `soft` and `hard`. To keep running figures of its own, it adds `observe` and `absorb`."""

    statistic = "gap"
    saved: tuple[str, ...] = ("game", "unmixing", "steered")
    probable = True

    def __init__(self, width: int, propensity: Propensity, options: Options, ranks: Ranks, outcomes: Outcomes) -> None:
        super().__init__(width, propensity, options, ranks)
        schema = propensity.schema
        self.smooth, self.steered = bool(schema.continuous), False
        if self.smooth:
            basis = Basis(len(schema.continuous), bool(schema.categorical), options.seed)
            self.game = Game(Smooth(outcomes, basis, options.whole), options.goal())
        else:
            self.game = Game(Strata(outcomes, options.whole), options.goal())
        self.unmixing = Unmixing() if schema.probable else None

    def soft(self, z: Tensor, view: Quote) -> Tensor:
        """The differentiable outcome, (n, outputs)."""
        raise NotImplementedError

    def hard(self, z: np.ndarray) -> np.ndarray:
        """The real outcome, (outputs, n), of order 1. Here z is (width, n)."""
        raise NotImplementedError

    def start(self, z: np.ndarray, weight: np.ndarray | None, rows: Rows) -> None:
        """Take the running figures from this batch, if not `started`. It may use collectives."""
        raise NotImplementedError

    def observe(self, z: np.ndarray, outcome: np.ndarray, weight: np.ndarray | None, view: Quote) -> Any:
        """Sums over the rows for `absorb`."""

    def absorb(self, sums: Any, rows: Rows) -> None:
        raise NotImplementedError

    def follow(self, z: np.ndarray, weight: np.ndarray | None) -> None:
        """Adapt `soft` and `hard` to the held-out rows that steer."""

    def unit(self) -> float:
        """What a difference of 1 in `hard` is in the user's units."""
        return 1.0

    @staticmethod
    def check_size(width: int, schema: Schema) -> None:
        each = width * (_SMOOTH_CELL if schema.continuous else 1)
        check_cells(schema.groups.size, max(each, schema.probable * 4 * schema.groups.size), schema.strata.size)

    def resize(self, schema: Schema) -> None:
        self.game.resize(schema.groups.size, schema.strata.size)
        if self.unmixing:
            self.unmixing.resize(schema.groups.size, schema.strata.size)

    def retune(self, options: Options) -> None:
        if bool(options.goal()) != bool(self.options.goal()):
            self.game.budget = Budget(self.game.space.gaps_count, options.goal())
        self.options = options

    def rows(self, batch: Batch) -> Rows:
        rows = self.propensity.at_points(batch) if self.smooth else self.propensity.in_strata(batch)
        return self.unmixing.apply(rows) if self.unmixing else rows

    def whole_rows(self, batch: Batch) -> Rows:
        """`rows` for a target that meets no other batch."""
        if self.unmixing and not self.unmixing.seen:
            self.unmixing.learn(self.unmixing.measure(self.rows(batch)), batch.total_rows)
        return self.rows(batch)

    def look(self, z: Tensor, batch: Batch) -> Quote:
        return self.game.quote(self.rows(batch), 0.0)

    def penalty(self, z: Tensor, batch: Batch, factor: float) -> tuple[Tensor, Quote]:
        return self.charge(z, self.rows(batch), factor)

    def charge(self, z: Tensor, rows: Rows, factor: float) -> tuple[Tensor, Quote]:
        view = self.game.quote(rows, factor * self.unit())
        price = torch.from_numpy(view.charge.T.astype(np.float64 if z.dtype is torch.float64 else np.float32, "C"))
        return (self.soft(z, view) * (price if z.is_cpu else price.to(z.device))).sum(), view

    def measure(self, z: Tensor, view: Quote) -> tuple[Any, Any, Any]:
        values, weight = z.numpy(force=True).T, view.rows.weight  # the one time that the host waits for the device
        if not float(np.vdot(values, values)) < c.Z_LIMIT**2:
            finite = (np.abs(values) < c.Z_LIMIT).all(0)
            values, weight = np.where(finite, values, 0), finite * (1.0 if weight is None else weight)
        if not self.started:
            self.start(values, weight, view.rows)
        outcome, steps, unmixing = self.hard(values), self.game.steps, self.unmixing
        due = unmixing and not self.options.whole and (steps < c.UNMIX_EVERY or steps % c.UNMIX_EVERY == 0)
        return (
            self.game.measure(view, outcome, weight),
            self.observe(values, outcome, weight, view),
            unmixing.measure(view.rows) if unmixing and due else None,
        )

    def learn(self, view: Quote, sums: tuple[Any, Any, Any]) -> None:
        goal, unit = self.options.goal(), self.unit()
        if not (unit and self.options.weight):  # at weight 0 the multiplier would only wind up
            goal = Goal()
        elif unit != 1 and goal.max_gap:
            goal = goal._replace(max_gap=goal.max_gap / unit)
        self.game.ascend(view.rows, sums[0], goal)
        if sums[1] is not None:
            self.absorb(sums[1], view.rows)
        if self.unmixing and sums[2] is not None:
            self.unmixing.learn(sums[2], view.rows.count)

    def hold_out(self, digest: np.ndarray, batch: Batch, steer: bool) -> dict[str, float]:
        rows = self.whole_rows(batch)
        if not self.started:
            self.start(digest, rows.weight, rows)
        if steer:
            self.steered = True
            self.follow(digest, rows.weight)
        return self._figures(self.game.hold_out(rows, self.hard(digest), steer))

    def progress(self) -> dict[str, float]:
        return self._figures(self.game.space.summary())

    def _figures(self, found: Summary) -> dict[str, float]:
        ratio = {} if self.options.min_ratio is None else {"ratio": float(found.ratios().min())}
        return {"gap": float(found.gaps().max()) * self.unit(), **ratio}

    def strength(self) -> float:
        return float(self.game.budget.multiplier.max())

    def noise(self) -> float:
        """The gap that chance alone would show, in the units of `hard`."""
        return float((self.game.space.noise(self.propensity.marginal()) * self._blur()).max())

    def _blur(self) -> np.ndarray | float:
        return np.sqrt(self.unmixing.blur) if self.unmixing else 1.0

    def concerns(self) -> Iterator[Concern]:
        if self.options.weight and self.options.goal():
            yield from review.budget(self.game, self.options.goal(), self.unit(), self.noise(), self.steered)
        yield from review.small_groups(self.game, self.unit(), self.propensity, self._blur())
        if self.unmixing:
            yield from review.faint(self.unmixing)
