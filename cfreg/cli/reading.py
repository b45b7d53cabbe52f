"""A file, or a folder of Parquet files, as a table in DuckDB."""

import glob
import shutil
from argparse import Namespace
from pathlib import Path
from typing import Any

import duckdb
import narwhals as nw

WORKBOOKS, _PARQUET = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods"), (".parquet", ".pq")
_CSV_FLAGS = ("separator", "decimal", "thousands", "encoding", "missing")


def is_typed(path: Path) -> bool:
    """The file itself says what each column holds."""
    return path.is_dir() or path.suffix.lower() in _PARQUET


def opened(options: Namespace, scratch: Path) -> Any:
    path = options.file
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        raise ValueError(f"{path} {'is empty' if path.exists() else 'does not exist'}.")
    workbook = path.suffix.lower() in WORKBOOKS
    foreign = [*_CSV_FLAGS, "skip", "sheet"] if is_typed(path) else _CSV_FLAGS[:-1] if workbook else ["sheet"]
    if flags := [flag for flag in foreign if getattr(options, flag) is not None]:
        raise ValueError(f"--{flags[0]} does not apply to a file such as {path.name}.")
    settings: Any = {"autoinstall_known_extensions": False, "temp_directory": str(scratch / "spill")}
    engine, pattern = duckdb.connect(config=settings), glob.escape(str(path.resolve()))
    engine.execute("set enable_progress_bar = false")
    if is_typed(path):
        patterns = [glob.escape(str(part.absolute())) for part in _parts(path)]
        return nw.from_native(engine.read_parquet(patterns, hive_partitioning=path.is_dir(), union_by_name=True))
    if workbook:
        return nw.from_native(engine.from_arrow(_sheet(options)))
    if options.encoding:  # DuckDB would download what it needs for most encodings
        with (
            path.open(encoding=options.encoding, newline="") as text,
            open(scratch / "file.csv", "w", encoding="utf-8", newline="") as copy,
        ):
            shutil.copyfileobj(text, copy)
        pattern = glob.escape(copy.name)
    given = {"sep": options.separator, "decimal": options.decimal, "skiprows": options.skip}
    rows = engine.read_csv(
        pattern,
        header=True,
        quotechar='"',
        comment="",
        sample_size=-1,  # a type that is guessed from the first rows may round the later ones
        auto_type_candidates=["BIGINT", *["DOUBLE"] * (not options.thousands), "VARCHAR"],
        hive_partitioning=False,
        na_values=["", *(options.missing or ())],
        **{name: value for name, value in given.items() if value is not None},
    )
    return nw.from_native(rows)


def _parts(path: Path) -> list[Path]:
    """A folder's files, whatever their suffixes, less the hidden ones and markers such as _SUCCESS."""
    found = [part for part in sorted(path.rglob("[!_]*")) if part.is_file()] if path.is_dir() else [path]
    if not (found := [part for part in found if all(name[0] != "." for name in part.relative_to(path).parts)]):
        raise ValueError(f"{path} holds no files.")
    return found


def check_parts(path: Path, used: list[str]) -> None:
    """A column that only some of a folder's files have would be read as missing from the others' rows."""
    if not path.is_dir():
        return
    from pyarrow.parquet import read_schema

    columns = {part: set(map(str.lower, read_schema(part).names)) for part in _parts(path)}
    for name in used:
        if 0 < len(without := [part for part in columns if name.lower() not in columns[part]]) < len(columns):
            raise ValueError(f"{without[0]} has no column {name!r}, which other files in the folder have.")


def _sheet(options: Namespace) -> Any:
    import fastexcel

    from ..data.named import resolved

    book = fastexcel.read_excel(options.file)
    names = [resolved(options.sheet, book.sheet_names, "sheet")] if options.sheet else book.sheet_names
    filled = [name for name in names if len(names) == 1 or book.load_sheet(name, n_rows=1).width]
    if len(filled) != 1:
        raise ValueError(
            f"{options.file.name} has the sheets {filled}. Name one with --sheet."
            if filled
            else "The workbook is empty."
        )
    return book.load_sheet(filled[0], header_row=options.skip or 0, schema_sample_rows=None).to_arrow()
