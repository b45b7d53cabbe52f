"""A regularizer as a state dict, and as a pickle. Both go through the versioned state."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import torch
from torch import Tensor

from ..alerts import warn
from ..constraint import Monitor, Options
from ..constraint.propensity import OwnEstimator
from ..data import Declared
from ..storage import release1, release2, tensors
from .hooks import Capture
from .loop import Loop, new_learner
from .ranks import Ranks
from .validation import Validation

FORMAT_VERSION = 3


def save(loop: Loop) -> dict[str, Tensor]:
    if loop.queue:  # a batch holds S, which must not travel with a checkpoint
        warn(
            f"This checkpoint leaves out the {len(loop.queue)} batch(es) that penalty() has queued, so a run resumed "
            "from it will differ slightly. Save after adversary_step()."
        )
    loop.settle()
    state = {"options": loop.options.signature(), "settings": loop.options.settings(), **loop.validation.state()}
    return tensors.pack(state | {"learner": loop.learner.state(), "monitor": loop.monitor.state()}, FORMAT_VERSION)


def load(loop: Loop, stored: Mapping[str, Any]) -> None:
    """Refuses with a ValueError or a RuntimeError, and has then changed nothing."""
    estimators = _estimators(loop)
    with torch.inference_mode(False):
        version, saved = tensors.unpack(stored, FORMAT_VERSION, "a regularizer")
        saved = release1.regularizer(saved, loop.options.max_gap) if version < 2 else saved
        saved = release2.regularizer(saved) if version < 3 else saved
        for name, value in loop.options.signature().items():
            if saved["options"][name] != value:
                raise ValueError(f"the state has {name} {saved['options'][name]!r}, but this one has {value!r}")
        learner = new_learner(replace(loop.options, **saved["settings"]), loop.ranks)
        learner.restore(saved["learner"])
        for schema in learner.schemas.values():
            loop.declared.check(schema.f)
    loop.learner, loop.monitor, loop.validation = learner, Monitor(learner), Validation()
    loop.monitor.restore(saved["monitor"])
    loop.validation.restore(saved)
    _adopt(loop, estimators if learner.fitted else None)
    loop.queue.clear()


def _estimators(loop: Loop) -> dict[str, Any] | None:
    """The user's own propensity models, once they have been fitted. No state holds them."""
    found = loop.learner.propensities.items()
    return {name: own.estimator for name, own in found if isinstance(own, OwnEstimator)} if loop.has_fit else None


def _adopt(loop: Loop, estimators: dict[str, Any] | None) -> None:
    loop.has_fit = estimators is not None and estimators.keys() == loop.learner.propensities.keys()
    for name, own in loop.learner.propensities.items():
        if isinstance(own, OwnEstimator) and estimators and loop.has_fit:
            own.estimator = estimators[name]


class _Group:
    """A process group cannot be copied, and a copy of a regularizer should share it anyway."""

    def __init__(self, group: Any) -> None:
        self.group = group

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Group":
        return self


def pickled(loop: Loop) -> dict[str, Any]:
    """Plain containers and the user's own objects."""
    games = [game for _, game in sorted(loop.learner.constraints.items())] if loop.options.adversary else []
    return {
        "options": {field.name: getattr(loop.options, field.name) for field in fields(Options)},
        "declared": (loop.declared.categorical, loop.declared.continuous),
        "group": loop.ranks.group and _Group(loop.ranks.group),
        "capture": loop.capture and loop.capture.parts(),
        "estimators": _estimators(loop),
        "adversaries": [game.adversary.module for game in games],
        "state": save(loop),
    }


def unpickled(parts: dict[str, Any]) -> Loop:
    parts = parts if "adversaries" in parts else release2.pickled(parts)
    options, modules = Options(**parts["options"]), iter(parts["adversaries"])
    # The user's adversaries come as they were, as their function might hand out one and the same module again.
    building = replace(options, adversary=lambda *_: next(modules)) if parts["adversaries"] else options
    loop = Loop(building, Declared(*parts["declared"]), Ranks(parts["group"] and parts["group"].group))
    loop.capture = parts["capture"] and Capture(*parts["capture"])
    load(loop, parts["state"])
    loop.assign("adversary", options.adversary)
    _adopt(loop, parts["estimators"])
    return loop
