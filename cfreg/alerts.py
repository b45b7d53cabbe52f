"""What cfreg says on the side: warnings, and progress bars."""

import inspect
import warnings
from collections.abc import Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")
DELAY = 3.0  # seconds; shorter work shows no bar
_ON_THE_WAY = ("cfreg", "torch")  # the frames between the user's line and the warning


class FairnessWarning(UserWarning):
    """A result may not be as fair, or mean the same, as it seems. The message gives the remedy."""


def warn(message: str) -> None:
    """Warn, pointing at the user's own line."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] in _ON_THE_WAY:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, FairnessWarning, stacklevel=level)


def progress(steps: Sequence[T], what: str) -> Iterable[T]:
    """A bar in a terminal or a notebook, and never in a log."""
    from tqdm.auto import tqdm

    return tqdm(steps, desc=f"cfreg: {what}", leave=False, delay=DELAY, disable=None)
