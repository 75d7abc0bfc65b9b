"""What is done with each input. Any exception but the reader's own error is a finding.

Commands, URLs and queries are only ever judged: no tool stands behind these gates.
"""

import ast
import gzip
import io
import json
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from benchmarks.fuzz import seeds
from benchmarks.fuzz.watch import Watchdog
from gatekeeper import Gate, PolicyError, Session
from gatekeeper.cli.output.text_report import TextReport
from gatekeeper.decision.decision import Decision
from gatekeeper.errors import Diagnostic, InputError
from gatekeeper.replay.export.table import write_csv
from gatekeeper.replay.report.contents import ReportData
from gatekeeper.replay.results import DecisionEntry, DiagnosticEntry, get_entry_fields
from gatekeeper.replay.settings import Settings
from gatekeeper.replay.stream import replay
from gatekeeper.tracing.verification import verify_trace
from tests.expr import naive

NOW = 1_798_884_000.0
# It errs for every call, so nothing under it may ever be allowed.
ERRING_RULE = {"tools": ["*"], "require": "context.never_given.field == 1"}
SAMPLES = {"string": "A1", "number": 40.5, "integer": 2, "boolean": True, "array": ["A1", "b"], "object": {"id": 1}}


class Target(NamedTuple):
    run: Callable[[bytes, Path, Watchdog], None]
    seeds: Callable[[Path], list[str]]
    # The source files whose strings make its dictionary.
    sources: tuple[str, ...]
    # Whether its inputs are YAML or JSON.
    nested: bool

    @property
    def max_bytes(self) -> int:
        return 8192 if self.nested else 600


def check_decision(decision: Decision) -> Decision:
    """The gate turns its own failure into a denial, which would hide it."""
    if decision.error:
        raise decision.error
    assert decision.allowed != bool(decision.reasons), "a verdict that its reasons do not bear out"
    assert decision.allowed or decision.message.encode(), "a blocked call with no message"
    return decision


def fuzz_policy(data: bytes, directory: Path, watch: Watchdog) -> None:
    (directory / "policy.yaml").write_bytes(data)
    (directory / "erring.yaml").write_text(
        json.dumps({"include": ["policy.yaml"], "rules": {"errs-always": ERRING_RULE}})
    )
    (trace := directory / "trace.jsonl").unlink(missing_ok=True)
    with watch.guard_execution():
        try:
            gate = Gate(directory / "policy.yaml", store="memory://", trace=trace, clock=lambda: NOW)
        except PolicyError as error:
            assert error.faults and all(fault.message for fault in error.faults), "a refusal with no cause"
            return
        with gate:
            _call_each_tool(
                gate, gate.session(context={"role": "agent", "agent_id": "a1", "workspace": str(directory)})
            )
        for result in replay([trace], Settings()):
            assert not (isinstance(result, DiagnosticEntry) and result.finding), "a trace that does not reproduce"
        with suppress(PolicyError):
            erring = Gate(directory / "erring.yaml", store="memory://").session()
            for name in [*list(gate.policy.tools)[:6], "unlisted"]:
                assert not check_decision(erring.check(name, _build_arguments(gate, name))).allowed, (
                    "an allow from an error"
                )


def _build_arguments(gate: Gate, name: str) -> dict[str, Any]:
    declared = gate.policy.get_tool(name).parameters
    if declared is None:
        return {"order_id": "A1", "id": "A1", "amount": 40, "k": 1}
    return {key: SAMPLES.get(str(declared.get_type(key)), "A1") for key in declared.properties}


def _call_each_tool(gate: Gate, session: Session) -> None:
    session.user_said("Please refund A1.")
    for name in list(gate.policy.tools)[:6] * 2:
        check_decision(session.preview(name, _build_arguments(gate, name)))
        if (decision := check_decision(session.observe(name, _build_arguments(gate, name)))).call:
            session.record(decision, '{"id": "A1", "customer_id": "A1", "total": 90}')
    for decision in session.rank().blocked:
        check_decision(decision)
    session.tools()
    session.state.model_dump_json()


ORDERS = {"1": {"n": 2, "xs": [1, 3]}, "2": {"n": "a"}}
ARGUMENTS = [
    {"a": 1, "b": 2, "xs": [3, 1, 2], "flag": True, "s": "a b", "o": {"k": [1]}},
    {"a": 2**63, "b": "a", "xs": [["a", 1.5], ["b", None]], "s": "2027-01-02", "command": "cat a > b", "url": "a.test"},
    {},
]


