"""Encodes batch after batch under one growing schema, on which all ranks agree.

Each training call starts with one small all-reduce: rows, weight, "my input is bad" and "I have new labels".
Labels are gathered only when some rank has new ones, and one rank's bad input raises on all instead of hanging them.
"""

from typing import NamedTuple

import numpy as np

from .inputs import Batch, Declared, Rows, Schema
from .inputs.schema import Values
from .ranks import Ranks


class Proposal(NamedTuple):
    """One rank's rows, checked and encoded as far as the known labels go."""

    rows: Rows
    schema: Schema
    values: Values
    batch: Batch


def propose(rows: Rows, schema: Schema | None, declared: Declared) -> Proposal | None:
    """None if there is no schema yet and no row to infer one from."""
    if schema is None:
        if not rows.size:
            return None
        schema = Schema.infer(rows, declared)
    values = schema.check(rows)
    return Proposal(rows, schema, values, schema.encode(values, rows))


def report_failure(error: Exception, ranks: Ranks) -> None:
    """Stand in for `settle` on a rank whose input was refused."""
    ranks.sum(np.array([0.0, 0.0, 1.0, 0.0]))
    ranks.gather(f"{type(error).__name__}: {error}")


def settle(
    proposal: Proposal | None, rows: Rows, ranks: Ranks, *, grow: bool, rows_seen: float
) -> tuple[Schema, Batch] | None:
    """The schema that now holds, and the batch with the totals of all ranks. Unless `grow`, unknown rows are dropped."""
    header = np.zeros(4)
    if proposal is not None:
        known = proposal.batch.known()
        batch = proposal.batch if grow else known
        if ranks.size == 1 and batch is known:
            return proposal.schema, batch
        header[:] = batch.total_rows, batch.total_weight, 0, batch is not known
    ((total_rows, total_weight, failed, novel),) = ranks.sum(header)
    if failed:
        causes = (f"rank {rank}: {cause}" for rank, cause in enumerate(ranks.gather("")) if cause)
        raise RuntimeError(f"Another rank's input was refused. {' '.join(causes)}")

    if novel:
        schema = _merged(ranks.gather(_news(proposal)), rows_seen + total_rows)
        batch = schema.encode(schema.check(rows) if proposal is None else proposal.values, rows)
    elif proposal is None:
        return None
    else:
        schema = proposal.schema
    batch.total_rows, batch.total_weight = float(total_rows), float(total_weight)
    return schema, batch


class _News(NamedTuple):
    schema: Schema
    f: list[np.ndarray]
    s: list[np.ndarray]


def _news(proposal: Proposal | None) -> _News | None:
    """One row for each combination of labels that this rank has and the schema lacks."""
    if proposal is None or not len(proposal.batch):
        return None
    _, schema, values, batch = proposal
    return _News(schema, _distinct(values.f, batch.stratum < 0), _distinct(values.s, batch.group < 0))


def _distinct(columns: list[np.ndarray], unknown: np.ndarray) -> list[np.ndarray]:
    if not columns:
        return []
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
    f = [np.concatenate(parts) for parts in zip(*(item.f for item in news), strict=True)]
    s = [np.concatenate(parts) for parts in zip(*(item.s for item in news), strict=True)]
    return schema.extended(f, s, rows_seen)
