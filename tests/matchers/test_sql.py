import logging
import random
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress

import pytest

from tests.matchers.probe import evaluate_condition, preview_condition


def evaluate_read_only(query, dialect=None):
    return evaluate_condition("sql(args.q, args.get('d')).read_only", q=query, d=dialect)


def format_test_id(value):
    return repr(value)[:50]


READS = [
    "select 1;",
    "SELECT count(*), max(a), now(), coalesce(b, 'x') FROM t WHERE c LIKE '%; DROP TABLE t%' GROUP BY 1",
    "/* DELETE */ SELECT a -- ; DROP TABLE t\r\nFROM t",
    "WITH RECURSIVE n AS (SELECT 1 AS i UNION ALL SELECT i + 1 FROM n WHERE i < 9) SELECT * FROM n",
    "(SELECT a FROM t) UNION (SELECT a FROM u); SELECT 2",
    "SELECT `from`, `update` FROM `order`",
    'SELECT "delete" FROM "Users"',
    "SELECT TOP 5 [first name] FROM [dbo].[users] WITH (NOLOCK)",
    "SELECT a::numeric(10, 2), data->>'a b', now() - interval '1 day' FROM t WHERE id = $1",
    "SELECT strftime('%Y', d), date('now', '-1 day'), json_extract(j, '$.a[0]') FROM t WHERE a = ? LIMIT 5",
    "SELECT date_trunc('month', d), sum(a) OVER (PARTITION BY b ORDER BY d), extract(year FROM d) FROM t",
    "SELECT 'it''s', 'C:\\dir'",
    "SELECT 'it\\'s'",
    "SELECT 1 # note",
    "EXPLAIN SELECT * FROM t",
    "EXPLAIN (ANALYZE, FORMAT JSON) SELECT * FROM t",
    "EXPLAIN QUERY PLAN DELETE FROM t",
    "SHOW TABLES",
    "DESCRIBE t",
    "PRAGMA table_info('t')",
    "VALUES (1)",
]
WRITES = [
    "WITH t AS (SELECT 1) DELETE FROM users",
    "/**/ DROP TABLE users",
    "-- SELECT\ndRoP/**/tAbLe users",
    "SELECT 1; UPDATE t SET a = 1",
    "WITH gone AS (DELETE FROM users RETURNING *) SELECT * FROM gone",
    "WITH a AS (WITH b AS (INSERT INTO t VALUES (1) RETURNING *) SELECT * FROM b) SELECT 1",
    "SELECT * INTO backup_users FROM users",
    "SELECT * FROM t FOR UPDATE",
    "SELECT * FROM (SELECT * FROM t FOR SHARE) s",
    "SELECT * FROM t LOCK IN SHARE MODE",
    "SELECT * FROM t WITH (UPDLOCK)",
    "EXPLAIN ANALYZE DELETE FROM t",
    "explain/**/(verbose, analyse) update t set a = 1",
    "COPY t TO PROGRAM 'true'",
    "PRAGMA journal_mode = off",
    "SET search_path = x",
    "SELECT @a := 1",
    "SELECT nextval('s')",
    "SELECT NEXT VALUE FOR s",
    "SELECT a FROM t ORDER BY pg_catalog.pg_terminate_backend(a)",
    "TRUNCATE t",
    "GRANT SELECT ON t TO kim",
    "CREATE TABLE t AS SELECT 1",
    "MERGE INTO t USING u ON t.a = u.a WHEN MATCHED THEN DELETE",
    "SELECT 'a\\'; DROP TABLE t; -- '",
    "SELECT 'a\\''; DROP TABLE t; -- '",
    "SELECT 1 # 2; DROP TABLE t",
    "SELECT 1 --1; DROP TABLE t",
    "SELECT 1 /* /* */; DROP TABLE t; -- */",
]
UNPARSEABLE = [
    "",
    "-- nothing",
    "hello world",
    "SELECT FROM WHERE",
    "SELECT 'open",
    "CALL tidy()",
    "DO $$ BEGIN DELETE FROM t; END $$",
    "EXEC tidy",
    "VACUUM",
    "SELECT tidy()",
    "SELECT mine.lower(a) FROM t",
    "SELECT * FROM tidy(1)",
    "SELECT * FROM mine.lower(1)",
    "SELECT pg_sleep(100)",
    "SELECT * FROM read_csv('x')",
    "SELECT a FROM t INTO OUTFILE 'x'",
    "SELECT 1 /*!50000 ; DROP TABLE t */",
    "SELECT 1 /*M! INTO OUTFILE 'x' */",
    "SELECT 1 DELETE FROM t",
    "SELECT * FROM t SHUTDOWN",
    "SELECT 1 -- a\r; DROP TABLE t",
    "SELECT 1\0; DROP TABLE t",
    "SELECT 1 \\! true",
    'SELECT * FROM U&"\\0075sers"',
    "SELECT 'a\\'; CALL tidy(); -- '",
    "SELECT $$'$$; CALL tidy(); -- '",
    "SELECT $a('); DELETE FROM t; -- ')",
    "SELECT E'a'\n'\\''; DELETE FROM t; -- '",
    "SELECT 1" + " " * 4_000_000,
    "SELECT " + "1+" * 100_000 + "1",
    "SELECT " + "(" * 10_000 + "1" + ")" * 10_000,
    "SELECT " + "NOT " * 5000 + "1",
    "SELECT " + "ARRAY[" * 1000,
    "SELECT 1;" * 1000,
    "UPDATE " + "t," * 2000 + "t SET a = 1",
    "/*" * 100_000,
]


