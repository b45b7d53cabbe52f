"""Takes the calls of the user's loop: checks each, and only then hands it to the learner."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..alerts import warn
from ..constraint import Learner, Monitor, Options, Penalty, Processes, Quote
from ..constraint.options import FIXED_VOLUME
from ..constraint.pace import ALONE
from ..constraint.targets import TARGETS
from ..data import Batch, Batches, Declared
from ..representation import Representation
from . import constants as c
from . import intake
from .hooks import Capture, pick
from .modes import own_arithmetic
from .ranks import Ranks, refuse_join
from .validation import Validation
from .watch import Watch


class Queued(NamedTuple):
    z: Tensor
    batches: Batches
    quote: Quote | None  # from the penalty. Nothing that it rests on changes before the step


class _Known(torch.autograd.Function):
    """A function of z whose value and gradient have been worked out by hand."""

    @staticmethod
    def forward(ctx: Any, z: Tensor, value: Tensor, gradient: Tensor) -> Tensor:
        ctx.gradient = gradient
        return value.clone()

    @staticmethod
    def backward(ctx: Any, *outer: Tensor) -> Any:
        return outer[0] * ctx.gradient, None, None


def new_learner(options: Options, ranks: Processes) -> Learner:
    return (Representation if options.target == "representation" else Penalty)(options, processes=ranks)


class Loop:
    def __init__(self, options: Options, declared: Declared, ranks: Ranks) -> None:
        self.declared, self.ranks = declared, ranks
        self.capture: Capture | None = None
        self.learner = new_learner(options, ranks)
        self.monitor, self.watch, self.validation = Monitor(self.learner), Watch(), Validation()
        self.queue: list[Queued] = []
        self.has_fit = False  # by this object: a loaded state does not bring the user's own estimator
        self.idle_calls, self.checked_join = 0, False

    @property
    def options(self) -> Options:
        return self.learner.options

    @property
    def labelling(self) -> intake.Labelling:
        return intake.Labelling(self.learner.names, self.learner.schemas)

    def assign(self, name: str, value: Any) -> None:
        if name == "threshold" and self.options.positive_rate is not None:
            raise ValueError(FIXED_VOLUME)
        options = replace(self.options, **{name: value})
        self.settle()
        self.learner.retune(options)

    def settle(self) -> None:
        """Bring the figures up to the held-out rows that have come so far."""
        if not self.validation.settled:
            with own_arithmetic(), torch.no_grad():
                self.validation.settle(self.learner)
            self.monitor.validated |= self.learner.steps > 0

    def close_pass(self) -> None:
        if self.validation.labelling is not None:
            self.settle()
            self.validation.close()

    def stats(self) -> dict[str, float]:
        self.settle()
        return self.learner.stats() | self.validation.figures

    def validate(self, z: Tensor | None, f: Any, s: Any, sample_weight: Any, steer: bool) -> None:
        learner, validation, hooked = self.learner, self.validation, z is None
        with torch.inference_mode(False), torch.no_grad():
            z = self._checked_z(z, s, False, self.ranks, validation.width)
            self.ranks.device, labelling = z.device, validation.labelling or self.labelling
            taken = self._take(f, s, sample_weight, len(z), labelling, self.ranks, True, validation.rows)
            learner.check_size(z.shape[1], taken.labelling.schemas)
            with own_arithmetic(z):
                validation.add(z, taken, bool(steer), learner, self.ranks)
        if hooked and self.capture is not None:
            self.capture.forget_newest()

    def learning(self, training: bool) -> bool:
        if not torch.is_grad_enabled():
            return False
        if training and (self.capture is None or self.capture.training):
            return True
        if not self.learner.steps:
            self.idle_calls += 1
            if self.idle_calls == c.IDLE_CALLS:
                warn(
                    f"The penalty is still 0 after {c.IDLE_CALLS} calls with gradients, because the regularizer does "
                    "not learn in eval mode. If this is training, call model.train() first."
                )
        return False

    def penalty(self, z: Tensor | None, f: Any, s: Any, sample_weight: Any, learning: bool, later: bool) -> Tensor:
        """If `learning`, the adversary steps on the batch: at once, or `later`, from the queue."""
        if learning and len(self.queue) >= c.MAX_QUEUE:
            raise RuntimeError(
                f"penalty() has queued {c.MAX_QUEUE} batches, and the adversary has seen none of them. "
                "Call adversary_step() after each optimizer step, or use reg(f=f, s=s), which does both."
            )
        weight, ranks = self.options.weight, self.ranks.size if learning else 1
        z, batches = self._admit(z, f, s, sample_weight, learning, learning and weight > 0, ranks == 1)
        if not (self.learner.width and batches.total_rows):
            return z[:0].sum()
        if learning and later:
            z = z.clone()  # the user may change theirs in place, and a CUDA graph writes the next pass over this one
        with own_arithmetic(z):
            # DDP averages the ranks' gradients, and each rank holds its part of a sum over all.
            quote = self.learner.quote(z, batches, weight * ranks)
            # At weight 0 it is not 0 × the penalty, which would be NaN for an infinite z.
            penalty = self._charge(z, quote, weight * ranks) if weight and batches.parts else z[:0].sum()
            if learning and (later or self.queue):
                self.queue.append(Queued(z.detach(), batches, quote))
            elif learning:
                self._step(z, quote)
        return penalty

    def _charge(self, z: Tensor, quote: Quote, factor: float) -> Tensor:
        learner = self.learner
        if isinstance(learner, Representation):
            value, slope = learner.slope(z, quote, factor)
            return value if slope is None else _Known.apply(z, value, slope)
        assert isinstance(learner, Penalty)
        if z.is_cpu:
            value, slope = learner.slope(z.numpy(force=True).T, quote)
            # A product has the right gradient at a third of the cost of `_Known`, and its value can be written over.
            penalty = torch.dot(z.reshape(-1), torch.from_numpy(slope.T.ravel()))
            penalty.numpy(force=True)[...] = value
            return penalty
        # One copy to the device, and none back: the host does not wait.
        terms = (
            torch.from_numpy(np.array(np.broadcast_arrays(*quote.terms))).to(z.dtype).to(z.device, non_blocking=True)
        )
        value, slope = learner.target.surrogate(torch, z.detach().T, *terms)
        return _Known.apply(z, value, slope.T)

    def replace_queue(self, z: Tensor | None, f: Any, s: Any, sample_weight: Any) -> None:
        with torch.inference_mode(False), torch.no_grad():
            z, batches = self._admit(z, f, s, sample_weight, learning=True, trains=False, alone=self.ranks.size == 1)
            self.queue[:] = [Queued(z.detach(), batches, None)] if batches.total_rows else []

    def step(self) -> None:
        if not self.queue:
            return
        self.close_pass()
        z, batches, quote = self.queue[0]
        if len(self.queue) > 1:
            z, batches, quote = (
                torch.cat([q.z for q in self.queue]),
                Batches.join([q.batches for q in self.queue]),
                None,
            )
        self.queue.clear()
        with own_arithmetic(z):
            self._step(z, quote or self.learner.quote(z, batches, 0.0))

    def _step(self, z: Tensor, quote: Quote) -> None:
        # The one time that the host waits for the device.
        values = z.numpy(force=True).T if isinstance(self.learner, Penalty) else z
        tally = self.monitor.sums(values, quote, self.watch.squashed)
        self.learner.step(values, quote, tally)
        self.monitor.update(tally)
        self.monitor.review()

    def fit(self, f: Any, s: Any, sample_weight: Any) -> None:
        self.close_pass()
        if self.capture is not None:
            self.ranks.device = next((p.device for p in self.capture.layer.parameters()), self.ranks.device)
        (names, schemas), batches, _ = self._take(f, s, sample_weight, None, self.labelling, self.ranks, True)
        if not batches.total_rows:
            raise ValueError("fit received no rows, or every sample_weight is 0.")
        if self.learner.width and self.options.adversary and schemas != self.learner.schemas:
            raise ValueError("fit met new labels, but your own adversary is already built for those of the first fit.")
        whole = {name: Batch.join(self.ranks.gather(batch)).counted() for name, batch in batches.parts.items()}
        with own_arithmetic(), torch.no_grad():
            self.learner.fit(names, schemas, whole)
        self.has_fit = True
        self.queue.clear()

    def _admit(
        self, z: Tensor | None, f: Any, s: Any, sample_weight: Any, learning: bool, trains: bool, alone: bool
    ) -> tuple[Tensor, Batches]:
        """Gives z as (rows, width), and those rows encoded."""
        learner, ranks, hooked, labelling = self.learner, self.ranks if learning else ALONE, z is None, self.labelling
        if not (alone or self.checked_join):
            refuse_join()
            self.checked_join = True
        z = self._checked_z(z, s, trains, ranks)
        if learning:
            self.close_pass()
        quick = alone and sample_weight is None and learner.width
        if not quick or (batches := intake.look_up(f, s, z.shape[0], labelling)) is None:
            self.ranks.device, queued = z.device, sum(queued.batches.total_rows for queued in self.queue)
            grow = learning and not learner.fitted
            now, batches, dropped = self._take(f, s, sample_weight, len(z), labelling, ranks, grow, queued)
            if learning and batches.total_rows:
                if now.schemas != labelling.schemas:
                    self.queue[:] = [queued._replace(quote=None) for queued in self.queue]
                with own_arithmetic(z):
                    learner.prepare(*now, z.shape[1])
            if learning and dropped:
                self.monitor.warn_once(
                    "unknown", "f or s holds labels that fit() did not see. Those rows are left out."
                )
        if hooked and self.capture is not None:
            self.capture.clear()
        return z, batches

    def _take(
        self,
        f: Any,
        s: Any,
        weight: Any,
        size: int | None,
        labelling: intake.Labelling,
        ranks: Processes,
        grow: bool,
        waiting: float = 0,
    ) -> intake.Taken:
        """`waiting` counts the rows that have been seen, but not yet stepped on."""
        rows, probable = self.learner.rows + waiting, isinstance(self.learner, Penalty)
        return intake.take(
            f, s, weight, size, labelling, self.declared, ranks, grow=grow, rows_seen=rows, probable=probable
        )

    def _checked_z(self, z: Any, s: Any, trains: bool, ranks: Processes, width: int = 0) -> Tensor:
        options, learner = self.options, self.learner
        try:
            if not (self.has_fit or isinstance(options.propensity, str)):
                raise RuntimeError(
                    "Your own propensity model needs reg.fit(f=..., s=...) on the training set first, also when a "
                    "state was loaded: the estimator is not part of it."
                )
            if options.adversary is not None and not learner.fitted:
                raise RuntimeError(
                    "Your own adversary needs reg.fit(f=..., s=...) first, which fixes its number of inputs."
                )
            if z is not None:
                z = source = pick(z, None)
            elif self.capture is not None:
                z, source = self.capture.peek(trains)
                if trains and self.capture.dropped is not None:
                    self.watch.dropped_pass(self.capture.dropped.source)
            else:
                raise ValueError("z is None, but no model is hooked. Pass z, or give the regularizer a model.")
            z = _as_matrix(z, learner.width or width, options, trains)
        except Exception as error:
            intake.report_failure(error, ranks)
            raise
        if not learner.width:
            self.watch.first_call(z, s)
        return self.watch.training_call(z, source, options) if trains else z


def _as_matrix(z: Any, known_width: int, options: Options, needs_grad: bool) -> Tensor:
    """The user's z as (n, width), in float32 or wider."""
    if not isinstance(z, Tensor):
        raise TypeError(f"z must be a tensor, not a {type(z).__name__}. Pick one from a hooked output with select=.")
    if z.layout is not torch.strided:
        raise TypeError(f"z must be a dense tensor, but has the layout {z.layout}. Pass z.to_dense().")
    shape, dtype = tuple(z.shape), z.dtype
    width = math.prod(shape[1:])
    if not (shape and width and dtype.is_floating_point):
        raise ValueError(f"z must hold floats, with rows first, but is {z.dtype} of shape {shape}.")
    TARGETS.get(options.target, Representation).check_shape(shape, width, options)
    if not options.from_logits and ((z < 0) | (z > 1)).any():
        raise ValueError("from_logits=False promises probabilities, but z has values outside 0 to 1.")
    if shape[0] and known_width not in (0, width):
        raise ValueError(f"z changed: it has {width} value(s) per row, but had {known_width} at first use.")
    if shape[0] and needs_grad and not z.requires_grad:
        raise RuntimeError(
            "z does not require grad, so the penalty could not train anything. Do not detach it, compute it under "
            "no_grad, or freeze every layer before it; with activation checkpointing, pass use_reentrant=False. "
            "To train only the adversary, call adversary_step(z, f, s)."
        )
    if dtype is not torch.float32 and dtype is not torch.float64:
        z = z.float()
    matrix = (shape[0], known_width or width)
    return z if shape == matrix else z.reshape(matrix)
