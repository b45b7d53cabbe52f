"""Takes the calls of the user's loop: checks each, and only then hands it to the learner."""

import copy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..constraint import Learner, Monitor, Options, Penalty, Pricing, Processes
from ..constraint.learner import HeldOut
from ..constraint.options import FIXED_VOLUME
from ..constraint.schedule import SINGLE_PROCESS
from ..constraint.thresholds import REVIEW_ROWS
from ..data import Batch, Batches, Declared
from ..data.quantity import quantities
from ..representation import Representation
from . import constants as c
from . import intake, outputs
from .banding import Banding
from .devices import fetch, on_device, send
from .first_pass import FirstPass
from .gradients import PrecomputedGradient
from .hooks import Capture, pick
from .meter import GradientMeter
from .modes import default_modes, refuse_other_loops
from .ranks import Ranks, refuse_join
from .validation import Validation

# While z may yet be either, the figures have the keys of both a score and a representation.
_UNKNOWN = {Representation.statistic: float("nan")}


class Call(NamedTuple):
    """One call's arguments, checked but not yet encoded."""

    z: Tensor  # (rows, width)
    source: Tensor  # what z was copied from
    values: Tensor  # z, and on the host if the call had to wait for the device anyway
    data: tuple[Any, Any, Any]  # f, s and sample_weight
    options: Options  # with what z has settled


class Queued(NamedTuple):
    z: Tensor
    batches: Batches
    pricing: Pricing | None  # from the penalty. Nothing that it rests on changes before the step


Parts = tuple[Learner, Monitor, Validation, GradientMeter, FirstPass, Banding]


def new_learner(options: Options, ranks: Processes) -> Learner:
    return (Representation if options.target == "representation" else Penalty)(options, processes=ranks)


