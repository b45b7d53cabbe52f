"""A large network can close the gap on its training images and leave it open on new ones."""

import runpy
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import torch

import cfreg

from ..markdown import table
from ..sweep import Job

RECIPE = Path(__file__).parents[2] / "integrations" / "resnet_digits.py"
SHORT, LONG = 10, 30  # epochs
VARIANTS: dict[str, tuple[dict[str, Any], bool]] = {
    "plain": ({"weight": 0}, False),
    "decision": ({"target": "decision"}, False),
    "decision, adversary on held-out images": ({"target": "decision"}, True),
    "representation at avgpool": ({"layer": "avgpool", "weight": 20, "adversary_steps": 10}, False),
    "representation, adversary on held-out images": ({"layer": "avgpool", "weight": 20, "adversary_steps": 10}, True),
}


def jobs(size: str) -> Iterator[Job]:
    for seed in range({"quick": 0, "standard": 1, "full": 3}[size]):
        for variant in VARIANTS:
            for epochs in (SHORT, LONG) if size == "full" or variant.startswith("decision") else (SHORT,):
                yield {"variant": variant, "epochs": epochs, "seed": seed}


def run(variant: str, epochs: int, seed: int) -> dict[str, Any]:
    recipe, (options, held_out) = runpy.run_path(str(RECIPE)), VARIANTS[variant]
    torch.manual_seed(seed)
    decisions = recipe["train"](epochs, recipe["held_out"] if held_out else None, **options)
    result: dict[str, Any] = {}
    for name in ("seen", "test"):
        rows = recipe[name]
        audit = cfreg.audit(
            decisions[rows], f=recipe["digits"][rows], s=recipe["group"][rows], y=recipe["labels"][rows]
        )
        result |= {f"{name}_accuracy": audit.accuracy, f"{name}_cf": audit.plug_in, f"{name}_floor": audit.noise_floor}
    return result


def section(results: pd.DataFrame, figures: Path) -> str:
    means = results.groupby(["epochs", "variant"]).mean()
    rows = [
        {
            "regularizer": variant,
            "epochs": epochs,
            "training images": f"{run.seen_accuracy:.3f} / {run.seen_cf:.3f}",
            "new images": f"{run.test_accuracy:.3f} / {run.test_cf:.3f}",
            "noise floor": run.test_floor,
        }
        for (epochs, variant), run in means.iterrows()
    ]
    return f"""## Memorisation

ResNet-18 on 2,000 tinted digits, as in `integrations/resnet_digits.py` but trained for longer;
seeds: {results.seed.nunique()}. **Accuracy / ΔCF**, the accuracy being against the biased labels.

{table(rows)}
"""
