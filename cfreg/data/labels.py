"""The user's labels: finding the one that was named, and writing them so that no two look alike."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .columns import MISSING, read
from .spelling import folded

MAX_NAMED = 10  # The most labels that one sentence names.


def joined(combinations: list[tuple[Any, ...]]) -> list[Any]:
    """A single column's labels as they are; those of several joined, and quoted if they would otherwise collide."""
    combinations = [tuple("(missing)" if _is_missing(label) else label for label in labels) for labels in combinations]
    if len(combinations[0]) == 1:
        return [labels[0] for labels in combinations]
    names = [", ".join(map(str, labels)) if labels else "all" for labels in combinations]
    return names if len(set(names)) == len(names) else [", ".join(map(repr, labels)) for labels in combinations]


def _is_missing(label: Any) -> bool:
    return not label.strip() if isinstance(label, str) else label == MISSING


def position(option: str, wanted: Any, labels: Sequence[Any], of: str, parts: Sequence[tuple[Any, ...]] = ()) -> int:
    """Where `wanted` stands in `labels`, or in `parts` if it has one value for each of several columns."""
    given = wanted if isinstance(wanted, tuple | list) else [wanted]
    try:  # read as the column was, so that tensors, enums and bytes compare equal to their labels
        values = tuple(read({option: [value]}).columns[option][0].values.item() for value in given)
    except ValueError:
        values = (str(wanted),)  # the intervals of pandas.cut, say
    for key in (tuple, _folded):
        for candidates in ([key((label,)) for label in labels], list(map(key, parts))):
            if candidates.count(key(values)) == 1:
                return candidates.index(key(values))
    most = 3 * MAX_NAMED
    occur = ", ".join(map(repr, labels[:most])) + (f" and {len(labels) - most} more" if len(labels) > most else "")
    raise ValueError(f"{option} is {wanted!r}, which does not occur in {of}. The labels that do: {occur}.")


def _folded(labels: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(folded(label) if isinstance(label, str) else label for label in labels)


def apart(numbers: Sequence[float], fewest: int = 3) -> list[str]:
    """Distinct numbers, with as many digits as it takes to tell them apart."""
    for digits in range(fewest, 18):
        written = [f"{float(f'{number:.{digits}g}'):.{max(digits, 6)}g}" for number in numbers]
        if len(set(written)) == len(numbers):
            break
    return written


def spans(low: np.ndarray, high: np.ndarray) -> list[str]:
    """Ranges of a continuous variable."""
    ends = np.unique([low, high]).tolist()
    written = dict(zip(ends, apart(ends, 6), strict=True))
    return [written[a] if a == b else f"{written[a]} to {written[b]}" for a, b in zip(low, high, strict=True)]


def plain(label: Any) -> str:
    """The user's text with control characters spelt out, since a terminal would obey them."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(label))


def shown(label: Any) -> str:
    """A label for reading. It is quoted if it has spaces or characters that a table or a browser would hide."""
    text = str(label)
    return text if text and text.isprintable() and text == " ".join(text.split()) else repr(text).replace("  ", " ␣")


def listed(names: Sequence[str]) -> str:
    if len(names) > MAX_NAMED:
        names = [*names[:MAX_NAMED], f"{len(names) - MAX_NAMED} more"]
    return f"{'; '.join(names[:-1])}; and {names[-1]}" if len(names) > 2 else " and ".join(names)
