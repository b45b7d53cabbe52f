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

from .state import Stateful

OptimizerFactory = Callable[[Iterable[nn.Parameter]], torch.optim.Optimizer]

_relu_backward = torch.ops.aten.threshold_backward.default
_ONE_HOT_LEVELS = 32  # up to here a wider matrix product beats a gather and a scatter


class Inputs(NamedTuple):
    """What stays the same over the steps on one batch."""

    dense: Tensor  # (n, features + 1), followed by the levels as one-hot columns if they are few
    transposed: Tensor
    levels: Tensor | None  # (n, columns) rows of the first layer, if they are many


class _Adam:
    """torch's fused Adam kernel without the Optimizer around it, which costs four times the kernel."""

    def __init__(self, parameter: Tensor, rate: float, decay: float) -> None:
        self.parameter, self.rate, self.decay = parameter, rate, decay
        self._state = {"mean": parameter * 0, "square": parameter * 0, "steps": parameter.new_zeros(())}
        self._one = parameter.new_ones(())

    def step(self) -> None:
        gradient: Any = self.parameter.grad
        state = self._state
        torch._fused_adam_(
            [self.parameter], [gradient], [state["mean"]], [state["square"]], [], [state["steps"].add_(self._one)],
            lr=self.rate, beta1=0.9, beta2=0.999, eps=1e-8, weight_decay=self.decay, amsgrad=False, maximize=False,
        )  # fmt: skip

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

    def __getstate__(self) -> dict[str, Any]:
        """Pickle would give each view its own memory."""
        options = ("features", "hidden", "linear", "_rate", "_decay", "_make_optimizer")
        return {name: getattr(self, name) for name in options} | {"saved": self.state()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        saved = state.pop("saved")
        self.__dict__.update(state)
        self.restore(saved)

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

    def inputs(self, features: list[Tensor], levels: np.ndarray) -> Inputs:
        """From blocks of features (n, any) and level numbers (n, columns)."""
        few, device = self.levels <= _ONE_HOT_LEVELS, self.flat.device
        extra = np.zeros((len(levels), 1 + self.levels * few), np.float32)
        extra[:, 0] = 1
        if few and self.levels:
            extra[np.arange(len(levels))[:, None], levels + 1] = 1
        dense = torch.cat([*features, torch.from_numpy(extra).to(device)], 1)
        return Inputs(dense, dense.T, None if few else torch.from_numpy(levels + dense.shape[1]).to(device))

    def forward(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """Logits (outputs, n) and the hidden layer."""
        dense, _, levels = inputs
        first, second = self._weights
        if levels is None:
            hidden = dense.mm(first)
        else:
            hidden = nn.functional.embedding_bag(levels, first, mode="sum").addmm_(dense, first[: dense.shape[1]])
        if not self.linear:
            hidden.relu_()
        return nn.functional.linear(second, hidden), hidden

    def _to_hidden(self, hidden: Tensor, slope: Tensor) -> Tensor:
        back = slope.t().mm(self._weights[1])
        return back if self.linear else _relu_backward(back, hidden, 0)

    def to_features(self, hidden: Tensor, slope: Tensor, count: int) -> Tensor:
        """The loss's derivative by the first `count` features, given that by the logits, (outputs, n)."""
        return self._to_hidden(hidden, slope).mm(self._weights[0][:count].t())

    def backward(self, inputs: Inputs, hidden: Tensor, slope: Tensor) -> None:
        """Fill `gradient`, given the loss's derivative by the logits."""
        _, transposed, levels = inputs
        first, second = self._gradients
        torch.mm(slope, hidden, out=second)
        back = self._to_hidden(hidden, slope)
        if levels is None:
            torch.mm(transposed, back, out=first)
        else:
            torch.mm(transposed, back, out=first.zero_()[: len(transposed)])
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
