"""`cfreg audit FILE`: its `flags`, the `reading` of its `cells` into a `table`, and the `job` that follows."""

import io
import sys
import warnings
from collections.abc import Sequence

from ..alerts import FairnessWarning
from . import flags

EXIT_CODES = {"pass": 0, "fail": 1, "undecided": 3}
BAD_INPUT = 2


def main(arguments: Sequence[str] | None = None) -> int:
    options = flags.parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FairnessWarning)
        try:
            from .job import run  # so that --help needs no library

            code, said = EXIT_CODES[run(options)], []
        except ModuleNotFoundError as error:
            code, said = BAD_INPUT, [f"error: {error}. The command needs an extra: pip install 'cfreg[cli]'"]
        except Exception as error:  # left alone it would exit with 1, which a pipeline would take for a verdict
            code, said = BAD_INPUT, [f"error: {error}"]
    for message in dict.fromkeys([*(f"warning: {w.message}" for w in caught if w.category is FairnessWarning), *said]):
        print(f"cfreg: {flags.reworded(message)}", file=sys.stderr)
    return code
