"""The adversarial baselines of the paper's section 5.2, written from the paper, with the same two hooks as cfreg.

They differ only in each row's weight, the loss, and whether there is one adversary or one per label. As in the paper,
their adversaries see z alone. Every method's weights have mean 1 over the training set, so λ means the same in all.
`f` is whatever the method conditions on: zeros for demographic parity, the label for equalized odds.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cfreg.constraint.propensity.network import OptimizerFactory


def squared_error(logits: Tensor, s: Tensor) -> Tensor:
    return (logits.sigmoid() - s).square()


def cross_entropy(logits: Tensor, s: Tensor) -> Tensor:
    return nn.functional.binary_cross_entropy_with_logits(logits, s, reduction="none")


@dataclass(frozen=True)
class Method:
    loss: Callable[[Tensor, Tensor], Tensor]
    balanced: bool  # each (stratum, group) cell counts the same, as in equations 25, 30 and 31; else each row does
    adversary_per_stratum: bool = False


ALFR = Method(cross_entropy, balanced=False)
LAFTR = Method(squared_error, balanced=True)  # -DP, -EO or -CF by the choice of f
CFAIR = Method(cross_entropy, balanced=True, adversary_per_stratum=True)  # f is the label; balanced error rates


def cell_weights(f: Tensor, s: Tensor) -> Tensor:
    """1 / |D(F = f, S = s)| as a table (strata, 2), scaled to a mean of 1 over the rows."""
    counts = torch.bincount(2 * f + s, minlength=2 * int(f.max()) + 2).view(-1, 2)
    return torch.where(counts > 0, len(f) / (counts * (counts > 0).sum()), 0.0)


def label_weights(y: Tensor) -> Tensor:
    """The weight of each label under which both count the same."""
    return cell_weights(torch.zeros_like(y).long(), y.long())[0]


def balanced_criterion(y: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
    """CFAIR's prediction loss."""
    weights = label_weights(y)
    return lambda logits, batch: (weights[batch.long()] * cross_entropy(logits[:, 0], batch)).mean()


class Baseline:
    def __init__(
        self,
        method: Method,
        *,
        f: Tensor,
        s: Tensor,
        width: int,
        weight: float,
        adversary: Callable[[int, int], nn.Module],
        optimizer: OptimizerFactory,
        adversary_steps: int,
    ) -> None:
        self.method, self.weight, self.steps = method, weight, adversary_steps
        self.table = cell_weights(f, s) if method.balanced else torch.ones(int(f.max()) + 1, 2)
        count = len(self.table) if method.adversary_per_stratum else 1
        self.adversaries = nn.ModuleList(adversary(width, 1) for _ in range(count))
        self.optimizer = optimizer(self.adversaries.parameters())

    def _loss(self, z: Tensor, f: Tensor, s: Tensor) -> Callable[[], Tensor]:
        weight, s = self.table[f, s] / len(z), s.float()
        if not self.method.adversary_per_stratum:
            return lambda: weight @ self.method.loss(self.adversaries[0](z)[:, 0], s)
        parts = [(h, z[f == k], weight[f == k], s[f == k]) for k, h in enumerate(self.adversaries)]
        return lambda: torch.stack([w @ self.method.loss(h(z)[:, 0], s) for h, z, w, s in parts]).sum()

    def penalty(self, z: Tensor, f: Tensor, s: Tensor) -> Tensor:
        return -self.weight * self._loss(z, f, s)()

    @torch.enable_grad()
    def adversary_step(self, z: Tensor, f: Tensor, s: Tensor) -> None:
        loss = self._loss(z.detach(), f, s)
        for _ in range(self.steps):
            self.optimizer.zero_grad()
            loss().backward()
            self.optimizer.step()
