"""Takes z out of an unmodified model with forward hooks."""

import difflib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeVar

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.module_tracker import ModuleTracker

from ..storage.records import public
from .gradients import when_trained
from .modes import transformed

Model = TypeVar("Model", bound=nn.Module)
_AUTOGRAD = ModuleTracker()  # never entered: only asked whether a backward pass is running

DATA_PARALLEL = (
    "A hook cannot work under nn.DataParallel, whose replicas each see a part of the batch. "
    "Use DistributedDataParallel, or return z from the model and pass it yourself."
)
TWO_PASSES = (
    "The loss uses more than one forward pass of the model, so it is unclear which of them f and s are about. "
    "Pass z yourself, as in reg(z, f=f, s=s), or call the regularizer after each pass."
)
SAMPLED = 16  # The values that are sampled from each parameter.
EARLIER = 3  # The earlier passes that are kept. Each holds its graph, and hardly any loss uses more.


@public
class Hook:
    """Calls one method of a Capture. Copies are inert, so a copied model never writes into the original's z."""

    def __init__(self, method: str) -> None:
        self.method = method
        self.capture: Capture | None = None

    def __call__(self, module: nn.Module, inputs: Any, output: Any = None) -> None:
        if self.capture is not None and not transformed():
            getattr(self.capture, self.method)(module, output)

    def __reduce__(self) -> tuple[Any, ...]:
        return Hook, (self.method,)


class Pass(NamedTuple):
    z: Any  # a copy, since an in-place ReLU may come next
    source: Any  # the layer's own output, through which the loss's gradient comes back

    def current(self) -> Any:
        """The output itself, which spares the backward pass a step, unless it has been changed in place."""
        made = getattr(self.z, "grad_fn", None)
        return self.source if made is not None and made.next_functions[0][0] is self.source.grad_fn else self.z


class Capture:
    """Holds the output of one layer until it is used."""

    def __init__(
        self, model: nn.Module, layer: nn.Module, select: Callable[[Any], Any] | None, hooks: list[Hook]
    ) -> None:
        self.model, self.layer, self.select, self.hooks = model, layer, select, hooks
        self.firings = 0
        self.in_forward = self.in_replica = self.loaded = False
        self.clear()
        for hook in hooks:
            hook.capture = self

    @classmethod
    def attach(cls, model: nn.Module, layer: str | nn.Module | None, select: Callable[[Any], Any] | None) -> "Capture":
        found, hooks = _find(model, layer), [Hook("store"), Hook("load")]
        for module in model.modules():
            if isinstance(module, nn.DataParallel) and any(part is found for part in module.module.modules()):
                raise ValueError(DATA_PARALLEL)
        found.register_forward_hook(hooks[0])
        unwrapped(found).register_load_state_dict_post_hook(hooks[1])
        if found is not model:
            hooks += [Hook("enter"), Hook("leave")]
            model.register_forward_pre_hook(hooks[2])
            model.register_forward_hook(hooks[3], always_call=True)
        return cls(model, found, select, hooks)

    def parts(self) -> tuple[Any, ...]:
        """The constructor's arguments. A copy of them hooks the copy of the model."""
        return self.model, self.layer, self.select, self.hooks

    @property
    def training(self) -> bool:
        """A frozen layer is often kept in eval mode inside a model that trains, so either flag counts."""
        return self.model.training or self.layer.training

    def clear(self) -> None:
        self.newest: Pass | None = None
        self.trainable: Pass | None = None  # the newest with gradients
        self.earlier: tuple[Pass | None, ...] = (None,) * EARLIER  # those with gradients before that

    def forget_newest(self) -> None:
        """Keep an earlier pass with gradients, which a penalty may still be wanted for."""
        if self.trainable is self.newest:
            self.trainable, self.earlier = self.earlier[0], (*self.earlier[1:], None)
        self.newest = self.trainable

    def enter(self, module: nn.Module, output: Any) -> None:
        if not _recomputing():
            self.newest, self.firings, self.in_forward = None, 0, True

    def leave(self, module: nn.Module, output: Any) -> None:
        self.in_forward = False

    def load(self, module: nn.Module, output: Any) -> None:
        self.loaded = True

    def sample(self) -> list[torch.Tensor]:
        """A few of each layer's weights, by which a model that has been restored is known again."""
        plain = (p for p in self.model.parameters() if type(p) is nn.Parameter and p.requires_grad and not p.is_meta)
        return [p.detach().flatten()[:SAMPLED].clone() for p in plain]

    def store(self, module: nn.Module, output: Any) -> None:
        # Also when recomputing: checkpointing insists that both passes save the same tensors.
        z = pick(output, self.select)
        if not _recomputing():
            self.newest = Pass(z.clone() if isinstance(z, torch.Tensor) else z, z)
            if isinstance(z, torch.Tensor) and z.requires_grad:
                self.earlier, self.trainable = (self.trainable, *self.earlier[:-1]), self.newest
            self.firings = self.firings + 1 if self.in_forward else 1
            self.in_replica = "_is_replica" in module.__dict__

    def peek(self, needs_grad: bool) -> Pass:
        """The newest pass. For a penalty, those without gradients (a teacher's, say) do not count."""
        if self.newest is None:
            raise RuntimeError(f"The hook captured nothing. {self._why_silent()}")
        if self.in_replica:
            raise RuntimeError(DATA_PARALLEL)
        if self.firings > 1:
            raise RuntimeError(
                f"The hooked layer fired {self.firings} times in one forward pass, so z is ambiguous. "
                "Hook a layer that runs once (add an nn.Identity where z is), or pass z yourself."
            )
        return self.trainable if needs_grad and self.trainable is not None else self.newest

    def has_run(self, z: Any) -> bool:
        """The model may have given this z. A pass with gradients that is left from training gave none without."""
        return self.newest is not None and (self.newest is not self.trainable or getattr(z, "requires_grad", True))

    def refuse_other_passes(self, rows: int) -> None:
        """Raise if the backward pass reaches an earlier pass too, unless that gave the very same z."""
        kept = self.trainable
        for other in filter(None, self.earlier):
            assert kept is not None
            if kept.z.shape[:1] != (rows,) == other.z.shape[:1]:
                raise RuntimeError(TWO_PASSES)
            when_trained(other.source, partial(_refuse_unless_same, kept.z.detach(), other.z.detach()))

    def _why_silent(self) -> str:
        if not self._hooked(self.layer):
            return "cfreg.strip took it off the model. Create a new regularizer, and load this one's state into it."
        if any(self._hooked(module, copy=True) for module in self.model.modules()):
            return (
                "The hooked layer has been copied, as PEFT does to a head, and the model now runs the copy. "
                "Create the regularizer after get_peft_model, on the model that it returns."
            )
        if not any(module is self.layer for module in self.model.modules()):
            return "The hooked layer has been replaced in the model. Create the regularizer after changing the model."
        return (
            "Run the model's forward pass before each call (a call uses up z), and call the hooked module as "
            "module(x), not module.forward(x). A copy of the model, such as an EMA, is not hooked, so pass its output "
            "yourself: reg.validate(ema(x), f=..., s=...). With torch.compile, create the regularizer before the first "
            "compiled call: a hook added later never fires."
        )

    @staticmethod
    def _hooked(module: nn.Module, copy: bool = False) -> bool:
        return any(isinstance(h, Hook) and (h.capture is None) == copy for h in module._forward_hooks.values())

    def remove(self) -> None:
        """With them go the inert hooks that a copy of a hooked model carries."""
        for module in (*self.model.modules(), self.layer):
            _unhook(module, lambda hook: isinstance(hook, Hook) and hook.capture in (self, None))


