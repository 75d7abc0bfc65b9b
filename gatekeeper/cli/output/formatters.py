"""Format the JSON of reasons, remedies, plans and rankings as lines of text."""

import json
from collections.abc import Iterator, Sequence
from functools import cache
from math import ceil

import orjson

from gatekeeper.decision.disclosure import format_call
from gatekeeper.expr.template import escape_unprintable, format_value
from gatekeeper.formatting import format_count
from gatekeeper.regression.plans import Reference, Supply
from gatekeeper.replay.coverage import Coverage, PolicyCoverage
from gatekeeper.replay.results import ReplaySummary, RunId, format_duration
from gatekeeper.state.payloads import Json

_AWAIT_LABELS = {"approval": "needs approval", "user": "ask the user first", "wait": "after a wait"}
_REMEDY_LABELS = {
    "none": "none; nothing will help",
    "arguments": "change the arguments",
    "wait": "wait",
    "steps": "first call",
    "user": "ask the user",
    "approval": "a person's approval",
}


def format_json(value: object, indent: int | None = None) -> str:
    """Serialize `value` with times formatted as in a trace.

    The output is ASCII, so that no character can control a terminal or act as a line break.
    """
    return _get_encoder(indent).encode(value)


@cache
def _get_encoder(indent: int | None) -> json.JSONEncoder:
    return json.JSONEncoder(
        indent=indent, check_circular=False, default=lambda other: orjson.loads(orjson.dumps(other, str))
    )


def format_run_title(run: RunId) -> str:
    """Return the file name of `run`, followed by its number unless it is a scenario."""
    return escape_unprintable(run.file if run.source == "scenario" else f"{run.file}, run {run.position}")


def format_totals(summary: ReplaySummary) -> str:
    """Return one line with the numbers of calls, runs and each verdict in `summary`."""
    verdicts = ", ".join(f"{summary.verdicts[verdict]:,} {verdict}" for verdict in ("allow", "ask", "deny"))
    return f"{format_count(summary.verdicts.total(), 'call')} in {format_count(summary.run_count, 'run')}: {verdicts}"


def format_coverage_summary(policy: PolicyCoverage) -> str:
    """Return a line that says how many rules and limits of `policy` have both passed and failed."""
    return f"{policy.covered_count:,} of {len(policy.guard_counts):,} rules and limits both passed and failed"


def format_coverage(coverage: Coverage) -> Iterator[str]:
    """Yield each policy's coverage summary, and a table of the guards that never passed or never failed."""
    for policy in coverage.policies.values():
        yield f"{escape_unprintable(policy.file)}: {format_coverage_summary(policy)}"
        if gaps := {escape_unprintable(name): counts for name, counts in policy.guard_counts.items() if counts.gap}:
            width = max(map(len, ["rule", *gaps]))
            yield f"  {'rule':{width}}  passed  failed"
            yield from (f"  {name:{width}}{t.passed:8,}{t.failed:8,}  {t.gap}" for name, t in gaps.items())


def format_json_call(call: Json) -> str:
    """Format the serialized `call` as `tool(arguments)`, with its references and values to supply."""
    references = {
        name: Reference(target["step"], tuple(target["path"])) for name, target in call.get("references", {}).items()
    }
    return format_call(call["tool"], {**call["args"], **references, **dict.fromkeys(call.get("supply", ()), Supply())})


def format_steps(steps: Sequence[Json]) -> Iterator[str]:
    """Yield a numbered line for each of `steps`, with what it waits for."""
    for number, step in enumerate(steps, 1):
        awaits = "".join(f" ({_AWAIT_LABELS.get(kind, kind)})" for kind in step["awaits"])
        yield f"{number:3}. {format_json_call(step)}{awaits}"


def format_plan(plan: Json) -> Iterator[str]:
    """Yield the steps of `plan` and its cost, or else why there is no plan."""
    yield from format_steps(plan["steps"])
    if plan["status"] == "solved":
        caveat = ", if the results and arguments satisfy the rules" * plan["uncertain"]
        yield f"{format_count(len(plan['steps']), 'step')}, cost {plan['cost']:g}{caveat}."
    elif plan["status"] == "unsolvable":
        yield "No plan: the goal is unsolvable."
        yield from (f"  {escape_unprintable(obstacle)}" for obstacle in plan["obstacles"])
    else:
        yield "No plan found: the search reached its limit. One may still exist."


def format_reasons(reasons: Sequence[Json], details: bool = True) -> Iterator[str]:
    """Yield the message and conditions of each of `reasons`. Without `details`, several conditions are omitted."""
    for reason in reasons:
        is_single = len(reason["conditions"]) == 1 and not reason["conditions"][0]["text"].startswith("one of:")
        conditions = reason["conditions"] if details or is_single else []
        repeats = reason["message"] == "; ".join(condition["text"] for condition in conditions)
        lines = [*([] if repeats else [reason["message"]]), *map(_format_condition, conditions)]
        yield escape_unprintable(f"{reason['rule']}: {lines[0] if lines else ''}")
        yield from (f"  {escape_unprintable(line)}" for line in lines[1:])


def _format_condition(condition: Json) -> str:
    """Return the text of the failed `condition`, followed by its operand values if any."""
    values = ", ".join(f"{name} = {format_value(value, 100)}" for name, value in condition["values"].items())
    return f"{condition['text']}  [{values}]" if values else str(condition["text"])


def format_remedy(remedy: Json) -> Iterator[str]:
    """Yield a line that describes `remedy`, followed by its steps."""
    text = _REMEDY_LABELS.get(remedy["kind"], "")
    if bounds := remedy.get("bounds"):
        text += ": " + ", ".join(f"{b['argument']} {b['relation']} {format_value(b['value'], 100)}" for b in bounds)
    if remedy["kind"] == "wait":
        delay = remedy.get("retry_after")
        text += " for the running calls" if delay is None else f" {format_duration(ceil(delay))}"
    if remedy["kind"] == "steps" and remedy.get("out_of_budget"):
        text = "unknown; the search for steps reached its limit"
    yield escape_unprintable(f"remedy: {text}")
    yield from format_steps(remedy["steps"])


def format_scores(ranked: Sequence[Json], best: int | None) -> Iterator[str]:
    """Yield a table of the F, G, H and R scores of `ranked`, marking the call at index `best`."""
    if ranked:
        yield "".join(f"{name:>7}" for name in "FGHR")
    for index, call in enumerate(ranked):
        scores = "".join(f"{'inf' if call[name] is None else format(round(call[name], 2), 'g'):>7}" for name in "fghr")
        notes = [*["best"] * (index == best), *["made before"] * call["repeat"], *call["penalties"]]
        yield f"{scores}  {format_json_call(call)}" + (f"  <- {escape_unprintable(', '.join(notes))}" if notes else "")
