import gzip
import json
import sys
import zipfile
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyreadstat
import pytest
import python_calamine
import xlsxwriter

import arfsynth
from arfsynth import DataError, DataWarning, UsageError
from arfsynth.io import open_writer

pytestmark = pytest.mark.filterwarnings("error::arfsynth.DataWarning")

SUFFIXES = ["jsonl", "json", "jsonl.gz", "feather", "xlsx", "dta", "sav", "zsav"]
TABLE = pa.table(
    {
        "n": [1, None, -3],
        "size": [0.1, 2.0, None],
        "word": ['é, "x"\ny', None, "=1+1"],
        "zip": ["00501", "10001", None],
        "day": [date(2024, 2, 29), None, date(1960, 1, 1)],
        "when": pa.array([datetime(2024, 1, 31, 9, 5, 7), datetime(2024, 2, 1), None], pa.timestamp("s")),
        "clock": pa.array([time(9, 30), None, time(23, 59, 59)], pa.time32("s")),
    }
)
QUICK = {"seed": 1, "trees": 1}


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_what_is_written_is_read_whatever_its_name(read, rewrite, suffix):
    data = rewrite(TABLE, f"out.{suffix}").read_bytes()
    assert (
        read(data).to_pydict()
        == read(gzip.compress(gzip.decompress(data) if "gz" in suffix else data)).to_pydict()
        == TABLE.to_pydict()
    )
    assert rewrite(TABLE, f"again.{suffix}").read_bytes() == data


