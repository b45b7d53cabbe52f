"""The method, on NumPy arrays. A torch loop, the trees and the repair all drive it.

`controller` is the mathematics. A `Constraint` applies it to one attribute, and a `Penalty` steps a list of them.
`targets/` turn z into outcomes, `propensity/` estimates P(S | F), and `strata` and `smooth` hold functions of F.

Outcomes are laid out as (outputs, rows), and tables as (groups, outputs, strata): NumPy is fastest when the long axis
comes last. A binary decision is one output, and k classes are k indicators.
"""

from .diagnostics import Monitor
from .options import Options
from .pace import Pace, Processes
from .penalty import Learner, Penalty, Quote

__all__ = ["Learner", "Monitor", "Options", "Pace", "Penalty", "Processes", "Quote"]