def fuzz_expression(data: bytes, directory: Path, watch: Watchdog) -> None:
    source = data.decode(errors="replace")
    tools = {
        "holds": {},
        "fails": {},
        "errs": {},
        "get": {"read_only": True, "effects": [{"learn": "order[args.k]"}]},
        "do": {"suggest": True, "effects": [{"set": "done(args.k)"}]},
    }
    conditions = {"holds": source, "fails": f"not (\n{source}\n)", "errs": f"(\n{source}\n) and args.absent == 1"}
    rules = {name: {"tools": [name], "require": text} for name, text in conditions.items()}
    state = {"facts": {"done(k)": None}, "records": {"order[k]": None}}
    storing = {"t": {"effects": [{"learn": "order[3]", "value": source}]}}
    with watch.guard_execution():
        with suppress(PolicyError):
            session = _start_session({**state, "tools": storing}, directory)
            for args in ARGUMENTS:
                session.record(check_decision(session.check("t", args)), {"id": 1})
            session.state.model_dump_json()
        try:
            session = _start_session({**state, "tools": tools, "rules": rules}, directory)
        except PolicyError:
            return
        for args in ARGUMENTS:
            holds, fails, errs = (check_decision(session.preview(name, args)).allowed for name in conditions)
            assert not errs, "an allow from an error"
            assert not (holds and fails) or "tool" in source, "a condition and its negation both pass"
            if (holds or fails) and (expected := _evaluate_naively(source, args)) is not None:
                assert holds is expected, "an allow that the naive evaluator contradicts"


def _start_session(sections: dict[str, Any], directory: Path) -> Session:
    gate = Gate.from_text(json.dumps(sections, ensure_ascii=False), clock=lambda: NOW)
    session = gate.session(context={"workspace": str(directory), "home": str(directory)})
    session.given(["done(1)"], {f"order[{key}]": value for key, value in ORDERS.items()})
    return session


def _evaluate_naively(source: str, args: dict[str, Any]) -> bool | None:
    """None unless it is within the part of the language that the naive evaluator knows, and decided there."""
    try:
        tree = ast.parse(source, mode="eval").body
        if all(map(_is_naive, ast.walk(tree))):
            result = naive.evaluate_node(tree, {"args": args, "done": {"1"}, "order": ORDERS})
            return result if type(result) is bool else None
    except (AssertionError, SyntaxError, KeyError, ValueError, AttributeError):
        pass
    return None


def _is_naive(node: ast.AST) -> bool:
    """It takes every operator for `+` or `not`, and every subscript for one of `order`."""
    match node:
        case ast.BinOp(op=op) | ast.UnaryOp(op=op):
            return isinstance(op, ast.Add | ast.Not)
        case ast.Subscript(value=value):
            return isinstance(value, ast.Name) and value.id == "order"
    return True


def _replay_file(file: Path, settings: Settings) -> list[DecisionEntry]:
    """As `replay` does it, printing included."""
    decided, report = [], TextReport(io.StringIO())
    for result in replay([file], settings):
        if isinstance(result, Diagnostic):
            assert str(result) and result.message, "a refusal with no cause"
            continue
        report.write_entry(result)
        json.dumps(get_entry_fields(result), default=str)
        if isinstance(result, DecisionEntry):
            assert "gate.failure" not in result.rules or not result.message, result.message
            decided.append(result)
    return decided


def _report_file(file: Path, settings: Settings) -> None:
    """As `report` and `export --csv` do it."""
    contents, results = ReportData(settings), list(replay([file], settings))
    for result in results:
        contents.add_result(result)
    orjson.dumps(contents.build_index())
    write_csv((result for result in results if not isinstance(result, Diagnostic)), io.StringIO(), include_content=True)


@cache
def _get_settings(policy: str | None = None, *, as_recorded: bool = False) -> Settings:
    """Kept, so that each policy is loaded once."""
    return Settings(policy, as_recorded=as_recorded, inspect=as_recorded)


def fuzz_scenario(data: bytes, directory: Path, watch: Watchdog) -> None:
    (directory / "scenario.yaml").write_bytes(data)
    with watch.guard_execution():
        for result in _replay_file(directory / "scenario.yaml", _get_settings()):
            assert (result.verdict == "allow") != bool(result.rules), "a verdict that its rules do not bear out"
        if len(data) % 4 == 0:
            _report_file(directory / "scenario.yaml", _get_settings(as_recorded=True))


def fuzz_transcript(data: bytes, directory: Path, watch: Watchdog) -> None:
    file, erring = directory / "transcript.json", directory / "erring-shop.yaml"
    file.write_bytes(gzip.compress(data) if len(data) % 8 == 0 else data)
    erring.write_text(json.dumps({"include": ["shop"], "rules": {"errs-always": ERRING_RULE}}))
    with watch.guard_execution():
        for result in _replay_file(file, _get_settings(str(erring))):
            assert result.verdict != "allow" or result.shadow, "an allow from an error"
        if b'"event"' in data:
            _replay_file(file, _get_settings())
            _report_file(file, _get_settings(as_recorded=True))
            with suppress(InputError):
                verify_trace(str(file), None)


