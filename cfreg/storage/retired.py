"""Names that old pickles hold, of modules and classes that have gone.

A class that users know is found where it is now. Any other becomes a `Shell`, whose attributes are read into a state.
"""

import sys
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Saved = dict[str, Any]

_MODULES = {
    "_runtime": ("hooks",),
    "capture": (),
    "game": (),
    "inputs": ("batch", "categories", "probabilities", "schema"),
    "network": (),
    "options": (),
    "propensity": ("base", "counts", "learnt", "own"),
    "ranks": (),
    "targets": ("adversaries", "adversaries.default", "adversaries.own", "basis", "budget", "decision", "mean",
                "representation", "smooth", "strata"),
}  # fmt: skip
_MOVED = {"Hook": "Hook", "_Hook": "Hook", "Probabilities": "Probabilities"}


class Shell:
    """Holds whatever the pickle gives it."""

    items: tuple[Any, ...]  # of a named tuple

    def __new__(cls, *items: Any) -> "Shell":
        shell = super().__new__(cls)
        shell.items = items
        return shell

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state if isinstance(state, dict) else state[1])  # a class with slots gives a pair


def _find(name: str) -> Any:
    if not name.lstrip("_")[:1].isupper():
        raise AttributeError(name)
    return getattr(sys.modules["cfreg"], _MOVED[name]) if name in _MOVED else Shell


class Importer(Loader):
    """Answers for a module that has gone, when an unpickler asks for it. Until then, no such module exists."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        root, _, rest = name.partition(".")
        package, _, module = rest.partition(".")
        known = root == "cfreg" and package in _MODULES and module in ("", *_MODULES[package])
        return ModuleSpec(name, self, is_package=True) if known else None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = _find


def regularizer(attributes: Saved) -> tuple[Saved, Saved]:
    """Splits the attributes that release 1 pickled into those of any module, and the parts that are pickled today."""
    from .tensors import pack

    ours = ("_options", "_kind", "_declared", "_ranks", "_weight", "_game", "_queue", "_has_fit", "_idle_calls")
    options, game, capture = _attributes(attributes["_options"], ()), attributes["_game"], attributes["_capture"]
    signature = {
        **{name: options[name] for name in ("target", "threshold", "from_logits")},
        "propensity": options["propensity"] if isinstance(options["propensity"], str) else "your own",
        **{name: "unset" if options[name] is None else "set" for name in ("max_gap", "adversary", "optimizer")},
    }
    saved = {
        "options": signature,
        "seed": options["seed"],
        "weight": attributes["_weight"],
        "game": game and _game(game),
    }
    parts = {
        "options": options,
        "declared": (attributes["_declared"].categorical, attributes["_declared"].continuous),
        "group": None,  # only the default group could be pickled
        "capture": capture and (capture.model, capture.layer, capture.select, capture.hooks),
        "has_fit": attributes["_has_fit"],
        "adversary": getattr(getattr(game and game.target, "adversary", None), "module", None),
        "state": pack(saved, version=1),
    }
    return {name: value for name, value in attributes.items() if name not in (*ours, "_capture")}, parts


def _game(game: Any) -> Saved:
    schema: Saved = {name: [field.items for field in getattr(game.schema, name)] for name in "fs"}
    for name in ("strata", "groups"):
        found = getattr(game.schema, name)
        columns = [{"labels": index.values.tolist(), "levels": index.ids} for index in found._indexes]
        schema[name] = {"columns": columns, "members": found.members}
    return _attributes(game) | {"schema": schema, "propensity": _attributes(game.propensity)}


def _attributes(item: Any, links: tuple[str, ...] = ("options", "ranks", "schema", "propensity", "estimator")) -> Any:
    """An object's numbers, arrays and parts. That is all that format 1 holds, and a little more."""
    if not isinstance(item, Shell):
        return item
    found = vars(item)
    if "saved" in found:  # a network, which pickled its own state
        return found["saved"]
    if "module" in found:  # the user's adversary
        optimizer = found["optimizer"].state_dict() | {"kind": type(found["optimizer"]).__name__}
        return {"calls": found["calls"], "module": found["module"].state_dict(), "optimizer": optimizer}
    return {name: _attributes(value) for name, value in found.items() if name not in (*links, "items")}
