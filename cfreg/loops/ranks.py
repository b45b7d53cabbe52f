"""The collectives that keep the ranks of a torch.distributed job in agreement. With one process they do nothing."""

import gc
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist

from ..constraint import Processes

T = TypeVar("T")
_AVAILABLE = dist.is_available()
_HOST = torch.device("cpu")


class Ranks(Processes):
    def __init__(self, group: Any = None) -> None:
        # The default group is looked up at each use: it may start after this, and None can be pickled.
        self.group = None if group is None or group is dist.group.WORLD else group
        self.device = _HOST  # where this rank's model is

    @property
    def size(self) -> int:
        if not (_AVAILABLE and dist.is_initialized()):
            return 1
        return dist.get_world_size(self.group)

    def transfer_device(self) -> torch.device:
        """The device through which the group can send the host's numbers. NCCL takes only the rank's own GPU."""
        kinds = [pair.partition(":")[0] for pair in dist.get_backend_config(self.group).split(",")]
        if "cpu" in kinds:
            return _HOST
        return self.device if self.device.type in kinds else torch.device(kinds[0])

    def add_up(self, *sums: Any) -> None:
        if self.size == 1 or not (arrays := list(_arrays(sums))):
            return
        flat = torch.from_numpy(np.concatenate(arrays, axis=None, dtype=np.float64)).to(self.transfer_device())
        dist.all_reduce(flat, group=self.group)
        for array, part in zip(arrays, flat.cpu().split([array.size for array in arrays]), strict=True):
            array[...] = part.numpy().reshape(array.shape)

    def add_up_tensors(self, *tensors: torch.Tensor) -> None:
        if self.size == 1:
            return
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        flat = flat.to(self.transfer_device()) if flat.is_cpu else flat
        dist.all_reduce(flat, group=self.group)
        for tensor, part in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(part.view_as(tensor))

    def gather(self, item: T) -> list[T]:
        if self.size == 1:
            return [item]
        items: list[Any] = [None] * self.size
        transfer_device = self.transfer_device()
        with (
            torch.cuda.device(transfer_device) if transfer_device.type == "cuda" else nullcontext()
        ):  # it uses the current device
            dist.all_gather_object(items, item, group=self.group)
        return items


def _arrays(nested: tuple[Any, ...]) -> Iterator[np.ndarray]:
    for item in nested:
        if isinstance(item, tuple):
            yield from _arrays(item)
        elif item is not None:
            yield item


def refuse_join() -> None:
    """A rank that has left its loop repeats DDP's collectives but not ours, and the job would abort or hang.

    A join leaves no public trace on the model, so this looks for its context manager, and reads two of its private
    attributes. Should they go, this raises. Call it once.
    """
    from torch.distributed.algorithms.join import Join

    for join in (item for item in gc.get_objects() if type(item) is Join):
        if join._enable and not join._throw_on_early_termination:
            raise RuntimeError(
                "The regularizer cannot run under DistributedDataParallel.join (uneven inputs): every rank must make "
                "each call. Give the ranks equally many batches, as DistributedSampler does, pad with rows of "
                "sample_weight 0, or pass throw_on_early_termination=True to join."
            )
