"""The weight of a penalty that was given none: the scale of the user's loss, times a boost."""

import math
from typing import NamedTuple

import numpy as np

from ..storage.stateful import Stateful

# The window of the running scale in reference rows, and its largest share of all so far.
MEMORY_ROWS, MEMORY_SHARE = 2_048, 0.25
MOST_OUTLYING = 30.0  # The most times the scale that one batch counts for. A saturated BCELoss has gradients of 1e12.
# The scale's floor as a share of its peak. An overfitted network has no gradient, but is no easier to move.
LEAST = 0.05
RESPONSE_ROWS = 8_192  # The rows over which the loss's response to the prices is averaged. It is then good to a tenth.
FOLLOWED = 0.7  # The share of the prices that a model is assumed to follow, where that cannot be measured.
BOOST_RANGE = 1e4  # The most that the boost may rise or fall by, where the loss's gradient is hidden.


class GradientSums(NamedTuple):
    """Sums over rows of the loss's gradient by z, as if the loss were a sum over them."""

    size: float
    signed: float  # what a bias takes up, and so resists no price
    net: float  # the size of that and the penalty's together
    reference: float  # the size that the target's usual loss would have
    rows: float
    against: float  # minus its product with the penalty's gradient
    own: float  # the square of the penalty's gradient


class AutoWeight(Stateful):
    """The scale is the loss's gradient over the usual loss's. Both are running sums, which fade as the second grows."""

    saved = ("sums", "seen", "scale", "peak", "net", "reaction", "boost", "trains")

    def __init__(self) -> None:
        self.sums, self.seen, self.peak = np.zeros(3), 0.0, 0.0
        self.scale = 0.0  # while it is unknown
        self.net = np.zeros(4)  # for a row lately, the first three of a `GradientSums`; and the peak of size − |signed|
        self.reaction = np.zeros(2)  # running sums of `against` and `own`
        self.boost = 1.0
        self.trains = False  # a backward pass has gone through the penalty

    def left(self) -> float:
        """The whole gradient over the loss's at its peak. It vanishes when each row has been fitted by itself."""
        *_, net, peak = self.net.tolist()
        return net / peak if peak else math.nan

    @property
    def hidden(self) -> bool:
        """Backward passes have come, but none has shown the loss's gradient."""
        return self.trains and not self.peak

    def followed(self) -> float:
        """The share of the prices that the model follows. At an optimum, the loss's gradient cancels that share."""
        against, own = self.reaction.tolist()
        return math.sqrt(min(max(against / own, 0), 1)) if own else FOLLOWED

    def learn(self, sums: GradientSums, centred: bool) -> None:
        """If `centred`, what a bias takes up does not count towards the scale."""
        self.trains = True
        if not (sums.size and sums.reference):
            return
        usual = self.sums[0] / self.sums[2] if self.seen else math.inf
        cut = min(1.0, MOST_OUTLYING * usual * sums.reference / sums.size)
        earlier = min(MEMORY_SHARE * self.seen, MEMORY_ROWS)
        new = np.array([cut * sums.size, cut * sums.signed, sums.reference])
        self.sums = self.sums * (earlier / (earlier + sums.reference)) + new
        net = np.array(sums[:3]) * (cut / sums.rows)
        net += (self.net[:3] - net) * earlier / (earlier + sums.rows)
        self.seen, self.net = self.seen + sums.reference, np.r_[net, max(net[0] - abs(net[1]), self.net[3])]
        kept = RESPONSE_ROWS / (RESPONSE_ROWS + sums.rows)
        self.reaction = kept * self.reaction + np.array([cut * sums.against, sums.own])
        size, signed, reference = self.sums.tolist()
        self.scale = max((size - centred * abs(signed)) / reference, LEAST * self.peak)
        self.peak = max(self.peak, self.scale)

    def multiply_boost(self, factor: float, least: float, most: float) -> None:
        """Multiply the boost, within these limits if the scale is known."""
        if self.trains:
            least, most = (least, most) if self.peak else (1 / BOOST_RANGE, BOOST_RANGE)
            self.boost = min(max(self.boost * factor, least), most)
