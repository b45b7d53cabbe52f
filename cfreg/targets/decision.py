"""target="decision": z holds class scores, and the gap of the hard decisions is closed."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._runtime.gradients import made_by
from .._runtime.ranks import Ranks
from ..core import Outcomes, Quantiles, Quote, Rows
from ..inputs import Options
from ..inputs.outcomes import MAX_CLASSES
from ..propensity import Propensity
from . import constants as c
from . import logits
from .base import Concern
from .outcome import OutcomeTarget
from .tally import Tally


class Decision(OutcomeTarget):
    """Three or more classes are decided by argmax. Otherwise a margin, the logit of yes, is held against a cut-off."""

    uses: tuple[str, ...] = ("max_gap", "threshold", "from_logits", "min_ratio", "favourable", "positive_rate")
    saved = (*OutcomeTarget.saved, "tally", "quantile", "reach")
    shapes, columns = "(n,), (n, 1) or (n, classes)", "classes"

    def __init__(self, width: int, propensity: Propensity, options: Options, ranks: Ranks) -> None:
        outcomes = self.outcomes(width)._replace(favourable=options.favourable)
        super().__init__(width, propensity, options, ranks, outcomes)
        self.classes, self.paired = outcomes.distance == "classes", outcomes.outputs < width
        self.tally, self.squashed = (
            Tally.empty(1 if self.classes else outcomes.outputs, width if self.classes else 2),
            False,
        )
        self.quantile = None if options.positive_rate is None else Quantiles(np.array([1 - options.positive_rate]))
        self.reach = 1.0  # the width of the sigmoid, in logits
        self._place()

    @staticmethod
    def outcomes(width: int) -> Outcomes:
        return Outcomes(width, "classes") if width > 2 else Outcomes()

    @staticmethod
    def check_options(options: Options) -> None:
        logits.check_rate(options)
        if isinstance(options.threshold, tuple):
            raise ValueError(f'threshold is {options.threshold}, but only target="labels" takes several.')

    @classmethod
    def check_z(cls, z: Tensor, width: int, options: Options) -> None:
        if width > MAX_CLASSES or (width > 1 and width not in z.shape[1:]):
            raise ValueError(
                f'target="{options.target}" needs z of shape {cls.shapes} with {cls.columns} ≤ {MAX_CLASSES:,}, '
                f"but received {tuple(z.shape)}. Pick each row's scores with select=."
            )
        cls.check_width(width, options)
        logits.check_range(z, options)

    @staticmethod
    def check_width(width: int, options: Options) -> None:
        if width > 2 and (options.threshold != 0.5 or options.positive_rate is not None):
            name = "threshold" if options.positive_rate is None else "positive_rate"
            raise ValueError(f"{name} applies to binary decisions, but z has {width} classes, decided by argmax.")
        if options.favourable >= max(width, 2):
            raise ValueError(f"favourable is {options.favourable}, but the classes are 0 to {max(width, 2) - 1}.")

    def retune(self, options: Options) -> None:
        self.check_width(self.width, options)
        if options.threshold != self.options.threshold:
            self.game.space.seen = 0.0
        super().retune(options)
        self._place()

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._place()

    def _place(self) -> None:
        """Set what follows from the options and the running figures."""
        self.chance = np.array(self.options.threshold, ndmin=1)[:, None]
        self.cut = logits.logit(self.chance) if self.quantile is None else self.quantile.values()[:, None]
        self.centred, self.game.firm = not self.cut.any(), self.steered
        if self.quantile:
            self.chance = logits.sigmoid(self.cut)
        self.game.gain = self._gain()

    def _gain(self) -> Any:
        return self._rarity() * (c.STEERED_GAIN if self.steered and not self.options.whole else 1)

    def _rarity(self) -> Any:
        return 1.0 if self.options.positive_rate is None else float(logits.gain(self.options.positive_rate))

    def threshold(self) -> Any:
        return self.options.threshold if self.quantile is None else float(self.chance[0, 0])

    def soft(self, z: Tensor, view: Quote) -> Tensor:
        if self.game.steps < c.WATCH_EVERY:
            self.squashed = made_by(z, "Sigmoid", "Softmax")
        if not self.options.from_logits:
            tiny = torch.finfo(z.dtype).eps
            z = z.clamp_min(tiny).log() if self.classes or self.paired else z.logit(tiny)
        if self.paired:
            z = z.diff()
        if not self.centred:
            z = z - logits.like(z, self.cut)
        if self.reach > 1:
            z = z / torch.from_numpy(self._widths(view).T).to(z.device, z.dtype)
        return z.softmax(1) if self.classes else z.sigmoid()  # steepest where the decision flips

    def _widths(self, view: Quote) -> np.ndarray:
        """A wide sigmoid is alone on rows that the loss has let go, where the least price would have its way.

        So it is only as wide as the price is high.
        """
        price = np.abs(view.price).max(0, keepdims=True) if self.classes else np.abs(view.price)
        return 1 + (self.reach - 1) * np.minimum(price / c.FULL_REACH, 1)

    def _margin(self, z: np.ndarray) -> np.ndarray:
        """For classes, the lead of the first over the second."""
        if self.classes:
            second, first = np.partition(z, -2, axis=0)[-2:, None]
            return first - second if self.options.from_logits else logits.logit(first / (first + second + 1e-30))
        if self.options.from_logits:
            return z[1:] - z[:1] if self.paired else z
        return logits.logit(z[1:] if self.paired else z)

    def hard(self, z: np.ndarray) -> np.ndarray:
        if self.classes:
            return z.argmax(0) == np.arange(self.width)[:, None]
        if self.options.from_logits or self.quantile is not None:
            return self._margin(z) > (0 if self.centred else self.cut.astype(z.dtype))
        return (z[1:] if self.paired else z) > self.chance.astype(z.dtype)

    @property
    def started(self) -> bool:
        return self.quantile is None or self.quantile.started

    def start(self, z: np.ndarray, weight: np.ndarray | None, rows: Rows) -> None:
        assert self.quantile
        self.quantile.start(*logits.gathered(self._margin(z)[0], weight, self.ranks))
        self._place()

    def follow(self, z: np.ndarray, weight: np.ndarray | None) -> None:
        """A confident network leaves no row on the slope of a narrow sigmoid, where a price could move it."""
        margin = self._margin(z)
        size = np.sqrt(np.square(margin).mean()) if self.classes else margin.std(1).mean()
        self.reach = max(1.0, c.REACH * float(size))
        if self.quantile:
            self.quantile.hold_out(margin[0], weight)
        self._place()

    def observe(self, z: np.ndarray, outcome: np.ndarray, weight: np.ndarray | None, view: Quote) -> Any:
        due = (self.game.steps <= c.WATCH_EVERY and not self.options.whole) or self.game.steps % c.WATCH_EVERY == 0
        if not (due or self.quantile):
            return None
        margin, tally = self._margin(z), None
        if due:
            unpriced = None if self.classes else outcome + self._relief(margin, view)
            tally = Tally.of(z, margin - self.cut, outcome, unpriced, self.squashed)
        return tally, self.quantile.count(margin[0], weight) if self.quantile else None

    def _relief(self, margin: np.ndarray, view: Quote) -> np.ndarray:
        """The decisions that each row would gain without the penalty, on average.

        A cross-entropy settles where the model's probability falls short of the truth by price × slope. Prices that the
        model cannot follow would seem to do as much with their signs turned round, so that is taken off.
        """
        widths, price = self._widths(view), self.game.lasting_price(view.rows) * self.options.weight
        soft, short = logits.sigmoid((margin - self.cut) / widths), self.chance - logits.sigmoid(margin)
        push = price * soft * (1 - soft) / widths
        return (1.0 * (push > short) - (-push > short)) / 2

    def absorb(self, sums: Any, rows: Rows) -> None:
        tally, counts = sums
        if tally is not None:
            self.tally = self.tally.followed_by(tally)
            self.game.gain = self._gain()
        if self.quantile:
            self.quantile.learn(counts, rows.count, self.options.whole)
            self._place()

    def concerns(self) -> Iterator[Concern]:
        yield from super().concerns()
        yield from self.tally.concerns(self.options)
