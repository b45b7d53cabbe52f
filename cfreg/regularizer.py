"""The public front. It holds the interface, and hands each call on to `loops`."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from torch import Tensor, nn
from torch.optim import Optimizer

from .constraint import Options
from .constraint.options import ASSIGNABLE
from .data import ColumnChoice, Declared
from .loops import saving
from .loops.hooks import Capture
from .loops.loop import Loop
from .loops.modes import outside_graphs
from .loops.ranks import Ranks
from .storage import retired
from .storage.records import public

if TYPE_CHECKING:
    from .repairing.result import Repair


@public
class ConditionalFairnessRegularizer(nn.Module):
    """A penalty that makes z independent of a sensitive attribute `s` given fair variables `f`.

        reg = ConditionalFairnessRegularizer(model)
        loss = criterion(model(x), y) + reg(f=occupation, s=sex)

    It owns and trains its adversary and its estimate of P(S | F). None of that is registered as a parameter or a
    buffer, so the user's optimizer and DDP never see it, and the model keeps its type and its keys.

    Args:
        model: The model to hook. Without one, pass z to each call.
        layer: The submodule whose output is z, or its dotted name. By default the model's own output.
        target: What z is. "representation": anything, made independent of S given F (the paper's DCFR).
            "decision": class scores, whose hard decisions are made fair. "labels": independent yes-or-no logits.
            "score": one score, made fair at every cut-off. "mean": a regression output, whose means are made equal.
            By default an option may call for "decision", and one column is a "score". For several, the first backward
            pass decides: under a softmax loss two are a "score" and more a "decision". Else z is a "representation".
        weight: By default the penalty finds the loss's scale, and the strength that it needs. A number is the paper's
            λ, and 0 gives exactly the plain model. It may be reassigned, as may the next three.
        max_gap: The gap to allow, for any target but "representation". The weight in force then adapts.
        min_ratio: For decisions and labels, the least ratio to allow between two groups' adjusted favourable rates.
        threshold: The probability above which a binary decision is positive, 0.5 by default. For labels, one or
            one each.
        positive_rate: In place of `threshold`, the share of rows to accept. `reg.threshold` then follows.
        favourable: The class that `min_ratio` counts. By default the ratio must hold for each.
        from_logits: False if z holds probabilities. Those straight from a sigmoid or a softmax need no such word.
        select: Picks or pools z out of the hooked output. An output with `.logits` needs none.
        propensity: "counts", "logistic", "mlp", "auto", or an estimator with `fit` and `predict_proba`.
        categorical: Names or positions of columns of `f` that are categories whatever their dtype, or True for all.
        continuous: The same for quantities. Otherwise floats are continuous and everything else is categorical.
        adversary: `(in_features, out_features) -> nn.Module` giving logits, in place of the built-in network.
        optimizer: `(parameters) -> Optimizer` for the representation adversary.
        adversary_steps: Steps of the representation adversary per batch, 5 by default.
        seed: Seeds a private generator; torch's global one is left as it was.
        process_group: The ranks to agree with. By default all, if torch.distributed is running.
    """

    def __init__(
        self,
        model: nn.Module | None = None,
        layer: str | nn.Module | None = None,
        *,
        target: str | None = None,
        weight: float | None = None,
        max_gap: float | None = None,
        min_ratio: float | None = None,
        favourable: int | None = None,
        threshold: float | Sequence[float] | None = None,
        positive_rate: float | None = None,
        from_logits: bool = True,
        select: Callable[[Any], Tensor] | None = None,
        propensity: Any = "auto",
        categorical: ColumnChoice = None,
        continuous: ColumnChoice = None,
        adversary: Callable[[int, int], nn.Module] | None = None,
        optimizer: Callable[[Iterable[nn.Parameter]], Optimizer] | None = None,
        adversary_steps: int | None = None,
        seed: int = 0,
        process_group: Any = None,
    ) -> None:
        super().__init__()
        options = Options.given(
            target=target, weight=weight, max_gap=max_gap, min_ratio=min_ratio, favourable=favourable,
            threshold=threshold, positive_rate=positive_rate, from_logits=from_logits, propensity=propensity,
            adversary=adversary, optimizer=optimizer, adversary_steps=adversary_steps, seed=seed,
        )  # fmt: skip
        self._loop = Loop(options, Declared(categorical, continuous), Ranks(process_group))
        if model is None and (layer is not None or select is not None):
            raise ValueError("layer and select say where to find z in a model, but model is None.")
        if select is not None and not callable(select):
            raise TypeError(f"select must be a function of the hooked output, but is {select!r}.")
        if model is not None:
            self._loop.capture = Capture.attach(model, layer, select)

    @property
    def target(self) -> str | None:
        """None until the first z, or the first backward pass, has settled it."""
        self._loop.settle()
        return self._loop.options.target

    @property
    def weight(self) -> float | None:
        return self._loop.options.weight

    @property
    def max_gap(self) -> float | None:
        return self._loop.options.max_gap

    @property
    def min_ratio(self) -> float | None:
        return self._loop.options.min_ratio

    @property
    def threshold(self) -> Any:
        """A probability. With `positive_rate` it is the one that accepts that share of rows: ship it with the model.

        Asking for that before it has been learnt is an error.
        """
        return self._loop.threshold()

    @property
    def within_budget(self) -> bool:
        """The latest rows given to `validate` meet the budget, with room for their sampling error. False before any."""
        if not self._loop.options.goal:
            raise ValueError("within_budget needs a budget. Give the regularizer max_gap or min_ratio.")
        self._loop.settle()
        return self._loop.validation.latest.within(self._loop.options.goal)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ASSIGNABLE:
            self._loop.assign(name, value)
        elif name in _FIXED:
            raise AttributeError(f"{name} is fixed: only {', '.join(ASSIGNABLE)} can change. Create a new regularizer.")
        else:
            super().__setattr__(name, value)

    @outside_graphs
    def forward(self, z: Tensor | None = None, *, f: Any, s: Any, sample_weight: Any = None) -> Tensor:
        """`penalty` and `adversary_step` in one. Where no gradient flows to z, it is 0 and changes nothing."""
        loop = self._loop
        if not loop.learning(z, self.training):
            return loop.nothing(z)
        penalty = loop.penalty(z, (f, s, sample_weight), True, later=False)
        if loop.queue:
            loop.step()
        return penalty

    @outside_graphs
    def penalty(self, z: Tensor | None, f: Any, s: Any, *, sample_weight: Any = None) -> Tensor:
        """The weighted scalar to add to the loss. `z=None` takes the hooked one.

        Where gradients flow to z, the detached batch is queued for `adversary_step`. Otherwise nothing changes.
        """
        return self._loop.penalty(z, (f, s, sample_weight), self._loop.learning(z, self.training), later=True)

    @outside_graphs
    def adversary_step(self, z: Tensor | None = None, f: Any = ..., s: Any = ..., *, sample_weight: Any = None) -> None:
        """Train the adversary and the running estimates, before or after the user's backward pass.

        With no arguments it trains on all queued batches. Given a batch (`z=None`: freshly hooked), it trains on
        that in place of the queue, also under `no_grad` or in eval mode.
        """
        if f is not ... and s is not ...:
            self._loop.replace_queue(z, (f, s, sample_weight))
        elif f is not ... or s is not ... or z is not None or sample_weight is not None:
            raise TypeError("adversary_step takes no arguments, or a batch with both f and s (f=None for parity).")
        self._loop.step()

    def fit(self, *, f: Any, s: Any, sample_weight: Any = None) -> "ConditionalFairnessRegularizer":
        """Estimate P(S | F) from the whole training set, and freeze it for as long as no new label comes.

        Under torch.distributed every rank calls this, with its shard or with everything.
        """
        self._loop.fit((f, s, sample_weight))
        return self

    @outside_graphs
    def validate(
        self, z: Tensor | None = None, *, f: Any, s: Any, sample_weight: Any = None, steer: bool | None = None
    ) -> None:
        """Take in rows that the model does not train on, in one call or in many, after each forward pass on them.

        If they `steer`, the gap that is closed from then on is theirs, and they are spent: audit on others. By default
        they do, unless z comes from a copy of the hooked model, or this step's steering has already been saved.
        `stats()["validation_gap"]` is that of all the calls since the last training step that steer as the latest does.
        Every rank must call this.
        """
        self._loop.validate(z, (f, s, sample_weight), steer)

    def stats(self) -> dict[str, float]:
        """Running figures for any logger, NaN until known: `gap` or `adversary_accuracy`, `weight` and `coverage`.

        `min_ratio` adds `ratio`. `validate` adds the held-out rows' own, such as `validation_gap`. Under `Each` these
        are the worst attribute's, and `gap/race` is one attribute's own.
        """
        return self._loop.stats()

    @outside_graphs
    def finish(
        self,
        x: Any,
        *,
        f: Any = ...,
        s: Any = ...,
        y: Any = None,
        max_gap: float | None = None,
        min_ratio: float | None = None,
        reference: Any = None,
        pairs: str = "all",
        certify: Any = 0.5,
        confidence: float = 0.95,
        cluster: Any = None,
        sample_weight: Any = None,
        batch_size: int = 256,
    ) -> "Repair":
        """Correct the model's last linear layer in place until it meets the budget, and take the hook off.

            record = reg.finish(held_out_x, f=f, s=s)
            record.to_html("certificate.html")

        The model need not have been trained with cfreg. If this raises, it is as it was. Under torch.distributed,
        every rank calls this with its own rows.

        Args:
            x: The model's input for rows that training has not seen, or a dict of its keywords. Without `f` and `s`,
                batches such as a DataLoader's: each `(x, f, s)`, or a dict with those keys and any of "y", "cluster"
                and "sample_weight".
            max_gap: With `min_ratio`, a budget in place of the regularizer's own. One of them must have one.
            batch_size: The rows of `x` in one forward pass.

        The other arguments are those of `cfreg.repair`.

        Returns:
            The record. If it is not `certified`, the model has the best effort, and `rows_needed` says what is lacking.

        Raises:
            ValueError: There is no budget, the output is not a linear layer's, or that layer is tied or frozen.
        """
        from .repairing.finishing import finish

        given = {"f": f, "s": s, "y": y, "cluster": cluster, "sample_weight": sample_weight}
        return finish(
            self._loop, x, given, batch_size, certify,
            max_gap=max_gap, min_ratio=min_ratio, reference=reference, pairs=pairs, confidence=confidence,
        )  # fmt: skip

    def remove(self) -> None:
        """Take the hook off the model. Warn unless recent training rows show the gap to be within the budget, or .05.

        The regularizer still works on a z that is passed in.
        """
        self._loop.unhook()
        self._loop.conclude()

    def extra_repr(self) -> str:
        given = {
            name: getattr(self._loop.options, name) for name in ("weight", "max_gap", "min_ratio", "positive_rate")
        }
        return ", ".join([f"target={self.target!r}", *(f"{name}={v:g}" for name, v in given.items() if v is not None)])

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_loop": saving.pickled(self._loop)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        module, parts = (state, state["_loop"]) if "_loop" in state else retired.regularizer(state)
        super().__setstate__(module | {"_loop": saving.unpickled(parts)})

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        destination.update({prefix + key: value for key, value in saving.save(self._loop).items()})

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
        if not ours:  # A module's checkpoint may be from before it had a regularizer. A new one loses nothing by that.
            missing_keys += [prefix + "format_version"] * (not prefix or bool(self._loop.learner.steps))
            return
        try:
            saving.load(self._loop, ours)
        except (ValueError, RuntimeError) as error:
            error_msgs.append(f"Cannot load the regularizer: {error}.")


_FIXED = set(inspect.signature(ConditionalFairnessRegularizer).parameters) - set(ASSIGNABLE)
