"""Notices a loop that does not use z as the target assumes. It sees one rank's rows, and none of it is saved."""

from collections import Counter
from typing import Any

import torch
from torch import Tensor

from ..alerts import warn
from ..constraint import Options
from ..constraint.diagnostics import OFF_SCALE
from . import constants as c
from .gradients import listen, made_by

_LABELS = (
    'target="decision" takes several columns for classes, of which one is chosen, so the gap of each label stays '
    'open. Pass target="labels".'
)
_MESSAGES = {
    "labels": f"The loss treats the columns of z as independent labels. {_LABELS}",
    "passes": "The loss uses more than one forward pass of the model, but the hook keeps only the last, so f and s "
    "must be that pass's rows. To be sure, call the regularizer after each forward pass, or pass it z yourself.",
    "scale": f"The penalty's gradient is over {c.SWAMPED:g} times the loss's, and training may diverge. {OFF_SCALE}",
}


class Watch:
    def __init__(self) -> None:
        self.calls, self.squashed = 0, False
        self.signs: Counter[str] = Counter()
        self.warned: set[str] = set()
        self._heard: dict[str, Tensor | None] = {}

    def warn_once(self, name: str, message: str) -> None:
        if name not in self.warned:
            self.warned.add(name)
            warn(message)

    def dropped_pass(self, source: Tensor) -> None:
        """A pass that the hook has let go matters only if the loss still trains on it."""
        if "passes" not in self.warned:
            listen(source, lambda _: self.signs.update(["passes"]))

    def training_call(self, z: Tensor, source: Tensor, options: Options) -> Tensor:
        """Judge what the last backward pass showed, and perhaps listen to the next. Returns the z to use."""
        self.calls += 1
        if self.calls <= c.LISTEN_FIRST:
            self.squashed = made_by(source, "Sigmoid", "Softmax")
        if self._heard:
            self._judge(z.shape[1], options)
        for name, count in self.signs.items():
            if count >= c.SIGNS:
                self.warn_once(name, _MESSAGES[name])
        if (self.calls > c.LISTEN_FIRST and self.calls % c.LISTEN_EVERY) or not z.numel() or z.is_meta:
            return z
        classes = options.target == "decision" and z.shape[1] > 1
        if classes and not options.from_logits:
            self._check_distribution(z.detach())
        elif z.requires_grad and (options.target == "mean" or (classes and not _normalised(z.detach()))):
            z, heard = z.view_as(z), self._heard
            z.register_hook(lambda gradient: heard.update(ours=gradient.clone()))
            listen(source, lambda gradient: heard.update(all=None if gradient is None else gradient.clone()))
        return z

    def _check_distribution(self, z: Tensor) -> None:
        sums = z.sum(1)
        if (off := sums[(sums - 1).abs() > c.OFF_ONE]).numel():
            self.warn_once(
                "labels",
                f"A row of z sums to {float(off[0]):.3g}, so these are no class probabilities. They may be those of "
                f"independent labels. {_LABELS}",
            )

    def _judge(self, width: int, options: Options) -> None:
        whole, ours = self._heard.pop("all", None), self._heard.pop("ours", None)
        if whole is None or ours is None:
            return
        if whole.numel() == ours.numel():
            theirs = whole.reshape(ours.shape).double() - ours
        elif whole.shape[-1] == width:  # z is a part of the layer's output
            theirs = whole.reshape(-1, width).double()
        else:
            return
        size, own = theirs.square().sum(), ours.double().square().sum()
        if not size > torch.finfo(whole.dtype).eps ** 2 * own:  # the loss does not come through here, or overflowed
            return
        if options.target == "mean":
            self.signs["scale"] = self.signs["scale"] + 1 if own > c.SWAMPED**2 * size else 0
        elif theirs.sum(1).square().sum() > c.UNBALANCED * size:  # each row of a softmax loss's gradient sums to 0
            self.signs["labels"] += 1

    def first_call(self, z: Tensor, s: Any) -> None:
        shape = tuple(getattr(s, "shape", ()))
        if len(z) == 1 and len(shape) == 2 and shape[0] == 1 and 2 < shape[1] == z.shape[1]:
            self.warn_once(
                "row",
                f"z has shape {tuple(z.shape)} and s has shape {shape}, which is read as one person with {shape[1]} "
                f"outputs and {shape[1]} attributes. If these are {shape[1]} people, put the rows first: z[0], s[0].",
            )


def _normalised(z: Tensor) -> bool:
    """Log probabilities, or probabilities: the softmax lies behind z, and the loss's rows need not sum to 0."""
    return bool(((z.logsumexp(1).abs() < c.OFF_ONE) | ((z.sum(1) - 1).abs() < c.OFF_ONE) & (z >= 0).all(1)).all())
