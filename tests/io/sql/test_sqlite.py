import gzip
import io
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pytest
from PIL import Image

from arfsynth import ArfsynthError, DataError, DataWarning, read_table
from arfsynth.core.settings import WriteSettings
from arfsynth.io.schema import Reference, Statement
from arfsynth.io.writer import Destination

APPLICATION = """
PRAGMA user_version = 12;
CREATE TABLE [Users] ( -- CHECK (not one)
    id INTEGER PRIMARY KEY AUTOINCREMENT, mail VARCHAR(20) NOT NULL UNIQUE, boss INT REFERENCES users,
    born DATE, seen DATETIME NOT NULL, active BOOLEAN, pressure TEXT, zip TEXT NOT NULL, amount DECIMAL(6, 2),
    note TEXT DEFAULT 'CHECK (nor this)', domain TEXT AS (substr(mail, 3))
);
CREATE TABLE devices (id BLOB PRIMARY KEY, owner INT REFERENCES USERS (ID)) WITHOUT ROWID;
CREATE TABLE days (device BLOB REFERENCES devices, day TEXT, PRIMARY KEY (device, day));
CREATE TABLE readings (device BLOB, day TEXT, value REAL CHECK (value LIKE '%.5'),
    FOREIGN KEY (device, day) REFERENCES days);
CREATE TABLE log (id INTEGER PRIMARY KEY, entry ANY) STRICT;
CREATE UNIQUE INDEX by_mail ON users (lower(mail) DESC);
CREATE VIEW adults AS SELECT * FROM users WHERE born < '2000';
CREATE VIRTUAL TABLE search USING fts5(note, content='Users', content_rowid='id');
INSERT INTO users VALUES
    (1, 'a@b', NULL, '1990-01-31', '2024-05-06T07:08:09.123Z', 1, '120/80', '01234', 2, 'red fox'),
    (5, 'c@d', 1, NULL, '2024-05-07T07:08:09.456Z', 0, '130/85', '', 2.5, NULL);
INSERT INTO devices VALUES (x'0001', 1), (x'ff10', NULL);
INSERT INTO days VALUES (x'0001', '2024-01-01');
INSERT INTO readings VALUES (x'0001', '2024-01-01', 1.5);
CREATE TRIGGER logged AFTER INSERT ON users BEGIN INSERT INTO log (entry) VALUES (new.id); END;
"""


def test_the_same_rows_give_the_same_database(sqlite, transfer):
    source = sqlite(APPLICATION)
    before = Path(source.address).read_bytes()
    target = transfer(source, sqlite(), trusted=False)
    tables = [
        "users",
        "devices",
        "days",
        "readings",
        "log",
        "adults",
        "sqlite_sequence",
        "pragma_user_version",
    ]
    for query in [
        *(f"SELECT * FROM {name}" for name in tables),
        "SELECT sql FROM sqlite_master ORDER BY name",
    ]:
        assert target.rows(query) == source.rows(query), query
    assert target.rows("SELECT rowid FROM search('fox')") == [(1,)]
    transfer(source, target, replace=True)
    target.run("INSERT INTO users (mail, seen, zip) VALUES ('e@f', '', '')")
    assert target.rows("SELECT entry FROM log") == [(6,)]
    assert Path(source.address).read_bytes() == before


def test_reflection(sqlite, opened):
    with opened(sqlite(APPLICATION)) as database:
        users, readings = database.schema.tables["Users"], database.schema.tables["readings"]
    assert (users.key, users.unique) == (("id",), (("mail",),))
    assert users.references == (Reference(("boss",), "Users", ("id",)),)
    assert readings.references == (Reference(("device", "day"), "days", ("device", "day")),)
    assert (users.columns["mail"].length, users.columns["mail"].nullable) == (20, False)
    types = [users.layout.schema.field(name).type for name in ("born", "active", "amount", "pressure")]
    assert types == [pa.date32(), pa.bool_(), pa.float64(), pa.string()]


def test_a_blob_is_a_small_valid_one_of_its_kind(sqlite, transfer):
    source = sqlite("CREATE TABLE t (id INTEGER PRIMARY KEY, file BLOB, pin INT NOT NULL)")
    formats = ["PNG", "JPEG", "GIF", "WEBP"]
    blobs = [gzip.compress(b"secret"), b"%PDF-1.7 secret", b'{"secret": 1}', b"\xfe" * 32, b"", None]
    for format in formats:
        Image.new("RGB", (50, 50)).save(file := io.BytesIO(), format)
        blobs.append(file.getvalue())
    with closing(source.connect()) as connection:
        connection.executemany("INSERT INTO t (file, pin) VALUES (?, 1234)", zip(blobs))
    target = transfer(source, sqlite(), settings={"tables": {"t": {"columns": {"pin": {"drop": True}}}}})
    packed, pdf, document, digest, empty, null, *pictures = (b for (b,) in target.rows("SELECT file FROM t"))
    assert (gzip.decompress(packed), document, digest, empty, null) == (b"", b"{}", bytes(32), b"", None)
    assert pdf.startswith(b"%PDF") and pdf.strip().endswith(b"%%EOF")
    assert [Image.open(io.BytesIO(picture)).format for picture in pictures] == formats
    assert target.rows("SELECT DISTINCT pin FROM t") == [(0,)]


