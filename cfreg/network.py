"""A one-hidden-layer network with hand-derived gradients: the default adversary, and the learnt propensities.

At this size autograd's bookkeeping costs more than the arithmetic. The parameters are one flat vector, so a
step is one fused update and one collective. Everything indexed by a level or a group starts at zero, which
lets the network grow at any time and makes it indifferent to how labels are coded.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from .state import Stateful

OptimizerFactory = Callable[[Iterable[nn.Parameter]], torch.optim.Optimizer]

_ONE_HOT_LEVELS = 32  # up to here a wider matrix product beats a gather and a scatter


class Inputs(NamedTuple):
    """What stays the same over the steps on one batch."""

    dense: Tensor  # (n, features + 1), followed by the levels as one-hot columns if they are few
    levels: Tensor | None  # (n, columns) otherwise


class _Adam:
    """torch's fused Adam kernel without the Optimizer wrapper, which would double the cost of a step."""

    def __init__(self, parameter: Tensor, rate: float, decay: float) -> None:
        self.parameter, self.rate, self.decay = parameter, rate, decay
        self.fused = parameter.device.type in ("cpu", "cuda")
        self.load_state_dict(
            {"state": {"0": {"mean": parameter * 0, "square": parameter * 0, "steps": parameter.new_zeros(())}}}
        )

    def step(self) -> None:
        state: Any = self._state
        gradient: Any = self.parameter.grad
        adam(
            [self.parameter], [gradient], [state["mean"]], [state["square"]], [], [state["steps"]],
            fused=self.fused, foreach=False, amsgrad=False, maximize=False,
            lr=self.rate, beta1=0.9, beta2=0.999, eps=1e-8, weight_decay=self.decay,
        )  # fmt: skip

    def state_dict(self) -> dict[str, Any]:
        return {"state": {"0": self._state}}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        (state,) = saved["state"].values()
        self._state = {name: value.to(self.parameter.device) for name, value in state.items()}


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
        self.optimizer: Any
        if self._make_optimizer is None:
            self._parameter = flat
            self.optimizer = _Adam(flat, self._rate, self._decay)
        else:
            self._parameter = nn.Parameter(flat)  # shares the memory
            self.optimizer = self._make_optimizer([self._parameter])
        if saved is not None:
            load_optimizer(self.optimizer, saved)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle would give each view its own memory."""
        options = ("features", "hidden", "linear", "_rate", "_decay", "_make_optimizer")
        return {name: getattr(self, name) for name in options} | {"saved": self.state()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        saved = state.pop("saved")
        self.__dict__.update(state)
        self.restore(saved)

    def _layers(self, flat: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Views: the first layer (features, then bias, then levels; hidden), the second (outputs, hidden), its bias."""
        rows = self.features + 1 + self.levels
        first, second, bias = flat.split([rows * self.hidden, self.outputs * self.hidden, self.outputs])
        return first.view(rows, self.hidden), second.view(self.outputs, self.hidden), bias.view(self.outputs, 1)

    def resize(self, levels: int, outputs: int) -> None:
        if (levels, outputs) == (self.levels, self.outputs):
            return
        more = ((levels - self.levels) * self.hidden, (outputs - self.outputs) * self.hidden, outputs - self.outputs)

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

    def inputs(self, features: Tensor, levels: Tensor) -> Inputs:
        """From features (n, features) and level numbers (n, columns)."""
        few = self.levels <= _ONE_HOT_LEVELS
        extra = features.new_zeros(len(features), 1 + (self.levels if few else 0))
        extra[:, 0] = 1
        if few and self.levels:
            extra[:, 1:].scatter_(1, levels, 1.0)
        return Inputs(torch.cat([features, extra], 1), None if few else levels + (self.features + 1))

    def forward(self, inputs: Inputs, *, frozen: bool = False) -> tuple[Tensor, Tensor]:
        """Logits (outputs, n) and the hidden layer.

        `frozen` computes on a copy of the weights, so that autograd can still differentiate with respect to the
        inputs after later steps.
        """
        dense, levels = inputs
        first, second, bias = self._layers(self.flat.to(dense.dtype, copy=True)) if frozen else self._weights
        if levels is None:
            hidden = dense @ first
        else:
            hidden = torch.addmm(nn.functional.embedding_bag(levels, first, mode="sum"), dense, first[: dense.shape[1]])
        if not self.linear:
            hidden.relu_()
        return torch.addmm(bias, second, hidden.T), hidden

    def backward(self, inputs: Inputs, hidden: Tensor, slope: Tensor) -> None:
        """Fill `gradient`, given the loss's derivative by the logits, (outputs, n)."""
        dense, levels = inputs
        first, second, bias = self._gradients
        torch.mm(slope, hidden, out=second)
        torch.sum(slope, 1, keepdim=True, out=bias)
        back = slope.T @ self._weights[1]
        if not self.linear:
            back.mul_(hidden.sign())
        if levels is None:
            torch.mm(dense.T, back, out=first)
        else:
            torch.mm(dense.T, back, out=first.zero_()[: dense.shape[1]])
            for column in levels.T:
                first.index_add_(0, column, back)

    def step(self) -> None:
        self._parameter.grad = self.gradient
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
