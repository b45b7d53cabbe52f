"""The game on a booster's margins. Each round is one step, and sees every row."""

import math
from itertools import chain
from typing import Any

import numpy as np
import torch

from .._runtime.alerts import warn
from .._runtime.ranks import Ranks
from ..inputs import Batch, Declared, Options, encode_all, read
from ..learning import Learner
from ..targets import OutcomeTarget

_APPLY = ("budget", "overlap", "faint")  # the concerns that make sense for trees
_TALLIED, _TALLY_ROUNDS = ("constant", "rare"), 50  # and those that do once the first rounds have faded
_SLACK = 1.2  # times a budget, which the last round's gap may miss it by
_OPEN = 0.05  # a gap, beyond its noise, that does not count as closed


class Rounds:
    def __init__(self, options: Options, declared: Declared, f: Any, s: Any, weight: np.ndarray | None) -> None:
        rows = read({"f": f, "s": s}, weight, probable=True)
        schema, self.batch = encode_all(rows, declared)
        if (self.batch.totals(schema.groups.size) > 0).sum() < 2:
            raise ValueError("s holds a single group, so there is nobody to compare it with.")
        self.options, self.learner = options, Learner(schema, options, Ranks.local())
        self.learner.fit(schema, self.batch)
        target = self.learner.prepare(schema, 1)
        assert isinstance(target, OutcomeTarget)
        self.target, self.rows = target, target.whole_rows(self.batch)
        self.held: Batch | None = None
        self.held_figures: dict[str, float] = {}

    def slope(self, margin: np.ndarray) -> np.ndarray:
        """The penalty's derivative by each margin, on the scale of a loss that is summed over the rows. Then a step."""
        keep = self.batch.keep
        z = torch.from_numpy((margin if keep is None else margin[keep]).astype(np.float32))[:, None].requires_grad_()
        with torch.enable_grad():
            penalty, view = self.target.charge(z, self.rows, self.options.weight * self.rows.total_weight)
        found = torch.autograd.grad(penalty, z)[0].numpy()[:, 0]
        self.learner.step(z, self.batch, view, alone=True)
        if keep is None:
            return found
        slope = np.zeros(len(margin), np.float32)
        slope[keep] = found
        return slope

    def hold_out(self, f: Any, s: Any) -> None:
        """Name the rows whose margins `validate` will get. Those with labels new to training are left out."""
        schema, rows = self.learner.schema, read({"f": f, "s": s}, probable=True)
        self.held = schema.encode(schema.check(rows), rows).known()
        if (self.held.totals(schema.groups.size) > 0).sum() < 2 or len(self.held) < rows.size / 2:
            raise ValueError("validation must hold two or more groups, under the same labels of f and s as training.")

    def validate(self, margin: np.ndarray) -> None:
        """Call it after `slope`, with the same trees' margins on the held-out rows."""
        if self.held is not None and self.target.started:
            kept = margin if self.held.keep is None else margin[self.held.keep]
            self.held_figures = self.target.hold_out(kept.astype(np.float32)[None], self.held, True)

    def stats(self) -> dict[str, float]:
        return self.learner.stats() | {f"validation_{name}": value for name, value in self.held_figures.items()}

    def review(self) -> None:
        """After the last round, since nothing that is amiss before it need last."""
        names = _APPLY + _TALLIED * (self.learner.steps >= _TALLY_ROUNDS)
        found = [c for c in chain(self.learner.concerns(self.batch), self.target.concerns()) if c.name in names]
        for concern in found if self.options.weight else ():
            warn(concern.message)
        if self.options.weight and not found and (missed := self._missed()):
            warn(
                f"After {self.learner.steps} rounds {missed}. The prices need about 100 rounds at a learning rate of "
                "0.1 to settle. Boost for longer, or raise the learning rate or weight."
            )

    def _missed(self) -> str:
        space, unit, (max_gap, min_ratio) = self.target.game.space, self.target.unit(), self.options.goal()
        found = space.summary(shifted=True)
        gap, ratio = float(found.gaps().max()), float(found.ratios().min())
        if min_ratio is not None and 1 - ratio > _SLACK * (1 - min_ratio):
            return f"the ratio is {ratio:.3f}, under min_ratio={min_ratio:g}"
        if max_gap is not None and gap * unit > _SLACK * max_gap:
            return f"the gap is {gap * unit:.3g}, over max_gap={max_gap:g}"
        most = math.inf if self.options.goal() or self.options.weight < 1 else _OPEN + self.target.noise()
        return f"the gap is still {gap * unit:.3g}" if gap > most else ""
