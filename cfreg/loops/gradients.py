"""Hooks into the user's backward pass, to read their loss's gradient at z. Nothing here changes a gradient."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import Variable
from torch.autograd.graph import get_gradient_edge

# Autograd's names for operations that leave each row's values as they are. A test fails if one is renamed.
_TRANSPARENT = ("Clone", "View", "UnsafeView", "Reshape", "Squeeze", "Unsqueeze", "Select", "Slice", "ToCopy", "Alias")
_DDP = "_DDPSink"  # It hands on each of a model's outputs.
_LEAF = "torch::autograd::AccumulateGrad"
FARTHEST = 24  # The most operations behind z through which the loss's gradient is looked for.

Edge = tuple[Any, int]  # an operation, and one of its outputs


class PrecomputedGradient(torch.autograd.Function):
    """A function of z whose value and gradient have been worked out by hand."""

    @staticmethod
    def forward(ctx: Any, z: Tensor, value: Tensor, gradient: Tensor) -> Tensor:
        ctx.gradient = gradient
        return value.clone()

    @staticmethod
    def backward(ctx: Any, *outer: Tensor) -> Any:
        return outer[0] * ctx.gradient, None, None


def _origin(tensor: Tensor) -> Edge:
    """The last real operation behind a tensor."""
    node: Any
    node, output = get_gradient_edge(tensor)[:2]
    while node.name().startswith((*_TRANSPARENT, _DDP)):
        if (edge := node.next_functions[output if node.name().startswith(_DDP) else 0])[0] is None:
            break
        node, output = edge
    return node, output


def made_by(tensor: Tensor, *operations: str) -> bool:
    return tensor.grad_fn is not None and _origin(tensor)[0].name().startswith(operations)


def when_trained(tensor: Tensor, then: Callable[[], None]) -> None:
    """Call it once, if a gradient reaches the tensor's origin. The loss may have taken another view of it than ours."""

    def hook(gradients: Any) -> None:
        handle.remove()
        then()

    handle = _origin(tensor)[0].register_prehook(hook)


class Junction(NamedTuple):
    """The gradients at the first tensor that both the penalty and the loss depend on."""

    task: Tensor
    ours: Tensor
    direct: bool  # it is z, or a view of it


class LossGradientHook:
    """Follows the penalty's gradient back from z until another has been added to it.

    `callback` is called after each backward pass through the penalty, with the gradient that reached the penalty, the
    one that it sent to z, and the junction if there was one. A compiled graph hides those inside it.
    """

    def __init__(
        self, penalty: Tensor, source: Tensor, callback: Callable[[Tensor, Tensor, Junction | None], None]
    ) -> None:
        node: Any = penalty.grad_fn
        self.callback, self.first = callback, node.next_functions[0]
        self.source = get_gradient_edge(source)
        self.sent: dict[Any, dict[int, list[Tensor]]] = {}
        self.junction: Junction | None = None
        self.handles: list[Any] = []
        node.register_hook(self._begin)

    def _begin(self, outgoing: tuple[Tensor, ...], incoming: tuple[Tensor, ...]) -> None:
        def end() -> None:
            for handle in self.handles:
                handle.remove()
            junction, self.junction, self.handles, self.sent = self.junction, None, [], {}
            self.callback(incoming[0], outgoing[0], junction)

        # Last of all, so that a collective in `callback` follows DDP's on every rank. There is no public way to that.
        Variable._execution_engine.queue_callback(end)
        self._send(self.first, outgoing[0], True)

    def _send(self, edge: Edge, gradient: Tensor | None, direct: bool) -> None:
        node, output = edge
        if node is None or gradient is None or (node.name() == _LEAF and not direct) or len(self.handles) > FARTHEST:
            return
        if node not in self.sent:
            self.handles.append(node.register_hook(lambda out, totals: self._passed(node, out, totals, direct)))
        self.sent.setdefault(node, {}).setdefault(output, []).append(gradient)

    def _passed(self, node: Any, outgoing: tuple[Any, ...], totals: tuple[Any, ...], direct: bool) -> None:
        if self.junction is not None:
            return
        for output, (first, *more) in self.sent[node].items():
            if totals[output] is not first:  # autograd hands a lone gradient on as it is
                ours = sum(more, first)
                self.junction = Junction(totals[output] - ours, ours, direct and not more)
                return
            # A compiled model returns its output and the hook's copy of it side by side.
            twin = self.source.output_nr if node is self.source.node else output
            if twin != output and totals[twin] is not None and totals[twin].shape == first.shape:
                self.junction = Junction(totals[twin], first, direct)
                return
        if not node.name().startswith("Compiled"):
            for edge, gradient in zip(node.next_functions, outgoing, strict=False):
                self._send(edge, gradient, direct and node.name().startswith(_TRANSPARENT))
