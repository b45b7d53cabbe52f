"""The game that every outcome target plays, on arrays alone. Start with `controller.py`.

Outcomes are laid out as (outputs, rows), and tables as (groups, outputs, strata): numpy is fastest when the long axis
comes last. A binary decision is one output, and k classes are k indicators.
"""

from .basis import Basis
from .controller import Budget, Game, Quote
from .gap import Distance, Table, check_cells
from .rows import Cells, Odds, PointRows, Rows, Shares, StratumRows
from .smooth import Smooth
from .strata import Strata

__all__ = [
    "Basis",
    "Budget",
    "Cells",
    "Distance",
    "Game",
    "Odds",
    "PointRows",
    "Quote",
    "Rows",
    "Shares",
    "Smooth",
    "Strata",
    "StratumRows",
    "Table",
    "check_cells",
]
