"""The same audit from rows, from counts and from each engine."""

import decimal
import json

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import cfreg
from cfreg.auditing import counts, engines
from tests.support import slow

SEX = 'the "sex"'


def table(rows, seed=0):
    generator = np.random.default_rng(seed)
    grade, male = generator.choice(4, rows, p=[0.9, 0.08, 0.019, 0.001]), generator.random(rows) < 0.4
    risk = generator.normal(0.05 * male + 0.3 * grade)
    women = generator.choice(["w", "w", " W"], rows)
    return pd.DataFrame({
        "grade": grade,
        SEX: np.where(generator.random(rows) < 0.1, None, np.where(male, "m", women)),
        "race": generator.choice(["a", "b", "c"], rows),
        "approved": risk > 0.2,
        "repaid": generator.normal(risk) > 0,
        "band": np.array(["low", "middle", "high"])[np.digitize(risk, [-0.5, 0.5])],
        "risk": risk,
        "premium": 1e4 + np.exp(risk),
        "claims": 1e4 + np.exp(generator.normal(risk)),
        "count": generator.integers(4, size=rows),
        "weight": generator.lognormal(size=rows) * (generator.random(rows) < 0.95),
        "income": generator.normal(size=rows),
        "customer": generator.integers(rows // 4, size=rows),
        "p": (p := np.where(male == (generator.random(rows) < 0.9), 0.9, 0.1)),
        "q": 1 - p,
    })  # fmt: skip


SMALL, LARGE = table(1_500), table(70_000)
JOBS = {
    "decisions": {"y_pred": "approved", "y": "repaid", "favourable": True},
    "classes": {"y_pred": "band", "s": ["race", SEX]},
    "weights": {"y_pred": "approved", "sample_weight": "weight", "s": cfreg.Each(["race", SEX])},
    "means": {"y_pred": "premium", "y": "claims", "target": "mean"},
    "weighted means": {"y_pred": "risk", "sample_weight": "weight", "target": "mean", "s": cfreg.Each(["race", SEX])},
    "labels": {"y_pred": ["approved", "repaid"], "target": "labels", "f": None},
}
NEED_ROWS = {
    "continuous": {"y_pred": "approved", "f": ["grade", "income"]},
    "score": {"y_pred": "risk", "target": "score"},
    "clusters": {"y_pred": "approved", "cluster": "customer"},
    "probable": {"y_pred": "approved", "s": cfreg.Probabilities({"m": "p", "w": "q"})},
}
ENGINES = {
    "pandas": lambda rows: rows,
    "polars": pl.from_pandas,
    "lazy polars": lambda rows: pl.from_pandas(rows).lazy(),
    "arrow": pa.Table.from_pandas,
    "duckdb": lambda rows: duckdb.from_arrow(pa.Table.from_pandas(rows)),
}


def named(job):
    return {"f": ["grade"], "s": SEX} | job


def from_rows(rows, job, **more):
    def columns(given):
        if isinstance(given, cfreg.Each):
            return cfreg.Each(rows[list(given.columns)])
        if isinstance(given, cfreg.Probabilities):
            return cfreg.Probabilities({group: rows[name] for group, name in given.names.items()})
        return None if given is None else rows[given]

    arguments = {k: v if k in ("target", "favourable") else columns(v) for k, v in named(job).items()}
    return cfreg.audit(**arguments, **more)


def assert_same(first, second):
    first, second = (pd.json_normalize({"": flat(audit.to_dict())}).iloc[0].to_dict() for audit in (first, second))
    near = {k: pytest.approx(v, rel=1e-6, abs=1e-8) if isinstance(v, float) else v for k, v in second.items()}
    assert list(first) == list(near) and [(k, first[k], v) for k, v in near.items() if first[k] != v][:3] == []


def flat(value):
    value = dict(enumerate(value)) if isinstance(value, list) else value
    return {str(key): flat(item) for key, item in value.items()} if isinstance(value, dict) else value


@pytest.mark.parametrize("rows", [SMALL, LARGE], ids=["small", "large"])
@pytest.mark.parametrize("job", [slow(job) if job == "weighted means" else job for job in JOBS])
def test_counts_are_the_rows_written_out(job, rows):
    expected = from_rows(rows.loc[rows.index.repeat(rows["count"])].sample(frac=1, random_state=0), JOBS[job])
    assert_same(from_rows(rows, JOBS[job], count=rows["count"]), expected)
    assert_same(cfreg.audit(**named(JOBS[job]), count="count", data=ENGINES["duckdb"](rows)), expected)


@pytest.mark.parametrize("job", ["continuous", "score", "probable"])
def test_counts_are_different_people_where_rows_are_needed(job):
    people = SMALL.loc[SMALL.index.repeat(SMALL["count"])]
    expected = from_rows(people, NEED_ROWS[job], cluster=np.arange(len(people)))
    assert_same(from_rows(SMALL, NEED_ROWS[job], count=SMALL["count"]), expected)


@pytest.mark.parametrize("options", [{}, {"target": "mean"}, {"sample_weight": [1, 1, 2, 2]}])
def test_any_total(options):
    people = np.array([500_001, 499_999, 500_000, 500_000]) * 10**8
    found = cfreg.audit([1, 0, 1, 0], f=None, s=list("aabb"), count=people, **options)
    assert found.rows == 2 * 10**14 and found.gap == pytest.approx(1e-6, rel=0.1) and found.p_value < 0.01
    assert found.interval == pytest.approx((1e-6 - 1.4e-7, 1e-6 + 1.4e-7), abs=5e-8) and found.check(max_gap=2e-6)
    assert json.dumps(found.to_dict())


@pytest.mark.parametrize("job", ["decisions", *map(slow, ("classes", "means", "weights"))])
def test_large_strata_of_a_fair_model_keep_the_tests_size_and_the_interval(job, monkeypatch):
    monkeypatch.setattr("cfreg.auditing.estimators.aggregates.EXPANDED_ROWS", 0)
    monkeypatch.setattr("cfreg.auditing.estimators.people.EXACT_ROWS", 0)
    rows = SMALL.assign(count=1)
    fair = (
        rows.assign(**{name: rows[name].sample(frac=1, random_state=n).to_numpy() for name in (SEX, "race")})
        for n in range(40)
    )
    found = [from_rows(each, JOBS[job] | {"s": SEX}) for each in fair]
    assert 0.3 < np.mean([audit.p_value for audit in found]) < 0.8 and sum(a.p_value < 0.05 for a in found) <= 5
    assert np.mean([a.noise_floor for a in found]) == pytest.approx(np.mean([a.plug_in for a in found]), rel=0.2)


@pytest.mark.parametrize(("tail", "heavy"), [(1.1, True), (3, False), (None, False)])
def test_binned_outputs_still_show_their_tails(tail, heavy):
    generator = np.random.default_rng(0)
    outputs = generator.pareto(tail, len(LARGE)) if tail else 1.0 * (generator.random(len(LARGE)) < 0.001)
    assert ("heavy tails" in cfreg.audit(outputs, f=LARGE.index % 40, s=LARGE.race, target="mean").summary) == heavy


def check_engine(frame, rows, monkeypatch):
    for job in JOBS.values():
        assert_same(cfreg.audit(**named(job), data=frame), from_rows(rows, job))
    monkeypatch.setattr(engines, "MAX_SAMPLE", 2_000)
    for name in ("score", "clusters"):
        first, again, other = (cfreg.audit(**named(NEED_ROWS[name]), data=frame, seed=seed) for seed in (1, 1, 2))
        assert (
            1_500 < first.rows + first.unknown_rows <= 2_000 and f"of the table's {len(rows):,} rows" in first.summary
        )
        assert first.plug_in == again.plug_in != other.plug_in
    assert first.rows / first.clusters > 3.3


@pytest.mark.parametrize("engine", [name if name in ("polars", "duckdb") else slow(name) for name in ENGINES])
def test_each_engine(engine, monkeypatch):
    check_engine(ENGINES[engine](LARGE[:12_000].assign(customer=LARGE.customer % 3_000)), LARGE[:12_000], monkeypatch)


@pytest.mark.slow
def test_a_dask_cluster(monkeypatch):
    import dask.dataframe
    from distributed import Client, LocalCluster

    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as c, Client(c):
        check_engine(dask.dataframe.from_pandas(LARGE, npartitions=3), LARGE, monkeypatch)


@pytest.mark.slow
def test_spark(monkeypatch, tmp_path):
    sql = pytest.importorskip("pyspark.sql")
    LARGE.to_parquet(tmp_path / "rows.parquet")
    settings = {"ui.enabled": False, "driver.host": "127.0.0.1", "sql.shuffle.partitions": 2}
    with (
        sql.SparkSession.builder.master("local[2]")
        .config(map={f"spark.{k}": v for k, v in settings.items()})
        .getOrCreate() as spark
    ):
        check_engine(spark.read.parquet(str(tmp_path / "rows.parquet")), LARGE, monkeypatch)
        dotted = spark.read.parquet(str(tmp_path / "rows.parquet")).withColumnRenamed("race", "a.race")
        assert cfreg.audit("approved", f="grade", s="a.race", data=dotted).sensitive == ["a.race"]


@pytest.mark.parametrize("categorical", [None, True])
@pytest.mark.parametrize("dtype", ["datetime64[ns]", "date32[pyarrow]", object])
def test_dates_in_dask(dtype, categorical):
    import dask.dataframe

    day = pd.to_datetime("2024-01-01") + pd.to_timedelta(SMALL.grade, "D")
    rows = SMALL.assign(day=day.dt.date.astype(dtype))
    with dask.config.set({"dataframe.convert-string": False}):
        found = cfreg.audit(
            "approved", f="day", s="race", data=dask.dataframe.from_pandas(rows, 2), categorical=categorical
        )
    assert found.plug_in == pytest.approx(
        cfreg.audit(rows.approved, f=day, s=rows.race, categorical=categorical).plug_in
    )
    assert found.continuous == ["day"] * (not categorical)


@pytest.mark.parametrize("job", NEED_ROWS)
def test_a_small_table_is_not_sampled(job):
    assert_same(cfreg.audit(**named(NEED_ROWS[job]), data=ENGINES["duckdb"](SMALL)), from_rows(SMALL, NEED_ROWS[job]))


def test_too_many_people_for_a_continuous_f_are_sampled(monkeypatch):
    monkeypatch.setattr(counts, "MAX_SAMPLE", 1_000)
    found = from_rows(SMALL, NEED_ROWS["continuous"], count=SMALL["count"] * 10**9)
    assert found.rows + found.unknown_rows == 1_000 and "random sample" in found.summary


def test_only_sums_come_back(monkeypatch):
    sizes, arguments = [], engines.Named.arguments
    monkeypatch.setattr(
        engines.Named, "arguments", lambda self, rows, *a: sizes.append(len(rows)) or arguments(self, rows, *a)
    )
    for job in ("decisions", "means"):
        cfreg.audit(**named(JOBS[job]), data=ENGINES["duckdb"](LARGE))
    assert sizes[0] <= 4 * 4 * 4 and sizes[1] < 500


def test_names_in_another_case_and_dates_as_strata():
    rows = pl.from_pandas(SMALL.assign(day=pd.to_datetime("2024-01-01") + pd.to_timedelta(SMALL.grade, "D")))
    found = cfreg.audit(" Approved", f="DAY", s="Race", data=rows, categorical=["Day"])
    assert found.plug_in == pytest.approx(cfreg.audit(SMALL.approved, f=SMALL.grade, s=SMALL.race).plug_in)


@pytest.mark.parametrize("engine", ["pandas", "duckdb"])
@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        ({}, {"f": ["region"]}, "no column 'region'. There are 'grade', "),
        ({}, {"f": SMALL.grade}, "name of a column"),
        ({"count": -1}, {"count": "count"}, "'count' has 1,500 value.* negative"),
        ({"count": 0.5}, {"count": "count"}, "not whole"),
        ({"count": 0}, {"count": "count"}, "every count"),
        ({}, {"count": "race"}, "'race' holds text"),
        ({}, {"count": "count", "cluster": "customer"}, "Give one"),
        ({"weight": np.nan}, {"sample_weight": "weight"}, "missing"),
        ({"risk": np.inf}, {"y_pred": "risk", "target": "mean"}, "infinite"),
        ({"race": SMALL.race.mask(SMALL.index < 7)}, {"y_pred": "race"}, "'race' is missing for 7 row"),
        ({}, {"s": "income"}, "'income' has 1,500 different values.*limit is 256"),
        ({}, {"y_pred": "risk"}, 'target="score"'),
    ],
)
def test_bad_tables(engine, change, options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        cfreg.audit(**named({"y_pred": "approved"} | options), data=ENGINES[engine](SMALL.assign(**change)))


@pytest.mark.parametrize(("count", "cause"), [(-1, "negative"), (1.5, "whole"), ("7", "text"), (np.nan, "missing")])
def test_bad_counts(count, cause):
    with pytest.raises(ValueError, match=cause):
        cfreg.audit([1, 0], f=None, s=[0, 1], count=[count] * 2)


def test_columns_that_are_named_by_numbers():
    rows = SMALL[["grade", "race", "approved"]].set_axis(range(3), axis=1)
    assert cfreg.audit(2, f=[0], s=1, data=rows).gap == cfreg.audit(rows[2], f=rows[0], s=rows[1]).gap


def test_pandas_decimals_are_numbers_and_nan_is_counted_in_people():
    decimals = SMALL.assign(premium=SMALL.premium.map(decimal.Decimal))
    gaps = [cfreg.audit("premium", f="grade", s="race", target="mean", data=rows).gap for rows in (SMALL, decimals)]
    assert gaps[0] == pytest.approx(gaps[1])
    holed = pl.DataFrame({"approved": np.r_[SMALL.approved[200:], [np.nan] * 200], "race": SMALL.race.tolist()})
    with pytest.raises(ValueError, match="missing for 200 row"):
        cfreg.audit("approved", f=None, s="race", data=holed.lazy())
