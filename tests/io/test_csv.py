import bz2
import gzip
import io
import lzma
import os
import pickle
import threading
import zipfile
from datetime import date
from pathlib import Path

import pyarrow as pa
import pytest

import arfsynth
from arfsynth import DataError, DataWarning, UsageError
from arfsynth.io import open_table, open_writer, read_table

pytestmark = pytest.mark.filterwarnings("error::arfsynth.DataWarning")

CLEAN = "name,size,n\nash,1.5,1\nelm,2.5,2\noak,,3\n"


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        (CLEAN.replace(",", ";").replace(".", ","), {}),
        (CLEAN.replace(",", "\t"), {}),
        (CLEAN.replace(",", "|"), {}),
        (CLEAN.replace(",", ":"), {"separator": ":"}),
        ("\ufeff" + CLEAN, {}),
        (CLEAN.replace("\n", "\r\n"), {}),
        (CLEAN.replace("\n", "\r"), {}),
        (CLEAN.replace("\n", ",\n"), {}),
        (CLEAN.replace("\n", ",\n").replace("n,\n", "n\n"), {}),
        (CLEAN.replace("name,size", '"name","size"'), {}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (CLEAN.encode("utf-8-sig"), {"encoding": "utf-8-sig"}),
    ],
)
def test_a_dialect_is_read_and_written_back(read, rewrite, content, settings):
    assert read(content, **settings) == read(CLEAN)
    assert rewrite(content, **settings).read_bytes() == (
        content if isinstance(content, bytes) else content.encode()
    )


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.rstrip(),
        "\n" + CLEAN.replace("\n", "\n\n  \n"),
        CLEAN.replace(",", " , "),
        'n, "name", size\n1, "ash", 1.5\n2, "elm", 2.5\n3, "oak",\n',
        "sep=;\n" + CLEAN.replace(",", ";"),
        gzip.compress(CLEAN.encode(), mtime=0),
    ],
)
def test_untidy_files_give_the_clean_table(read, content):
    assert read(content).select(["name", "size", "n"]) == read(CLEAN)


@pytest.mark.parametrize(
    ("content", "flag", "settings"),
    [
        ("Trees\n\n" + CLEAN, "--header-line", {"header_line": 3}),
        ("Trees,,\n,,\n" + CLEAN, "--header-line", {"header_line": 3}),
        ("Trees, 2024\n" + CLEAN.replace(",", ";").replace(".", ","), "--header-line", {"header_line": 2}),
        (CLEAN + "Total,4.0,6\n\n", "--totals-row", {"totals_row": True}),
        (CLEAN + ",,\nTotal,4.0,2.5\n", "--totals-row", {"totals_row": True}),
        (CLEAN.replace("elm", ",,\nelm"), "--empty-rows", {"empty_rows": "skip"}),
    ],
)
def test_rows_that_are_not_data_are_left_out_with_a_warning_that_a_flag_ends(read, content, flag, settings):
    with pytest.warns(DataWarning, match=flag):
        assert read(content) == read(CLEAN)
    assert read(content, **settings) == read(CLEAN)


@pytest.mark.parametrize("footer", [",,\nSource: the parish,,\n", "Total,4.0,6\n,,\nNotes:,,\nDraft,,\n,,\n"])
def test_notes_below_the_table_are_left_out(read, layout_of, footer):
    for like in (None, layout_of(CLEAN)):
        with pytest.warns(DataWarning, match="notes below|as totals"):
            assert read(CLEAN + footer, like=like) == read(CLEAN)


def test_sparse_rows_at_the_end_are_no_notes(read, layout_of):
    assert len(read(CLEAN + ",,\nfir,,\n", like=layout_of(CLEAN))) == 5
    assert len(read(CLEAN + ",1.5,\n,,\nfir,,\n")) == 6


@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_joined_files_lose_their_later_headers(read, mark):
    with pytest.warns(DataWarning, match="repeat its header"):
        assert read((mark + CLEAN) * 3) == pa.concat_tables([read(CLEAN)] * 3)
    assert len(read("yes,no\nyes,no\nyes,yes\nno,no\n", header=True)) == 3


def test_an_escaped_formula_reads_back_as_it_was(read, rewrite):
    table = pa.table({"=a": ["=A1", "- see (2)", "'tis", "'-5"], "n": [1, 2, 3, 4]})
    assert "'=A1" in rewrite(table).read_text()
    assert read(rewrite(table)) == table


def test_rows_that_only_resemble_those_are_data(read, layout_of):
    assert len(read(CLEAN + "Total,4.0,6\n", totals_row=False)) == 4
    assert len(read("kind,n\nTotal,1\nPart,2\nTotal,3\n")) == 3
    assert len(read("a,b\n1,\n,2\n,\n")) == 3
    assert len(read(CLEAN + ",,\n", like=layout_of(CLEAN))) == 4


@pytest.mark.parametrize(
    "content",
    [
        'x\n1\n""\n2\n',
        ",a\n0,1\n1,2\n",
        'a b,c.d,"say ""hi""",이름\n1,"x,y","two\nlines","5"" nail"\n',
        "PAR1,b\n1,2\n",
        "a,b\n",
    ],
)
def test_awkward_files_survive(rewrite, content):
    assert rewrite(content).read_text("utf-8") == content


