"""Format one entry's details for the page. Values become text here, since JavaScript would round large integers."""

from collections.abc import Iterator
from typing import Any

import orjson

from gatekeeper.regression.plans import Reference, Supply
from gatekeeper.replay.results import DecisionEntry, PlanEntry, RankingEntry, format_duration, format_outcome
from gatekeeper.state.payloads import Json

MAX_TEXT_LENGTH = 10_000
_MAX_INLINE_LENGTH = 100
_MAX_RESULT_LENGTH = 2000


def truncate_text(text: str, max_length: int = MAX_TEXT_LENGTH) -> str:
    """Return `text` cut to `max_length`, followed by the number of omitted characters if any."""
    return text if len(text) <= max_length else f"{text[:max_length]}… ({len(text) - max_length:,} more characters)"


def _to_json_text(value: Any, option: int = 0) -> str:
    return orjson.dumps(value, str, option).decode()


def _format_value(value: Any) -> str:
    """Format `value` as JSON, indented if it is longer than one line."""
    text = orjson.dumps(value, str).decode()
    if len(text) <= _MAX_INLINE_LENGTH:
        return text
    return truncate_text(f'"{value}"' if isinstance(value, str) else _to_json_text(value, orjson.OPT_INDENT_2))


def _format_named_values(values: Json) -> list[tuple[str, str]]:
    """Return a (name, formatted value) pair for each entry of `values`."""
    return [(truncate_text(name), _format_value(value)) for name, value in values.items()]


def format_result(result: Any) -> str:
    """Return the tool `result` as text or JSON, truncated for display."""
    return truncate_text(result if isinstance(result, str) else _to_json_text(result), _MAX_RESULT_LENGTH)


def format_arguments(args: Json) -> str:
    """Return `args` as comma-separated `name=JSON` pairs."""
    return ", ".join([f"{name}={orjson.dumps(value, str).decode()}" for name, value in args.items()])


def _format_call(call: Json) -> Json:
    """Return the tool name and the argument text of the serialized `call`, both truncated."""
    references = call.get("references", {}).items()
    parts = [
        format_arguments(call["args"]),
        *(f"{name}={Supply()}" for name in call.get("supply", ())),
        *(f"{name}={Reference(target['step'], tuple(target['path']))}" for name, target in references),
    ]
    return {"tool": truncate_text(call["tool"]), "args": truncate_text(", ".join(filter(None, parts)), 500)}


def _format_steps(steps: list[Json]) -> list[Json]:
    """Return the page's form of the plan `steps`: each call with its predecessors, literals and waits."""
    return [
        {
            **_format_call(step),
            "after": [predecessor for predecessor in step["after"] if predecessor in range(index)],
            "auto": step["auto"],
            **{name: truncate_text(", ".join(step[name]), 500) for name in ("serves", "awaits")},
        }
        for index, step in enumerate(steps)
    ]


def _generate_remedy_notes(remedy: Json) -> Iterator[str]:
    """Yield a sentence for each bound, delay and caveat in `remedy`."""
    for bound in remedy.get("bounds", ()):
        yield truncate_text(f"It needs {bound['argument']} {bound['relation']} {_to_json_text(bound['value'])}.", 500)
    if remedy.get("retry_after"):
        yield f"Try again in {format_duration(remedy['retry_after'])}."
    if remedy.get("waiting_on"):
        yield "Another call is still running."
    if remedy.get("uncertain"):
        yield "They help only if their results satisfy the rules."
    if remedy.get("exhausted"):
        yield "A limit is permanently exhausted."
    if remedy.get("out_of_budget"):
        yield "The search for steps reached its limit."
    if remedy.get("tried"):
        yield f"Already tried: {', '.join(remedy['tried'])}."


def _format_verdict(verdict_fields: Json) -> str:
    """Return the verdict in `verdict_fields`, followed by its rules in parentheses if any."""
    return str(verdict_fields["verdict"]) + (
        f" ({', '.join(verdict_fields['rules'])})" if verdict_fields["rules"] else ""
    )


def _generate_decision_notes(call: DecisionEntry, inspection: Json) -> Iterator[str]:
    """Yield sentences on the outcome of `call`, any differing verdicts, and its approval."""
    if call.outcome:
        label = "Outcome" if call.verdict == "allow" else "It ran all the same in the transcript. Outcome"
        yield truncate_text(f"{label}: {format_outcome(call.outcome, call.cause)}.")
    if call.recorded:
        yield f"The trace recorded {_format_verdict(call.recorded)}."
    if "replayed" in inspection:
        yield f"Shown as recorded. The replay behind the state below gives {_format_verdict(inspection['replayed'])}."
    if call.shadow and call.verdict != "allow":
        yield f"With nothing in shadow mode: {_format_verdict(call.shadow)}."
    if inspection.get("approved"):
        yield "A person had approved this call."


