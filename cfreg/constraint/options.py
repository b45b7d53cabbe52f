"""The options of a penalty, checked once."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from .summary import Budget

_RATES = ("max_gap", "threshold", "from_logits", "min_ratio", "favourable")
USES = {  # the options that only some targets take
    "representation": ("adversary", "optimizer", "adversary_steps"),
    "decision": (*_RATES, "positive_rate"),
    "mean": ("max_gap",),
    "score": ("max_gap", "from_logits"),
    "labels": _RATES,
}
PROPENSITIES = ("auto", "counts", "logistic", "mlp")
ASSIGNABLE = ("weight", "max_gap", "threshold", "min_ratio")
FIXED_VOLUME = "threshold and positive_rate contradict each other: a fixed volume sets its own threshold. Give one."


@dataclass(frozen=True)
class Options:
    target: str | None = None  # None until `resolved`
    weight: float | None = 1.0  # None for the loss's scale
    max_gap: float | None = None
    threshold: Any = 0.5  # a float, or a tuple of them
    from_logits: bool = True
    propensity: Any = "auto"
    adversary: Callable[..., Any] | None = None
    optimizer: Callable[..., Any] | None = None
    adversary_steps: int | None = None
    seed: int = 0
    positive_rate: float | None = None
    min_ratio: float | None = None
    favourable: int | None = None
    paired: bool = False  # z holds two class logits, and the score is their difference
    baseline: tuple[str, int] | None = None  # a baseline's name and bins, in place of the paper's game

    @classmethod
    def given(cls, threshold: Any = None, **others: Any) -> "Options":
        """From the user's arguments, where a threshold of None is one that was not set."""
        if threshold is not None and others.get("positive_rate") is not None:
            raise ValueError(FIXED_VOLUME)
        if threshold is not None:
            others |= {"threshold": threshold, "target": others.get("target") or "decision"}
        return cls(**others)

    def resolved(self, width: int = 0) -> "Options":
        """With the default target, as far as the options and z's width settle it."""
        if self.target is not None:
            return self
        if any(getattr(self, name) is not None for name in USES["representation"]):
            return replace(self, target="representation")
        if self.positive_rate is not None or self.min_ratio is not None or (width > 1 and self.max_gap is not None):
            return replace(self, target="decision")
        return replace(self, target="score") if width == 1 else self

    def __post_init__(self) -> None:
        several = isinstance(self.threshold, list | tuple) or np.ndim(self.threshold) == 1
        thresholds = tuple(
            share("threshold", t, "a probability") for t in (self.threshold if several else [self.threshold])
        )
        checked = {"threshold": thresholds if several else thresholds[0]}
        for name in ("weight", "max_gap"):
            if getattr(self, name) is not None:
                checked[name] = non_negative(name, getattr(self, name))
        for name, kind in (("positive_rate", "a share of the rows"), ("min_ratio", "the lowest rate over the highest")):
            if getattr(self, name) is not None:
                checked[name] = share(name, getattr(self, name), kind)
        if (good := self.favourable) is not None and (not isinstance(good, Integral | np.bool_) or good < 0):
            raise ValueError(f"favourable must be the number of a class, such as 0 or 1, but is {self.favourable!r}.")
        vars(self).update(checked, favourable=None if good is None else int(good))
        if self.positive_rate is not None and self.threshold != Options.threshold:
            raise ValueError(FIXED_VOLUME)
        if (steps := self.adversary_steps) is not None and (not isinstance(steps, Integral) or steps < 1):
            raise ValueError(f"adversary_steps must be a whole number from 1 up, but is {self.adversary_steps!r}.")
        if not isinstance(self.seed, Integral):
            raise TypeError(f"seed must be a whole number, but is {self.seed!r}.")
        for name, signature in (("adversary", "in_features, out_features"), ("optimizer", "parameters")):
            factory = getattr(self, name)
            if factory is not None and (
                (hasattr(factory, "state_dict") and not isinstance(factory, type)) or not callable(factory)
            ):
                raise TypeError(
                    f"{name} must be a function ({signature}) that builds one, but is a {type(factory).__name__}."
                )
        self._check_target()

    def _check_target(self) -> None:
        """It must be able to use every option that is set."""
        if self.target is not None and self.target not in USES:
            raise ValueError(f"target must be one of {list(USES)}, but is {self.target!r}.")
        unused = {name for uses in USES.values() for name in uses} - set(USES[self.target]) if self.target else ()
        for name in sorted(unused):
            if getattr(self, name) != getattr(Options, name) and (name, self.favourable) != ("favourable", 1):
                users = " or ".join(f'"{target}"' for target, uses in USES.items() if name in uses)
                raise ValueError(f'{name} has no meaning for target="{self.target}". It applies to target={users}.')
        if self.target != "mean" and self.max_gap is not None and self.max_gap >= 1:
            raise ValueError(f"max_gap is a difference of rates, below 1 (0.05 for 5 points), but is {self.max_gap}.")
        if self.target == "decision" and isinstance(self.threshold, tuple):
            raise ValueError(f'threshold is {self.threshold}, but only target="labels" takes several.')
        if self.target == "labels" and (self.favourable or 0) > 1:
            raise ValueError(f"favourable is {self.favourable}, but each label is 0 or 1.")
        if isinstance(choice := self.propensity, str):
            if choice not in PROPENSITIES:
                raise ValueError(f"propensity must be one of {list(PROPENSITIES)} or an estimator, but is {choice!r}.")
        elif isinstance(choice, type) or not (hasattr(choice, "fit") and hasattr(choice, "predict_proba")):
            raise TypeError(f"propensity must be a name, or an instance with fit and predict_proba, but is {choice!r}.")

    @cached_property
    def budget(self) -> Budget:
        return Budget(self.max_gap, self.min_ratio, self.favourable)

    def signature(self) -> dict[str, Any]:
        """What a saved state must share with the regularizer that loads it."""
        return {
            "target": self.target,
            "method": self.baseline and "{} with {} bins".format(*self.baseline),
            "positive_rate": self.positive_rate,
            "favourable": self.favourable,
            "paired": self.paired,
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
