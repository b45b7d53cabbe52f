"""The saved form of a repair. It is the regularizer's container, with a version of its own."""

import io
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from ..storage import records, release2, tensors
from .record import Search

FORMAT_VERSION = 3


def content(correction: dict[str, Any], record: Search) -> bytes:
    torch.save(
        tensors.pack({"correction": correction, "record": records.flatten(record)}, FORMAT_VERSION),
        file := io.BytesIO(),
    )
    return file.getvalue()


def unpack(stored: Any) -> dict[str, Any]:
    stored = stored if isinstance(stored, dict) else {}
    if "layout" in stored and b'"correction"' not in stored["layout"].numpy().tobytes():
        raise ValueError("it holds no correction, and may be the state of a regularizer")
    version, saved = tensors.unpack(stored, FORMAT_VERSION, "a repair")
    return release2.repair(saved) if version == 1 else saved


def read(path: str | PathLike[str]) -> Any:
    content = Path(path).read_bytes()
    try:
        return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged archive fails in many ways
        raise ValueError(f"it is damaged, or is not a file of tensors ({type(error).__name__})") from error
