"""Events as OpenTelemetry spans, whether live or exported later. Only called once there is a tracer."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import orjson

from gatekeeper.errors import ToolFailed
from gatekeeper.tracing import conventions as names
from gatekeeper.tracing.events import Event

_LIST_FIELDS = ("rules", "shadow_rules", "recorded_rules")


def build_attributes(event: Event, kind: str) -> dict[str, Any]:
    """Return the span attributes for `event`, with the OpenInference span `kind`."""
    span_attributes: dict[str, Any] = {names.SPAN_KIND: kind}
    if event.get("session"):
        span_attributes[names.CONVERSATION] = span_attributes[names.SESSION] = event["session"]
    span_attributes.update((f"gatekeeper.dimension.{name}", v) for name, v in event.get("dimensions", {}).items())
    for field, value in event.items():
        if value is not None and field not in ("v", "time", "dimensions"):
            # OTLP's integers have 64 bits, and one that does not fit would lose its whole batch.
            is_native = (
                isinstance(value, str | float) or field in _LIST_FIELDS or (isinstance(value, int) and value < 2**63)
            )
            span_attributes[names.ATTRIBUTES.get(field) or f"gatekeeper.{field}"] = (
                value if is_native else orjson.dumps(value, str).decode()
            )
    return span_attributes


def emit_event_span(tracer: Any, event: Event, start: int | None, end: int | None = None, parent: Any = None) -> None:
    """Emit a span for `event` from `start` to `end`, in nanoseconds. A denial has no error status."""
    name, span_attributes = f"gatekeeper.{event['event']}", build_attributes(event, names.GUARDRAIL)
    rules = event.get("rules", ())
    # Backends group by a span's name, so one that the model made up stays out of it.
    if event.get("tool") and "gate.unlisted-tool" not in rules:
        name += f" {event['tool']}"
    if "verdict" in event:
        span_attributes[names.OUTPUT] = f"{event['verdict']}: {', '.join(rules)}" if rules else event["verdict"]
    tracer.start_span(name, parent, attributes=span_attributes, start_time=start).end(end)


def start_tool_span(tracer: Any, call: Event, start: int | None = None, parent: Any = None) -> Any:
    """Start and return an `execute_tool` span with the attributes of `call`."""
    span_attributes = {**build_attributes(call, names.TOOL), names.OPERATION: names.EXECUTE_TOOL}
    return tracer.start_span(_get_tool_span_name(call), parent, attributes=span_attributes, start_time=start)


def _get_tool_span_name(call: Event) -> str:
    return f"{names.EXECUTE_TOOL} {call['tool']}"


def mark_failed(span: Any, error_type: str) -> None:
    """Mark `span` as failed with `error_type` alone, since an error's text may quote arguments."""
    from opentelemetry.trace import StatusCode

    span.set_attribute(names.ERROR_TYPE, error_type)
    span.set_status(StatusCode.ERROR)


@contextmanager
def open_tool_span(tracer: Any, call: Event, suspend_errors: tuple[type[BaseException], ...]) -> Iterator[None]:
    """Open the span in which a tool's own spans nest, unless the host has already opened the same one."""
    from opentelemetry import context, trace

    span, outer = None, context.get_current()
    with suppress(Exception):
        if getattr(trace.get_current_span(), "name", None) != _get_tool_span_name(call):
            span = start_tool_span(tracer, call)
            context.attach(trace.set_span_in_context(span))
    try:
        yield
    except Exception as error:
        if span is not None and not isinstance(error, suspend_errors):
            with suppress(Exception):
                mark_failed(span, names.TOOL_ERROR if isinstance(error, ToolFailed) else type(error).__name__)
        raise
    finally:
        if span is not None:
            context.attach(outer)  # a token for `detach` is bound to one context, and a host may resume in another
            with suppress(Exception):
                span.end()


@contextmanager
def attach_parent_span(traceparent: str) -> Iterator[None]:
    """Nest spans under another process's span, given as the W3C Trace Context header `traceparent`."""
    from opentelemetry import context
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    token = context.attach(TraceContextTextMapPropagator().extract({"traceparent": traceparent}))
    try:
        yield
    finally:
        context.detach(token)
