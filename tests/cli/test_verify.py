import gzip
import hashlib
import json
import subprocess
import sys
import tracemalloc

import pytest

from gatekeeper import Gate
from tests.support.cli import run_cli

POLICY = "tools: {ping: ''}"


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.delenv("GATEKEEPER_TRACE_KEY", raising=False)
    return tmp_path / "trace.jsonl"


def write_trace(path, calls=4, **options):
    """Write the policy at seq 0, then a decision and an outcome for each of `calls` calls. Return the lines."""
    with Gate.from_text(POLICY, trace=path, **options) as gate:
        session = gate.session()
        for number in range(calls):
            session.record(session.check("ping", {"n": number}), "pong")
    return path.read_bytes().splitlines(keepends=True)


def change_verdict(line):
    return line.replace(b"allow", b"deny")


def recompute_hash(previous, line):
    body = line.rpartition(b',"hash"')[0]
    digest = hashlib.sha256(json.loads(previous)["hash"].encode() + body).hexdigest()
    return b'%b,"hash":"%b"}\n' % (body, digest.encode())


CORRUPTIONS = [
    ("4: edited (seq 3, decision)", lambda t: [*t[:3], change_verdict(t[3]), *t[4:]]),
    ("1: edited (seq 0, policy)", lambda t: [t[0].replace(b"ping", b"pong"), *t[1:]]),
    ("9: edited (seq 8, outcome)", lambda t: [*t[:8], t[8].replace(b"pong", b"gong")]),
    ("4: edited (seq 3, decision)", lambda t: [*t[:3], t[3][:-67] + b"f" * 64 + b'"}\n', *t[4:]]),
    ("4: edited (seq 70, decision)", lambda t: [*t[:3], t[3].replace(b'"seq":3', b'"seq":70'), *t[4:]]),
    ("5: edited (seq 4, outcome)", lambda t: [*t[:3], recompute_hash(t[2], change_verdict(t[3])), *t[4:]]),
    ("4: removed (seq 4, outcome): seq 3 is missing", lambda t: t[:3] + t[4:]),
    ("1: removed (seq 3, decision): seq 0 to 2 are missing", lambda t: t[3:]),
    ("5: duplicated (seq 3, decision)", lambda t: t[:4] + t[3:]),
    ("10: duplicated (seq 1, decision)", lambda t: [*t, t[1]]),
    ("4: inserted (seq 3, decision)", lambda t: [*t[:3], change_verdict(t[3]), *t[3:]]),
    ("4: inserted (seq 3, decision)", lambda t: [*t[:3], recompute_hash(t[2], change_verdict(t[3])), *t[3:]]),
    ("4: inserted (seq 99, decision)", lambda t: [*t[:3], t[1].replace(b'"seq":1', b'"seq":99'), *t[3:]]),
    ("4: inserted (message)", lambda t: [*t[:3], b'{"v":1,"event":"message","text":"yes"}\n', *t[3:]]),
    ("10: inserted (message)", lambda t: [*t, b'{"v":1,"event":"message","text":"yes"}']),
    ("9: inserted (outcome)", lambda t: [*t[:8], t[8].replace(b"}\n", b"}x\n")]),
    ("4: reordered (seq 4, outcome)", lambda t: [*t[:3], t[4], t[3], *t[5:]]),
    ("2: reordered (seq 7, decision)", lambda t: [t[0], t[7], *t[1:7], t[8]]),
    ("9: reordered (seq 1, decision)", lambda t: [t[0], *t[2:], t[1]]),
]


@pytest.mark.parametrize(("named", "damage"), CORRUPTIONS)
def test_corruption_is_reported_once(path, named, damage):
    path.write_bytes(b"".join(damage(write_trace(path))))
    completed = run_cli("verify", path)
    assert completed.status == 1
    assert completed.out.startswith(f"{path}:{named}")
    assert "1 finding," in completed.out


