"""What the regularizer asks of a target."""

from collections.abc import Iterator

from torch import Tensor

from ..inputs import Batch, Schema
from ..options import Options
from ..propensity import Propensity
from ..ranks import Ranks
from ..state import Stateful


class Target(Stateful):
    """An adversary for one kind of z. Here z is always (n, width), in float32 or wider, with autocast off."""

    uses: tuple[str, ...] = ()  # the options that only some targets take
    statistic: str  # the name under which `stats` reports `progress`
    strength = 1.0  # the weight in force, as a multiple of the user's

    def __init__(self, width: int, propensity: Propensity, options: Options, ranks: Ranks) -> None:
        self.width, self.propensity, self.options, self.ranks = width, propensity, options, ranks

    @staticmethod
    def check_options(options: Options) -> None:
        """Refuse values that this target cannot use."""

    @staticmethod
    def check_z(z: Tensor, width: int, options: Options) -> None:
        """Refuse a z, still in the user's shape, that this target cannot use."""

    @staticmethod
    def check_size(width: int, schema: Schema) -> None:
        """Refuse more levels and groups than this target can hold."""

    def resize(self, schema: Schema) -> None:
        """Make room for new levels and groups."""
        raise NotImplementedError

    def penalty(self, z: Tensor, batch: Batch, factor: float) -> Tensor:
        """This rank's part of the penalty, times `factor`. Changes no state, and stays differentiable after `step`."""
        raise NotImplementedError

    def step(self, z: Tensor, batch: Batch, penalised: bool) -> None:
        """Train the adversary on a detached z, which may hold non-finite rows. `penalised`: the weight is not 0."""
        raise NotImplementedError

    def progress(self) -> float:
        raise NotImplementedError

    def concerns(self) -> Iterator[tuple[str, str]]:
        """(name, message) for each thing that has gone wrong without the user seeing it."""
        return iter(())
