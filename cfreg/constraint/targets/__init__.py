"""How z becomes outcomes to make fair. To add a target, subclass `Target`, and list it here and in `options.USES`."""

from .base import Target
from .decision import Decision
from .labels import Labels
from .mean import Mean
from .score import Score

__all__ = ["TARGETS", "Decision", "Target"]

TARGETS: dict[str, type[Target]] = {"decision": Decision, "mean": Mean, "score": Score, "labels": Labels}