def _refuse_unless_same(z: torch.Tensor, other: torch.Tensor) -> None:
    if not torch.equal(z, other):
        raise RuntimeError(TWO_PASSES)


def strip(model: Model) -> Model:
    """Remove every hook of cfreg from a model, or from a copy of one, and return that model.

    Args:
        model: Any module. It is changed in place.

    Raises:
        TypeError: It is not an `nn.Module`.

    Examples:
        >>> import copy
        >>> reg = cfreg.ConditionalFairnessRegularizer(model := torch.nn.Linear(4, 1))
        >>> best_so_far = cfreg.strip(copy.deepcopy(model))
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be an nn.Module, but is a {type(model).__name__}.")
    for module in model.modules():
        _unhook(module, lambda hook: isinstance(hook, Hook))
    return model


def _unhook(module: nn.Module, ours: Callable[[Any], bool]) -> None:
    """A copy of a model has no handles to its hooks, so this does what a handle would."""
    for hooks in (module._forward_hooks, module._forward_pre_hooks, module._load_state_dict_post_hooks):
        for key in [key for key, hook in hooks.items() if ours(hook)]:
            hook: Any = hooks.pop(key)
            hook.capture = None  # a compiled graph may still hold it
            module._forward_hooks_always_called.pop(key, None)


def pick(output: Any, select: Callable[[Any], Any] | None) -> Any:
    if select is not None:
        return select(output)
    if isinstance(output, torch.Tensor):
        return output
    return output.get("logits", output) if isinstance(output, Mapping) else getattr(output, "logits", output)


def unwrapped(module: nn.Module) -> nn.Module:
    """The user's own module, inside any wrappers of DDP and torch.compile."""
    inner = module.module if isinstance(module, DistributedDataParallel) else module._modules.get("_orig_mod")
    return module if inner is None else unwrapped(inner)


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
