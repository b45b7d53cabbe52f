"""`python -m cfreg.demo`: a plain and two fair models on Adult. The fair decisions end with their certificate."""

import argparse
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from tabulate import tabulate
from torch import nn
from tqdm.auto import trange

from . import ConditionalFairnessRegularizer, Repair, metrics
from .datasets import Split, load_adult

MAX_GAP, HELD_OUT = 0.08, 12_000  # The budget, and the rows that are kept for the certificate.
MODELS: dict[str, dict[str, Any] | None] = {
    "plain": None,
    "fair decisions": {"target": "decision", "max_gap": MAX_GAP},
    "fair representation (the paper's DCFR)": {"layer": "1", "weight": 20},
}


def train(
    data: Split, options: dict[str, Any] | None, epochs: int, seed: int, name: str
) -> tuple[nn.Module, Repair | None]:
    """The last rows are held out. A model that has a budget is finished on them."""
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(data.x.shape[1], 60), nn.ReLU(), nn.Linear(60, 1))
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    reg = options and ConditionalFairnessRegularizer(model, seed=seed, **options)
    for _ in trange(epochs, desc=name, unit="epoch", disable=None):
        for rows in torch.randperm(len(data) - HELD_OUT).split(256):
            loss = nn.functional.binary_cross_entropy_with_logits(model(data.x[rows])[:, 0], data.y[rows])
            if reg:
                loss = loss + reg(f=data.f[rows], s=data.s[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    if reg and reg.max_gap:
        f, s = {"occupation": data["occupation"][-HELD_OUT:]}, {"sex": data["sex"][-HELD_OUT:]}
        return model.eval(), reg.finish(data.x[-HELD_OUT:], f=f, s=s, y=data.y[-HELD_OUT:])
    return model.eval(), None


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m cfreg.demo", description=__doc__)
    parser.add_argument("--html", type=Path, metavar="PATH", help="also write the certificate as a page")
    parser.add_argument("--epochs", type=int, default=25)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    if options.html and not options.html.parent.is_dir():
        parser.error(f"--html: there is no folder {options.html.parent}")

    torch.set_num_threads(1)  # a second thread does not help a network this small
    data, test = load_adult(include_sensitive=True)
    f, s = {"occupation": test["occupation"]}, {"sex": test["sex"]}
    record, table = None, []
    for name, settings in MODELS.items():
        model, finished = train(data, settings, options.epochs, options.seed, name)
        decided, record = model(test.x)[:, 0] > 0, finished or record
        gaps = (
            metrics.delta_cf(decided, f=f, s=s),
            metrics.delta_dp(decided, s=s),
            metrics.delta_eo(decided, y=test.y, s=s),
        )
        table.append([name, (decided == test.y).float().mean().item(), *gaps])

    print("\nAdult, test rows: income by sex, given occupation. Sex is among the inputs, as in the paper.\n")
    print(tabulate(table, ["model", "accuracy", "ΔCF", "ΔDP", "ΔEO"], floatfmt=".3f"))
    assert record is not None
    print(f"\nThe fair decisions, finished on {HELD_OUT:,} held-out rows\n\n{textwrap.fill(record.summary, 100)}")
    if options.html:
        print(f"\nWrote {record.to_html(options.html)}")


if __name__ == "__main__":
    main()
