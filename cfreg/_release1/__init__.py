"""Reads what users stored with release 1: its state, format 1, and its pickles. Nothing else may know their shape."""

from .pickles import from_pickle
from .states import migrate

__all__ = ["from_pickle", "migrate"]
