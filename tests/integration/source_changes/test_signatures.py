"""Which statements call for a compare of which types, by the catalogue of each real server."""

import time
import uuid
from contextlib import closing

import pytest
import sqlalchemy
from pydantic import SecretStr

from db.database import Database
from db.settings import TypeSettings
from db.source.inspector import SourceInspector
from tests.integration.source_changes.stories import outside_transaction
from tests.support.harness import Sql


def follow(url, types, steps, reader_url=None):
    """Each step is its statements, and the types to compare. One with a `!` was replaced."""
    settings = {name: TypeSettings(**one) for name, one in types.items()}
    with closing(Database("source", SecretStr(reader_url or url), 30_000)) as database:
        inspector = SourceInspector(database, settings)
        known, wrong = dict(inspector.signatures()), []
        for statements, expected in steps:
            statements() if callable(statements) else outside_transaction(Sql(url), *statements.split("; "))
            found = set()
            for name, signature in inspector.signatures().items():
                if change := signature.change_since(known[name], inspector.holds_rows):
                    found.add(name + "!" * change.replaced)
                known[name] = signature.to_remember(known[name])
            if found != set(expected.split()):
                wrong.append((statements, sorted(found)))
    assert not wrong


def test_postgresql(postgres_url):
    outside_transaction(
        Sql(postgres_url),
        "CREATE TYPE mood AS ENUM ('sad'); CREATE DOMAIN moods AS mood[]; CREATE TYPE pair AS (m mood, n int)",
        "CREATE TABLE plain (id int PRIMARY KEY, a int, b int, secret int); INSERT INTO plain VALUES (1, 1, 2, 3)",
        "CREATE TABLE felt (id int PRIMARY KEY, m moods); CREATE TABLE paired (id int PRIMARY KEY, p pair)",
        "CREATE TABLE parts (id int PRIMARY KEY) PARTITION BY RANGE (id)",
        "CREATE TABLE p1 PARTITION OF parts FOR VALUES FROM (0) TO (10); INSERT INTO parts VALUES (1)",
        'CREATE SCHEMA other; CREATE TABLE other."Rate s" (r int); CREATE TABLE other.plain (id int)',
        """CREATE FUNCTION rate() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT r FROM other."Rate s"); END'""",
        "CREATE VIEW inner_view AS SELECT id, rate() FROM parts; CREATE VIEW outer_view AS SELECT * FROM inner_view",
        "CREATE MATERIALIZED VIEW kept AS SELECT 1 AS id; CREATE UNIQUE INDEX ON kept (id)",
        "CREATE FUNCTION noop() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'",
    )
    types = {name: {"table": name} for name in ("felt", "paired", "parts", "kept")} | {
        "plain": {"table": "plain", "columns": ["a", "b"]},
        "view": {"table": "outer_view", "key": "id"},
        "query": {"query": "SELECT * FROM Parts JOIN felt USING (id)", "key": "id"},
    }
    trigger = "CREATE TRIGGER note AFTER UPDATE ON plain EXECUTE FUNCTION noop()"
    steps = [
        ("VACUUM FREEZE; ANALYZE; CREATE INDEX ON plain (a); CREATE INDEX ON parts (id); REINDEX TABLE plain", ""),
        ("COMMENT ON TABLE plain IS 'x'; GRANT SELECT ON plain TO PUBLIC; UPDATE plain SET a = 5", ""),
        ("ALTER TABLE plain ADD c int DEFAULT 1; ALTER TABLE plain DROP secret; TRUNCATE other.plain", ""),
        ("CREATE TABLE p2 PARTITION OF parts FOR VALUES FROM (10) TO (20); ALTER TYPE mood ADD VALUE 'glad'", ""),
        ("ALTER TABLE parts DETACH PARTITION p1", "parts view query"),
        ("ALTER TABLE parts ATTACH PARTITION p1 FOR VALUES FROM (0) TO (10)", "parts view query"),
        ("ALTER TABLE parts DETACH PARTITION p1; ALTER TABLE parts ATTACH PARTITION p1 DEFAULT", "parts view query"),
        ("TRUNCATE p1", "parts view query"),
        ("DROP TABLE p2", "parts view query"),
        ("ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'", "felt paired query"),
        ("ALTER TYPE pair DROP ATTRIBUTE n", "paired"),
        ("ALTER TABLE plain ALTER a TYPE int USING a + 1", "plain"),
        ("ALTER TABLE plain DROP b; ALTER TABLE plain ADD b int", "plain"),
        ("CREATE TABLE heir (LIKE plain); INSERT INTO heir VALUES (2); ALTER TABLE heir INHERIT plain", "plain"),
        ("ALTER TABLE heir NO INHERIT plain", "plain"),
        ('TRUNCATE other."Rate s"', "view"),
        ("CREATE OR REPLACE FUNCTION rate() RETURNS int LANGUAGE sql AS 'SELECT 2'", "view"),
        ("CREATE OR REPLACE VIEW inner_view AS SELECT id, rate() FROM parts WHERE id > 1", "view"),
        ("REFRESH MATERIALIZED VIEW CONCURRENTLY kept", "kept"),
        ("ALTER TABLE plain ENABLE ROW LEVEL SECURITY; CREATE POLICY some_rows ON plain USING (a > 1)", "plain"),
        ("ALTER POLICY some_rows ON plain USING (a > 2)", "plain"),
        (trigger, ""),
        ("ALTER TABLE plain DISABLE TRIGGER note; ALTER TABLE plain ENABLE TRIGGER note", "plain"),
        ("DROP TRIGGER note ON plain", ""),
        (trigger, "plain"),
        (
            "CREATE TABLE new (LIKE paired); ALTER TABLE paired RENAME TO old; ALTER TABLE new RENAME TO paired",
            "paired!",
        ),
        ("DROP TABLE paired", "paired"),
        ("ALTER TABLE old RENAME TO paired", "paired!"),
    ]
    follow(postgres_url, types, steps)


