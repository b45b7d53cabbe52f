"""The cells of a file, as text. PyArrow reads CSV and Parquet, and fastexcel reads workbooks."""

import csv
import hashlib
import io
import zipfile
from argparse import Namespace
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from ..data.named import resolved
from ..data.spelling import folded

WORKBOOKS, PARQUET = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods"), (".parquet", ".pq")
SEPARATORS = ",;\t|"
TITLE_ROWS = 20  # The most that stand above a header.
BLOCK, BATCH = 2**24, 2**20  # The bytes of a CSV, and the rows of a Parquet file, that are held at once.
_CSV_FLAGS = ("separator", "decimal", "thousands", "encoding")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def parts(path: Path) -> list[Path]:
    """The file, or the files of a folder that PyArrow would read."""
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        raise ValueError(f"{path} {'is empty' if path.exists() else 'does not exist'}.")
    if not path.is_dir():
        return [path]
    import pyarrow.dataset

    if not (found := pyarrow.dataset.dataset(path.absolute(), pa.schema([])).files):
        raise ValueError(f"{path} holds no files.")
    return sorted(map(Path, found))


def checksum(path: Path) -> str:
    """SHA-256. A folder's is that of its files, one after another."""
    digest = hashlib.sha256()
    for part in parts(path):
        with part.open("rb") as file:
            while block := file.read(BLOCK):
                digest.update(block)
    return digest.hexdigest()


def batches(options: Namespace, wanted: Sequence[str]) -> Iterator[pa.Table]:
    """The columns that the flags name, in that order, and under the file's own names for them."""
    suffix = ".parquet" if options.file.is_dir() else options.file.suffix.lower()
    read = _parquet if suffix in PARQUET else _workbook if suffix in WORKBOOKS else _csv
    foreign = {_parquet: (*_CSV_FLAGS, "skip", "sheet"), _workbook: _CSV_FLAGS, _csv: ("sheet",)}[read]
    if flags := [flag for flag in foreign if getattr(options, flag) is not None]:
        raise ValueError(f"--{flags[0]} does not apply to a file such as {options.file.name}.")
    try:
        yield from read(options, wanted)
    except (pa.ArrowException, UnicodeError, csv.Error, zipfile.BadZipFile, OSError) as error:
        hint = " If it is not UTF-8, pass --encoding, such as cp1252 or utf-16." * (read is _csv)
        raise ValueError(f"Cannot read {options.file.name}: {str(error)[:300]}.{hint}") from error


def as_text(cells: Any) -> Any:
    cells = pc.if_else(pc.is_nan(cells), None, cells) if pa.types.is_floating(cells.type) else cells
    return cells.cast(pa.large_string())


def _parquet(options: Namespace, wanted: Sequence[str]) -> Iterator[pa.Table]:
    from pyarrow.parquet import ParquetFile

    for part in parts(options.file):
        inside = part.relative_to(options.file.absolute()).parts[:-1] if options.file.is_dir() else ()
        pairs = [folder.split("=", 1) for folder in inside if "=" in folder]
        keys = {unquote(key): unquote(value) for key, value in pairs}
        with ParquetFile(part) as file:
            columns = list(dict.fromkeys([*file.schema_arrow.names, *keys]))
            names = [resolved(name, columns, "column", f" in {part.name}") for name in wanted]
            for batch in file.iter_batches(BATCH, columns=[name for name in names if name not in keys]):
                given = {key: pa.scalar(None if own == _HIVE_NULL else own, pa.string()) for key, own in keys.items()}
                cells = [pa.repeat(given[name], len(batch)) if name in keys else batch[name] for name in names]
                yield pa.table([c.dictionary_decode() if pa.types.is_dictionary(c.type) else c for c in cells], names)


