"""A one-hidden-layer network with hand-derived gradients: the default adversary, and the learnt propensities.

At this size autograd's bookkeeping costs more than the arithmetic. The parameters are one flat vector, so a
step is one fused update and one collective. Everything indexed by a level or a group starts at zero, which
lets the network grow at any time and makes it indifferent to how labels are coded.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ...storage.stateful import Stateful
from ...transfers import copied

OptimizerFactory = Callable[[Iterable[nn.Parameter]], torch.optim.Optimizer]

_FIRST, _SECOND, _EPSILON = 0.9, 0.999, 1e-8  # Adam's usual constants.
_ONE_HOT_LEVELS = 32  # The most levels that are one-hot. Up to there, a wider product beats a gather and a scatter.


class Inputs(NamedTuple):
    """What stays the same over the steps on one batch."""

    dense: Tensor  # (features + 1, n), followed by the levels as one-hot rows if they are few
    levels: Tensor | None  # (n, columns) rows of the first layer, if they are many


class _Adam:
    """Adam without the Optimizer around it, which costs four times the arithmetic."""

    def __init__(self, parameter: Tensor, rate: float, decay: float) -> None:
        self.parameter, self.rate, self.decay = parameter, rate, decay
        self._state = {"mean": parameter * 0, "square": parameter * 0, "steps": parameter.new_zeros(())}
        self._one = parameter.new_ones(())

    def step(self) -> None:
        """By torch's private fused kernel where this release has it, else by its public twin."""
        gradient: Any = self.parameter.grad
        mean, square, steps = self._state["mean"], self._state["square"], self._state["steps"].add_(self._one)
        if fused := getattr(torch, "_fused_adam_", None):
            fused(
                [self.parameter], [gradient], [mean], [square], [], [steps], lr=self.rate, weight_decay=self.decay,
                beta1=_FIRST, beta2=_SECOND, eps=_EPSILON, amsgrad=False, maximize=False,
            )  # fmt: skip
            return
        gradient = gradient.add(self.parameter, alpha=self.decay)
        mean.lerp_(gradient, 1 - _FIRST)
        square.lerp_(gradient * gradient, 1 - _SECOND)
        size = (square / (1 - _SECOND**steps)).sqrt_().add_(_EPSILON)
        self.parameter.addcdiv_(mean / (1 - _FIRST**steps), size, value=-self.rate)

    def state_dict(self) -> dict[str, Any]:
        return {"state": {0: self._state}}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self._state = {name: value.to(self.parameter.device) for name, value in saved["state"][0].items()}