MYSQL_TABLES = (
    "CREATE TABLE plain (id int PRIMARY KEY, a int, mood ENUM('sad', 'glad'))",
    "CREATE TABLE parts (id int PRIMARY KEY) PARTITION BY RANGE (id)"
    " (PARTITION p1 VALUES LESS THAN (10), PARTITION p2 VALUES LESS THAN (20))",
    "CREATE TABLE `lo-ose` (id int PRIMARY KEY)",
    "INSERT INTO plain VALUES (1, 1, 'sad')",
    "INSERT INTO parts VALUES (1), (11)",
    "CREATE FUNCTION rate() RETURNS int DETERMINISTIC RETURN 1",
    "CREATE VIEW seen AS SELECT id, rate() AS rate FROM parts",
)
MYSQL_TYPES = {
    "plain": {"table": "plain"},
    "parts": {"table": "parts"},
    "view": {"table": "seen", "key": "id"},
    "query": {"query": "SELECT id FROM `lo-ose` /* [\N{PACKAGE}] */", "key": "id"},
}
MYSQL_SERVERS = ["mariadb", pytest.param("mysql", marks=pytest.mark.long)]


@pytest.mark.parametrize("dialect", MYSQL_SERVERS)
def test_mysql_and_mariadb(new_database, dialect):
    outside_transaction(Sql(url := new_database(dialect)), *MYSQL_TABLES)
    trigger = "CREATE TRIGGER note BEFORE UPDATE ON plain FOR EACH ROW SET NEW.a = 1"
    steps = [
        ("ANALYZE TABLE plain; CREATE INDEX by_a ON plain (a); UPDATE plain SET a = 2", ""),
        ("ALTER TABLE parts ADD PARTITION (PARTITION p3 VALUES LESS THAN (30))", ""),
        ("ALTER TABLE parts EXCHANGE PARTITION p1 WITH TABLE `lo-ose`", "parts view query!"),
        ("ALTER TABLE parts TRUNCATE PARTITION p2", "parts view"),
        ("ALTER TABLE parts DROP PARTITION p2", "parts view"),
        ("CREATE OR REPLACE VIEW seen AS SELECT id, rate() AS rate FROM parts WHERE id > 1", "view"),
        ("DROP FUNCTION rate; CREATE FUNCTION rate() RETURNS int DETERMINISTIC RETURN 2", "view"),
        ("TRUNCATE plain", "plain!"),
        ("ALTER TABLE plain MODIFY mood ENUM('blue', 'glad')", "plain"),
        (trigger, ""),
        (lambda: time.sleep(0.02), ""),
        (f"DROP TRIGGER note; {trigger}", "plain"),
        ("CREATE TABLE new LIKE plain; RENAME TABLE plain TO old, new TO plain", "plain!"),
        ("ALTER TABLE plain ENGINE = MyISAM", "plain"),
    ]
    follow(url, MYSQL_TYPES, steps)


@pytest.mark.parametrize("dialect", MYSQL_SERVERS)
def test_mysql_and_mariadb_for_a_user_who_may_only_select(new_database, dialect):
    outside_transaction(Sql(url := new_database(dialect)), *MYSQL_TABLES)
    parsed, user = sqlalchemy.make_url(url), f"reader_{uuid.uuid4().hex[:8]}"
    Sql(url)(f"CREATE USER {user} IDENTIFIED BY '{parsed.password}'")
    Sql(url)(f"GRANT SELECT ON {parsed.database}.* TO {user}")
    steps = [
        ("ANALYZE TABLE plain; UPDATE plain SET a = 2", ""),
        ("ALTER TABLE parts TRUNCATE PARTITION p2", "parts"),
        ("TRUNCATE plain", "plain"),
        # Such a user sees only the second in which a table was made.
        (lambda: time.sleep(1.05), ""),
        ("CREATE TABLE new LIKE plain; RENAME TABLE plain TO old, new TO plain", "plain!"),
    ]
    follow(url, MYSQL_TYPES, steps, parsed.set(username=user).render_as_string(hide_password=False))


def test_sqlite(sqlite_url):
    plain = "CREATE TABLE plain (id INTEGER PRIMARY KEY, a, b)"
    trigger = "CREATE TRIGGER note AFTER UPDATE ON plain BEGIN SELECT 1 ;END"
    outside_transaction(
        Sql(sqlite_url),
        plain,
        "CREATE TABLE other (id INTEGER PRIMARY KEY)",
        "CREATE VIEW inner_view AS SELECT id FROM [Other]",
        "CREATE VIEW outer_view AS SELECT * FROM inner_view",
    )
    types = {"plain": {"table": "PLAIN"}, "view": {"table": "outer_view", "key": "id"}}
    steps = [
        ("INSERT INTO plain VALUES (1, 2, 3); ANALYZE; CREATE INDEX by_a ON plain (a); VACUUM", ""),
        ("CREATE TABLE scratch (id); DROP TABLE scratch; DROP INDEX by_a", ""),
        ("DROP VIEW inner_view; CREATE VIEW inner_view AS SELECT id FROM other WHERE id > 1", "view"),
        (trigger, ""),
        (f"DROP TRIGGER note; {trigger}", "plain"),
        ("ALTER TABLE plain RENAME a TO c", "plain"),
        (
            "CREATE TABLE new (id INTEGER PRIMARY KEY); DROP TABLE other; CREATE TABLE other (id INTEGER PRIMARY KEY)",
            "view!",
        ),
    ]
    follow(sqlite_url, types, steps)
