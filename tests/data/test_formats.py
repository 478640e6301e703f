import datetime
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
from pyarrow import parquet

import mnlfa_lang as mnlfa
from mnlfa_lang.data.binding import load_table
from mnlfa_lang.data.sample import make_sample
from mnlfa_lang.ir.options import Options

PEOPLE = pd.DataFrame({"id": [7, 12, 30], "a": [1.5, -3, 4], "b": [2, np.nan, 5], "site": ["Rome", "Oslo", "Rome"]})
ROWS = [list(PEOPLE), [7, 1.5, 2, "Rome"], [12, -3, None, "Oslo"], [30, 4, 5, "Rome"]]
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "sav": pyreadstat.write_sav,
    "SAV": pyreadstat.write_sav,
    "zsav": lambda frame, path: pyreadstat.write_sav(frame, path, compress=True),
    "dta": lambda frame, path: frame.to_stata(path, write_index=False),
    "sas7bdat": pyreadstat.write_sas7bdat,
    "xpt": pyreadstat.write_xport,
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "parquet": lambda frame, path: frame.set_index("id").to_parquet(path),
}


def load(data, **options):
    return load_table(data, Options(**options))


def assert_people(table):
    np.testing.assert_array_equal([table.numbers("a"), table.numbers("b")], [[1.5, -3, 4], [2, np.nan, 5]])
    assert table.column("site").levels == ("Oslo", "Rome")
    assert table.codes("site", ["Oslo", "Rome"]).tolist() == [1, 0, 1]
    assert [str(each) for each in table.frame["id"]] == ["7", "12", "30"]


@pytest.fixture
def workbook(tmp_path):
    def saved(hidden=(), **sheets):
        book = openpyxl.Workbook()
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            sheet.sheet_state = "hidden" if name in hidden else "visible"
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return saved


@pytest.mark.parametrize("extension", WRITERS)
def test_every_format_holds_the_same_table(extension, tmp_path):
    WRITERS[extension](PEOPLE, path := tmp_path / f"größe.{extension}")
    assert_people(table := load(path, id="id"))
    assert table.row(table.absent("b")) == "row 2"


@pytest.mark.parametrize("extension", [*WRITERS, "por", "xls", "ods"])
def test_a_damaged_or_absent_file_is_named(extension, tmp_path):
    path = tmp_path / f"data.{extension}"
    with pytest.raises(mnlfa.DataError, match="No such file"):
        load(path)
    contents = [b"", b"\xff\xfe not a table" * 100]
    if extension in WRITERS and extension != "csv":
        WRITERS[extension](PEOPLE, path)
        contents.append(path.read_bytes()[:200])
    for content in contents:
        path.write_bytes(content)
        with pytest.raises(mnlfa.DataError, match=path.name):
            load(path)


def test_spss_declared_missing_values(tmp_path):
    frame = pd.DataFrame({"a": [1, 8, 9, 2], "b": [-5, 9, 97, 99], "c": ["p", "X", "q", ""]})
    declared = {"a": [8, 9], "b": [{"lo": 97, "hi": 99}, -5], "c": ["X"]}
    pyreadstat.write_sav(frame, tmp_path / "a.sav", missing_ranges=declared)
    table = load(tmp_path / "a.sav")
    np.testing.assert_array_equal(table.numbers("a"), [1, np.nan, np.nan, 2])
    np.testing.assert_array_equal(table.numbers("b"), [np.nan, 9, np.nan, np.nan])
    assert table.absent("c").tolist() == [False, True, False, True]


def test_statas_special_missing_values(tmp_path):
    frame = pd.DataFrame({"a": [1, "a", 2, "z", None]})
    labels = {"a": {1: "no", 2: "yes", "a": "refused"}}
    pyreadstat.write_dta(frame, tmp_path / "a.dta", missing_user_values={"a": ["a", "z"]}, variable_value_labels=labels)
    np.testing.assert_array_equal(load(tmp_path / "a.dta").numbers("a"), [1, np.nan, 2, np.nan, np.nan])


