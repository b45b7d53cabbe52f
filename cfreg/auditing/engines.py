"""`audit(data=...)`: the engine that holds a table adds it up, or else draws a sample, through narwhals."""

from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

import narwhals as nw
import numpy as np

from ..data import Column, Declared, Quantity, Reading, read_each
from ..data.named import Named
from ..data.outcomes import MAX_CLASSES
from ..data.plausibility import MAX_GROUPS
from ..data.quantity import quantities, replaced
from ..data.schema import MAX_STRATA
from .constants import EXACT_ROWS, LARGE_CLUSTER, MAX_SAMPLE
from .counts import sample_note
from .estimators.people import output_bins, weight_bins

MAX_SUMS = 2_000_000  # The most rows of sums that an engine may return.
MAX_VALUES = 200_000  # The most values of a quantity that it returns, to find the tenths.
SPELLINGS = 4  # The spellings that each label may have before the limit on labels applies.
FIRST_ROWS = 2 * MAX_STRATA  # The rows that are checked for a column of ids, before the engine groups by it.


def read(
    data: Any,
    given: dict[str, Any],
    target: str,
    threshold: float | None,
    declared: Declared,
    seed: int,
    **options: Any,
) -> Reading:
    """`given` names the table's columns. The options are those of `Reading.of`."""
    table = Named(data, given | {"s": with_bands(data, given, seed)})
    for own in quantities(table.given["s"]).values():
        _cut(table, own)
    if threshold is not None:
        score = table.numbers("y_pred").fill_nan(None)
        decision = nw.when(~score.is_null()).then(
            (score > table.like(table.of("y_pred")[0], float(threshold))).cast(nw.Int64)
        )
        table.derive("y_pred", f"{table.of('y_pred')[0]} > {threshold:.15g}", decision)
    declared = Declared(*(table.chosen(choice) for choice in (declared.categorical, declared.continuous)))
    kinds = declared.kinds(
        [
            Column("f", name, None, np.zeros(0, float if table.dtypes[name].is_temporal() else table.kind(name)))
            for name in table.of("f")
        ]
    )
    if "continuous" in kinds or target == "score" or table.probable or {"cluster", "scores"} & set(given):
        rows, notes, doubts = _sample(table, seed)
        found = Reading.of(table.arguments(rows), declared, **options)
        return replace(found, notes=(*notes, *found.notes), doubts=doubts)
    sums, more = _sums(table, target)
    return Reading.of(table.arguments(sums, more.get("count")) | more, declared, **options)


def with_bands(data: Any, given: dict[str, Any], seed: int) -> Any:
    """`s`, with the bands of each quantity found on the whole table, or on a sample if it has very many values."""

    def banded(_: str, own: Quantity) -> Quantity:
        if own.bands:
            return own
        table = Named(data, {"s": own} | {role: given[role] for role in ("count", "sample_weight") if role in given})
        name, key, frame = table.own(own), table.alias[table.own(own)], table.frame
        frame = frame.filter(table.numbers("sample_weight") != 0) if "sample_weight" in given else frame
        frame = frame.with_columns(people=table.numbers("count") if "count" in given else nw.lit(1.0))

        def counted(rows: Any) -> Any:
            return rows.group_by(key).agg(nw.col("people").sum()).head(MAX_VALUES + 1).collect()

        if len(found := counted(frame)) > MAX_VALUES:
            total, *ends = _figures(frame, rows=nw.len(), least=nw.col(key).min(), most=nw.col(key).max())
            own.of({name: [end for end in ends if end == end]})  # An infinite value may not be in the sample.
            found = counted(_drawn(frame, 0.9 * MAX_VALUES / total, int(seed) % 2**31, ""))
        values = found[key].cast(nw.Float32) if table.dtypes[name] == nw.Float32 else found[key]
        arguments = {"s": own.of({name: values.to_native()}), "count": found["people"].to_numpy()}
        (cohort := read_each(arguments)).require_groups()
        return own.cut_into(cohort.attributes[""].columns["s"][0].bands)

    return replaced(given["s"], banded)


def _cut(table: Named, quantity: Quantity) -> None:
    """The engine puts the number of each row's band in place of its value."""
    assert quantity.bands is not None
    name, bands = table.own(quantity), quantity.bands
    if table.used(set(table.given) - {"s"}).count(name):
        raise ValueError(f"{name!r} is the sensitive quantity, so it can have no other part in the audit.")
    column = nw.col(table.alias[name])
    column = column.cast(nw.Float64).fill_nan(None) if bands.unit == "number" else column
    column = column.cast(nw.Datetime) if bands.unit == "date" else column
    cuts = [table.like(name, np.asarray(bands.original(cut)).item()) for cut in bands.cuts]
    number = nw.when(~column.is_null()).then(reduce(add, ((column >= cut).cast(nw.Int64) for cut in cuts)))
    table.frame = table.frame.with_columns(number.alias(table.alias[name]))


