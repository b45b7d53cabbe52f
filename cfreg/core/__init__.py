"""The game that every outcome target plays, on arrays alone. Start with `controller.py`.

Outcomes are laid out as (outputs, rows), and tables as (groups, outputs, strata): numpy is fastest when the long axis
comes last. A binary decision is one output, and k classes are k indicators.
"""

from .basis import Basis
from .controller import Budget, Game, Goal, Quote
from .gap import Distance, Summary, Table, check_cells
from .quantiles import Quantiles
from .rows import Cells, Odds, PointRows, Rows, Shares, StratumRows
from .smooth import Smooth
from .space import Outcomes
from .strata import Strata
from .unmixing import Unmixing

__all__ = [
    "Basis",
    "Budget",
    "Cells",
    "Distance",
    "Game",
    "Goal",
    "Odds",
    "Outcomes",
    "PointRows",
    "Quantiles",
    "Quote",
    "Rows",
    "Shares",
    "Smooth",
    "Strata",
    "StratumRows",
    "Summary",
    "Table",
    "Unmixing",
    "check_cells",
]
