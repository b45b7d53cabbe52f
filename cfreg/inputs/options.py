"""The regularizer's options, checked once."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from torch import nn

from .._runtime.network import OptimizerFactory
from ..core import Goal

AdversaryFactory = Callable[[int, int], nn.Module]
ASSIGNABLE = ("weight", "max_gap", "threshold", "min_ratio")
FIXED_VOLUME = "threshold and positive_rate contradict each other: a fixed volume sets its own threshold. Give one."


@dataclass(frozen=True)
class Options:
    target: str = "representation"
    weight: float = 1.0
    max_gap: float | None = None
    threshold: Any = 0.5  # a float, or a tuple of them
    from_logits: bool = True
    propensity: Any = "auto"
    adversary: AdversaryFactory | None = None
    optimizer: OptimizerFactory | None = None
    adversary_steps: int = 5
    seed: int = 0
    positive_rate: float | None = None
    min_ratio: float | None = None
    favourable: int = 1
    whole: bool = False  # every step brings the same rows, all of them, as in boosting

    def __post_init__(self) -> None:
        several = isinstance(self.threshold, list | tuple) or np.ndim(self.threshold) == 1
        thresholds = tuple(
            share("threshold", t, "a probability") for t in (self.threshold if several else [self.threshold])
        )
        checked = {"weight": non_negative("weight", self.weight), "threshold": thresholds if several else thresholds[0]}
        if self.max_gap is not None:
            checked["max_gap"] = non_negative("max_gap", self.max_gap)
        for name, kind in (("positive_rate", "a share of the rows"), ("min_ratio", "the lowest rate over the highest")):
            if getattr(self, name) is not None:
                checked[name] = share(name, getattr(self, name), kind)
        if not isinstance(self.favourable, Integral | np.bool_) or self.favourable < 0:
            raise ValueError(f"favourable must be the number of a class, such as 0 or 1, but is {self.favourable!r}.")
        vars(self).update(checked, favourable=int(self.favourable))
        if self.positive_rate is not None and self.threshold != Options.threshold:
            raise ValueError(FIXED_VOLUME)
        if not isinstance(self.adversary_steps, Integral) or self.adversary_steps < 1:
            raise ValueError(f"adversary_steps must be a whole number from 1 up, but is {self.adversary_steps!r}.")
        if not isinstance(self.seed, Integral):
            raise TypeError(f"seed must be a whole number, but is {self.seed!r}.")
        for name, signature in (("adversary", "in_features, out_features"), ("optimizer", "parameters")):
            factory = getattr(self, name)
            if factory is not None and (isinstance(factory, nn.Module) or not callable(factory)):
                raise TypeError(
                    f"{name} must be a function ({signature}) that builds one, but is a {type(factory).__name__}."
                )

    def goal(self) -> Goal:
        return Goal(self.max_gap, self.min_ratio)

    def signature(self) -> dict[str, Any]:
        """What a saved state must share with the regularizer that loads it."""
        return {
            "target": self.target,
            "positive_rate": self.positive_rate,
            "favourable": self.favourable,
            "from_logits": bool(self.from_logits),
            "propensity": self.propensity if isinstance(self.propensity, str) else "your own",
            **{name: "unset" if getattr(self, name) is None else "set" for name in ("adversary", "optimizer")},
        }

    def settings(self) -> dict[str, Any]:
        """What a saved state brings with it."""
        return {name: getattr(self, name) for name in (*ASSIGNABLE, "seed")}


def share(name: str, value: Any, kind: str) -> float:
    if isinstance(value, bool) or not hasattr(value, "__float__"):
        raise TypeError(f"{name} must be a number, but is {value!r}.")
    if not 0 < float(value) < 1:
        raise ValueError(f"{name} is {kind} and must lie between 0 and 1, but is {value}.")
    return float(value)


def non_negative(name: str, value: Any) -> float:
    if not hasattr(value, "__float__"):
        raise TypeError(f"{name} must be a number, but is {value!r}.")
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be finite and not negative, but is {value}.")
    return float(value)
