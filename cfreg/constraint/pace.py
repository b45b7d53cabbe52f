"""What a driver tells the method about itself: how its steps come, and who else takes them."""

import math
from typing import Any, NamedTuple, TypeVar

from . import constants as c

T = TypeVar("T")


class Pace(NamedTuple):
    integral: float  # the controller's gains, for the gap that all strata share
    proportional: float
    own_integral: float  # for a stratum's own gap, over the shared one's
    own_proportional: float
    own_steps: float  # over which that is averaged
    early: float  # how many times as high the first two start
    horizon: int  # batches whose rows count towards a gap's shrinkage
    own_prior: float  # a stratum's is shrunk by so much, where the shared one is by PRIOR
    budget: float  # the multiplier's integral gain
    budget_proportional: float
    memory: float  # the share of the rows so far that running figures keep
    stride: int  # steps between two tables of prices
    read_every: int  # steps between two looks at the budget
    steered_gain: float  # of the integral, once held-out rows steer
    damping: float = 1.0  # times as high, at least, the proportional gain stays
    slowing: int = 1  # times as long a stride becomes once the run has settled, and the gains are low
    hill: float = 0.0  # its full height. A learning rate that may stay constant needs one
    opposed: float = math.inf  # how hard prices may pull against each other before their bound stops rising

    @classmethod
    def batches(cls) -> "Pace":
        """Each step brings a few new rows."""
        return cls(
            integral=c.INTEGRAL,
            proportional=c.PROPORTIONAL,
            own_integral=c.OWN_INTEGRAL,
            own_proportional=c.OWN_PROPORTIONAL,
            own_steps=c.OWN_STEPS,
            early=c.EARLY,
            horizon=c.HORIZON,
            own_prior=c.OWN_PRIOR,
            budget=c.BUDGET_INTEGRAL,
            budget_proportional=c.BUDGET_PROPORTIONAL,
            memory=c.WINDOW_SHARE,
            stride=c.STRIDE,
            read_every=c.READ_EVERY,
            steered_gain=c.STEERED_GAIN,
            damping=c.DAMPING,
            slowing=2,
        )

    @classmethod
    def loop(cls) -> "Pace":
        """Batches in a user's loop, whose model and learning rate are not ours to choose."""
        return cls.batches()._replace(hill=c.HILL, opposed=c.OPPOSED)

    @classmethod
    def rounds(cls) -> "Pace":
        """Each step brings all rows, as in boosting. There is no noise to average, and a tree follows any price."""
        return cls(
            integral=c.ROUND_INTEGRAL,
            proportional=c.ROUND_PROPORTIONAL,
            own_integral=1.0,
            own_proportional=c.ROUND_PROPORTIONAL,
            own_steps=1,
            early=1.0,
            horizon=1,
            own_prior=c.ROUND_PRIOR,
            budget=c.ROUND_INTEGRAL / 3,
            budget_proportional=c.CORRECTION_PROPORTIONAL,
            memory=0.0,
            stride=1,
            read_every=1,
            steered_gain=1.0,
        )

    def own_horizon(self, rows: float) -> int:
        """The horizon of a stratum's own gap, in batches of so many rows. Small ones must not make it seem small."""
        return self.horizon * max(1, int(c.FULL_BATCH / max(rows, 1))) if self.memory else self.horizon

    def due(self, step: int, every: int) -> bool:
        """For what is worth doing at each of the first steps, then at every so many, and in the end more seldom."""
        return (
            step % (every * c.SELDOM if step > c.SETTLED else every) == 0
            or step < c.FIRST
            or (not self.memory and step % c.FIRST == 0)
        )

    def batches_in(self, step: int) -> int:
        """How many batches this step's table of prices waits for."""
        if step <= c.EAGER_STEPS * self.stride or self.stride == 1:
            return 1
        late = self.stride * self.slowing
        return self.stride if step <= c.SETTLED // late * late else late

    def hill_at(self, step: int) -> float:
        return self.hill * min(max(step - c.SETTLED, 0) / c.HILL_STEPS, 1.0)

    def haste(self, step: int) -> float:
        """High gains act within a short run, and low ones wander less in a long one."""
        return 1 + (self.early - 1) / (1 + (step / c.EARLY_STEPS) ** 2)


class Processes:
    """Those that share each batch. This one is alone."""

    @property
    def size(self) -> int:
        return 1

    def add_up(self, *sums: Any) -> None:
        """Sum arrays over the processes in place, in one collective. They may be nested in tuples, beside Nones."""

    def add_up_tensors(self, *tensors: Any) -> None:
        """The same for tensors on the model's device."""

    def gather(self, item: T) -> list[T]:
        return [item]


ALONE = Processes()
