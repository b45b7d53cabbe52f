"""From the flags and the file's cells to a typed table in DuckDB."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import duckdb
import narwhals as nw
import numpy as np
import pyarrow as pa

from ..alerts import warn
from ..data.indicators import Indicators
from . import cells, reading

FIRST_ROWS = 10_000  # The rows in which merged cells are looked for.
MOST_REPEATS = 1_000  # The most copies of a counted row that are made at once. DuckDB holds each list of them whole.
INDICATED = "indicated group"  # The column that --indicators makes.
_SEVERAL = ("decision", "sensitive", "probabilities", "indicators", "given", "categorical", "continuous", "truth")
_SINGLE = ("by", "count", "weight", "cluster", "scores")


def table(options: Namespace, scratch: Path) -> Any:
    """The flags then have the file's own names for its columns.

    Rows that are alike are counted as they are read, so memory grows only with the different ones.
    """
    flags, parts = vars(options), list[pa.Table]()
    wanted = [*(name for flag in _SEVERAL for name in flags[flag]), *(flags[flag] for flag in _SINGLE if flags[flag])]
    wanted, places = list(dict.fromkeys([*wanted, *options.cuts])), dict[str, int]()
    for batch in reading.batches(options, wanted):
        if not parts:
            _rename(options, dict(zip(wanted, batch.column_names, strict=True)))
            places = {name: at for at, name in enumerate(batch.column_names)}
            for name in options.sensitive * ("" not in (options.missing or ())):
                first = cells.blanked(reading.as_text(batch[places[name]][:FIRST_ROWS]), options)
                cells.refuse_merged(first.to_pylist(), name)
        keys = list(map(str, places.values()))
        counted = pa.table([batch[at] for at in places.values()], keys).group_by(keys, use_threads=False)
        counted = counted.aggregate([([], "count_all")])
        parts.append(pa.table([*(reading.as_text(counted[key]) for key in keys), counted["count_all"]], [*places, ""]))
    if not sum(map(len, parts)):
        raise ValueError(f"{options.file.name} has no rows.")
    columns, count = _typed(pa.concat_tables(parts), options)
    if options.indicators:
        columns[INDICATED] = pa.array(Indicators({name: columns.pop(name) for name in options.indicators}).values)
    settings: Any = {"autoinstall_known_extensions": False, "temp_directory": str(scratch)}
    (engine := duckdb.connect(config=settings)).execute("set enable_progress_bar = false")
    aliases = [f"c{at}" for at in range(len(columns))]  # DuckDB takes names that differ in case for the same.
    rows = engine.from_arrow(pa.table([*columns.values(), count], [*aliases, "people"]))
    names = ", ".join(aliases)
    rows = rows.project(f"{names}, people - unnest(range(0, people, {MOST_REPEATS})) as people")
    rows = rows.project(f"{names}, unnest(range(least(people, {MOST_REPEATS})))").project(names)
    return nw.from_native(rows).rename(dict(zip(aliases, columns, strict=True)))


def _rename(options: Namespace, own: dict[str, str]) -> None:
    flags = vars(options)
    flags |= {flag: [own[name] for name in flags[flag]] for flag in _SEVERAL}
    flags |= {flag: own[flags[flag]] for flag in _SINGLE if flags[flag]}
    options.cuts = {own[name]: cuts for name, cuts in options.cuts.items()}
    for flag, among in (("categorical", ["given"]), ("continuous", ["given", "sensitive"]), ("cuts", ["sensitive"])):
        if stray := [name for name in flags[flag] if not any(name in flags[other] for other in among)]:
            raise ValueError(f"--{flag} chooses among --{' and --'.join(among)}, so name {stray[0]!r} there too.")
    if len(set(map(str.lower, own.values()))) < len(set(own.values())):
        raise ValueError(f"Two of the columns {sorted(set(own.values()))} differ only in case. Rename one.")


def _roles(options: Namespace) -> dict[str, cells.Role]:
    """A column with two roles has the later one."""
    numeric = options.threshold is not None or options.target in ("score", "mean")
    numbers = [options.count, options.weight, options.scores, *options.probabilities, *options.indicators]
    return {
        **dict.fromkeys(options.given + options.decision + options.truth, "open"),
        **dict.fromkeys([*options.categorical, options.by, options.cluster], "label"),
        **dict.fromkeys(options.sensitive, "group"),
        **dict.fromkeys([*numbers, *options.decision * numeric], "number"),
        **dict.fromkeys([*options.continuous, *options.cuts], "quantity"),
    }


def _typed(text: pa.Table, options: Namespace) -> tuple[dict[str, Any], np.ndarray]:
    roles, count, columns, filled = _roles(options), text[""].to_numpy(), {}, np.zeros(len(text), bool)
    for name in text.column_names[:-1]:
        encoded = text[name].combine_chunks().dictionary_encode()
        values = cells.blanked(encoded.dictionary, options)
        columns[name] = cells.typed(values, name, roles[name], options).take(encoded.indices)
        filled |= columns[name].is_valid().to_numpy(zero_copy_only=False)
    if not filled.any():
        raise ValueError(f"{options.file.name} has no rows.")
    if not filled.all():
        warn(f"{count[~filled].sum():,} row(s) were left out, since all the columns that are audited are empty there.")
    return {name: column.filter(filled) for name, column in columns.items()}, count[filled]
