"""Between the user's loop and a target: taking calls in, the order of a step, and what is watched on the way."""

from .learner import Learner, unknown_stats
from .loop import Loop

__all__ = ["Learner", "Loop", "unknown_stats"]
