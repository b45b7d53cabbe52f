"""The public front: it takes z, f and s from the user's loop and hands them to a target. It knows no target itself."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from . import intake, state, targets
from . import propensity as propensities
from ._runtime.alerts import warn
from .capture import Capture, pick
from .game import Game
from .inputs import Batch, ColumnChoice, Declared
from .modes import own_arithmetic
from .network import OptimizerFactory
from .options import AdversaryFactory, Options, non_negative
from .ranks import Ranks

MAX_QUEUE = 256
_LOCAL = Ranks.local()


class ConditionalFairnessRegularizer(nn.Module):
    """A penalty that makes z independent of a sensitive attribute `s` given fair variables `f`.

        reg = ConditionalFairnessRegularizer(model, target="decision")
        loss = criterion(model(x), y) + reg(f=occupation, s=sex)

    It owns and trains its adversary and its estimate of P(S | F). None of that is registered as a parameter or a
    buffer, so the user's optimizer and DDP never see it, and the model keeps its type and its keys.

    Args:
        model: The model to hook. Without one, pass z to each call.
        layer: The submodule whose output is z, or its dotted name. By default the model's own output.
        target: What z is. "representation": anything, made independent of S given F (the paper's DCFR).
            "decision": class scores, whose hard decisions are made fair. "mean": a regression output.
        weight: The paper's λ. It may be reassigned at any time, and 0 gives exactly the plain model.
        max_gap: For "decision" and "mean", the gap to allow. The weight in force then adapts.
        threshold: The probability above which a binary decision is positive.
        from_logits: False if z holds probabilities.
        select: Picks or pools z out of the hooked output. An output with `.logits` needs none.
        propensity: "counts", "logistic", "mlp", "auto", or an estimator with `fit` and `predict_proba`.
        categorical: Names or positions of columns of `f` that are categories whatever their dtype, or True for all.
        continuous: The same for quantities. Otherwise floats are continuous and everything else is categorical.
        adversary: `(in_features, out_features) -> nn.Module` giving logits, in place of the built-in network.
        optimizer: `(parameters) -> Optimizer` for the representation adversary.
        adversary_steps: Steps of the representation adversary per batch.
        seed: Seeds a private generator; torch's global one is left as it was.
        process_group: The ranks to agree with. By default all, if torch.distributed is running.
    """

    def __init__(
        self,
        model: nn.Module | None = None,
        layer: str | nn.Module | None = None,
        *,
        target: str = "representation",
        weight: float = 1.0,
        max_gap: float | None = None,
        threshold: float = 0.5,
        from_logits: bool = True,
        select: Callable[[Any], Tensor] | None = None,
        propensity: Any = "auto",
        categorical: ColumnChoice = None,
        continuous: ColumnChoice = None,
        adversary: AdversaryFactory | None = None,
        optimizer: OptimizerFactory | None = None,
        adversary_steps: int = 5,
        seed: int = 0,
        process_group: Any = None,
    ) -> None:
        super().__init__()
        self._options = Options(
            target, max_gap, threshold, from_logits, propensity, adversary, optimizer, adversary_steps, seed
        )
        self._kind = targets.choose(self._options)
        propensities.check(propensity)
        self._declared = Declared(categorical, continuous)
        self._ranks = Ranks(process_group)
        self.weight = weight
        if model is None and (layer is not None or select is not None):
            raise ValueError("layer and select say where to find z in a model, but model is None.")
        if select is not None and not callable(select):
            raise TypeError(f"select must be a function of the hooked output, but is {select!r}.")
        self._game: Game | None = None
        self._queue: list[tuple[Tensor, Batch]] = []
        self._has_fit = False  # by this object: a loaded state does not bring the user's own estimator
        self._idle_calls = 0
        self._capture = None if model is None else Capture(model, layer, select)

    @property
    def target(self) -> str:
        return self._options.target

    @property
    def weight(self) -> float:
        return self._weight

    @weight.setter
    def weight(self, value: float) -> None:
        self._weight = non_negative("weight", value)

    @torch.compiler.disable
    def forward(self, z: Tensor | None = None, *, f: Any, s: Any, sample_weight: Any = None) -> Tensor:
        """`penalty` and `adversary_step` in one. In eval mode or without grad it changes no state."""
        learning = self._learning()
        penalty = self._penalty(z, f, s, sample_weight, learning, queued=False)
        if learning:
            self._step_on_queue()
        return penalty

    @torch.compiler.disable
    def penalty(self, z: Tensor | None, f: Any, s: Any, *, sample_weight: Any = None) -> Tensor:
        """The weighted scalar to add to the loss. `z=None` takes the hooked one.

        In training, the detached batch is queued for `adversary_step`.
        """
        return self._penalty(z, f, s, sample_weight, self._learning(), queued=True)

    @torch.compiler.disable
    def adversary_step(self, z: Tensor | None = None, f: Any = ..., s: Any = ..., *, sample_weight: Any = None) -> None:
        """Train the adversary and the running estimates, before or after the user's backward pass.

        With no arguments it trains on all queued batches. Given a batch (`z=None`: freshly hooked), it trains on
        that in place of the queue, also under `no_grad` or in eval mode.
        """
        if f is not ... and s is not ...:
            with torch.inference_mode(False), torch.no_grad():
                z, batch = self._admit(z, f, s, sample_weight, learning=True)
                self._queue[:] = [] if batch is None else [(z.detach(), batch)]
        elif f is not ... or s is not ... or z is not None or sample_weight is not None:
            raise TypeError("adversary_step takes no arguments, or a batch with both f and s (f=None for parity).")
        self._step_on_queue()

    def fit(self, *, f: Any, s: Any, sample_weight: Any = None) -> "ConditionalFairnessRegularizer":
        """Estimate P(S | F) from the whole training set, and freeze it along with the levels and groups.

        Under torch.distributed every rank calls this, with its shard or with everything.
        """
        game = self._game
        taken = intake.take(
            {"f": f, "s": s}, sample_weight, None, game.schema if game else None, self._declared, self._ranks,
            grow=True, rows_seen=game.rows if game else 0,
        )  # fmt: skip
        if taken is None or not taken.batch.total_rows:
            raise ValueError("fit received no rows, or every sample_weight is 0.")
        schema, batch, _ = taken
        batch = Batch.join(self._ranks.gather(batch)).counted()
        if (batch.group == batch.group[0]).all():
            raise ValueError("s holds a single group, but fit needs the whole training set, with two or more.")
        if game and game.target and self._options.adversary and schema is not game.schema:
            raise ValueError("fit met new labels, but your own adversary is already built for those of the first fit.")
        with own_arithmetic(), torch.no_grad():
            game = game or Game(schema, self._options, self._ranks)
            game.fit(schema, batch)
        self._game, self._has_fit = game, True
        self._queue.clear()
        return self

    def stats(self) -> dict[str, float]:
        """Running figures for any logger, NaN until known: `gap` or `adversary_accuracy`, `weight` and `coverage`."""
        game = self._game
        target = game.target if game else None
        return {
            self._kind.statistic: target.progress() if target else math.nan,
            "weight": self._weight * (target.strength if target else 1.0),
            "coverage": game.propensity.coverage() if game else math.nan,
        }

    def remove(self) -> None:
        """Take the hook off the model. The regularizer still works on a z that is passed in."""
        if self._capture is not None:
            self._capture.remove()
            self._capture = None

    def extra_repr(self) -> str:
        budget = "" if self._options.max_gap is None else f", max_gap={self._options.max_gap:g}"
        return f"target={self._options.target!r}, weight={self._weight:g}{budget}"

    def _learning(self) -> bool:
        if not torch.is_grad_enabled():
            return False
        if self.training and (self._capture is None or self._capture.training):
            return True
        if self._game is None or not self._game.steps:
            self._idle_calls += 1
            if self._idle_calls == 100:
                warn(
                    "The penalty is still 0 after 100 calls with gradients, because the regularizer does not learn "
                    "in eval mode. If this is training, call model.train() first."
                )
        return False

    def _penalty(self, z: Tensor | None, f: Any, s: Any, sample_weight: Any, learning: bool, queued: bool) -> Tensor:
        if learning and len(self._queue) >= MAX_QUEUE:
            raise RuntimeError(
                f"penalty() has queued {MAX_QUEUE} batches, and the adversary has seen none of them. "
                "Call adversary_step() after each optimizer step, or use reg(f=f, s=s), which does both."
            )
        if queued and learning and isinstance(z, Tensor):
            z = z.clone()  # the user may change theirs in place before the step
        z, batch = self._admit(z, f, s, sample_weight, learning)
        target = self._game.target if self._game else None
        if batch is None or target is None or not batch.total_rows:
            return z[:0].sum()
        if self._weight:
            with own_arithmetic(z):
                # DDP averages the ranks' gradients, and each rank holds its part of a sum over all.
                penalty = target.penalty(z, batch, self._weight * (self._ranks.size if learning else 1))
        else:
            penalty = z[:0].sum()  # not 0 × the penalty, which would be NaN for an infinite z
        if learning:
            self._queue.append((z.detach(), batch))
        return penalty

    def _step_on_queue(self) -> None:
        if not self._queue:
            return
        assert self._game is not None
        z, batch = self._queue[0]
        if len(self._queue) > 1:
            z, batch = torch.cat([z for z, _ in self._queue]), Batch.join([batch for _, batch in self._queue])
        self._queue.clear()
        with own_arithmetic(z):
            self._game.step(z, batch, self._weight > 0)

    def _admit(
        self, z: Tensor | None, f: Any, s: Any, sample_weight: Any, learning: bool
    ) -> tuple[Tensor, Batch | None]:
        """Check a call and only then change anything. Gives z as (rows that count, width), and those rows encoded."""
        game, ranks, hooked = self._game, self._ranks if learning else _LOCAL, z is None
        try:
            self._check_fitted()
            z = self._checked_z(z, needs_grad=learning and self._weight > 0 and torch.is_grad_enabled())
        except Exception as error:
            intake.report_failure(error, ranks)
            raise

        batch = None
        if game and game.target and sample_weight is None and ranks.size == 1:
            batch = game.schema.look_up(f, s, z.shape[0])
        if batch is None and (
            taken := intake.take(
                {"f": f, "s": s}, sample_weight, len(z), game.schema if game else None, self._declared, ranks,
                grow=learning and not (game and game.fitted),
                rows_seen=(game.rows if game else 0) + sum(queued.total_rows for _, queued in self._queue),
            )
        ):  # fmt: skip
            schema, batch, unknown = taken
            if learning:
                with own_arithmetic(z):
                    game = game or Game(schema, self._options, self._ranks)
                    game.prepare(schema, z.shape[1])
                self._game = game
                if unknown:
                    game.warn_once("unknown", "f or s holds labels that fit() did not see. Those rows are left out.")
            if batch.keep is not None:
                z = z.index_select(0, torch.from_numpy(batch.keep).to(z.device))
        if hooked and self._capture is not None:
            self._capture.z = None
        return z, batch

    def _check_fitted(self) -> None:
        if not (self._has_fit or isinstance(self._options.propensity, str)):
            raise RuntimeError(
                "Your own propensity model needs reg.fit(f=..., s=...) on the training set first, also when a state "
                "was loaded: the estimator is not part of it."
            )
        if self._options.adversary is not None and not (self._game and self._game.fitted):
            raise RuntimeError(
                "Your own adversary needs reg.fit(f=..., s=...) first, which fixes its number of inputs."
            )

    def _checked_z(self, z: Any, needs_grad: bool) -> Tensor:
        if z is not None:
            z = pick(z, None)
        elif self._capture is not None:
            z = self._capture.peek()
        else:
            raise ValueError("z is None, but no model is hooked. Pass z, or give the regularizer a model.")
        target = self._game.target if self._game else None
        return self._kind.read_z(z, target.width if target else None, self._options, needs_grad)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_queue": []}  # a batch holds S, which must not travel with a checkpoint

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        saved = {
            "options": self._options.signature(),
            "seed": self._options.seed,
            "weight": self._weight,
            "game": self._game and self._game.state(),
        }
        destination.update({prefix + key: value for key, value in state.pack(saved).items()})

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        ours = {key.removeprefix(prefix): value for key, value in state_dict.items() if key.startswith(prefix)}
        if not ours:  # a checkpoint of the model alone, which strict=False accepts
            missing_keys.append(prefix + "format_version")
            return
        try:
            with torch.inference_mode(False):
                saved = state.unpack(ours)
                for name, value in self._options.signature().items():
                    if saved["options"][name] != value:
                        raise ValueError(f"the state has {name} {saved['options'][name]!r}, but this one has {value!r}")
                options = replace(self._options, seed=saved["seed"])
                game = saved["game"] and Game.from_state(saved["game"], options, self._ranks)
                self._declared.check(game.schema.f if game else ())
        except (ValueError, RuntimeError) as error:
            error_msgs.append(f"Cannot load the regularizer: {error}.")
            return
        self._options, self._weight, self._game = options, saved["weight"], game
        self._has_fit = self._has_fit and bool(game and game.fitted)
        self._queue.clear()
