"""From the flags to the audits, their verdict and their files."""

import json
import re
import tempfile
from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from typing import Any

import narwhals as nw
import pyarrow as pa

from ..alerts import warn
from ..auditing import Audit, audit, compare
from ..auditing.check import SEVERITY, Limits
from ..auditing.engines import with_bands
from ..data import Each, Probabilities, Quantity
from ..data.each import attributes
from ..data.labels import plain
from ..data.named import resolved
from ..data.spelling import folded
from ..storage import files
from . import dates, reading
from .table import INDICATED, table

MAX_PERIODS = 24  # The limit on the periods of --by.
_YES, _NO = ("true", "yes", "1"), ("false", "no", "0")


def run(options: Namespace) -> str:
    """The most serious outcome."""
    limits = {name: value for name in Limits.__dataclass_fields__ if (value := getattr(options, name)) is not None}
    if limits:
        Limits(**limits)
    if not (options.sensitive or options.probabilities or options.indicators):
        raise ValueError("Name the column of the groups with --sensitive.")
    _check_outputs(options)
    cuts = [_cuts(given, options.dates) for given in options.cuts]
    if len({folded(name) for name, _ in cuts}) < len(cuts):
        raise ValueError("--cuts names a column twice. Give all its cuts together, as in --cuts age=40,62.")
    options.cuts = dict(cuts)
    with tempfile.TemporaryDirectory() as scratch:
        audits, lost = _audits(table(options, Path(scratch)), options)
    about = {"File": options.file.resolve().name}
    about |= {"Its SHA-256": reading.checksum(options.file)} if options.html or options.json else {}
    about |= {"Not audited": " ".join(lost)} if lost else {}
    audits = {name: each._described(about) for name, each in audits.items()}
    found = compare(audits) if options.by else audits[""]
    checks = {name: each.check(**limits) for name, each in audits.items() if limits}
    if options.json:
        records = {name: each.to_dict() | {"about": each.about} for name, each in audits.items()}
        for name, check in checks.items():
            records[name]["check"] = check.to_dict()
        files.write(options.json, json.dumps(records if options.by else records[""], indent=1).encode())
    if options.html:
        found.to_html(options.html, next(iter(checks.values()), None))
    report = str(found).replace("pass favourable=.", "pass --favourable.")
    print(report, *(f"{plain(name)}: {check}" if name else check for name, check in checks.items()), sep="\n\n")
    outcomes = [check.outcome for check in checks.values()] + ["undecided"] * bool(lost and limits)
    return min(outcomes, key=SEVERITY.index, default="pass")


def _check_outputs(options: Namespace) -> None:
    """A file that is written into the folder would also be read as rows the next time."""
    inputs, outputs = reading.parts(options.file), [path.resolve() for path in (options.html, options.json) if path]
    for path in outputs:
        taken = path.exists() and any(map(path.samefile, inputs))
        if taken or outputs.count(path) > 1 or options.file.resolve() in path.parents:
            raise ValueError("--html and --json each need a file of their own, outside of what is being audited.")
        if not path.parent.is_dir():
            raise ValueError(f"There is no folder {path.parent} to write to.")


def _cuts(given: str, order: str | None) -> tuple[str, list[Any]]:
    """Numbers, or else dates."""
    name, _, cuts = given.rpartition("=")
    if not name or not cuts:
        raise ValueError(f"--cuts takes a column and its cuts, as in --cuts age=40,62, but received {given!r}.")
    texts = [cut.strip() for cut in cuts.split(",")]
    with suppress(ValueError):
        return name, list(map(float, texts))
    if (found := dates.as_dates(pa.array(texts), "--cuts", order)) is None:
        raise ValueError(f"--cuts takes numbers or dates, but received {given!r}.")
    return name, found.to_pylist()


