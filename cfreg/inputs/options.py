"""The regularizer's options, checked once."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from torch import nn

from .._runtime.network import OptimizerFactory

AdversaryFactory = Callable[[int, int], nn.Module]
ASSIGNABLE = ("weight", "max_gap", "threshold")


@dataclass(frozen=True)
class Options:
    target: str = "representation"
    weight: float = 1.0
    max_gap: float | None = None
    threshold: float = 0.5
    from_logits: bool = True
    propensity: Any = "auto"
    adversary: AdversaryFactory | None = None
    optimizer: OptimizerFactory | None = None
    adversary_steps: int = 5
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ASSIGNABLE:
            if (value := getattr(self, name)) is not None or getattr(Options, name) is not None:
                object.__setattr__(self, name, non_negative(name, value))
        if not 0 < self.threshold < 1:
            raise ValueError(f"threshold is a probability and must lie between 0 and 1, but is {self.threshold}.")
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

    def signature(self) -> dict[str, Any]:
        """What a saved state must share with the regularizer that loads it."""
        return {
            "target": self.target,
            "from_logits": bool(self.from_logits),
            "propensity": self.propensity if isinstance(self.propensity, str) else "your own",
            **{name: "unset" if getattr(self, name) is None else "set" for name in ("adversary", "optimizer")},
        }

    def settings(self) -> dict[str, Any]:
        """What a saved state brings with it."""
        return {name: getattr(self, name) for name in (*ASSIGNABLE, "seed")}


def non_negative(name: str, value: Any) -> float:
    if not hasattr(value, "__float__"):
        raise TypeError(f"{name} must be a number, but is {value!r}.")
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be finite and not negative, but is {value}.")
    return float(value)
