"""How a tensor z becomes something to make fair. To add a target, subclass `Target` and list it in `TARGETS`."""

from ..inputs import Options
from .base import Concern, Target
from .constants import Z_LIMIT
from .decision import Decision
from .labels import Labels
from .mean import Mean
from .outcome import OutcomeTarget
from .representation import Representation
from .score import Score

__all__ = ["TARGETS", "Z_LIMIT", "Concern", "OutcomeTarget", "Target", "choose"]

TARGETS: dict[str, type[Target]] = {
    "representation": Representation,
    "decision": Decision,
    "mean": Mean,
    "score": Score,
    "labels": Labels,
}


def choose(options: Options) -> type[Target]:
    """The class for `options.target`, which must be able to use every option that is set."""
    if options.target not in TARGETS:
        raise ValueError(f"target must be one of {list(TARGETS)}, but is {options.target!r}.")
    chosen = TARGETS[options.target]
    for name in sorted({name for target in TARGETS.values() for name in target.uses} - set(chosen.uses)):
        if getattr(options, name) != getattr(Options, name):
            users = " or ".join(f'"{key}"' for key, target in TARGETS.items() if name in target.uses)
            raise ValueError(f'{name} has no meaning for target="{options.target}". It applies to target={users}.')
    chosen.check_options(options)
    return chosen
