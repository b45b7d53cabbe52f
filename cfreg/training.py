"""The paper's Algorithm 1, for any encoder, any head, and any object with the two hooks."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from tqdm.auto import trange

from .constraint.propensity.network import OptimizerFactory
from .data import read, read_each
from .data.containers import indexable, take

__all__ = ["Adversarial", "History", "fine_tune_head", "train"]

Criterion = Callable[[Tensor, Tensor], Tensor]


class Adversarial(Protocol):
    """The two hooks. `ConditionalFairnessRegularizer` has them, and so does each of `cfreg.baselines`."""

    def penalty(self, z: Tensor, f: Any, s: Any) -> Tensor: ...

    def adversary_step(self, z: Tensor, f: Any, s: Any) -> None: ...


@dataclass
class History:
    loss: list[float] = field(default_factory=list)  # step I: the mean prediction loss of each epoch
    penalty: list[float] = field(default_factory=list)
    validation_accuracy: list[float] = field(default_factory=list)  # step II: before it, then after each epoch


def train(
    encoder: nn.Module,
    head: nn.Module,
    regularizer: Adversarial | None,
    *,
    x: Tensor,
    y: Tensor,
    f: Any,
    s: Any,
    sample_weight: Any = None,
    validation: tuple[Tensor, Tensor] | None = None,
    epochs: int = 400,
    batch_size: int = 512,
    optimizer: OptimizerFactory = torch.optim.Adadelta,
    criterion: Criterion | None = None,
    seed: int = 0,
    progress: bool = False,
) -> History:
    """Train `head(encoder(x))` in place by the paper's Algorithm 1, and leave it in eval mode.

    Step I alternates an update of the model with one of the adversary. Step II, `fine_tune_head`, has no penalty, so it
    suits only a representation. For another target, pass the whole model as `encoder` and `nn.Identity()` as `head`.

    Args:
        encoder: The module whose output is z.
        head: The module that turns z into one logit, or one for each class.
        regularizer: Any object with `penalty(z, f, s)` and `adversary_step(z, f, s)`, or None for the plain model.
        x: (n, ...) inputs.
        y: (n,) classes, numbered from 0.
        f: The fair variables, as the regularizer takes them.
        s: The groups, likewise.
        sample_weight: (n,) weights, for the regularizer alone.
        validation: `(x, y)` of other rows. Step II runs only if they are given.
        epochs: The epochs of step I, and the most of step II.
        batch_size: The rows in a batch.
        optimizer: A function `(parameters) -> Optimizer`.
        criterion: A loss `(output, y) -> Tensor` in place of the cross-entropy.
        seed: The seed of the batches' order.
        progress: Whether to show a progress bar.

    Returns:
        Each epoch's mean `loss` and `penalty` in step I, and its `validation_accuracy` in step II.

    Raises:
        ValueError: `y` does not suit the head, or `validation` is given for another target than a representation.

    Examples:
        >>> rows = cfreg.datasets.load_adult()[1]
        >>> encoder, head = torch.nn.Linear(rows.x.shape[1], 16), torch.nn.Linear(16, 1)
        >>> reg = cfreg.ConditionalFairnessRegularizer(target="representation", weight=20)
        >>> history = cfreg.training.train(encoder, head, reg, x=rows.x, y=rows.y, f=rows.f, s=rows.s, epochs=2)
    """
    if criterion is None and getattr(regularizer, "target", None) == "mean":
        raise ValueError('target="mean" needs criterion=, such as a squared error: the default is a cross-entropy.')
    y = _labels("y", y, x, encoder, head, classes=criterion is None)
    if validation is not None:
        validation = validation[0], _labels("validation's y", validation[1], validation[0], encoder, head, classes=True)
    read_each({"f": f, "s": s}, sample_weight, len(x), "x", probable=True)
    target = getattr(regularizer, "target", "representation")
    if validation is not None and target is None:
        with torch.no_grad():
            target = "representation" if encoder(x[:1]).numel() > 1 and not getattr(regularizer, "max_gap", 0) else ""
    if validation is not None and target != "representation":
        raise ValueError('Step II has no penalty, so it suits only target="representation". Leave validation out.')
    criterion = criterion or _cross_entropy
    model = nn.ModuleList([encoder, head]).train()
    descent, generator, history = optimizer(model.parameters()), torch.Generator().manual_seed(seed), History()
    f, s, sample_weight = map(indexable, (f, s, sample_weight))

    for _ in trange(epochs, desc="Step I", disable=None if progress else True):
        sums = torch.zeros(2, device=x.device)
        for rows in _batches(len(x), batch_size, generator):
            inputs = x.index_select(0, rows.to(x.device))
            fair, group, taken = (take(data, rows.numpy()) for data in (f, s, sample_weight))
            weight = {} if taken is None else {"sample_weight": taken}
            z = encoder(inputs)
            loss = criterion(head(z.clone()), y[rows])  # the head may start with an in-place ReLU
            penalty = loss.new_zeros(()) if regularizer is None else regularizer.penalty(z, fair, group, **weight)
            descent.zero_grad()
            (loss + penalty).backward()
            descent.step()
            sums += torch.stack([loss.detach(), penalty.detach()]) * len(rows)
            if regularizer is not None:
                regularizer.adversary_step(_encode_again(encoder, inputs), fair, group, **weight)
        history.loss.append(sums[0].item() / len(x))
        history.penalty.append(sums[1].item() / len(x))

    model.eval()
    if validation is not None:
        history.validation_accuracy = fine_tune_head(
            encoder, head, x=x, y=y, validation=validation,
            epochs=epochs, batch_size=batch_size, optimizer=optimizer, criterion=criterion, seed=seed,
        )  # fmt: skip
    return history


def fine_tune_head(
    encoder: nn.Module,
    head: nn.Module,
    *,
    x: Tensor,
    y: Tensor,
    validation: tuple[Tensor, Tensor],
    epochs: int = 400,
    patience: int = 20,
    batch_size: int = 512,
    optimizer: OptimizerFactory = torch.optim.Adadelta,
    criterion: Criterion | None = None,
    seed: int = 0,
) -> list[float]:
    """Train the head on the frozen encoder, and keep the one with the best validation accuracy. This is step II.

    The other arguments and the errors are those of `cfreg.training.train`.

    Args:
        patience: The epochs without a gain after which it stops.

    Returns:
        The validation accuracy at the start and after each epoch.

    Examples:
        >>> x, y, head = torch.randn(64, 4), torch.arange(64) % 2, torch.nn.Linear(4, 1)
        >>> len(cfreg.training.fine_tune_head(torch.nn.Identity(), head, x=x, y=y, validation=(x, y), epochs=2))
        3
    """
    y = _labels("y", y, x, encoder, head, classes=criterion is None)
    held_y = _labels("validation's y", validation[1], validation[0], encoder, head, classes=True)
    criterion = criterion or _cross_entropy
    with torch.no_grad():
        z, held_z = (torch.cat([encoder(part) for part in rows.split(batch_size)]) for rows in (x, validation[0]))
    descent, generator = optimizer(head.parameters()), torch.Generator().manual_seed(seed)
    scores, best = [_accuracy(head, held_z, held_y)], copy.deepcopy(head.state_dict())
    while len(scores) <= epochs and len(scores) - 1 - scores.index(max(scores)) < patience:
        head.train()
        for rows in _batches(len(z), batch_size, generator):
            descent.zero_grad()
            criterion(head(z[rows]), y[rows]).backward()
            descent.step()
        if (score := _accuracy(head, held_z, held_y)) > max(scores):
            best = copy.deepcopy(head.state_dict())
        scores.append(score)
    head.load_state_dict(best)
    return scores


@torch.no_grad()
def _labels(name: str, y: Any, x: Tensor, encoder: nn.Module, head: nn.Module, *, classes: bool) -> Tensor:
    """`y` as a tensor; if `classes`, checked against the head's logits. Leaves both modules in eval mode."""
    columns = read({name: y}, None, len(x), "x").columns[name]
    if any(column.text for column in columns):
        raise ValueError(f"{name} must be numbers, but holds text. Number the classes from 0.")
    y = y if isinstance(y, Tensor) else torch.tensor(np.asarray(y).tolist(), device=x.device)
    logits = head.eval()(encoder.eval()(x[:1])).numel()
    if classes and (y.numel() != len(x) or not columns[0].whole() or y.min() < 0 or y.max() >= max(logits, 2)):
        raise ValueError(
            f"{name} must be one class per row, numbered 0 to {max(logits, 2) - 1}, but runs from {float(y.min()):g} "
            f"to {float(y.max()):g} in shape {tuple(y.shape)}. For other labels pass criterion=, and no validation."
        )
    return y


