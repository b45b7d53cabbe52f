"""Each group's rate in each slice of F, when a row has only its chances b of being in each group.

If b is calibrated given F, and tells nothing of the outcome that S and F do not, then E[outcome | b, F] = Σ b × rates.
So the rates are the coefficients of a regression on the whole of b. Weighting the rows by b, or taking the likeliest
group, would blend the groups and shrink every gap. For a b of 0s and 1s the regression gives the plain rates.
"""

from typing import NamedTuple

import numpy as np

from ...gaps import divide
from ..constants import COLLINEAR, FULL_LEVERAGE
from .cells import Cells, ClusterTerms, Grid, sure_deviation, tails_of


class Unmixed(NamedTuple):
    """Where the groups blend, one's rate errs upward when another's errs downward. These allow for it in two ways."""

    for_pairs: Cells  # with each rate's own variance, and each row a cluster that ties the groups together
    for_gap: Cells  # with variances so enlarged that any two add up to their difference's
    centred: np.ndarray  # (outputs, n) what the regression explains


class Unmixing:
    """The part of the regression that does not depend on the outcome.

    `propensity` is P(S | F) for each row, (groups, n), where F varies within a slice.
    """

    def __init__(
        self,
        chances: np.ndarray,
        place: np.ndarray,
        weight: np.ndarray,
        cluster: np.ndarray | None,
        propensity: np.ndarray | None = None,
    ) -> None:
        self.grid = grid = Grid(np.zeros_like(place), place, (1, place.max() + 1), weight, cluster)
        self.rows, self.mass = self.sums(chances), self.sums(weight * chances)
        if propensity is not None:  # keep only what the chances tell beyond F
            chances = chances - propensity + (self.sums(weight * propensity) / grid.total)[:, place]
        moments = np.array([self.sums(weight * row * chances) for row in chances]).transpose(2, 0, 1)
        self.chances, self.inverse = chances, np.linalg.pinv(moments, COLLINEAR, hermitian=True)
        identified = np.einsum("sgh,shg->gs", self.inverse, moments) > 1 - COLLINEAR**0.5
        self.part = weight * self.solve(chances) * identified[:, place]  # (groups, n): a rate is Σ part × outcome
        # A rate counts as known if it is worth at least one row whose group is known.
        self.present = divide(1, self.sums(np.square(self.part))) > 1 - COLLINEAR**0.5
        moved = 1 if cluster is None else np.bincount(cluster, weight)[cluster] / weight
        self.effective = divide(1, self.sums(np.square(self.part) * moved))
        self.unit = np.arange(len(place)) if grid.unit is None else grid.unit
        self.leverage = np.bincount(self.unit, (weight * self.solve(chances) * chances).sum(0))[self.unit]
        self.others = 1 - grid.part[self.unit]  # the part of its slice that is independent of each row

    @property
    def compared(self) -> np.ndarray:
        """(groups, slices)"""
        return self.present & (self.present.sum(0) > 1)

    def sums(self, values: np.ndarray, place: np.ndarray | None = None, size: int = 0) -> np.ndarray:
        """From (..., n) to (..., slices), or to `size` other places."""
        place, size = self.grid.place if place is None else place, size or self.grid.shape[1]
        flat = [np.bincount(place, row, size) for row in values.reshape(-1, len(place))]
        return np.reshape(flat, (*values.shape[:-1], size))

    def solve(self, values: np.ndarray) -> np.ndarray:
        """Each row of (groups, n) times its slice's inverse of Σ b bᵀ."""
        return np.array([np.einsum("nh,hn->n", row[self.grid.place], values) for row in self.inverse.swapaxes(0, 1)])

    def unmix(self, outcome: np.ndarray, expected: np.ndarray | None = None) -> Unmixed:
        """`expected` is E[outcome | F], like `outcome`, and goes with `propensity`."""
        grid, groups = self.grid, len(self.part)
        mean = self.sums(grid.weight * outcome) / grid.total
        centred = np.array([grid.residuals(row[None]) for row in (outcome if expected is None else outcome - expected)])
        departure = self.sums(self.part[:, None] * centred)
        fitted = sum(row * slopes[:, grid.place] for row, slopes in zip(self.chances, departure, strict=True))
        # The fit leans toward each row, which the divisor undoes. A row that it passes through shows no spread, and
        # is measured from the rest of its slice.
        residual = np.where(
            self.leverage < FULL_LEVERAGE,
            divide(centred - fitted, np.sqrt((1 - self.leverage).clip(0))),
            divide(centred, self.others),
        )
        influence = np.array([grid.by_unit(part * residual) for part in self.part])  # (groups, outputs, units)
        covariance = np.array([self.sums(own * influence, grid.unit_cell) for own in influence])
        variance = covariance[np.arange(groups), np.arange(groups)]
        other = (self.present & ~np.eye(groups, dtype=bool)[..., None])[:, :, None]
        most, least = np.where(other, -covariance, 0).max(1), np.where(other, -covariance, np.inf).min(1)
        sure = (variance + np.minimum(least, most)).clip(0) * (1 - divide(1, self.effective, 1)).clip(0)[:, None]

        units = np.arange(len(grid.unit_cell))
        ids = units if grid.unit_cluster is None else grid.unit_cluster
        group, flat = np.arange(groups).repeat(len(units)), np.concatenate(list(influence), axis=1)
        cells = Cells(
            self.effective,
            self.effective,
            self.present,
            grid.share,
            grid.share_variance,
            mean + departure,
            variance,
            sure_deviation(np.sqrt(sure), mean, *grid.ends(outcome)),
            None if outcome.dtype == bool else tails_of(centred),
            ClusterTerms(group, np.tile(grid.unit_cell, groups), np.tile(ids, groups), flat),
        )
        linked = None if grid.unit_cluster is None else cells.linked
        return Unmixed(cells, cells._replace(variance=variance + most, linked=linked), centred)
