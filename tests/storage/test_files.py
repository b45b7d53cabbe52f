"""What is written: whole or not at all, and with nothing in it about a few people."""

import math
import os
import pickle
import re

import numpy as np
import pandas as pd
import pytest
import torch

import cfreg

generator = np.random.default_rng(0)
ROWS = 6_000
SALARY, JOB = generator.lognormal(11, 1, ROWS).round(2), generator.choice(["clerk", "driver"], ROWS).astype(object)
S, SCORES = generator.choice(["men", "women"], ROWS).astype(object), generator.normal(size=ROWS)
JOB[-9:], JOB[-100:-9], S[-100:-9], S[-13:-9], S[-103:-100] = "pilot", "miner", "men", "women", "hermit"
JOB[-112:-103], S[-112:-103] = "sailor", "men"  # With the pilots, these men cannot be singled out.
CERTIFY = np.arange(ROWS) >= ROWS / 2


@pytest.fixture(scope="module")
def fixed():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cfreg.repairing.constants.STEPS", 5)
        x, y = {"salary": SALARY}, generator.logistic(SCORES) > 0
        return cfreg.repair(SCORES, x, f=JOB, s=S, y=y, max_gap=0.3, min_ratio=0.5, certify=CERTIFY)


def test_a_page_leaves_out_small_cells_and_the_audit_keeps_them(tmp_path):
    found = cfreg.audit(SCORES > 0, f=JOB, s=S, y=SCORES > 1)
    check = found.check(max_gap=0.3, min_ratio=0.5)
    page = found.to_html(tmp_path / "audit.html", check=check).read_text(encoding="utf-8")
    assert "pilot" not in page and "fewer than 10 people: hermit." in page and "Undecided, against" in page
    assert re.findall(r"<span>(\d+)</span>", re.search("miner</td>.*", page)[0]) == [] and "of 87" in page
    assert not re.search(r" of \d<", page)
    strata = pd.DataFrame(found.strata).set_index("stratum")
    assert strata.rows["pilot"] == 9 and strata["rows women"]["miner"] == 4 and "hermit" in str(check)


def test_a_page_gives_no_one_persons_value_of_a_continuous_column(tmp_path):
    found = cfreg.audit(SCORES[:1_000] > 0, f=(salary := SALARY[:1_000]), s=S[:1_000])
    page = found.to_html(tmp_path / "audit.html").read_text(encoding="utf-8")
    assert f"{salary.max():.6g}" in found.strata[-1]["stratum"]
    assert f"{np.sort(salary)[-15:-5].mean():.6g}" in page
    assert not any(f"{value:.6g}" in page for value in (salary.min(), salary.max()))


@pytest.mark.parametrize("form", ["saved", "pickled"])
def test_a_stored_repair_holds_no_small_cell_and_no_ones_value(fixed, form, tmp_path):
    path = fixed.save(tmp_path / "repair.pt")
    content = path.read_bytes() if form == "saved" else pickle.dumps(fixed)
    loaded = cfreg.load_repair(path) if form == "saved" else pickle.loads(content)
    assert b"pilot" not in content
    stored = torch.load(path, weights_only=True).values()
    assert not any(np.isin(tensor.double().numpy(), SALARY).any() for tensor in stored)
    miners = next(record for record in loaded.after.strata if record["stratum"] == "miner")
    assert (miners["rows"], miners["rows women"]) == (87, 0) and math.isnan(miners["gap"])
    assert loaded.after.groups == ["men", "women"] and len(loaded.changes) == 2 and "hermit" in fixed.after.groups
    assert not loaded.certified and "hermit" in loaded.summary
    assert loaded.after.check(max_gap=0.2).outcome == fixed.after.check(max_gap=0.2).outcome
    assert cfreg.load_repair(loaded.save(path)).after.to_dict() == loaded.after.to_dict()


def test_a_write_that_fails_leaves_the_earlier_file_and_nothing_else(fixed, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError("No space left on device")

    (path := tmp_path / "kept").write_text("earlier")
    monkeypatch.setattr(os, "fsync", full)
    for write in (fixed.save, fixed.to_html, fixed.after.to_html):
        with pytest.raises(OSError, match="No space"):
            write(path)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "earlier"


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_a_write_keeps_a_link_and_the_files_mode(fixed, tmp_path):
    (path := tmp_path / "private.pt").touch(0o600)
    (link := tmp_path / "latest.pt").symlink_to(path)
    fixed.save(link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600 and cfreg.load_repair(path).strength >= 0


def test_one_persons_many_rows_are_not_shown(tmp_path):
    person, job, s = np.arange(ROWS), JOB.copy(), S.copy()
    person[:30], job[:15], s[15:30] = np.repeat([0, 1], 15), "chief", "recluse"
    s[:15], job[15:30] = "women", "clerk"
    job[-15:], s[-15:] = "clerk", "women"  # So no small cell of women is left, for whose sake another is hidden.
    for cluster in (None, person):
        page = cfreg.audit(SCORES > 0, f=job, s=s, cluster=cluster).to_html(tmp_path / "audit.html").read_text("utf-8")
        assert ("chief" in page, "10 people: hermit and recluse" in page) == (cluster is None, cluster is not None)