def test_sas_special_missing_values(tmp_path):
    """In a transport file .A is the letter and seven zero bytes, where the plain missing value has a point."""
    pyreadstat.write_xport(pd.DataFrame({"a": [1, None, 2]}), path := tmp_path / "a.xpt")
    assert path.read_bytes().count(b"." + bytes(7)) == 1
    path.write_bytes(path.read_bytes().replace(b"." + bytes(7), b"A" + bytes(7)))
    np.testing.assert_array_equal(load(path).numbers("a"), [1, np.nan, 2])


@pytest.mark.parametrize(
    "rows",
    [
        [["Wave 1"], [], *ROWS],
        [["Wave 1"], ["Exported", datetime.date(2020, 1, 2)], [2020], [], *ROWS],
        [[None, "Scores"], *ROWS],
        [[], [], *([None, None, *row] for row in ROWS)],
        [*ROWS, [], [" "], []],
        [[f" {name}\u00a0" for name in ROWS[0]], *ROWS[1:]],
        [ROWS[0], [7, "1.5", "2", "Rome "], [12, -3, "#NULL!", "Oslo"], ROWS[3]],
        [*ROWS[:2], [12, -3, "#N/A", "Oslo"], ROWS[3]],
    ],
)
def test_ways_to_lay_out_a_sheet(workbook, rows):
    assert_people(load(workbook(data=rows), id="id"))


def test_a_sheet_without_a_header(workbook):
    assert_people(load(workbook(data=[[], *([None, *row] for row in ROWS[1:])]), id="id", names=tuple(PEOPLE)))


def test_empty_rows_inside_a_sheet_keep_their_numbers(workbook):
    assert_people(table := load(workbook(data=[*ROWS[:2], [], *ROWS[2:]]), id="id"))
    assert table.row(table.absent("b")) == "row 3"


def test_a_cell_merged_down_a_column_holds_for_each_row(workbook):
    book = openpyxl.load_workbook(path := workbook(data=[[], [None, "a", "site"], [None, 1, "Rome"], [None, 2]]))
    book["data"].merge_cells("C3:C4")
    book.save(path)
    assert load(path).frame.to_dict("list") == {"a": [1, 2], "site": ["Rome", "Rome"]}


def test_several_sheets_need_a_choice(workbook):
    path = workbook(codebook=[["name", "meaning"], ["a", "anxiety"]], wave1=ROWS)
    with pytest.raises(mnlfa.DataError, match=r"several sheets: codebook, wave1\n.*@sheet"):
        mnlfa.lower("a ~ b", path)
    with pytest.raises(mnlfa.DataError, match="Did you mean wave1"):
        mnlfa.lower("a ~ b; @sheet Wave1", path)
    assert mnlfa.lower("a ~ b; @sheet wave1; @continuous a", path).n_free == 3
    assert_people(load(workbook(lists=[["x"], [1]], data=ROWS, hidden=["lists"]), id="id"))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ([31, "#DIV/0!", 1, "Rome"], "row 4 has the text '#DIV/0!'"),
        ([31, datetime.date(2020, 1, 5), 1, "Rome"], "row 4 has the text '2020-01-05"),
        (["Mean", 0.83, 3.5], "row 4 .* is a summary"),
    ],
)
def test_spoilt_cells_in_a_sheet(workbook, row, cause):
    with pytest.raises(mnlfa.DataError, match=cause):
        load(workbook(data=[*ROWS, row])).numbers("a")


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        pa.table,
        lambda frame: pl.from_pandas(frame).cast({"site": pl.Categorical, "b": pl.UInt8, "a": pl.Decimal(5, 1)}),
        lambda frame: pa.RecordBatch.from_pandas(frame),
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype(object),
        lambda frame: frame.astype("string"),
        lambda frame: frame.astype("category"),
        lambda frame: frame.astype({"b": pd.SparseDtype(float), "a": "float32"}),
    ],
)
def test_ways_to_hold_a_table(convert):
    table = load(convert(PEOPLE))
    assert_people(table)
    assert_people(table.subset(np.ones(3, bool)))


