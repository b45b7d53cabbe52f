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
    """A loss term that makes a model's output independent of a sensitive attribute `s`, given fair variables `f`.

    The tensor that it reads is called z. Add `reg(f=..., s=...)` to the loss after each forward pass. The regularizer
    has no parameters or buffers, so your optimizer and DDP never see it, and the model keeps its type and its keys.
    `weight`, `max_gap`, `min_ratio` and `threshold` may be assigned during a run. The other options are fixed.

    Args:
        model: The model to hook. Without one, pass z to each call.
        layer: The submodule whose output is z, or its dotted name. By default z is the model's own output.
        target: What z holds. "decision" is for logits of shape (n,), (n, 1) or (n, classes). "score" is for one score
            a row, which is made fair at every cut-off. "labels" is for (n, labels) independent logits. "mean" is for
            regression outputs. "representation" is for any tensor with rows first, and uses the method DCFR.
            By default the other options, the shape of z and the first backward pass decide.
        weight: The penalty's strength. By default it follows the scale of your loss. 0 gives exactly the plain model.
        max_gap: The largest gap to allow, such as 0.05. A representation takes no budget.
        min_ratio: The least ratio of two groups' rates to allow, such as 0.8. It is for decisions and labels.
        favourable: The class whose rates `min_ratio` compares. By default the ratio must hold for every class.
        threshold: The probability above which a decision is positive, 0.5 by default. Labels may have a list.
        positive_rate: The share of the rows to accept, in place of `threshold`. `reg.threshold` then follows.
        from_logits: False if z holds probabilities. The output of a sigmoid or a softmax is recognised without it.
        select: A function that picks or pools z from the hooked output. An output with `.logits` needs none.
        propensity: How P(S | F) is estimated: "auto", "counts", "logistic", "mlp", or a scikit-learn classifier.
        categorical: The names or positions of columns of `f` that are categories whatever their dtype, or True for all.
        continuous: The same for quantities. Otherwise floats and dates are continuous, and all else is categorical.
        adversary: For a representation, a function `(in_features, out_features) -> nn.Module` that builds your own
            adversary. It reads z and then F, and gives one logit for two groups, or else one for each. It needs `fit`.
        optimizer: For a representation, a function `(parameters) -> Optimizer` in place of the adversary's Adam.
        adversary_steps: For a representation, the adversary's steps on each batch, 5 by default.
        seed: The seed of a private generator. Torch's global one is left as it was.
        process_group: The ranks that share each batch. By default it is all of them, if torch.distributed is running.

    Raises:
        ValueError: An option is out of range or does not apply to the target, or `layer` is not in the model.

    Examples:
        >>> rows = cfreg.datasets.load_adult()[0]
        >>> model = torch.nn.Linear(rows.x.shape[1], 1)
        >>> reg = cfreg.ConditionalFairnessRegularizer(model, target="decision")
        >>> loss = torch.nn.functional.binary_cross_entropy_with_logits(model(rows.x)[:, 0], rows.y)
        >>> (loss + reg(f=rows.f, s=rows.s)).backward()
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
        """The target in use. It is None until the first z, or the first backward pass, has settled it."""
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
        """The probability above which a decision is positive. Ship it with the model.

        With `positive_rate` it is learnt, and asking for it before the first step is a RuntimeError.
        """
        return self._loop.threshold()

    @property
    def within_budget(self) -> bool:
        """The latest rows given to `validate` meet the budget, with room for their sampling error. False before any."""
        if not self._loop.options.budget:
            raise ValueError("within_budget needs a budget. Give the regularizer max_gap or min_ratio.")
        self._loop.settle()
        return self._loop.validation.latest.within(self._loop.options.budget)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ASSIGNABLE:
            self._loop.assign(name, value)
        elif name in _FIXED:
            raise AttributeError(f"{name} is fixed: only {', '.join(ASSIGNABLE)} can change. Create a new regularizer.")
        else:
            super().__setattr__(name, value)

    @outside_graphs
    def forward(self, z: Tensor | None = None, *, f: Any, s: Any, sample_weight: Any = None) -> Tensor:
        """Return the penalty on a batch, and learn from that batch. This is `penalty` and `adversary_step` in one.

        Args:
            z: Floats with the n rows first. By default it is the hooked output of the latest forward pass.
            f: The fair variables: one column of n values, a table or dict of columns, or None for demographic parity.
            s: The groups: one column, several for their intersections, or an `Each`, `Quantity` or `Probabilities`.
            sample_weight: (n,) weights. Rows with a weight of 0 are ignored.

        Returns:
            A scalar to add to the loss. Under `no_grad` it is 0, and nothing is learnt.

        Raises:
            ValueError: The lengths differ, a column has changed its kind, or z does not suit the target.
            RuntimeError: The hook has captured nothing, or two forward passes feed one loss.
        """
        loop = self._loop
        if not loop.learning(z, self.training):
            return loop.nothing(z)
        penalty = loop.penalty(z, (f, s, sample_weight), True, later=False)
        if loop.queue:
            loop.step()
        return penalty

    @outside_graphs
    def penalty(self, z: Tensor | None, f: Any, s: Any, *, sample_weight: Any = None) -> Tensor:
        """Return the penalty on a micro-batch, and queue it for `adversary_step` if gradients flow to z.

        The arguments and errors are those of `forward`, and `z=None` takes the hooked output.
        """
        return self._loop.penalty(z, (f, s, sample_weight), self._loop.learning(z, self.training), later=True)

    @outside_graphs
    def adversary_step(self, z: Tensor | None = None, f: Any = ..., s: Any = ..., *, sample_weight: Any = None) -> None:
        """Learn from all the queued batches, before or after your backward pass.

        Given a batch as in `forward`, it learns from that in place of the queue, also under `no_grad`.
        """
        if f is not ... and s is not ...:
            self._loop.replace_queue(z, (f, s, sample_weight))
        elif f is not ... or s is not ... or z is not None or sample_weight is not None:
            raise TypeError("adversary_step takes no arguments, or a batch with both f and s (f=None for parity).")
        self._loop.step()

    def fit(self, *, f: Any, s: Any, sample_weight: Any = None) -> "ConditionalFairnessRegularizer":
        """Estimate P(S | F) from the whole training set, and return the regularizer.

        This is needed only if the batches are not shuffled, or with your own adversary or propensity model. The
        estimate stays frozen until a new label comes. The arguments are those of `forward`. Every rank must call it.
        """
        self._loop.fit((f, s, sample_weight))
        return self

    @outside_graphs
    def validate(
        self, z: Tensor | None = None, *, f: Any, s: Any, sample_weight: Any = None, steer: bool | None = None
    ) -> None:
        """Measure the gap on rows that the model does not train on. Call it after each forward pass on them.

        All calls since the last training step count as one set of rows, whose gap is `stats()["validation_gap"]`.
        Every rank must call it. The other arguments and the errors are those of `forward`.

        Args:
            steer: Whether training closes the gap of these rows from now on. Audit on other rows if it does.
                It is True by default, unless z comes from a copy of the model, or this step's state has been saved.
        """
        self._loop.validate(z, (f, s, sample_weight), steer)

    def stats(self) -> dict[str, float]:
        """Return running figures for any logger: `gap` or `adversary_accuracy`, `weight` and `coverage`.

        Each is NaN until it is known. `min_ratio` adds `ratio`, and `validate` adds `validation_gap` and the like.
        Under `Each` these are the worst attribute's, and a key such as `gap/race` is one attribute's own.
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

        The model need not have been trained with cfreg. If this raises, the model is unchanged. Under
        torch.distributed, every rank calls it with its own rows. The other arguments are those of `cfreg.repair`.

        Args:
            x: The model's input for n rows that training has not seen, or a dict of its keywords. Without `f` and `s`,
                it is an iterable of batches. Each is `(x, f, s)`, or a dict with those keys and any of "y", "cluster"
                and "sample_weight".
            max_gap: A budget in place of the regularizer's own, as is `min_ratio`.
            batch_size: The rows of `x` in one forward pass.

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
        """Take the hook off the model. The regularizer still works on a z that you pass in.

        It warns unless the recent training rows show the gap to be within the budget, or within 0.05 without one.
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
