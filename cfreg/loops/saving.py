"""A regularizer as a state dict, and as a pickle. Both go through the versioned state."""

import copy
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import torch
from torch import Tensor

from ..constraint import Monitor, Options
from ..constraint.cells import Grids
from ..constraint.propensity import OwnEstimator
from ..data import Declared, Schema
from ..data.ranks import Scale
from ..storage import release1, release2, release3, tensors
from .banding import Banding
from .first_pass import FirstPass
from .hooks import Capture
from .loop import Loop, Parts, new_learner
from .meter import GradientMeter
from .ranks import Ranks
from .validation import Validation

FORMAT_VERSION = 4


def save(loop: Loop) -> dict[str, Tensor]:
    loop.settle()
    loop.validation.sealed |= _steered_last(loop)
    if loop.queue:
        loop = _stepped(loop)
    state = {"options": loop.options.signature(), "settings": loop.options.settings(), **loop.validation.state()}
    state |= {"squashed": loop.options.from_logits != loop.given.from_logits, "meter": loop.meter.state()}
    state |= {
        "first_pass": loop.first_pass.state(),
        "final_threshold": loop.final_threshold,
        "banding": loop.banding.state(),
    }
    return tensors.pack(state | {"learner": loop.learner.state(), "monitor": loop.monitor.state()}, FORMAT_VERSION)


def _steered_last(loop: Loop) -> bool:
    return 0 < loop.learner.steps == loop.monitor.validated


def _stepped(loop: Loop) -> Loop:
    """A queued batch holds S, which must not travel with a checkpoint. So a copy takes its step, and that is saved."""
    if loop.ranks.size > 1:
        raise RuntimeError(
            f"penalty() has queued {len(loop.queue)} batch(es), which a checkpoint would lose: their step needs every "
            "rank. Save after adversary_step()."
        )
    ahead = copy.copy(loop)
    ahead.replace_parts(loop.copied_parts())
    ahead.queue = [queued._replace(pricing=None) for queued in loop.queue]
    with torch.inference_mode(False), torch.no_grad():
        ahead.step()
    return ahead


def load(loop: Loop, stored: Mapping[str, Any]) -> None:
    """Refuses with a ValueError or a RuntimeError, and has then changed nothing."""
    estimators = _estimators(loop)
    with torch.inference_mode(False):
        version, saved = tensors.unpack(stored, FORMAT_VERSION, "a regularizer")
        saved = release1.regularizer(saved, loop.options.max_gap) if version < 2 else saved
        saved = release2.regularizer(saved) if version < 3 else saved
        saved = release3.regularizer(saved, _cells) if version < 4 else saved
        try:
            parts, final_threshold = _restored(loop, saved), saved["final_threshold"]
        except KeyError as missing:
            raise ValueError(f"the state is damaged: it lacks its part {missing}") from None
    loop.replace_parts(parts)
    loop.final_threshold, loop.validation.sealed = final_threshold, _steered_last(loop)
    _adopt(loop, estimators if loop.learner.fitted else None)


def _restored(loop: Loop, saved: dict[str, Any]) -> Parts:
    """What the user has left open is taken from the state. What they have named must agree with it."""
    given, theirs = loop.given, saved["options"]
    found: dict[str, Any] = {
        "target": given.target or theirs["target"],
        "from_logits": given.from_logits and not saved["squashed"],
        "favourable": theirs["favourable"] if given.favourable is None else given.favourable,
        "paired": theirs["paired"],
    }
    for name, value in (given.signature() | found).items():
        if theirs[name] != value and (name, theirs[name]) != ("target", None):
            raise ValueError(f"the state has {name} {theirs[name]!r}, but this one has {value!r}")
    settings = {name: saved["settings"][name] for name in given.settings()}
    learner = new_learner(replace(given, **settings, **found).resolved(), loop.ranks)
    parts = learner, Monitor(learner), Validation(), GradientMeter(loop.ranks), FirstPass(loop.ranks)
    states = saved["learner"], saved["monitor"], saved, saved["meter"], saved["first_pass"]
    for part, state in zip(parts, states, strict=True):
        part.restore(state)
    for schema in learner.schemas.values():
        loop.declared.check(schema.f)
    return *parts, Banding.from_state(saved["banding"])


def _cells(schema: dict[str, Any], ranks: dict[str, Any], seed: int) -> tuple[Grids, Scale]:
    """Today's cells for a stored schema and scale, to which a migration fits the old functions of F."""
    cells, scale = Grids(found := Schema.from_state(schema), seed), Scale(len(found.continuous))
    cells.resize(found.strata.size)
    scale.restore(ranks)
    return cells, scale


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
        "options": {field.name: getattr(loop.given, field.name) for field in fields(Options)},
        "declared": (loop.declared.categorical, loop.declared.continuous),
        "group": loop.ranks.group and _Group(loop.ranks.group),
        "capture": loop.capture and loop.capture.parts(),
        "estimators": _estimators(loop),
        "adversaries": [game.adversary.module for game in games],
        "state": save(loop),
    }


def unpickled(parts: dict[str, Any]) -> Loop:
    parts = parts if "adversaries" in parts else release2.pickled(parts)
    options, modules = Options(**release3.options(parts["options"])), iter(parts["adversaries"])
    # The user's adversaries come as they were, as their function might hand out one and the same module again.
    building = replace(options, adversary=lambda *_: next(modules)) if parts["adversaries"] else options
    loop = Loop(building, Declared(*parts["declared"]), Ranks(parts["group"] and parts["group"].group))
    loop.capture = parts["capture"] and Capture(*parts["capture"])
    load(loop, parts["state"])
    loop.given = options
    loop.assign("adversary", options.adversary)
    _adopt(loop, parts["estimators"])
    return loop
