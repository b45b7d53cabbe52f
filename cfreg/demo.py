"""`python -m cfreg.demo`: a plain and two fair models on Adult, then the audit and its verdict."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from tabulate import tabulate
from torch import nn
from tqdm.auto import trange

from . import ConditionalFairnessRegularizer, audit, compare, metrics
from .datasets import Split, load_adult

PLAIN, FAIR = "plain", "fair decisions"
MAX_GAP = 0.08
MODELS: dict[str, dict[str, Any] | None] = {
    PLAIN: None,
    FAIR: {"target": "decision"},
    "fair representation (the paper's DCFR)": {"layer": "1", "weight": 20},
}


def train(data: Split, options: dict[str, Any] | None, epochs: int, seed: int, name: str) -> nn.Module:
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(data.x.shape[1], 60), nn.ReLU(), nn.Linear(60, 1))
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    reg = options and ConditionalFairnessRegularizer(model, seed=seed, **options)
    for _ in trange(epochs, desc=name, unit="epoch", disable=None):
        for rows in torch.randperm(len(data)).split(512):
            loss = nn.functional.binary_cross_entropy_with_logits(model(data.x[rows])[:, 0], data.y[rows])
            if reg:
                loss = loss + reg(f=data.f[rows], s=data.s[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return model.eval()


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m cfreg.demo", description=__doc__)
    parser.add_argument("--html", type=Path, metavar="PATH", help="also write the audit as a page")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    if options.html and not options.html.parent.is_dir():
        parser.error(f"--html: there is no folder {options.html.parent}")

    torch.set_num_threads(1)  # a second thread does not help a network this small
    data, test = load_adult(include_sensitive=True)
    f, s = {"occupation": test["occupation"]}, {"sex": test["sex"]}
    decisions, table = {}, []
    for name, settings in MODELS.items():
        decided = decisions[name] = train(data, settings, options.epochs, options.seed, name)(test.x)[:, 0] > 0
        gaps = (
            metrics.delta_cf(decided, f=f, s=s),
            metrics.delta_dp(decided, s=s),
            metrics.delta_eo(decided, y=test.y, s=s),
        )
        table.append([name, (decided == test.y).float().mean().item(), *gaps])

    print("\nAdult, test rows: income by sex, given occupation. Sex is among the inputs, as in the paper.\n")
    print(tabulate(table, ["model", "accuracy", "ΔCF", "ΔDP", "ΔEO"], floatfmt=".3f"))
    report = compare({name: audit(decisions[name], f=f, s=s, y=test.y, seed=options.seed) for name in (PLAIN, FAIR)})
    print(f"\nThe audit, before and after\n\n{report}")
    verdicts = {name: found.check(max_gap=MAX_GAP) for name, found in report.audits.items()}
    if options.html:
        print(f"\nWrote {report.to_html(options.html, check=verdicts[FAIR])}")
    print("\nThe verdict", *(f"{name}: {verdict}" for name, verdict in verdicts.items()), sep="\n\n")


if __name__ == "__main__":
    main()