def test_a_file_without_a_header(read, rewrite):
    with pytest.raises(DataError, match="--no-header"):
        read("5,6\n7,8\n")
    assert read("5,6\n7,8\n", header_line=0).to_pydict() == {"column_1": [5, 7], "column_2": [6, 8]}
    assert rewrite("5,6\n7,8\n", header_line=0).read_text() == "5,6\n7,8\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ('a,b\n"x\ny",1\n\nsecret\n3,4\n', "line 5 has 1 cell, not 2"),
        ("a;b\n1;2\n1;2;secret\n3;4\n", "line 3 has 3 cells, not 2"),
        ("a,b\n" + "1,2,\n" * 99 + "1,2,secret\n", "line 101 has 3 cells, not 2"),
        ("a,b\n1,2,3\n4,5,6\n", "line 2 has 3 cells"),
        ("a b c\n" + "1 secret 3\n" * 5, "--separator"),
        ('"a,b,c"\n' + '"1,secret,3"\n' * 5, "quote no whole line"),
        ('a,b\n1,"secret\n2,x\n', "line 2 has a quote"),
        ("a,b\né,1\n".encode("latin-1"), "--encoding"),
        (b"a,b\n" + b"1,2\n" * 600_000 + b"\xe9,1\n", "--encoding"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "cannot be read"),
        (",".join(f"c{n}" for n in range(10_001)), "limit is 10,000"),
        ("a,b\n1," + "x" * 1_000_001, "'b' has a cell above the limit"),
        ("a,b\n1,2\n1," + "x" * 5_000_000, "line 3 starts a row above the limit"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_files_get_a_message_that_quotes_no_row(read, content, message):
    with pytest.raises(DataError, match=message) as caught:
        read(content)
    assert "table.csv" in str(caught.value) and "secret" not in str(caught.value)


@pytest.mark.parametrize("settings", [{"separator": ";;"}, {"encoding": "rot13"}])
def test_bad_settings(read, settings):
    with pytest.raises(UsageError):
        read(CLEAN, **settings)


def test_the_last_row_counts_wherever_batches_end(save, monkeypatch):
    path = save("a,b,c\n" + "1,01/02/2024,120\n" * 500 + "1.5,13/02/2024,012\nTotal,,7\n")
    with pytest.warns(DataWarning, match="totals"), open_table(path) as source:
        layout, whole = source.layout, next(source.parts()).read()
    assert whole[:1].to_pylist() == [{"a": 1.0, "b": date(2024, 2, 1), "c": "120"}]
    monkeypatch.setattr("arfsynth.io.formats.csv.MAX_ROW_BYTES", 256)
    monkeypatch.setattr("arfsynth.io.formats.csv._BATCH_BYTES", 1)
    monkeypatch.setattr("arfsynth.io.formats.csv._KEPT_BYTES", 0)
    with pytest.warns(DataWarning, match="totals"), open_table(path) as source:
        parts = pickle.loads(pickle.dumps(list(source.parts())))
    assert len(parts) > 10 and (source.layout, source.rows) == (layout, 501)
    assert pa.concat_tables(part.read() for part in parts) == whole
    assert parts[-1].offset + len(parts[-1].read()) == 501


def test_verbatim_cells_are_written_as_they_were(save, tmp_path):
    content = "a,b\n1.50,NA\n+2,3\n"
    with (
        open_table(save(content)) as source,
        open_writer(tmp_path / "o", source.schema, source.layout) as out,
    ):
        cells = next(source.parts()).read_verbatim()
        out.write(out.encode(cells))
    assert cells.to_pydict() == {"a": ["1.50", "+2"], "b": ["NA", "3"]}
    assert (tmp_path / "o").read_text() == content


def test_extensions_choose_the_output(rewrite):
    assert gzip.decompress(rewrite(CLEAN, "OUT.CSV.GZ").read_bytes()).decode() == CLEAN
    assert rewrite(CLEAN, "out.tsv").read_text() == CLEAN.replace(",", "\t")


def test_formulas_are_escaped_and_other_text_is_not(rewrite, tmp_path):
    formulas = ["=1+1", " =A1", "+SUM(A1:A2)", "-2+3", "@SUM(1)", "-cmd|' /C calc'!A0", "+B2", "\t=x"]
    harmless = ["-5", "-1e+5", "+44 20 7946 0000", "+44 (0)20 7946-0000", "@handle", "@ab12", "-", "+ve", "="]
    table = pa.table({"=a": formulas + harmless})
    arfsynth.synthesize(pa.table({"a": ["=1+1"] * 20}), tmp_path / "made.csv", trees=1, jobs=1)
    assert set((tmp_path / "made.csv").read_text().split()) == {"a", "'=1+1"}
    assert rewrite(table).read_text().splitlines() == ["'=a", *(f"'{cell}" for cell in formulas), *harmless]
    assert rewrite(table, safe=False).read_text().splitlines() == ["=a", *formulas, *harmless]


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.parquet"])
def test_standard_input_and_named_pipes(read, rewrite, monkeypatch, tmp_path, name):
    data = rewrite(CLEAN, name).read_bytes()
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data)))
    assert read_table("-") == read(CLEAN)
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[data], daemon=True).start()
    assert read_table(pipe) == read(CLEAN)