def get_displayed_verdict(call: DecisionEntry) -> Json:
    """Return the verdict fields of `call`, or its shadow verdict if only shadow mode allowed it."""
    return call.shadow if call.shadow and call.verdict == "allow" else vars(call)


def _format_reason(reason: Json) -> Json:
    """Return `reason` with its message truncated and its conditions as (text, values) pairs."""
    conditions = [
        (truncate_text(condition["text"]), _format_named_values(condition["values"]))
        for condition in reason["conditions"]
    ]
    return {**reason, "message": truncate_text(reason["message"]), "conditions": conditions}


def _format_rule_check(check: Json, approved: list[str]) -> Json:
    """Return the page's form of one rule's `check`: its result, condition and formatted operand values."""
    values = [(text, _format_value(value)) for text, named_value in check["values"] for value in named_value.values()]
    values += [(text, "unknown") for text in check["unknown"]]
    result = "holds" if check["holds"] else "approved" if check["rule"] in approved else "does not hold"
    return {"rule": check["rule"], "result": result, "text": check["text"], "values": values}


def _format_state_change(kind: str, name: str, named_value: Json) -> tuple[str, str, str]:
    """Return (kind, name, formatted value) for a fact or record that changed."""
    value = next(iter(named_value.values()), None)
    return kind, truncate_text(name), "in doubt" if kind == "fact" and value is None else _format_value(value)


def _format_origin(origin: Json, indexes_by_call_number: dict[int, int]) -> Json:
    """Return `origin` with the index in its session of each source's call, or None for a user message."""
    ((argument, value),) = origin["argument"].items()
    sources = [{**source, "index": indexes_by_call_number.get(source["call"])} for source in origin["sources"]]
    return {"argument": truncate_text(argument, 200), "value": truncate_text(str(value), 500), "sources": sources}


def build_decision_details(call: DecisionEntry, indexes_by_call_number: dict[int, int]) -> Json:
    """Return the details of `call`, without empty fields."""
    verdict_fields, inspection = get_displayed_verdict(call), call.inspection or {}
    fields: Json = {
        "args": _format_named_values(call.args),
        "notes": list(_generate_decision_notes(call, inspection)),
        "limits": inspection.get("limits"),
        "omitted": "omitted" in inspection,
        "message": call.message and truncate_text(call.message),
    }
    if reasons := verdict_fields.get("reasons"):
        fields["reasons"] = list(map(_format_reason, reasons))
    if remedy := verdict_fields.get("remedy"):
        steps, notes = _format_steps(remedy["steps"]), list(_generate_remedy_notes(remedy))
        fields["remedy"] = {"kind": remedy["kind"], "steps": steps, "notes": notes}
    if recorded_state := inspection.get("recorded_state"):
        fields["recorded_state"] = {name: _format_named_values(values) for name, values in recorded_state.items()}
    if "checks" in inspection:
        fields |= {
            "inspected": True,
            "checks": [_format_rule_check(check, inspection.get("approved", [])) for check in inspection["checks"]],
            "changes": [_format_state_change(*change) for change in inspection.get("changes", ())],
            "origins": [_format_origin(origin, indexes_by_call_number) for origin in inspection.get("origins", ())],
            **{name: inspection.get(name) for name in ("goal", "partial")},
        }
    fields = {name: value for name, value in fields.items() if value}
    if "context" in inspection:
        fields["context"] = _format_named_values(inspection["context"])
    return fields


def _format_scored_call(call: Json) -> Json:
    """Return the page's form of the ranked `call`: its text, F, G, H and R scores, and notes."""
    notes = [f"Penalised by {rule}." for rule in call["penalties"]] + ["It repeats an earlier call."] * call["repeat"]
    return {**_format_call(call), **{score: call[score] and float(call[score]) for score in "fghr"}, "notes": notes}


def build_ranking_details(ranking: RankingEntry) -> Json:
    """Return the page's details for `ranking`: its status, scored and blocked calls, goal and weights."""
    blocked = [{**_format_call(call), "rules": ", ".join(call["rules"])} for call in ranking.blocked]
    ranked = [_format_scored_call(call) for call in ranking.ranked]
    return {
        "status": ranking.status,
        "ranked": ranked,
        "best": ranking.best,
        "blocked": blocked,
        "goal": ranking.goal and truncate_text(ranking.goal),
        "weights": ranking.weights,
    }


def build_plan_details(entry: PlanEntry) -> Json:
    """Return the page's details for the plan in `entry`: its status, cost and obstacles, and its steps."""
    plan = entry.plan
    cost = "" if plan["cost"] is None else f", at a cost of {plan['cost']:g}"
    text = truncate_text("\n".join([plan["status"] + cost, *plan["obstacles"]]))
    return {"text": text, "steps": _format_steps(plan["steps"]) or None}