def _arguments(frame: Any, options: Namespace) -> dict[str, Any]:
    schema, references = frame.collect_schema(), {INDICATED: options.indicators[0]} if options.indicators else {}
    parts: dict[str, Any] = {
        name: Quantity(name, options.cuts.get(name)) if name in [*options.continuous, *options.cuts] else name
        for name in [*options.sensitive, *references]
    }
    parts |= {"probable group": Probabilities(options.probabilities)} if options.probabilities else {}
    for given in options.reference:
        name, _, group = given.partition("=") if len(parts) > 1 else (next(iter(parts)), "", given)
        if not group:
            example = f"{next(iter(parts))}={given}"
            raise ValueError(f"With several attributes, name the column too, as in --reference {example!r}.")
        name, group = resolved(name, list(parts)), group.removeprefix(f"{name}=")
        references[name] = _label(group, schema[name] if parts[name] == name else nw.String())
    cut = options.target == "score" or options.threshold is not None
    good = [_label(label, nw.Int64() if cut else schema[options.decision[0]]) for label in options.favourable]
    if options.truth_favourable and not options.truth:
        raise ValueError("--truth-favourable is about the column that --truth names, and there is none.")
    several = len(parts) > 1
    arguments = {
        "f": options.given,
        "s": Each(parts) if several else next(iter(parts.values())),
        "reference": references if several else next(iter(references.values()), None),
        "favourable": good if good[1:] else next(iter(good), None),
        "y": options.truth or None,
        "y_favourable": [_label(own, schema[options.truth[0]]) for own in options.truth_favourable] or None,
        "sample_weight": options.weight,
        "continuous": [name for name in options.continuous if name in options.given],
        **{name: vars(options)[name] for name in ("target", "threshold", "categorical", "count", "cluster", "scores")},
    }
    given = {role: own for role, own in arguments.items() if own is not None}
    return arguments | {"s": with_bands(frame, given, options.seed), "seed": options.seed}


def _audits(frame: Any, options: Namespace) -> tuple[dict[str, Audit], list[str]]:
    """Also why any periods could not be audited. The whole file gives all periods their reference."""
    arguments = _arguments(frame, options)
    periods = _periods(frame, options) if options.by else {}
    whole, audits, lost = audit(options.decision, data=frame, **arguments), {}, []
    if not options.by:
        return {"": whole}, []
    if options.pairs != "reference":
        each = {name: own.reference for name, own in whole.by_attribute.items()}
        arguments["reference"] = each or whole.reference
    for period, rows in periods.items():
        try:
            audits[period] = audit(options.decision, data=rows, **_narrowed(arguments, rows, options))
        except ValueError as error:
            lost.append(f"{period!r} could not be audited, so it cannot pass: {error}")
            warn(lost[-1])
    if not audits:
        raise ValueError(lost[0])
    return audits, lost


def _narrowed(arguments: dict[str, Any], rows: Any, options: Namespace) -> dict[str, Any]:
    """Without the labels that one period lacks, where it can be judged without them."""

    def there(column: str, labels: list[Any]) -> list[Any]:
        found = {folded(str(own)) for own in rows.select(column).unique().collect()[column]}
        return [label for label in labels if folded(str(label)) in found]

    narrowed, several = dict(arguments), isinstance(arguments["s"], Each)
    if isinstance(good := arguments["favourable"], list) and options.threshold is None:
        narrowed["favourable"] = 2 * there(options.decision[0], good) or good  # Even one still counts as several.
    if arguments["y_favourable"]:
        narrowed["y_favourable"] = there(options.truth[0], arguments["y_favourable"]) or None
        narrowed |= {} if narrowed["y_favourable"] else {"y": None, "scores": None}
    if options.pairs != "reference":
        columns = attributes(arguments["s"])
        named = arguments["reference"] if several else {"": arguments["reference"]}
        kept = {n: own for n, own in named.items() if not isinstance(columns[n], str) or there(columns[n], [own])}
        narrowed["reference"] = kept if several else kept.get("")
    return narrowed


def _label(text: str, dtype: Any) -> Any:
    """As a column of that type holds it. One that it cannot hold is left for the audit to refuse."""
    if dtype == nw.Boolean and folded(text) in _YES + _NO:
        return folded(text) in _YES
    try:
        return (float if "." in text else int)(text) if dtype.is_numeric() else text
    except ValueError:
        return text


def _periods(frame: Any, options: Namespace) -> dict[str, Any]:
    by, text = options.by, nw.col(options.by).cast(nw.String)
    labels = frame.select(label=text).unique().head(10 * MAX_PERIODS).collect()["label"]
    if labels.null_count():
        raise ValueError(f"{by!r} is missing in some rows, which would belong to no period.")
    spellings: dict[str, list[str]] = {}
    for label in sorted(labels):
        spellings.setdefault(folded(label), []).append(label)
    if len(spellings) > MAX_PERIODS or len(labels) == 10 * MAX_PERIODS:
        raise ValueError(f"{by!r} has more than {MAX_PERIODS} values, which is the limit for --by. Use longer periods.")
    periods = {re.sub(r"[ T]00:00:00(\.0*)?$", "", own[0]): own for own in spellings.values()}
    return {name: frame.filter(text.is_in(periods[name])) for name in dates.in_order(list(periods), by, options.dates)}
