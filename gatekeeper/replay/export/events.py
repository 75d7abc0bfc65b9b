"""Convert a replayed decision to the event format of live decisions."""

from gatekeeper.replay.results import DecisionEntry
from gatekeeper.tracing.events import Event, create_event
from gatekeeper.tracing.tracer import strip_content


def to_trace_event(result: DecisionEntry, *, include_content: bool) -> Event:
    """Return `result` as a trace event, with arguments and messages only if `include_content`."""
    full_event = create_event("decision", result.session, result.time, tool=result.tool, call_id=result.call_id)
    full_event |= {"verdict": result.verdict, "rules": result.rules, "remedy": result.remedy, "shadow": result.shadow}
    event = strip_content(full_event) | {"position": result.call, "outcome": result.outcome}
    if result.dimensions:
        event["dimensions"] = result.dimensions
    if result.recorded:
        event |= {"recorded_verdict": result.recorded["verdict"], "recorded_rules": result.recorded["rules"]}
    if include_content:
        event |= {"args": result.args, "message": result.message or None, "reasons": result.reasons or None}
    return event