def _figures(frame: Any, **wanted: Any) -> list[Any]:
    return list(frame.select(**wanted).collect().row(0))


def _sums(table: Named, target: str) -> tuple[Any, dict[str, np.ndarray]]:
    """A row for each kind of person, and the arguments that the sums replace. See `estimators.people`."""
    mean, summed = target == "mean", ["sample_weight", "count", *["y_pred", "y"] * (target == "mean")]
    numbers = {name: table.numbers(name) for name in summed if table.of(name)}
    keys = [table.alias[name] for name in table.used(set(table.given) - set(summed))]
    _refuse_ids(table, summed, table.frame.head(FIRST_ROWS))
    frame = table.frame
    if not numbers:
        sums = _grouped(table, frame, keys, [nw.len().alias("count")], summed)
        return sums, {"count": sums["count"].to_numpy()}

    one = nw.col(keys[0]).is_null().cast(nw.Float64) * 0 + 1
    frame = frame.with_columns(**{"count": one, "sample_weight": one} | numbers)
    count, weight, y = nw.col("count"), nw.col("sample_weight"), nw.col("y_pred")
    _refuse_bad_numbers(table, frame, list(numbers))
    frame = frame.filter(count > 0, weight > 0).with_columns(mass=count * weight)
    frame = frame.with_columns(moment=nw.col("mass") * (y if mean else 0))
    people, total, moment = _figures(
        frame, people=count.sum(), total=nw.col("mass").sum(), moment=nw.col("moment").sum()
    )
    if not people:
        raise ValueError("data has no rows, or every count or sample_weight is 0.")
    mass, binned, centre = nw.col("mass"), people > EXACT_ROWS, moment / total
    alike = {"weights": weight_bins(nw.Expr.log, weight / (total / people)).floor() if binned else weight}
    terms, ends = {}, []
    if mean:
        (distance,) = _figures(frame.with_columns(moment=mass * (y - centre).abs()), moment=nw.col("moment").sum())
        bins = output_bins(nw.Expr.log, (y - centre).abs() / (distance / total or 1)).floor()
        alike |= {"outputs": bins if binned else y, "below": y < centre, "negative": y < 0}
        terms = {"moment": mass * (y - centre), "square": mass * (y - centre) ** 2}
        if "y" in numbers:
            alike["labelled"] = labelled = ~nw.col("y").fill_nan(None).is_null()
            terms["error"] = nw.when(labelled).then(mass * (y - nw.col("y")) ** 2).otherwise(0.0)
        ends = [y.min().alias("least"), y.max().alias("most")]
    totals = [nw.col(name).sum() for name in ("count", "mass", *terms)]
    sums = _grouped(table, frame.with_columns(**alike, **terms), [*keys, *alike], totals + ends, summed)
    found = {name: sums[name].to_numpy() for name in ("count", "mass", *terms, *["least", "most"] * mean)}
    more = {"count": found["count"], "sample_weight": found["mass"] / found["count"]}
    if mean:
        shift, varies = found["moment"] / found["mass"], found["least"] < found["most"]
        more["y_pred"] = np.clip(centre + shift, found["least"], found["most"])
        more["spread"] = np.maximum(found["square"] / found["mass"] - shift**2, 0) * varies
    if "error" in found:  # labels that are as far off as the real ones
        more["y"] = np.where(
            sums["labelled"].to_numpy(), more["y_pred"] + np.sqrt(found["error"] / found["mass"]), np.nan
        )
    return sums, more


def _grouped(table: Named, frame: Any, keys: list[str], totals: list[Any], summed: list[str]) -> Any:
    sums = frame.group_by(keys).agg(*totals).head(MAX_SUMS + 1).collect()
    if len(sums) > MAX_SUMS:
        _refuse_ids(table, summed, table.frame)
        raise ValueError(f"These columns make more than {MAX_SUMS:,} cells. Use fewer, or merge their rare levels.")
    return sums


def _refuse_ids(table: Named, summed: list[str], frame: Any) -> None:
    limits = {"f": MAX_STRATA, "s": SPELLINGS * MAX_GROUPS, "y_pred": MAX_CLASSES, "y": MAX_CLASSES}
    names = [(role, name) for role in limits if role not in summed for name in table.of(role)]
    sizes = _figures(frame, **{f"n{at}": nw.col(table.alias[name]).n_unique() for at, (_, name) in enumerate(names)})
    for (role, name), size in zip(names, sizes, strict=True):
        if size > limits[role]:
            remedy = {
                "f": "If it is a quantity, name it in continuous=. If it is an id, drop it",
                "s": "If it is a quantity, pass cfreg.Quantity(name). If it is an id, pass the sensitive attribute",
            }.get(role, 'For scores pass target="score", and for a regression target="mean"')
            limit = MAX_GROUPS if role == "s" else limits[role]
            raise ValueError(f"{name!r} has {size:,} different values or more; the limit is {limit:,}. {remedy}.")


