"""Make an existing PyTorch model conditionally fair, and show that it is."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from ._version import __version__
from .alerts import FairnessWarning
from .storage import retired

if TYPE_CHECKING:
    from . import baselines, datasets, functional, metrics, training
    from . import boosting as boosting
    from .auditing import Audit, audit, compare, explain, probe, tradeoff
    from .auditing import Check as Check
    from .data import Each, Indicators, Probabilities, Quantity
    from .loops.hooks import strip
    from .regularizer import ConditionalFairnessRegularizer
    from .repairing.result import Repair, load_repair
    from .repairing.run import repair

__all__ = [
    "Audit",
    "ConditionalFairnessRegularizer",
    "Each",
    "FairnessWarning",
    "Indicators",
    "Probabilities",
    "Quantity",
    "Repair",
    "__version__",
    "audit",
    "baselines",
    "compare",
    "datasets",
    "explain",
    "functional",
    "load_repair",
    "metrics",
    "probe",
    "repair",
    "strip",
    "tradeoff",
    "training",
]

# Each is imported at first use. torch takes seconds to load, and on macOS its OpenMP clashes with LightGBM's.
_MODULES = ("baselines", "boosting", "datasets", "functional", "huggingface", "metrics", "training")
_NAMES = {
    "auditing": (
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
    ),
    "boosting.correction": ("BoosterCorrection",),
    "data": ("Each", "Indicators", "Probabilities", "Quantity"),
    "loops.hooks": ("Hook", "strip"),
    "regularizer": ("ConditionalFairnessRegularizer",),
    "repairing.layer": ("LayerCorrection",),
    "repairing.network": ("NetworkCorrection",),
    "repairing.result": ("Repair", "load_repair"),
    "repairing.run": ("repair",),
}
sys.meta_path.append(retired.Importer())  # It comes last, so it is asked only for modules that do not exist.


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f".{name}", __name__)
    for module, names in _NAMES.items():
        if name in names:
            return globals().setdefault(name, getattr(importlib.import_module(f".{module}", __name__), name))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