@pytest.mark.parametrize("query", READS, ids=format_test_id)
def test_read_query_is_read_only(query):
    assert evaluate_read_only(query) is True


@pytest.mark.parametrize("query", WRITES, ids=format_test_id)
def test_write_query_is_not_read_only(query):
    assert evaluate_read_only(query) is False


@pytest.mark.parametrize("query", UNPARSEABLE, ids=format_test_id)
def test_unparseable_query_is_unknown_under_negation(query):
    assert evaluate_read_only(query) == evaluate_condition("not sql(args.q).read_only", q=query) == "unknown"
    assert evaluate_condition("'users' not in sql(args.q).tables", q=query) == "unknown"


@pytest.mark.parametrize(
    ("query", "read_only_dialect", "other_dialect"),
    [
        ("SELECT 'a\\'; DROP TABLE t; -- '", "MariaDB", "postgresql"),
        ("SELECT 'a\\'; DROP TABLE t; -- '", "bigquery", "duckdb"),
        ("SELECT 1 # 2; DROP TABLE t", "mysql", "postgres"),
        ("SELECT $x$; DROP TABLE t; $x$", "postgres", "mysql"),
        ("SELECT 1 /* /* */; DROP TABLE t; -- */", "tsql", "sqlite"),
        ("SELECT 1 /*! ; DROP TABLE t */", "postgres", "mysql"),
        ("SELECT 1 // ; DROP TABLE t", "snowflake", "postgres"),
    ],
)
def test_dialect_resolves_ambiguous_quoting(query, read_only_dialect, other_dialect):
    assert evaluate_read_only(query, read_only_dialect) is True
    assert {evaluate_read_only(query, other_dialect), evaluate_read_only(query)} <= {False, "unknown"}


@pytest.mark.parametrize(
    ("query", "tables", "written_tables"),
    [
        ('SELECT * FROM public."Users" u JOIN Orders ON true WHERE a IN (SELECT a FROM x)', "orders users x", ""),
        ("WITH t AS (SELECT * FROM users) SELECT * FROM t", "users", ""),
        ("WITH users AS (SELECT * FROM users) SELECT * FROM users", "users", ""),
        ("WITH a AS (SELECT * FROM b), b AS (SELECT * FROM a) SELECT * FROM b", "b", ""),
        ("SELECT * FROM (WITH users AS (SELECT 1) SELECT * FROM users) s, users", "users", ""),
        ("WITH users AS (SELECT 1) SELECT * FROM main.users", "users", ""),
        ("WITH users AS (SELECT 1) DELETE FROM users", "users", "users"),
        ("WITH c AS (SELECT * FROM users) DELETE FROM c", "c users", "c users"),
        ("INSERT INTO log (a) SELECT a FROM users", "log users", "log"),
        ("UPDATE t SET a = (SELECT a FROM u) WHERE b = 1", "t u", "t"),
        ("UPDATE users SET a = (SELECT a FROM u AS users)", "u users", "u users"),
        ("DELETE x FROM users x JOIN u ON x.a = u.a", "u users", "users"),
        ("WITH g AS (DELETE FROM t RETURNING *) INSERT INTO log SELECT * FROM g", "log t", "log t"),
        ("SELECT * INTO b FROM a", "a b", "b"),
        ("DROP TABLE a, b", "a b", "a b"),
        ("CREATE INDEX i ON t (a)", "t", "t"),
        ("COPY t FROM 'file'", "t", "t"),
    ],
    ids=format_test_id,
)
def test_query_lists_read_and_written_tables(query, tables, written_tables):
    (condition,) = (
        preview_condition("[sql(args.q).tables, sql(args.q).written_tables] == []", q=query).reasons[0].conditions
    )
    assert list(condition.values.values()) == [[tables.split(), written_tables.split()]]


