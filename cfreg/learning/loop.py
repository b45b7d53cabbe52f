"""Takes the calls of the user's loop: checks each, and only then hands it to the learner."""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import propensity, targets
from .._runtime.alerts import warn
from .._runtime.hooks import Capture, pick
from .._runtime.modes import own_arithmetic
from .._runtime.ranks import Ranks, refuse_join
from ..inputs import Batch, Declared, Options
from ..inputs.options import FIXED_VOLUME
from . import constants as c
from . import intake
from .learner import Learner, unknown_stats
from .validation import Validation
from .watch import Watch

_LOCAL = Ranks.local()


class Queued(NamedTuple):
    z: Tensor
    batch: Batch
    view: Any  # from the penalty, or None. Nothing that it rests on changes before the step


class Loop:
    def __init__(self, options: Options, declared: Declared, ranks: Ranks) -> None:
        self.kind = targets.choose(options)
        propensity.check(options.propensity)
        self.options, self.declared, self.ranks = options, declared, ranks
        self.capture: Capture | None = None
        self.learner: Learner | None = None
        self.queue: list[Queued] = []
        self.watch, self.validation = Watch(), Validation(options.target)
        self.has_fit = False  # by this object: a loaded state does not bring the user's own estimator
        self.idle_calls, self.checked_join = 0, False

    @property
    def target(self) -> targets.Target | None:
        return self.learner.target if self.learner else None

    def assign(self, name: str, value: Any) -> None:
        if name == "threshold" and self.options.positive_rate is not None:
            raise ValueError(FIXED_VOLUME)
        options = replace(self.options, **{name: value})
        targets.choose(options)
        self.settle()
        if self.learner:
            self.learner.retune(options)
        self.options = options

    def settle(self) -> None:
        """Bring the figures up to the held-out rows that have come so far."""
        if not self.validation.settled:
            with own_arithmetic(), torch.no_grad():
                self.validation.settle(self.learner, self.options)

    def close_pass(self) -> None:
        if self.validation.schema is not None:
            self.settle()
            self.validation.close()

    def stats(self) -> dict[str, float]:
        self.settle()
        return (self.learner.stats() if self.learner else unknown_stats(self.options)) | self.validation.figures

    def validate(self, z: Tensor | None, f: Any, s: Any, sample_weight: Any, steer: bool) -> None:
        learner, validation, hooked = self.learner, self.validation, z is None
        with torch.inference_mode(False), torch.no_grad():
            try:
                z = self._checked_z(z, s, trains=False, width=validation.width)
            except Exception as error:
                intake.report_failure(error, self.ranks)
                raise
            self.ranks.device = z.device
            taken = intake.take(
                {"f": f, "s": s}, sample_weight, len(z), validation.schema or (learner.schema if learner else None),
                self.declared, self.ranks, grow=True, probable=self.kind.probable,
                rows_seen=validation.rows + (learner.rows if learner else 0),
            )  # fmt: skip
            if taken is not None:
                self.kind.check_size(z.shape[1], taken.schema)
                with own_arithmetic(z):
                    validation.add(_kept(z, taken.batch), taken.batch, taken.schema, bool(steer), learner, self.ranks)
        if hooked and self.capture is not None:
            self.capture.forget_newest()

    def learning(self, training: bool) -> bool:
        if not torch.is_grad_enabled():
            return False
        if training and (self.capture is None or self.capture.training):
            return True
        if self.learner is None or not self.learner.steps:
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
        z, batch = self._admit(z, f, s, sample_weight, learning, learning and weight > 0, ranks == 1)
        learner = self.learner
        if batch is None or learner is None or learner.target is None or not batch.total_rows:
            return z[:0].sum()
        if learning and later:
            z = z.clone()  # the user may change theirs in place, and a CUDA graph writes the next pass over this one
        with own_arithmetic(z):
            # DDP averages the ranks' gradients, and each rank holds its part of a sum over all.
            # At weight 0 it is not 0 × the penalty, which would be NaN for an infinite z.
            penalty, view = learner.target.penalty(z, batch, weight * ranks) if weight else (z[:0].sum(), None)
            if learning and (later or self.queue):
                self.queue.append(Queued(z.detach(), batch, view))
            elif learning:
                learner.step(z, batch, view, ranks == 1)
        return penalty

    def replace_queue(self, z: Tensor | None, f: Any, s: Any, sample_weight: Any) -> None:
        with torch.inference_mode(False), torch.no_grad():
            z, batch = self._admit(z, f, s, sample_weight, learning=True, trains=False, alone=self.ranks.size == 1)
            self.queue[:] = [Queued(z.detach(), batch, None)] if batch is not None and batch.total_rows else []

    def step(self) -> None:
        if not self.queue:
            return
        assert self.learner is not None
        self.close_pass()
        z, batch, view = self.queue[0]
        if len(self.queue) > 1:
            z, batch, view = torch.cat([q.z for q in self.queue]), Batch.join([q.batch for q in self.queue]), None
        self.queue.clear()
        with own_arithmetic(z):
            self.learner.step(z, batch, view)

    def fit(self, f: Any, s: Any, sample_weight: Any) -> None:
        self.close_pass()
        learner = self.learner
        if self.capture is not None:
            self.ranks.device = next((p.device for p in self.capture.layer.parameters()), self.ranks.device)
        taken = intake.take(
            {"f": f, "s": s}, sample_weight, None, learner.schema if learner else None, self.declared, self.ranks,
            grow=True, rows_seen=learner.rows if learner else 0, probable=self.kind.probable,
        )  # fmt: skip
        if taken is None or not taken.batch.total_rows:
            raise ValueError("fit received no rows, or every sample_weight is 0.")
        schema, batch = taken.schema, Batch.join(self.ranks.gather(taken.batch)).counted()
        if not batch.comparable(schema.groups.size):
            raise ValueError("s holds a single group, but fit needs the whole training set, with two or more.")
        if learner and learner.target and self.options.adversary and schema is not learner.schema:
            raise ValueError("fit met new labels, but your own adversary is already built for those of the first fit.")
        with own_arithmetic(), torch.no_grad():
            learner = learner or Learner(schema, self.options, self.ranks)
            learner.fit(schema, batch)
        self.learner, self.has_fit = learner, True
        self.queue.clear()

    def _admit(
        self, z: Tensor | None, f: Any, s: Any, sample_weight: Any, learning: bool, trains: bool, alone: bool
    ) -> tuple[Tensor, Batch | None]:
        """Gives z as (rows that count, width), and those rows encoded."""
        learner, ranks, hooked = self.learner, self.ranks if learning else _LOCAL, z is None
        if not (alone or self.checked_join):
            refuse_join()
            self.checked_join = True
        try:
            z = self._checked_z(z, s, trains)
        except Exception as error:
            intake.report_failure(error, ranks)
            raise

        if learning:
            self.close_pass()
        batch = None
        if alone and sample_weight is None and learner and learner.target:
            batch = learner.schema.look_up(f, s, z.shape[0])
        if batch is None:
            batch = self._take(z, f, s, sample_weight, ranks, learning)
            z = z if batch is None else _kept(z, batch)
        if hooked and self.capture is not None:
            self.capture.clear()
        return z, batch

    def _take(self, z: Tensor, f: Any, s: Any, sample_weight: Any, ranks: Ranks, learning: bool) -> Batch | None:
        learner, self.ranks.device = self.learner, z.device
        taken = intake.take(
            {"f": f, "s": s}, sample_weight, len(z), learner.schema if learner else None, self.declared, ranks,
            grow=learning and not (learner and learner.fitted), probable=self.kind.probable,
            rows_seen=(learner.rows if learner else 0) + sum(queued.batch.total_rows for queued in self.queue),
        )  # fmt: skip
        if taken is None:
            return None
        if learning:
            with own_arithmetic(z):
                learner = learner or Learner(taken.schema, self.options, self.ranks)
                if taken.schema is not learner.schema:
                    self.queue[:] = [queued._replace(view=None) for queued in self.queue]
                learner.prepare(taken.schema, z.shape[1])
            self.learner = learner
            if taken.unknown:
                learner.warn_once("unknown", "f or s holds labels that fit() did not see. Those rows are left out.")
        return taken.batch

    def _checked_z(self, z: Any, s: Any, trains: bool, width: int | None = None) -> Tensor:
        if not (self.has_fit or isinstance(self.options.propensity, str)):
            raise RuntimeError(
                "Your own propensity model needs reg.fit(f=..., s=...) on the training set first, also when a state "
                "was loaded: the estimator is not part of it."
            )
        if self.options.adversary is not None and not (self.learner and self.learner.fitted):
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
        target = self.learner.target if self.learner else None
        z = self.kind.read_z(z, target.width if target else width, self.options, trains)
        if target is None:
            self.watch.first_call(z, s)
        return self.watch.training_call(z, source, self.options) if trains else z


def _kept(z: Tensor, batch: Batch) -> Tensor:
    return z if batch.keep is None else z.index_select(0, torch.from_numpy(batch.keep).to(z.device))
