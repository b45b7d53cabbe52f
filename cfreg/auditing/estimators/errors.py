"""How well the model serves each group, given the true labels. F plays no part."""

from typing import NamedTuple

import numpy as np

from ..constants import BINS
from .cells import Grid, reaches
from .design import Design
from .noise import Noise, quantile


class Rate(NamedTuple):
    value: float
    interval: tuple[float, float]


def error_rates(
    design: Design, decided: np.ndarray, deserved: np.ndarray, confidence: float
) -> list[tuple[Rate | None, Rate | None]]:
    """Each group's false and true positive rate, in the schema's order. The arrays are bool, in the user's order."""
    place, shape = deserved[design.order].astype(int), (len(design.groups), 2)
    grid = Grid(design.group, place, shape, design.weight, design.cluster, design.counts)
    cells, units = grid.cells(decided[None, design.order]), np.bincount(grid.unit_cell, grid.count, 2 * shape[0])

    def rate(group: int, label: int) -> Rate | None:
        if not cells.present[group, label]:
            return None
        value, z = cells.rates[group, :, label].clip(0, 1), quantile(confidence, units[2 * group + label])
        variance, rows = cells.variance[group, 0, label], cells.effective[group, label]
        fall, rise = (Noise.of(variance, reach, rows).margin(z) for reach in reaches(value, None))
        return Rate(value.item(), (max((value - fall).item(), 0.0), min((value + rise).item(), 1.0)))

    return [(rate(group, 0), rate(group, 1)) for group in np.argsort(design.groups)]


def auc(scores: np.ndarray, deserved: np.ndarray, weight: np.ndarray | None) -> float | None:
    from sklearn.metrics import roc_auc_score

    return float(roc_auc_score(deserved, scores, sample_weight=weight)) if 0 < deserved.mean() < 1 else None


def calibration_error(probability: np.ndarray, deserved: np.ndarray, weight: np.ndarray) -> float:
    """The mean distance between the probability and the share of positives, over tenths of the range 0 to 1."""
    bins = np.minimum(probability * BINS, BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, weight * (probability - deserved))).sum() / weight.sum())
