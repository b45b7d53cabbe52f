"""The method, on NumPy arrays. A torch loop, the trees and the repair all drive it.

`controller` is the mathematics. A `Constraint` applies it to one attribute, and a `Penalty` steps a list of them.
`targets/` turn z into outcomes, `propensity/` estimates P(S | F), `cells` divides F, and `tabulators` add up rows.

Outcomes are laid out as (outputs, rows), and tables as (groups, outputs, cells): NumPy is fastest when the long axis
comes last. A binary decision is one output, and k classes are k indicators.
"""

from .diagnostics import Monitor
from .learner import Learner, Pricing
from .options import Options
from .penalty import Penalty
from .schedule import Processes, Schedule

__all__ = ["Learner", "Monitor", "Options", "Penalty", "Pricing", "Processes", "Schedule"]
