"""A Hugging Face Trainer that adds the penalty. `import cfreg` does not load this module, or transformers."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save
from torch.utils.data import IterableDataset
from transformers import Trainer, TrainerCallback

from .alerts import warn
from .constraint.diagnostics import unmet
from .data import Each, Quantity
from .data.each import attributes
from .regularizer import ConditionalFairnessRegularizer
from .repairing.result import Repair
from .storage import files

__all__ = ["FairTrainer"]

STATE_FILE = "fairness_regularizer.safetensors"
_KEY = "cfreg_columns"
# The Trainer has no public way to keep a column, to veto a best checkpoint, or to save a file before one is rotated.
_PRIVATE = (
    "_set_signature_columns_if_needed",
    "_determine_best_metric",
    "_load_best_model",
    "_save_optimizer_and_scheduler",
    "_load_optimizer_and_scheduler",
)


class _Collator:
    """Carries the named columns past a collator that would choke on text or try to pad it."""

    def __init__(self, collate: Callable[..., Any], names: list[str], model_inputs: list[str]) -> None:
        self.collate, self.names, self.model_inputs = collate, names, model_inputs
        self.hidden = set(names) - set(model_inputs)
        self.tokenizer = getattr(collate, "tokenizer", None)  # the Trainer saves it with the model
        self.dispatched = False

    def __call__(self, rows: list[Mapping[str, Any]]) -> dict[str, Any]:
        ours = {name: self._stacked([row[name] for row in rows]) for name in self.names if name in rows[0]}
        batch = self.collate([{name: value for name, value in row.items() if name not in self.hidden} for row in rows])
        return {**batch, _KEY: ours}

    def _stacked(self, values: list[Any]) -> Any:
        """An array is neither moved nor cast. But where one process reads for all, Accelerate splits only tensors."""
        values = [value.tolist() if hasattr(value, "tolist") else value for value in values]
        if not all(isinstance(value, int | float) for value in values):
            return values
        return torch.from_numpy(np.array(values)) if self.dispatched else np.array(values)


class _Stepping(TrainerCallback):
    """Steps the adversary once for each step of the optimizer, on all its micro-batches."""

    def __init__(self, regularizer: ConditionalFairnessRegularizer) -> None:
        self.regularizer, self.penalised = regularizer, False

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        if not self.penalised:
            raise RuntimeError(
                "This step added no penalty, because it did not go through the FairTrainer's compute_loss. Override "
                "compute_loss in a subclass, and call self.compute_loss from a training_step of your own."
            )
        self.penalised = False
        self.regularizer.adversary_step()


class FairTrainer(Trainer):
    """A Hugging Face `Trainer` that adds the penalty to the loss. It needs the `huggingface` extra.

    A subclass may override `compute_loss`, and the penalty is added to what that returns. Evaluation reports the
    model's own loss, and `eval_fairness_gap` if the set has the columns. All other arguments go to the `Trainer`.

    Args:
        regularizer: One that hooks this model. Each checkpoint holds its state in a file of its own.
        f: The name of the data set's column of fair variables, a list of names, or None for demographic parity.
        s: The name of the column of groups, a list for their intersections, `Each(["race", "sex"])`
            or `Quantity("age")`.
        sample_weight: The name of a column of weights for the penalty.
        steer_by: True closes the gap of `eval_dataset`, at each evaluation. If that is a dict, give the key.
        best_within_budget: Under a budget, only a checkpoint that meets it can be the best one. False lets any.

    Raises:
        ValueError: The regularizer does not hook the model, `model_init` is given, or one process sees several GPUs.

    Examples:
        >>> from transformers import BertConfig, BertForSequenceClassification, TrainingArguments
        >>> model = BertForSequenceClassification(BertConfig(vocab_size=9, hidden_size=12, num_hidden_layers=1))
        >>> rows = [{"input_ids": [row % 9], "label": row % 2, "sex": row % 3 % 2} for row in range(64)]
        >>> reg = cfreg.ConditionalFairnessRegularizer(model, target="decision")
        >>> trainer = cfreg.huggingface.FairTrainer(
        ...     model, TrainingArguments("runs", use_cpu=True), train_dataset=rows, regularizer=reg, f=None, s="sex"
        ... )
    """

    def __init__(
        self,
        *args: Any,
        regularizer: ConditionalFairnessRegularizer,
        f: str | Sequence[str] | None,
        s: str | Sequence[str] | Each | Quantity,
        sample_weight: str | None = None,
        steer_by: bool | str = False,
        best_within_budget: bool | None = None,
        **kwargs: Any,
    ) -> None:
        if gone := [name for name in _PRIVATE if not hasattr(Trainer, name)]:
            raise RuntimeError(
                f"This release of transformers lacks Trainer.{gone[0]}. Upgrade cfreg, or use an earlier one."
            )
        super().__init__(*args, **kwargs)
        self.regularizer = regularizer
        self._check_model()
        self._stepping = _Stepping(regularizer)
        self.add_callback(self._stepping)
        self._own_loss, vars(self)["compute_loss"] = self.compute_loss, self._loss_with_penalty
        self._steering = self._steering_prefix(steer_by)
        possible = bool(self.args.metric_for_best_model and regularizer._loop.options.budget)
        self._best_within_budget = possible if best_within_budget is None else best_within_budget
        self._standing: dict[str, int] = {}  # of each evaluation set: over the budget, within, or within with room
        self._best_standing = 1
        self._best_state: dict[str, torch.Tensor] | None = None
        self._held_out: str | None = None  # during an evaluation, whether its rows "steer" or "report"
        if best_within_budget and not possible:
            raise ValueError(
                "best_within_budget needs a regularizer with max_gap or min_ratio, and TrainingArguments with "
                "load_best_model_at_end or metric_for_best_model."
            )
        self._each = attributes(s) if isinstance(s, Each | Quantity) else {}
        columns = [getattr(own, "column", own) for own in self._each.values()]
        if not all(isinstance(name, str) for name in columns):
            raise TypeError('s must name columns of the data set, as in Each(["race", "sex"]), but holds their values.')
        self._roles = {"f": _names(f), "s": columns or _names(s), "sample_weight": _names(sample_weight)}
        names = [name for role in self._roles.values() for name in role]
        self._set_signature_columns_if_needed()
        model_inputs: list[str] = list(self._signature_columns or [])
        self._signature_columns: Any = model_inputs + names
        self.data_collator = _Collator(self.data_collator, names, model_inputs)

        # Under accumulation the Trainer divides some models' losses and trusts others to. Both terms must be treated
        # alike, so make the loss a micro-batch mean as the penalty is, unless the user has taken charge of its scale.
        scaled = getattr(self, "loss_is_scaled_for_ga", None)
        self._loss_is_scaled = self.compute_loss_func is not None if scaled is None else scaled
        if not self._loss_is_scaled:
            self.model_accepts_loss_kwargs = False

    def _check_model(self) -> None:
        if self.model_init is not None:
            raise ValueError(
                "model_init builds a new model for each run, which the regularizer does not hook. Pass model=, and "
                "make a new regularizer and FairTrainer for each run."
            )
        if self.args.n_gpu > 1:
            raise ValueError(
                f"The Trainer sees {self.args.n_gpu} GPUs in one process and would wrap the model in nn.DataParallel, "
                "under which a hook cannot work. Launch with torchrun or accelerate, or set CUDA_VISIBLE_DEVICES=0."
            )
        capture = self.regularizer._loop.capture
        if capture is None or not any(module is capture.layer for module in self.model.modules()):
            raise ValueError(
                "The regularizer does not hook this model. Create it from the model that the Trainer gets."
            )

    def _steering_prefix(self, steer_by: bool | str) -> str | None:
        """That of the metrics of the set that steers."""
        if steer_by is False:
            return None
        if self.eval_dataset is None or self.args.eval_strategy == "no":
            raise ValueError("steer_by needs an eval_dataset, and an eval_strategy that evaluates during training.")
        choices = list(self.eval_dataset) if isinstance(self.eval_dataset, dict) else [True]
        if steer_by not in choices:
            raise ValueError(f"steer_by is {steer_by!r}, but for this eval_dataset it must be one of {choices}.")
        return "eval" if steer_by is True else f"eval_{steer_by}"

    def _read(self, columns: Mapping[str, Any], which: str) -> list[Any]:
        """f, s and sample_weight."""
        if missing := [name for role in self._roles.values() for name in role if name not in columns]:
            raise ValueError(f"The {which} set has no column {missing[0]!r}, which f, s or sample_weight names.")
        f, s, weight = ({name: columns[name] for name in role} or None for role in self._roles.values())
        each = {
            attribute: own.of({own.column: columns[str(own.column)]}) if isinstance(own, Quantity) else columns[own]
            for attribute, own in self._each.items()
        }
        return [f, each[""] if "" in each else Each(each) if each else s, weight]

    def _reading(self, dataset: Any) -> None:
        chosen, self.data_collator = self.accelerator.dispatch_batches, copy.copy(self.data_collator)
        if isinstance(self.data_collator, _Collator):
            self.data_collator.dispatched = isinstance(dataset, IterableDataset) if chosen is None else chosen

    def get_train_dataloader(self) -> Any:
        self._reading(self.train_dataset)
        return super().get_train_dataloader()

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        own: Any = self.eval_dataset
        self._reading(own[eval_dataset] if isinstance(eval_dataset, str) else eval_dataset or own)
        return super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        self._reading(test_dataset)
        return super().get_test_dataloader(test_dataset)

    def _loss_with_penalty(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        """It stands in for `compute_loss` on the instance, so that it wraps a subclass's too."""
        found = self._own_loss(model, _without_ours(inputs), *args, **kwargs)
        if not torch.is_grad_enabled():
            return found
        f, s, weight = self._read(inputs.get(_KEY, {}), "training")
        penalty, self._stepping.penalised = self.regularizer.penalty(None, f, s, sample_weight=weight), True
        penalty = penalty / (self.current_gradient_accumulation_steps if self._loss_is_scaled else 1)
        return (found[0] + penalty, *found[1:]) if isinstance(found, tuple) else found + penalty

    def finish(self, dataset: Any, **options: Any) -> Repair:
        """`regularizer.finish` on a data set that training has not seen. Call it after `train`, and then save.

        The options are that method's. `y` and `cluster` name columns of the data set, and `y` defaults to its classes.
        """
        named = {"y": options.pop("y", None), "cluster": options.pop("cluster", None)}
        usual = self.data_collator, self._signature_columns
        collator: Any = usual[0]
        more = [name for name in named.values() if name is not None]
        self._signature_columns = usual[1] + more
        self.data_collator = _Collator(collator.collate, collator.names + more, collator.model_inputs)
        try:
            loader = self.get_test_dataloader(dataset)
        finally:
            self.data_collator, self._signature_columns = usual
        return self.regularizer.finish((self._to_finish(inputs, named) for inputs in loader), **options)

    def _to_finish(self, inputs: Mapping[str, Any], named: Mapping[str, str | None]) -> dict[str, Any]:
        columns, x = inputs.get(_KEY, {}), _without_ours(inputs)
        f, s, weight = self._read(columns, "held-out")
        if missing := [name for name in named.values() if name is not None and name not in columns]:
            raise ValueError(f"The held-out set has no column {missing[0]!r}.")
        labels = [x[name] for name in self.label_names if name in x]
        labels = [own for own in labels if own.dim() == 1 and not own.is_floating_point()]
        batch = {
            "x": x,
            "f": f,
            "s": s,
            "sample_weight": self._unpadded(columns, weight),
            "y": next(iter(labels), None),
        }
        return batch | {role: columns[name] for role, name in named.items() if name is not None}

    def _unpadded(self, columns: Mapping[str, Any], weight: Any) -> torch.Tensor:
        """The rows' weights. Those are 0 for the repeats that pad the last batches of several processes."""
        rows, state = len(columns[self._roles["s"][0]]), self.accelerator.gradient_state
        weight = torch.ones(rows) if weight is None else torch.as_tensor(next(iter(weight.values()))).cpu()
        if state.end_of_dataloader and state.remainder > 0:
            return weight * (torch.arange(rows) + rows * self.args.process_index < state.remainder)
        return weight

    def prediction_step(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        found = super().prediction_step(model, _without_ours(inputs), *args, **kwargs)
        if self._held_out is not None:
            self._validate(inputs.get(_KEY, {}), steer=self._held_out == "steer")
        return found

    def _validate(self, columns: Mapping[str, Any], steer: bool) -> None:
        """A set that only reports may lack the columns, or their values. It is then evaluated without a gap."""
        try:
            f, s, weight = self._read(columns, "evaluation")
            self.regularizer.validate(f=f, s=s, sample_weight=self._unpadded(columns, weight), steer=steer)
        except (ValueError, RuntimeError) as error:
            if steer:
                raise
            self._held_out = None
            if all(name in columns for role in self._roles.values() for name in role):
                warn(f"This evaluation reports no gap. {error}")

    def evaluation_loop(self, *args: Any, metric_key_prefix: str = "eval", **kwargs: Any) -> Any:
        loop = self.regularizer._loop
        loop.close_pass()  # each set is a pass of its own
        steer = self.is_in_train and metric_key_prefix == self._steering
        self._held_out = None if loop.capture is None else "steer" if steer else "report"
        output = super().evaluation_loop(*args, **kwargs, metric_key_prefix=metric_key_prefix)  # type: ignore[misc]
        if self._held_out is not None and output.metrics is not None:
            found = {
                name: value
                for name, value in loop.stats().items()
                if name.startswith("validation_") and not math.isnan(value)
            }
            output.metrics.update(
                {name.replace("validation", f"{metric_key_prefix}_fairness", 1): value for name, value in found.items()}
            )
            if "validation_gap" in found and loop.options.budget:
                missed = unmet(found["validation_gap"], found.get("validation_ratio", 1.0), loop.options.budget, 1.0)
                self._standing[f"{metric_key_prefix}_"] = (not missed) + self.regularizer.within_budget
        self._held_out = None
        return output

    def _determine_best_metric(self, metrics: dict[str, float], trial: Any) -> bool:
        if self._best_within_budget:
            if (standing := self._standing[self._deciding(metrics)]) < self._best_standing:
                return False
            if standing > self._best_standing:
                self._best_standing, self.state.best_metric = standing, None
        if best := super()._determine_best_metric(metrics, trial):
            self._best_state = self.regularizer.state_dict()  # under save_only_model, no checkpoint holds it
            self.control.should_save |= self._best_within_budget and self.args.save_strategy != "no"
        return best

    def _deciding(self, metrics: dict[str, float]) -> str:
        """The prefix of the set that the best checkpoint is chosen by."""
        chosen = "eval_" + str(self.args.metric_for_best_model).removeprefix("eval_")
        sets = [name.removesuffix("fairness_gap") for name in metrics if name.endswith("_fairness_gap")]
        prefix = max((name for name in sets if chosen.startswith(name)), key=len, default=None)
        if prefix is None:
            raise ValueError(
                f"The best checkpoint must meet the budget, so the set that gives {chosen} needs the columns of f and "
                "s. Add them, or pass best_within_budget=False."
            )
        return prefix

    def train(self, *args: Any, **kwargs: Any) -> Any:
        output = super().train(*args, **kwargs)
        if self._best_within_budget and self.state.best_metric is None:
            warn(
                "No evaluation met the budget, so there is no best checkpoint: this is the last model, and it is over."
            )
        return output

    def _load_best_model(self) -> None:
        """The regularizer goes back with it, since with `positive_rate` it holds that model's threshold."""
        super()._load_best_model()
        if (path := Path(str(self.state.best_model_checkpoint), STATE_FILE)).exists():
            self.regularizer.load_state_dict(load_file(path))
        elif self._best_state is not None:
            self.regularizer.load_state_dict(self._best_state)

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        if "loss" in logs:
            stats = self.regularizer.stats()
            logs.update({f"fairness/{name}": value for name, value in stats.items() if not math.isnan(value)})
        super().log(logs, *args, **kwargs)

    def _save_optimizer_and_scheduler(self, output_dir: str) -> None:
        super()._save_optimizer_and_scheduler(output_dir)
        if self.args.should_save:
            files.write(Path(output_dir, STATE_FILE), save(self.regularizer.state_dict()))

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        super()._load_optimizer_and_scheduler(checkpoint)
        if checkpoint is not None:
            if not (path := Path(checkpoint, STATE_FILE)).exists():
                raise FileNotFoundError(
                    f"{checkpoint} has no {STATE_FILE}, so training cannot resume exactly. It comes from a plain "
                    "Trainer or from save_only_model. To start from its weights, load them with from_pretrained."
                )
            self.regularizer.load_state_dict(load_file(path))


def _names(columns: Any) -> list[str]:
    return [columns] if isinstance(columns, str) else list(columns or [])


def _without_ours(inputs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in inputs.items() if name != _KEY}
