"""LightGBM's boosters. They are joined in the text of their model files, so the user's header and link stay."""

import re
from typing import Any

import lightgbm
import numpy as np

from ..repairing.links import Link
from ..repairing.scores import FrozenScores
from . import trees as c
from .trees import Derivatives, Stage, Trees, as_margins, by_output, by_row

_LINKS: dict[str, Link] = {
    **dict.fromkeys(("binary", "cross_entropy"), "logistic"),
    "multiclass": "softmax",
    **dict.fromkeys(("regression", "regression_l1", "huber", "fair", "quantile", "mape"), "identity"),
    **dict.fromkeys(("lambdarank", "rank_xendcg"), "identity"),
    **dict.fromkeys(("poisson", "gamma", "tweedie"), "log"),
}
_KEPT = ("monotone_constraints", "interaction_constraints", "feature_contri", "max_depth", "num_threads")
_END = "end of trees\n"


class LightGBM(Trees):
    @classmethod
    def fitted(cls, estimator: Any, x: Any, y: Any, params: dict[str, Any]) -> tuple[Trees, np.ndarray | None]:
        estimator.fit(x, y, **params | {"callbacks": [*(params.get("callbacks") or ()), last := _LastRound()]})
        trees = cls.of_model(estimator, {})
        if trees.link is None or trees.width == 2 or last.rounds != trees.rounds:
            return trees, None
        return trees, FrozenScores(None, last.predictions.T, False, trees.link).margins()

    @classmethod
    def of_model(cls, model: Any, settings: dict[str, Any]) -> "LightGBM":
        if str(getattr(model, "pred_early_stop", False)).lower() in ("true", "+", "1"):
            raise ValueError("pred_early_stop would leave out the fair trees, which come last. Turn it off.")
        return cls(getattr(model, "booster_", None) or model, {})

    def __init__(self, booster: Any, settings: dict[str, Any]) -> None:
        super().__init__(booster, settings)
        text = booster.model_to_string()  # up to the best round, as it predicts
        head, self.tail = text.split(_END)
        self.head, self.trees = (*re.split(r"(?m)^(?=Tree=)", head, maxsplit=1), "")[:2]
        if "\naverage_output\n" in self.head:
            raise TypeError(f"This booster is a forest that averages its trees, so no more can be added. {c.ELSEWHERE}")
        self.header = dict(line.split("=", 1) for line in self.head.splitlines() if "=" in line)
        # The file has each parameter under its main name, whichever alias the user wrote.
        self.params = dict(re.findall(r"(?m)^\[(\w+): (.*)\]$", self.tail))
        objective, *details = self.header.get("objective", "custom").split()
        if "sqrt" in details or objective not in (*_LINKS, "custom"):
            raise c.unknown_link(self.header["objective"])
        self.width = int(self.header["num_tree_per_iteration"])
        self.link = "logistic" if self.width == 2 else _LINKS.get(objective)
        self.steepness = next((float(d.partition(":")[2]) for d in details if d.startswith("sigmoid:")), 1.0)
        self.rounds = self.trees.count("\nnum_leaves=") // self.width

    def margins(self, x: Any, offset: np.ndarray | None = None) -> np.ndarray:
        raw = by_output(self.booster.predict(x, raw_score=True, **self._threads()))
        return as_margins(raw if offset is None else raw + offset) * self.steepness

    def _threads(self) -> dict[str, Any]:
        return {"num_threads": int(self.params.get("num_threads", 0))}

    def added(self, x: Any, first: int) -> np.ndarray:
        if first == self.rounds:
            return np.zeros((self.outputs, 1))
        return as_margins(by_output(self.booster.predict(x, start_iteration=first, raw_score=True))) * self.steepness

    def stage(self, x: Any, seed: int) -> Stage:
        own = self.params
        params = {name: own[name] for name in _KEPT if own.get(name)} | {
            **{name: own[name] == "1" for name in ("use_missing", "zero_as_missing") if name in own},
            "objective": "none",
            "num_class": self.outputs,
            "num_leaves": c.leaves(np.shape(x)[0], int(own.get("num_leaves", 0))),
            "learning_rate": c.RATE,
            "max_bin": c.BINS,
            "min_data_in_leaf": max(c.LEAF_ROWS, int(c.LEAF_SHARE * np.shape(x)[0])),
            "lambda_l2": 1.0,
            "feature_pre_filter": False,
            "force_row_wise": True,
            "seed": seed % 2**31,
            "verbose": -1,
        }
        categorical = [at for at, info in enumerate(self.header["feature_infos"].split()) if info[0] not in "[n"]
        data = lightgbm.Dataset(x, categorical_feature=categorical, params=params)
        data.pandas_categorical = self.booster.pandas_categorical  # so that each category has the booster's code
        return _LightGBMStage(lightgbm.Booster(params, data), self._threads())

    def extended(self, stage: Any, strength: float, bias: float) -> Any:
        new, grown = [], re.split(r"(?m)^Tree=\d+\n", stage.model_to_string().partition(_END)[0])[1:]
        for at, (tree, factor, lift) in enumerate(self.copies(strength, bias, grown), self.rounds * self.width):

            def scaled(found: re.Match[str], factor: float = factor, lift: float = lift) -> str:
                values = ((float(value) * factor + lift) / self.steepness for value in found[2].split())
                return f"{found[1]}={' '.join(map(str, values))}"

            tree = re.sub(r"(?m)^(leaf_value|internal_value)=(.*)$", scaled, tree)
            new.append(f"Tree={at}\n{tree.rstrip()}\n\n\n")
        trees = self.trees.rstrip() + "\n\n\n" + "".join(new)
        sizes = " ".join(str(len(tree)) for tree in re.split(r"(?m)^(?=Tree=)", trees)[1:])
        head, tail = re.sub(r"tree_sizes=.*", f"tree_sizes={sizes}", self.head), self.tail
        if self.header.get("objective", "custom") == "custom" and self.link in ("logistic", "softmax"):
            name, detail = ("binary", "sigmoid:1") if self.width == 1 else ("multiclass", f"num_class:{self.width}")
            head = re.sub(
                r"(objective=.*\n)?feature_names=", f"objective={name} {detail}\nfeature_names=", head, count=1
            )
            tail = re.sub(r"\[objective: .*\]", f"[objective: {name}]", tail)
        return lightgbm.Booster(model_str=f"{head}{trees}{_END}{tail}")

    def until(self, rounds: int) -> Trees:
        return LightGBM(lightgbm.Booster(model_str=self.booster.model_to_string(rounds)), self.settings)

    @staticmethod
    def content(booster: Any) -> bytes:
        return booster.model_to_string().encode()

    @staticmethod
    def from_content(content: bytes) -> Any:
        return lightgbm.Booster(model_str=content.decode())


class _LightGBMStage(Stage):
    def __init__(self, booster: Any, options: dict[str, Any]) -> None:
        self.booster, self.options = booster, options

    def grow(self, derivatives: Derivatives) -> None:
        self.booster.update(fobj=lambda sums, _: tuple(map(by_row, derivatives(by_output(sums)))))

    def sums(self, x: Any = None) -> np.ndarray:
        if x is not None:
            return by_output(self.booster.predict(x, raw_score=True, **self.options))
        return _training_outputs(self.booster)


class _LastRound:
    """A callback that keeps what a fit predicts for its own rows."""

    def __init__(self) -> None:
        self.rounds, self.predictions = -1, np.zeros(0)

    def __call__(self, state: Any) -> None:
        if state.iteration == state.end_iteration - 1:
            self.rounds, self.predictions = state.model.current_iteration(), _training_outputs(state.model)


def _training_outputs(booster: Any) -> np.ndarray:
    found = []

    def keep(outputs: np.ndarray, _: Any) -> tuple[str, float, bool]:
        found.append(by_output(outputs).copy())
        return "", 0.0, False

    booster.eval_train(keep)
    return found[0]