def test_commas_in_every_cell_do_not_hide_the_separator(read):
    assert read("mass, kg;size, m\n1,5;2,5\n3,5;4,5\n").to_pydict() == {
        "mass, kg": [1.5, 3.5],
        "size, m": [2.5, 4.5],
    }


@pytest.mark.parametrize(
    "units",
    [",kg,cm", ",$,-", "-,(kg),", ",kg/m2,", "----,--,--", ",-,-", "Which tree?,Its weight,Its height"],
)
def test_a_row_of_units_is_left_out(read, units):
    rows = "".join(f"{tree},{n}.5,{n}\n" for n, tree in enumerate(["ash", "elm", "oak"] * 4))
    clean, content = read(f"tree,a,b\n{rows}"), f"tree,a,b\n{units}\n{rows}"
    with pytest.warns(DataWarning, match="left out line 2 as units.*--no-units-row"):
        assert read(content) == clean
    assert read(content, units_row=True) == clean
    with pytest.warns(DataWarning, match="unreadable"):
        assert len(read(content, units_row=False)) == 13


@pytest.mark.parametrize("first", ["ash,refused,unknown", "yew,n/a,?", "yew,<0.5,trace", "yew,unknown,"])
def test_a_first_row_without_figures_is_no_row_of_units(read, first):
    rows = "".join(f"{tree},{n}.5,{n}\n" for n, tree in enumerate(["ash", "elm", "oak"] * 4))
    with pytest.warns(DataWarning, match="unreadable"):
        assert len(read(f"tree,a,b\n{first}\n{rows}")) == 13


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r\r\n"])
def test_a_carriage_return_inside_a_cell_ends_no_row(read, rewrite, end):
    assert read(f"note{end}plain{end}two\rparts{end}")["note"].to_pylist() == ["plain", "two\rparts"]
    content = f'n,a\rb{end}1,x\ry{end}2,"p\r\nq\rr"{end}3,z{end}'
    expected = {"n": [1, 2, 3], "a\rb": ["x\ry", "p\r\nq\rr", "z"]}
    assert read(content).to_pydict() == read(rewrite(content)).to_pydict() == expected


def test_carriage_returns_that_end_rows_still_do(read):
    assert read(CLEAN.replace("\nelm", "\relm")) == read(CLEAN.replace("\n", "\r") + "\n") == read(CLEAN)


def test_stray_quotes_do_not_hide_the_separator(read):
    cell = "x" + ' "a' * 600
    assert read("n;text\n" + f"1;{cell}\n" * 30)["text"].to_pylist() == [cell] * 30


@pytest.mark.parametrize(
    ("suffix", "unpack"),
    [(".bz2", bz2.decompress), (".xz", lzma.decompress), (".zst", None)],
)
def test_other_compressions(read, rewrite, suffix, unpack):
    data = rewrite(CLEAN, "out.csv" + suffix).read_bytes()
    assert read(data) == read(CLEAN) and data != CLEAN.encode()
    assert unpack is None or unpack(data) == CLEAN.encode()
    with pytest.raises(DataError, match=r"cut short|cannot be read"):
        read(data[:-8])


def test_a_zip_archive_of_one_file(read, tmp_path):
    with zipfile.ZipFile(path := tmp_path / "t.zip", "w") as archive:
        archive.writestr("export/t.csv", CLEAN)
    assert read(path) == read(CLEAN)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("u.csv", CLEAN)
    with pytest.raises(DataError, match="archive of 2 files"):
        read(path)


@pytest.mark.parametrize(
    ("content", "what"),
    [
        (next(Path(__file__).parents[1].glob("model/version_1/*.arf")).read_bytes(), "an arfsynth model"),
        (pickle.dumps([1]), "a Python pickle"),
        (b"%PDF-1.7\n\xe2", "a PDF"),
        (b"<html><table><tr><td>secret", "HTML"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_that_is_no_table_is_named_for_what_it_is(read, content, what):
    with pytest.raises(DataError, match=f"it is {what}"):
        read(content)


@pytest.mark.parametrize("twin", ["RÉ MI", "re\u0301 mi", "ré\u00a0mi", "ré mi.", "ｒé mi"])
@pytest.mark.parametrize("is_typed", [False, True])
def test_a_level_in_two_spellings_gets_a_warning_that_a_type_ends(read, twin, is_typed):
    cells = ["ré mi", "fa"] * 20 + [twin]
    table = pa.table({"note": cells}) if is_typed else "\n".join(["note", *cells])
    with pytest.warns(DataWarning, match="'note': levels that differ only"):
        assert read(table)["note"].to_pylist() == cells
    assert read(table, columns={"note": {"type": "text"}})["note"].to_pylist() == cells