_TRACED = """
facts: {paid(id): {shared: true}}
records: {"order[id]": {shared: true, max_age: 1h}}
tools:
  get: {read_only: true, parse: json, effects: [{learn: "order[args.id]"}]}
  pay: {effects: [{set: paid(args.id)}]}
rules:
  known: {tools: [pay], require: "order[args.id].total > 0 and path(args.id).under('/shop')"}
  large: {tools: [pay], require: said(args.id), otherwise: ask}
  once: {tools: [pay], require: not paid(args.id)}
limits:
  tokens: {tools: [pay], meter: tokens, max: 100}
  hourly: {tools: [pay], max: 1, per: 1h, shared: true}
"""


def _generate_traces(directory: Path) -> list[str]:
    """A session with every kind of event, as it stands after each."""
    file = directory / "seed-trace.jsonl"
    with Gate.from_text(_TRACED, store="memory://", trace=str(file), clock=lambda: NOW) as gate:
        session = gate.session("s", context={"workspace": "/shop"}, goal="paid('A1')")
        session.given(["paid('A0')"], {"order['A0']": {"total": 1}})
        session.record(session.check("get", {"id": "A1"}), '{"total": 9}')
        gate.approve(session.check("pay", {"id": "A1"}).approval_id, by="owner")
        session.record(session.check("pay", {"id": "A1"}, call_id="c1"), error="declined")
        session.user_said("Pay A1")
        session.charge(tokens=5)
        session.rank([("pay", {"id": "A1"}), ("pay", {"id": "A2"})])
        session.end()
    lines = file.read_text().splitlines(keepends=True)
    file.unlink()
    return ["".join(lines[:count]) for count in range(2, len(lines) + 1)]


_MATCHED = {
    "shell": "all(len(c.flags + c.operands + c.earlier) >= 0 and c.program != 'rm' for c in shell(args.s).commands)",
    "path": "path(args.s).under('.') and path(args.s).parent.name != path(args.s).suffix",
    "glob": "path('a/b.txt').matches(args.s)",
    "url": "url(args.s).under('example.com') and not url(args.s).private",
    "domain": "url('https://a.example.com').under(args.s)",
    "sql": "sql(args.s).read_only and 'secrets' not in sql(args.s).tables",
    "sqlite": "all(s.read_only for s in sql(args.s, 'sqlite').statements)",
}


@cache
def _create_matcher_sessions(directory: Path) -> tuple[Session, Session]:
    (directory / "project/a").mkdir(parents=True, exist_ok=True)
    (directory / "project/a/.env").touch()
    for name, target in {"out": "..", "loop": "loop"}.items():
        (directory / "project" / name).symlink_to(target)
    rules = {name: {"tools": [name], "require": source} for name, source in _MATCHED.items()}
    gate = Gate.from_text(json.dumps({"tools": dict.fromkeys(rules), "rules": rules}))
    context = {"workspace": str(directory / "project"), "home": str(directory)}
    return gate.session(context=context), Gate("gatekeeper:coding").session(context=context)


def fuzz_matchers(data: bytes, directory: Path, watch: Watchdog) -> None:
    import ada_url

    text, (session, coding) = data.decode(errors="replace"), _create_matcher_sessions(directory)
    with watch.guard_execution():
        allowed = {name for name in _MATCHED if check_decision(session.preview(name, {"s": text})).allowed}
        if check_decision(coding.preview("Bash", {"command": text})).allowed:
            assert not check_decision(coding.preview("Bash", {"command": f"rm /outside\n{text}"})), (
                "a command that is hidden"
            )
        if "sql" in allowed:
            assert not check_decision(session.preview("sql", {"s": f"delete from t;\n{text}"})), (
                "a statement that is hidden"
            )
        if "path" in allowed and not text.startswith("~"):
            with suppress(RuntimeError):  # a loop of links, which leads nowhere
                assert (directory / "project" / text).resolve().is_relative_to(directory / "project"), (
                    "a path that leaves"
                )
        if "url" in allowed and ada_url.check_url(text) and (host := ada_url.URL(text).hostname):
            assert f".{ada_url.URL(f'http://{host}').hostname}".rstrip(".").endswith(".example.com"), "another host"


TARGETS = {
    "policy": Target(
        fuzz_policy, lambda _: seeds.collect_policies(), ("gatekeeper/policy/*.py", "gatekeeper/expr/*.py"), True
    ),
    "expressions": Target(fuzz_expression, lambda _: seeds.collect_expressions(), ("gatekeeper/expr/**/*.py",), False),
    "scenarios": Target(
        fuzz_scenario, lambda _: seeds.collect_scenarios(), ("gatekeeper/replay/scenarios/*.py",), True
    ),
    "transcripts": Target(
        fuzz_transcript,
        lambda directory: seeds.collect_transcripts() + _generate_traces(directory),
        ("gatekeeper/replay/tra*/*.py",),
        True,
    ),
    "matchers": Target(
        fuzz_matchers, lambda _: seeds.collect_matcher_inputs(), ("gatekeeper/matchers/**/*.py",), False
    ),
}
