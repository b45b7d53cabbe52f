"""Run benchmark suites, then write the pages of results from everything that has been run."""

import argparse
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from .sources import Unavailable
from .suites import SUITES
from .sweep import frame, sweep

HERE = Path(__file__).parent
_WRITTEN = "<!-- Written by `python -m benchmarks`. Edit benchmarks/findings/ instead. -->\n"


def write_pages(results: Path, folder: Path, with_findings: bool) -> None:
    """One for each suite. benchmarks/findings/ is about the committed runs, so only their pages get it."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, suite in SUITES.items():
        if len(runs := frame(results / f"{name}.jsonl")):
            findings = HERE / "findings" / f"{name}.md"
            parts = [_WRITTEN + re.sub("(?m)^#(#+ )", r"\1", suite.section(runs, folder / "figures"))]
            parts += [findings.read_text(encoding="utf-8")] if with_findings and findings.exists() else []
            parts += ["[The terms, the data and the baselines](../results.md#how-they-were-measured)\n"] * with_findings
            (folder / f"{name}.md").write_text("\n".join(parts), encoding="utf-8")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)} (default: all)")
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--quick", dest="size", action="store_const", const="quick", help="a smoke test on bundled data")
    size.add_argument("--full", dest="size", action="store_const", const="full", help="the paper's whole protocol")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes, of one thread each")
    parser.add_argument(
        "--out", type=Path, help="a folder for the runs and their pages, in place of the committed ones"
    )
    parser.add_argument("--page-only", action="store_true", help="run nothing")
    options = parser.parse_args(arguments)
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no suite is called {unknown.pop()!r}; choose from {', '.join(SUITES)}")

    out = options.out or (options.size and Path("build", f"benchmarks-{options.size}"))
    results, pages = (out, out) if out else (HERE / "results", HERE.parent / "docs" / "results")
    try:
        for name in () if options.page_only else options.suites or SUITES:
            suite = SUITES[name]
            workers = 1 if getattr(suite, "SERIAL", False) else options.jobs
            sweep(suite.run, suite.jobs(options.size or "standard"), results / f"{name}.jsonl", workers)
    except Unavailable as error:
        sys.exit(str(error))
    write_pages(results, pages, with_findings=not out)
    print(f"Wrote the pages in {pages}")


if __name__ == "__main__":
    main()
