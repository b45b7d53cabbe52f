import hashlib
import math
import re
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pandas as pd
import pytest
import torch
from torch import nn

from benchmarks import lean, methods, paper, stacked, sweep, synthetic
from benchmarks.__main__ import HERE, write_pages
from benchmarks.data import Part
from benchmarks.sources import Source, Unavailable, fetch
from benchmarks.suites import SUITES, figure3, peers
from tests.support import ROOT, python

# Cells (f, s): (0, 0) twice, (0, 1), (1, 0), (1, 1) twice. The adversary says h = ¾ ½ ½ ¼ ¾ ¼.
F, S = torch.tensor([0, 0, 0, 1, 1, 1]), torch.tensor([0, 0, 1, 0, 1, 1])
Z = torch.tensor([0.75, 0.5, 0.5, 0.25, 0.75, 0.25]).logit()[:, None]
L2, L4, L43 = math.log(2), math.log(4), math.log(4 / 3)


def test_the_losses_by_hand():
    y, batch = torch.tensor([1.0, 0, 0, 0, 0, 0]), Part(Z, S, F, S)
    assert paper.balanced_criterion(y)(Z, y).item() == pytest.approx((L43 + (2 * L2 + 2 * L43 + L4) / 5) / 2)
    assert methods.batch_gap(Z, batch).item() == pytest.approx((0.125 + 0.25) / 2)
    assert methods.fairret_by_stratum(Z, batch).item() == pytest.approx((0.125 / (1.75 / 3) + 0.25 / (1.25 / 3)) / 2)


def test_the_best_thresholds_trade_accuracy_for_the_gap():
    scores, s = torch.tensor([0.1, 0.3, 0.45, 0.7, 0.2, 0.6, 0.8, 0.9]), torch.arange(8) // 4
    accepted = [
        (scores > methods.best_thresholds(scores, Part(s, s, s * 0, s), price)[0, s]).tolist() for price in (0, 1)
    ]
    assert accepted == [[0, 0, 0, 1, 0, 1, 1, 1], [0, 0, 1, 1, 0, 0, 1, 1]]


def test_the_lean_adversary_and_adadelta_are_torchs():
    torch.manual_seed(0)
    ours = lean.Adversary(3, 5)
    torch.manual_seed(0)
    theirs, x = nn.Sequential(nn.Linear(3, 5), nn.ReLU(), nn.Linear(5, 1)), torch.randn(9, 3, requires_grad=True)
    for module, optimizer, scale in (
        (ours, lean.Adadelta(ours.parameters(), 0.02), 1),
        (theirs, torch.optim.Adadelta(theirs.parameters()), 0.02),
    ):
        for _ in range(30):
            optimizer.zero_grad()
            (scale * (module(x) - 1).square().mean()).backward()
            optimizer.step()
    torch.testing.assert_close(*((module(x), torch.autograd.grad(module(x).sum(), x)) for module in (ours, theirs)))


@pytest.mark.parametrize("system", [system for system in paper.SYSTEMS if system != "UNFAIR"])
def test_runs_side_by_side_are_those_of_cfreg_training(system):
    task, settings = synthetic.strata(3), paper.Settings(8, 3, 200)
    task = replace(task, train=task.train[:900], hidden=6)
    together = stacked.step_one(task, settings, system, [0.5, 20], epochs=3, seed=1)
    for weight, model in zip([0.5, 20], together, strict=True):
        alone = paper.step_one(task, settings, system, weight, epochs=3, seed=1)
        torch.testing.assert_close(model.state_dict(), alone.state_dict(), rtol=0, atol=1e-5)
    assert not torch.allclose(*(model[0][0].weight for model in together), atol=1e-3)


def test_the_true_gap_of_known_rules():
    task = synthetic.strata(10)
    assert task.true_gap(lambda part: part.x[:, 3] > part.x[:, 0]) == 0 and task.true_gap(lambda part: part.s) == 1


@pytest.mark.parametrize(
    ("name", "rows", "inputs", "share_of_group_0"),
    [
        ("compas", (4_321, 1_851), 11, 0.659),
        ("dutch", (42_294, 18_126), 61, 0.501),
        ("law_school", (13_085, 5_607), 11, 0.064),
        ("hmda", (1_666, 714), 20, 0.858),
        ("cps-log", (42_978, 18_417), 8, 0.441),
    ],
)
def test_loaders(real_data, name, rows, inputs, share_of_group_0):
    task = real_data(name)
    assert (len(task.train), len(task.test), task.train.x.shape[1]) == (*rows, inputs)
    assert (torch.cat([task.train.s, task.test.s]) == 0).float().mean().item() == pytest.approx(
        share_of_group_0, abs=1e-3
    )