def test_intact_trace_reports_event_count_and_last_hash(path):
    lines, compressed = write_trace(path), path.with_suffix(".gz")
    compressed.write_bytes(gzip.compress(path.read_bytes()))
    summary = f"intact, 9 events, last hash {json.loads(lines[-1])['hash']}"
    assert run_cli("verify", path, compressed) == (0, f"{path}: {summary}\n{compressed}: {summary}\n", "")


@pytest.mark.parametrize("cut", [1, 2, 3, 40, 120, -3])
def test_partially_written_line_is_not_finding(path, cut):
    lines = write_trace(path)
    path.write_bytes(b"".join(lines[:-1]) + lines[-1][:-cut])
    for _ in range(2):
        completed = run_cli("verify", path)
        assert (completed.status, ":9: torn" in completed.out) == (0, cut != 1)
        write_trace(path)


def test_blank_lines_are_ignored(path):
    lines = write_trace(path)
    clean = run_cli("verify", path)
    path.write_bytes(b"".join([b"\n", *lines[:3], b"\n", b"  \r\n", *lines[3:], b"\n"]))
    assert run_cli("verify", path) == clean


def test_truncated_interior_event_is_reported_missing(path):
    lines = write_trace(path)
    path.write_bytes(b"".join([*lines[:3], lines[3][:50] + b"\n", *lines[4:]]))
    completed = run_cli("verify", path)
    assert (completed.status, "seq 3 is missing" in completed.out) == (1, True)


def test_keyed_trace_verifies_only_with_matching_key(path, monkeypatch):
    write_trace(path, trace_key="right")
    unkeyed, key_file = path.with_name("unkeyed"), path.with_name("key")
    write_trace(unkeyed)
    key_file.write_text("right\n")
    assert "the key is missing" in run_cli("verify", path).out
    monkeypatch.setenv("GATEKEEPER_TRACE_KEY", "wrong")
    completed = run_cli("verify", path)
    assert (completed.status, "the key is wrong" in completed.out, "1 finding," in completed.out) == (1, True, True)
    assert run_cli("verify", path, "--key-file", key_file).status == 0
    monkeypatch.setenv("GATEKEEPER_TRACE_KEY", "right")
    assert run_cli("verify", path).status == 0
    completed = run_cli("verify", unkeyed)
    assert (completed.status, "without one" in completed.out) == (1, True)


def test_truncation_is_detected_only_with_expected_hash(path):
    lines = write_trace(path)
    expected_hash = json.loads(lines[6])["hash"]
    assert run_cli("verify", path, "--expect", expected_hash).status == 0
    path.write_bytes(b"".join(lines[:6]))
    assert run_cli("verify", path).status == 0
    assert run_cli("verify", path, "--expect", expected_hash).status == 1


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"role": "user"}\n', "not a trace"),
        (b"\xff\xfe\x00binary", "not a trace"),
        (b'{"v":2,"event":"policy"}\n', "upgrade gatekeeper"),
        (gzip.compress(b"{}" * 100, mtime=0)[:-9], "gzip"),
    ],
)
def test_invalid_input_exits_2_with_cause(path, content, cause):
    path.write_bytes(content)
    completed = run_cli("verify", path)
    assert (completed.status, cause in completed.err) == (2, True)


def test_memory_does_not_grow_with_the_file(path):
    peaks = []
    for _ in range(2):
        write_trace(path, calls=4000)
        tracemalloc.start()
        assert run_cli("verify", path).status == 0
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] * 1.3


def test_concurrent_processes_write_one_hash_chain(path):
    code = f"""
import sys, gatekeeper
session = gatekeeper.Gate.from_text({POLICY!r}, trace=sys.argv[1]).session()
print(flush=True), sys.stdin.read()
for n in range(300):
    session.user_said("x" * (n * 50))
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([sys.executable, "-c", code, path], **pipes) for _ in range(3)]
    for writer in writers:
        with writer.stdout:
            writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert run_cli("verify", path).out.startswith(f"{path}: intact, 901 events")
