"""A correction that is a small network on the frozen score and x. With no hidden layer, it is a table of points."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..loops.modes import default_modes
from . import constants as c
from . import features, population
from .links import Link
from .scores import FrozenScores


def layers(*pairs: tuple[Tensor, Tensor]) -> nn.Sequential:
    """Linear layers from (weight, bias), with a ReLU before the last. torch's global generator is not touched."""
    built = []
    for weight, bias in pairs:
        built.append(layer := nn.Linear(weight.shape[1], len(weight), device="meta"))
        layer.weight, layer.bias = nn.Parameter(weight.float()), nn.Parameter(bias.float())
    return nn.Sequential(*built[:-1], *[nn.ReLU()] * (len(built) > 1), built[-1])


def weights(network: nn.Sequential) -> list[tuple[Tensor, Tensor]]:
    return [(layer.weight.detach(), layer.bias.detach()) for layer in network if isinstance(layer, nn.Linear)]


class NetworkCorrection(NamedTuple):
    encodings: list[features.Encoding]
    centre: float  # of the logits
    deviation: float
    module: nn.Sequential
    from_logits: bool
    threshold: float
    bands: list[population.Band]
    link: Link = "logistic"
    classes: Sequence[str] = ()  # the names of the scores' columns
    trained: nn.Sequential | None = None  # the module at a strength of 1

    def inputs(self, margins: np.ndarray, table: features.InputColumns) -> Tensor:
        first = np.clip((population.single_logit(margins) - self.centre) / self.deviation, -c.FARTHEST, c.FARTHEST)
        return torch.from_numpy(np.column_stack([first.astype(np.float32), features.encode(self.encodings, table)]))

    def apply(self, inputs: Tensor) -> np.ndarray:
        """What is added to the margins, (outputs, n)."""
        with torch.no_grad(), default_modes():
            return self.module(inputs.to(next(self.module.parameters()))).double().numpy(force=True).T

    def shift(self, margins: np.ndarray, table: features.InputColumns) -> np.ndarray:
        """The same from the columns, of which only so many rows are encoded at once."""
        shift, size = np.zeros(margins.shape), margins.shape[1]
        most = c.MAX_VALUES // 10 // weights(self.module)[0][0].shape[1]
        for start in range(0, size, most):
            rows = np.arange(start, min(start + most, size))
            shift[:, rows] = self.apply(
                self.inputs(margins[:, rows], table if size <= most else features.taken(table, rows))
            )
        return shift

    def at(self, strength: float, bias: float) -> "NetworkCorrection":
        """A table has no place for a constant, so that goes into the points of the column that lists most rows."""
        assert self.trained is not None
        *first, (weight, own) = weights(self.trained)
        weight, own = weight * strength, own * strength + bias
        if not first:
            carrier = max(range(len(self.encodings)), key=lambda at: self.encodings[at].listed())
            ones = [encoding.constant() * (at == carrier) for at, encoding in enumerate(self.encodings)]
            weight, own = weight + own[:, None] * torch.from_numpy(np.concatenate([[0], *ones])), 0 * own
        return self._replace(module=layers(*first, (weight, own)).requires_grad_(False).eval())

    def points(self) -> list[dict[str, Any]] | None:
        """None unless it is additive."""
        (weight, _), *more = weights(self.module)
        if more:
            return None
        found, ends = [], np.cumsum([1, *(encoding.size for encoding in self.encodings)])
        for at, encoding in enumerate(self.encodings):
            values, encoded = encoding.table()
            name, own = encoding.name or at, weight[:, ends[at] : ends[at + 1]].double().numpy(force=True) @ encoded
            for label, points in enumerate(own.tolist()):
                more_keys = {"class": label} if len(own) > 1 else {}
                found += [
                    {"column": name, "value": value, "points": each, **more_keys}
                    for value, each in zip(values, points, strict=True)
                ]
        return found

    def read(self, scores: Any, x: Any, strict: bool) -> tuple[FrozenScores, features.InputColumns]:
        frozen = FrozenScores.read(scores, self.from_logits, self.link)
        if sorted(frozen.names) == sorted(self.classes) and list(frozen.names) != list(self.classes):
            raise ValueError(f"scores has the columns {frozen.names}. Put them in the repair's order, {self.classes}.")
        table = features.aligned(self.encodings, features.read_table(x))
        population.check_batch(frozen, x, self.bands, len(weights(self.module)[-1][1]), strict)
        if strict and len(frozen.values) >= c.FEWEST_SERVED:
            for encoding, column in zip(self.encodings, table, strict=True):
                encoding.check(*column)
        return frozen, table

    def corrected(self, scores: Any, x: Any, strict: bool) -> FrozenScores:
        frozen, table = self.read(scores, x, strict)
        return frozen.moved(self.shift(frozen.margins(), table))

    def parts(self, plain: bool) -> dict[str, Any]:
        return (
            self._asdict()
            | {"module": weights(self.module), "trained": self.trained and weights(self.trained)}
            | {name: list(map(list, getattr(self, name))) for name in ("encodings", "bands")}
        )

    @classmethod
    def from_parts(cls, parts: dict[str, Any]) -> "NetworkCorrection":
        built: dict[str, Any] = {
            "module": layers(*parts["module"]).requires_grad_(False).eval(),
            "trained": parts.get("trained") and layers(*parts["trained"]).requires_grad_(False),
            "encodings": [features.Encoding(*each) for each in parts["encodings"]],
            "bands": [population.Band(*each) for each in parts["bands"]],
        }
        return cls(**parts | built)