def _refuse_bad_numbers(table: Named, frame: Any, roles: list[str]) -> None:
    tests, matters = {}, (nw.col("count") != 0) & (nw.col("sample_weight") != 0)
    for role in roles:
        column = nw.col(role)
        fine = column.abs() < np.inf if role.startswith("y") else (column >= 0) & (column < np.inf)
        fine = fine & (column.floor() == column) if role == "count" else fine
        bad = (column.abs() == np.inf).fill_null(False) if role == "y" else column.is_null() | ~fine
        tests[f"bad {role}"] = (bad & matters if role.startswith("y") else bad).cast(nw.Int64)
    found = _figures(frame.with_columns(**tests), **{name: nw.col(name).sum() for name in tests})
    for role, bad in zip(roles, found, strict=True):
        if bad:
            what = {"count": ", negative or not whole", "sample_weight": ", negative or infinite"}.get(
                role, " or infinite"
            )
            raise ValueError(f"{table.of(role)[0]!r} has {int(bad):,} value(s) that are missing{what}.")


def _sample(table: Named, seed: int) -> tuple[Any, tuple[str, ...], tuple[str, ...]]:
    """All the rows, or as many as are allowed, with notes and doubts. A cluster stays whole."""
    frame, cluster = table.frame, [table.alias[name] for name in table.of("cluster")]
    (total,) = _figures(frame, rows=nw.len())
    if total <= MAX_SAMPLE:
        return frame.collect(), (), ()
    if table.of("count"):
        raise ValueError(f"This audit needs rows, so a table of counts may have {MAX_SAMPLE:,}, but has {total:,}.")
    if cluster and _figures(frame, missing=nw.col(cluster[0]).null_count())[0]:
        raise ValueError(f"{table.of('cluster')[0]!r} is missing in some rows. Fill it in, or leave those rows out.")
    share = 0.99 * MAX_SAMPLE / total
    while True:
        some = _drawn(frame, share, int(seed) % 2**31, next(iter(cluster), ""))
        if len(rows := some.head(MAX_SAMPLE + 1).collect()) <= MAX_SAMPLE:
            note = sample_note(len(rows), total, "rows, in whole clusters" if cluster else "rows")
            return rows, (note,), _cluster_left_out(table, rows) if len(rows) else ()
        share *= 0.9


def _cluster_left_out(table: Named, sample: Any) -> tuple[str, ...]:
    """A sample says nothing of a cluster that is far larger than any of its own. A heavy row is such a cluster too."""
    keys, weighted = [table.alias[name] for name in table.of("cluster")], bool(table.of("sample_weight"))
    if not keys and not weighted:
        return ()

    def sizes(frame: Any) -> list[Any]:
        frame = frame.with_columns(size=table.numbers("sample_weight") if weighted else nw.lit(1.0))
        frame = frame.group_by(keys).agg(nw.col("size").sum()) if keys else frame
        return _figures(frame, largest=nw.col("size").max(), total=nw.col("size").sum())

    (largest, total), (drawn, _) = sizes(table.frame), sizes(sample.lazy())
    if largest <= max(2 * drawn, LARGE_CLUSTER * total):
        return ()
    return (
        f"The sample leaves out one {'cluster' if keys else 'row'} that holds {largest / total:.1%} of the table's "
        "weight. Pass the columns themselves, without data=, to audit every row.",
    )


def _drawn(frame: Any, share: float, seed: int, key: str) -> Any:
    """Each row, or each value of `key`, with that chance. narwhals cannot do that, so each engine has a branch."""
    native, engine, most = frame.to_native(), frame.implementation, int(share * 2**64)
    if engine.is_duckdb():
        lot = f"hash(hash({key or 'row_number() over ()'}, {seed})) as lot"
        native = native.project(f"*, {lot}").filter(f"lot < {most}").project("* exclude (lot)")
    elif engine.is_polars():
        import polars

        native = native.filter((polars.col(key) if key else polars.int_range(polars.len())).hash(seed) < most)
    elif engine.is_pyspark() or engine.is_pyspark_connect():
        native = (
            native.filter(f"xxhash64({key}, {seed}) < {most - 2**63}")
            if key
            else native.sample(fraction=share, seed=seed)
        )
    elif engine.is_dask():
        from pandas.util import hash_pandas_object as hashed

        def kept(part: Any) -> Any:
            return part[hashed(part[[key]].assign(seed=seed), index=False).to_numpy() < most]

        native = native.map_partitions(kept) if key else native.sample(frac=share, random_state=seed)
    else:
        rows = frame.collect()
        ids = np.unique(rows[key].to_numpy(), return_inverse=True)[1] if key else np.arange(len(rows))
        return rows[np.flatnonzero(np.random.default_rng(seed).random(len(rows))[ids] < share)].lazy()
    return nw.from_native(native)
