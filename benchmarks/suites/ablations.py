"""What the panel loses without each of the method's mechanisms."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import pandas as pd

from cfreg.constraint import constants
from cfreg.constraint.targets import constants as of_targets

from ..markdown import table
from ..panel import runs
from ..panel.cases import CORE_PARTS, LENGTHS, PARTS, setups
from ..sweep import Job, frame
from . import panel

SHORTEST = next(iter(LENGTHS))


class Mechanism(NamedTuple):
    off: dict[str, float]  # The constants that switch it off.
    parts: tuple[str, ...] = CORE_PARTS
    cases: tuple[str, ...] = ()  # It acts only on those with one of these words in their name.
    promise: str = ""  # What a test states that it is needed for.
    length: str = ""  # The only one in which it acts for long.


MECHANISMS = {
    "the proportional gain": Mechanism(
        {"PROPORTIONAL": 0}, promise="The gap settles even if the model responds slowly"
    ),
    "the proportional gain on a cell's own error": Mechanism(
        {"OWN_PROPORTIONAL": 0}, promise="Opposite gaps in two strata both settle"
    ),
    "higher gains at the start": Mechanism({"EARLY": 1}, length=SHORTEST),
    "shrinking a small cell's error": Mechanism({"PRIOR": 1e-4}, promise="A stratum of few rows follows the others"),
    "anti-windup at the bound": Mechanism({"ANTI_WINDUP": 0}, promise="A price falls soon after its gap changes sign"),
    "the cap on prices": Mechanism(
        {"LARGEST": 1e3},
        cases=("groups", "races", "small group", "500"),
        promise="A tiny group does not swamp the loss",
    ),
    "the lower cap under equalized odds": Mechanism(
        {"GIVEN_LABEL": 5}, cases=("equalized",), promise="Equalized odds keep the ranking within a group"
    ),
    "a higher weight for a wide gap": Mechanism(
        {"MOST_BOOST": 1}, cases=("equalized",), promise="A model stops using a strong confounder"
    ),
    "tiles over two columns": Mechanism(
        {"PAIRS": 0}, CORE_PARTS[1:], ("continuous", "and age"), "A gap that depends on two columns together closes"
    ),
    "cells for common values": Mechanism({"COMMON_VALUES": 0}, ("codes as floats",)),
    "holding a rare decision's volume": Mechanism(
        {"RARE": 1e-9}, CORE_PARTS[1:], ("rare",), "A rare decision keeps its volume"
    ),
    "shrinking the held-out rows' correction": Mechanism(
        {"HELD_PRIOR": 1e-3}, ("held-out steering",), promise="A few held-out rows have only a little effect"
    ),
    "a flatter sigmoid with `validate`": Mechanism(
        {"TEMPERATURE": 0},
        ("held-out steering",),
        promise="`validate` closes the gap of a network that has memorised its rows",
    ),
}


def _setups(mechanism: Mechanism) -> Iterator[Job]:
    """A mechanism that acts on all of the first two parts is run on every other set-up of each."""
    for part in mechanism.parts:
        for case, length in setups(part):
            turn = list(LENGTHS).index(length) + list(PARTS[part]).index(case) + list(PARTS).index(part)
            if mechanism.cases or mechanism.length:
                chosen = length == mechanism.length or any(word in case for word in mechanism.cases)
            else:
                chosen = mechanism.parts != CORE_PARTS or turn % 2 == 0
            if chosen:
                yield {"part": part, "case": case, "length": length, "seed": 0}


def jobs(size: str) -> Iterator[Job]:
    for name, mechanism in MECHANISMS.items():
        yield from ({"without": name, **job} for job in ([panel.SMOKE_TEST] if size == "quick" else _setups(mechanism)))


def run(without: str, **job: Any) -> dict[str, Any]:
    off = MECHANISMS[without].off
    with mock.patch.multiple(constants if hasattr(constants, next(iter(off))) else of_targets, **off):  # type: ignore[call-overload]
        return runs.run(**job)


def section(results: pd.DataFrame, figures: Path) -> str:
    whole = frame(panel.RELEASE_3.with_name("panel.jsonl"))
    both = results.merge(whole, on=[*panel.SETUP, "seed"], suffixes=("", "_with"))
    rows = [
        {
            "without": name,
            "set-ups": len(own := both[both.without == name]),
            "change in score": panel.change(own.score - own.score_with),
            "in AUC": None if math.isnan(auc := (own.auc - own.auc_with).mean()) else f"{auc:+.3f}",
            "what a test needs it for": mechanism.promise,
        }
        for name, mechanism in MECHANISMS.items()
    ]
    return f"""## Ablations

Each mechanism of [the method](../explanation/method.md) is switched off in turn.
That is done on the set-ups of [the panel](panel.md) where it acts, with one seed.
A positive change in score is a loss. A mechanism stays if that is more than twice the standard
error, or if a test states a promise that needs it.

{table(rows)}
"""
