"""Input past a limit is refused by name, in a process with little memory and CPU time."""

import json

import pytest

from tests.input_bounds.bombs import ALIAS_BOMBS, build_gzip_bomb
from tests.input_bounds.calls import CASES
from tests.input_bounds.capped import run_with_limits

READERS = {
    "policy": ("check", "input.yaml"),
    "included": ("check", "including.yaml"),
    "scenario": ("replay", "input.yaml"),
    "tools": ("init", "input.yaml"),
    "transcript": ("replay", "input.json", "--policy", "shop", "--show", "summary"),
    "trace": ("replay", "input.json", "--show", "summary"),
    "report": ("report", "input.json", "--policy", "shop", "-o", "report.html"),
    "verify": ("verify", "input.json"),
    "tools-json": ("init", "input.json"),
}


def get_error_output(directory, reader, content):
    (directory / "including.yaml").write_text("include: input.yaml")
    for name in ("input.yaml", "input.json"):
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    result = run_with_limits("gatekeeper", *READERS[reader], directory=directory)
    assert result.returncode == 2
    return result.stdout + result.stderr


@pytest.mark.parametrize("name", CASES)
def test_call_over_limit_reports_limit(name, tmp_path):
    assert CASES[name][1] in run_with_limits("tests.input_bounds.calls", name, tmp_path, directory=tmp_path).stdout


def build_policy_text(source, rules=1, **sections):
    rule = {"tools": ["t"], "require": source}
    return json.dumps({"tools": {"t": {}}, "rules": {f"r{n}": rule for n in range(rules)}, **sections})


def build_doubling_definitions(times):
    return {"d0": "args.a", **{f"d{n + 1}": f"d{n} + d{n}" for n in range(times)}}


POLICIES = {
    "characters": (lambda: "#" * (8 * 2**20 + 1), "8,388,608"),
    "nesting": (lambda: "[" * 2**22, "limit of 64"),
    "expression-nesting": (lambda: build_policy_text("not " * 81 + "args.a"), "limit of 80"),
    "expression-brackets": (lambda: build_policy_text("[" * 100_000 + "]" * 100_000), "limit of 80"),
    "expression-chain": (lambda: build_policy_text("args.a" + " + 1" * 100_000), "limit of 80"),
    "expression-parts": (lambda: build_policy_text("d14 > 0", define=build_doubling_definitions(14)), "20,000"),
    "expression-text": (lambda: build_policy_text("args.a in [" + "1," * 3_000_000 + "]"), "1,000,000 characters"),
    "expression-quotes": (lambda: build_policy_text('"""\\' * 100_000), "unterminated"),
    "include-name": (lambda: f"include: {'a' * 300}", "name too long"),
    "policy-parts": (lambda: build_policy_text("d11 > 0", 200, define=build_doubling_definitions(11)), "500,000"),
}


@pytest.mark.parametrize("name", POLICIES)
def test_policy_over_limit_reports_limit(name, tmp_path):
    build_policy, expected_text = POLICIES[name]
    assert expected_text in get_error_output(tmp_path, "policy", build_policy())


def test_policy_with_too_many_includes_is_rejected(tmp_path):
    for number in range(101):
        (tmp_path / f"{number}.yaml").write_text(f"include: {number + 1}.yaml")
    assert "limit of 100 files" in get_error_output(tmp_path, "policy", "include: 0.yaml")


@pytest.mark.parametrize(
    ("reader", "expected_text"),
    [("scenario", "8,388,608"), ("tools", "64 MiB"), ("transcript", "134,217,728"), ("verify", "134,217,728")],
)
def test_file_larger_than_memory_is_rejected(reader, expected_text, tmp_path):
    with (tmp_path / next(word for word in READERS[reader] if "." in word)).open("wb") as file:
        file.truncate(2**32)
    result = run_with_limits("gatekeeper", *READERS[reader], directory=tmp_path)
    assert result.returncode == 2
    assert expected_text in result.stderr


@pytest.mark.parametrize("reader", ["scenario", "tools", "tools-json", "transcript"])
def test_deeply_nested_file_is_rejected(reader, tmp_path):
    assert "nested" in get_error_output(tmp_path, reader, "[" * 2**20 + "]" * 2**20)


@pytest.mark.parametrize("template", ['[{"role": @}]', '{"v": @, "event": @}'])
def test_deeply_nested_json_value_is_reported_with_line(template, tmp_path):
    assert "input.json:1" in get_error_output(tmp_path, "transcript", template.replace("@", "[" * 1000 + "]" * 1000))


def test_unmatched_results_are_read_within_cpu_limit(tmp_path):
    calls = [{"id": f"c{n}", "name": "t"} for n in range(30_000)]
    messages = [{"role": "assistant", "tool_calls": calls}, *[{"role": "tool", "tool_call_id": "x"}] * 30_000]
    assert "unknown role" in get_error_output(tmp_path, "transcript", json.dumps([*messages, {"role": "x"}]))


@pytest.mark.parametrize("bomb", ALIAS_BOMBS)
@pytest.mark.parametrize("reader", ["policy", "included", "scenario", "tools"])
def test_alias_bomb_is_rejected(reader, bomb, tmp_path):
    assert "limit of 200,000" in get_error_output(tmp_path, reader, ALIAS_BOMBS[bomb]())


def test_alias_bomb_in_traced_policy_is_rejected(tmp_path):
    policy = {"v": 1, "event": "policy", "policy": "p", "sources": {"p.yaml": ALIAS_BOMBS["lists"]()}}
    end = {"v": 1, "event": "end", "policy": "p", "time": 0, "session": "s"}
    assert "limit of 200,000" in get_error_output(tmp_path, "trace", f"{json.dumps(policy)}\n{json.dumps(end)}\n")


MESSAGE = b'{"role": "user", "content": "Hello"}\n'
EVENT = b'{"v":1,"event":"policy","policy":"p","sources":{}}\n'
GZIP_BOMBS = {
    "zeros": (b"\0",),
    "newlines": (b"\n",),
    "one-list": (b"{},", b"["),
    "bad-lines": (b"x\n", MESSAGE * 2),
    "messages": (MESSAGE,),
    "bad-events": (b"{}\n", EVENT),
}


@pytest.mark.parametrize("bomb", GZIP_BOMBS)
@pytest.mark.parametrize("reader", ["transcript", "report", "verify"])
def test_gzip_bomb_is_rejected(reader, bomb, tmp_path):
    assert "the limit of" in get_error_output(tmp_path, reader, build_gzip_bomb(*GZIP_BOMBS[bomb]))


@pytest.mark.parametrize(
    ("reader", "expected_text"),
    [("transcript", "no known format"), ("report", "no known format"), ("verify", "the limit of")],
)
def test_gzip_bomb_of_empty_objects_is_rejected(reader, expected_text, tmp_path):
    assert expected_text in get_error_output(tmp_path, reader, build_gzip_bomb(b"{}\n"))


@pytest.mark.parametrize("reader", ["policy", "scenario", "tools", "tools-json"])
def test_reader_without_gzip_support_does_not_decompress(reader, tmp_path):
    assert "not UTF-8 text" in get_error_output(tmp_path, reader, build_gzip_bomb(b" "))
