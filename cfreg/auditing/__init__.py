"""The audit and the probe. Imports run down this list, never up.

- `sweep`, `run`, `explanation` and `probe` are what users call. `auditor` takes a reading of the rows to a
  result, once `codes` has found those among F's floats.
- `engines` has a table's own engine add it up or sample it, and `counts` reads rows that stand for several people.
- `result` holds `Audit` and `Comparison`.
- `rendering/` shows figures as text, a page and plots. `records` and `performance` put estimates under users' labels.
- `privacy` takes out of figures what must not be published.
- `verdict` holds bounds against limits, and gives a `check`. `validity` finds rows that are no evidence.
- `estimators/` is the statistics, on arrays; `decided` and `figures` are plain data.
- `constants` names the numbers.
"""

from .check import Check
from .explanation import Explanation, explain
from .probe import Probe, probe
from .result import Audit, Comparison, compare
from .run import audit
from .sweep import Tradeoff, tradeoff

__all__ = [
    "Audit",
    "Check",
    "Comparison",
    "Explanation",
    "Probe",
    "Tradeoff",
    "audit",
    "compare",
    "explain",
    "probe",
    "tradeoff",
]
