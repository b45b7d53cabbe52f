"""The paper's quantities for a binary S, as pure functions of tensors. Equation numbers are those of Xu et al. (2020).

`h` is the adversary's output, and `propensity` is π = P(S = 1 | F).
"""

from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from .data import Declared, encode_strata, read

__all__ = ["empirical_propensity", "q", "q_surrogate", "weights"]

Array = TypeVar("Array", Tensor, np.ndarray)


def weights(s: Tensor, propensity: Tensor) -> Tensor:
    """Return each row's weight |S − π|, which is the probability of the other group at its F (equation 23).

    Args:
        s: (n,) zeros and ones.
        propensity: (n,) values of π.

    Raises:
        ValueError: The shapes differ, or a value is out of range.

    Examples:
        >>> cfreg.functional.weights(torch.tensor([0, 1]), torch.tensor([0.25, 0.25]))
        tensor([0.2500, 0.7500])
    """
    return contrast(_checked(s, propensity), propensity)


def q(h: Tensor, s: Tensor, propensity: Tensor, *, sample_weight: Tensor | None = None) -> Tensor:
    """Return Q(h) = E[(S − π) h], which is 0 for every h exactly when Z is independent of S given F (equation 17).

    The other arguments and the errors are those of `cfreg.functional.weights`.

    Args:
        h: (n,) outputs of the adversary, from 0 to 1.
        sample_weight: (n,) weights for the mean.

    Examples:
        >>> cfreg.functional.q(torch.tensor([0.0, 1.0]), torch.tensor([0, 1]), torch.tensor([0.5, 0.5]))
        tensor(0.2500)
    """
    _same_rows(h=h, s=s, sample_weight=sample_weight)
    return _mean((_checked(s, propensity) - propensity) * h, sample_weight)


def q_surrogate(h: Tensor, s: Tensor, propensity: Tensor, *, sample_weight: Tensor | None = None) -> Tensor:
    """Return Q′(h) = C − E[|S − π| (h − S)²] with C = E[S (1 − π)], an upper bound on Q(h) (equation 27).

    The arguments and errors are those of `cfreg.functional.q`.

    Examples:
        >>> cfreg.functional.q_surrogate(torch.tensor([0.5, 0.5]), torch.tensor([0, 1]), torch.tensor([0.5, 0.5]))
        tensor(0.1250)
    """
    _same_rows(h=h, s=s, sample_weight=sample_weight)
    s = s.to(h.dtype)
    weight = weights(s, propensity)
    return _mean(weight * s - squared_error(h, s, weight), sample_weight)


def empirical_propensity(*, f: Any, s: Any, sample_weight: Any = None) -> Tensor:
    """Return (n,) values of π by counting: the share of the group that sorts last, in each row's stratum.

    Rows with a weight of 0 or an unknown group get 0. The arguments are those of `cfreg.metrics.delta_cf`.

    Raises:
        ValueError: `s` does not hold exactly two groups, or `f` is continuous.

    Examples:
        >>> cfreg.functional.empirical_propensity(f=["a", "a", "b"], s=[0, 1, 1])
        tensor([0.5000, 0.5000, 1.0000])
    """
    rows = read({"f": f, "s": s}, sample_weight)
    schema, batch = encode_strata(rows, "f", Declared())
    if schema.groups.size != 2:
        raise ValueError(f"s must hold two groups here, but holds {schema.groups.size}.")
    weight = batch.weights()
    share = np.bincount(batch.stratum, weight * batch.group) / np.bincount(batch.stratum, weight)
    result = np.zeros(rows.given)
    result[rows.positions] = share[batch.stratum]
    return torch.as_tensor(result, dtype=torch.get_default_dtype(), device=s.device if torch.is_tensor(s) else "cpu")


def contrast(s: Array, propensity: Array) -> Array:
    """Equation 23's weights."""
    return abs(s - propensity)


def squared_error(h: Tensor, s: Tensor, weight: Tensor) -> Tensor:
    """Each row's term of the adversary's loss in equation 27."""
    error = h - s
    return weight * error * error


def squared_error_slope(h: Tensor, s: Tensor, weight: Tensor) -> Tensor:
    """The derivative of `squared_error` by the logit of h."""
    half = (h - s).mul_(weight).mul_(torch.addcmul(h, h, h, value=-1))
    return half.add_(half)


def _checked(s: Tensor, propensity: Tensor) -> Tensor:
    _same_rows(s=s, propensity=propensity)
    if ((s != 0) & (s != 1)).any():
        raise ValueError(
            f"s must hold 0 or 1 here, but holds {s.unique()[:5].tolist()}. Pass s == the group that π counts."
        )
    if ((propensity < 0) | (propensity > 1)).any():
        raise ValueError("propensity must hold probabilities, but has values outside 0 to 1.")
    return s.to(propensity.dtype)


def _same_rows(**tensors: Tensor | None) -> None:
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor | None):
            raise TypeError(f"{name} must be a tensor here, but is a {type(tensor).__name__}.")
    shapes = {name: tuple(tensor.shape) for name, tensor in tensors.items() if tensor is not None}
    if len(set(shapes.values())) > 1:
        raise ValueError(f"Expected one value per row in each argument, but the shapes differ: {shapes}.")


def _mean(values: Tensor, weight: Tensor | None) -> Tensor:
    if weight is None:
        return values.sum() / max(values.numel(), 1)
    if not (weight >= 0).all():
        raise ValueError("sample_weight must not be negative or missing.")
    return torch.where(weight != 0, values * weight, 0).sum() / torch.where(weight.any(), weight.sum(), 1)
