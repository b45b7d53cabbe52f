"""Trains the correction, on the fitting rows alone. It needs no labels: it stays as near the frozen model as it can."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..constraint import Options, Penalty
from ..data import Batches
from . import constants as c

STRENGTHS = np.arange(round(c.OVERSHOOT * c.STRENGTHS) + 1) / c.STRENGTHS


class StrengthPath(NamedTuple):
    """What each of STRENGTHS does, on rows that the certificate does not use."""

    used: np.ndarray  # the share of the budget
    cost: np.ndarray  # the accuracy that the frozen model expects to lose

    def fairest(self) -> int:
        """The mildest of those that chance cannot tell from the best. It is never the frozen model itself."""
        return 1 + int(np.argmax(self.used[1:] <= self.used[1:].min() + c.AS_FAIR / 10))

    def mildest(self, used: float) -> int:
        return int(np.argmax(self.used <= max(used, self.used[self.fairest()])))


def layers(*pairs: tuple[Tensor, Tensor]) -> nn.Sequential:
    """Linear layers from (weight, bias), with a ReLU before the last. torch's global generator is not touched."""
    built = []
    for weight, bias in pairs:
        built.append(layer := nn.Linear(weight.shape[1], len(weight), device="meta"))
        layer.weight, layer.bias = nn.Parameter(weight.float()), nn.Parameter(bias.float())
    return nn.Sequential(*built[:-1], nn.ReLU(), built[-1])


def weights(network: nn.Sequential) -> list[tuple[Tensor, Tensor]]:
    return [(layer.weight.detach(), layer.bias.detach()) for layer in network if isinstance(layer, nn.Linear)]


