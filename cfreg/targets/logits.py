"""Small things that the targets with cut-offs share."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._runtime.ranks import Ranks
from ..inputs import Options
from . import constants as c


def logit(probability: np.ndarray) -> np.ndarray:
    tiny = np.finfo(probability.dtype).eps
    probability = np.clip(probability, tiny, 1 - tiny)
    return np.log(probability / (1 - probability))


def sigmoid(margin: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -margin))


def gain(rate: Any) -> Any:
    """A price moves the rate of a rare outcome in proportion to that rate, so the controller makes up for it."""
    return np.clip(c.USUAL_VARIANCE / (rate * (1 - rate)), 1, c.MOST_GAIN)


def like(z: Tensor, values: np.ndarray) -> Tensor | float:
    """One value for each column of z, from (columns, 1)."""
    return float(values[0, 0]) if len(values) == 1 else torch.from_numpy(values.T).to(z.device, z.dtype)


def gathered(values: np.ndarray, weight: np.ndarray | None, ranks: Ranks) -> tuple[np.ndarray, np.ndarray]:
    """All ranks' values that have any weight, and those weights."""
    values, weight = np.concatenate(
        ranks.gather(np.array([values, np.ones(len(values)) if weight is None else weight])), 1
    )
    return values[weight > 0], weight[weight > 0]


def check_rate(options: Options) -> None:
    if options.max_gap is not None and options.max_gap >= 1:
        raise ValueError(f"max_gap is a difference of rates, below 1 (0.05 for 5 points), but is {options.max_gap}.")


def check_range(z: Tensor, options: Options) -> None:
    if not options.from_logits and ((z < 0) | (z > 1)).any():
        raise ValueError("from_logits=False promises probabilities, but z has values outside 0 to 1.")
