"""`reg.finish`: runs the model on held-out rows, has the driver correct its last layer, and writes that layer."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..constraint import Options
from ..data.containers import concatenate, indexable, length, take
from ..loops.head import Collector, Head
from ..loops.loop import Loop
from ..loops.modes import default_modes
from .driver import certified_repair
from .layer import LayerRows
from .links import Link
from .result import Repair
from .terms import Terms

ROLES = ("f", "s", "y", "cluster", "sample_weight")
FINGERPRINT_FEATURES = 16  # The features that are enough to tell a row's copies from other rows, beside its scores.
ROUNDED_AWAY = 0.01  # The share of the decisions that the rounding of probabilities may change.
_BATCH = 'Each batch must be (x, f, s), or a dict with those keys and any of "y", "cluster" and "sample_weight"'


def finish(loop: Loop, x: Any, given: dict[str, Any], batch_size: int, certify: Any, **asked: Any) -> Repair:
    """With no `s` in `given`, `x` is the batches. `asked` holds the budget's options, if they are not the loop's."""
    if loop.capture is None:
        raise ValueError(
            "finish needs the hooked model, so it comes in place of remove(). If the hook is off, a new regularizer "
            "will do: ConditionalFairnessRegularizer(model, max_gap=...).finish(...)."
        )
    loop.settle()
    _terms(loop, 1, **asked)  # Before the forward passes, which may be long.
    collector = Collector(loop.capture)
    features, given = _gathered(loop, collector, x, given, batch_size)
    assert collector.head is not None
    weight, bias = (own if own is None else own.cpu() for own in collector.head.parameters())
    assert weight is not None
    if bias is not None:
        features, weight = (
            torch.cat([features, features.new_ones(len(features), 1)], 1),
            torch.column_stack([weight, bias]),
        )
    terms = _terms(loop, len(weight), collector.head, **asked)
    rows = LayerRows(features.to(weight.dtype), weight, _link(terms, collector.head, len(weight)), collector.name)
    with default_modes(), torch.no_grad():
        told = np.column_stack(
            [rows.scores(np.arange(len(features))).values, features[:, :FINGERPRINT_FEATURES].double()]
        )
        # Ranks may have been given the same rows, whatever the inputs are like.
        inputs = told if collector.fractions or loop.ranks.size > 1 else np.zeros(len(told))
        options = {"favourable": terms.options.favourable, "reference": asked["reference"]}
        record = certified_repair(rows, terms, certify, inputs, given, loop.declared, **options)
    if record._record.threshold is not None and collector.head.reading in ("sigmoid", "softmax", "second class"):
        _check_resolution(rows, record, collector.dtype)
    _write(collector.head, loop.ranks.gather(record._correction.parameters)[0])
    loop.finished(record.threshold)
    return record


def _terms(loop: Loop, outputs: int, head: Head | None = None, *, max_gap: Any, min_ratio: Any, **more: Any) -> Terms:
    options = loop.options
    if max_gap is None and min_ratio is None:
        max_gap, min_ratio = options.max_gap, options.min_ratio
    if max_gap is None and min_ratio is None:
        raise ValueError("finish needs a budget to certify: pass max_gap, min_ratio or both, as in max_gap=0.05.")
    one_score = outputs == 1 or (head is not None and head.reading in ("second class", "difference"))
    inner = loop.capture is not None and loop.capture.layer is not loop.capture.model
    target = options.target or ("score" if one_score else "representation" if inner else "decision")
    if min_ratio is not None and loop.given.target is None and target == "score":
        target = "decision"
    if target in ("labels", "representation"):
        raise ValueError(
            f'finish corrects a decision, a score or a mean, but the target is "{target}". Make a regularizer for the '
            "model's output with one of those targets. For several labels, finish each in turn, with select=."
        )
    return Terms.of(
        target, outputs if outputs > 2 else 1, max_gap=max_gap, min_ratio=min_ratio,
        favourable=options.favourable, positive_rate=options.positive_rate, seed=options.seed,
        threshold=None if options.threshold == Options.threshold else options.threshold, **more,
    )  # fmt: skip


def _link(terms: Terms, head: Head, outputs: int) -> Link:
    if terms.options.target != "mean":
        return "softmax" if outputs > 2 else "logistic"
    if head.reading in ("sigmoid", "second class") and outputs == 1 + (head.reading != "sigmoid"):
        return "logistic"
    if outputs > 1:
        raise ValueError(f"The model has {outputs} outputs, but finish corrects one mean. Pick each with select=.")
    return "identity"


def _check_resolution(rows: LayerRows, record: Repair, dtype: torch.dtype) -> None:
    """The certificate is about the logits. Probabilities in half precision may be too coarse to decide the same."""
    scores = rows.scored(rows.features, record._correction.parameters)
    shipped = torch.from_numpy(scores.predictions()).to(dtype) > record.threshold
    if (differing := (shipped.numpy() != scores.above(record.threshold)).mean()) > ROUNDED_AWAY:
        raise ValueError(
            f"The model's probabilities are {dtype}, which is too coarse for the threshold {record.threshold:.6g}: "
            f"rounding changes {differing:.0%} of the decisions. Return logits, or float32 probabilities."
        )


def _gathered(
    loop: Loop, collector: Collector, x: Any, given: dict[str, Any], batch_size: int
) -> tuple[Tensor, dict[str, Any]]:
    """The head's inputs and the other columns, of all ranks. One rank's bad input raises on all."""
    mine: Any = []
    try:
        with collector.running():
            if given["s"] is ...:
                mine = [(collector.features(batch.pop("x")), batch) for batch in _batches(x, given)]
            elif parts := [collector.features(part) for part in _split(x, batch_size)]:
                mine = [(torch.cat(parts), given)]
        if not mine:
            raise ValueError("finish received no rows.")
        for own, batch in mine:
            if len(own) != length(batch["s"]):
                raise ValueError(f"Lengths differ: s has {length(batch['s'])} rows, but x gives {len(own)}.")
    except Exception as error:
        mine = error
    finally:
        assert loop.capture is not None
        loop.capture.clear()
    if collector.head is not None:
        loop.ranks.device = collector.head.layer.weight.device
    every = loop.ranks.gather(repr(mine) if isinstance(mine, Exception) else mine)
    if isinstance(mine, Exception):
        raise mine
    if causes := [own for own in every if isinstance(own, str)]:
        raise RuntimeError(f"Another rank's input was refused. {causes[0]}")
    features, columns = zip(*(batch for own in every for batch in own), strict=True)
    return torch.cat(features), {role: concatenate([batch.get(role) for batch in columns]) for role in ROLES}


def _split(x: Any, size: int) -> Iterator[Any]:
    """Keywords that have no rows, such as flags, go to each part."""
    if isinstance(x, list | tuple) and x and isinstance(x[0], Tensor):
        raise TypeError("x is a list of tensors. Stack them, or pass several inputs as a dict of the model's keywords.")
    if not isinstance(x, Mapping):
        x = indexable(x)
        yield from (take(x, np.arange(start, min(start + size, length(x)))) for start in range(0, length(x), size))
        return
    rowed = {name: _split(own, size) for name, own in x.items() if np.ndim(own)}
    yield from ({**x, **dict(zip(rowed, parts, strict=True))} for parts in zip(*rowed.values(), strict=True))


def _batches(batches: Iterable[Any], given: dict[str, Any]) -> Iterator[dict[str, Any]]:
    if given["f"] is not ... or isinstance(batches, Mapping) or hasattr(batches, "shape"):
        raise TypeError("finish takes x with both f and s (f=None for parity), or batches of (x, f, s).")
    if apart := [role for role in ROLES[2:] if given[role] is not None]:
        raise TypeError(f"{apart[0]} cannot be matched to batches, which may be shuffled. {_BATCH}.")
    for batch in batches:
        if isinstance(batch, list | tuple) and len(batch) == 3:
            batch = dict(zip(("x", "f", "s"), batch, strict=True))
        if not isinstance(batch, Mapping) or not {"x", "f", "s"} <= set(batch) <= {"x", *ROLES}:
            found = list(batch) if isinstance(batch, Mapping) else f"{len(batch)} items"
            raise ValueError(f"{_BATCH}, but one has {found}.")
        if length(batch["s"]):
            yield dict(batch)


def _write(head: Head, parameters: Tensor) -> None:
    weight, bias = head.parameters()
    with torch.inference_mode(weight.is_inference()), torch.no_grad():
        weight.copy_(parameters[:, : weight.shape[1]])
        if bias is not None:
            bias.copy_(parameters[:, -1])
    torch.clear_autocast_cache()
