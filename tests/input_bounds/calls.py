"""Calls that exceed each limit. `python -m tests.input_bounds.calls NAME DIRECTORY` prints the gate's message."""

import json
import sys
from functools import partial, reduce
from pathlib import Path

from gatekeeper import Gate
from tests.input_bounds.bombs import ALIAS_BOMBS

MIB = 2**20
_LIST = {"type": "array", "items": {"$ref": "#/properties/x"}}
LISTS = {"properties": {"x": {"anyOf": [_LIST, {**_LIST, "minItems": 1}]}}}


def build_nested_list(depth, *innermost):
    return reduce(lambda inner, _: [inner], range(depth), list(innermost))


def create_session(directory, require="true", **tool):
    rules = {"r": {"tools": ["t"], "require": require}}
    gate = Gate.from_text(json.dumps({"records": {"found": None}, "tools": {"t": tool}, "rules": rules}))
    return gate.session(context={"workspace": str(directory), "home": str(directory)})


def get_denial_message(decision):
    assert decision.verdict == "deny"
    assert decision.error is None
    return decision.message


def check_arguments(build_value, directory, **tool):
    return get_denial_message(create_session(directory, **tool).check("t", build_value()))


def check_rule(require, build_value, directory):
    return get_denial_message(create_session(directory, require).check("t", {"x": build_value()}))


def record_result(build_value, directory, parse="text", value="result"):
    session = create_session(directory, parse=parse, effects=[{"learn": "found", "value": value}])
    outcome = session.record(session.check("t"), build_value())
    assert outcome.status == "lost"
    return outcome.cause


def exceed_running_calls(directory):
    session = create_session(directory)
    assert all(session.check("t", {"n": n}) for n in range(256))
    return get_denial_message(session.check("t"))


def check_rule_with_files(count, require, text, directory):
    for number in range(count):
        (directory / f"{number}.txt").touch()
    return check_rule(require, lambda: text, directory)


def check_symlink_chain(directory):
    for number in range(41):
        (directory / str(number)).symlink_to(str(number + 1))
    return check_rule("path(args.x).under('.')", lambda: "0", directory)


build_shell_case = partial(partial, check_rule, "all(f.under('.') for f in shell(args.x).writes)")
build_sql_case = partial(partial, check_rule, "sql(args.x, 'postgres').read_only")
EXPANDED, BELOW = "all(f.under('.') for f in shell(args.x).reads)", "not shell(args.x).reads[0].below.matches('*.txt')"

# By name, how to get the answer and what it must say.
CASES = {
    "arguments-size": (partial(check_arguments, lambda: {"x": "a" * 4 * MIB}), "limit of 4 MiB"),
    "arguments-size-as-text": (partial(check_arguments, lambda: "[" * 100 * MIB), "limit of 4 MiB"),
    "arguments-nesting": (partial(check_arguments, lambda: {"x": build_nested_list(64)}), "limit of 64"),
    "arguments-nesting-as-text": (partial(check_arguments, lambda: "[" * MIB), "limit of 64"),
    "arguments-integer": (partial(check_arguments, lambda: {"x": 2**64}), "64-bit"),
    "arguments-digits": (partial(check_arguments, lambda: '{"x": 1' + "0" * MIB + "}"), "limit"),
    "result-size": (partial(record_result, lambda: "a" * (16 * MIB + 1)), "limit of 16 MiB"),
    "result-nesting": (partial(record_result, lambda: build_nested_list(100_000)), "limit of 64"),
    **{
        f"result-nesting-as-{parse}": (
            partial(record_result, lambda: "[" * 2**18 + "]" * 2**18, parse=parse),
            "limit of 64",
        )
        for parse in ("json", "yaml", "python")
    },
    "result-size-as-python": (
        partial(record_result, lambda: f"[{'0,' * 7 * MIB}]", parse="python"),
        "limit of 1,048,576",
    ),
    **{
        f"result-aliases-{name}": (partial(record_result, build_value, parse="yaml"), "limit of 200,000")
        for name, build_value in ALIAS_BOMBS.items()
    },
    "running-calls": (exceed_running_calls, "limit of 256"),
    "steps": (
        partial(check_rule, "all(a + b >= 0 for a in args.x for b in args.x)", lambda: [1] * 100_000),
        "1,000,000",
    ),
    "steps-in-an-effect": (
        partial(record_result, lambda: [1] * 100_000, value="[a for a in result for b in result]"),
        "1,000,000",
    ),
    "built-string": (partial(check_rule, "args.x.replace('a', args.x) != ''", lambda: "a" * MIB), "16,777,216"),
    "scanned-string": (
        partial(check_rule, "args.x.rfind(args.x[:99999] + 'b') < 0", lambda: "a" * MIB),
        "1,000,000,000",
    ),
    "schema-errors-wide": (partial(check_arguments, lambda: {"x": [1] * 500_000}, schema=LISTS), "too large or deep"),
    "schema-errors-deep": (
        partial(check_arguments, lambda: {"x": build_nested_list(60, 1)}, schema=LISTS),
        "too large or deep",
    ),
    "shell-length": (build_shell_case(lambda: "a" * 262_145), "262,144"),
    "shell-commands": (build_shell_case(lambda: "ls;" * 501), "limit of 500"),
    "shell-nesting": (build_shell_case(lambda: "echo $(" * 49 + "ls" + ")" * 49), "limit of 48"),
    "shell-steps": (build_shell_case(lambda: "echo" + " a" * 100_000), "30,000"),
    "shell-braces": (build_shell_case(lambda: "touch " + "{a,b}" * 9), "limit of 256"),
    "shell-range": (build_shell_case(lambda: "touch {1..999999999}"), "limit of 256"),
    "shell-loop": (build_shell_case(lambda: f"for f in {'a ' * 33}; do touch $f; done"), "limit of 32"),
    "shell-glob": (partial(check_rule_with_files, 1001, EXPANDED, "cat *.txt"), "1,000"),
    "shell-search": (partial(check_rule_with_files, 1002, BELOW, "grep -r a ."), "1,000"),
    "path-length": (partial(check_rule, "path(args.x).under('.')", lambda: "a/" * 2049), "4,096"),
    "path-links": (check_symlink_chain, "limit of 40"),
    "url-length": (
        partial(check_rule, "url(args.x).under('a.test')", lambda: "https://a.test/" + "a" * 65_536),
        "65,536",
    ),
    "sql-length": (build_sql_case(lambda: "select 1 --" + "a" * 262_144), "262,144"),
    "sql-code": (build_sql_case(lambda: "select 1" + ", 1" * 10_000), "16,384"),
    "sql-statements": (build_sql_case(lambda: "select 1;" * 257), "limit of 256"),
    "sql-nesting": (build_sql_case(lambda: "select " + "(" * 25 + "1" + ")" * 25), "nesting 24"),
    "sql-tables": (build_sql_case(lambda: "select 1 from t" + ", t" * 100), "100 tables"),
    "sql-writes": (
        build_sql_case(lambda: "with " + ", ".join(["d as (delete from t)"] * 17) + " select 1"),
        "16 writes",
    ),
    "sql-nodes": (build_sql_case(lambda: "select " + "1, " * 2000 + "array[" * 20 + "1" + "]" * 20), "6,000"),
}

if __name__ == "__main__":
    print(CASES[sys.argv[1]][0](Path(sys.argv[2])))
