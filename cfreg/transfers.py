"""Copies of tensors to another device."""

import torch


def copied(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """The host waits only where it must. A copy to the CPU or to MPS could otherwise be read before it has ended."""
    return tensor.to(device, non_blocking=device.type not in ("cpu", "mps"))