def test_blobs_are_hexadecimal_in_text_files(sqlite, transfer, tmp_path):
    source = sqlite("CREATE TABLE t (id INTEGER, file BLOB); INSERT INTO t VALUES (1, x'fffe')")
    assert (transfer(source, tmp_path / "out", format="csv") / "t.csv").read_text() == "id,file\n1,0000\n"


def test_any_keeps_the_type_of_each_cell(sqlite, transfer):
    source = sqlite("""
        CREATE TABLE t (id INTEGER PRIMARY KEY, value ANY) STRICT;
        INSERT INTO t (value) VALUES (1), (20), (300), (4), (5), ('5'), ('007'), ('text'), (NULL);
    """)
    query = "SELECT value, typeof(value) FROM t"
    assert transfer(source, sqlite()).rows(query) == source.rows(query)


def test_a_reference_that_leads_nowhere_is_ignored(sqlite, opened):
    with (
        pytest.warns(DataWarning, match="no key of 'gone'"),
        opened(sqlite("CREATE TABLE t (a REFERENCES gone)")) as found,
    ):
        assert found.schema.tables["t"].references == ()


@pytest.mark.parametrize("name", ["password", "smtp_pass", "wifi_psk"])
def test_a_secret_is_no_default(sqlite, transfer, name):
    source = sqlite(f"CREATE TABLE t ({name} TEXT DEFAULT 'tangerine', fruit TEXT DEFAULT 'plum')")
    [(sql,)] = transfer(source, sqlite()).rows("SELECT sql FROM sqlite_master")
    assert "tangerine" not in sql and "plum" in sql


def test_a_message_quotes_no_cell(sqlite, opened):
    source = sqlite("CREATE TABLE t (a TEXT); INSERT INTO t VALUES ('secret' || CAST(x'ff' AS TEXT))")
    with pytest.raises(DataError, match="UTF-8") as error, opened(source):
        pass
    assert "secret" not in str(error.value)


def test_what_is_replaced_leaves_no_trace(sqlite, transfer):
    rows = "WITH n (i) AS (SELECT 1 UNION SELECT i + 1 FROM n WHERE i < 2000) SELECT 'secret' FROM n"
    target = sqlite(f"CREATE TABLE t (a); INSERT INTO t {rows}")
    transfer(sqlite("CREATE TABLE t (a)"), target, replace=True)
    assert b"secret" not in Path(target.address).read_bytes()


@pytest.mark.parametrize(
    ("kind", "sql"),
    [
        ("TABLE", "ATTACH '{folder}/other.db' AS other"),
        ("TABLE", "CREATE TABLE u (a); DROP TABLE own"),
        ("TABLE", "CREATE TABLE u AS SELECT * FROM own"),
        ("INDEX", "CREATE UNIQUE INDEX i ON own (a)"),
        ("TRIGGER", "CREATE TRIGGER g AFTER INSERT ON t BEGIN DELETE FROM own; END"),
        ("VACUUM", "VACUUM INTO '{folder}/other.db'"),
    ],
)
def test_a_models_sql_only_defines_its_own_tables(sqlite, opened, tmp_path, kind, sql):
    target = sqlite("CREATE TABLE own (a); INSERT INTO own VALUES (1)")
    with opened(sqlite("CREATE TABLE t (a)")) as database:
        definition = database.schema.definition
        statements = (*definition.statements, Statement(kind, None, "u", sql.format(folder=tmp_path)))
        schema = replace(database.schema, definition=replace(definition, statements=statements))
        with pytest.raises(ArfsynthError):
            batches = [(name, read_table(source)) for name, source in database.sources.items()]
            Destination(target.address, schema, WriteSettings(), trusted=False).write(batches)
    assert target.rows("SELECT name FROM sqlite_master") == [("own",)]
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize(
    ("collation", "keys"), [("NOCASE", ["US", "US ", "xx"]), ("RTRIM", ["us", "US", "xx"]), ("BINARY", None)]
)
def test_a_foreign_key_is_read_as_its_parent_spells_it(sqlite, opened, collation, keys):
    written = ["us", "US ", "xx"]
    source = sqlite(f"""
        CREATE TABLE lands (code TEXT COLLATE {collation} PRIMARY KEY, part_of TEXT REFERENCES lands);
        CREATE TABLE flags (code TEXT UNIQUE REFERENCES lands);
        CREATE TABLE poles (code TEXT REFERENCES flags (code));
        INSERT INTO lands VALUES ('US', NULL), ('V1', 'us'), ('V2', 'US '), ('V3', 'xx');
        INSERT INTO flags VALUES ('us'), ('US '), ('xx');
        INSERT INTO poles SELECT code FROM flags ORDER BY rowid;
    """)
    with opened(source) as database:
        read = {name: read_table(table).to_pydict() for name, table in database.sources.items()}
    for found in (read["lands"]["part_of"][1:], read["flags"]["code"], read["poles"]["code"]):
        assert sorted(found) == sorted(keys or written)
