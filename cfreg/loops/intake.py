"""Encodes batch after batch under growing schemas, on which all ranks agree.

Each training call starts with one small all-reduce: rows, weights, "my input is bad" and "I have new labels".
Labels are gathered only when some rank has new ones, and one rank's bad input raises on all instead of hanging them.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..constraint import Processes
from ..constraint.propensity import Propensity
from ..data import Batch, Batches, Declared, Each, Rows, Schema, read_each
from ..data.categories import joint
from ..data.each import MAX_ATTRIBUTES, attributes
from ..data.spelling import respelt

# The shape of the all-reduce: two flags, everyone's rows and weight, and each attribute's.
_HEADER = 2 + MAX_ATTRIBUTES, 2


class Labelling(NamedTuple):
    names: list[str]  # of all attributes; empty before the first call
    schemas: dict[str, Schema]  # of those that have been known for some row


class Taken(NamedTuple):
    labelling: Labelling  # the one that now holds
    batches: Batches  # with the totals of all ranks


def report_failure(error: Exception, ranks: Processes) -> None:
    """Stand in for `take` on a rank whose input was refused."""
    header = np.zeros(_HEADER)
    header[0, 0] = 1
    ranks.add_up(header)
    ranks.gather(f"{type(error).__name__}: {error}")


def look_up(f: Any, s: Any, size: int, propensities: Mapping[str, Propensity]) -> Batches | None:
    """The short way, for one process and arrays of known labels. None sends a batch the long way."""
    columns, parts = dict(sorted(s.columns.items())) if type(s) is Each else {"": s}, {}
    for name, column in columns.items():
        if name not in propensities or (batch := propensities[name].schema.look_up(f, column, size)) is None:
            return None
        parts[name] = batch
    return Batches(parts, size, None, size, size) if len(parts) == len(propensities) else None


def take(
    f: Any,
    s: Any,
    sample_weight: Any,
    size: int | None,
    labelling: Labelling,
    declared: Declared,
    ranks: Processes,
    *,
    grow: bool,
    rows_seen: float,
    probable: bool,
) -> Taken:
    """Encode one call. New labels extend the schemas if `grow`."""
    header, schemas, parts = np.zeros(_HEADER), dict(labelling.schemas), {}
    try:
        cohort, names = read_each({"f": f, "s": s}, sample_weight, size, probable=probable), list(attributes(s))
        if labelling.names and sorted(names) != sorted(labelling.names):
            now, before = (f"Each({found})" if found != [""] else "one attribute" for found in (names, labelling.names))
            raise ValueError(f"s changed: it is {now}, but was {before} at first use.")
        size, weight = cohort.everyone.size, cohort.everyone.weight
        header[1] = size, size if weight is None else weight.sum()
        for at, (name, rows) in enumerate(sorted(cohort.attributes.items()), 2):
            if name not in schemas and rows.size and grow:
                schemas[name] = Schema.infer(rows, declared)
            if schema := schemas.get(name):
                encoded = schema.encode(schema.check(rows), rows)
                familiar = encoded.familiar(schema)
                parts[name] = batch = encoded if grow else familiar
                header[at], header[0, 1] = (
                    (batch.total_rows, batch.total_weight),
                    header[0, 1] or familiar is not encoded,
                )
    except Exception as error:
        report_failure(error, ranks)
        raise

    ranks.add_up(header)
    (failed, novel), (total_rows, total_weight), *totals = header[: 2 + len(names)].tolist()
    if failed:
        causes = (f"rank {rank}: {cause}" for rank, cause in enumerate(ranks.gather("")) if cause)
        raise RuntimeError(f"Another rank's input was refused. {' '.join(causes)}")
    if novel and grow:
        mine = {
            name: _NewLabels.of(schemas[name], cohort.attributes[name], batch)
            for name, batch in parts.items()
            if len(batch)
        }
        named, new_labels = zip(*ranks.gather((sorted(names), mine)), strict=True)
        if any(theirs != named[0] for theirs in named):
            raise ValueError(f"The ranks disagree about the attributes of s: {named}.")
        for name in sorted({name for theirs in new_labels for name in theirs}):
            rows, found = cohort.attributes[name], [theirs[name] for theirs in new_labels if name in theirs]
            schemas[name] = schema = _merged(found, rows_seen + total_rows)
            parts[name] = schema.encode(schema.check(rows), rows)
    for name, (count, weight) in zip(sorted(names), totals, strict=True):
        if count:
            parts[name].total_rows, parts[name].total_weight = count, weight
        else:
            parts.pop(name, None)
    batches = Batches.of(parts, cohort.everyone)
    batches.total_rows, batches.total_weight = total_rows, total_weight
    return Taken(Labelling(labelling.names or names, dict(sorted(schemas.items()))), batches)


class _NewLabels(NamedTuple):
    """One row for each combination of labels that a rank has and the schema lacks."""

    schema: Schema
    columns: list[np.ndarray]  # F's categorical ones, then S's
    literal: list[bool]

    @classmethod
    def of(cls, schema: Schema, rows: Rows, batch: Batch) -> "_NewLabels":
        values = schema.check(rows)
        groups = values.s if schema.probable else _distinct(values.s, batch.group < 0)
        return cls(schema, _distinct(values.f, batch.stratum < 0) + groups, schema.literal(rows))


def _distinct(columns: list[np.ndarray], unknown: np.ndarray) -> list[np.ndarray]:
    if not columns or not unknown.any():
        return [column[:0] for column in columns]
    first = np.unique(joint([column[unknown] for column in columns]), return_index=True)[1]
    return [column[unknown][first] for column in columns]


def _merged(new_labels: list[_NewLabels], rows_seen: float) -> Schema:
    schema = new_labels[0].schema
    for other in new_labels:
        if (other.schema.f, other.schema.s) != (schema.f, schema.s):
            ours, theirs = (
                [(field.title, field.kind, field.text) for field in s.f + s.s] for s in (schema, other.schema)
            )
            raise ValueError(
                f"The ranks disagree about the columns of f and s, as (name, kind, text): {ours} and {theirs}."
            )
    columns = [np.concatenate(parts) for parts in zip(*(item.columns for item in new_labels), strict=True)]
    strata = len(schema.categorical)
    for at, values in enumerate(columns):  # two ranks may each have met a spelling of one new label
        if not any(item.literal[at] for item in new_labels):
            known = schema.strata.values(at) if at < strata else schema.groups.values(at - strata)
            columns[at] = respelt(values, known)
    grown = schema.extended(columns[:strata], columns[strata:], rows_seen)
    return schema if (grown.strata.size, grown.groups.size) == (schema.strata.size, schema.groups.size) else grown
