"""One adversary per target. To add one, subclass `Target` and list it in `TARGETS`."""

from ..options import Options
from .base import Target
from .decision import Decision
from .mean import Mean
from .representation import Representation

TARGETS: dict[str, type[Target]] = {"representation": Representation, "decision": Decision, "mean": Mean}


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
