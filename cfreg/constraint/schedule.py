"""The controller's gains and timing for batches and for boosting rounds, and the processes that share a batch."""

from typing import Any, NamedTuple, TypeVar

from . import constants as c

T = TypeVar("T")

FIRST_STEPS = 10  # The first steps. Each of them learns and measures everything, so that a run acts at once.
SETTLED_STEPS, SELDOM = 500, 5  # The step from which slow figures are measured less often, and the factor by which.


class Schedule(NamedTuple):
    """The controller's settings. `constants` explains each."""

    integral: float
    proportional: float
    own_proportional: float
    own_steps: float
    early: float
    prior: float
    budget: float
    memory: float  # The share of the rows so far that running figures keep. It is 0 if every step has all rows.
    stride: int

    @classmethod
    def batches(cls) -> "Schedule":
        """Each step brings a few new rows."""
        return cls(
            integral=c.INTEGRAL,
            proportional=c.PROPORTIONAL,
            own_proportional=c.OWN_PROPORTIONAL,
            own_steps=c.OWN_STEPS,
            early=c.EARLY,
            prior=c.PRIOR,
            budget=c.BUDGET_INTEGRAL,
            memory=c.WINDOW_SHARE,
            stride=c.STRIDE,
        )

    @classmethod
    def rounds(cls) -> "Schedule":
        """Each step brings all rows, as in boosting. There is no noise to average, and a tree follows any price."""
        return cls(
            integral=c.ROUND_INTEGRAL,
            proportional=c.ROUND_PROPORTIONAL,
            own_proportional=c.ROUND_PROPORTIONAL,
            own_steps=1,
            early=1.0,
            prior=c.ROUND_PRIOR,
            budget=c.ROUND_INTEGRAL / 2,
            memory=0.0,
            stride=1,
        )

    def learns(self, step: int) -> bool:
        """The prices move at the end of this step, counted from 0."""
        return step < FIRST_STEPS or step % self.stride == self.stride - 1

    def due(self, step: int, every: int) -> bool:
        """For what is worth doing at each of the first steps, then at about every so many, and in the end more seldom.

        It falls on steps that learn, so that the others have nothing to do.
        """
        if step < FIRST_STEPS or not self.memory:
            return step < FIRST_STEPS or step % FIRST_STEPS == 0
        return (
            step % self.stride == self.stride - 1
            and step % (every * SELDOM if step > SETTLED_STEPS else every) < self.stride
        )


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


SINGLE_PROCESS = Processes()
