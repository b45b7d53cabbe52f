"""Runs a list of jobs over the cores, appending each result as it comes, so that a killed sweep resumes."""

import json
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from joblib import Parallel, delayed, parallel_config
from tqdm import tqdm

Job = dict[str, Any]


def records(path: Path) -> list[dict[str, Any]]:
    """The finished runs. A last line that a kill cut short does not count."""
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def frame(path: Path) -> pd.DataFrame:
    return pd.DataFrame([record["job"] | record["result"] for record in records(path)])


def sweep(run: Callable[..., dict[str, Any]], jobs: Iterable[Job], path: Path, workers: int) -> None:
    finished = [record["job"] for record in records(path)]
    pending = [job for job in jobs if job not in finished]
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file, parallel_config("loky", inner_max_num_threads=1):
        file.truncate(path.read_bytes().rfind(b"\n") + 1)
        results = Parallel(workers, return_as="generator_unordered")(delayed(_run)(run, job) for job in pending)
        for record in tqdm(results, path.stem, total=len(pending), unit="run", disable=None):
            print(json.dumps(record), file=file, flush=True)


def _run(run: Callable[..., dict[str, Any]], job: Job) -> dict[str, Any]:
    torch.set_num_threads(1)
    result = run(**job)
    return {"job": job, "result": {k: round(v, 5) if isinstance(v, float) else v for k, v in result.items()}}


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    """The result, and the CPU seconds it took."""
    start = time.process_time()
    return work(), time.process_time() - start
