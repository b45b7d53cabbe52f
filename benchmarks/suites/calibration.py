"""The audit against known truth: coverage, size, power and verdicts."""

import copy
import functools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

import cfreg

from .. import data, loop, populations
from ..markdown import table
from ..populations import CASES, Draw
from ..sweep import Job

BATCH = {"categorical": 100, "continuous": 20, "census": 100, "proxy": 100}  # draws in a job
DRAWS = {"categorical": 200, "continuous": 40, "census": 200, "proxy": 200}
RAREST_RACES = (3, 4, 6)
FINISHES, SHARES = 100, (0.5, 0.97)  # The attempts of `finish`, and its budgets as shares of the model's true gap.


def jobs(size: str) -> Iterator[Job]:
    if size == "quick":
        yield {"kind": "categorical", "case": "small gap", "first": 0, "draws": 3}
        yield {"kind": "continuous", "case": "gap that changes sign", "first": 0, "draws": 1}
        return
    for kind, cases in CASES.items():
        for case in cases:
            firsts = range(0, DRAWS["categorical" if "join" in case else kind], BATCH[kind])
            yield from ({"kind": kind, "case": case, "first": first, "draws": BATCH[kind]} for first in firsts)
    yield from ({"kind": "finish", "case": str(share), "first": 0, "draws": FINISHES} for share in SHARES)


def categorical_draw(truth: float, seed: int, rows: int = 5_000) -> dict[str, Any]:
    return populations.strata(seed, truth, rows=rows).arguments


def measure(draw: Draw, seed: int) -> dict[str, Any]:
    """One audit held against its truth. Intervals of groups are counted, since their number varies."""
    named: dict[str, Any] = {} if draw.false_pass or draw.arguments.get("target") == "mean" else {"favourable": 1}
    audit = cfreg.audit(**named | draw.arguments, seed=seed)
    (low, high), slack = audit.interval, 1e-9
    # A limit a hair under the truth must not pass, and one at the truth must not fail.
    passed = draw.gap > slack and bool(audit.check(max_gap=draw.gap - slack))
    passed = passed or bool(draw.false_pass and audit.check(**draw.false_pass))
    found: dict[str, Any] = {
        "truth": draw.gap,
        "plug_in": audit.plug_in,
        "gap": audit.gap,
        "high": high,
        "above": draw.gap > high + slack,
        "below": draw.gap < low - slack,
        "rejects": audit.p_value <= 0.05,
        "wrong_pass": passed,
        "heavy": "heavy tails" in audit.summary,
    }
    if draw.error_rates is not None:
        for key in ("tpr", "fpr"):
            rates = [(draw.error_rates[r["group"]], r[f"{key}_interval"]) for r in audit.by_group if r[key] is not None]
            found[key] = np.mean([low <= truth <= high for truth, (low, high) in rates])
    adjusted = np.ones((len(audit.groups),) * 2) if draw.adjusted is None and not draw.gap else draw.adjusted
    if records := audit.by_cutoff + audit.by_label:
        band = np.transpose([record["interval"] for record in records])
        found["band"] = all(
            low - slack <= part.gap <= high + slack for part, low, high in zip(draw.parts, *band, strict=True)
        )
        adjusted = draw.parts[[record["by_group"] is audit.by_group for record in records].index(True)].adjusted
    if adjusted is None:
        return found
    with np.errstate(invalid="ignore", divide="ignore"):
        truths = {"difference": adjusted - adjusted.T, "ratio": adjusted / adjusted.T}
    others = [record for record in audit.by_group if record["group"] != audit.reference]
    for key, truth in truths.items():
        ends = {r["group"]: r[f"{key}_interval"] for r in others if r[f"{key}_interval"]}
        covered = {g: low - slack <= truth[g, audit.reference] <= high + slack for g, (low, high) in ends.items()}
        found |= {f"{key}s": len(covered), f"{key}s_covered": sum(covered.values())}
    ratios = [part.adjusted / part.adjusted.T for part in draw.parts] or truths["ratio"]
    if covered and 0 < (worst := np.nanmin(ratios)) <= 1:
        found["wrong_fail"] = audit.check(min_ratio=worst - slack).outcome == "fail"
        found["wrong_pass"] = passed or (worst < 1 - 2 * slack and bool(audit.check(min_ratio=worst + slack)))
    if "RAC1P" in audit.sensitive:
        small = next((caveat for caveat in audit.caveats if caveat.startswith("Too small")), "")
        found["named"] = all(f" {race} (" in small for race in RAREST_RACES if race in audit.groups)
        found |= {f"race_{race}": is_covered for race, is_covered in covered.items()}
    return found


@functools.cache
def _network() -> tuple[torch.nn.Sequential, data.Part]:
    """A plain network's last layer, and a population of that layer's inputs."""
    model, everyone = loop.fit(task := data.acs_task(0, 10_000), None, 0), task.test
    return model[1:], replace(everyone, x=model[0](everyone.x).detach())


def _finished(share: float, seed: int) -> dict[str, Any]:
    model, everyone = copy.deepcopy(_network()[0]), _network()[1]

    def true_gap() -> float:
        return cfreg.metrics.delta_cf(model(everyone.x) > 0, f=everyone.f, s=everyone.s)

    held, budget = everyone[np.random.default_rng(seed).integers(len(everyone), size=20_000)], share * true_gap()
    reg = cfreg.ConditionalFairnessRegularizer(model, target="decision", max_gap=budget, seed=seed)
    certified, truth = reg.finish(held.x, f=held.f, s=held.s).certified, true_gap()
    return {"budget": budget, "truth": truth, "certified": certified, "wrong_pass": certified and truth > budget}


