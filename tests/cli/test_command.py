"""`cfreg audit FILE`, on files as people save them."""

import datetime
import hashlib
import json
import os
import re

import numpy as np
import pandas as pd
import pytest

import cfreg
from cfreg.cli import main
from cfreg.cli.table import MOST_REPEATS
from tests.support import python

GENERATOR, N = np.random.default_rng(0), 3_000
ROWS = pd.DataFrame(
    {
        "grade": GENERATOR.integers(1, 4, N),
        "sex": GENERATOR.choice(["F", "M", None], N, p=[0.45, 0.45, 0.1]),
        "race": GENERATOR.choice(["Métis", "O'Hara, white"], N),
        "quarter": GENERATOR.choice(["Q1", "Q2"], N),
        "weight": GENERATOR.choice([0.5, 1.25], N),
    }
)
ROWS["approved"] = np.where(GENERATOR.random(N) < 0.7 - 0.3 * (ROWS.sex == "F") * (ROWS.quarter == "Q2"), "yes", "no")
FLAGS = "--decision approved --favourable yes --sensitive sex race --given grade --weight weight"
GIVEN = {"f": ROWS[["grade"]], "sample_weight": ROWS.weight, "favourable": "yes"}
EXPECTED = cfreg.audit(ROWS.approved, s=cfreg.Each(ROWS[["sex", "race"]]), **GIVEN)
CSV = ROWS.to_csv(index=False)


