from dataclasses import replace

import pytest

from arfsynth import ArfsynthError, Synthesizer, synthesize
from arfsynth.core.settings import WriteSettings
from arfsynth.io.schema import Statement
from arfsynth.io.writer import Destination

APPLICATION = """
CREATE SCHEMA "Sales"; CREATE TYPE mood AS ENUM ('low', 'it''s'); CREATE SEQUENCE ids;
CREATE MACRO doubled(a) AS a * 2;
CREATE TABLE "Sales".staff (
    id int PRIMARY KEY DEFAULT nextval('ids'), boss int REFERENCES "Sales".staff (id), mood mood,
    token uuid UNIQUE,
    data json, pay decimal(8, 2) CHECK (pay > 0), seen timestamptz, exact timestamp_ns, born date,
    closes time,
    term interval, shift interval, tags text[], size int[2], home struct(street text, number int),
    pairs map(text, int), total hugeint, small utinyint, key blob UNIQUE, twice int AS (id * 2)
);
CREATE UNIQUE INDEX by_pay ON "Sales".staff (abs(pay));
CREATE VIEW sizes AS SELECT doubled(count(*)) FROM "Sales".staff;
INSERT INTO "Sales".staff VALUES (nextval('ids'), NULL, 'it''s', uuid(), '{"a":[1]}', 10.25,
    '2024-01-02 03:04:05+00',
    '2024-01-02 03:04:05.5', 'infinity', '24:00:00', '14 months 2 days', '2 days 3 hours', ['a', 'b"'],
    [1, 2],
    {street: 'High St', number: 3}, map {'a': 1}, 5, 200, '\\x00\\xFF');
INSERT INTO "Sales".staff (boss) VALUES (1);
INSERT INTO "Sales".staff (boss) VALUES (2);
"""


def test_the_same_rows_give_the_same_database(duckdb, transfer):
    source = duckdb(APPLICATION)
    target = transfer(source, transfer(source, duckdb()), replace=True, trusted=False)
    for query in (
        'SELECT COLUMNS(*)::text FROM "Sales".staff ORDER BY id',
        "FROM sizes",
        "SELECT sql FROM duckdb_tables()",
    ):
        assert target.rows(query) == source.rows(query)
    assert target.value("SELECT nextval('ids')") == 4


def test_lists_are_modelled(duckdb):
    source = duckdb(
        "CREATE TABLE t AS SELECT i % 3 AS size, range(1, 2 + i % 3) AS eggs FROM range(300) r (i)"
    )
    synthesize(source.address, (made := duckdb()).address, seed=1, trees=2)
    assert made.value("SELECT avg((eggs = range(1, 2 + size))::int) FROM t") > 0.97


def test_a_models_sql_reaches_no_file(duckdb, opened, tmp_path):
    (marker := tmp_path / "marker.csv").write_text("a\n1\n")
    with opened(duckdb("CREATE TABLE t (a int)")) as database:
        definition = database.schema.definition
    for sql in (f"CREATE TABLE v AS FROM '{marker}'", f"CREATE TABLE v (a int); COPY t TO '{marker}'"):
        changed = replace(definition, statements=(*definition.statements, Statement("TABLE", None, "v", sql)))
        with pytest.raises(ArfsynthError):
            Destination(
                duckdb().address, replace(database.schema, definition=changed), WriteSettings(), False
            ).write([])
    assert marker.read_text() == "a\n1\n"


def test_labels_of_a_data_frames_categories_stay_out_of_the_model_and_the_output(duckdb, tmp_path):
    source = duckdb("""
        CREATE TYPE state AS ENUM ('new', 'refunded');
        CREATE TABLE visits (
            patient_id int, state state, pain ENUM('mild', 'bad'), illness ENUM('flu', 'cold', 'kuru'),
            doctor ENUM('ann@example.com', 'bob@example.com')
        );
        CREATE TABLE jobs (id int PRIMARY KEY, step ENUM('todo', 'done'));
        INSERT INTO visits SELECT i // 10, 'new', if(i % 3 = 0, 'mild', 'bad'),
            if(i < 10, 'kuru', if(i % 2 = 0, 'flu', 'cold')), if(i % 7 < 3, 'ann', 'bob') || '@example.com'
        FROM range(600) r (i)
    """)
    with pytest.warns(UserWarning, match="become VARCHAR: 2"):
        synthesize(source.address, (made := duckdb()).address, seed=1, trees=2)
        Synthesizer(seed=1, trees=2).fit(source.address).save(tmp_path / "model.arf")
    types = [type for (type,) in made.rows("SELECT column_type FROM (DESCRIBE visits)")]
    assert types[1:] == ["ENUM('new', 'refunded')", "ENUM('mild', 'bad')", "VARCHAR", "VARCHAR"]
    assert made.value("SELECT column_type FROM (DESCRIBE jobs) OFFSET 1") == "ENUM('todo', 'done')"
    published = str(made.rows("FROM visits")).encode() + (tmp_path / "model.arf").read_bytes()
    assert b"kuru" not in published and b"ann@example.com" not in published
