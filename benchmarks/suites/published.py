"""cfreg beside figures that others have published, under their protocols."""

from collections.abc import Iterator
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.model_selection import train_test_split
from torch import nn

import cfreg
from cfreg.datasets import load_adult

from .. import data, methods
from ..markdown import table
from ..sources import SOURCES, fetch
from ..sweep import Job

# Each case has its published accuracy and gap, if there are any, and our options.
LINEAR_POST: dict[str, tuple[str | None, dict[str, Any] | None]] = {
    "plain LightGBM, parity": (None, None),
    "parity, `max_gap=0.05`": ("0.8572 / 0.051", {"max_gap": 0.05}),
    "parity": ("0.8476 / 0.009", {}),
    "equal opportunity": ("0.8687 / 0.017", {}),
    "equalized odds": ("0.8688 / 0.043", {}),
}
GAP_PENALTIES = {f"its gap penalty, weight {weight}": weight for weight in (0.5, 1, 2)}
FFB = {"plain": "0.8535 / 0.167", "cfreg decision": None, **dict.fromkeys(GAP_PENALTIES)}
PROPUBLICA = {"African-American": "44.85%", "Caucasian": "23.45%"}


def jobs(size: str) -> Iterator[Job]:
    if size == "quick":
        yield {"source": "LinearPost", "case": "parity", "seed": 0}
        return
    for source, cases in {"LinearPost": list(LINEAR_POST), "FFB": list(FFB)}.items():
        yield from ({"source": source, "case": case, "seed": seed} for case in cases for seed in range(10))
    yield from ({"source": "ProPublica", "case": race, "seed": 0} for race in PROPUBLICA)


def _all_of_adult() -> pd.DataFrame:
    """All 48,842 rows, with a missing value as a category."""
    names = list(load_adult()[0].columns)
    paths = [str(files("cfreg.datasets") / f"adult.{part}.xz") for part in ("data", "test")]
    frame = pd.concat(pd.read_csv(path, names=names, skipinitialspace=True, comment="|") for path in paths)
    return frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category")).reset_index(drop=True)


def _linear_post(case: str, seed: int) -> dict[str, Any]:
    from lightgbm import LGBMClassifier

    people = _all_of_adult()
    x, y, sex = people.drop(columns=["sex", "income"]), people.income.str.startswith(">").to_numpy(bool), people.sex
    train, held, test = data.dealt(len(x), seed, *(round(share * len(x)) for share in (0.3, 0.2, 0.3)))
    f = y if case == "equalized odds" else np.zeros(len(x), int)
    s = (sex.where(y) if case == "equal opportunity" else sex).to_numpy()

    model: Any = LGBMClassifier(random_state=seed, n_jobs=1, verbose=-1)
    if (options := LINEAR_POST[case][1]) is None:
        model.fit(x.iloc[train], y[train])
    else:
        model = cfreg.boosting.FairClassifier(model, seed=seed, **options)
        model.fit(x.iloc[train], y[train], f=f[train], s=s[train], validation=(x.iloc[held], f[held], s[held]))
    made = model.predict(x.iloc[test])
    rates = pd.Series(made).groupby([f[test], s[test]]).mean().unstack()
    return {"accuracy": float((made == y[test]).mean()), "gap": float(np.ptp(rates.to_numpy(), axis=1).max())}


def _ffb(case: str, seed: int) -> dict[str, Any]:
    task = data.load("adult-blind")
    whole = data.Part(*(torch.cat([getattr(task.train, name), getattr(task.test, name)]) for name in "xyfs"))
    whole, labels = replace(whole, f=torch.zeros_like(whole.f)), whole.y.numpy()
    first, rest = train_test_split(np.arange(len(whole)), train_size=0.4, stratify=labels, random_state=seed)
    train, test = (
        whole[first],
        whole[train_test_split(rest, train_size=0.5, stratify=labels[rest], random_state=seed)[0]],
    )

    torch.manual_seed(seed)
    model = nn.Sequential()
    for inputs, outputs in ((whole.x.shape[1], 512), (512, 256), (256, 64)):
        model.extend([nn.Linear(inputs, outputs), nn.ReLU()])
    model.append(nn.Linear(64, 1))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 50, 0.1)
    reg = cfreg.ConditionalFairnessRegularizer(target="decision", seed=seed)
    for _ in range(150):
        batch = train[torch.randperm(len(train))[:1_024]]
        output = model(batch.x)
        loss = nn.functional.binary_cross_entropy_with_logits(output[:, 0], batch.y)
        if case in GAP_PENALTIES:
            loss = loss + GAP_PENALTIES[case] * methods.batch_gap(output, batch)
        elif case != "plain":
            loss = loss + reg(output, f=None, s=batch.s)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    made = model(test.x)[:, 0] > 0
    return {"accuracy": (made == test.y).float().mean().item(), "gap": cfreg.metrics.delta_dp(made, s=test.s)}


def _propublica(race: str, seed: int) -> dict[str, Any]:
    people = pd.read_csv(fetch(SOURCES["compas"]))
    found = cfreg.audit("decile_score", threshold=4, f=None, s="race", y="two_year_recid", data=people, seed=seed)
    return {"fpr": next(group["fpr"] for group in found.by_group if group["group"] == race)}


def run(source: str, case: str, seed: int) -> dict[str, Any]:
    return {"LinearPost": _linear_post, "FFB": _ffb, "ProPublica": _propublica}[source](case, seed)


def _beside(results: pd.DataFrame, published: dict[str, Any]) -> str:
    return table(
        {
            "case": case,
            "published": figures,
            "measured here": f"{runs.accuracy.mean():.4f} / {runs.gap.mean():.3f}",
            "deviation between splits": f"{runs.accuracy.std():.4f} / {runs.gap.std():.3f}",
        }
        for case, figures in published.items()
        if len(runs := results[results.case == case])
    )


def section(results: pd.DataFrame, figures: Path) -> str:
    rates = [
        {"defendants": run.case, "published": PROPUBLICA[run.case], "cfreg's audit": f"{run.fpr:.2%}"}
        for _, run in results[results.source == "ProPublica"].iterrows()
    ]
    return f"""## Beside published figures

The first two tables are about sex on Adult, with sex left out of the inputs. Each cell is **test accuracy / test gap**.
Ours are means over {results.seed.nunique()} random splits. The protocols are those of the authors' public scripts.

### LinearPost

Xian and Zhao (2024) train a model on 30% of the rows, fit a correction on 20%, and test on 30%. They keep the rest to
choose settings. We give the same shares to `FairClassifier` around LightGBM with its defaults.
Under equalized odds the gap is theirs: the larger of the differences in the true and the false positive rate.

{_beside(results, {case: published for case, (published, _) in LINEAR_POST.items()})}

The protocols differ in three ways. Their figures are points on a curve of settings, while ours use no setting or one
budget. Their script draws one split, which is not among ours. And their model predicts sex and the label together.

### FFB

The benchmark of Han et al. (ICLR 2024) trains a network for 150 steps of 1,024 rows, on 40% of the complete rows.
Adam's rate starts at 0.01, and falls tenfold every 50 steps. The gap is that of demographic parity, on 30% of the rows.

{_beside(results, FFB)}

We wrote the loop and the gap penalty ourselves, with the script's default layers of 512, 256 and 64 units.
Our seeds are not theirs, and we standardise the inputs once, on Adult's own training file.

### ProPublica

Angwin, Larson, Mattu and Kirchner (2016) report how often COMPAS gave a score above 4 to people who did not reoffend.
The audit reads their file as it is, with `threshold=4`.

{table(rates)}
"""