def test_downloads_are_checked_cached_and_second_to_cfreg_data(tmp_path, monkeypatch):
    monkeypatch.delenv("CFREG_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "set").mkdir()
    (tmp_path / "set" / "rows.csv").write_bytes(b"a,b\n")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        source = Source(
            "set/rows.csv", f"http://127.0.0.1:{server.server_port}/set/rows.csv", hashlib.sha256(b"a,b\n").hexdigest()
        )
        assert fetch(source, tmp_path / "cache").read_bytes() == b"a,b\n"
        with pytest.raises(Unavailable, match="no longer serves the published file"):
            fetch(source._replace(sha256="0" * 64), tmp_path / "other")
        server.shutdown()
    assert fetch(source, tmp_path / "cache").exists()
    with pytest.raises(Unavailable, match="set CFREG_DATA"):
        fetch(source, tmp_path / "other")
    monkeypatch.setenv("CFREG_DATA", str(tmp_path))
    assert fetch(source, tmp_path / "other") == tmp_path / "set" / "rows.csv"
    with pytest.raises(Unavailable, match="not the published file"):
        fetch(source._replace(sha256="0" * 64))


def test_a_killed_sweep_resumes(tmp_path):
    def run(number):
        ran.append(number)
        return {"square": number**2}

    ran, path, jobs = [], tmp_path / "runs.jsonl", [{"number": number} for number in range(4)]
    sweep.sweep(run, jobs[:3], path, workers=1)
    path.write_bytes(path.read_bytes()[:-9])
    sweep.sweep(run, jobs, path, workers=1)
    assert ran == [0, 1, 2, 2, 3] and sweep.frame(path).square.tolist() == [0, 1, 4, 9]


def test_settings_are_chosen_on_validation_rows_and_fronts_drop_beaten_points():
    runs = pd.DataFrame(
        {
            "validation_corrected": [0.2, 0.04, 0.01],
            "validation_accuracy": [0.9, 0.8, 0.7],
            "cf": [0.1, 0.3, 0.05],
            "accuracy": [0.9, 0.6, 0.8],
        }
    )
    assert peers.chosen(runs, 0.05).name == 1 and peers.chosen(runs, 0.001) is None
    assert figure3.pareto(runs, "cf").index.tolist() == [2, 0]


def pages(folder):
    return "".join((folder / f"{name}.md").read_text(encoding="utf-8") for name in SUITES)


def test_the_committed_pages_are_made_from_every_run_of_the_protocol(tmp_path):
    write_pages(HERE / "results", tmp_path, with_findings=True)
    assert pages(tmp_path) == pages(ROOT / "docs" / "results")
    for name, suite in SUITES.items():
        ran = [record["job"] for record in sweep.records(HERE / "results" / f"{name}.jsonl")]
        assert sorted(map(str, ran)) == sorted(map(str, suite.jobs("standard")))


@pytest.mark.slow
def test_quick_runs_every_suite_on_bundled_data(tmp_path, monkeypatch):
    monkeypatch.delenv("CFREG_DATA", raising=False)
    python("-m", "benchmarks", "--quick", "--jobs", 2, "--out", tmp_path)
    assert all(method in pages(tmp_path) for method in methods.METHODS)
    assert (tmp_path / "figures" / "figure3.png").exists()


def test_the_pages_figures_are_those_of_the_runs():
    """Worked out here from the raw runs, and not by the code that writes the page."""
    page, readme = pages(ROOT / "docs" / "results"), (ROOT / "README.md").read_text(encoding="utf-8")
    runs = sweep.records(HERE / "results" / "attributes.jsonl")
    for model, form in {(run["job"]["model"], run["job"]["form"]) for run in runs}:
        own = [run["result"] for run in runs if (run["job"]["model"], run["job"]["form"]) == (model, form)]
        means = (f"{sum(r[key] for r in own) / len(own):.3f}" for key in ("accuracy", "sex", "white", "40 or older"))
        assert re.search(rf"\| {model}[^|]*\| {form} +\| " + r" +\| ".join(means), page)
    quoted = [" / ".join(pair) for pair in re.findall(r"(0\.\d{3}) \| (0\.\d{3})", readme)]
    assert quoted and [pair for pair in quoted if pair not in page] == []
