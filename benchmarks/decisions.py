"""Time gatekeeper beside other policy engines, interleaved, in CPU microseconds per call. Every verdict is checked.

pip install -r benchmarks/requirements.txt
python -m benchmarks.decisions [rules] [history] [guarded] [stateful] [secrets]
"""

import argparse
import gc
import json
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial, wraps
from itertools import count
from pathlib import Path
from typing import Any

from benchmarks import peer_engines
from benchmarks.measuring import format_figure, format_table
from benchmarks.rule_workloads import (
    Call,
    Decider,
    RulesByTool,
    create_tool,
    create_tool_caller,
    generate_calls,
    generate_history,
    generate_rules,
)
from gatekeeper import Blocked, Gate

ROUND_COUNT = 15
ROUND_SECONDS = 0.03
SESSION_CALL_COUNT = 100
# Long enough that the memory store writes the rows of nearly every call.
LONG_SESSION_CALL_COUNT = 1000
PARAMS = {"amount": "integer", "region": "string", "path": "string", "query": "string"}
CONDITIONS = {
    "amount": "args.amount > {}",
    "region": "args.region in {}",
    "path": "args.path.startswith({})",
    "query": "matches(args.query, {})",
}
HISTORY_POLICY = """
facts: {looked_up(id): , tainted: }
tools:
  search:
  get_order: {read_only: true, effects: [set: looked_up(args.id)]}
  read_web: {effects: [set: tainted()]}
  cancel_order:
  send_email:
rules:
  look-first: {tools: cancel_order, require: looked_up(args.id)}
  untainted: {tools: send_email, require: not tainted()}
"""
REFUND_POLICY = """
facts: {refunded(order_id): }
records: {"order[order_id]": }
tools:
  get_order: {read_only: true, effects: [learn: "order[args.order_id]"]}
  refund: {params: {order_id: string, amount: number}, effects: [set: refunded(args.order_id)]}
rules:
  delivered: {tools: refund, require: "order[args.order_id].status == 'delivered'"}
  amount: {tools: refund, require: "args.amount <= order[args.order_id].total"}
  once: {tools: refund, require: not refunded(args.order_id)}
limits:
  total: {tools: refund, sum: args.amount, max: 100000}
"""
REFUND_TOOLS: dict[str, Callable[..., Any]] = {
    "get_order": lambda order_id: {"status": "delivered", "total": 50},
    "refund": lambda order_id, amount: "done",
}

# By engine, a decider and its calls.
Column = dict[str, tuple[Decider, list[Call]]]


def build_policy(rules: RulesByTool, declaration: dict[str, Any]) -> str:
    entries = {
        f"{tool}-{rule.argument}": {"tools": [tool], "when": rule.format_condition(CONDITIONS)}
        for tool, tool_rules in rules.items()
        for rule in tool_rules
    }
    return json.dumps({"tools": dict.fromkeys(rules, declaration), "rules": entries})


def create_previewer(rules: RulesByTool, declaration: dict[str, Any]) -> Decider:
    preview = Gate.from_text(build_policy(rules, declaration)).session().preview
    return lambda tool, args: preview(tool, args).verdict != "allow"


def create_history_previewer(history: list[dict[str, str]]) -> Decider:
    session = Gate.from_text(HISTORY_POLICY).session()
    for call in history:
        session.record(session.check(call["tool"], {"id": call["id"]}), "ok")
    return lambda tool, args: session.preview(tool, args).verdict != "allow"


