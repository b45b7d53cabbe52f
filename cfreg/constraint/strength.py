"""The weight of a penalty that was given none: the scale of the user's loss, times a boost."""

import math
from typing import NamedTuple

import numpy as np

from ..storage.stateful import Stateful

MEMORY_ROWS, MEMORY_SHARE = 2_048, 0.25  # of the reference, and at most this share of all of it so far
WILDEST = 30.0  # times the scale, which one batch counts for at most: a saturated BCELoss has gradients of 1e12
LEAST = 0.05  # of its peak. A network that has learnt its rows has no gradient left, but is no easier to move
REACTION_ROWS = 8_192  # over which the loss's resistance is averaged. It is then good to a tenth
FOLLOWED = 0.7  # where it cannot be seen
UNSEEN = 1e4  # the range of the boost, either way, where the loss's gradient cannot be seen


class Pull(NamedTuple):
    """Sums over rows of the loss's gradient by z, as if the loss were a sum over them."""

    size: float
    signed: float  # what a bias takes up, and so resists no price
    net: float  # the size of that and the penalty's together
    reference: float  # the size that the target's usual loss would have
    rows: float
    against: float  # − its product with the penalty's
    own: float  # the penalty's square


class Strength(Stateful):
    """The scale is a ratio of running sums. They fade as new reference comes in, and not as time passes."""

    saved = ("sums", "seen", "scale", "peak", "net", "reaction", "boost", "trains")

    def __init__(self) -> None:
        self.sums, self.seen, self.peak = np.zeros(3), 0.0, 0.0
        self.scale = 0.0  # while it is unknown
        self.net = np.zeros(4)  # for a row lately, the first three of a `Pull`; and the peak of size − |signed|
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
        """A model at rest resists the part of the prices that it follows, which is this share of their deviation."""
        against, own = self.reaction.tolist()
        return math.sqrt(min(max(against / own, 0), 1)) if own else FOLLOWED

    def learn(self, pull: Pull, centred: bool) -> None:
        """If `centred`, what a bias takes up does not count towards the scale."""
        self.trains = True
        if not (pull.size and pull.reference):
            return
        usual = self.sums[0] / self.sums[2] if self.seen else math.inf
        cut = min(1.0, WILDEST * usual * pull.reference / pull.size)
        earlier = min(MEMORY_SHARE * self.seen, MEMORY_ROWS)
        new = np.array([cut * pull.size, cut * pull.signed, pull.reference])
        self.sums = self.sums * (earlier / (earlier + pull.reference)) + new
        net = np.array(pull[:3]) * (cut / pull.rows)
        net += (self.net[:3] - net) * earlier / (earlier + pull.rows)
        self.seen, self.net = self.seen + pull.reference, np.r_[net, max(net[0] - abs(net[1]), self.net[3])]
        kept = REACTION_ROWS / (REACTION_ROWS + pull.rows)
        self.reaction = kept * self.reaction + np.array([cut * pull.against, pull.own])
        size, signed, reference = self.sums.tolist()
        self.scale = max((size - centred * abs(signed)) / reference, LEAST * self.peak)
        self.peak = max(self.peak, self.scale)

    def press(self, factor: float, least: float, most: float) -> None:
        """Multiply the boost, within these limits if the scale is known."""
        if self.trains:
            least, most = (least, most) if self.peak else (1 / UNSEEN, UNSEEN)
            self.boost = min(max(self.boost * factor, least), most)
