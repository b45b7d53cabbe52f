"""A Hugging Face Trainer that adds the penalty. `import cfreg` does not load this module, or transformers."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from transformers import Trainer

from .regularizer import ConditionalFairnessRegularizer

__all__ = ["FairTrainer"]

STATE_FILE = "fairness_regularizer.safetensors"
_KEY = "cfreg_columns"


class _Collator:
    """Carries the named columns past a collator that would choke on text or try to pad it."""

    def __init__(self, collate: Callable[..., Any], names: list[str], model_inputs: list[str]) -> None:
        self.collate, self.names, self.hidden = collate, names, set(names) - set(model_inputs)
        self.tokenizer = getattr(collate, "tokenizer", None)  # the Trainer saves it with the model

    def __call__(self, rows: list[Mapping[str, Any]]) -> dict[str, Any]:
        ours = {name: _stacked([row[name] for row in rows]) for name in self.names if name in rows[0]}
        batch = self.collate([{name: value for name, value in row.items() if name not in self.hidden} for row in rows])
        return {**batch, _KEY: ours}


def _stacked(values: list[Any]) -> Any:
    """Numbers as a tensor, which Accelerate can split among processes. Text and gaps stay a list."""
    values = [value.tolist() if hasattr(value, "tolist") else value for value in values]
    return torch.tensor(values) if all(isinstance(value, int | float) for value in values) else values


class FairTrainer(Trainer):
    """A `Trainer` with four more keyword arguments.

    Args:
        regularizer: One that hooks this model. Its state goes into each checkpoint as a file of its own, and never
            into the saved model.
        f: The data set's column of fair variables, several, or None for demographic parity.
        s: The column of the sensitive attribute, or several.
        sample_weight: A column of weights for the penalty: 0 where S is unknown.

    Evaluation reports the model's own loss, and needs none of these columns.
    """

    def __init__(
        self,
        *args: Any,
        regularizer: ConditionalFairnessRegularizer,
        f: str | Sequence[str] | None,
        s: str | Sequence[str],
        sample_weight: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.regularizer = regularizer
        self._check_model()
        self._roles = {"f": _names(f), "s": _names(s), "sample_weight": _names(sample_weight)}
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

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        columns = inputs.get(_KEY, {})
        loss, outputs = super().compute_loss(model, _without_ours(inputs), True, num_items_in_batch)
        if model.training:
            if missing := [name for role in self._roles.values() for name in role if name not in columns]:
                raise ValueError(f"The training set has no column {missing[0]!r}, which f, s or sample_weight names.")
            f, s, weight = ({name: columns[name] for name in role} or None for role in self._roles.values())
            penalty = self.regularizer.penalty(None, f, s, sample_weight=weight)
            loss = loss + penalty / (self.current_gradient_accumulation_steps if self._loss_is_scaled else 1)
        return (loss, outputs) if return_outputs else loss

    def training_step(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        loss = super().training_step(*args, **kwargs)
        if self.accelerator.sync_gradients:  # once per optimizer step, on all its micro-batches
            self.regularizer.adversary_step()
        return loss

    def prediction_step(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        return super().prediction_step(model, _without_ours(inputs), *args, **kwargs)

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        if "loss" in logs:
            stats = self.regularizer.stats()
            logs.update({f"fairness/{name}": value for name, value in stats.items() if not math.isnan(value)})
        super().log(logs, *args, **kwargs)

    def _save_optimizer_and_scheduler(self, output_dir: str) -> None:
        super()._save_optimizer_and_scheduler(output_dir)
        if self.args.should_save:
            save_file(self.regularizer.state_dict(), Path(output_dir, STATE_FILE))

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        super()._load_optimizer_and_scheduler(checkpoint)
        if checkpoint is not None:
            if not (path := Path(checkpoint, STATE_FILE)).exists():
                raise FileNotFoundError(
                    f"{checkpoint} has no {STATE_FILE}, so training cannot resume exactly. It comes from a plain "
                    "Trainer or from save_only_model. To start from its weights, load them with from_pretrained."
                )
            self.regularizer.load_state_dict(load_file(path))


def _names(columns: str | Sequence[str] | None) -> list[str]:
    return [columns] if isinstance(columns, str) else list(columns or [])


def _without_ours(inputs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in inputs.items() if name != _KEY}
