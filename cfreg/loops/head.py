"""Finds the linear layer that gives a model's output, and runs the model to collect that layer's inputs."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..data.outcomes import MAX_CLASSES
from .hooks import Capture, pick, unwrapped

STRETCH = 8.0  # How many times as far out the layer is tried, to see that the output still follows it.
_REPAIR = "cfreg.repair corrects the scores of any model, and is served beside it."
# What may stand between the layer and z. The last two turn two logits into one score.
_READINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda out: out,
    "sigmoid": torch.sigmoid,
    "softmax": lambda out: out.softmax(-1),
    "log softmax": lambda out: out.log_softmax(-1),
    "second class": lambda out: out.softmax(-1)[..., 1:],
    "difference": lambda out: out[..., 1:] - out[..., :1],
}


class Head(NamedTuple):
    """A linear layer, and how z is read from its output."""

    layer: nn.Linear
    reading: str
    columns: slice  # The layer's outputs that z rests on.

    def parameters(self) -> tuple[Tensor, Tensor | None]:
        """Views of the weights and biases of those outputs."""
        weight, bias = self.layer.weight, self.layer.bias
        return weight.detach()[self.columns], None if bias is None else bias.detach()[self.columns]

    def features(self, inputs: Tensor, output: Tensor, z: Tensor) -> Tensor | None:
        """The layer's input for each row of z, or None if this call of it did not give z.

        A language model applies its head to every token and then picks one, so each row is looked for among its tokens.
        """
        if output.dim() < 2 or len(output) != len(z):
            return None
        output = output.reshape(len(z), -1, self.layer.out_features)[..., self.columns]
        read = _READINGS[self.reading](output.float())
        if read.shape[-1] != z.shape[1]:
            return None
        rounding = 0 if self.reading == "linear" else 4 * max(torch.finfo(t.dtype).eps for t in (z, output, read))
        distance, token = ((read - z[:, None].float()).abs() / (1 + read.abs())).amax(2).min(1)
        if not (distance <= rounding).all():
            return None
        return inputs.reshape(len(z), -1, self.layer.in_features)[torch.arange(len(z)), token].cpu()


def _heads(layer: nn.Linear, width: int) -> Iterator[Head]:
    if layer.out_features in (width, 2):
        yield from (Head(layer, reading, slice(None)) for reading in _READINGS)
    if width == 1 and layer.out_features <= MAX_CLASSES:  # One task among several.
        for at in range(layer.out_features):
            yield from (Head(layer, reading, slice(at, at + 1)) for reading in ("linear", "sigmoid"))


def _stretched(factor: float, layer: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(factor * own for own in args)


class Collector:
    """Runs the hooked model on batch after batch. The first one shows which layer is its head."""

    def __init__(self, capture: Capture) -> None:
        self.model, self.hooked, self.select = unwrapped(capture.model), unwrapped(capture.layer), capture.select
        self.head: Head | None = None
        self.dtype = torch.float32  # Of z.
        self.fractions = False  # Some input is no whole number, so that rows which tie may be copies.
        self._calls: list[tuple[nn.Linear, Tensor, Tensor]] = []  # Each linear layer's inputs and output, in one pass.
        self._outputs: list[Any] = []

    @property
    def name(self) -> str:
        assert self.head is not None
        return next(name for name, module in self.model.named_modules() if module is self.head.layer) or "model"

    @contextmanager
    def running(self) -> Iterator[None]:
        """In eval mode, and eagerly, since a compiled graph ignores new hooks. The model is left as it was."""
        with ExitStack() as stack:
            for module in self.model.modules():
                stack.callback(setattr, module, "training", module.training)
                if isinstance(module, nn.Linear):
                    stack.enter_context(module.register_forward_hook(self._fired, with_kwargs=True))
            stack.enter_context(self.hooked.register_forward_hook(lambda _, __, output: self._outputs.append(output)))
            stack.enter_context(torch.no_grad())
            if hasattr(torch.compiler, "set_stance"):  # Since torch 2.6.
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            self.model.eval()
            yield

    def _fired(self, layer: nn.Linear, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any) -> None:
        if self.head is None or layer is self.head.layer:
            inputs, plain = next(iter((*args, *kwargs.values()))), type(layer).forward is nn.Linear.forward
            # A copy, since an in-place operation may come next. A subclass may return anything.
            self._calls.append((layer, inputs, output.clone() if plain else nn.Linear.forward(layer, inputs)))

    def features(self, x: Any) -> Tensor:
        """(rows, the head's inputs), on the host. A dict as `x` is the model's keywords."""
        self._calls, self._outputs = [], []
        x = self._placed(x)
        self.model(**x) if isinstance(x, dict) else self.model(x)
        z = pick(self._outputs[-1], self.select) if self._outputs else None
        if not isinstance(z, Tensor) or not z.is_floating_point():
            raise TypeError(f"The hooked output must be a tensor of floats, but is {z!r:.80}. Pick one with select=.")
        if not z.isfinite().all():
            raise ValueError("The model's output has missing or infinite values. Check x for them.")
        self.dtype = z.dtype
        for layer, inputs, output in reversed(self._calls):
            rows = z.reshape(len(z) if z.dim() and len(output) > 1 else 1, -1)  # One row may have been squeezed.
            for head in [self.head] if self.head else _heads(layer, rows.shape[1]):
                if (features := head.features(inputs, output, rows)) is not None:
                    if self.head is None:
                        self._adopt(head, x)
                    return features
        raise ValueError(
            "finish changes the model's last nn.Linear, but the output is not that of a linear layer, nor its sigmoid "
            f"or softmax. If that layer has an adapter, such as LoRA's, merge it first. Otherwise, {_REPAIR}"
        )

    def _adopt(self, head: Head, x: Any) -> None:
        self.head, layer = head, head.layer
        adapters = any(hasattr(module, "peft_config") for module in self.model.modules())
        own = {id(parameter) for parameter in layer.parameters()}
        others = [p for module in self.model.modules() if module is not layer for p in module.parameters(False)]
        if sum(called is layer for called, *_ in self._calls) > 1:
            fault = "runs more than once in a pass, so a change to it would change its own inputs"
        elif type(layer.weight) is not nn.Parameter:
            fault = "has a weight that is computed, sharded or quantized. Make it a plain parameter first"
        elif any(id(parameter) in own for parameter in others):
            fault = "is tied to another layer, which a change to it would change too"
        elif "modules_to_save" not in self.name and (
            adapters or (not layer.weight.requires_grad and any(parameter.requires_grad for parameter in others))
        ):
            fault = (
                "is frozen, so a checkpoint of the trained parts would lose the correction. Unfreeze it. With PEFT, "
                "name it in modules_to_save, or merge the adapter"
            )
        else:  # A ReLU or a clamp after the layer may have changed nothing so far, but would change the correction.
            for factor in (-STRETCH, STRETCH):
                with layer.register_forward_pre_hook(partial(_stretched, factor)):
                    self.features(x)
            return
        raise ValueError(f"finish changes the last linear layer, but {self.name!r} {fault}. {_REPAIR}")

    def _placed(self, x: Any) -> Any:
        """Arrays and tables as tensors, on the model's device and with its kind of floats."""
        if isinstance(x, Mapping):
            return {name: self._placed(part) for name, part in x.items()}
        if not isinstance(x, Tensor) and hasattr(x, "__array__"):
            array = np.asarray(x)
            array = np.array(array.tolist()) if array.dtype == object else array
            x = array.tolist() if array.dtype.kind == "U" else torch.tensor(array)
        if not isinstance(x, Tensor):
            return x
        like = next((p for p in self.model.parameters() if p.is_floating_point()), x)
        if x.is_floating_point():
            self.fractions = self.fractions or bool(x.frac().any())
        return x.to(like.device, like.dtype if x.is_floating_point() else None)
