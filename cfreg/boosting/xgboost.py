"""XGBoost's boosters. They are joined in the JSON of their model files, so the user's link and start stay."""

import json
from typing import Any

import numpy as np
import xgboost
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ..repairing.links import Link
from . import trees as c
from .trees import Derivatives, Stage, Trees, as_margins, by_output, by_row

LINKS: dict[str, Link] = {
    **dict.fromkeys(("binary:logistic", "reg:logistic", "binary:logitraw"), "logistic"),
    **dict.fromkeys(("multi:softprob", "multi:softmax"), "softmax"),
    **dict.fromkeys(
        ("reg:squarederror", "reg:squaredlogerror", "reg:absoluteerror", "reg:pseudohubererror"), "identity"
    ),
    **dict.fromkeys(("reg:quantileerror", "rank:pairwise", "rank:ndcg", "rank:map"), "identity"),
    **dict.fromkeys(("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft"), "log"),
}
_TREES = '"trees":['
FEWEST_SPLITS = 20  # The splits that must all agree for a constraint to be read from the trees. Chance would break one.


class XGBoost(Trees):
    configured = False  # it is known to hold the parameters that it was trained with

    @classmethod
    def fitted(cls, estimator: Any, x: Any, y: Any, params: dict[str, Any]) -> tuple[Trees, np.ndarray | None]:
        _refuse_garbled(x)
        # No public way leads to the fit's own matrix. Should this name go, the next line raises.
        last, theirs = _FinalMargins(estimator._create_dmatrix), estimator.callbacks
        estimator._create_dmatrix, estimator.callbacks = last.matrix, [last, *(theirs or ())]
        estimator.fit(x, y, **params)
        del estimator._create_dmatrix
        estimator.callbacks, trees = theirs, cls.of_model(estimator, {})
        trees.configured = True
        return trees, as_margins(last.margins) if last.rounds == trees.rounds else None

    @classmethod
    def of_model(cls, model: Any, settings: dict[str, Any]) -> "XGBoost":
        if isinstance(model, xgboost.Booster):
            return cls(model, settings)
        booster = model.get_booster()
        if (best := booster.attr("best_iteration")) is not None:  # an estimator predicts with those, a booster with all
            booster = booster[: int(best) + 1]
        return cls(booster, {"missing": float(model.missing)})

    def __init__(self, booster: Any, settings: dict[str, Any]) -> None:
        super().__init__(booster, settings)
        self.config = json.loads(booster.save_config())["learner"]
        if self.config["gradient_booster"]["name"] == "gblinear":
            raise TypeError(f"This booster is linear, and has no trees to add to. {c.ELSEWHERE}")
        objective, shape = self.config["objective"]["name"], self.config["learner_model_param"]
        if (strategy := self.config["learner_train_param"]["multi_strategy"]) != "one_output_per_tree":
            raise ValueError(f"Fair trees cannot be added to those of multi_strategy={strategy!r}. {c.ELSEWHERE}")
        if objective not in LINKS or int(shape["num_target"]) > 1:
            raise c.unknown_link(objective)
        self.width, self.rounds = max(int(shape["num_class"]), 1), booster.num_boosted_rounds()
        self.link = "logistic" if self.width == 2 else LINKS[objective]
        self.parallel = int(_inner(self.config["gradient_booster"])["gbtree_model_param"]["num_parallel_tree"])
        self.threads = int(self.config["generic_param"]["nthread"])

    def matrix(self, x: Any, margin: np.ndarray | None = None, **more: Any) -> Any:
        """With each category under the booster's own code, in the releases that keep them."""
        types: Any = self.booster.feature_types
        if "c" in (types or ()) and hasattr(self.booster, "get_categories") and hasattr(x, "columns"):
            types = types if (known := self.booster.get_categories()).empty() else known
        names = None if hasattr(x, "columns") else self.booster.feature_names
        margin = None if margin is None else by_row(np.broadcast_to(margin, (len(margin), np.shape(x)[0])))
        more |= {"feature_types": types, "feature_names": names, "enable_categorical": True, "nthread": self.threads}
        return xgboost.DMatrix(x, base_margin=margin, **self.settings, **more)

    def margins(self, x: Any, offset: np.ndarray | None = None) -> np.ndarray:
        _refuse_garbled(x)
        return as_margins(by_output(self.booster.predict(self.matrix(x, offset), output_margin=True)))

    def added(self, x: Any, first: int) -> np.ndarray:
        if first == self.rounds:
            return np.zeros((self.outputs, 1))
        rounds, data = (first, self.rounds), self.matrix(x, np.zeros((self.width, 1)))
        return as_margins(by_output(self.booster.predict(data, output_margin=True, iteration_range=rounds)))

    def stage(self, x: Any, seed: int) -> Stage:
        own = _inner(self.config["gradient_booster"])["tree_train_param"]
        params = {name: own[name] for name in ("monotone_constraints", "interaction_constraints", "max_depth")}
        if not self.configured and list(params.values()) == ["()", "", "6"]:  # the defaults, as after loading
            params |= _evident(_model(json.loads(self.booster.save_raw("json")))["trees"], self.booster.num_features())
        params |= {
            "objective": "multi:softprob" if self.outputs > 1 else "reg:squarederror",
            "num_class": self.outputs if self.outputs > 1 else 0,
            "grow_policy": "lossguide",
            "max_leaves": c.leaves(np.shape(x)[0], int(own["max_leaves"])),
            "eta": c.RATE,
            "max_bin": c.BINS,
            "min_child_weight": max(c.LEAF_ROWS, c.LEAF_SHARE * np.shape(x)[0]) / 2,
            "nthread": self.threads,
            "seed": seed % 2**31,
        }
        data = self.matrix(x, np.zeros((self.outputs, 1)), label=np.zeros(np.shape(x)[0]))
        return _XGBoostStage(xgboost.Booster(params, [data]), data, self)

    def extended(self, stage: Any, strength: float, bias: float) -> Any:
        # The user's own trees are passed on as text, since parsing them would take longer than growing the new ones.
        head, start, rest = self.booster.save_raw("json").decode().partition(_TREES)
        end = rest.index("}}]") + 2 if self.rounds else 0
        whole, trees = json.loads(head + start + rest[end:]), [rest[:end]] * bool(end)
        model, new = _model(whole), _model(json.loads(stage.save_raw("json")))
        for at, (tree, factor, lift) in enumerate(self.copies(strength, bias, new["trees"])):
            values, leaves = np.array(tree["split_conditions"], np.float64), np.array(tree["left_children"]) < 0
            scaled = {
                "split_conditions": np.where(leaves, values * factor + lift, values).tolist(),
                "base_weights": [value * factor + lift for value in tree["base_weights"]],
            }
            trees.append(json.dumps(tree | scaled | {"id": len(model["tree_info"])}))
            model["tree_info"].append(at // self.parallel % self.width)
            whole["learner"]["gradient_booster"].get("weight_drop", []).append(1.0)
            if (at + 1) % (self.width * self.parallel) == 0:
                model["iteration_indptr"].append(len(model["tree_info"]))
        model["gbtree_model_param"]["num_trees"] = str(len(model["tree_info"]))
        for name in ("best_iteration", "best_score"):
            whole["learner"]["attributes"].pop(name, None)
        text = json.dumps(whole, separators=(",", ":"), ensure_ascii=False).replace(_TREES, _TREES + ",".join(trees), 1)
        return xgboost.Booster({"nthread": self.threads}, model_file=bytearray(text.encode()))

    def until(self, rounds: int) -> Trees:
        return XGBoost(self.booster[:rounds], self.settings)

    @staticmethod
    def content(booster: Any) -> bytes:
        return bytes(booster.save_raw("ubj"))

    @staticmethod
    def from_content(content: bytes) -> Any:
        return xgboost.Booster(model_file=bytearray(content))


class _XGBoostStage(Stage):
    def __init__(self, booster: Any, data: Any, trees: XGBoost) -> None:
        self.booster, self.data, self.trees, self.rounds = booster, data, trees, 0

    def grow(self, derivatives: Derivatives) -> None:
        self.booster.update(self.data, self.rounds, lambda sums, _: tuple(map(by_row, derivatives(by_output(sums)))))
        self.rounds += 1

    def sums(self, x: Any = None) -> np.ndarray:
        data = self.data if x is None else self.trees.matrix(x, np.zeros((self.trees.outputs, 1)))
        return by_output(self.booster.predict(data, output_margin=True))


class _FinalMargins(xgboost.callback.TrainingCallback):
    """Keeps the margins of a fit's own rows, while the booster still has them cached."""

    def __init__(self, build: Any) -> None:
        super().__init__()
        self.build, self.rounds, self.margins = build, -1, np.zeros(0)
        self.data: Any = None

    def matrix(self, *arguments: Any, **named: Any) -> Any:
        """The first that is built is the training set."""
        built = self.build(*arguments, **named)
        self.data = built if self.data is None else self.data
        return built

    def after_training(self, model: Any) -> Any:
        if self.data is not None:
            self.rounds = model.num_boosted_rounds()
            self.margins = by_output(model.predict(self.data, output_margin=True))
        return model


def _refuse_garbled(x: Any) -> None:
    """XGBoost cuts pandas' category labels apart by characters in a string of bytes, and then matches the pieces."""
    for name, dtype in x.dtypes.items() if hasattr(x, "iloc") and hasattr(xgboost.Booster, "get_categories") else ():
        for label in (label for label in getattr(dtype, "categories", ()) if not str(label).isascii()):
            raise ValueError(
                f"The column {name!r} has the category {label!r}. XGBoost garbles labels beyond ASCII, and mixes them "
                "up in any table whose categories differ. Rename them, as with .cat.rename_categories(ascii)."
            )


def _inner(booster: dict[str, Any]) -> dict[str, Any]:
    """DART wraps the plain one."""
    return booster.get("gbtree", booster)


def _model(whole: dict[str, Any]) -> dict[str, Any]:
    return _inner(whole["learner"]["gradient_booster"])["model"]


def _evident(trees: list[dict[str, Any]], features: int) -> dict[str, Any]:
    """A model file does not say which constraints it was trained under, so they are read from its trees."""
    agree, linked = np.zeros((3, features)), []  # splits; those that only rise; those that only fall
    for tree in trees:
        left, right, feature = tree["left_children"], tree["right_children"], tree["split_indices"]
        least, most = list(tree["split_conditions"]), list(tree["split_conditions"])
        for node in reversed(range(len(left))):  # children come after their parent
            if (low := left[node]) >= 0:
                high, numeric = right[node], not tree["split_type"][node]
                agree[:, feature[node]] += 1, numeric and most[low] <= least[high], numeric and least[low] >= most[high]
                least[node], most[node] = min(least[low], least[high]), max(most[low], most[high])
                linked += [(feature[node], feature[child]) for child in (low, high) if left[child] >= 0]
    splits, rising, falling = agree
    signs = (splits >= FEWEST_SPLITS) * ((rising == splits) * 1 - (falling == splits))
    found: dict[str, Any] = {"monotone_constraints": f"({','.join(map(str, signs))})"} if signs.any() else {}
    pairs = np.array(linked, np.intp).reshape(-1, 2).T
    sets = connected_components(coo_array((np.ones(len(linked)), pairs), (features, features)), directed=False)[1]
    if (np.bincount(sets, splits) >= FEWEST_SPLITS).sum() > 1:
        found["interaction_constraints"] = json.dumps([np.flatnonzero(sets == at).tolist() for at in np.unique(sets)])
    return found
