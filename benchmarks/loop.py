"""The standard loop, which every method but the paper's protocol trains in."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from .data import Part, Predictor, Task

Penalty = Callable[[Tensor, Tensor, Part], Tensor]  # of the hidden layer, the output and the batch


def network(task: Task, seed: int) -> nn.Sequential:
    """`[0]` is the encoder and `[1]` the head."""
    torch.manual_seed(seed)
    encoder = nn.Sequential(nn.Linear(task.train.x.shape[1], task.hidden), nn.ReLU())
    return nn.Sequential(encoder, nn.Linear(task.hidden, task.outputs))


def prediction_loss(task: Task, output: Tensor, y: Tensor) -> Tensor:
    if task.outputs > 1:
        return nn.functional.cross_entropy(output, y)
    return (nn.functional.mse_loss if task.regression else nn.functional.binary_cross_entropy_with_logits)(
        output[:, 0], y
    )


def fit(task: Task, penalty: Penalty | None, seed: int, batch_size: int = 512) -> nn.Sequential:
    model = network(task, seed)
    optimizer = torch.optim.Adam(model.parameters(), task.rate)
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
    return model.eval()


def predictor(task: Task, model: nn.Module) -> Predictor:
    @torch.no_grad()
    def predict(part: Part) -> Tensor:
        output = model(part.x)
        if task.outputs > 1:
            return output.argmax(1)
        return output[:, 0] if task.regression else output[:, 0] > 0

    return predict
