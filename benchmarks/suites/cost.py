"""What a training step and a fit of trees cost. Run it with nothing else on the machine."""

import platform
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

import cfreg

from .. import data, methods, synthetic
from ..markdown import table
from ..sweep import Job, timed
from . import trees

SERIAL = True
Step = Callable[[], None]
Added = dict[str, Any] | methods.OutputPenalty | None  # a dict holds the regularizer's options

ADULT_STEPS: dict[str, tuple[str, Added]] = {
    "decision, categorical F": ("adult", {"target": "decision"}),
    "decision, categorical F, max_gap": ("adult", {"target": "decision", "max_gap": 0.05}),
    "decision, categorical F, three attributes": ("adult", {"target": "decision"}),
    "decision, continuous F": ("adult-continuous", {"target": "decision"}),
    "score, categorical F": ("adult", {"target": "score"}),
    "six labels, categorical F": ("adult", {"target": "labels"}),
    "mean, categorical F": ("adult", {"target": "mean"}),
    "representation, 5 adversary steps": ("adult", {"layer": "1"}),
    "representation, 10 adversary steps": ("adult", {"layer": "1", "adversary_steps": 10}),
    "batch gap penalty": ("adult", methods.batch_gap),
    "fairret per stratum": ("adult", methods.fairret_by_stratum),
}
LABELS = 6
USUAL = {"rows": 512, "strata": 100, "width": 64}


def jobs(size: str) -> Iterator[Job]:
    quick = size == "quick"
    yield {"measure": "adult", "turns": 3 if quick else 30}
    if not quick:
        yield {"measure": "resnet", "turns": 40}
        yield from ({"measure": "scaling", "target": target} for target in ("decision", "representation"))
        yield from ({"measure": "trees", "library": library} for library in trees.LIBRARIES)
        yield from ({"measure": measure} for measure in ("repair", "files"))
    if size == "full":
        yield from ({"measure": "endurance", "target": target} for target in ("decision", "representation"))


def run(measure: str, **options: Any) -> dict[str, Any]:
    return {"figures": MEASURES[measure](**options), "torch": torch.__version__, "processor": _processor()}


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    names = [line for line in info.read_text().splitlines() if line.startswith("model name")] if info.exists() else []
    return names[0].split(": ")[1] if names else platform.processor()


