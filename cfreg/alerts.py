"""Warnings and progress bars."""

import inspect
import warnings
from collections.abc import Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")
DELAY = 3.0  # The seconds of work after which a progress bar shows.
_ON_THE_WAY = ("cfreg", "torch")  # The packages whose frames lie between the user's line and a warning.


class FairnessWarning(UserWarning):
    """The class of all cfreg's warnings. A result may be less fair than it seems, and the message gives the remedy.

    Examples:
        >>> import warnings
        >>> warnings.simplefilter("error", cfreg.FairnessWarning)  # stop a pipeline on any of them
    """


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
