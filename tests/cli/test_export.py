import csv
import io
import sys

import pytest

from gatekeeper import Gate
from tests.support.cli import ROOT, run_cli

FORMULAS = ["=1+1", "+1", "-1", "@SUM(A1)", "  =1", "\uff1d1"]


@pytest.fixture
def trace(tmp_path):
    path = tmp_path / "trace.jsonl"
    with Gate.from_text("tools: {read: ''}", trace=path, clock=lambda: 1715785200.5) as gate:
        gate.session("s").check("read", {"q": "planted", "password": "hunter2-secret"})
        for name in [*FORMULAS, "\t=1", "a\n=1", "a;=1"]:
            gate.session(name).check(name)
    return path


def parse_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_csv_has_original_times_and_content_only_on_request(trace):
    plain, full = (run_cli("export", trace, "--csv", "-", *options) for options in ([], ["--content"]))
    first, second, *_ = parse_csv(plain.out)
    assert (plain.status, plain.err) == (0, "Exported 10 decisions.\n")
    assert (first["time"], first["session"], first["verdict"]) == ("2024-05-15T15:00:00.500+00:00", "s", "allow")
    assert (second["verdict"], second["rules"], second["remedy"]) == ("deny", "gate.unlisted-tool", "none")
    assert "planted" not in plain.out
    assert "planted" in parse_csv(full.out)[0]["args"]
    assert "hunter2" not in full.out


def test_csv_escapes_formula_cells(trace):
    _, *formula_rows = parse_csv(run_cli("export", trace, "--csv", "-", "--content").out)
    expected = [*(f"'{formula}" for formula in FORMULAS), r"\t=1", r"a\n=1", "a;'=1"]
    assert [row["tool"] for row in formula_rows] == [row["session"] for row in formula_rows] == expected
    assert formula_rows[0]["message"][0] not in "=+-@"


def test_policy_option_exports_recorded_and_new_verdicts(trace, tmp_path):
    (policy := tmp_path / "new.yaml").write_text("name: closed")
    first = parse_csv(run_cli("export", trace, "--policy", policy, "--csv", "-").out)[0]
    assert (first["verdict"], first["recorded_verdict"]) == ("deny", "allow")


def test_output_is_private_and_failed_export_preserves_files(trace, tmp_path):
    out, before = tmp_path / "out.csv", trace.read_bytes()
    assert (
        run_cli("export", ROOT / "scenarios/3-approval.yaml", ROOT / "scenarios/shop", "--csv", out, "--content").status
        == 0
    )
    assert sys.platform == "win32" or out.stat().st_mode & 0o777 == 0o600
    missing = run_cli("export", tmp_path / "missing.jsonl", "--csv", out)
    assert (missing.status, "missing.jsonl" in missing.err) == (2, True)
    assert {row["verdict"] for row in parse_csv(out.read_text())} == {"allow", "ask", "deny"}
    for source in (trace, tmp_path):
        assert run_cli("export", source, "--csv", trace).status == 2
    assert trace.read_bytes() == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.csv", "trace.jsonl"]


def test_missing_destination_exits_2(trace, monkeypatch):
    for name in ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"):
        monkeypatch.delenv(name, raising=False)
    completed = run_cli("export", trace)
    assert (completed.status, "--endpoint" in completed.err) == (2, True)