class Loop:
    def __init__(self, options: Options, declared: Declared, ranks: Ranks) -> None:
        self.given, self.declared, self.ranks = options, declared, ranks
        self.capture: Capture | None = None
        self.learner = new_learner(options.resolved(), ranks)
        self.monitor, self.validation = Monitor(self.learner), Validation()
        self.meter, self.first_pass, self.banding = GradientMeter(ranks), FirstPass(ranks), Banding({})
        self.queue: list[Queued] = []
        self.final_threshold: float | None = None  # From `finish`, until training goes on.
        self.has_fit = False  # by this object: a loaded state does not bring the user's own estimator
        self.checked_join = False
        self.origin: tuple[list[Tensor], Parts] | None = None  # Weights and state, before the first training call.
        self.usual: Any = None  # the shape and dtype of a z that has passed its checks as it was

    @property
    def options(self) -> Options:
        return self.learner.options

    @property
    def labelling(self) -> intake.Labelling:
        return intake.Labelling(self.learner.names, self.learner.schemas)

    def copied_parts(self) -> Parts:
        """All that learns. The ranks and the user's own estimator are shared with the copy."""
        shared = {id(own): own for own in (self.ranks, self.options.propensity)}
        with torch.inference_mode(False), torch.no_grad():
            parts = self.learner, self.monitor, self.validation, self.meter, self.first_pass, self.banding
            return copy.deepcopy(parts, shared)

    def replace_parts(self, parts: Parts) -> None:
        self.learner, self.monitor, self.validation, self.meter, self.first_pass, self.banding = parts
        self.queue, self.usual, self.origin = [], None, None

    def _follow_model(self) -> None:
        """A learning-rate finder loads the weights that the model started from. The prices then go back with them."""
        assert self.capture is not None
        self.capture.loaded = False
        if self.origin is not None and self.origin[0]:
            (then, parts), now, options = self.origin, self.capture.sample(), self.options
            if len(then) == len(now) and all(torch.equal(a.to(b), b) for a, b in zip(then, now, strict=True)):
                self.replace_parts(parts)
                self._adopt(options)

    def assign(self, name: str, value: Any) -> None:
        if name == "threshold" and self.options.positive_rate is not None:
            raise ValueError(FIXED_VOLUME)
        self.settle()
        target = self.options.target or ("decision" if name == "threshold" else None)
        options = replace(self.options, target=target, **{name: value}).resolved()
        self._adopt(options)

    def _adopt(self, options: Options) -> None:
        if options.target == "representation" and not isinstance(before := self.learner, Representation):
            self.learner = self.monitor.learner = new_learner(options, self.ranks)
            self.learner.names, self.learner.propensities = before.names, before.propensities
        elif options is not self.options:
            self.learner.retune(options)

    def _settle_target(self) -> None:
        if self.capture is not None and self.capture.loaded:
            self._follow_model()
        if self.options.target is None:
            self._adopt(self.first_pass.settled(self.options))

    def settle(self) -> None:
        """Bring the target up to the latest backward pass, and the figures up to the held-out rows so far."""
        self._settle_target()
        if steers := self.validation.unsettled:
            self.monitor.validated = self.learner.steps if True in steers else self.monitor.validated
            self.monitor.reported = True
            with default_modes(), torch.no_grad():
                self.validation.settle(self.learner)

    def close_pass(self) -> None:
        if self.validation.labelling is not None:
            self.settle()
            self.validation.close()

    def threshold(self) -> Any:
        self.settle()
        if self.options.positive_rate is None:
            return self.options.threshold
        if self.final_threshold is not None:
            return self.final_threshold
        if not self.learner.steps:
            raise RuntimeError(
                "With positive_rate, the threshold is learnt from the model's scores, and this regularizer has seen "
                "none. Train with it, load its state, or call finish."
            )
        return self.learner.threshold()

    def unhook(self) -> None:
        if self.capture is not None:
            self.capture.remove()
            self.capture, self.validation.sealed = None, True

    def finished(self, threshold: float) -> None:
        """The model has been corrected for this threshold, so what training left open is of no more concern."""
        self.unhook()
        self.final_threshold = threshold

    def conclude(self) -> None:
        self.settle()
        if self.final_threshold is None:
            if self.learner.rows >= REVIEW_ROWS:
                self.banding.require_people()
            self.monitor.conclude(self.validation.found)

    def stats(self) -> dict[str, float]:
        self.settle()
        unknown = _UNKNOWN if self.options.target is None and self.first_pass.width else {}
        return self.learner.stats() | unknown | self.validation.latest.named()

    def validate(self, z: Tensor | None, data: tuple[Any, Any, Any], steer: bool | None) -> None:
        validation = self.validation
        if steer is None:  # A z that comes while the hooked model has not run is a copy's, such as an average.
            own = z is None or self.capture is None or self.capture.has_run(z)
            steer = own and not validation.sealed
        with torch.inference_mode(False), torch.no_grad():
            call = self._checked(z, data, False, self.ranks, validation.width)
            self.ranks.device, labelling = call.z.device, validation.labelling or self.labelling
            data = self._banded(call.data, self.ranks, False)[0]
            taken = self._take(data, len(call.z), call.options, labelling, self.ranks, True, validation.rows)
            if call.options.target is None:  # Nothing says yet which figures these rows have.
                validation.reported, validation.reports = HeldOut(self.learner.worst({}, _UNKNOWN)), True
                self.first_pass.width = call.z.shape[1]
            else:
                new_learner(call.options, SINGLE_PROCESS).check_size(call.z.shape[1], taken.labelling.schemas)
                self._adopt(call.options)
                with default_modes(call.z):
                    validation.add(call.values, taken, bool(steer), self.learner, self.ranks)
        if z is None and self.capture is not None:
            self.capture.forget_newest()

    def learning(self, z: Any, training: bool) -> bool:
        """Gradients flow to z. In training mode they should, and the call then says why they do not."""
        if not torch.is_grad_enabled():
            return False
        capture = self.capture if z is None else None
        if training and (self.capture is None or self.capture.training):
            return True
        if capture is not None:
            return capture.newest is None or capture.trainable is capture.newest
        return getattr(pick(z, None), "requires_grad", True)

    def nothing(self, z: Any) -> Tensor:
        """A penalty of 0. The hooked z stays, for `validate`."""
        z = pick(z, None) if z is not None else self.capture and self.capture.newest and self.capture.newest.z
        return (
            z.new_zeros((), dtype=torch.promote_types(z.dtype, torch.float32))
            if isinstance(z, Tensor)
            else torch.zeros(())
        )

    def penalty(self, z: Tensor | None, data: tuple[Any, Any, Any], learning: bool, later: bool) -> Tensor:
        """If `learning`, the adversary steps on the batch: at once, or `later`, from the queue."""
        if learning and len(self.queue) >= c.MAX_QUEUE:
            raise RuntimeError(
                f"penalty() has queued {c.MAX_QUEUE} batches, and the adversary has seen none of them. "
                "Call adversary_step() after each optimizer step, or use reg(f=f, s=s), which does both."
            )
        ranks, trains = self.ranks.size if learning else 1, learning and self.options.weight != 0
        if trains:
            refuse_other_loops()
        if learning and self.capture is not None and (self.origin is None or self.capture.loaded):
            self.settle()
            self.origin = self.origin or (self.capture.sample(), self.copied_parts())
        (z, source, values, *_), batches = self._admit(z, data, learning, trains, ranks == 1)
        if batches is None:
            return self.first_pass.attach(z, source) if learning else z[:0].sum()
        if not ((learner := self.learner).width and batches.total_rows):
            return z[:0].sum()
        if learning and later:  # the user may change theirs in place, and a CUDA graph writes the next pass over it
            z, values = (copy := z.clone()), copy if values is z else values
        values = values.detach()
        array = values.numpy().T if z.is_cpu and isinstance(learner, Penalty) else None
        with default_modes(z):
            # DDP averages the gradients, and each rank holds its part of a sum.
            factor = learner.weight() * self.meter.warm_up(learner) * ranks
            pricing = learner.price_batch(z, batches, factor)
            # At weight 0 it is not 0 × the penalty, which would be NaN for an infinite z.
            penalty = self._penalty_tensor(z, array, pricing, factor) if factor and batches.parts else z[:0].sum()
            if trains and self.meter.due(learner) and batches.parts and penalty.grad_fn is not None:
                self.meter.attach(penalty, z, source, batches, learner)
            if learning and (later or self.queue):
                self.queue.append(Queued(values, batches, pricing))
            elif learning:
                self._step(values, pricing, array)
        return penalty

    def _penalty_tensor(self, z: Tensor, array: np.ndarray | None, pricing: Pricing, factor: float) -> Tensor:
        learner = self.learner
        if isinstance(learner, Representation):
            value, slope = learner.slope(z, pricing, factor)
            return value if slope is None else PrecomputedGradient.apply(z, value, slope)
        assert isinstance(learner, Penalty)
        if array is not None:
            value, slope = learner.slope(array, pricing)
            # A product gives the same gradient at a third of the cost, and its value can be written over.
            penalty = z.ravel().dot(torch.from_numpy(slope.ravel("F")))
            penalty.detach().numpy()[()] = value
            return penalty
        # One copy to the device, and none back: the host does not wait.
        terms = send(np.array(np.broadcast_arrays(*pricing.terms)), z)
        value, slope = learner.target.surrogate(torch, z.detach().T, *terms)
        return PrecomputedGradient.apply(z, value, slope.T)

    def replace_queue(self, z: Tensor | None, data: tuple[Any, Any, Any]) -> None:
        with torch.inference_mode(False), torch.no_grad():
            call, batches = self._admit(z, data, learning=True, trains=False, alone=self.ranks.size == 1)
            self.first_pass.calls += batches is None
            self.queue[:] = [Queued(call.values.detach(), batches, None)] if batches and batches.total_rows else []

    def step(self) -> None:
        if not self.queue:
            return
        self.close_pass()
        z, batches, pricing = self.queue[0]
        if len(self.queue) > 1:
            z, pricing = torch.cat([queued.z.to(z.device) for queued in self.queue]), None
            batches = Batches.join([queued.batches for queued in self.queue])
        self.queue.clear()
        with default_modes(z):
            self._step(z, pricing or self.learner.price_batch(z, batches, 0.0))

    def _step(self, z: Tensor, pricing: Pricing, values: Any = None) -> None:
        learner, meter, self.final_threshold = self.learner, self.meter, None
        self.validation.sealed = False
        if not z.is_cpu and (isinstance(learner, Penalty) or learner.reads()):
            z = self._fetched(z, self.options)[0]
        if meter.waiting and learner.reads():
            meter.take(learner)
            if meter.unbalanced >= c.CONFIRMATIONS:
                raise ValueError(f"The loss treats the columns of z as independent labels. {outputs.LABELS}")
        if values is None:
            values = z.numpy().T if isinstance(learner, Penalty) else z
        tally = self.monitor.sums(values, pricing)
        learner.step(values, pricing, tally)
        self.monitor.update(tally)
        self.monitor.review()

    def _fetched(self, z: Tensor, options: Options, data: tuple[Any, ...] = ()) -> tuple[Tensor, tuple[Any, ...]]:
        """The one time in a step that the host waits for the device, so the running sums come along."""
        games = self.learner.constraints if isinstance(self.learner, Representation) else {}
        host = fetch(
            {
                "z": None if options.target == "representation" or z.is_cpu else z,
                "data": dict(enumerate(data)),
                "waiting": self.meter.waiting,
                "tallies": {name: game.tally for name, game in games.items()},
            }
        )
        self.meter.waiting = host["waiting"]
        for name, tally in host["tallies"].items():
            games[name].tally = tally
        return z if host["z"] is None else host["z"], tuple(host["data"].values())

    def fit(self, data: tuple[Any, Any, Any]) -> None:
        self.close_pass()
        if self.capture is not None:
            self.ranks.device = next((p.device for p in self.capture.layer.parameters()), self.ranks.device)
        self.banding.check(data[1], self.learner.propensities)
        data, banding = self._banded(data, self.ranks, not self.learner.steps)
        banding.require_people()
        (names, schemas), batches = self._take(data, None, self.options, self.labelling, self.ranks, True)
        if not batches.total_rows:
            raise ValueError("fit received no rows, or every sample_weight is 0.")
        if self.learner.width and self.options.adversary and schemas != self.learner.schemas:
            raise ValueError("fit met new labels, but your own adversary is already built for those of the first fit.")
        whole = {name: Batch.join(self.ranks.gather(batch)).counted() for name, batch in batches.parts.items()}
        with default_modes(), torch.no_grad():
            self.learner.fit(names, schemas, whole)
        self.has_fit, self.origin, self.banding = True, None, banding
        self.queue.clear()

    def _admit(
        self, z: Tensor | None, data: tuple[Any, Any, Any], learning: bool, trains: bool, alone: bool
    ) -> tuple[Call, Batches | None]:
        """There are no batches while the target is open."""
        ranks = self.ranks if learning else SINGLE_PROCESS
        if not (alone or self.checked_join):
            refuse_join()
            self.checked_join = True
        call = self._checked(z, data, trains, ranks)
        banding, (rows, width) = self.banding, call.z.shape
        if quantities(data[1]):
            due = learning and not self.learner.fitted and banding.due(data[1], self.learner.steps)
            data, banding = self._banded(call.data, ranks, due)
            call = call._replace(data=data)
        f, s, sample_weight = call.data
        if learning and self.validation.labelling is not None:
            self.close_pass()
        quick = alone and sample_weight is None and self.learner.width and call.options is self.options
        if call.options.target is None:
            self.ranks.device, batches = call.z.device, None
            self._take(call.data, rows, call.options, self.labelling, ranks, learning)
        elif not quick or (batches := intake.look_up(f, s, rows, self.learner.propensities)) is None:
            labelling = self.labelling
            self.ranks.device, queued = call.z.device, sum(queued.batches.total_rows for queued in self.queue)
            now, batches = self._take(call.data, rows, call.options, labelling, ranks, learning, queued)
            if learning and batches.total_rows:
                if now.schemas != labelling.schemas:
                    self._check_growth()
                    self.queue[:] = [queued._replace(pricing=None) for queued in self.queue]
                self._adopt(call.options)
                with default_modes(call.z):
                    self.learner.prepare(*now, width)
        if z is None and self.capture is not None:
            self.capture.clear()
        self.banding = banding
        return call, batches

    def _banded(self, data: tuple[Any, Any, Any], ranks: Processes, count: bool) -> tuple[Any, Banding]:
        """With the numbers of bands in place of each quantity. If these rows `count`, they move the bands first."""
        (f, s, sample_weight), banding = data, self.banding
        if count and quantities(s):
            if ranks.size > 1:  # One rank's bad input must raise on all before they gather.
                self._take((f, banding.numbered(s), sample_weight), None, self.options, self.labelling, ranks, False)
            banding = banding.counting(s, sample_weight, ranks)
        return (f, banding.numbered(s), sample_weight), banding

    def _check_growth(self) -> None:
        if self.options.adversary is not None or not isinstance(self.options.propensity, str):
            raise ValueError(
                "f or s holds labels that fit() did not see, and your own adversary or propensity model has no room "
                "for them. Call fit on rows that hold every label."
            )

    def _take(
        self,
        data: tuple[Any, Any, Any],
        size: int | None,
        options: Options,
        labelling: intake.Labelling,
        ranks: Processes,
        grow: bool,
        waiting: float = 0,
    ) -> intake.Taken:
        """`waiting` counts the rows that have been seen, but not yet stepped on."""
        rows, probable = self.learner.rows + waiting, options.target != "representation"
        return intake.take(*data, size, labelling, self.declared, ranks, grow=grow, rows_seen=rows, probable=probable)

    def _checked(self, z: Any, data: tuple[Any, Any, Any], trains: bool, ranks: Processes, width: int = 0) -> Call:
        self._settle_target()
        options, learner, capture = self.options, self.learner, self.capture if z is None else None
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
            if self.banding.histograms or quantities(data[1]):
                self.banding.check(data[1], learner.propensities)
            if z is not None:
                z = source = pick(z, None)
            elif capture is not None:
                newest = capture.peek(trains)
                z, source = newest.current(), newest.source
                if trains and capture.earlier[0] is not None:
                    capture.refuse_other_passes(outputs.rows_of(data[1]))
            else:
                raise ValueError("z is None, but no model is hooked. Pass z, or give the regularizer a model.")
            if not (trains and type(z) is Tensor and z.requires_grad and (z.shape, z.dtype) == self.usual):
                z = outputs.unsqueezed(given := z, data[1], learner.width or width or self.first_pass.width)
                if shape := outputs.lists(z, data[1], options):
                    z, data = z.reshape(-1), tuple(outputs.unlisted(part, shape) for part in data)
                inner = capture is not None and capture.layer is not capture.model
                z, options = outputs.as_matrix(z, learner.width or width, options, trains, inner)
                if (
                    trains and not z.requires_grad
                ):  # It is empty. This rank still joins the backward pass's collectives.
                    z = source = z.detach().requires_grad_()
                self.usual = (z.shape, z.dtype) if z is given and options is self.options and learner.width else None
            if learner.steps < c.CONFIRMATIONS:
                options = outputs.with_probabilities_detected(
                    options, source, capture.layer if capture and not capture.select else None
                )
            values = z
            if not (z.is_cpu or z.is_meta) and (any(map(on_device, data)) or not options.from_logits):
                values, data = self._fetched(z, options, data)
            if not (options.from_logits or values.is_meta):
                outputs.check_probabilities(values.detach(), options)
        except Exception as error:
            intake.report_failure(error, ranks)
            raise
        return Call(z, source, values, data, options)
