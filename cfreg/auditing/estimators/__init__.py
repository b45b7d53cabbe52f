"""The audit's statistics, on arrays. Nothing here knows the user's labels or how a figure is shown.

A `Design` holds the rows' F, S, weights and clusters. The estimator for it keeps all that depends on those alone, and
turns any number of outcomes into `Findings`. Their `bounds` give intervals at any confidence.
"""

from .categorical import Stratified
from .continuous import Modelled
from .coverage import Coverage
from .design import Design
from .findings import Bounds, Estimator, Findings, Learnt
from .noise import shared
from .people import People
from .probable import Probable, ProbableModelled
from .worst import Worst

__all__ = [
    "Bounds",
    "Coverage",
    "Design",
    "Estimator",
    "Findings",
    "Learnt",
    "People",
    "Worst",
    "estimator_for",
    "shared",
]


def estimator_for(design: Design) -> Estimator:
    if design.chances is not None:
        return ProbableModelled(design) if len(design.continuous) else Probable(design)
    return Modelled(design) if len(design.continuous) and len(design.groups) > 1 else Stratified(design)
