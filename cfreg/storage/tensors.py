"""A nested state as tensors alone: flat, versioned and checksummed. Regularizers and repairs are saved in it.

`format_version` is a number, `layout` is the nested state as UTF-8 JSON with each array replaced by its key,
and `checksum` is the CRC-32 of everything else.
"""

import json
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch


def pack(state: dict[str, Any], version: int) -> dict[str, torch.Tensor]:
    tensors = {}

    def walk(value: Any, key: str) -> Any:
        if isinstance(value, np.ndarray):
            tensors[key] = torch.from_numpy(value.copy())
            return {"$array": key}
        if isinstance(value, torch.Tensor):
            tensors[key] = value.detach().to("cpu", copy=True).contiguous()
            return {"$tensor": key}
        if isinstance(value, dict):
            return {name: walk(item, f"{key}.{name}".lstrip(".")) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [walk(item, f"{key}.{position}") for position, item in enumerate(value)]
        return value.item() if isinstance(value, np.generic) else value

    layout = json.dumps(walk(state, "")).encode()
    tensors["layout"] = torch.frombuffer(bytearray(layout), dtype=torch.uint8).clone()
    header = {"format_version": version, "checksum": _checksum(tensors)}
    return {name: torch.tensor(value, device="cpu") for name, value in header.items()} | tensors


def unpack(saved: Mapping[str, Any], newest: int, of: str) -> tuple[int, dict[str, Any]]:
    """The version and the nested state, which shares no memory with `saved`."""
    for key in ("format_version", "checksum", "layout"):
        if key not in saved:
            raise ValueError(f"the state has no {key!r}: it is damaged, or is not {of}'s")
    for key, value in saved.items():
        if not isinstance(value, torch.Tensor):
            raise ValueError(f"the state is damaged: {key!r} is a {type(value).__name__}, not a tensor")
    tensors = {key: value.detach().to("cpu", copy=True) for key, value in saved.items()}
    version, checksum = tensors.pop("format_version").tolist(), tensors.pop("checksum").tolist()
    if version not in range(1, newest + 1):
        newer = isinstance(version, int) and version > newest
        cause = "it comes from a newer cfreg, so upgrade" if newer else "it is damaged"
        raise ValueError(f"the state has format version {version}, but this release reads 1 to {newest}: {cause}")
    if checksum != _checksum(tensors):
        raise ValueError("the state is damaged: its checksum fails, so an entry was lost, added, cast or changed")

    def revive(entry: dict[str, Any]) -> Any:
        if "$array" in entry:
            return tensors[entry["$array"]].numpy()
        return tensors[entry["$tensor"]] if "$tensor" in entry else entry

    return version, json.loads(tensors["layout"].numpy().tobytes(), object_hook=revive)


def _checksum(tensors: Mapping[str, torch.Tensor]) -> int:
    crc = 0
    for key, tensor in sorted(tensors.items()):
        crc = zlib.crc32(f"{key} {tensor.dtype} {list(tensor.shape)}".encode(), crc)
        if tensor.numel():
            crc = zlib.crc32(tensor.contiguous().view(-1).view(torch.uint8).numpy().tobytes(), crc)
    return crc