@pytest.fixture
def command(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(content, flags="", name="rows [1].csv", usual=FLAGS):
        if callable(content):
            content(tmp_path / name)
        else:
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        code = main(["audit", name, *usual.split(), "--json", "out.json", *flags.split()])
        printed = capsys.readouterr()
        return code, printed.err if code == 2 else json.loads((tmp_path / "out.json").read_text()) | {
            "out": printed.out
        }

    return run


def workbook(path, sheets=("Loans",), **options):
    with pd.ExcelWriter(path) as writer:
        for sheet in sheets:
            ROWS.to_excel(writer, sheet_name=sheet, index=False, **options)
            if options:
                writer.sheets[sheet]["A1"] = "Decisions in 2024"


def noted(path):
    with pd.ExcelWriter(path) as writer:
        pd.DataFrame({"Read me": ["approved means that the loan was made"]}).to_excel(writer, sheet_name="Notes")
        ROWS.to_excel(writer, sheet_name="Loans", index=False, startrow=2)


def folder(path, names=("1.parquet", "2.PQ", "000000_0"), **renamed):
    path.mkdir()
    for at, name in enumerate(names):
        ROWS[at :: len(names)].rename(columns=renamed if at else {}).to_parquet(path / name)
    (path / "_temporary").mkdir()
    ROWS.to_parquet(path / "_temporary" / "1.parquet")
    for name in ("_SUCCESS", ".1.parquet.crc"):
        (path / name).touch()


def merged(path, levels):
    ROWS.dropna().assign(branch=lambda rows: rows.index % 200).set_index(levels, append=True).reorder_levels(
        [*levels, None]
    ).sort_index().to_excel(path)


SAVED = {
    "clean": (CSV,),
    "semicolons, CRLF and a BOM": (ROWS.to_csv(index=False, sep=";", lineterminator="\r\n").encode("utf-8-sig"),),
    "tabs": (ROWS.to_csv(index=False, sep="\t"),),
    "empty rows": (CSV.replace("\n1,M", "\n\n,,,,,\n1,M", 5) + ",,,,,\n\n",),
    "a title": ("Decisions in 2024\n\n" + CSV,),
    "a padded title": ("Decisions in 2024,,,,,\n" + CSV,),
    "rows that are skipped": ("a,b,c,d,e,f\n" + CSV, "--skip 1"),
    "case and spaces": (CSV.replace("grade,sex", "Grade, SEX").replace(",yes", ",YES ", 40).replace(",F,", ", f,", 9),),
    "whole floats": (ROWS.astype({"grade": float}).to_csv(index=False),),
    "True and False": (CSV.replace(",yes", ",True").replace(",no", ",FALSE"),),
    "decimal commas": (ROWS.to_csv(index=False, sep=";", decimal=","), "--decimal ,"),
    "NA": (ROWS.to_csv(index=False, na_rep="NA"), "--missing NA"),
    "Windows": (CSV.encode("cp1252"), "--encoding cp1252"),
    "UTF-16": (CSV.encode("utf-16"), "--encoding utf-16"),
    "mixed line ends and a line of spaces": (CSV.replace("\n", "\r\n", 50).replace("\n2,", "\n  \n2,", 1),),
    "a column that stands twice": (pd.concat([ROWS, ROWS.sex], axis=1).to_csv(index=False),),
    "gzip": (lambda path: ROWS.to_csv(path, index=False), "", "rows.csv.gz"),
    "zip": (lambda path: ROWS.to_csv(path, index=False), "", "rows.zip"),
    "9 for unknown, in Parquet": (ROWS.fillna("9.0").astype({"grade": float}).to_parquet, "--missing 9", "r.parquet"),
    "Parquet": (ROWS.to_parquet, "", "rows.parquet"),
    "a folder": (lambda path: ROWS.to_parquet(path, partition_cols=["grade"]), "", "rows"),
    "a folder of any suffixes": (folder, "", "rows"),
    "a sheet among notes": (noted, "", "r.xlsx"),
    "xlsx": (workbook, "", "rows.XLSX".lower()),
    "a sheet with a title": (lambda p: workbook(p, ("Old", "Loans"), startrow=2), "--sheet loans --skip 2", "r.xlsx"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_result(form, command):
    code, found = command(*SAVED[form])
    assert code == 0 and found["rows"] == N, found
    for ours, theirs in zip(found["by_attribute"].values(), EXPECTED.by_attribute.values(), strict=True):
        assert [ours["gap"], *ours["interval"]] == pytest.approx([theirs.gap, *theirs.interval])
        assert ours["groups"] == theirs.groups


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (SAVED["rows that are skipped"][:1], "Row 1 stands above the header.*--skip 1"),
        ((CSV + "1,F,x,Q1,1,no,more\n",), "Line 3002 has 7 cell"),
        ((CSV.replace("O'Hara, ", "").replace('"', "").replace(",yes\n", ',"yes\n', 1),), "quote is not closed"),
        ((CSV.replace(",F,", ",Sex Not Available,"), "--missing NA"), "--missing 'NA' 'Sex Not Available'"),
        ((CSV, "--threshold 0.5"), "'approved' must be numbers, but holds '(yes|no)'"),
        ((CSV, "--indicators grade weight"), "'grade' must be 0 or 1"),
        ((CSV, "--truth quarter --truth-favourable Q3"), "--truth-favourable is 'Q3', which does not occur"),
        ((ROWS.assign(grade="0" + ROWS.grade.astype(str) + "/04/2024").to_csv(index=False),), "--dates dmy"),
        ((ROWS.assign(grade="12/31/" + (ROWS.grade + 60).astype(str)).to_csv(index=False),), "Write the century"),
        ((CSV, "--cuts race=1 RACE=2"), "names a column twice"),
        ((folder, "--html rows/1.parquet", "rows"), "a file of their own"),
        (SAVED["decimal commas"][:1], "'weight' holds numbers such as '(0,5|1,25)'.*--decimal"),
        (
            (ROWS.assign(grade=ROWS.grade / 2).to_csv(index=False, sep=";", decimal=","),),
            "'grade' holds numbers.*--decimal",
        ),
        (SAVED["NA"][:1], "--missing 'NA'"),
        (SAVED["Windows"][:1], "--encoding"),
        ((CSV.encode("cp1252"), "--encoding utf-8"), "--encoding"),
        ((SAVED["a sheet with a title"][0], "", "r.xlsx"), r"\['Old', 'Loans'\].*--sheet"),
        ((lambda path: folder(path, sex="gender"), "", "rows"), "no column 'sex' in 000000_0"),
        ((lambda path: path.mkdir(), "", "rows"), "holds no files"),
        ((lambda path: merged(path, ["branch", "sex"]), "", "r.xlsx"), "'sex' is blank below each label"),
        ((lambda path: merged(path, ["sex"]), "", "r.xlsx"), "'sex' is blank below each label"),
        (("",), "is empty"),
        ((CSV.partition("\n")[0],), "no rows"),
        ((CSV + CSV,), "header were repeated|holds numbers"),
        ((CSV.replace("quarter", "sex"),), "two columns"),
        ((CSV.replace(",yes\n", ",\n", 2),), "'approved' is missing for 2 row"),
        ((CSV, "--given region"), "no column 'region'. There are 'grade', 'sex'"),
        ((CSV + "1,Total,,,1,no\n",), "sums the others"),
        ((CSV, "--continuous weight"), "name 'weight' there too"),
        ((CSV, "--html nowhere/page.html"), "no folder"),
        ((CSV, "--count weight"), "not whole"),
        ((CSV, "--favourable ja"), "'ja', which does not occur in --decision"),
        ((CSV, "--max-gap 5"), "--max-gap is 5"),
        ((CSV, "--reference M"), "'sex=M'"),
        ((CSV, "--by sex"), "no period"),
        ((CSV, "--sheet 1"), "does not apply"),
        ((CSV, "--html rows.csv", "rows.csv"), "a file of their own"),
        ((CSV, "", "rows.parquet"), "Cannot read"),
    ],
)
def test_bad_input_exits_with_2_and_names_the_cause(saved, cause, command):
    code, message = command(*saved)
    assert code == 2 and re.search(cause, message), message


@pytest.mark.parametrize(("limit", "code"), [("--max-gap 0.3", 0), ("--max-gap 0.05", 1), ("--min-ratio 0.78", 3)])
def test_the_exit_code_is_the_verdict(limit, code, command):
    found = command(CSV, limit)
    assert found[0] == code and found[1]["check"]["outcome"].capitalize() + ", against" in found[1]["out"]


def test_periods_side_by_side(command, tmp_path):
    flags = "--by Quarter --min-ratio 0.8 --pairs reference --reference sex=m race=métis --html page.html"
    code, found = command(CSV.replace(",Q1,", ",q1,", 3), flags)
    assert code == 1 and [found[period]["check"]["outcome"] for period in ("Q1", "Q2")] == ["pass", "fail"]
    assert found["Q1"]["rows"] == (ROWS.quarter == "Q1").sum()
    assert "Q2: Fail" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_counts_numbered_labels_and_probabilities(command):
    table = "group,ok,n,p,q\n1,1,300,1,0\n1,0,100,1,0\n2,1,200,0,1\n2,0,200,0,1\n"
    found = command(table, usual="--decision ok --favourable 0 --sensitive group --reference 2 --count n")[1]
    assert found["rows"] == 800 and found["by_group"][0]["ratio"] == pytest.approx(0.5)
    assert command(table, usual="--decision ok --probabilities p q --count n")[1]["plug_in"] == pytest.approx(0.25)


def test_a_row_counts_as_often_as_it_is_repeated(command):
    repeats = {"F,1": 1, "F,0": MOST_REPEATS, "M,1": MOST_REPEATS + 1, "M,0": 3 * MOST_REPEATS - 1}
    text = "sex,hired\n" + "".join(f"{row}\n" * times for row, times in repeats.items())
    _, found = command(text, usual="--decision hired --sensitive sex")
    assert {own["group"]: own["rows"] for own in found["by_group"]} == {"F": MOST_REPEATS + 1, "M": 4 * MOST_REPEATS}


def test_it_runs_as_a_module_without_torch_and_its_help_has_an_example(tmp_path):
    (tmp_path / "rows.csv").write_text(CSV, encoding="utf-8")
    assert "cfreg audit decisions.csv --decision" in python("-m", "cfreg", "audit", "--help")
    arguments = ["audit", str(tmp_path / "rows.csv"), *FLAGS.split()]
    script = f"import sys, cfreg.cli; cfreg.cli.main({arguments}); print({{'torch', 'sklearn'}} & set(sys.modules))"
    assert python("-c", script).endswith("set()\n")


@pytest.mark.parametrize(
    ("rows", "flags", "gap"),
    [
        ("F;923\nM;1.186\n", "--thousands .", 263),
        ("F;1.923\nM;1.186\n", "--decimal .", 0.737),
        ("F;1.200,50\nM;2.300\n", "--thousands . --decimal ,", 1099.5),
        ("F;1,200\nM;2,300.5\n", "--thousands ,", 1100.5),
    ],
)
def test_thousands_are_never_guessed(rows, flags, gap, command):
    table, usual = "sex;amount\n" + rows * 1_500, "--decision amount --target mean --sensitive sex"
    assert command(table, flags, usual=usual)[1]["gap"] == pytest.approx(gap)
    code, message = command(table, usual=usual)
    assert code == 2 and "--thousands" in message


def test_booleans_in_a_csv_are_judged_as_in_parquet(command):
    rows, usual = ROWS.assign(approved=ROWS.approved == "yes"), FLAGS.replace("--favourable yes", "--min-ratio 0.5")
    code, found = command(rows.to_csv(index=False), usual=usual)
    assert code == 0 and found["out"] == command(rows.to_parquet, name="rows.parquet", usual=usual)[1]["out"]


@pytest.mark.parametrize("known", [0.5, 0.1, 0.02])
def test_groups_that_are_mostly_unknown_are_not_taken_for_merged_cells(known, command):
    rows = ROWS.assign(sex=ROWS.sex.where(np.random.default_rng(1).random(N) < known))
    assert command(rows[rows.sex.first_valid_index() :].to_csv(index=False))[0] == 0


@pytest.mark.parametrize("codes", [("2.1", "2.10"), ("07", "7"), ("12345678901234567891", "12345678901234567892")])
def test_labels_that_look_like_the_same_number_stay_apart(codes, command):
    table = ROWS.assign(grade=np.where(ROWS.grade > 1, *codes)).to_csv(index=False)
    found = command(table, "--categorical grade")[1]
    assert {own["stratum"] for own in found["by_attribute"]["sex"]["strata"]} == set(codes)


DAYS = pd.Timestamp("2024-01-01") + pd.to_timedelta(GENERATOR.integers(700, size=N), "D")


@pytest.mark.parametrize("spelling", ["%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y %H:%M", "%d-%b-%Y", "%B %d, %Y", "%Y/%m/%d"])
def test_dates_are_the_same_quantity_however_they_are_spelt(spelling, command):
    usual = "--decision approved --sensitive race --given day"
    found = command(ROWS[:600].assign(day=DAYS[:600].strftime(spelling)).to_csv(index=False), usual=usual)[1]
    assert found["plug_in"] == pytest.approx(cfreg.audit(ROWS.approved[:600], f=DAYS[:600], s=ROWS.race[:600]).plug_in)


@pytest.mark.parametrize(
    "periods",
    [
        ["Q4 2030", "Q1 2031", "Q2 2031"],
        ["2030-Q4", "2031Q1", "3Q 2031"],
        ["Dec-30", "Feb-31", "Apr-31"],
        ["12/2030", "2/2031", "10/2031"],
        ["31/12/2030", "01/02/2031", "15/03/2031"],
        ["January", "April", "August"],
        ["week 2", "week 9", "week 10"],
    ],
)
def test_periods_stand_in_the_order_of_time(periods, command):
    found = command(ROWS.assign(quarter=np.array(periods)[-ROWS.grade]).to_csv(index=False), "--by quarter")[1]
    assert list(found)[:-1] == periods


def counted(period, **groups):
    return "".join(f"{period},{name},{int(row < yes)}\n" for name, (rows, yes) in groups.items() for row in range(rows))


@pytest.mark.parametrize(("approved", "code"), [(500, 1), (1_700, 3)])
def test_periods_share_a_reference_and_one_that_cannot_be_audited_hides_no_fail(approved, code, command, tmp_path):
    rows = counted(1, a=(2_100, 1_750), b=(2_000, approved)) + counted(2, a=(900, 750), b=(950, 800))
    usual = "--decision ok --favourable 1 --sensitive group --by q --min-ratio 0.8 --html page.html"
    found = command(f"q,group,ok\n{rows}3,b,0\n", usual=usual)
    assert found[0] == code and found[1]["1"]["reference"] == found[1]["2"]["reference"] == "a"
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "could not be audited" in page and "The limit holds" not in page


def test_a_period_that_lacks_the_reference_or_a_label_can_still_fail(command):
    rows = counted(1, a=(3_000, 2_400), b=(900, 720), c=(900, 720)) + counted(2, b=(900, 800), c=(900, 300))
    usual = "--decision ok --favourable 1 2 --sensitive group --by q --truth y --truth-favourable good --max-gap 0.2"
    table = "q,group,ok,y\n1,a,2,good\n" + rows.replace("\n", ",bad\n")
    code, found = command(table, usual=usual)
    assert code == 1 and found["2"]["check"]["outcome"] == "fail"


SCORED = ROWS.assign(score=GENERATOR.random(N).round(2), defaulted=np.where(GENERATOR.random(N) < 0.3, "Y", "N"))
SCORED = SCORED.assign(band=pd.cut(SCORED.score, [-1, 0.3, 0.6, 1], labels=["low", "mid", "high"]).astype(str))
SCORED = SCORED.join(pd.get_dummies(SCORED.sex, dtype=float).where(SCORED.sex.notna(), axis=0))


@pytest.mark.parametrize(
    ("flags", "y_pred", "options"),
    [
        ("--decision score --threshold 0.6 --favourable 0", SCORED.score, {"threshold": 0.6, "favourable": 0}),
        ("--decision band --favourable LOW mid", SCORED.band, {"favourable": ["LOW", "mid"]}),
    ],
)
def test_a_validators_columns_need_no_recoding_here_or_in_python(flags, y_pred, options, command):
    expected = cfreg.audit(SCORED.score <= 0.6, f=None, s=SCORED.sex, y=SCORED.defaulted == "N", reference="M")
    usual = f"{flags} --indicators M F --truth defaulted --truth-favourable n"
    s = cfreg.Indicators(SCORED[["M", "F"]])
    in_python = cfreg.audit(y_pred, f=None, s=s, y=SCORED.defaulted, y_favourable="N", **options).to_dict()
    for found in (command(SCORED.to_csv(index=False), usual=usual)[1], in_python):
        assert (found["reference"], found["unknown_rows"]) == ("M", expected.unknown_rows)
        assert found["accuracy"] == pytest.approx(expected.accuracy)
        for key in ("rate", "ratio", "tpr", "fpr"):
            assert [own[key] for own in found["by_group"]] == pytest.approx([own[key] for own in expected.by_group])


def test_indicators_merge_no_one_into_another_group():
    s = cfreg.Indicators({"a": [1, 0, 1, 0, None], "b": [0, 1, 1, 0, None]})
    assert s.values.tolist() == ["a", "b", "a and b", "none of these", ""] and len(s[1:]) == 4


def test_the_page_opens_with_the_finding_and_what_was_audited(command, tmp_path):
    table = "q,group,got_loan\n" + counted(1, north=(300, 250), south=(300, 150))
    command(
        table,
        name="spring.csv",
        usual="--decision got_loan --favourable 1 --sensitive group --max-gap 0.1 --html p.html",
    )
    text = " ".join(re.sub(r"(?s)<head>.*</head>|<[^>]+>", " ", (tmp_path / "p.html").read_text("utf-8")).split())
    assert text.startswith(
        "Conditional fairness audit The group “south” is worse off: 50.0% of “south” get the decision 1, against 83.3% "
        "of “north”. The limit does not hold: a gap of at most 0.1."
    )
    facts = "spring.csv", hashlib.sha256(table.encode()).hexdigest(), "got_loan", datetime.date.today().isoformat()
    assert all(fact in text.partition("Summary")[0] for fact in (*facts, f"cfreg {cfreg.__version__}"))


def test_propublicas_file_as_it_comes(command):
    path = os.path.join(os.environ.get("CFREG_DATA", ""), "compas", "compas-scores-two-years.csv")
    if not os.path.exists(path):
        pytest.skip("needs the COMPAS file under CFREG_DATA")
    usual = "--decision decile_score --threshold 4 --sensitive race --truth two_year_recid"
    with open(path, "rb") as file:
        rates = {own["group"]: own["fpr"] for own in command(file.read(), usual=usual)[1]["by_group"]}
    assert (round(rates["African-American"], 4), round(rates["Caucasian"], 4)) == (0.4485, 0.2345)


def test_a_threshold_is_meant_in_the_columns_own_precision():
    t = SCORED.astype({"score": "f4"})
    found = cfreg.audit("score", f=None, s="race", threshold=0.3, data=t)
    assert found.plug_in == pytest.approx(cfreg.metrics.delta_dp(SCORED.score > 0.3, s=t.race))


@pytest.mark.parametrize("good", [range(1, 3), np.array([1, 2]), {2, 1}, pd.Series([1, 2])])
def test_several_good_labels_in_any_container(good):
    assert cfreg.audit(ROWS.grade, f=None, s=ROWS.race, favourable=good).favourable == "1 or 2"
