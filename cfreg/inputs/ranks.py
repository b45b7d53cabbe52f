"""A column's order statistics, in a form that may be stored or shown."""

import numpy as np

FEWEST_SHOWN = 10  # rows. A figure of fewer is about individuals, so no page or saved repair holds it


def anonymous(ordered: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """The sorted values at these positions, if FEWEST_SHOWN rows share them, and else the mean of that many."""
    values, width = ordered[positions], min(FEWEST_SHOWN, len(ordered))
    shared = ordered.searchsorted(values, "right") - ordered.searchsorted(values) >= width
    first = np.clip(positions - width // 2, 0, len(ordered) - width)
    return np.where(shared, values, (ordered[first[:, None] + np.arange(width)] / width).sum(1))