@pytest.mark.parametrize("suffix", ["feather", "xlsx", "dta", "sav", "json"])
def test_a_file_that_is_cut_short_is_refused(read, rewrite, save, suffix):
    data = rewrite(TABLE, f"out.{suffix}").read_bytes()
    with pytest.raises(DataError, match=f"cut.{suffix}"):
        read(save(data[: len(data) // 2], f"cut.{suffix}"))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_table_without_rows_can_be_written(tmp_path, suffix):
    with open_writer(path := tmp_path / f"out.{suffix}", TABLE.schema):
        pass
    assert path.exists()


@pytest.mark.parametrize(
    ("library", "module", "name", "extra"),
    [("python_calamine", "excel", "t.xlsx", "excel"), ("pyreadstat", "readstat", "t.sav", "spss")],
)
def test_a_missing_library_names_its_extra(read, rewrite, monkeypatch, library, module, name, extra):
    path = rewrite(TABLE, name)
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, f"arfsynth.io.formats.{module}")
    for job in (lambda: read(path), lambda: rewrite(TABLE, name)):
        with pytest.raises(DataError, match=rf"pip install 'arfsynth\[{extra}\]'"):
            job()


def test_json_lines_keep_their_records_and_spellings(read, rewrite, monkeypatch):
    monkeypatch.setattr("arfsynth.io.formats.json._BATCH_ROWS", 1)
    text = (
        '{"id":9007199254740993,"home":null,"at":"2024-01-31T10:00:00Z","ok":true,"x":1.5}\n'
        '{"id":2,"home":{"town":"Tromsø","zip":"0150"},"at":null,"ok":false,"x":2.0}\n'
    )
    assert read(text)["home.town"].to_pylist() == [None, "Tromsø"]
    lines = rewrite(text, "out.jsonl").read_text("utf-8").splitlines()
    assert list(map(json.loads, lines)) == list(map(json.loads, text.splitlines()))
    ragged = '\ufeff{"a":1,"b":1}\r\n\r\n{"c":null,"a":2.5,"b":"NA"}\r\n'
    assert read(ragged).to_pydict() == {"a": [1, 2.5], "b": [1, None], "c": [None, None]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a":1}\n{"a":secret}\n', "line 2 is not valid JSON"),
        ('{"a":1}\n"secret"\n', "line 2 is no object"),
        ('[\n{"a":1},\n{"a":secret}]', "line 3 is not valid JSON"),
        ('{"a":{"b":1}}\n{"a":"secret"}\n', "'a' is an object in only some"),
        ('{"a":{"secret":1},"b":{"secret":2}}', "orient='records'"),
        ('{"a":["secret"]}\n', "lists.*'a'"),
        ("".join(f'{{"a":{{"secret{n}":1}}}}\n' for n in range(99)), "keys in 'a' look like data"),
        ('{"a":' * 5000, "nested more than"),
    ],
    ids=lambda value: value[:5],
)
def test_bad_json(read, text, message):
    with pytest.raises(DataError, match=message) as caught:
        read(text)
    assert "secret" not in str(caught.value)


def test_feather_files_and_streams(read, rewrite, tmp_path):
    kinds = pa.chunked_array([pa.array(cells).dictionary_encode() for cells in (["a"], ["b", "a"])])
    table = TABLE.append_column("kind", kinds)
    with pa.ipc.new_stream(stream := tmp_path / "in.arrows", table.schema) as writer:
        writer.write(table)
    written = pyarrow.feather.read_table(rewrite(stream, "out.arrow"))
    assert written.schema == table.schema and written.to_pydict() == table.to_pydict()


def first_sheet(path):
    return python_calamine.load_workbook(path).get_sheet_by_index(0, load_merged_cells=False).to_python()


@pytest.fixture
def workbook(tmp_path):
    def workbook(**sheets):
        with xlsxwriter.Workbook(tmp_path / "in.xlsx", {"default_date_format": "dd/mm/yyyy"}) as book:
            for name, rows in sheets.items():
                sheet = book.add_worksheet(name)
                for at, cells in enumerate(rows):
                    sheet.write_row(at, 0, cells)
        return tmp_path / "in.xlsx"

    return workbook


ROWS = [["tree", "size", "day"], ["ash", 1.234, date(2024, 2, 1)], ["elm", 2, date(2024, 3, 1)]]
TREES = {name: list(cells) for name, *cells in zip(*ROWS, strict=True)}


@pytest.mark.parametrize(
    ("rows", "flag", "settings"),
    [
        ([["Trees of 2024"], [], *ROWS], "--header-line", {"header_line": 3}),
        ([[], [None, "Trees"], *([None, *cells] for cells in ROWS)], "--header-line", {"header_line": 3}),
        ([ROWS[0], [None, "m"], *ROWS[1:]], "--units-row", {"units_row": True}),
        ([*ROWS, [], ["Total", 3.234]], "--totals-row", {"totals_row": True}),
        ([*ROWS[:2], [], ROWS[2]], "--empty-rows", {"empty_rows": "skip"}),
        ([*ROWS, [], ["Source: the forester"]], "notes below", None),
    ],
)
def test_what_surrounds_a_sheet_s_table_is_left_out(read, workbook, rows, flag, settings):
    with pytest.warns(DataWarning, match=flag):
        assert read(workbook(Data=rows), decimal=",").to_pydict() == TREES
    assert settings is None or read(workbook(Data=rows), **settings).to_pydict() == TREES


def test_choosing_a_sheet(read, rewrite, workbook, layout_of):
    path = workbook(Blank=[], Notes=[["note"], ["none"]], Data=ROWS)
    with pytest.warns(DataWarning, match="read sheet 'Data'.*--sheet"):
        assert read(path).to_pydict() == TREES
    assert read(path, sheet="Notes").column_names == ["note"]
    assert read(path, sheet="data").to_pydict() == read(path, sheet="3").to_pydict() == TREES
    assert read(path, like=layout_of(path, sheet="Data")).to_pydict() == TREES
    assert python_calamine.load_workbook(rewrite(path, "out.xlsx", sheet="Data")).sheet_names == ["Data"]
    with pytest.raises(UsageError, match="Did you mean 'Data'"):
        read(path, sheet="Date")


def test_a_sheet_without_a_header_or_with_text_among_numbers(read, rewrite, workbook):
    with pytest.raises(DataError, match="--no-header"):
        read(workbook(Data=ROWS[1:]))
    path = workbook(Data=[["n", "code"], [1, "12"], ["NA", "13"]])
    assert read(path).to_pydict() == {"n": [1, None], "code": [12, 13]}
    assert first_sheet(rewrite(path, "out.xlsx")) == [["n", "code"], [1, "12"], ["", "13"]]


def test_a_spreadsheet_gets_no_formula_and_rounds_nothing(rewrite):
    text = ["=1+1", "{=A1}", "http://example.org", "<r></r></is><f>1+1</f><is><r></r>"]
    table = pa.table(
        {
            "=text": text,
            "long": [1, 2**60, None, None],
            "day": [date(1850, 1, 1), date(1900, 3, 1), None, None],
            "span": [timedelta(hours=36), None, None, None],
            "money": [Decimal("1.10"), None, None, None],
        }
    )
    path = rewrite(table, "out.xlsx")
    assert first_sheet(path) == [
        table.column_names,
        [text[0], 1, "1850-01-01", timedelta(hours=36), 1.1],
        [text[1], str(2**60), date(1900, 3, 1), "", ""],
        *([cell, "", "", "", ""] for cell in text[2:]),
    ]
    with zipfile.ZipFile(path) as archive:
        xml = archive.read("xl/worksheets/sheet1.xml")
    assert b"<f>" not in xml and b"hyperlink" not in xml


@pytest.fixture(params=["dta", "sav"])
def survey(request, tmp_path):
    """A file with labels and missing codes, and its library's reader."""
    refused, unsure = ("a", "b") if request.param == "dta" else (-9.0, -8.0)
    columns = {
        "sex": [0.0, 1.0] * 98 + [7.0] * 2 + [refused] * 2,
        "income": [refused] * 40 + [unsure] * 20 + [None] * 20 + np.linspace(100, 900, 120).round().tolist(),
        "mood": [1.0, 2.0, 3.0, 3.0] * 50,
    }
    labels = {
        "sex": {0: "male", 1: "female", 7: "secret"},
        "income": {refused: "refused"},
        "mood": {1: "low", 3: "high"},
    }
    missing = {
        "missing_user_values" if request.param == "dta" else "missing_ranges": {
            "sex": [refused],
            "income": [refused, unsure],
        }
    }
    write, read = (getattr(pyreadstat, f"{verb}_{request.param}") for verb in ("write", "read"))
    path = tmp_path / f"in.{request.param}"
    write(
        pd.DataFrame(columns),
        path,
        column_labels={"income": "Net income"},
        variable_value_labels=labels,
        **missing,
    )
    return path, read, refused, unsure


def test_labels_are_levels_and_missing_codes_are_missing(read, survey):
    table = read(survey[0])
    assert table["sex"].to_pylist() == ["male", "female"] * 98 + ["secret"] * 2 + [None] * 2
    assert table["income"].null_count == 80 and table["income"][80].as_py() == 100
    assert table["mood"].to_pylist() == [1, 2, 3, 3] * 50
    assert read(survey[0], columns={"sex": {"type": "integer"}})["sex"][:2].to_pylist() == [0, 1]


def test_synthetic_rows_have_the_codes_and_labels_but_for_rare_ones(survey, tmp_path):
    path, read, refused, unsure = survey
    arfsynth.Synthesizer(**QUICK, percentiles=False).fit(path).save(tmp_path / "model")
    assert b"secret" not in (tmp_path / "model").read_bytes()
    assert arfsynth.inspect(tmp_path / "model").columns[0].commonest == ("male", "female", "(rare)")
    arfsynth.synthesize(path, output := path.with_stem("out"), rows=2000, **QUICK)
    made, metadata = read(output, user_missing=True)
    assert metadata.variable_value_labels == {
        "sex": {0: "male", 1: "female", 2: "(rare)"},
        "income": {refused: "refused"},
        "mood": {1: "low", 3: "high"},
    }
    assert metadata.column_names_to_labels["income"] == "Net income"
    shares = [
        (made["income"] == refused).mean(),
        (made["income"] == unsure).mean(),
        made["income"].isna().mean(),
    ]
    assert shares == pytest.approx([0.2, 0.1, 0.1], abs=0.04)
    assert read(output)[0]["income"].dropna().between(100, 900).all()


def test_names_that_stata_lacks_become_labels(rewrite):
    with pytest.warns(DataWarning, match="renamed 'a b' to 'a_b'"):
        path = rewrite(pa.table({"a b": [1], "a.b": [2], "1st": [3], "if": [4]}), "out.dta")
    with pd.io.stata.StataReader(path) as reader:
        assert reader.variable_labels() == {"a_b": "a b", "a_b_2": "a.b", "v1st": "1st", "vif": "if"}


@pytest.mark.parametrize("write", [pyreadstat.write_xport, pyreadstat.write_sas7bdat])
def test_sas(read, tmp_path, write):
    expected = {"n": [1, None], "word": ["x", None], "day": [date(2024, 1, 31), None]}
    write(pd.DataFrame(expected), tmp_path / "table")
    assert read(tmp_path / "table").to_pydict() == expected


def test_a_cover_page_is_not_the_table(read, workbook):
    with pytest.warns(DataWarning, match="read sheet 'Data'"):
        assert len(read(workbook(Cover=[["Trees"]], Data=ROWS + ROWS[1:]))) == 4


def test_formulas_without_results_are_pointed_out(read, tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "in.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["n", "twice"])
        sheet.write_number(1, 0, 1)
        sheet.write_formula(1, 1, "=A2*2", value="")
    with pytest.warns(DataWarning, match="'twice' may be formulas"):
        read(path)


def test_thousands_points_in_a_sheet(read, workbook):
    rows = [["price", "sold"], ["1.234,50", "1.200"], ["17,25", "35.000"]]
    assert read(workbook(sales=rows)).to_pydict() == {"price": [1234.5, 17.25], "sold": [1200, 35000]}


@pytest.mark.parametrize("end", ["\r", "\r\n"])
def test_line_ends_in_json_lines(read, end):
    assert read(end.join(['{"a": 1}', '{"a": 2}', ""])).to_pydict() == {"a": [1, 2]}


@pytest.mark.filterwarnings("error::DeprecationWarning")
def test_a_merged_cell_counts_for_each_of_its_rows(read, tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "in.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["kind", "n"])
        sheet.merge_range("A2:A3", "ash")
        sheet.write_column(1, 1, [1, 2])
    assert read(path).to_pydict() == {"kind": ["ash", "ash"], "n": [1, 2]}


def test_an_open_document_sheet(read, tmp_path):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'.format
    rows = "".join(f"<table:table-row>{cell(a)}{cell(b)}</table:table-row>" for a, b in ["kn", "a1", "b2"])
    with zipfile.ZipFile(path := tmp_path / "in.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="Trees">{rows}</table:table>')
    assert read(path).to_pydict() == {"k": ["a", "b"], "n": [1, 2]}


def test_an_indented_object_is_read_whatever_its_name(read, save):
    text = json.dumps({"a": 1, "b": "x"}, indent=2)
    assert read(save(text, "one.jsonl")).to_pylist() == [{"a": 1, "b": "x"}]
