"""The class of all of cfreg's warnings, and the one way to raise them."""

import inspect
import warnings

_ON_THE_WAY = ("cfreg", "torch")  # the frames between the user's line and the warning


class FairnessWarning(UserWarning):
    """A result may not be as fair, or mean the same, as it seems. The message gives the remedy."""


def warn(message: str) -> None:
    """Warn, pointing at the user's own line."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] in _ON_THE_WAY:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, FairnessWarning, stacklevel=level)
