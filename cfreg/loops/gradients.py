"""Listens to the user's backward pass, which shows what their loss does with z."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.autograd.graph import get_gradient_edge

# Operations that leave each row's values as they are.
_TRANSPARENT = ("Clone", "View", "UnsafeView", "Reshape", "Squeeze", "Unsqueeze", "Select", "Slice", "ToCopy", "Alias")


def _origin(tensor: Tensor) -> tuple[Any, int]:
    """The last real operation behind a tensor, and which of its outputs this is."""
    node: Any
    node, output = get_gradient_edge(tensor)[:2]
    while node.name().startswith(_TRANSPARENT) and node.next_functions[0][0] is not None:
        node, output = node.next_functions[0]
    return node, output


def made_by(tensor: Tensor, *operations: str) -> bool:
    return tensor.grad_fn is not None and _origin(tensor)[0].name().startswith(operations)


def listen(tensor: Tensor, hear: Callable[[Tensor | None], None]) -> None:
    """Pass on the whole gradient at the tensor's origin, once. The loss may have taken another view of it than ours."""
    node, output = _origin(tensor)

    def hook(gradients: tuple[Tensor | None, ...]) -> None:
        handle.remove()
        hear(gradients[output])

    handle = node.register_prehook(hook)
