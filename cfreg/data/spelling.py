"""Text labels as people type them: case and surrounding spaces do not count."""

import unicodedata
from collections.abc import Sequence

import numpy as np

_NONE = np.zeros(0, str)
PADDING = 4  # The factor of wasted memory at which text is kept as objects, since NumPy pads it to the longest.


def is_text(values: np.ndarray) -> bool:
    """For values that have been checked, among which only text is held as objects."""
    return values.dtype.kind in "UO"


def text_array(labels: Sequence[str], count: np.ndarray | None = None) -> np.ndarray:
    """An array that takes no more memory than its text needs, if each label comes `count` times."""
    lengths = np.fromiter(map(len, labels), np.int64, len(labels))
    wasteful = len(labels) and lengths.max() > PADDING * (np.average(lengths, weights=count) + 8)
    return np.array(labels, object if wasteful else str)


def is_blank(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "U":
        return (values == "") | np.char.isspace(values)
    return np.fromiter((type(value) is str and not value.strip() for value in values), bool, len(values))


def respelt(values: np.ndarray, known: np.ndarray = _NONE, count: np.ndarray | None = None) -> np.ndarray:
    """Each label in one spelling: that of `known` (sorted) if it is there, or else the commonest.

    Known labels that differ only in spelling stay apart. A value counts `count` times.
    """
    if not is_text(values):
        return values
    known = known if is_text(known) else _NONE
    if len(known) and (known.take(known.searchsorted(values), mode="clip") == values).all():
        return values
    distinct, inverse = np.unique(values, return_inverse=True)
    counts = np.bincount(inverse, count)
    exact, spellings = set(known.tolist()), dict[str, str]()
    for label in [*known.tolist(), *distinct[np.argsort(-counts, kind="stable")].tolist()]:
        spellings.setdefault(folded(label), label)
    spelt = [label if label in exact else spellings[folded(label)] for label in distinct.tolist()]
    return text_array(spelt, np.bincount(inverse))[inverse]


def folded(label: str) -> str:
    return unicodedata.normalize("NFC", label.strip().casefold())
