"""Between the host and z's device. A step waits for the device once at most, so all that it needs comes together."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..data import Each
from ..transfers import copied


def send(array: np.ndarray, like: Tensor) -> Tensor:
    """Cast on the host, as some devices have no float64."""
    return copied(torch.from_numpy(array).to(like.dtype), like.device)


def mapped(data: Any, function: Callable[[Any], Any]) -> Any:
    """With the function applied to each array in it."""
    if type(data) is Each:
        return Each(mapped(data.columns, function))
    if isinstance(data, Mapping):
        return {name: mapped(part, function) for name, part in data.items()}
    if type(data) in (list, tuple) and data and isinstance(data[0], Tensor):
        return [mapped(part, function) for part in data]
    return function(data)


def on_device(data: Any) -> bool:
    """Some of it is on a device."""
    if isinstance(data, Tensor):
        return not (data.is_cpu or data.is_meta) and data.layout is torch.strided
    if type(data) in (list, tuple):
        return bool(data) and isinstance(data[0], Tensor) and on_device(data[0])
    parts = data.columns if type(data) is Each else data
    return isinstance(parts, Mapping) and any(map(on_device, parts.values()))


def fetch(data: dict[str, Any]) -> dict[str, Any]:
    """With every tensor on the host, after one copy."""
    if not on_device(data):
        return data
    found: list[Tensor] = []

    def note(item: Any) -> Any:
        found.extend([item.detach()] if on_device(item) else [])
        return item

    mapped(data, note)
    parts = [item.contiguous().view(-1).view(torch.uint8).to(found[0].device) for item in found]
    copies = zip(torch.cat(parts).cpu().split([len(part) for part in parts]), found, strict=True)
    arrived = (part.clone().view(item.dtype).view(item.shape) for part, item in copies)
    return mapped(data, lambda item: next(arrived) if on_device(item) else item)