def test_schemas_are_listed_and_indirect_writes_are_unknown():
    assert evaluate_condition("sql(args.q).schemas == ['db.hr']", q="SELECT * FROM db.HR.pay, t") is True
    for query in ("DROP SCHEMA s", "TRUNCATE t CASCADE", "DROP TABLE t CASCADE", "INSERT INTO t VALUES (tidy())"):
        assert evaluate_condition("'users' in sql(args.q).written_tables", q=query) == "unknown"


@pytest.mark.parametrize(
    ("query", "missing"),
    [
        ("DELETE FROM t", True),
        ("DELETE FROM t -- WHERE id = 1", True),
        ("UPDATE t SET a = (SELECT 1 FROM u WHERE b = 1)", True),
        ("UPDATE t SET a = ' WHERE b = 1'", True),
        ("WITH g AS (DELETE FROM t RETURNING a) SELECT * FROM g WHERE a = 1", True),
        ("DELETE FROM t WHERE id = 1 OR (1 = 1)", True),
        ("DELETE FROM t WHERE id = id", True),
        ("TRUNCATE TABLE t", True),
        ("DELETE FROM t WHERE 1 = 1 AND id = 7", False),
        ("SELECT * FROM t", False),
    ],
)
def test_missing_where_detects_unfiltered_write(query, missing):
    assert evaluate_condition("sql(args.q).missing_where", q=query) is missing
    assert evaluate_condition("any(s.missing_where for s in sql(args.q).statements)", q=query) is missing


def test_nested_write_is_listed_as_statement():
    query = "WITH g AS (DELETE FROM t RETURNING a) SELECT * FROM g; EXPLAIN ANALYZE UPDATE t SET a = 1"
    assert (
        evaluate_condition("[s.kind for s in sql(args.q).statements] == ['delete', 'select', 'update']", q=query)
        is True
    )
    assert evaluate_condition("len(sql(args.q).statements) == 1", q="SELECT 1 # 2; DROP TABLE t") == "unknown"


def test_sqlglot_logging_is_suppressed_only_inside_gate(caplog):
    import sqlglot

    with caplog.at_level(logging.DEBUG):
        evaluate_read_only("CALL quietly(1)")
        evaluate_read_only("SELECT json_extract(a, 'not a path'), b[1] FROM t")
        assert caplog.records == []
        sqlglot.parse("CALL loudly(1)")
        assert len(caplog.records) == 1


def test_parsers_are_imported_lazily():
    program = """
import sys, gatekeeper
gatekeeper.Gate.from_text("tools: {t: }\\nrules: {r: {tools: t, when: sql(args.q).read_only or url(args.q).private}}")
assert not {"sqlglot", "ada_url"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_read_only_query_does_not_modify_sqlite():
    tokens = ["'", "\\'", "''", '"', "`", "[", "]", "--", "-- ", "#", "/*", "*/", "$$", "\n", " ", "a", "1", ",", ";"]
    rng, allowed_count, write_count = random.Random(2), 0, 0
    for _ in range(1500):
        before, after = ("".join(rng.choices(tokens, k=rng.randint(0, 3))) for _ in range(2))
        query = f"SELECT 1 {before}; DELETE FROM t; {after}"
        with closing(sqlite3.connect(":memory:")) as database:
            database.executescript("CREATE TABLE t (a); INSERT INTO t VALUES (1)")
            with suppress(sqlite3.Error):
                database.executescript(query)
            changed = not database.execute("SELECT * FROM t").fetchall()
        verdicts = evaluate_read_only(query), evaluate_read_only(query, "sqlite")
        assert "error" not in verdicts
        assert not (changed and True in verdicts), query
        allowed_count, write_count = allowed_count + (True in verdicts), write_count + changed
    assert min(allowed_count, write_count) > 100


@pytest.mark.parametrize(
    "call", ["ST_AsGeoJSON(shape)", "strict_word_similarity('a', b)", "pg_get_triggerdef(1)", "pg_has_role('a', 'b')"]
)
def test_catalog_and_extension_function_is_read_only(call):
    assert evaluate_read_only(f"SELECT {call} FROM t") is True
