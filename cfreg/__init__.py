"""Make an existing PyTorch model conditionally fair, and show that it is."""

from . import datasets, functional, metrics, training
from ._runtime.alerts import FairnessWarning
from ._runtime.hooks import strip
from ._version import __version__
from .auditing import Audit, audit, compare, probe
from .inputs import Probabilities
from .regularizer import ConditionalFairnessRegularizer

__all__ = [
    "Audit",
    "ConditionalFairnessRegularizer",
    "FairnessWarning",
    "Probabilities",
    "__version__",
    "audit",
    "compare",
    "datasets",
    "functional",
    "metrics",
    "probe",
    "strip",
    "training",
]
