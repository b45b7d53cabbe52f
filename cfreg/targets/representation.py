"""The paper's DCFR: an adversary h(z, f) tries to tell S, and the encoder is paid for its failure.

With more than two groups, each is played against the rest and the penalties are averaged. That is 0 exactly under
conditional independence, and survives a group that is absent from a stratum.
"""

import math

import numpy as np
import torch
from torch import Tensor

from ..inputs import Batch, Schema
from ..options import Options
from ..propensity import Propensity
from ..ranks import Ranks
from .adversaries import Default, Own
from .base import Target

MAX_WIDTH = 16_384
_Z_LIMIT = 1e9  # keeps squares finite in float32
# Past this logit the sigmoid is nearly flat, so the rows whose S is most exposed would get no gradient at all.
# They keep about the slope that the squared error has here.
SATURATION, SATURATED_SLOPE = 2.0, 0.025


class Representation(Target):
    uses = ("adversary", "optimizer")
    statistic = "adversary_accuracy"
    saved = ("adversary", "tally")

    def __init__(self, width: int, propensity: Propensity, options: Options, ranks: Ranks) -> None:
        super().__init__(width, propensity, options, ranks)
        self.adversary = (Default if options.adversary is None else Own)(width, propensity, options, ranks)
        self.tally = torch.zeros(2, dtype=torch.float32, device="cpu")  # running weight: guessed right, and in all

    @staticmethod
    def check_z(z: Tensor, options: Options) -> None:
        if (width := math.prod(z.shape[1:])) > MAX_WIDTH:
            raise ValueError(
                f"z of shape {tuple(z.shape)} has {width:,} values per row; the limit is {MAX_WIDTH:,}. "
                "Pool it with select=, for example select=lambda z: z.mean((2, 3)), or hook a later layer."
            )

    def resize(self, schema: Schema) -> None:
        self.adversary.resize(schema)

    def _task(self, z: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """S and equation 23's weights |S − π|, each (groups, n), the weights scaled to sum to 1 on average."""
        if "task" not in batch.cache:
            s, probability = self.propensity.membership(batch), self.propensity(batch)
            distance = self.propensity.distance()[:, None]  # over the data, not the batch: λ is then the paper's
            scale = (distance > 0) / (np.maximum(distance, 1e-12) * len(s))
            weight = np.abs(s - probability) * self.propensity.overlap(probability) * scale * batch.share()
            batch.cache["task"] = torch.from_numpy(np.array([s, weight], np.float32)).to(z.device)
        return batch.cache["task"].unbind()

    def penalty(self, z: Tensor, batch: Batch) -> Tensor:
        s, weight = self._task(z, batch)
        margin = self.adversary.frozen(z, batch) * (2 * s - 1)  # positive where h is right
        # Equation 27. An adversary that knows nothing says ½ and errs by ¼, so this is 0 under independence.
        gain = 0.25 - margin.neg().sigmoid().square()
        exposed = (margin - SATURATION).relu()
        return (weight * gain.add(exposed - exposed.detach(), alpha=SATURATED_SLOPE)).sum()

    def step(self, z: Tensor, batch: Batch, penalised: bool) -> None:
        s, weight = self._task(z, batch)
        finite = z.sum(1).isfinite()  # masked rather than dropped, which would make the host wait for the device
        z, weight = z.clamp(-_Z_LIMIT, _Z_LIMIT).nan_to_num_().float(), weight * finite
        twice = 2 * weight

        def slope(logits: Tensor) -> Tensor:
            """The derivative of the weighted squared error by the logits."""
            h = logits.sigmoid()
            return (h - s).mul_(twice).mul_(torch.addcmul(h, h, h, value=-1))

        unseen = self.adversary.train(z, finite, batch, slope)
        right = 0.5 + unseen.sign() * (s - 0.5)
        tally = self.ranks.sum_(torch.stack([(weight * right).sum(), weight.sum()]))
        self.tally = self.tally.to(z.device).lerp(tally, 0.05)

    def progress(self) -> float:
        right, total = self.tally.tolist()
        return right / total if total else math.nan