class Network(Stateful):
    def __init__(
        self,
        features: int,
        hidden: int,
        seed: int,
        *,
        rate: float,
        decay: float = 0.0,
        linear: bool = False,
        optimizer: OptimizerFactory | None = None,
    ) -> None:
        self.features, self.hidden, self.linear = features, hidden, linear
        self._rate, self._decay, self._make_optimizer = rate, decay, optimizer
        self.levels = self.outputs = 0
        generator = torch.Generator().manual_seed(seed)
        uniform = torch.rand((features + 1) * hidden, generator=generator, dtype=torch.float32, device="cpu")
        self._adopt((2 * uniform - 1) * (features + 1) ** -0.5, None)

    def _adopt(self, flat: Tensor, saved: dict[str, Any] | None) -> None:
        self.flat, self.gradient = flat, torch.zeros_like(flat)
        self._weights, self._gradients = self._layers(self.flat), self._layers(self.gradient)
        self._transposed = [layer.t() for layer in self._weights]
        self.optimizer: Any
        if self._make_optimizer is None:
            parameter = flat
            self.optimizer = _Adam(flat, self._rate, self._decay)
        else:
            parameter = nn.Parameter(flat)  # shares the memory
            self.optimizer = self._make_optimizer([parameter])
        parameter.grad = self.gradient
        if saved is not None:
            load_optimizer(self.optimizer, saved)

    def _layers(self, flat: Tensor) -> tuple[Tensor, ...]:
        """Views: the first layer (features, then bias, then levels; hidden) and the second (outputs, hidden)."""
        return flat.view(-1, self.hidden).split([self.features + 1 + self.levels, self.outputs])

    def resize(self, levels: int, outputs: int) -> None:
        if (levels, outputs) == (self.levels, self.outputs):
            return
        more = ((levels - self.levels) * self.hidden, (outputs - self.outputs) * self.hidden)

        def grown(value: Any) -> Any:
            if not isinstance(value, Tensor) or value.shape != self.flat.shape:
                return value
            return torch.cat(
                [nn.functional.pad(p.flatten(), (0, n)) for p, n in zip(self._layers(value), more, strict=True)]
            )

        saved = optimizer_state(self.optimizer)
        saved["state"] = {key: {name: grown(v) for name, v in state.items()} for key, state in saved["state"].items()}
        flat = grown(self.flat)
        self.levels, self.outputs = levels, outputs
        self._adopt(flat, saved)

    def follow(self, device: torch.device) -> None:
        if self.flat.device != device:
            self._adopt(self.flat.to(device), optimizer_state(self.optimizer))

    def inputs(self, z: Tensor | None, scores: np.ndarray, levels: np.ndarray) -> Inputs:
        """From features on the device (n, any), more on the host (any, n), and level numbers (n, columns)."""
        few, device, count = self.levels <= _ONE_HOT_LEVELS, self.flat.device, len(scores)
        host = np.zeros((count + 1 + self.levels * few, len(levels)), np.float32)
        host[:count], host[count] = scores, 1
        if few and self.levels:
            host[levels.T + (count + 1), np.arange(len(levels))] = 1
        dense = torch.from_numpy(host)
        if z is not None:
            dense = torch.cat([z, copied(dense, device).t()], 1).t()
        return Inputs(dense, None if few else copied(torch.from_numpy(levels + len(dense)), device))

    def forward(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """Logits (outputs, n) and the hidden layer (hidden, n)."""
        dense, levels = inputs
        if levels is None:
            hidden = self._transposed[0].mm(dense)
        else:
            looked_up = nn.functional.embedding_bag(levels, self._weights[0], mode="sum")
            hidden = torch.addmm(looked_up.t(), self._transposed[0][:, : len(dense)], dense)
        if not self.linear:
            hidden.relu_()
        return self._weights[1].mm(hidden), hidden

    def to_features(self, hidden: Tensor, slope: Tensor, count: int) -> Tensor:
        """The loss's derivative by the first `count` features, (n, count), given that by the logits, (outputs, n)."""
        return self._to_hidden(hidden.sign(), slope).mm(self._transposed[0][:, :count])

    def _to_hidden(self, active: Tensor, slope: Tensor) -> Tensor:
        back = self._transposed[1].mm(slope)
        return (back if self.linear else back.mul_(active)).t()

    def steepness(self, hidden: Tensor, weight: Tensor, count: int) -> Tensor:
        """The gradient, laid out as `flat`, of ½ Σ weight × |the logits' derivative by the first `count` features|²."""
        first, second, active = self._weights[0][:count], self._weights[1], hidden.sign()
        together, found = (active * weight).mm(active.t()), torch.zeros_like(self.flat)
        by_first, by_second = self._layers(found)
        torch.mm(first, self._transposed[1].mm(second).mul_(together), out=by_first[:count])
        torch.mm(second, first.t().mm(first).mul_(together), out=by_second)
        return found

    def backward(self, inputs: Inputs, hidden: Tensor, slope: Tensor) -> None:
        """Fill `gradient`, given the loss's derivative by the logits. This uses up `hidden`."""
        dense, levels = inputs
        first, second = self._gradients
        torch.mm(slope, hidden.t(), out=second)
        back = self._to_hidden(hidden.sign_(), slope)
        if levels is None:
            torch.mm(dense, back, out=first)
        else:
            torch.mm(dense, back, out=first.zero_()[: len(dense)])
            for column in levels.T:
                first.index_add_(0, column, back)

    def step(self) -> None:
        self.optimizer.step()

    def state(self) -> dict[str, Any]:
        return {
            "levels": self.levels,
            "outputs": self.outputs,
            "flat": self.flat,
            "optimizer": optimizer_state(self.optimizer),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.levels, self.outputs = state["levels"], state["outputs"]
        self._adopt(state["flat"], state["optimizer"])


def load_optimizer(optimizer: Any, saved: dict[str, Any]) -> None:
    """Load a state whose keys may have become strings on their way through JSON."""
    if saved["kind"] != type(optimizer).__name__:
        raise ValueError(f"the state was saved with the optimizer {saved['kind']}, not {type(optimizer).__name__}")
    optimizer.load_state_dict(saved | {"state": {int(key): value for key, value in saved["state"].items()}})


def optimizer_state(optimizer: Any) -> dict[str, Any]:
    return optimizer.state_dict() | {"kind": type(optimizer).__name__}