@torch.no_grad()
def _encode_again(encoder: nn.Module, x: Tensor) -> Tensor:
    """z from the encoder as it now is. Dropout and batch norm must leave no trace, or λ = 0 would not be plain."""
    buffers = [(buffer, buffer.clone()) for buffer in encoder.buffers()]
    with torch.random.fork_rng([x.device] if x.is_cuda else []):
        z = encoder(x)
    for buffer, before in buffers:
        buffer.copy_(before)
    return z


def _batches(rows: int, size: int, generator: torch.Generator) -> Iterator[Tensor]:
    return iter(torch.randperm(rows, generator=generator, device="cpu").split(size))


def _cross_entropy(logits: Tensor, y: Tensor) -> Tensor:
    if logits.numel() == len(y):
        return nn.functional.binary_cross_entropy_with_logits(logits.reshape(-1), y.reshape(-1).to(logits.dtype))
    return nn.functional.cross_entropy(logits, y.reshape(-1).long())


@torch.no_grad()
def _accuracy(head: nn.Module, z: Tensor, y: Tensor) -> float:
    logits = head.eval()(z.clone())
    decisions = logits.reshape(-1) > 0 if logits.numel() == len(z) else logits.argmax(1)
    return (decisions == y.reshape(len(z))).float().mean().item()
