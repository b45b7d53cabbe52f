"""Encodes batch after batch under one growing schema, on which all ranks agree.

Each training call starts with one small all-reduce: rows, weight, "my input is bad" and "I have new labels".
Labels are gathered only when some rank has new ones, and one rank's bad input raises on all instead of hanging them.
"""

from typing import Any, NamedTuple

import numpy as np

from .._runtime.ranks import Ranks
from ..inputs import Batch, Declared, Schema, read
from ..inputs.spelling import respelt


class Taken(NamedTuple):
    schema: Schema  # the one that now holds
    batch: Batch  # with the totals of all ranks
    unknown: bool  # on some rank, rows were dropped for labels that the schema lacks


def report_failure(error: Exception, ranks: Ranks) -> None:
    """Stand in for `take` on a rank whose input was refused."""
    ranks.add_up(np.array([0.0, 0.0, 1.0, 0.0]))
    ranks.gather(f"{type(error).__name__}: {error}")


def take(
    arguments: dict[str, Any],
    sample_weight: Any,
    size: int | None,
    schema: Schema | None,
    declared: Declared,
    ranks: Ranks,
    *,
    grow: bool,
    rows_seen: float,
    probable: bool,
) -> Taken | None:
    """Encode one call. New labels extend the schema if `grow`. None if there is no schema, and no row to infer one."""
    header, values = np.zeros(4), None
    try:
        rows = read(arguments, sample_weight, size, probable=probable)
        if schema is None and rows.size:
            schema = Schema.infer(rows, declared)
        if schema is not None:
            values = schema.check(rows)
            encoded = schema.encode(values, rows)
            known = encoded.known()
            batch = encoded if grow else known
            header[:] = batch.total_rows, batch.total_weight, 0, known is not encoded
    except Exception as error:
        report_failure(error, ranks)
        raise

    ranks.add_up(header)
    total_rows, total_weight, failed, novel = header.tolist()
    if failed:
        causes = (f"rank {rank}: {cause}" for rank, cause in enumerate(ranks.gather("")) if cause)
        raise RuntimeError(f"Another rank's input was refused. {' '.join(causes)}")
    if novel and grow:
        news = None
        if schema is not None and values is not None and rows.size:
            groups = values.s if schema.probable else _distinct(values.s, batch.group < 0)
            news = _News(schema, _distinct(values.f, batch.stratum < 0), groups, schema.literal(rows))
        schema = _merged(ranks.gather(news), rows_seen + total_rows)
        batch = schema.encode(schema.check(rows), rows)
    if schema is None:
        return None
    batch.total_rows, batch.total_weight = total_rows, total_weight
    return Taken(schema, batch, bool(novel) and not grow)


class _News(NamedTuple):
    """One row for each combination of labels that a rank has and the schema lacks."""

    schema: Schema
    f: list[np.ndarray]
    s: list[np.ndarray]
    literal: list[bool]


def _distinct(columns: list[np.ndarray], unknown: np.ndarray) -> list[np.ndarray]:
    if not columns:
        return []
    if len(columns) == 1:
        return [np.unique(columns[0][unknown])]
    records = np.unique(np.rec.fromarrays([column[unknown] for column in columns]))
    return [np.array(records[name]) for name in records.dtype.names or ()]


def _merged(gathered: list[_News | None], rows_seen: float) -> Schema:
    news = [item for item in gathered if item is not None]
    schema = news[0].schema
    for other in news:
        if (other.schema.f, other.schema.s) != (schema.f, schema.s):
            ours, theirs = (
                [(field.title, field.kind, field.text) for field in s.f + s.s] for s in (schema, other.schema)
            )
            raise ValueError(
                f"The ranks disagree about the columns of f and s, as (name, kind, text): {ours} and {theirs}."
            )
    columns = [np.concatenate(parts) for parts in zip(*(item.f + item.s for item in news), strict=True)]
    strata = len(schema.categorical)
    for at, values in enumerate(columns):  # two ranks may each have met a spelling of one new label
        if not any(item.literal[at] for item in news):
            known = schema.strata.values(at) if at < strata else schema.groups.values(at - strata)
            columns[at] = respelt(values, known)
    return schema.extended(columns[:strata], columns[strata:], rows_seen)
