"""Trains a network's correction. It needs no labels: it stays as near the frozen model as it can."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..constraint import Options
from ..loops.modes import default_modes
from . import constants as c
from .adjustment import Adjustment
from .links import derivative, response
from .network import layers, weights


class Trainer:
    """`inputs` is (n, 1 + features). Its first column is the frozen margin, in units of its `deviation`.

    `signs` has the direction in which each feature may move the result, or 0 for either.
    """

    def __init__(self, fitted: Adjustment, inputs: Tensor, signs: np.ndarray, decay: float = c.DECAY) -> None:
        self.decay = decay
        self.fitted, self.inputs, self.unit = fitted, inputs, fitted.deviation / c.SPREAD
        self.signs, self.target = torch.tensor(signs, dtype=torch.float32), fitted.options.target
        # The steepest that the network may fall with the frozen margin, for their sum to rise at every strength.
        self.fall = c.SPREAD / c.STRONGEST * 0.99 * (len(fitted.margins) == 1)

    def train(self, hidden_layer: bool, narrow: bool = False) -> list[tuple[Tensor, Tensor]]:
        """The weights and biases of layers that give what to add to the margins.

        If `narrow`, the first of them is a few regressions on the inputs, which few rows cannot overfit.
        """
        with torch.inference_mode(False), torch.enable_grad(), default_modes(), torch.device("cpu"):
            return self._train(hidden_layer, narrow)

    def _train(self, hidden_layer: bool, narrow: bool) -> list[tuple[Tensor, Tensor]]:
        fitted, inputs, signs, first = self.fitted, self.inputs, self.signs, list[tuple[Tensor, Tensor]]()
        if narrow:
            inputs, first = self._proxies()
            signs = torch.zeros(inputs.shape[1])
        generator, outputs = torch.Generator().manual_seed(fitted.options.seed), len(fitted.margins)
        width, hidden = inputs.shape[1], []
        if hidden_layer:
            start = torch.randn(c.HIDDEN, width, generator=generator) / max(width, 4) ** 0.5
            width, hidden = c.HIDDEN, [(start, torch.zeros(c.HIDDEN))]
        network = layers(*hidden, (torch.zeros(outputs, width), torch.zeros(outputs)))
        optimizer = torch.optim.AdamW(network.parameters(), c.RATE, weight_decay=self.decay, fused=True)
        penalty = fitted.penalty.restarted(replace(fitted.penalty.options, threshold=Options.threshold), fitted.batches)

        margins = fitted.margins if self.target == "mean" else (fitted.margins - fitted.cut) / self.unit
        for step in range(c.STEPS):
            some = torch.randint(len(inputs), (c.BATCH,), generator=generator)
            batch, shift = fitted.batches.take(some.numpy()), network(inputs.index_select(0, some))
            z, loss_slope, gain = self._near(margins[:, some.numpy()], shift.detach().numpy().T)
            pricing = penalty.price_batch(z, batch, 1.0)
            gradient = gain * penalty.slope(z, pricing)[1] + loss_slope * batch.share()
            penalty.step(z, pricing)
            optimizer.zero_grad()
            shift.backward(torch.tensor(gradient.T, dtype=torch.float32))
            optimizer.param_groups[0]["lr"] = c.RATE * min(1.0, 2 * (1 - step / c.STEPS))
            optimizer.step()
            self._project(signs, *(weight for weight, _ in weights(network)))

        *hidden, (weight, bias) = weights(network)
        return [*first, *hidden, (weight * self.unit, bias * self.unit)]

    @staticmethod
    def forms(inputs: Tensor) -> list[bool]:
        """Whether to be narrow, for each correction that is worth trying."""
        features_in_a_row = max(int(inputs.count_nonzero()) / len(inputs), c.HIDDEN)
        return [False, True] if len(inputs) < c.ROWS_PER_FEATURE * features_in_a_row else [False]

    def _near(self, frozen: np.ndarray, shift: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray | float]:
        """z; the slope of the loss that keeps it near the frozen model; and the penalty's weight against that."""
        link = self.fitted.link
        if self.target == "score":  # it matters everywhere alike
            return frozen + shift, shift / 4, 1.0
        if self.target == "decision":
            return frozen + shift, response(link, frozen + shift) - response(link, frozen), 1.0
        before, after = response(link, frozen), response(link, frozen + self.unit * shift)
        curvature = derivative(link, after)
        scale = 1 / (self.unit * curvature.mean())  # a weight of 1 suits a squared error, whose curvature is 2
        return after, scale * (after - before), scale * curvature / (2 * curvature.mean())

    def _project(self, signs: Tensor, first: Tensor, last: Tensor | None = None) -> None:
        """Onto networks that keep to `signs` and `fall` along every path, and so for every input."""
        if last is None or not self.fall:
            first[:, 0] = 0
        else:
            falling = (first[:, 0] * last[0]).clamp_max(0)
            first[falling < 0, 0] *= self.fall / max(-float(falling.sum()), self.fall)
        if signs.any():
            first *= (first * signs if last is None else first * signs * last.T) >= 0

    def _proxies(self) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
        """The margin, and ridge regressions of S and of S − π on x: for each row without it, and as a linear layer."""
        batches, inputs, columns = self.fitted.batches, self.inputs, []
        for name, batch in batches.parts.items():
            sample = self.fitted.penalty.propensities[name].at_points(batch)
            known = np.concatenate([sample.member, sample.member - sample.mix.probability]).T
            columns.append(np.zeros((batches.size, known.shape[1])))  # an unknown group counts as the average one
            columns[-1][batch.positions] = known - known.mean(0, dtype=np.float64)
        wanted = torch.from_numpy(np.hstack(columns))
        wanted /= wanted.std(0).clamp_min(1e-6)
        itself = torch.eye(1, inputs.shape[1], dtype=torch.float64)
        free = (self.signs == 0) * (1 - itself)  # a mixture of the others could not be kept to their directions
        x = (inputs.double() - (centre := inputs.double().mean(0))) * free
        variances, axes = torch.linalg.eigh(x.T @ x)
        x = x @ axes
        along, squares = x.T @ wanted, x.square()

        def left_out(ridge: float) -> Tensor:
            inverse = 1 / (variances + ridge)
            return wanted - (wanted - x @ (along * inverse[:, None])) / (1 - squares @ inverse - 1 / len(x))[:, None]

        ridge = min(
            np.geomspace(1, 100 * len(x), 15).tolist(), key=lambda r: float((left_out(r) - wanted).square().sum())
        )
        weight = (axes @ (along / (variances + ridge)[:, None])).T * free
        layer = torch.cat([itself, weight]), torch.cat([weight.new_zeros(1), -weight @ centre])
        return torch.cat([inputs[:, :1], left_out(ridge).float()], 1), [layer]
