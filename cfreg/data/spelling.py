"""Text labels as people type them: case and surrounding spaces do not count."""

import unicodedata

import numpy as np

_NONE = np.zeros(0, str)


def respelt(values: np.ndarray, known: np.ndarray = _NONE, count: np.ndarray | None = None) -> np.ndarray:
    """Each label in one spelling: that of `known` (sorted) if it is there, or else the commonest.

    Known labels that differ only in spelling stay apart. A value counts `count` times.
    """
    if values.dtype.kind != "U":
        return values
    known = known if known.dtype.kind == "U" else _NONE
    if len(known) and (known.take(known.searchsorted(values), mode="clip") == values).all():
        return values
    distinct, inverse = np.unique(values, return_inverse=True)
    counts = np.bincount(inverse, count)
    exact, spellings = set(known.tolist()), dict[str, str]()
    for label in [*known.tolist(), *distinct[np.argsort(-counts, kind="stable")].tolist()]:
        spellings.setdefault(folded(label), label)
    spelt = [label if label in exact else spellings[folded(label)] for label in distinct.tolist()]
    return np.array(spelt, str)[inverse]


def folded(label: str) -> str:
    return unicodedata.normalize("NFC", label.strip().casefold())
