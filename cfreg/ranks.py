"""The collectives that keep the ranks of a torch.distributed job in agreement. With one process they do nothing."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist

T = TypeVar("T")
_AVAILABLE = dist.is_available()


class Ranks:
    def __init__(self, group: Any = None) -> None:
        # The default group is looked up at each use: it may start after this, and None can be pickled.
        self.group = None if group is None or group is dist.group.WORLD else group
        self.alone = False

    @classmethod
    def local(cls) -> "Ranks":
        """For work on rows that every rank already holds."""
        ranks = cls()
        ranks.alone = True
        return ranks

    def __deepcopy__(self, memo: dict[int, Any]) -> "Ranks":
        return self  # a process group cannot be copied

    @property
    def size(self) -> int:
        if self.alone or not (_AVAILABLE and dist.is_initialized()):
            return 1
        return dist.get_world_size(self.group)

    def sum(self, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        """Each array summed over the ranks, in one collective. The sums are float64."""
        if self.size == 1:
            return arrays
        flat = self.sum_(torch.from_numpy(np.concatenate([np.ravel(a) for a in arrays], dtype=np.float64))).numpy()
        parts = np.split(flat, np.cumsum([a.size for a in arrays])[:-1])
        return tuple(part.reshape(a.shape) for part, a in zip(parts, arrays, strict=True))

    def sum_(self, tensor: torch.Tensor) -> torch.Tensor:
        """Sum over the ranks in place."""
        if self.size > 1:
            on_host = tensor.device.type == "cpu" and dist.get_backend(self.group) in ("nccl", "cuda:nccl")
            carrier = tensor.cuda() if on_host else tensor
            dist.all_reduce(carrier, group=self.group)
            if on_host:
                tensor.copy_(carrier)
        return tensor

    def sum_all(self, tensors: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        """Each tensor summed over the ranks, in one collective."""
        if self.size == 1:
            return tensors
        flat = self.sum_(torch.cat([tensor.flatten() for tensor in tensors]))
        return [part.view_as(t) for part, t in zip(flat.split([t.numel() for t in tensors]), tensors, strict=True)]

    def gather(self, item: T) -> list[T]:
        if self.size == 1:
            return [item]
        items: list[Any] = [None] * self.size
        dist.all_gather_object(items, item, group=self.group)
        return items