def _workbook(options: Namespace, wanted: Sequence[str]) -> Iterator[pa.Table]:
    import fastexcel

    book = fastexcel.read_excel(options.file)
    names = [resolved(options.sheet, book.sheet_names, "sheet")] if options.sheet else book.sheet_names
    sheets = {name: book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string") for name in names}
    tables = {name: sheet.to_arrow()[options.skip or 0 :] for name, sheet in sheets.items() if sheet.width}
    tops = {
        name: [[cell or "" for cell in row.values()] for row in cells[: TITLE_ROWS + 1].to_pylist()]
        for name, cells in tables.items()
    }
    fitting = [name for name, top in tops.items() if set(map(folded, wanted)) <= set(map(folded, chain(*top)))]
    if len(fitting := fitting or list(tops)) != 1:
        raise ValueError(f"{options.file.name} has cells in the sheets {fitting}. Name one with --sheet.")
    cells, top = tables[fitting[0]], tops[fitting[0]]
    at = _header([top], wanted)[1]
    yield _chosen(dict(enumerate(cells[at + 1 :].columns)), top[at], wanted)


def _csv(options: Namespace, wanted: Sequence[str]) -> Iterator[pa.Table]:
    from pyarrow import csv as arrow

    encoding, skip = options.encoding or "utf-8", options.skip or 0
    with io.TextIOWrapper(_opened(options.file), encoding, newline="") as text:
        lines = [line.lstrip("\ufeff") for line in islice(text, skip, skip + 2 * TITLE_ROWS)]
    separators = options.separator.replace("\\t", "\t") if options.separator else SEPARATORS
    which, at = _header([list(csv.reader(lines, delimiter=own))[: TITLE_ROWS + 1] for own in separators], wanted)
    separator = options.separator = separators[which]
    header, uneven = next(islice(rows := csv.reader(lines, delimiter=separator), at, None)), []

    def blank(row: Any) -> str:
        uneven.extend([row] if row.text.replace(separator, "").strip() else [])
        return "error" if uneven else "skip"

    read = [str(at) for at in sorted({*chain(*(_positions(header, name) for name in wanted)), len(header) - 1})]
    settings = (
        arrow.ReadOptions(
            use_threads=False,  # Only then does an error know its line.
            block_size=BLOCK,
            skip_rows=skip + rows.line_num,
            column_names=list(map(str, range(len(header)))),
            encoding=encoding,
        ),
        arrow.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=blank),
        arrow.ConvertOptions(column_types=dict.fromkeys(read, pa.string()), include_columns=read),
    )
    try:
        for batch in arrow.open_csv(_opened(options.file), *settings) if lines[rows.line_num :] else ():
            _refuse_open_quote(batch, separator, len(header))
            yield _chosen({int(at): batch[at] for at in read}, header, wanted)
    except pa.ArrowInvalid:
        for row in uneven[:1]:
            raise ValueError(
                f"Line {row.number} has {row.actual_columns} cell(s), but the header has {len(header)}: "
                f"{row.text[:80]!r}. Put quotes around a cell that holds {separator!r}, or remove the line."
            ) from None
        raise


def _opened(path: Path) -> Any:
    if path.suffix.lower() != ".zip":
        return pa.input_stream(path)
    archive = zipfile.ZipFile(path)
    names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
    if len(names) != 1 or Path(names[0]).suffix.lower() in WORKBOOKS + PARQUET:
        raise ValueError(f"{path.name} must hold one CSV file, but holds {names[:10]}. Unpack it.")
    return archive.open(names[0])


def _refuse_open_quote(batch: Any, separator: str, cells: int) -> None:
    """A quote that is never closed takes the lines below into its cell. In the last column, nothing else shows that."""
    for column in batch.columns:
        for cell in column.filter(pc.match_substring(column, "\n")).to_pylist():
            if cells > 2 and sum(line.count(separator) == cells - 1 for line in cell.splitlines()[1:]) > 1:
                raise ValueError(f"A quote is not closed, so the cell {cell[:60]!r} takes in the rows below. Close it.")


def _header(readings: list[list[list[str]]], wanted: Sequence[str]) -> tuple[int, int]:
    """Among some readings of a file's first rows, the one and the row that have the most of the wanted columns.

    What stands above it must be a title, since rows of data would be lost there.
    """
    names = set(map(folded, wanted))
    found = {
        (which, at): (len(names & set(map(folded, row))), sum(bool(cell.strip()) for cell in row))
        for which, rows in enumerate(readings)
        for at, row in enumerate(rows)
    }
    if not found:
        raise ValueError("The file has no rows.")
    which, at = max(found, key=lambda place: (found[place][0], found[place][0] or found[place][1]))
    if above := [row for row in range(at) if found[which, row][1] > max(2, found[which, at][1] / 2)]:
        raise ValueError(f"Row {above[-1] + 1} stands above the header. If it is no data, pass --skip {at}.")
    return which, at


def _positions(header: list[str], name: str) -> list[int]:
    try:
        name = resolved(name, list(dict.fromkeys(header)))
    except ValueError as error:
        raise ValueError(f"{error} If those are not the headers, pass --skip, --separator or --encoding.") from None
    return [at for at, own in enumerate(header) if own == name]


def _chosen(columns: dict[int, Any], header: list[str], wanted: Sequence[str]) -> pa.Table:
    places = [_positions(header, name) for name in wanted]
    for first, *others in places:
        if not all(columns[first].equals(columns[at]) for at in others):
            raise ValueError(f"{header[first]!r} heads two columns that differ. Rename one.")
    return pa.table([columns[first] for first, *_ in places], [header[first].strip() for first, *_ in places])
