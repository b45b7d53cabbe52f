"""Shields the regularizer's own arithmetic from the modes that the user's loop runs in."""

import inspect
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any, TypeVar

import torch

Function = TypeVar("Function", bound=Callable[..., Any])
_NOTHING = nullcontext()
_NO_GRAPH = (
    "cfreg's regularizer works on the host, so it cannot be part of one graph. With fullgraph=True, compile the model "
    "alone, and call the regularizer outside it"
)
_TRANSFORMED = (
    "The regularizer keeps state on the host, so it cannot run inside a transform of torch.func, such as grad or vmap. "
    "Use torch.func.functional_call with backward() or torch.autograd.grad, or train without it and call reg.finish."
)
_LINE_SEARCH = (
    "The line search of L-BFGS needs the same loss at each evaluation, but the penalty changes with every call, so the "
    "gap would swing. Train with another optimizer, or with L-BFGS and no penalty, and then call reg.finish."
)
_LBFGS = inspect.unwrap(torch.optim.LBFGS.step).__code__


def transformed() -> bool:
    """A transform of torch.func is running. There is no public way to ask."""
    return torch._C._are_functorch_transforms_active()


def refuse_other_loops() -> None:
    """Those in which the prices cannot follow the model. An optimizer shows itself only as a closure's caller."""
    if transformed():
        raise RuntimeError(_TRANSFORMED)
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        if frame.f_code is _LBFGS and frame.f_locals["self"].param_groups[0]["line_search_fn"]:
            raise RuntimeError(_LINE_SEARCH)


def outside_graphs(function: Function) -> Function:
    """Newer releases of torch can give the reason in their error."""
    explains = "reason" in inspect.signature(torch.compiler.disable).parameters
    return torch.compiler.disable(function, **({"reason": _NO_GRAPH} if explains else {}))


def default_modes(z: torch.Tensor | None = None) -> AbstractContextManager[Any]:
    """Turns off autocast, which would round our weights, and inference mode, whose tensors cannot be trained."""
    autocast = ["cpu"] if torch.is_autocast_enabled("cpu") else []
    if z is not None and not z.is_cpu:
        kind = z.device.type
        if torch.amp.autocast_mode.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
            autocast.append(kind)
    if not (autocast or torch.is_inference_mode_enabled()):
        return _NOTHING
    stack = ExitStack()
    for kind in autocast:
        stack.enter_context(torch.autocast(kind, enabled=False))
    if torch.is_inference_mode_enabled():
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
    return stack
