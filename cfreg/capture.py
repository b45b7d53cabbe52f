"""Takes z out of an unmodified model with forward hooks."""

import difflib
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.utils.module_tracker import ModuleTracker

_AUTOGRAD = ModuleTracker()  # never entered: only asked whether a backward pass is running

_DATA_PARALLEL = (
    "A hook cannot work under nn.DataParallel, whose replicas each see a part of the batch. "
    "Use DistributedDataParallel, or return z from the model and pass it yourself."
)


class _Hook:
    """Calls one method of a Capture. Copies are inert, so a copied model never writes into the original's z."""

    def __init__(self, method: str) -> None:
        self.method = method
        self.capture: Capture | None = None

    def __call__(self, module: nn.Module, inputs: Any, output: Any = None) -> None:
        if self.capture is not None:
            getattr(self.capture, self.method)(module, output)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Hook, (self.method,)


class Capture:
    """Holds the newest output of one layer until it is used."""

    def __init__(self, model: nn.Module, layer: str | nn.Module | None, select: Callable[[Any], Any] | None) -> None:
        self.model, self.layer, self.select = model, _find(model, layer), select
        for module in model.modules():
            if isinstance(module, nn.DataParallel) and any(m is self.layer for m in module.module.modules()):
                raise ValueError(_DATA_PARALLEL)
        self.z: Any = None
        self.firings = 0
        self.in_forward = self.in_replica = False

        self.hooks = [_Hook("store")]
        self.handles = [self.layer.register_forward_hook(self.hooks[0])]
        if self.layer is not model:
            self.hooks += [_Hook("enter"), _Hook("leave")]
            self.handles.append(model.register_forward_pre_hook(self.hooks[1]))
            self.handles.append(model.register_forward_hook(self.hooks[2], always_call=True))
        self._arm()

    def _arm(self) -> None:
        for hook in self.hooks:
            hook.capture = self

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"z": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copy of the regularizer brings a copy of the model, and listens to that one."""
        self.__dict__.update(state)
        self._arm()

    @property
    def training(self) -> bool:
        """A frozen layer is often kept in eval mode inside a model that trains, so either flag counts."""
        return self.model.training or self.layer.training

    def enter(self, module: nn.Module, output: Any) -> None:
        if not _recomputing():
            self.z, self.firings, self.in_forward = None, 0, True

    def leave(self, module: nn.Module, output: Any) -> None:
        self.in_forward = False

    def store(self, module: nn.Module, output: Any) -> None:
        # Also when recomputing: checkpointing insists that both passes save the same tensors.
        z = pick(output, self.select)
        if not _recomputing():
            self.z = z.clone() if isinstance(z, torch.Tensor) else z  # an in-place ReLU may come next
            self.firings = self.firings + 1 if self.in_forward else 1
            self.in_replica = getattr(module, "_is_replica", False)

    def peek(self) -> Any:
        if self.z is None:
            raise RuntimeError(
                "The hook captured nothing. Run the model's forward pass before each call (a call uses up z), and call "
                "the hooked module as module(x), not module.forward(x). With torch.compile, create the regularizer "
                "before the first compiled call: a hook added later never fires."
            )
        if self.in_replica:
            raise RuntimeError(_DATA_PARALLEL)
        if self.firings > 1:
            raise RuntimeError(
                f"The hooked layer fired {self.firings} times in one forward pass, so z is ambiguous. "
                "Hook a layer that runs once (add an nn.Identity where z is), or pass z yourself."
            )
        return self.z

    def remove(self) -> None:
        for handle in self.handles:
            handle.remove()
        for hook in self.hooks:
            hook.capture = None  # copies and compiled graphs may still hold the hook


def pick(output: Any, select: Callable[[Any], Any] | None) -> Any:
    if select is not None:
        return select(output)
    return output if isinstance(output, torch.Tensor) else getattr(output, "logits", output)


def _recomputing() -> bool:
    return not torch.compiler.is_compiling() and _AUTOGRAD.is_bw


def _find(model: nn.Module, layer: str | nn.Module | None) -> nn.Module:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be an nn.Module, but is a {type(model).__name__}.")
    if layer is None:
        return model
    modules = dict(model.named_modules(remove_duplicate=False))
    if isinstance(layer, nn.Module):
        if not any(layer is module for module in modules.values()):
            raise ValueError(f"layer is a {type(layer).__name__} that is not a submodule of model.")
        return layer
    name = str(layer)
    if name in modules:
        return modules[name]
    names = [known for known in modules if known]
    near = [known for known in names if known.endswith(f".{name}")] or difflib.get_close_matches(name, names, 5, 0.5)
    raise ValueError(
        f"layer {name!r} is not in the model. {'Near names' if near else 'Its first layers'}: {(near or names)[:8]}."
    )
