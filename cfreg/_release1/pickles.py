"""Release 1 pickled its internal objects, under the names of their modules and classes.

Each such name must still be found. Where the class has gone, a bare record stands in; where it lives on, the pickle
makes a shell of it. Either way only the attributes are read, into a state of format 1.
"""

import importlib
import sys
from types import ModuleType
from typing import Any

from .._runtime import state
from .._runtime.hooks import Hook
from .._runtime.network import optimizer_state

Saved = dict[str, Any]


class Record:
    """Holds whatever attributes the pickle gives it."""


_GONE: dict[str, dict[str, type]] = {
    "capture": {"Capture": Record, "_Hook": Hook},
    "game": {"Game": Record},
    "network": {"Network": Record},
    "options": {"Options": Record},
    "ranks": {"Ranks": Record},
    "targets.adversaries": {},
    "targets.adversaries.default": {"Default": Record},
    "targets.adversaries.own": {"Own": Record},
    "targets.basis": {"Basis": Record},
    "targets.budget": {"Budget": Record},
    "targets.smooth": {"SmoothPrices": Record},
    "targets.strata": {"StratumPrices": Record},
}
for _name, _classes in _GONE.items():
    vars(sys.modules.setdefault(f"cfreg.{_name}", ModuleType(f"cfreg.{_name}"))).update(_classes)
vars(importlib.import_module("cfreg.propensity.base")).setdefault("Scaler", Record)


def from_pickle(attributes: Saved) -> tuple[Saved, Saved]:
    """Splits a pickled regularizer's attributes into those of any module, and the parts that are pickled today."""
    ours = ("_options", "_kind", "_declared", "_ranks", "_weight", "_game", "_queue", "_has_fit", "_idle_calls")
    options, game, capture = vars(attributes["_options"]), attributes["_game"], attributes["_capture"]
    own = getattr(getattr(game and game.target, "adversary", None), "module", None)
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
        "adversary": own,
        "state": state.pack(saved, version=1),
    }
    return {name: value for name, value in attributes.items() if name not in (*ours, "_capture")}, parts


def _game(game: Any) -> Saved:
    return _attributes(game) | {"schema": game.schema.state(), "propensity": _attributes(game.propensity)}


def _attributes(item: Any) -> Any:
    """An object's numbers, arrays and parts. That is all that format 1 holds, and a little more."""
    if isinstance(item, Record) and "saved" in vars(item):  # a network, which pickled its own state
        return vars(item)["saved"]
    if isinstance(item, Record) and "module" in vars(item):  # the user's adversary
        own: Any = item
        return {"calls": own.calls, "module": own.module.state_dict(), "optimizer": optimizer_state(own.optimizer)}
    if not isinstance(item, Record | state.Stateful):
        return item
    links = ("options", "ranks", "schema", "propensity", "estimator")
    return {name: _attributes(value) for name, value in vars(item).items() if name not in links}
