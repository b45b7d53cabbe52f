"""Make an existing PyTorch model conditionally fair, and show that it is."""

import importlib
from types import ModuleType

from . import datasets, functional, metrics, training
from ._runtime.alerts import FairnessWarning
from ._runtime.hooks import strip
from ._version import __version__
from .auditing import Audit, audit, compare, probe
from .inputs import Probabilities
from .regularizer import ConditionalFairnessRegularizer
from .repairing import Repair, load_repair, repair

__all__ = [
    "Audit",
    "ConditionalFairnessRegularizer",
    "FairnessWarning",
    "Probabilities",
    "Repair",
    "__version__",
    "audit",
    "compare",
    "datasets",
    "functional",
    "load_repair",
    "metrics",
    "probe",
    "repair",
    "strip",
    "training",
]


def __getattr__(name: str) -> ModuleType:
    if name in ("boosting", "huggingface"):  # scikit-learn's base classes and transformers take seconds to load
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
