"""target="labels": each column of z is a yes-or-no decision of its own, and each one's gap is closed."""

from ..options import Options
from ..summary import OutcomeKind
from .decision import Decision


class Labels(Decision):
    shapes, columns = "(n, labels)", "labels"

    @staticmethod
    def kind_of(width: int) -> OutcomeKind:
        return OutcomeKind(width, "each")

    @staticmethod
    def _check_options(width: int, options: Options) -> None:
        if isinstance(options.threshold, tuple) and len(options.threshold) != width:
            raise ValueError(f"threshold has {len(options.threshold)} values, but z has {width} labels.")
