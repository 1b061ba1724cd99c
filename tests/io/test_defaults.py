"""Under the default settings, private values stay out of the output, and no data is lost or misread."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from datetime import date, datetime, time, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
import python_calamine
import xlsxwriter

import arfsynth
from arfsynth import DataError, DataWarning, UsageError, read_table
from arfsynth.io import open_writer

pytestmark = pytest.mark.filterwarnings("ignore::arfsynth.DataWarning")

QUICK = {"trees": 2, "max_rounds": 0, "seed": 0, "jobs": 1}
ROWS = 300
PLANS = [("basic", "plus", "premium")[n % 3] for n in range(ROWS)]
X = np.random.default_rng(0).normal(50, 9, ROWS).round(1).tolist()


@pytest.fixture
def through(tmp_path):
    """Synthesize an input into a file of this name, and return its path."""

    def through(source, name, **settings):
        arfsynth.synthesize(source, tmp_path / name, **QUICK | settings)
        return tmp_path / name

    return through


@pytest.fixture
def json_lines(save):
    return lambda records: save("".join(json.dumps(record) + "\n" for record in records), "in.jsonl")


@pytest.fixture
def workbook(tmp_path):
    def workbook(sheets, hidden=(), formats=None):
        with xlsxwriter.Workbook(tmp_path / "in.xlsx") as book:
            for title, rows in sheets.items():
                sheet = book.add_worksheet(title)
                for at, code in (formats or {}).items():
                    sheet.set_column(at, at, 9, book.add_format({"num_format": code}))
                for at in hidden:
                    sheet.set_column(at, at, options={"hidden": True})
                for at, cells in enumerate(rows):
                    sheet.write_row(at, 0, cells)
        return tmp_path / "in.xlsx"

    return workbook


def sheets_of(path):
    book = python_calamine.load_workbook(path)
    sheets = (book.get_sheet_by_name(title, load_merged_cells=False) for title in book.sheet_names)
    return {sheet.name: sheet.to_python() for sheet in sheets}


def records_in(path):
    return list(map(json.loads, path.read_text().splitlines()))


@pytest.mark.parametrize("as_frame", [False, True])
def test_rare_and_personal_keys_are_left_out(through, json_lines, as_frame):
    keys = ["Secret Project"] * 4 + ["jo@example.org"] * 50 + ["guests"] * 5 + ["team"] * (ROWS - 59)
    records = [{"x": x, "seen": {key: "read"}} for x, key in zip(X, keys, strict=True)]
    made = records_in(through(pd.DataFrame(records) if as_frame else json_lines(records), "out.jsonl"))
    assert {key for record in made for key in record["seen"] or ()} == {"guests", "team"}


def test_a_key_counts_people_and_can_be_asked_for(through, json_lines):
    path = json_lines({"who": n // 10, "x": X[n]} | ({"own": 1} if n < 10 else {}) for n in range(ROWS))
    assert "own" not in records_in(through(path, "out.jsonl", unit="who"))[0]
    assert "own" in records_in(through(path, "out.jsonl", unit="who", columns={"own": {}}))[0]


@pytest.mark.parametrize(
    ("title", "made"),
    [(title, "Sheet1") for title in ("Jo Secret", "P 1961-03-04", "Dr Okonkwo", "C. Okonkwo", "mary_miller")]
    + [(title, title) for title in ("Sales May 2024", "order items", "U.S. sales")],
)
def test_personal_titles_and_hidden_columns_are_left_out(through, workbook, title, made):
    path = workbook({title: [["plan", "list", "x"], *zip(PLANS, PLANS, X, strict=True)]}, hidden=[1])
    assert {own: rows[0] for own, rows in sheets_of(through(path, "out.xlsx")).items()} == {
        made: ["plan", "x"]
    }
    assert (
        "list"
        in read_table(path, arfsynth.ReadSettings(columns={"list": arfsynth.ColumnSettings()}))[
            :0
        ].schema.names
    )


def test_personal_literals_in_sql_are_replaced(through, tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "in.sqlite")) as database:
        database.executescript(
            """
            CREATE TABLE t (  -- It's SECRET@example.org who knows.
                id integer PRIMARY KEY, plan text DEFAULT 'basic' CHECK (plan NOT LIKE '%@corp.org'),
                owner text DEFAULT 'SECRET@example.org', password varchar(9) NOT NULL DEFAULT 'SECRET');
            CREATE VIEW v AS SELECT 'https://u:SECRET@db/x' FROM t
                WHERE owner IN ('Mary Miller', '+44 20 7946 0000');
        """
        )
        database.executemany("INSERT INTO t VALUES (NULL, ?, 'a', 'b')", zip(PLANS))
        database.commit()
    with closing(sqlite3.connect(made := through(path, "out.sqlite"))) as database:
        assert database.execute("SELECT * FROM v").fetchall() == []
    assert not any(text in made.read_bytes() for text in (b"SECRET", b"Miller", b"7946"))
    assert b"DEFAULT 'basic'" in made.read_bytes() and b"'%@corp.org'" in made.read_bytes()


SECRETS = [
    "postgres://app:SECRET@db/prod",
    "Server=db;User Id=app;Password=SECRET;",
    "https://example.org/reset?token=SECRET",
    "https://example.org/hooks/SECRET8f3a9c1e77b2d4f6",
    "/signup?email=SECRET%40example.org",
    '{"api_key": "SECRET"}',
    '{"to": "SECRET\\u0040example.org"}',
    "Bearer SECRETabcdefghijklmnop",
    "https://files.example.org/f?X-Amz-Signature=SECRET",
    "https://example.org/f?page=2&amp;sig=SECRET",
    "/login;jsessionid=SECRET",
    "Cookie: id=SECRETabc",
    "app:SECRET@tcp(db:3306)/prod",
    "app:SECRET@db/prod",
    "scott/SECRET@//db:1521/orcl",
    "jdbc:oracle:thin:scott/SECRET@orcl",
    json.dumps({"body": json.dumps({"password": "SECRET"})}),
    json.dumps({"padding": "so on " * 500, "password": "SECRET"}),
    '{"Authorization": "Basic SECRET"}',
    "<password>SECRET</password>",
    "login --password SECRET",
    '{"credentials": ["SECRETa9x"]}',
    '{"name": "password", "value": "SECRET"}',
    "ghp_SECRETabcdefghijklmnop",
    "https://hooks.example.org/services/T0/B0/SECRETabcdefghijklmnop",
    '{"address": "221 SECRET Street, London"}',
    "https://example.org/map?q=221+SECRET+Street",
    '{"address": "SECRET Mews 4, London"}',
    '{"to": "350 W 42nd Street, SECRET"}',
]
HARMLESS = ["https://example.org/plans?page=2", "/reset-password", '{"token": null}', "Secret: the film"]
HARMLESS += [
    "actions/checkout@v4",
    "npm:react@latest",
    "https://example.org/npm/vue@next/dist",
    "1/2 mile road",
]
HARMLESS += [
    '{"authorization": "approved"}',
    '{"tokens": []}',
    "https://example.org/hooks/useSyncExternalStore",
]


def test_secrets_in_cells_stay_out_however_frequent(through):
    table = {f"c{n}": [cell] * 40 + PLANS[40:] for n, cell in enumerate(SECRETS + HARMLESS)}
    table["dsn"] = [f"db{n}.corp;pwd=SECRET" for n in range(ROWS)]
    table["meta"] = [json.dumps({"n": n, "password": "SECRET"}) for n in range(ROWS)]
    table["passwd"] = ["SECRET", "letmein"] * (ROWS // 2)
    made = read_table(through(pa.table(table), "out.parquet"))
    cells = {cell for column in made.columns for cell in column.to_pylist()}
    assert cells > set(HARMLESS) and not any("SECRET" in cell for cell in cells)


def test_a_database_that_appears_during_the_load_keeps_its_tables(tmp_path):
    rows = pa.table({"x": X})
    with open_writer(path := tmp_path / "out.sqlite", rows.schema) as writer:
        writer.write(rows)
        with closing(sqlite3.connect(path)) as other:
            other.executescript("CREATE TABLE other (a); INSERT INTO other VALUES (1)")
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("SELECT a, count(x) FROM other, out").fetchall() == [(1, ROWS)]


def test_a_log_is_read_from_a_folder_that_cannot_be_written(tmp_path, monkeypatch):
    (folder := tmp_path / "closed").mkdir()
    with closing(sqlite3.connect(tmp_path / "a.db")) as database:
        database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (a); INSERT INTO t VALUES (7)")
        for name in ("a.db", "a.db-wal"):
            shutil.copy(tmp_path / name, folder)
    monkeypatch.setattr(os, "access", lambda *_: False)  # Nothing is closed to root.
    assert read_table(folder / "a.db").to_pydict() == {"a": [7]}
    assert sorted(path.name for path in folder.iterdir()) == ["a.db", "a.db-wal"]


def test_the_sheets_of_a_workbook_are_related_tables(through, workbook):
    customers = [["customer_id", "plan"], *enumerate(PLANS[:100], 1)]
    orders = [["order_id", "customer_id", "x"], *([n + 1, n % 100 + 1, X[n]] for n in range(ROWS))]
    path = workbook({"Cover": [["By", "Jo"], ["On", "Monday"]], "orders": orders, "customers": customers})
    with pytest.warns(DataWarning, match="left out 'Cover'"):
        made = sheets_of(through(path, "out.xlsx"))
    assert [(title, rows[0]) for title, rows in made.items()] == [
        ("orders", orders[0]),
        ("customers", customers[0]),
    ]
    assert {row[1] for row in made["orders"][1:]} <= {row[0] for row in made["customers"][1:]}
    assert through(path, "out.csv", table="customers").read_text().startswith("customer_id,plan\n")
    with pytest.raises(UsageError, match=r"is the source|also an input"):
        through(path, "in.xlsx")


@pytest.mark.parametrize("name", ["out.jsonl", "out.parquet"])
def test_lists_in_json_are_child_tables(through, json_lines, name):
    def record(n):
        items = [{"size": "SML"[n % 3], "marks": [1, 2][: j + n % 2]} for j in range(n % 4)]
        own = {"SECRET": [1] * 9} if n < 2 else {}
        return {"plan": PLANS[n], "items": items, "meta": {"x": X[n], "tags": ["new", "gift"][: n % 3]}} | own

    path = through(json_lines(map(record, range(ROWS))), name)
    made = records_in(path) if name.endswith("jsonl") else pq.read_table(path).to_pylist()
    assert {tuple(sorted(each)) for each in made} == {("items", "meta", "plan")}
    items = [item for each in made for item in each["items"]]
    assert 1.2 < len(items) / len(made) < 1.8 and {tuple(item) for item in items} == {("size", "marks")}
    assert {mark for item in items for mark in item["marks"]} == {1, 2}
    assert np.mean([each["meta"]["tags"] in ([], ["new"], ["new", "gift"]) for each in made]) > 0.9


@pytest.mark.parametrize(
    ("titles", "are_kept"),
    [("Anna Okonkwo Jan", False), ("Kowalski Okonkwo", False), ("ab01 cd02", False)]
    + [(titles, True) for titles in ("Jan Feb May", "North West", "Q1 Q2", "train test", "2023 2024")],
)
def test_sheets_of_one_shape_are_numbered_if_they_are_people(through, workbook, titles, are_kept):
    rows = [["plan", "x"], *zip(PLANS[:30], X, strict=False)]
    path = workbook(dict.fromkeys(titles := titles.split(), rows))
    expected = titles if are_kept else [f"Sheet{n + 1}" for n in range(len(titles))]
    assert list(sheets_of(through(path, "out.xlsx"))) == expected
    assert list(sheets_of(through(path, "one.xlsx", sheet=titles[1]))) == expected[1:2]


def test_short_sheets_are_tables_and_cover_pages_are_not(through, workbook):
    tables = {
        "March": [["plan", "x"], *zip(PLANS[:15], X, strict=False)],
        "rates": [
            ["Rates", "2024"] + [None] * 2,
            ["band", "low", "high", "rate"],
            *([c, 1, 2, 3] for c in "abc"),
        ],
        "bands": [["grade", "share"], *zip("abcdef", range(6), strict=True)],
        "sizes": [["size"], *zip("SML" * 20)],
    }
    notes = {
        "Cover": [["Title", "Sales"], ["By", "Jo"], ["For", "the board"], ["Status", "draft"]],
        "About": [["Author", "Jo"], ["Rows", 15], ["Source", "the shop"]],
        "Notes": [["These figures are not final."]] * 25,
    }
    made = sheets_of(through(workbook(notes | tables), "out.xlsx"))
    assert {title: len(rows) - 1 for title, rows in made.items()} == {
        "March": 15,
        "rates": 3,
        "bands": 6,
        "sizes": 60,
    }


@pytest.mark.filterwarnings("error::arfsynth.DataWarning")
def test_a_null_in_place_of_a_list_is_no_rare_key(through, json_lines):
    records = ({"x": X[n], "tags": ["new"] * (n % 3) or None} for n in range(ROWS))
    assert ["new"] in [each["tags"] for each in records_in(through(json_lines(records), "out.jsonl"))]


def test_a_key_in_a_list_counts_records_not_items(through, json_lines):
    def record(n):
        own = {"SECRET": 1, "box": {"SECRET": 2}} if n == 3 else {"gift": PLANS[n // 9]} if n % 9 == 1 else {}
        return {
            "x": X[n],
            "items": [{"q": j, "box": {"w": 1}} | own for j in range(400 if n == 3 else n % 3)],
        }

    path = json_lines(map(record, range(ROWS)))
    for made in (through(path, "out.jsonl"), through(path, "out.csv", table="items")):
        assert "SECRET" not in made.read_text() and "gift" in made.read_text()
    assert {file.name for file in through(path, "tables").iterdir()} == {"records.jsonl", "items.jsonl"}


@pytest.mark.parametrize("indent", [None, 2])
def test_the_lists_of_one_object_are_related_tables(through, save, indent):
    users = [{"id": n + 1, "plan": PLANS[n], "tags": ["new"] * (n % 2)} for n in range(100)]
    orders = [{"id": n + 1, "user_id": n % 100 + 1, "x": X[n]} for n in range(ROWS)]
    path = save(
        json.dumps({"by": "Jo", "users": users, "shop": {"orders": orders}}, indent=indent), "in.json"
    )
    made = json.loads(through(path, "out.json").read_text())
    assert list(made) == ["users", "shop"] and len(made["users"]) == 100
    assert {tuple(user) for user in made["users"]} == {("id", "plan", "tags")}
    assert {tuple(user["tags"]) for user in made["users"]} == {(), ("new",)}
    assert {order["user_id"] for order in made["shop"]["orders"]} <= {user["id"] for user in made["users"]}
    assert through(path, "out.csv", table="shop.orders").read_text().startswith("id,user_id,x\n")
    with pytest.raises(UsageError, match="Choose one with --table"):
        read_table(path)


@pytest.mark.parametrize("key", ["data", "records"])
def test_the_only_list_of_one_object_is_the_table(through, save, key):
    records = [{"plan": plan, "x": x} for plan, x in zip(PLANS, X, strict=True)]
    path = save(json.dumps({key: records}), "in.json")
    assert read_table(path).to_pylist() == records
    made = json.loads(through(path, "out.json").read_text())[key]
    assert len(made) == ROWS and {record["plan"] for record in made} == set(PLANS)
    path = save(json.dumps({key: [records[0] | {"tags": ["a"]}, *records[1:]]}), "in.json")
    dropped = arfsynth.ReadSettings(columns={"tags": arfsynth.ColumnSettings(drop=True)})
    assert read_table(path, dropped).to_pylist() == records


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"plan": PLANS, "x": X}, "no list of objects"),
        ([{"data": [{"x": x} for x in X]}], "fewer than k = 5 records"),
        *(
            ({key: {"visits": [{"x": x} for x in X]} for key in keys.split()}, "people's details")
            for keys in ("alice01 bob02", "anna okonkwo", "qx wv zk jj yq")
        ),
        ({"Mary Miller": [{"x": x} for x in X]}, "people's details"),
    ],
)
def test_json_that_would_come_out_empty_is_refused(through, save, content, message):
    with pytest.raises(DataError, match=message):
        through(save(json.dumps(content), "in.json"), "out.json")


def test_a_key_that_is_only_sometimes_a_list_is_refused(through, json_lines):
    with pytest.raises(DataError, match="'tags' is a list in only some records"):
        through(json_lines([{"tags": ["a"]}, {"tags": "a"}]), "out.jsonl")


def test_a_null_among_objects_adds_no_key(through, json_lines):
    made = records_in(through(json_lines([{"x": x, "l": [{"a": 1}, None]} for x in X]), "out.jsonl"))
    assert {key for record in made for item in record["l"] for key in item} == {"a"}


@pytest.mark.parametrize(
    ("record", "message"),
    [({"l": [{"a": 1}, "b"]}, "only some items of 'l'"), ({"row#": 7, "l": [1]}, "'row#' is needed")],
)
def test_lists_that_would_come_back_in_another_shape_are_refused(through, json_lines, record, message):
    with pytest.raises(DataError, match=message):
        through(json_lines([record] * 30), "out.jsonl")


@pytest.mark.parametrize(("name", "format"), [("-", "csv"), ("out.json", "dta"), ("out.xlsx", "csv")])
def test_a_flat_format_is_refused_for_several_tables(json_lines, tmp_path, monkeypatch, name, format):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=f"one {format} file cannot hold"):
        arfsynth.synthesize(json_lines([{"x": x, "l": [1]} for x in X]), name, format=format, **QUICK)


def test_the_line_of_a_slip_in_one_object_is_named(read, save):
    with pytest.raises(DataError, match="line 5 is not valid"):
        read(save('\n{"data": [\n\n{"a": 1},\n{"a" 2}\n]}', "table.json"))


@pytest.mark.filterwarnings("ignore:no references are declared")
def test_a_folder_has_tables_in_any_format(tmp_path):
    (real := tmp_path / "real").mkdir()
    frame = pd.DataFrame({"x": X})
    frame.to_json(real / "a.json", orient="records", indent=2)
    frame.to_feather(real / "b.arrow")
    pyreadstat.write_xport(frame, real / "c.xpt")
    (real / "datapackage.json").write_text('{"resources": [{"name": "a"}]}')
    arfsynth.synthesize(real, made := tmp_path / "made", **QUICK)
    rows = {path.name: len(read_table(path)) for path in made.iterdir()}
    assert rows == dict.fromkeys(["a.json", "b.arrow", "c.parquet"], ROWS)
    (made / "b.arrow").unlink(), (made / "c.parquet").unlink()
    with pytest.raises(UsageError, match="already has 'a'"):
        arfsynth.synthesize(real, made, **QUICK)


def test_a_long_cover_page_is_not_the_table(read, workbook):
    cover = [[f"Field {n}:", f"text {n}"] for n in range(8)]
    path = workbook({"About": cover, "Data": [["plan", "x"], *zip(PLANS[:30], X, strict=False)]})
    with pytest.warns(DataWarning, match="read sheet 'Data'"):
        assert read(path).column_names == ["plan", "x"]


def test_notes_of_several_cells_are_no_header(read, workbook):
    notes = [["Staff"], ["Printed by payroll", None, None, "page 1"], ["for", "internal", None, "use"]]
    rows = [["plan", "x", "age", "score"], *([PLANS[n], X[n], 20 + n % 40, n % 7] for n in range(60))]
    text = "\n".join(",".join(str(cell or "") for cell in cells) for cells in notes + rows)
    for table in (read(workbook({"Data": notes + rows})), read(text)):
        assert table.column_names == rows[0] and len(table) == 60


@pytest.mark.parametrize("header", ["plan,x,y,z", "plan,x,min,x", ",x,y,z"])
@pytest.mark.parametrize(
    "notes",
    [
        "Report,Q3,,\nOwner:,ops,Date:,2024-01-02\n,,,\n",
        "Owner:,ops,Site:,north\n",
        "Report,Q3\nPrinted,2024-01-02,by\n\n",
        "Printed,2024-01-02,by,ops\n",
        "for,internal,use\n\n",
    ],
)
def test_notes_as_wide_as_the_table_are_no_header(read, notes, header):
    rows = "".join(f"{PLANS[n]},{X[n]},{n % 3},{n % 4}\n" for n in range(60))
    assert read(f"{notes}{header}\n{rows}").equals(read(f"{header}\n{rows}"))


def test_labelled_notes_above_text_are_no_header(read):
    assert read("Owner:,ops\nSite:,north\nplan,size\n" + "basic,S\nplus,M\n" * 20).column_names == [
        "plan",
        "size",
    ]


def test_two_possible_headers_are_refused(read):
    with pytest.raises(DataError, match="line 1 or line 3"):
        read("for,internal,use\n\nplan,x,y\n" + "".join(f"{PLANS[n]},{X[n]},{n % 3}\n" for n in range(60)))


@pytest.mark.parametrize(
    ("code", "value"),
    [
        ("000000;@", "000501"),
        ("[$-409]00000_)", "00501"),
        ('"ID"0000', "ID0501"),
        ("00\\.000", "00.501"),
        ("00.00", 501),
    ],
)
def test_other_formats_that_pad(read, workbook, code, value):
    made = read(workbook({"Data": [["code", "n"], [501, 1], [502, 2]]}, formats={0: code}))
    assert made["code"][0].as_py() == value


def test_repeated_headings_come_back(through, save, workbook):
    rows = [["note", "x", "note", "note_2"], *([PLANS[n], X[n], f"d{n % 2}", n % 2] for n in range(ROWS))]
    path = save("\n".join(",".join(map(str, cells)) for cells in rows))
    assert read_table(path).column_names == ["note", "x", "note_3", "note_2"]
    assert through(path, "out.tsv").read_text().startswith("note\tx\tnote\tnote_2\n")
    assert sheets_of(through(workbook({"Data": rows}), "out.xlsx"))["Data"][0] == rows[0]


def test_numbers_that_excel_pads_are_codes(read, workbook):
    rows = [["zip", "plus4", "n"], [501, 21340001, 5], [10001, 100010002, 6]]
    made = read(workbook({"Data": rows}, formats={0: "00000", 1: "00000\\-0000", 2: "0"}))
    assert made.to_pydict() == {"zip": ["00501", "10001"], "plus4": ["02134-0001", "10001-0002"], "n": [5, 6]}


@pytest.mark.parametrize(
    ("format", "display", "number", "value"),
    [
        ("dta", "%tdDD/NN/CCYY", 22000, date(2020, 3, 26)),
        ("dta", "%dD_m_Y", -1, date(1959, 12, 31)),
        ("dta", "%tm", 722, date(2020, 3, 1)),
        ("dta", "%tqCCYY!qq", 241, date(2020, 4, 1)),
        ("dta", "%tw", 3121, date(2020, 1, 8)),
        ("dta", "%tcCCYY-NN-DD_HH:MM", 86_400_500, datetime(1960, 1, 2, 0, 0, 0, 500_000)),
        ("dta", "%tcHH:MM:SS", 3_600_000, time(1)),
        ("dta", "%tcHH:MM", 129_600_000, timedelta(hours=36)),
        ("sav", "EDATE10", 12_219_379_200, date(1970, 1, 1)),
        ("sav", "MOYR8", 12_219_379_200, date(1970, 1, 1)),
        ("sav", "YMDHMS19", 12_219_379_261, datetime(1970, 1, 1, 0, 1, 1)),
        ("sav", "TIME8", 129_600, timedelta(hours=36)),
        ("sav", "DTIME11", -60, timedelta(minutes=-1)),
    ],
)
def test_times_in_stata_and_spss(read, rewrite, tmp_path, format, display, number, value):
    write, load = (getattr(pyreadstat, f"{verb}_{format}") for verb in ("write", "read"))
    write(
        pd.DataFrame({"v": [number, None]}), path := tmp_path / f"in.{format}", variable_format={"v": display}
    )
    assert read(path)["v"].to_pylist() == [value, None]
    written, metadata = load(rewrite(path, f"out.{format}"), disable_datetime_conversion=True)
    assert written["v"][0] == number and metadata.original_variable_types["v"] == display


def test_long_levels_do_not_merge_in_spss(read, rewrite):
    levels = ["x" * 130 + end for end in "ab"]
    assert (
        read(rewrite(pa.table({"v": pa.array(levels).dictionary_encode()}), "out.sav"))["v"].to_pylist()
        == levels
    )


@pytest.mark.parametrize("format", ["dta", "sav"])
def test_a_missing_code_follows_its_filter_question(through, tmp_path, format):
    refused, not_asked = ("a", "b") if format == "dta" else (-9.0, -8.0)
    works = [float(n % 3 > 0) for n in range(ROWS)]
    pay = [not_asked if not works[n] else refused if n % 4 == 0 else X[n] for n in range(ROWS)]
    missing = {"missing_user_values" if format == "dta" else "missing_ranges": {"pay": [refused, not_asked]}}
    write, load = (getattr(pyreadstat, f"{verb}_{format}") for verb in ("write", "read"))
    write(
        pd.DataFrame({"x": X[::-1], "pay": pay, "works": works}), path := tmp_path / f"in.{format}", **missing
    )
    made = load(through(path, f"out.{format}"), user_missing=True)[0]
    assert set(made["works"][made["pay"] == not_asked]) == {0}
    assert set(made["works"][made["pay"] == refused]) == {1}


def test_a_missing_code_follows_a_limit_of_age(rewrite, tmp_path):
    ages = np.random.default_rng(0).integers(10, 80, ROWS).astype(float)
    pay = np.where(ages < 18, -1, np.where(np.arange(ROWS) % 7 == 0, -9, X))
    frame = pd.DataFrame({"x": X[::-1], "age": ages, "pay": pay})
    pyreadstat.write_sav(frame, path := tmp_path / "in.sav", missing_ranges={"pay": [-1.0, -9.0]})
    assert pyreadstat.read_sav(rewrite(path, "out.sav"), user_missing=True)[0]["pay"].tolist() == list(pay)
