"""What the prose says of the results agrees with the tables, which are made from the runs."""

import re

import pandas as pd
import pytest

from benchmarks.__main__ import HERE
from benchmarks.sweep import frame
from tests.support import ROOT

FIGURE = r"\d+\.\d+%?|\d+%|\d+ of \d+"
MARGIN = r"(?:within|by up to) (0\.\d+)"
MARGINS = {"blind": 1, "budgets": 2, "peers": 1}  # The pages whose margins have a test below, and how many they state.


def findings(name):
    return (HERE / "findings" / f"{name}.md").read_text(encoding="utf-8")


def generated(name):
    return (ROOT / "docs" / "results" / f"{name}.md").read_text(encoding="utf-8").replace(findings(name), "")


def tables(name):
    """Each with its first column filled in downwards."""
    for block in re.findall(r"(?:^\|.*\n)+", generated(name), re.MULTILINE):
        header, _, *rows = ([cell.strip() or None for cell in line.split("|")[1:-1]] for line in block.splitlines())
        table = pd.DataFrame(rows, columns=header)
        yield table.assign(**{header[0]: table[header[0]].ffill()})


def accuracies(table, column):
    """One column for each method, and one row for each task."""
    task = table.iloc[:, 0] if table.columns[0] != "method" else 0
    values = pd.to_numeric(table[column].str.split().str[0], errors="coerce")
    return table.assign(key=task, value=values).pivot(index="key", columns="method", values="value")


def margins(name):
    return [pytest.approx(float(margin)) for margin in re.findall(MARGIN, findings(name))]


@pytest.mark.parametrize("name", sorted(path.stem for path in (HERE / "findings").iterdir()))
def test_each_figure_of_a_finding_stands_in_its_tables(name):
    assert len(margins(name)) == MARGINS.get(name, 0)
    quoted, shown = re.findall(FIGURE, re.sub(MARGIN, "", findings(name))), re.findall(FIGURE, generated(name))
    rounded = {f"{float(figure):.2f}" for figure in shown if re.fullmatch(r"\d+\.\d+", figure)}
    assert set(quoted) - set(shown) - rounded == set()


def test_the_list_of_results_quotes_no_figure_of_its_own():
    assert not re.findall(FIGURE, (ROOT / "docs" / "results.md").read_text(encoding="utf-8").split("\n## ")[0])


def test_cfreg_and_cooper_tie():
    (table,) = tables("blind")
    found = pd.concat(accuracies(table, level) for level in ("ΔCF ≤ 0.03", "ΔCF ≤ 0.05"))
    assert [(found["cfreg decision"] - found["Cooper"]).abs().max()] == margins("blind")


def test_the_decision_target_is_near_the_best_peer():
    found = pd.concat(accuracies(table, level) for table in tables("peers") for level in table.filter(like="≤"))
    behind = found.max(axis=1) - found["cfreg decision"]
    assert behind.count() == 9 and [behind.max()] == margins("peers")


def test_the_trees_are_near_the_ceiling_and_behind_a_rule_that_reads_s():
    (table,) = tables("budgets")
    same, own = (
        accuracies(table, "accuracy at the same gap"),
        accuracies(table, "accuracy / gap").filter(like="ACS", axis=0),
    )
    lead = own["oxonfair, S given, tuned on ΔCF"] - own.filter(regex="LightGBM|XGBoost").min(axis=1)
    assert [(same.max(axis=1) - same.min(axis=1)).max(), lead.max()] == margins("budgets")


def test_no_part_of_the_panel_is_worse_than_in_release_3():
    changes = next(tables("panel"))["change in score"].str.split(" ± ", expand=True).astype(float)
    assert len(changes) > 10 and (changes[0] <= 2 * changes[1]).all()


def test_heavy_tails_are_mostly_named():
    runs = frame(HERE / "results" / "calibration.jsonl")
    named = runs[runs.case.str.contains("lognormal σ 2|Pareto")].groupby("case").heavy.mean()
    assert len(named) == 3 and named.min() > 0.5
