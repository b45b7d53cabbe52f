"""The two ways to hold the representation target's h(z, f): the built-in network, and the user's own module.

Both give logits as (groups, n). `respond` returns them with a function that turns a derivative by the logits into one
by z. `train` runs the inner steps, and returns the logits from before the first.
"""

from .default import Default
from .own import Own
from .task import Task

__all__ = ["Default", "Own", "Task"]