class Trainer:
    """`inputs` is (n, 1 + features). Its first column is the logit from the threshold, in units of SPREAD."""

    def __init__(self, inputs: Tensor, fitted: Penalty, batches: Batches, either: bool) -> None:
        self.inputs, self.batches, self.fitted, self.options = inputs, batches, fitted, fitted.options
        self.counted = (0, 1) if either and self.options.min_ratio else (self.options.favourable,)
        self.margin = inputs[:, :1] * c.SPREAD

    def best(self, half: np.ndarray) -> tuple[nn.Sequential, StrengthPath]:
        """A network on all of x can learn few rows by heart. So unless they are plenty, it must beat a narrow one.

        `half` marks the rows that they are judged on, after fitting on the others. The luck of a small half would
        choose the kind and the strength, so then the halves also change places.
        """
        everyone = np.arange(self.batches.size)
        if len(everyone) >= c.ROWS_PER_FEATURE * max(self.inputs.shape[1], c.HIDDEN):
            return (network := self.train(everyone, narrow=False)), self.course(network(self.inputs), everyone)
        parts = [half] if half.sum() >= c.TRIAL_ROWS else [half, ~half]
        courses = [self._trial(parts, narrow) for narrow in (False, True)]
        least = [course.used[course.fairest()] for course in courses]
        if abs(least[0] - least[1]) > c.AS_FAIR:
            narrow = least[1] < least[0]
        else:
            costs = [course.cost[course.mildest(max(least) + c.AS_FAIR)] for course in courses]
            narrow = costs[1] <= costs[0]
        return self.train(everyone, bool(narrow)), courses[int(narrow)]

    def _trial(self, parts: list[np.ndarray], narrow: bool) -> StrengthPath:
        """Over all the parts' rows, each corrected by a network that has not seen its part."""
        shifts = [self.train(np.flatnonzero(~part), narrow)(self.inputs[part]) for part in parts]
        return self.course(torch.cat(shifts), np.concatenate([np.flatnonzero(part) for part in parts]))

    def train(self, rows: np.ndarray, narrow: bool) -> nn.Sequential:
        """The network gives what to add to the margin."""
        inputs, margin, batch = self.inputs[rows], self.margin[rows], self.batches.take(rows)
        if narrow:
            inputs, first = self._proxies(inputs, batch)
        generator = torch.Generator().manual_seed(self.options.seed)
        start = (
            torch.randn(c.HIDDEN, inputs.shape[1], generator=generator, device="cpu") / max(inputs.shape[1], 4) ** 0.5
        )
        zeros = start.new_zeros
        network = layers((start, zeros(c.HIDDEN)), (zeros(1, c.HIDDEN), zeros(1)))
        optimizer = torch.optim.AdamW(network.parameters(), c.RATE, weight_decay=c.DECAY, fused=True)

        rate = float(np.average(margin[:, 0].numpy() > 0, weights=batch.weight))
        rare = self.options.target == "decision" and 0 < min(rate, 1 - rate) < c.RARE
        penalty = self._penalty(
            replace(self.options, max_gap=None, min_ratio=None, positive_rate=rate if rare else None)
        )
        for step in range(c.STEPS):
            some = torch.randint(len(rows), (c.BATCH,), generator=generator, device="cpu")
            part, frozen, shift = batch.take(some.numpy()), margin[some], network(inputs.index_select(0, some))
            z = frozen + shift.detach()
            quote = penalty.quote(values := z.numpy().T, part, 1.0)
            slope = torch.from_numpy(penalty.slope(values, quote)[1].T)
            penalty.step(values, quote)
            # The slope of a cross-entropy against the frozen model's probabilities. A score matters everywhere alike.
            pull = shift.detach() / 4 if self.options.target == "score" else z.sigmoid() - frozen.sigmoid()
            share = 1 / c.BATCH if part.weight is None else torch.from_numpy(part.weight / part.weight.sum())[:, None]
            optimizer.zero_grad()
            shift.backward(slope + pull * share)
            optimizer.param_groups[0]["lr"] = c.RATE * min(1.0, 2 * (1 - step / c.STEPS))
            optimizer.step()

        hidden, last = weights(network)
        last = last[0], last[1] - torch.tensor(penalty.threshold(), dtype=torch.float64, device="cpu").logit()
        return layers(*([first] if narrow else []), hidden, last).requires_grad_(False)

    def _proxies(self, inputs: Tensor, batches: Batches) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """The logit, and ridge regressions of S and of S − π on x: for each row without it, and as a linear layer."""
        columns = []
        for name, batch in batches.parts.items():
            sample = self.fitted.propensities[name].at_points(batch)
            known = np.concatenate([sample.member, sample.member - sample.mix.probability]).T
            columns.append(np.zeros((batches.size, known.shape[1])))  # an unknown group counts as the average one
            columns[-1][batch.positions] = known - known.mean(0, dtype=np.float64)
        wanted = torch.from_numpy(np.hstack(columns))
        wanted /= wanted.std(0).clamp_min(1e-6)
        x = inputs.double() - (centre := inputs.double().mean(0))
        variances, axes = torch.linalg.eigh(x.T @ x)
        x = x @ axes
        along, squares = x.T @ wanted, x.square()

        def left_out(ridge: float) -> Tensor:
            inverse = 1 / (variances + ridge)
            return wanted - (wanted - x @ (along * inverse[:, None])) / (1 - squares @ inverse - 1 / len(x))[:, None]

        ridge = min(
            np.geomspace(1, 100 * len(x), 15).tolist(), key=lambda r: float((left_out(r) - wanted).square().sum())
        )
        weight = (axes @ (along / (variances + ridge)[:, None])).T
        itself = torch.eye(1, inputs.shape[1], dtype=weight.dtype, device="cpu")
        layer = torch.cat([itself, weight]), torch.cat([weight.new_zeros(1), -weight @ centre])
        return torch.cat([inputs[:, :1], left_out(ridge).float()], 1), layer

    def course(self, shift: Tensor, rows: np.ndarray) -> StrengthPath:
        margin, whole, batch = self.margin[rows].numpy().T, shift.numpy().T, self.batches.take(rows)
        (max_gap, min_ratio), used, cost = self.options.goal, [], []
        for strength in STRENGTHS:
            moved = margin + strength * whole
            targets = (self._penalty(replace(self.options, favourable=label)) for label in self.counted)
            found = [target.hold_out(moved, batch, steer=False).stats for target in targets]
            gap = 0 if max_gap is None else found[0]["gap"] / max_gap
            used.append(max(gap, 0 if min_ratio is None else max(1 - f["ratio"] for f in found) / (1 - min_ratio)))
            flipped = np.abs(np.tanh(margin / 2)) * ((moved > 0) != (margin > 0))
            lost = np.square(moved - margin) if self.options.target == "score" else flipped
            cost.append(np.average(lost[0], weights=batch.weight))
        return StrengthPath(np.nan_to_num(used), np.array(cost))

    def _penalty(self, options: Options) -> Penalty:
        return self.fitted.restarted(options, self.batches)
