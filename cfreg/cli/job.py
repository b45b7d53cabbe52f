"""From the flags to the audits, their verdict and their files."""

import json
import tempfile
from argparse import Namespace
from pathlib import Path
from typing import Any

import duckdb
import narwhals as nw

from ..auditing import Audit, audit, compare
from ..auditing.check import GRAVITY, Limits
from ..auditing.engines import with_bands
from ..data import Each, Probabilities, Quantity
from ..data.labels import plain
from ..data.named import resolved
from ..data.spelling import folded
from ..storage import files
from . import reading
from .tidying import tidied

MAX_PERIODS = 24
_SEVERAL = ("decision", "sensitive", "probabilities", "given", "categorical", "continuous", "truth")
_SINGLE = ("by", "count", "weight", "cluster", "scores")
_UNEVEN = "Every line needs the same number of cells, and the same kind of line end."
_HINT = (
    f"If a title stands above the header, pass --skip. If the columns have run together, pass --separator. {_UNEVEN}"
)
_YES, _NO = ("true", "yes", "1"), ("false", "no", "0")


def run(options: Namespace) -> str:
    """The gravest outcome."""
    limits = {name: value for name in Limits.__dataclass_fields__ if (value := getattr(options, name)) is not None}
    if limits:
        Limits(**limits)
    if not options.sensitive and not options.probabilities:
        raise ValueError("Name the column of the groups with --sensitive.")
    paths = [path.resolve() for path in (options.file, options.html, options.json) if path]
    if len(set(paths)) < len(paths):
        raise ValueError("--html and --json each need a file of their own, which is not the one to audit.")
    if lost := [path for path in paths[1:] if not path.parent.is_dir()]:
        raise ValueError(f"There is no folder {lost[0].parent} to write to.")
    with tempfile.TemporaryDirectory() as scratch:
        try:
            audits = _audits(_table(options, Path(scratch)), options)
        except (duckdb.Error, UnicodeError) as error:
            cause = " ".join(str(error).partition("Possible")[0].partition("The search space")[0].split())[:400]
            flags = "" if reading.is_typed(options.file) else f" {_UNEVEN} See also --encoding and --skip."
            raise ValueError(f"Cannot read {options.file.name}: {cause}{flags}") from error
    found = compare(audits) if options.by else audits[""]
    checks = {name: each.check(**limits) for name, each in audits.items() if limits}
    if options.json:
        records = {name: each.to_dict() for name, each in audits.items()}
        for name, check in checks.items():
            records[name]["check"] = check.to_dict()
        files.write(options.json, json.dumps(records if options.by else records[""], indent=1).encode())
    if options.html:
        found.to_html(options.html, next(iter(checks.values()), None))
    report = str(found).replace("pass favourable=.", "pass --favourable.")
    print(report, *(f"{plain(name)}: {check}" if name else check for name, check in checks.items()), sep="\n\n")
    return min((check.outcome for check in checks.values()), key=GRAVITY.index, default="pass")


def _table(options: Namespace, scratch: Path) -> Any:
    """The flags then have the file's own names for its columns."""
    frame, typed = reading.opened(options, scratch), reading.is_typed(options.file)
    columns, flags = frame.collect_schema().names(), vars(options)
    try:
        flags |= {flag: [resolved(name, columns) for name in flags[flag]] for flag in _SEVERAL}
        flags |= {flag: resolved(flags[flag], columns) for flag in _SINGLE if flags[flag]}
    except ValueError as error:
        raise ValueError(f"{error}{f' {_HINT}' * (not typed)}") from None
    used = [*(name for flag in _SEVERAL for name in flags[flag]), *(flags[flag] for flag in _SINGLE if flags[flag])]
    options.cuts = dict(_cuts(given, columns) for given in options.cuts)
    for flag, among in (("categorical", ["given"]), ("continuous", ["given", "sensitive"]), ("cuts", ["sensitive"])):
        if stray := [name for name in flags[flag] if not any(name in flags[own] for own in among)]:
            raise ValueError(f"--{flag} chooses among --{' and --'.join(among)}, so name {stray[0]!r} there too.")
    if typed:
        reading.check_parts(options.file, used)
        return frame
    if twice := [name for name in used if f"{name}_1".lower() in map(str.lower, columns)]:
        raise ValueError(f"{twice[0]!r} may head two columns, as there is also {twice[0] + '_1'!r}. Rename one.")
    groups = [name for name in options.sensitive if name not in [*options.continuous, *options.cuts]]
    labels = [*options.categorical, *groups, options.by, options.cluster]
    return tidied(frame, list(dict.fromkeys(used)), options, [name for name in used if name not in labels])


