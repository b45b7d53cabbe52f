"""What the command takes."""

import argparse
import re
from pathlib import Path

from .._version import __version__

_EPILOG = """example:
  cfreg audit decisions.csv --decision approved --favourable yes --sensitive race sex --given grade \\
      --min-ratio 0.8 --html audit.html

exit codes:
  0  a pass, or no limit was given
  1  a fail
  2  bad input
  3  undecided
"""
_OPTIONS = "favourable|target|reference|categorical|continuous|cluster|scores|count|pairs|threshold"
_NAMES = {"y_pred": "--decision", "sample_weight": "--weight", "y_favourable": "--truth-favourable"} | {
    name: "--" + name.replace("_", "-") for name in ("max_gap", "min_ratio", "min_coverage")
}


def parser() -> argparse.ArgumentParser:
    whole = argparse.ArgumentParser(prog="cfreg", description="Conditional fairness.")
    whole.add_argument("--version", action="version", version=__version__)
    about = "Audit the decisions in a file: do the groups fare alike among people with the same fair variables?"
    command = whole.add_subparsers(required=True, dest="command").add_parser(
        "audit", help=about, description=about, epilog=_EPILOG, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    command.add_argument("file", type=Path, help="CSV (also compressed), xlsx, or Parquet: one file or a folder")

    columns = command.add_argument_group("columns")

    def column(*names: str, help: str, several: bool = False, required: bool = False) -> None:
        more: dict = {"nargs": "+", "action": "extend", "default": []} if several else {}
        columns.add_argument(*names, metavar="COLUMN", help=help, required=required, **more)

    column("--decision", help="the model's decisions, scores or outputs", several=True, required=True)
    column("--sensitive", help="the groups. Each column is judged on its own; an empty cell is unknown", several=True)
    column("--probabilities", help="each group's probability, where the group is only estimated", several=True)
    column("--indicators", help="one attribute as a 0/1 column for each group, the reference first", several=True)
    column("--given", help="the fair variables. With none, the groups' raw rates are compared", several=True)
    column("--categorical", help="those of --given that are categories. Text and whole numbers are", several=True)
    column("--continuous", help="those of --given or --sensitive that are quantities, such as age", several=True)
    columns.add_argument(
        "--cuts", nargs="+", action="extend", default=[], metavar="COLUMN=40,62", help="a sensitive quantity's bands"
    )
    column("--by", help="set periods side by side")
    column("--count", help="the number of people that each row stands for")
    column("--weight", "--sample-weight", help="a weight for each row")
    column("--cluster", help="an id, where rows belong together like one customer's")
    column("--truth", "--y", help="the true labels, for each group's error rates", several=True)
    column("--scores", help="the probabilities behind the decisions, for AUC and calibration")

    add = command.add_argument_group("the audit").add_argument
    add("--target", choices=("decision", "score", "labels", "mean"), default="decision", help="what --decision holds")
    labels: dict = {"nargs": "+", "action": "extend", "default": [], "metavar": "LABEL"}
    add("--threshold", type=float, metavar="T", help="--decision is a score, and the decision is 1 above T")
    add("--favourable", "--favorable", help="the good decision, or several", **labels)
    add("--truth-favourable", "--truth-favorable", help="the good value of --truth, if it is coded otherwise", **labels)
    add("--reference", nargs="+", action="extend", default=[], metavar="GROUP", help="or COLUMN=GROUP for each column")
    add("--seed", type=int, default=0)

    add = command.add_argument_group("limits").add_argument
    add("--max-gap", type=float, metavar="GAP", help="the largest gap allowed, such as 0.05")
    add("--min-ratio", type=float, metavar="RATIO", help="the least ratio of two groups' rates, such as 0.8")
    add("--min-coverage", type=float, metavar="SHARE", help="of each group that must be compared (0.8)")
    add("--pairs", choices=("all", "reference"), help="whose ratios are held to --min-ratio (all)")

    add = command.add_argument_group("reading the file").add_argument
    add("--skip", type=int, metavar="ROWS", help="rows above the header")
    add("--separator", "--delimiter", metavar="CHARACTER", help="between the cells of a CSV")
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark, a point or a comma")
    add("--thousands", metavar="MARK", help="the mark between thousands")
    add("--dates", choices=("dmy", "mdy"), help="whether 01/02/2024 has the day or the month first")
    add("--encoding", help="of a CSV that is not UTF-8, such as cp1252 or utf-16")
    add("--missing", nargs="+", action="extend", metavar="TEXT", help="what stands for a missing value, such as NA")
    add("--sheet", metavar="NAME", help="of a workbook that has several")

    add = command.add_argument_group("output").add_argument
    add("--html", type=Path, metavar="PATH", help="write the page to file")
    add("--json", type=Path, metavar="PATH", help="write every figure, those of small groups too")
    return whole


def reworded(message: str) -> str:
    """A message of the library's, with flags in place of its arguments, and nothing that a terminal would obey."""
    message = re.sub(rf'\b({_OPTIONS})=(?:"(\w+)"|([^\s,.]*))', lambda m: f"--{m[1]} {m[2] or m[3]}".strip(), message)
    message = re.sub(rf"\b({'|'.join(_NAMES)})\b=?", lambda m: _NAMES[m[1]] + " " * m[0].endswith("="), message)
    message = re.sub(r"pass cfreg\.Quantity\(\w+\)", "name it in --continuous", message)
    message = re.sub(r"\b(?:f|s|y|Indicators|Quantity|--decision|count|cluster|scores)\[('.*?')\]", r"\1", message)
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in message)
