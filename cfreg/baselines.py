"""The adversarial methods that DCFR's paper is compared with. Each takes the regularizer's place in a loop.

They get its adversary, so a comparison is one of objectives alone. All their weights have a mean of 1, so `weight` is
the paper's λ for each. With more than two groups, each is played against the rest.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from .constraint.options import non_negative
from .loops.loop import Loop
from .regularizer import ConditionalFairnessRegularizer

__all__ = ["ALFR", "CFAIR", "LAFTR"]


class _Baseline(ConditionalFairnessRegularizer):
    _method: str

    def __init__(
        self,
        model: nn.Module | None = None,
        layer: str | nn.Module | None = None,
        *,
        weight: float = 1.0,
        bins: int = 4,
        select: Callable[[Any], Tensor] | None = None,
        **options: Any,
    ) -> None:
        """`options` are the regularizer's for its adversary, its columns, `seed` and `process_group`."""
        if isinstance(bins, bool) or not isinstance(bins, int) or bins < 2:
            raise ValueError(f"bins must be a whole number from 2 on, but is {bins!r}.")
        if options.get("target") not in (None, "representation"):
            raise ValueError(f"{self._method} makes a representation fair, but target is {options['target']!r}.")
        options |= {"target": "representation", "weight": non_negative("weight", weight), "select": select}
        super().__init__(model, layer, **options)
        usual = self._loop
        self._loop = Loop(replace(usual.given, baseline=(self._method, bins)), usual.declared, usual.ranks)
        self._loop.capture = usual.capture


class LAFTR(_Baseline):
    """The baseline of Madras et al. (2018). Its adversary reads z alone, and each cell of F and S counts alike.

    It has the methods of `ConditionalFairnessRegularizer`. It is LAFTR-DP with `f=None`, LAFTR-EO with the labels as
    `f`, and otherwise LAFTR-CF. The other arguments are those of `cfreg.ConditionalFairnessRegularizer`.

    Args:
        weight: The penalty's strength, λ.
        bins: The number of equal bins into which each continuous column of F is cut.

    Raises:
        ValueError: `bins` is under 2, or the target is not a representation.

    Examples:
        >>> z, f, s = torch.randn(64, 8, requires_grad=True), torch.arange(64) % 4, torch.arange(64) // 32
        >>> penalty = cfreg.baselines.LAFTR(weight=20)(z, f=f, s=s)
    """

    _method = "LAFTR"


class ALFR(_Baseline):
    """The baseline of Edwards and Storkey (2016). Its adversary reads z alone, under a plain cross-entropy.

    F plays no part. The arguments and errors are those of `cfreg.baselines.LAFTR`.

    Examples:
        >>> z, s = torch.randn(64, 8, requires_grad=True), torch.arange(64) // 32
        >>> penalty = cfreg.baselines.ALFR()(z, f=None, s=s)
    """

    _method = "ALFR"


class CFAIR(_Baseline):
    """The baseline of Zhao et al. (2020). Its adversary has a balanced cross-entropy for each label.

    Pass the labels as `f`, and balance your own loss by class. The arguments and errors are those of
    `cfreg.baselines.LAFTR`.

    Examples:
        >>> z, y, s = torch.randn(64, 8, requires_grad=True), torch.arange(64) % 2, torch.arange(64) // 32
        >>> penalty = cfreg.baselines.CFAIR()(z, f=y, s=s)
    """

    _method = "CFAIR"
