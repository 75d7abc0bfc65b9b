"""Compare a scenario step's `expect` with the actual result."""

from collections.abc import Iterator, Sequence
from typing import Any

from gatekeeper.decision.disclosure import format_call
from gatekeeper.expr.template import format_value
from gatekeeper.matchers import secrets
from gatekeeper.replay.results import DecisionEntry
from gatekeeper.replay.scenarios.schema import Expect, NamedCall
from gatekeeper.state.payloads import Json


def get_actual_values(call: DecisionEntry) -> Json:
    """Return the result of `call` under the keys of `expect`."""
    return {
        "verdict": call.verdict,
        "remedy": call.remedy and call.remedy["kind"],
        "rules": call.rules,
        "rule": call.rules,
        "steps": call.remedy["steps"] if call.remedy else [],
        "message": call.message,
        "shadow": call.shadow and call.shadow["verdict"],
        "outcome": call.outcome,
    }


def find_failed_expectations(expect: Expect, actual: Json) -> Iterator[tuple[str, str]]:
    """Yield the key and a message for each field of `expect` that `actual` does not satisfy."""
    for key in Expect.model_fields:
        if key in expect.model_fields_set and not _is_satisfied(key, expected := getattr(expect, key), actual[key]):
            label = {"message": "the message to hold", "rule": "the rules to hold"}.get(key, key)
            yield key, f"expected {label} {_format_value(expected)}, got {_format_value(actual[key])}"


def _is_satisfied(key: str, expected: Any, actual: Any) -> bool:
    """Return whether `actual` meets `expected` under the comparison for the `expect` field `key`."""
    if expected is None or actual is None:
        return expected is None and actual is None
    match key:
        case "rules":
            return set(expected) == set(actual)
        case "rule" | "message":
            return bool(expected in actual)
        case "best":
            return _matches_call(expected, actual)
        case "steps" | "order":
            return len(expected) == len(actual) and all(map(_matches_call, expected, actual))
        case "blocked":
            return _matches_in_any_order(expected, actual)
    return bool(expected == actual)


def _matches_call(expected: NamedCall, actual: Json) -> bool:
    """Return whether `actual` calls `expected.tool` with at least `expected.args`."""
    return bool(expected.tool == actual["tool"] and expected.args.items() <= actual["args"].items())


def _matches_in_any_order(expected: Sequence[NamedCall], actual: Sequence[Json]) -> bool:
    """Return whether the `expected` and `actual` calls can be paired one to one."""
    unmatched = list(actual)
    # Match the calls with most arguments first, so that a bare tool name does not consume their match.
    for call in sorted(expected, key=lambda call: -len(call.args)):
        match = next((candidate for candidate in unmatched if _matches_call(call, candidate)), None)
        if match is None:
            return False
        unmatched.remove(match)
    return not unmatched


def _format_value(value: Any) -> str:
    """Format an expected or actual `value` for a failure message, with secrets in calls masked."""
    match value:
        case NamedCall():
            return _format_value(value.model_dump())
        case {"tool": tool, "args": args}:
            return format_call(tool, secrets.mask_value(args, secrets.mask_with_stars)) if args else str(tool)
        case list():
            return f"[{', '.join(map(_format_value, value))}]"
        case str() if " " not in value and value:
            return value
    return "nothing" if value is None else format_value(value, 1000)