def gate_async_tool(gate: Gate, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Gate `function` as the async tool `name`, and return a function that runs it without an event loop's cost."""

    @wraps(function)
    async def call_async(*args: Any) -> Any:
        return function(*args)

    gated = gate.tool(call_async, name=name)

    def run_to_completion(**args: Any) -> Any:
        try:
            gated(**args).send(None)
        except StopIteration as finished:
            return finished.value
        raise SystemExit(f"{name} suspended, so it needs an event loop")

    return run_to_completion


def create_guarded_caller(
    policy: str,
    tools: dict[str, Callable[..., Any]],
    trace: Path | None = None,
    is_async: bool = False,
    session_call_count: int = SESSION_CALL_COUNT,
) -> Decider:
    """Call `tools` through `@gate.tool` under `policy`, ending the session every `session_call_count` calls."""
    gate = Gate.from_text(policy, trace=trace)
    gated_tools = {
        name: gate_async_tool(gate, name, function) if is_async else gate.tool(function, name=name)
        for name, function in tools.items()
    }
    call_tool = create_tool_caller(gated_tools, Blocked)
    session, call_counter = gate.session(), count()

    def call_in_session(tool: str, args: dict[str, Any]) -> bool:
        nonlocal session
        if next(call_counter) % session_call_count == 0:
            session.end()
            session = gate.session()
        with session:
            return call_tool(tool, args)

    return call_in_session


def build_rules_column(rule_count: int, directory: Path) -> Column:
    rules = generate_rules(rule_count)
    deciders = {
        "gatekeeper `preview`": create_previewer(rules, {}),
        "gatekeeper `preview`, with `params`": create_previewer(rules, {"params": PARAMS}),
        "cel-expr-python": peer_engines.create_cel_decider(rules),
        "Agent Governance Toolkit": peer_engines.create_toolkit_decider(rules),
    }
    return {name: (decider, generate_calls(rules)) for name, decider in deciders.items()}


def build_history_column(call_count: int, directory: Path) -> Column:
    history, calls = generate_history(call_count)
    return {
        "gatekeeper `preview`": (create_history_previewer(history), calls),
        "zen-engine": (peer_engines.create_zen_history_decider(history), calls),
        "cel-expr-python": (peer_engines.create_cel_history_decider(history), calls),
    }


def build_guarded_column(rule_count: int, directory: Path) -> Column:
    rules = generate_rules(rule_count, ("amount", "region"))
    create_caller = partial(create_guarded_caller, build_policy(rules, {}), {tool: create_tool(tool) for tool in rules})
    create_long_caller = partial(create_caller, session_call_count=LONG_SESSION_CALL_COUNT)
    deciders = {
        "`@gate.tool`, trace file": create_caller(directory / f"guarded-{rule_count}.jsonl"),
        "`@gate.tool`, trace file, long sessions": create_long_caller(directory / f"long-{rule_count}.jsonl"),
        "`govern()`": peer_engines.create_governed_caller(rules, audit=True),
        "`@gate.tool`, no trace": create_caller(),
        "`@gate.tool`, no trace, long sessions": create_long_caller(),
        "`@gate.tool`, no trace, async": create_caller(is_async=True),
        "`govern(audit=False)`": peer_engines.create_governed_caller(rules, audit=False),
    }
    return {name: (decider, generate_calls(rules)) for name, decider in deciders.items()}


def build_stateful_column(call_count: int, directory: Path) -> Column:
    """Look up and refund orders under REFUND_POLICY. `call_count` must be a multiple of SESSION_CALL_COUNT."""
    calls = []
    for index in range(call_count // 2):
        calls.append(Call("get_order", {"order_id": f"A{index}"}, False))
        calls.append(Call("refund", {"order_id": f"A{index}", "amount": 20}, False))
    create_caller = partial(create_guarded_caller, REFUND_POLICY, REFUND_TOOLS)
    return {
        "`@gate.tool`, trace file": (create_caller(directory / "stateful.jsonl"), calls),
        "`@gate.tool`, no trace": (create_caller(), calls),
        "`@gate.tool`, no trace, async": (create_caller(is_async=True), calls),
    }


def build_secrets_column(field_count: int, directory: Path) -> Column:
    """Trace a result with `field_count` fields named `token`, which are masked, or `label`, which are not."""

    def create_recorder(field: str) -> Decider:
        gate = Gate.from_text("tools: {search: {}}", trace=directory / f"{field}-{field_count}.jsonl")
        result = [{"id": index, field: f"{index * 7919:012x}"} for index in range(field_count)]

        def record_result(tool: str, args: dict[str, Any]) -> bool:
            session = gate.session()
            session.record(decision := session.check(tool, args), result)
            return not decision.allowed

        return record_result

    return {f"`{field}` fields": (create_recorder(field), [Call("search", {}, False)]) for field in ("token", "label")}


PARTS: dict[str, tuple[Callable[[int, Path], Column], Sequence[int]]] = {
    "rules": (build_rules_column, (10, 100, 1000)),
    "history": (build_history_column, (10, 100, 1000)),
    "guarded": (build_guarded_column, (10, 100)),
    "stateful": (build_stateful_column, (SESSION_CALL_COUNT,)),
    "secrets": (build_secrets_column, (50, 5000)),
}


def time_calls(decider: Decider, calls: list[Call]) -> float:
    """Return the CPU seconds that `decider` takes for all of `calls`."""
    start = time.process_time()
    for tool, args, _ in calls:
        decider(tool, args)
    return time.process_time() - start


def measure_column(column: Column) -> dict[str, float]:
    """Check each engine's verdicts, and return its microseconds per call in the fastest round."""
    batches = {}
    for name, (decider, calls) in column.items():
        for call in calls:
            if decider(call.tool, call.args) is not call.is_denied:
                raise SystemExit(f"{name} gave the wrong verdict on {call}")
        batches[name] = partial(time_calls, decider), calls * max(1, int(ROUND_SECONDS / time_calls(decider, calls)))
    gc.collect()
    gc.freeze()  # so that no engine pays for scanning another's objects
    rounds = [{name: run(calls) / len(calls) for name, (run, calls) in batches.items()} for _ in range(ROUND_COUNT)]
    return {name: min(seconds[name] for seconds in rounds) * 1e6 for name in column}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    with tempfile.TemporaryDirectory() as directory:
        for part in parser.parse_args().parts:
            build_column, sizes = PARTS[part]
            columns = [measure_column(build_column(size, Path(directory))) for size in sizes]
            rows = ([name, *(format_figure(column[name]) for column in columns)] for name in columns[0])
            print(format_table([part, *(f"{size:,}" for size in sizes)], rows), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
