"""A correction that is linear in the inputs of a network's last layer, so that it can be added to that layer."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..constraint import Options, Schedule
from ..data import Reading
from . import constants as c
from .adjustment import Adjustment, Part, Shift
from .links import Link
from .scores import FrozenScores
from .training import Trainer

_IN_THE_MODEL = "finish has written its correction into the model, and this is only the record."


class LayerCorrection(NamedTuple):
    """The layer's new parameters are for `finish` to write. A stored record does not hold them."""

    threshold: float
    parameters: Tensor | None = None

    def corrected(self, scores: Any, x: Any, strict: bool) -> FrozenScores:
        raise TypeError(f"{_IN_THE_MODEL} Call the model, and decide at the record's threshold.")

    def at(self, strength: float, bias: float) -> "LayerCorrection":
        raise ValueError(f"{_IN_THE_MODEL} For another strength, finish a copy from before with another budget.")

    def parts(self, plain: bool) -> dict[str, Any]:
        return {"threshold": self.threshold}

    @classmethod
    def from_parts(cls, parts: dict[str, Any]) -> "LayerCorrection":
        return cls(**parts)


class LayerRows(NamedTuple):
    """A linear layer on some rows. A bias is the weight of a last feature that is always 1."""

    features: Tensor  # (n, inputs)
    parameters: Tensor  # (outputs, inputs), in the layer's dtype
    link: Link
    name: str

    def scores(self, rows: np.ndarray) -> FrozenScores:
        return self.scored(self.features[rows], self.parameters)

    def scored(self, features: Tensor, parameters: Tensor) -> FrozenScores:
        """As the stored layer gives them. Half precision adds up in single, and rounds at the end."""
        wide = torch.promote_types(parameters.dtype, torch.float32)
        output = (features.to(wide) @ parameters.to(wide).T).to(parameters.dtype)
        return FrozenScores(None, output.double().numpy(), True, self.link, raw=True)

    def fit(self, reading: Reading, options: Options, aim: float) -> Iterator[Adjustment]:
        most = c.MAX_VALUES // self.features.shape[1]
        reading = reading.sampled(most, options.seed)
        for narrow in Trainer.forms(self.features[reading.rows.positions]):
            yield FittedLayer(Part(self, reading), options, aim, narrow)


class FittedLayer(Adjustment):
    """If `narrow`, it is a multiple of a ridge regression of S on the features. Otherwise every weight is free."""

    def __init__(self, part: Part, options: Options, aim: float, narrow: bool) -> None:
        super().__init__(part, options, aim, Schedule.batches())
        assert isinstance(part.model, LayerRows)
        self.rows, features = part.model, part.model.features[part.reading.rows.positions].double()
        centred = features - (centre := features.mean(0))
        basis = _basis(centred, whitened=not narrow)
        inputs = nn.functional.pad((centred @ basis).float(), (1, 0))  # The trainer's column for the margin stays 0.
        *first, last = Trainer(self, inputs, np.zeros(inputs.shape[1]), c.LAYER_DECAY).train(False, narrow)
        weight, bias = (own.double() for own in last)
        for inner, offset in first:
            weight, bias = weight @ inner, bias + weight @ offset
        weight = weight[:, 1:] @ basis.T
        self.constant = _constant(features)
        self.change = weight + (bias - weight @ centre)[:, None] * self.constant
        self.sums = (self.change @ features.T).numpy()
        self.notes = (f"The correction is part of the layer {self.rows.name!r}.",)
        self.description = f"A network, corrected in its last linear layer, {self.rows.name!r}"

    def _parameters(self, strength: float) -> Tensor:
        """Of two logits, the second takes the whole change."""
        parameters = self.rows.parameters.to(torch.float64, copy=True)
        parameters[-len(self.change) :] += strength * self.change + self.bias(strength) * self.constant
        return parameters.to(self.rows.parameters.dtype)

    def shift(self, part: Part) -> Shift:
        """What the layer would really give, after its parameters have been rounded to its dtype."""
        features = self.rows.features[part.reading.rows.positions]
        frozen = self.rows.scored(features, self.rows.parameters).margins()
        return lambda strength: self.rows.scored(features, self._parameters(strength)).margins() - frozen

    def correction(self, strength: float, threshold: float) -> LayerCorrection:
        return LayerCorrection(threshold, self._parameters(strength))


def _basis(centred: Tensor, whitened: bool) -> Tensor:
    """The features' principal axes, scaled to a variance of about 1.

    A network keeps what it knows of S in its faintest directions too, so whitening them lets the correction reach it.
    The ridge spares those that carry less than a few rows do.
    """
    variances, axes = torch.linalg.eigh(centred.T @ centred / len(centred))
    usual = float(variances.mean()) or 1.0
    return axes / ((variances.clamp_min(0) + usual * len(axes) / len(centred)).sqrt() if whitened else usual**0.5)


def _constant(features: Tensor) -> Tensor:
    """The weights that add 1 to every row. In a layer without a bias, they are the nearest that a ridge finds."""
    if (features[:, -1] == 1).all():
        return torch.eye(features.shape[1], dtype=features.dtype)[-1]
    gram = features.T @ features
    ridge = torch.eye(len(gram), dtype=gram.dtype) * gram.trace() / len(features)
    return torch.linalg.solve(gram + ridge, features.sum(0))