def _training_step(model: nn.Module, part: data.Part, added: Added, batch_size: int) -> Step:
    """Forward, loss, backward and Adam, on batches that are cut beforehand so that loading flatters nobody."""
    optimizer = torch.optim.Adam(model.parameters())
    reg = cfreg.ConditionalFairnessRegularizer(model, **added) if isinstance(added, dict) else None
    batches = [part[start : start + batch_size] for start in range(0, len(part) - batch_size + 1, batch_size)]

    def step() -> None:
        batches.append(batch := batches.pop(0))
        output = model(batch.x)
        loss = nn.functional.binary_cross_entropy_with_logits(output.squeeze(1), batch.y)
        if reg is not None:
            loss = loss + reg(f=batch.f, s=batch.s)
        elif callable(added):
            loss = loss + added(output, batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return step


def _ratios(steps: dict[str, Step], turns: int, repeats: int) -> dict[str, float]:
    """Each step's time over the first's: the median over turns, so that the machine's drift cancels."""
    seconds: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(1 + turns):
        for name, step in steps.items():
            start = time.perf_counter()
            for _ in range(repeats):
                step()
            seconds[name].append(time.perf_counter() - start)
    base, *others = steps
    return {
        name: statistics.median(a / b for a, b in zip(seconds[name][1:], seconds[base][1:], strict=True))
        for name in others
    }


def _adult(turns: int) -> dict[str, float]:
    steps = {}
    for name, (data_set, added) in ({"plain": ("adult", None)} | ADULT_STEPS).items():
        part = data.load(data_set).train
        outputs = LABELS if "labels" in name else 1
        if outputs > 1:  # the income, and as many of the commonest indicators in x
            columns = part.x.eq(1).sum(0).argsort(descending=True)[: outputs - 1]
            part = replace(part, y=torch.column_stack([part.y, part.x[:, columns]]))
        if "attributes" in name:
            raw = cfreg.datasets.load_adult()[0]
            others = {"white": torch.tensor(raw["race"] == "White"), "old": torch.tensor(raw["age"] >= 40)}
            part = replace(part, s=cfreg.Each({"sex": part.s} | others))
        model = nn.Sequential(nn.Linear(part.x.shape[1], 60), nn.ReLU(), nn.Linear(60, outputs))
        steps[name] = _training_step(model, part, added, 512)
    return _ratios(steps, turns, repeats=64)


def _resnet(turns: int) -> dict[str, float]:
    from torchvision.models import resnet18

    part = data.Part(
        torch.randn(256, 3, 64, 64), torch.rand(256).round(), torch.randint(10, (256,)), torch.randint(2, (256,))
    )
    cases: dict[str, Added] = {
        "plain": None,
        "ResNet-18, decision": {"target": "decision"},
        "ResNet-18, avgpool": {"layer": "avgpool"},
    }
    return _ratios({name: _training_step(resnet18(num_classes=1), part, o, 64) for name, o in cases.items()}, turns, 1)


def _alone(target: str, rows: int, strata: int, width: int) -> tuple[Step, cfreg.ConditionalFairnessRegularizer]:
    """The regularizer's own work, with no model. A decision's width is its number of classes."""
    reg = cfreg.ConditionalFairnessRegularizer(target=target, categorical=True, weight=1e-3)
    z = torch.randn(rows, width if target == "representation" else width // 16, requires_grad=True)
    reg.fit(f=torch.arange(2 * strata) // 2, s=torch.arange(2 * strata) % 2)
    return lambda: reg(z, f=torch.randint(strata, (rows,)), s=torch.randint(2, (rows,))).backward(), reg


def _state_bytes(reg: nn.Module) -> int:
    return sum(tensor.nbytes for tensor in reg.state_dict().values())


def _scaling(target: str) -> dict[str, float]:
    cases = {"usual": _alone(target, **USUAL)} | {
        name: _alone(target, **USUAL | {name: 10 * USUAL[name]}) for name in USUAL
    }
    times = _ratios({name: step for name, (step, _) in cases.items()}, turns=20, repeats=10)
    sizes = {name: _state_bytes(cases[name][1]) / _state_bytes(cases["usual"][1]) for name in USUAL}
    return {f"time, {name}": times[name] for name in USUAL} | {f"memory, {name}": sizes[name] for name in USUAL}


def _peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if platform.system() == "Darwin" else 1e6)


def _endure(target: str) -> dict[str, float]:
    torch.set_num_threads(1)
    (old, _), (new, _) = _alone(target, **USUAL), _alone(target, **USUAL)
    for count in range(100_000):
        old()
        if count == 1_000:
            early = _peak_gigabytes()
    return {"memory, steps": _peak_gigabytes() / early, "time, steps": _ratios({"new": new, "old": old}, 20, 20)["old"]}


def _over(work: Callable[[], Any], base: Callable[[], Any]) -> float:
    """One long job's CPU time over another's: the median of three turns."""
    return statistics.median(timed(work)[1] / timed(base)[1] for _ in range(3))


def _trees(library: str) -> dict[str, float]:
    """Fair over plain, in turns. The memory is what NumPy holds at its peak, at ten times the rows over the rows."""
    census, adult = data.acs()[0], data.load("adult-blind").train
    table, part = census.table(), census.part()
    cases = {
        "Adult": (adult.x.numpy(), adult),
        "ACS, 332,900": (table, part),
        "ACS, 100,000, 1,000 rounds": (table[:100_000], part[:100_000]),
        "ACS, 100,000, continuous F": (table[:100_000], census.part(["WKHP", "AGEP"])[:100_000]),
    }

    def fair(x: Any, rows: data.Part, rounds: int = 200) -> None:
        cfreg.boosting.FairClassifier(trees.estimator(library, 0, rounds)).fit(x, rows.y.numpy(), f=rows.f, s=rows.s)

    def ratio(name: str, x: Any, rows: data.Part) -> float:
        plain = trees.estimator(library, 0, rounds := 1_000 if "rounds" in name else 200)
        return _over(lambda: fair(x, rows, rounds), lambda: plain.fit(x, rows.y.numpy()))

    def peak(rows: int) -> int:
        tracemalloc.start()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", cfreg.FairnessWarning)  # ten rounds show the peak, and close no gap
            fair(table[:rows], part[:rows], 10)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    times = {name: ratio(name, *case) for name, case in cases.items()}
    return times | {"memory, 10 × rows": peak(330_000) / peak(33_000)}


def _repair() -> dict[str, float]:
    """Over one audit of the same 100,000 rows."""
    census, made_up = data.acs()[0], synthetic.continuous_rows(200_000, torch.Generator().manual_seed(1))
    cases = {
        "synthetic, continuous F": (made_up.x.numpy(), made_up, 0.1),
        "ACS, sex given hours and age": (census.table(), census.part(["WKHP", "AGEP"]), 0.03),
    }

    def ratio(x: Any, part: data.Part, budget: float) -> float:
        frozen = trees.estimator("LightGBM", 0, 100).fit(x[:100_000], part.y[:100_000].numpy())
        x, rows = x[100_000:200_000], part[100_000:200_000]
        scores, given = frozen.predict(x, raw_score=True), {"f": rows.f, "s": rows.s, "continuous": True}
        return _over(lambda: cfreg.repair(scores, x, max_gap=budget, **given), lambda: cfreg.audit(scores > 0, **given))

    return {f"a repair over an audit: {name}": ratio(*case) for name, case in cases.items()}


def _command(*arguments: str) -> tuple[float, float]:
    """The seconds and the peak gigabytes of a new Python. A small go-between starts it, as a peak is inherited."""
    script = (
        "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True); print(r.getrusage(-1).ru_maxrss)"
    )
    start = time.perf_counter()
    printed = subprocess.check_output([sys.executable, "-c", script, sys.executable, *arguments])
    return time.perf_counter() - start, int(printed.split()[-1]) / (1e9 if platform.system() == "Darwin" else 1e6)


def _files() -> dict[str, float]:
    """Whole processes, in turns."""
    import duckdb

    columns = "hash(i) % 24 as grade, ['F', 'M'][1 + (hash(i, 1) % 2)::int] as sex, hash(i, 2) % 3 = 0 as approved"
    flags = ("--decision", "approved", "--sensitive", "sex", "--given", "grade", "--max-gap", "0.9")
    with tempfile.TemporaryDirectory() as folder:
        large, small = f"{folder}/large.parquet", f"{folder}/small.csv"
        duckdb.execute("set enable_progress_bar = false")
        for name, size in ((large, 100_000_000), (small, 5_000)):
            duckdb.execute(f"copy (select {columns} from range({size}) t(i)) to '{name}'")
        rows = duckdb.read_parquet(large)
        steps: dict[str, Any] = {
            "bare": lambda: rows.aggregate("grade, sex, approved, count(*)").fetchall(),
            "audit": lambda: cfreg.audit("approved", f="grade", s="sex", data=rows),
        }
        bare = f"import duckdb; duckdb.read_parquet({large!r}).aggregate('grade, sex, approved, count(*)').fetchall()"
        commands: list[tuple[str, ...]] = [("-m", "cfreg", "audit", name, *flags) for name in (large, small)]
        commands += [("-c", bare), ("-c", "import cfreg; cfreg.ConditionalFairnessRegularizer, cfreg.audit")]
        (ours, peak), (quick, _), (theirs, _), (loading, _) = np.median(
            [[_command(*c) for c in commands] for _ in range(5)], 0
        )
        return {
            "100 million rows of Parquet: `audit` over DuckDB's group-by": _ratios(steps, 5, 1)["audit"],
            "the same as whole commands": ours / theirs,
            "that command's peak memory over 1 GB": peak,
            "the command on a small CSV over importing the regularizer and the audit": quick / loading,
        }


def _in_new_process(work: Callable[[str], dict[str, float]], argument: str) -> dict[str, float]:
    """So that the peak of memory is this work's own."""
    with ProcessPoolExecutor(1, get_context("forkserver")) as pool:
        return pool.submit(work, argument).result()


MEASURES: dict[str, Callable[..., dict[str, float]]] = {
    "adult": _adult,
    "resnet": _resnet,
    "scaling": _scaling,
    "endurance": lambda target: _in_new_process(_endure, target),
    "trees": _trees,
    "repair": _repair,
    "files": _files,
}


def section(results: pd.DataFrame, figures: Path) -> str:
    steps = [
        {"step": name, "× plain": f"{ratio:.2f}"}
        for found in results[results.measure.isin(["adult", "resnet"])].figures
        for name, ratio in found.items()
    ]
    text = f"""## Cost

A whole training step over the plain step: one thread, timed in turns in one process, median of the turns
({results.processor.iloc[0]}, torch {results.torch.iloc[0]}). Adult: 60 hidden units, batch 512. ResNet-18: 64 images
of 64 × 64.

{table(steps)}
"""
    if "library" not in results:
        return text
    growth = [
        {"target": target} | dict(sorted((k, f"{v:.2f}") for found in runs.figures for k, v in found.items()))
        for target, runs in results.groupby("target")
    ]
    fits = [
        {"library": library} | {k: f"{v:.2f}" for k, v in runs.figures.iloc[0].items()}
        for library, runs in results.groupby("library")
    ]
    others = [
        {"measure": name, "ratio": f"{ratio:.2f}"}
        for found in results[results.measure.isin(["repair", "files"])].figures
        for name, ratio in found.items()
    ]
    return f"""{text}
The regularizer alone at ten times the usual rows (512), strata (100) and width of z (64, or 4 classes), over its cost
at the usual size; memory there is its saved state. With `--full`, "steps" is step 100,000 over an early one.

{table(growth)}

A fair fit over the plain fit, of 200 rounds and with a categorical F unless stated: one thread, median of three turns.

{table(fits)}

Repairs and audits. A repair and its audit have the same 100,000 rows.

{table(others)}
"""
