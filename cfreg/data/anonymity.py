"""What a page or a saved repair may show: nothing of fewer than 10 people, not even by subtraction."""

import numpy as np

FEWEST_SHOWN = 10  # The fewest people that a figure may be about.


def may_show(people: np.ndarray | float, totals: tuple[int, ...] = (), overlapping: bool = False) -> np.ndarray:
    """Which cells of a table may be shown, given the people in each.

    `totals` are the axes along which a reader knows the table's sums. A sum less the cells that are shown gives the
    hidden ones together. While those hold too few people, the smallest cell that is shown beside them is hidden too.
    If people are `overlapping`, so that one can be in several cells, the hidden ones count as the largest of them.
    """
    people = np.asarray(people, np.float64)
    shown, settled = people > FEWEST_SHOWN - 0.5, False
    while not settled:
        settled = True
        for axis in totals:
            hidden = (np.max if overlapping else np.sum)(people * ~shown, axis, keepdims=True)
            alone = ((people > 0.5) & ~shown).sum(axis, keepdims=True) == 1  # Its value then enters the other sums.
            exposed = (
                (hidden > 0.5) & (~may_show(hidden) | (alone & (len(totals) > 1))) & shown.any(axis, keepdims=True)
            )
            smallest = np.expand_dims(np.where(shown, people, np.inf).argmin(axis), axis)
            np.put_along_axis(shown, smallest, np.take_along_axis(shown, smallest, axis) & ~exposed, axis)
            settled &= not exposed.any()
    return shown


def one_each(person: np.ndarray | None, rows: int) -> np.ndarray:
    """The position of one row of each person."""
    return np.arange(rows) if person is None else np.unique(person, return_index=True)[1]


def people_at(place: np.ndarray, person: np.ndarray | None, places: int = 0) -> np.ndarray:
    """The number of people who have a row at each place."""
    if person is not None and len(place):
        place = np.unique(person * (span := place.max() + 1) + place) % span
    return np.bincount(place, minlength=places)


def anonymous(wanted: np.ndarray, values: np.ndarray, person: np.ndarray | None) -> np.ndarray:
    """Numbers near the `wanted` values of a column, which may be shown.

    A value stays if enough people share it. Any other becomes the mean of that many people's around it. The outermost
    few are in no mean, since an outlier would show through.
    """
    ordered = np.sort(values[one_each(person, len(values))])
    below, through = ordered.searchsorted(wanted), ordered.searchsorted(wanted, "right")
    width = min(FEWEST_SHOWN, len(ordered))
    margin = min(width, len(ordered) - width) // 2
    first = np.clip(below - width // 2, margin, len(ordered) - width - margin)
    return np.where(may_show(through - below), wanted, (ordered[first[:, None] + np.arange(width)] / width).sum(1))
