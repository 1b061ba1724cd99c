import shutil
import subprocess
from dataclasses import replace

import pyarrow as pa
import pytest

from arfsynth import ArfsynthError, DataWarning, UsageError, read_table, synthesize
from arfsynth.core.settings import WriteSettings
from arfsynth.io.schema import Statement
from arfsynth.io.writer import Destination

DECLARATIONS = """
CREATE SCHEMA "Sales";
CREATE TYPE mood AS ENUM ('low', 'it''s fine');
CREATE DOMAIN year AS integer NOT NULL CHECK (VALUE BETWEEN 1901 AND 2155);
CREATE SEQUENCE tickets START 100;
CREATE TABLE store (id serial PRIMARY KEY, manager bigint NOT NULL, opened year, name varchar(8) COLLATE "C");
CREATE TABLE staff (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    store smallint NOT NULL REFERENCES store, mood mood,
    token uuid UNIQUE, data jsonb, pay numeric(8, 2) CHECK (pay > 0), share numeric, seen timestamptz,
    until date,
    shift interval, starts time, ip inet, active boolean DEFAULT true, grade char(3), weight real, cash money,
    twice numeric GENERATED ALWAYS AS (pay * 2) STORED
);
CREATE TABLE "Sales".visit (ticket int DEFAULT nextval('tickets'), day date, staff bigint REFERENCES staff,
    PRIMARY KEY (ticket, day))
    PARTITION BY RANGE (day);
CREATE TABLE "Sales".early PARTITION OF "Sales".visit FOR VALUES FROM (MINVALUE) TO ('2024-01-01');
CREATE TABLE "Sales".late PARTITION OF "Sales".visit DEFAULT;
CREATE TABLE log (entry bigint);
CREATE INDEX by_staff ON "Sales".visit (staff);
CREATE UNIQUE INDEX by_name ON store (lower(name) DESC NULLS LAST) WHERE opened > 1950;
CREATE VIEW sizes AS SELECT s.name, count(*) FROM store s JOIN staff ON store = s.id GROUP BY s.id;
CREATE MATERIALIZED VIEW largest AS SELECT max(count) FROM sizes;
CREATE UNIQUE INDEX ON largest (max);
INSERT INTO store (manager, opened, name) VALUES (1, 1999, 'North'), (2, 2005, NULL);
INSERT INTO staff (store, mood, token, data, pay, share, seen, until, shift,
    starts, ip, grade, weight, cash) VALUES
    (1, 'low', gen_random_uuid(), '{"a": [1]}', 10.25, 0.125, now(), '2030-01-01',
    '1 day 2:03:04.5', '9:30', '10.0.0.1', 'A', 0.1, 5.25),
    (2, NULL, NULL, NULL, NULL, 12, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO "Sales".visit (day, staff) VALUES ('2023-05-06', 1), ('2024-07-08', NULL);
ALTER TABLE store ADD FOREIGN KEY (manager) REFERENCES staff;
REFRESH MATERIALIZED VIEW largest;
"""
CODE = """
CREATE EXTENSION citext;
ALTER TABLE staff ADD mail citext UNIQUE;
CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
    $$ BEGIN INSERT INTO log VALUES (new.id); RETURN new; END $$;
CREATE TRIGGER noted AFTER INSERT ON staff FOR EACH ROW EXECUTE FUNCTION note();
CREATE FUNCTION all_sizes() RETURNS SETOF sizes LANGUAGE sql AS 'SELECT * FROM sizes';
CREATE AGGREGATE joined(text) (SFUNC = textcat, STYPE = text, INITCOND = '');
"""


def dump(database):
    """PostgreSQL's own account of a schema, without the comments and keys that differ between runs."""
    if not shutil.which("pg_dump"):
        pytest.skip("needs pg_dump")
    text = subprocess.run(
        ["pg_dump", "--schema-only", database.address], capture_output=True, text=True, check=True
    )
    return [line for line in text.stdout.splitlines() if not line.startswith(("--", "\\"))]


def test_the_same_rows_give_the_same_database(postgresql, transfer):
    source = postgresql(DECLARATIONS + CODE)
    target = transfer(source, transfer(source, postgresql()), replace=True)
    for name in ("store", "staff", '"Sales".visit', '"Sales".late', "log", "largest"):
        assert target.rows(f"SELECT * FROM {name} ORDER BY 1") == source.rows(
            f"SELECT * FROM {name} ORDER BY 1"
        )
    assert target.value("INSERT INTO store (manager, opened) VALUES (1, 2020) RETURNING id") == 3
    assert target.value("INSERT INTO staff (store) VALUES (1) RETURNING id") == 3
    assert target.value("SELECT nextval('tickets')") == 102
    assert target.rows("SELECT * FROM log") == [(3,)]
    assert dump(target) == dump(source)


