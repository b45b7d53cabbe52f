"""The audit and the probe. `categorical` and `continuous` estimate, `result` holds, and `report` and `plots` show."""

from .probe import Probe, probe
from .result import Audit, Comparison, compare
from .run import audit

__all__ = ["Audit", "Comparison", "Probe", "audit", "compare", "probe"]
