"""Run benchmark suites, then write the results page from everything that has been run."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from .sources import Unavailable
from .suites import SUITES
from .sweep import frame, sweep

HERE = Path(__file__).parent


def write_page(results: Path, page: Path, with_findings: bool) -> None:
    """benchmarks/findings/ holds what was concluded from the committed runs, so only their page gets it."""

    def findings(name: str) -> list[str]:
        path = HERE / "findings" / f"{name}.md"
        return [path.read_text(encoding="utf-8")] if with_findings and path.exists() else []

    parts = [
        "<!-- Written by `python -m benchmarks`. Edit benchmarks/findings/ instead. -->\n# Results\n",
        *findings("introduction"),
    ]
    for name, suite in SUITES.items():
        if len(runs := frame(results / f"{name}.jsonl")):
            parts += [suite.section(runs, page.parent / "figures"), *findings(name)]
    page.parent.mkdir(parents=True, exist_ok=True)
    page.write_text("\n".join(parts), encoding="utf-8")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)} (default: all)")
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--quick", dest="size", action="store_const", const="quick", help="a smoke test on bundled data")
    size.add_argument("--full", dest="size", action="store_const", const="full", help="the paper's whole protocol")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes, of one thread each")
    parser.add_argument("--out", type=Path, help="a folder for the runs and their page, in place of the committed ones")
    parser.add_argument("--page-only", action="store_true", help="run nothing")
    options = parser.parse_args(arguments)
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no suite is called {unknown.pop()!r}; choose from {', '.join(SUITES)}")

    out = options.out or (options.size and Path("build", f"benchmarks-{options.size}"))
    results, page = (out, out / "results.md") if out else (HERE / "results", HERE.parent / "docs" / "results.md")
    try:
        for name in () if options.page_only else options.suites or SUITES:
            suite = SUITES[name]
            workers = 1 if getattr(suite, "SERIAL", False) else options.jobs
            sweep(suite.run, suite.jobs(options.size or "standard"), results / f"{name}.jsonl", workers)
    except Unavailable as error:
        sys.exit(str(error))
    write_page(results, page, with_findings=not out)
    print(f"Wrote {page}")


if __name__ == "__main__":
    main()
