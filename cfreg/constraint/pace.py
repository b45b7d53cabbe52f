"""What a driver tells the method about itself: how its steps come, and who else takes them."""

from typing import Any, NamedTuple, TypeVar

from . import constants as c

T = TypeVar("T")


class Pace(NamedTuple):
    speed: float  # the controller's steps that one of these counts for
    memory: float  # the share of the rows so far that running figures keep
    stride: int  # steps between two tables of prices
    read_every: int  # steps between two looks at the budget
    room: float  # standard errors of held-out rows that are left unspent of a budget
    steered_gain: float  # of the integral, once held-out rows steer

    @classmethod
    def batches(cls) -> "Pace":
        """Each step brings a few new rows."""
        return cls(1.0, c.WINDOW_SHARE, c.STRIDE, c.READ_EVERY, 1.0, c.STEERED_GAIN)

    @classmethod
    def rounds(cls) -> "Pace":
        """Each step brings all rows, as in boosting. There is no noise to average away, and the end does not wander."""
        return cls(c.ROUND_SPEED, 0.0, 1, 1, 0.5, 1.0)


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
