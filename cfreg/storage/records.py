"""Results as plain data, which names no module, so that the code behind a stored result is free to move."""

import sys
from typing import Any, TypeVar

import numpy as np

from . import release3

Kind = TypeVar("Kind", bound=type)
_KINDS: dict[str, Any] = {}


def recorded(kind: Kind) -> Kind:
    """Marks a dataclass or named tuple whose name and fields are part of the stored formats.

    A new field needs a default. Any other change needs a new version, and a migration.
    """
    _KINDS[kind.__name__] = kind
    return kind


def public(kind: Kind) -> Kind:
    """Pickles name this class as `cfreg`'s own, wherever it is defined."""
    kind.__module__ = "cfreg"
    return kind


def named(kind: str) -> Any:
    """The class that is stored under this name. `cfreg` imports its module, wherever that is."""
    return getattr(sys.modules["cfreg"], kind)


def flatten(value: Any) -> Any:
    """To lists, dicts with text as keys, arrays and scalars."""
    if _KINDS.get(kind := type(value).__name__) is type(value):
        names = getattr(value, "_fields", None) or value.__dataclass_fields__
        return {"$kind": kind, **{name: flatten(getattr(value, name)) for name in names}}
    if isinstance(value, dict):
        return {key: flatten(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = list(map(flatten, value))
        return items if isinstance(value, list) else {"$tuple": items}
    return value.item() if isinstance(value, np.generic) else value


def revive(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(revive, value))
    if not isinstance(value, dict):
        return value
    found = {key: revive(item) for key, item in value.items()}
    if "$tuple" in found:
        return tuple(found["$tuple"])
    if "$kind" not in found:
        return found
    kind = found.pop("$kind")
    return _KINDS[kind](**release3.fields(kind, found))
