"""The saved form of a repair. It is the regularizer's container, with a version of its own.

The fields of `Correction`, `Encoding`, `Record`, `Check` and `Audit` are part of the format. A new field needs a
default, and a renamed one a new version and a migration.
"""

import io
from dataclasses import asdict, fields
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._runtime import state
from ..auditing import Audit, Check
from ..auditing.verdict import Limits
from .certificate import Record

FORMAT_VERSION = 1


def pack(correction: dict[str, Any], record: Record) -> dict[str, Tensor]:
    found = record._asdict()
    for name in ("before", "after"):
        found[name] = {field.name: getattr(found[name], field.name) for field in fields(Audit)}
    found |= {"check": asdict(record.check), "fairest": asdict(record.fairest)}
    return state.pack({"correction": correction, "record": _tagged(found)}, FORMAT_VERSION)


def unpack(tensors: Any) -> tuple[dict[str, Any], Record]:
    tensors = tensors if isinstance(tensors, dict) else {}
    if "layout" in tensors and not any(key.startswith("correction.") for key in tensors):
        raise ValueError("it holds no correction, and may be the state of a regularizer")
    saved = state.unpack(tensors, FORMAT_VERSION, "a repair")[1]
    found = _untagged(saved["record"])
    found |= {name: Audit(**found[name]) for name in ("before", "after")}
    found |= {name: Check(**found[name] | {"limits": Limits(**found[name]["limits"])}) for name in ("check", "fairest")}
    return saved["correction"], Record(**found)


def read(path: str | PathLike[str]) -> Any:
    content = Path(path).read_bytes()
    try:
        return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged archive fails in many ways
        raise ValueError(f"it is damaged, or is not a file of tensors ({type(error).__name__})") from error


def _tagged(value: Any) -> Any:
    """JSON knows no tuples, and only text as keys, where these may be the user's labels."""
    if isinstance(value, dict):
        return ["dict", *([_tagged(key), _tagged(item)] for key, item in value.items())]
    if isinstance(value, list | tuple):
        return ["list" if isinstance(value, list) else "tuple", *map(_tagged, value)]
    return value.item() if isinstance(value, np.generic) else value


def _untagged(value: Any) -> Any:
    if not isinstance(value, list):
        return value
    kind, *items = value
    if kind == "dict":
        return {_untagged(key): _untagged(item) for key, item in items}
    return (list if kind == "list" else tuple)(map(_untagged, items))
