"""The paper's game, and the two ways to hold its h(z, f): the built-in network, and the user's own module.

Both adversaries give logits as (groups, n). `respond` returns them with a function that turns a derivative by the
logits into one by z. `train` runs the inner steps, and returns the logits from before the first.
"""

from .learner import Representation

__all__ = ["Representation"]
