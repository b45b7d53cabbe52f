"""A regularizer as a state dict, and as a pickle. Both go through the versioned state."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import torch
from torch import Tensor

from .. import _release1
from .._runtime import state
from .._runtime.alerts import warn
from .._runtime.hooks import Capture
from .._runtime.ranks import Ranks
from ..inputs import Declared, Options
from .learner import Learner
from .loop import Loop
from .validation import Validation


def save(loop: Loop) -> dict[str, Tensor]:
    if loop.queue:  # a batch holds S, which must not travel with a checkpoint
        warn(
            f"This checkpoint leaves out the {len(loop.queue)} batch(es) that penalty() has queued, so a run resumed "
            "from it will differ slightly. Save after adversary_step()."
        )
    loop.settle()
    options = {"options": loop.options.signature(), "settings": loop.options.settings()}
    return state.pack(options | {"learner": loop.learner and loop.learner.state(), **loop.validation.state()})


def load(loop: Loop, tensors: Mapping[str, Any]) -> None:
    """Refuses with a ValueError or a RuntimeError, and has then changed nothing."""
    with torch.inference_mode(False):
        version, saved = state.unpack(tensors)
        if version == 1:
            saved = _release1.migrate(saved, loop.options.max_gap)
        for name, value in loop.options.signature().items():
            if saved["options"][name] != value:
                raise ValueError(f"the state has {name} {saved['options'][name]!r}, but this one has {value!r}")
        options = replace(loop.options, **saved["settings"])
        learner = saved["learner"] and Learner.from_state(saved["learner"], options, loop.ranks)
        loop.declared.check(learner.schema.f if learner else ())
    loop.options, loop.learner = options, learner
    loop.has_fit = loop.has_fit and bool(learner and learner.fitted)
    loop.queue.clear()
    loop.validation = Validation(options.target)
    loop.validation.restore(saved)


class _Group:
    """A process group cannot be copied, and a copy of a regularizer should share it anyway."""

    def __init__(self, group: Any) -> None:
        self.group = group

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Group":
        return self


def pickled(loop: Loop) -> dict[str, Any]:
    """Plain containers and the user's own objects: no internal class but the model's hooks."""
    return {
        "options": {field.name: getattr(loop.options, field.name) for field in fields(Options)},
        "declared": (loop.declared.categorical, loop.declared.continuous),
        "group": loop.ranks.group and _Group(loop.ranks.group),
        "capture": loop.capture and loop.capture.parts(),
        "has_fit": loop.has_fit,
        "adversary": getattr(getattr(loop.target, "adversary", None), "module", None),
        "state": save(loop),
    }


def unpickled(parts: dict[str, Any]) -> Loop:
    options, module = Options(**parts["options"]), parts["adversary"]
    ranks = Ranks(parts["group"] and parts["group"].group)
    # The user's adversary comes as it was, as their function might hand out one and the same module again.
    loop = Loop(
        replace(options, adversary=lambda *_: module) if module else options, Declared(*parts["declared"]), ranks
    )
    loop.has_fit, loop.capture = parts["has_fit"], parts["capture"] and Capture(*parts["capture"])
    load(loop, parts["state"])
    loop.assign("adversary", options.adversary)
    return loop
