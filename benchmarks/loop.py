"""The standard loop, which every method but the paper's protocol trains in."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from cfreg import ConditionalFairnessRegularizer as Regularizer

from .data import Part, Predictor, Task

Penalty = Callable[[Tensor, Tensor, Part], Tensor]  # of the hidden layer, the output and the batch


def network(task: Task, seed: int) -> nn.Sequential:
    """`[0]` is the encoder and `[1]` the head."""
    torch.manual_seed(seed)
    encoder = (
        task.encoder() if task.encoder else nn.Sequential(nn.Linear(task.train.x.shape[1], task.hidden), nn.ReLU())
    )
    return nn.Sequential(encoder, nn.Linear(task.hidden, task.outputs))


def prediction_loss(task: Task, output: Tensor, y: Tensor) -> Tensor:
    if y.dim() == 2:
        return nn.functional.binary_cross_entropy_with_logits(output, y)
    if task.outputs > 1:
        return nn.functional.cross_entropy(output, y)
    return (nn.functional.mse_loss if task.regression else nn.functional.binary_cross_entropy_with_logits)(
        output[:, 0], y
    )


def fit(
    task: Task,
    penalty: Penalty | None,
    seed: int,
    batch_size: int = 512,
    after_epoch: Callable[[nn.Module], None] | None = None,
) -> nn.Sequential:
    model = network(task, seed)
    optimizer = torch.optim.Adam(model.parameters(), task.rate, fused=task.encoder is not None or None)
    generator = torch.Generator().manual_seed(seed)
    steps, step = task.epochs * math.ceil(len(task.train) / batch_size), 0
    for _ in range(task.epochs):
        for rows in torch.randperm(len(task.train), generator=generator).split(batch_size):
            batch = task.train[rows]
            hidden = model[0](batch.x)
            output = model[1](hidden)
            loss = prediction_loss(task, output, batch.y)
            if penalty is not None:
                loss = loss + penalty(hidden, output, batch)
            optimizer.zero_grad()
            loss.backward()
            if task.decay:
                optimizer.param_groups[0]["lr"] = task.rate * min(1, 2 * (1 - step / steps))
            optimizer.step()
            step += 1
        if after_epoch is not None:
            with torch.no_grad():
                after_epoch(model)
    return model.eval()


def regularized(
    task: Task,
    seed: int,
    batch_size: int = 512,
    steer: bool | None = None,
    method: Callable[..., Regularizer] = Regularizer,
    **options: Any,
) -> tuple[nn.Sequential, Regularizer]:
    """Unless `steer` is None, the task's validation rows go to `validate` after each epoch."""
    reg = method(seed=seed, categorical=task.train.f.dim() == 1, **options)
    hidden, held = reg.target == "representation", task.validation

    def penalty(z: Tensor, output: Tensor, batch: Part) -> Tensor:
        return reg(z if hidden else output, f=batch.f, s=batch.s)

    def validate(model: nn.Module) -> None:
        if steer is not None and held is not None:
            reg.validate(model(held.x), f=held.f, s=held.s, steer=steer)

    return fit(task, penalty, seed, batch_size, validate), reg


def predictor(task: Task, model: nn.Module) -> Predictor:
    @torch.no_grad()
    def predict(part: Part) -> Tensor:
        output = model(part.x)
        if task.outputs > 1:
            return output.argmax(1)
        return output[:, 0] if task.regression else output[:, 0] > 0

    return predict