def test_partitions_lend_their_keys_to_their_table(postgresql, opened):
    source = postgresql("""
        CREATE TABLE staff (id int PRIMARY KEY);
        CREATE TABLE visit (id int PRIMARY KEY, staff int) PARTITION BY HASH (id);
        CREATE TABLE every_visit PARTITION OF visit FOR VALUES WITH (MODULUS 1, REMAINDER 0);
        ALTER TABLE every_visit ADD FOREIGN KEY (staff) REFERENCES staff;
        CREATE TABLE note (visit int REFERENCES visit);
    """)
    with opened(source) as database:
        parents = {name: [each.parent for each in t.references] for name, t in database.schema.tables.items()}
    assert parents == {"staff": [], "visit": ["staff"], "note": ["visit"]}


def test_declarations_need_no_trust_and_code_does(postgresql, transfer):
    source, target = postgresql(DECLARATIONS), postgresql()
    assert transfer(source, target, trusted=False).value("SELECT count(*) FROM staff") == 2
    with pytest.raises(UsageError, match=r"(?s)has code.*--trust-model"):
        transfer(source.run(CODE), target, trusted=False, replace=True)


def test_values_are_made_to_fit_their_types(postgresql, transfer):
    source = postgresql("""
        CREATE TYPE mood AS ENUM ('low', 'high');
        CREATE TABLE t (m mood, u uuid, j json, i inet, tags text[] NOT NULL,
            b bytea NOT NULL, p point, d date);
        INSERT INTO t VALUES ('high', gen_random_uuid(), '[]', '10.0.0.1', '{a}', 'b', '(1,2)', 'infinity');
    """)

    def spoil(_, rows):
        return pa.table({**dict.fromkeys("muji", pa.array(["(rare)"])), "d": rows["d"]})

    with pytest.warns(DataWarning, match="'tags', 'b', 'p'"):
        target = transfer(source, postgresql(), spoil)
    assert target.rows("SELECT m, j, tags, b, p, d::text FROM t") == [
        ("low", {}, [], b"", None, "9999-12-31")
    ]


def test_replace_drops_nothing_that_is_not_its_own(postgresql, transfer):
    target = postgresql("CREATE TABLE t (a int); CREATE VIEW own AS SELECT * FROM t")
    with pytest.raises(ArfsynthError, match="other objects depend"):
        transfer(postgresql("CREATE TABLE t (a int)"), target, replace=True)


def test_a_models_sql_only_defines_its_own_tables(postgresql, opened):
    target = postgresql("CREATE TABLE own (a int); INSERT INTO own VALUES (1)")
    with opened(postgresql("CREATE TABLE t (a int)")) as database:
        definition = database.schema.definition
    for kind, sql in [
        ("TABLE", "DROP TABLE own"),
        ("TABLE", "CREATE TABLE public.u (a int); DROP TABLE own"),
        ("TABLE", "CREATE TABLE public.u (a int) INHERITS (own)"),
        ("SCHEMA", "CREATE SCHEMA IF NOT EXISTS s GRANT ALL ON own TO public"),
        ("CONSTRAINT", "ALTER TABLE public.own ADD CONSTRAINT c CHECK (true), DROP COLUMN a"),
        ("MATERIALIZED VIEW", "CREATE MATERIALIZED VIEW public.u AS SELECT (0.01::float8).PG_SLEEP::text"),
        ("MATERIALIZED VIEW", 'CREATE MATERIALIZED VIEW public.u AS SELECT U&"\\0070g_sleep"(0)::text'),
    ]:
        statements = (*definition.statements, Statement(kind, "public", "u", sql))
        schema = replace(database.schema, definition=replace(definition, statements=statements))
        with pytest.raises(ArfsynthError):
            Destination(target.address, schema, WriteSettings(), trusted=False).write([])
        assert target.rows("SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == [("own",)]
        assert target.rows("SELECT a FROM own") == [(1,)]


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://nobody:hunter2@{server}/absent",
        "postgresql://nobody:hunter2@hunter2@{server}/absent",
        "postgresql://nobody:a/hunter2?@{server}/absent",
        "postgresql://{server}/absent?password=hunter2",
        "postgresql://nobody:hunter2/absent",
        "mysql://nobody:hunter2@{server}/absent",
    ],
)
def test_no_password_reaches_a_message(postgresql_server, url):
    with pytest.raises(ArfsynthError) as error:
        read_table(url.format(server=postgresql_server.rpartition("@")[2].partition("/")[0]))
    assert "hunter2" not in repr(error.value)


def test_personal_literals_are_replaced_alike_in_types_and_defaults(postgresql):
    source = postgresql("""
        CREATE TYPE who AS ENUM ('nobody', 'SECRET@example.org', 'SECRET2@example.org');
        CREATE TABLE t (id int PRIMARY KEY, w who DEFAULT 'SECRET@example.org',
            j jsonb DEFAULT '{"token": "SECRET"}');
        INSERT INTO t SELECT i, 'nobody', '{}' FROM generate_series(1, 40) i;
    """)
    made = postgresql()
    synthesize(source.address, made.address, trees=1, jobs=1)
    made.run("INSERT INTO t (id) VALUES (-1)")
    assert made.rows("SELECT w::text, j FROM t WHERE id < 0") == [("redacted1@example.org", {})]