def _cuts(given: str, columns: list[str]) -> tuple[str, list[Any]]:
    """Numbers, or else dates."""
    name, _, cuts = given.rpartition("=")
    if not name or not cuts:
        raise ValueError(f"--cuts takes a column and its cuts, as in --cuts age=40,62, but received {given!r}.")
    return resolved(name, columns), [_label(cut.strip(), nw.Float64()) for cut in cuts.split(",")]


def _audits(frame: Any, options: Namespace) -> dict[str, Audit]:
    schema = frame.collect_schema()
    attributes: dict[str, Any] = {
        name: Quantity(name, options.cuts.get(name)) if name in [*options.continuous, *options.cuts] else name
        for name in options.sensitive
    }
    if options.probabilities:
        attributes["probable group"] = Probabilities(options.probabilities)
    references = {}
    for given in options.reference:
        name, _, group = given.partition("=") if len(attributes) > 1 else (next(iter(attributes)), "", given)
        if not group:
            raise ValueError(
                f"With several attributes, name the column too, as in --reference '{options.sensitive[0]}={given}'."
            )
        name, group = resolved(name, list(attributes)), group.removeprefix(f"{name}=")
        references[name] = _label(group, schema[name] if attributes[name] == name else nw.String())
    several, decided = len(attributes) > 1, nw.Int64() if options.target == "score" else schema[options.decision[0]]
    arguments = {
        "f": options.given,
        "s": Each(attributes) if several else next(iter(attributes.values())),
        "reference": references if several else next(iter(references.values()), None),
        "favourable": options.favourable and _label(options.favourable, decided),
        "y": options.truth or None,
        "sample_weight": options.weight,
        "continuous": [name for name in options.continuous if name in options.given],
        **{name: getattr(options, name) for name in ("target", "categorical", "seed", "count", "cluster", "scores")},
    }
    # All periods have the same bands.
    arguments["s"] = with_bands(frame, {role: own for role, own in arguments.items() if own}, options.seed)
    audits = {}
    for period, rows in _periods(frame, options.by).items() if options.by else [("", frame)]:
        try:
            audits[period] = audit(options.decision, data=rows, **arguments)
        except ValueError as error:
            raise ValueError(f"In {period!r}: {error}" if period else error) from None
    return audits


def _label(text: str, dtype: Any) -> Any:
    """As a column of that type holds it. One that it cannot hold is left for the audit to refuse."""
    if dtype == nw.Boolean and folded(text) in _YES + _NO:
        return folded(text) in _YES
    try:
        return (float if "." in text else int)(text) if dtype.is_numeric() else text
    except ValueError:
        return text


def _periods(frame: Any, by: str) -> dict[str, Any]:
    text = nw.col(by).cast(nw.String)
    labels = frame.select(value=nw.col(by), label=text).unique().head(10 * MAX_PERIODS).sort("value").collect()["label"]
    if not len(labels):
        raise ValueError("The file has no rows.")
    if labels.null_count():
        raise ValueError(f"{by!r} is missing in some rows, which would belong to no period.")
    spellings: dict[str, list[str]] = {}
    for label in labels:
        spellings.setdefault(folded(label), []).append(label)
    if len(spellings) > MAX_PERIODS or len(labels) == 10 * MAX_PERIODS:
        raise ValueError(f"{by!r} has more than {MAX_PERIODS} values, which is the limit for --by. Use longer periods.")
    return {own[0].removesuffix(" 00:00:00"): frame.filter(text.is_in(own)) for own in spellings.values()}
