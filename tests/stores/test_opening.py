"""Which database and schema a store opens, and with which settings."""

import sqlite3
import uuid
from contextlib import closing

import pytest

from gatekeeper import Gate
from gatekeeper.cli import main
from gatekeeper.stores import MemoryStore

POLICY = "{tools: {export: ''}, limits: {once: {tools: [export], max: 1}}}"
COMMANDS = [["approvals", "list"], ["approvals", "approve", "x"], ["expire", "--idle", "1d"]]


@pytest.fixture
def database(postgres_url):
    import psycopg

    with psycopg.connect(postgres_url, autocommit=True) as connection:
        yield connection


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    "script", ["", "CREATE TABLE users (id)", "PRAGMA journal_mode = WAL; CREATE TABLE users (id)"]
)
def test_command_leaves_another_sqlite_database_unchanged(tmp_path, capsys, command, script):
    path = tmp_path / "app.db"
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    expected = path.read_bytes()
    assert main([*command, "--store", f"sqlite:///{path}"]) == 2
    assert "no gatekeeper tables" in capsys.readouterr().err
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (expected, [path])


@pytest.mark.parametrize("command", COMMANDS)
def test_command_leaves_another_postgres_database_unchanged(postgres_url, database, capsys, command):
    assert main([*command, "--store", postgres_url]) == 2
    assert "no gatekeeper tables" in capsys.readouterr().err
    assert database.execute("SELECT to_regclass('gatekeeper_rows')").fetchone() == (None,)


def test_role_with_its_own_schema_opens_the_existing_store(postgres_url, database):
    with Gate.from_text(POLICY, store=postgres_url) as gate:
        assert gate.session("s").check("export").allowed
    role, (schema,) = f"role_{uuid.uuid4().hex}", database.execute("SELECT current_schema()").fetchone()
    database.execute(f"CREATE ROLE {role} LOGIN; CREATE SCHEMA AUTHORIZATION {role}")
    try:
        database.execute(f"GRANT USAGE ON SCHEMA {schema} TO {role}")
        database.execute(f"GRANT ALL ON ALL TABLES IN SCHEMA {schema} TO {role}")
        # PostgreSQL's default search_path, with the test's schema in place of public.
        url = postgres_url.replace(schema, f"%22$user%22,{schema}") + f"&user={role}"
        with Gate.from_text(POLICY, store=url) as gate:
            assert [reason.rule for reason in gate.session("s").check("export").reasons] == ["once"]
    finally:
        database.execute(f"DROP OWNED BY {role} CASCADE; DROP ROLE {role}")


@pytest.mark.parametrize(
    ("environment", "query", "expected"),
    [
        ({}, "", ("gatekeeper", "5")),
        ({"PGAPPNAME": "billing", "PGCONNECT_TIMEOUT": "17"}, "", ("billing", "17")),
        ({"PGAPPNAME": "billing", "PGCONNECT_TIMEOUT": "17"}, "&application_name=a&connect_timeout=9", ("a", "9")),
        ({"PGSERVICE": "gate"}, "", ("service", "23")),
    ],
)
def test_libpq_settings_override_the_defaults(postgres_url, monkeypatch, tmp_path, environment, query, expected):
    import psycopg

    (tmp_path / "services").write_text("[gate]\napplication_name=service\nconnect_timeout=23\n")
    for name, value in {"PGSERVICEFILE": str(tmp_path / "services"), **environment}.items():
        monkeypatch.setenv(name, value)
    connect, settings = psycopg.connect, []

    def record_settings(*args, **options):
        connection = connect(*args, **options)
        timeout = next(option.val for option in connection.pgconn.info if option.keyword == b"connect_timeout")
        settings.append((connection.info.parameter_status("application_name"), timeout.decode()))
        return connection

    with monkeypatch.context() as patch:
        patch.setattr(psycopg, "connect", record_settings)
        Gate.from_text(POLICY, store=postgres_url + query).close()
    assert settings == [expected]


def test_store_whose_drop_lacks_before_delete_is_refused_by_gate():
    class CustomStore(MemoryStore):
        def drop(self, session, unless_used_since=None):
            return super().drop(session, unless_used_since)

    with pytest.raises(TypeError, match=r"CustomStore\.drop must accept .*before_delete"):
        Gate.from_text(POLICY, store=CustomStore())