def test_declared_orders_survive_arrow(tmp_path):
    answers = ["low", "high", "mid"]
    column = load(pl.DataFrame({"u": pl.Series(answers, dtype=pl.Enum(["low", "mid", "high"]))})).column("u")
    assert (column.levels, column.ordered) == (("low", "mid", "high"), True)
    pd.DataFrame({"u": pd.Categorical(answers, ["mid", "low", "high"])}).to_parquet(tmp_path / "u.parquet")
    assert load(tmp_path / "u.parquet").column("u").levels == ("mid", "low", "high")


def test_long_ids_with_gaps_keep_their_digits(tmp_path):
    parquet.write_table(pa.table({"id": [10**17 + 1, None, 10**17 + 2]}), tmp_path / "a.parquet")
    np.testing.assert_array_equal(load(tmp_path / "a.parquet").identities("id"), [0, np.nan, 1])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (pl.DataFrame({"a": [[1], [2, 3]]}), "lists or records"),
        (pl.DataFrame({"a": [datetime.date(2020, 1, 1)]}), "plain numbers"),
        (pl.Series("a", [1, 2]), "not a plain table"),
        (pl.LazyFrame({"a": [1]}), "cannot be a LazyFrame"),
        (pa.table([[1], [2]], names=["a", "a"]), "more than one column"),
    ],
)
def test_what_is_not_a_table_of_values(data, cause):
    with pytest.raises(mnlfa.DataError, match=cause):
        load(data).numbers("a")


def test_a_csv_file_needs_no_other_reader():
    code = (
        "import sys, mnlfa_lang.api.fitting, mnlfa_lang.cli.main, pathlib\n"
        "mnlfa_lang.lower(pathlib.Path('examples/holzinger.mnl'))\n"
        "print({'pyreadstat', 'python_calamine', 'pyarrow.parquet', 'polars', 'openpyxl'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.stdout == "set()\n", done.stderr


def test_codes_and_limits_are_found_in_single_precision(tmp_path):
    path = tmp_path / "floats.dta"
    pd.DataFrame({"y": [0.1, 1.5, 2.3, -99.9]}, dtype="float32").to_stata(path, write_index=False)
    model = mnlfa.lower("y ~ 1; @censored y lower=0.1 upper=2.3; @missing -99.9", path)
    assert make_sample(model, load_table(path, model.options)).responses.tolist() == [[0.1, 1.5, 2.3]]


@pytest.mark.parametrize(
    ("suffix", "write", "format"),
    [
        ("sav", pyreadstat.write_sav, "DATE11"),
        ("dta", pyreadstat.write_dta, "%td"),
        ("xpt", pyreadstat.write_xport, "DATE9"),
    ],
)
def test_an_impossible_date_matters_only_if_its_column_is_used(tmp_path, suffix, write, format):
    frame = pd.DataFrame({"born": [1.0, 1e15, 3], "a": PEOPLE["a"], "seen": [1.0, 2, 3], "left": [-1e15, 2, 3]})
    write(frame, path := tmp_path / f"people.{suffix}", variable_format=dict.fromkeys(["born", "seen", "left"], format))
    table = load_table(path, Options())
    assert list(table.position) == list(frame) and list(table.numbers("a")) == list(PEOPLE["a"])
    for name in ("born", "seen", "left"):
        with pytest.raises(mnlfa.DataError, match=f"{name} holds datetime"):
            mnlfa.lower(f"a ~ {name}", path)


@pytest.mark.parametrize("layout", [{}, {"sep": " "}, {"sep": ";", "decimal": ","}], ids=str)
def test_floats_come_back_from_text_to_the_last_digit(tmp_path, layout):
    """Or a value at a censoring limit would count as uncensored."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"y": rng.normal(size=500), "z": rng.normal(size=500) * 10.0 ** rng.integers(-30, 30, 500)})
    frame.to_csv(tmp_path / "floats.csv", index=False, **layout)
    table = load_table(tmp_path / "floats.csv", Options())
    assert all((table.numbers(name) == frame[name]).all() for name in frame)