def run(kind: str, case: str, first: int, draws: int) -> dict[str, Any]:
    """Means over the draws."""
    found = pd.DataFrame(
        _finished(float(case), seed) if kind == "finish" else measure(CASES[kind][case](seed), seed)
        for seed in range(first, first + draws)
    )
    return {str(name): float(mean) for name, mean in found.astype(float).mean().items()}


def _percent(share: float) -> str | None:
    return None if np.isnan(share) else f"{share:.1%}"


def _cases(results: pd.DataFrame, kind: str) -> Iterator[dict[str, Any]]:
    for case in CASES[kind]:
        if len(runs := results[(results.kind == kind) & (results.case == case)]):
            mean = runs.mean(numeric_only=True)
            covered = {
                key: mean[f"{key}_covered"] / mean[key] if mean[key] else np.nan for key in ("differences", "ratios")
            }
            yield {
                "case": case,
                "true ΔCF": mean.truth,
                "plug-in": mean.plug_in,
                "estimate": mean.gap,
                "upper end": mean.high,
                "covers ΔCF": np.fmin(mean.get("band", 1), 1 - mean.above - mean.below),
                **covered,
                "p ≤ .05": mean.rejects,
                "wrong pass": mean.wrong_pass,
                "wrong fail": mean.wrong_fail,
            }


def _rows(results: pd.DataFrame, kind: str) -> Iterator[dict[str, Any]]:
    shares = ("covers ΔCF", "differences", "ratios", "p ≤ .05", "wrong pass", "wrong fail")
    return (case | {name: _percent(case[name]) for name in shares} for case in _cases(results, kind))


def _worst(results: pd.DataFrame, kind: str) -> dict[str, Any]:
    cases = pd.DataFrame(_cases(results, kind))
    return {
        "F": kind,
        "cases": len(cases),
        "least coverage of ΔCF": _percent(cases["covers ΔCF"].min()),
        "of a difference or ratio": _percent(cases[["differences", "ratios"]].min(axis=None)),
        "most false alarms (p ≤ .05)": _percent(cases["p ≤ .05"][cases["true ΔCF"] == 0].max()),
        "most wrong passes": _percent(cases["wrong pass"].max()),
    }


def _error_rates(results: pd.DataFrame) -> str:
    if "tpr" not in results:
        return ""
    means = results.dropna(subset="tpr").groupby("case")[["tpr", "fpr"]].mean()
    rows = ({"case": r.Index, "covers TPR": _percent(r.tpr), "covers FPR": _percent(r.fpr)} for r in means.itertuples())
    return f"\n{table(rows)}\n"


def section(results: pd.DataFrame, figures: Path) -> str:
    draws = results.groupby(["kind", "case"]).draws.sum().groupby("kind").min()
    text = f"""## The audit against known truth

Each case is a population in `benchmarks/populations.py` whose true gap is known. Many samples are drawn from it,
and each is audited. An interval should cover the truth in 95% of them. These are the worst figures of any case:

{table(_worst(results, kind) for kind in ("categorical", "continuous"))}

The tables below give each case's means. The truth is taken over the strata and groups that
each sample compared. A hidden gap is in proportion to each stratum's standard error, the layout hardest to see.
"Differences" and "ratios" are how often the groups' intervals cover. A wrong pass is one against either limit set a
hair beyond the truth, or any pass of the denials, of the groups that live apart or of the rare group that is never
approved. A wrong fail is one against `min_ratio` set at the truth. For a score or labels the gap is the worst one's,
and it counts as covered only if the gap at every cut-off or label is.

Categorical F, {draws["categorical"]} draws a case. Most have 4,000 or 5,000 rows in 10 or 25 uneven strata.

{table(_rows(results, "categorical"))}
{_error_rates(results)}
Continuous F, {draws["continuous"]} draws a case ({draws["categorical"]} of the joins), most of 2,000 to 10,000 rows.

{table(_rows(results, "continuous"))}
"""
    if "census" not in draws:
        return text
    mean = results[results.kind == "census"].mean(numeric_only=True)
    races = {name.removeprefix("race_"): _percent(share) for name, share in mean.items() if name.startswith("race_")}
    attempts = (
        {
            "budget": r.budget,
            "mean true gap": r.truth,
            "certified": _percent(r.certified),
            "wrong": _percent(r.wrong_pass),
        }
        for r in results[results.kind == "finish"].itertuples()
    )
    return f"""{text}
ACS income: {draws["census"]} samples of 12,000 from the 332,900 test rows, as decided by a blind linear model. The
three rarest races were all named as too small to decide in {mean.named:.1%} of them.

{table(_rows(results, "census"))}

{table([{"race (RAC1P)": "its ratio to the largest is covered", **dict(sorted(races.items()))}])}

The same samples with `Probabilities` in place of race. They are calibrated given education, and come from a noisy
sign of each person's race. The truth is the whole population's, with its real races.

{table(_rows(results, "proxy"))}

`finish` on a plain network: {FINISHES} attempts at each budget, on 20,000 rows drawn from those test rows.
A certificate is wrong if the finished model's gap over all of them is beyond the budget.

{table(attempts)}
"""
