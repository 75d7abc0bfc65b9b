"""Parse OTLP, Tempo, Jaeger, Phoenix, Langfuse and Bedrock logs into spans grouped by conversation."""

import pickle
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import groupby
from typing import Any

from gatekeeper.errors import Diagnostic
from gatekeeper.replay.files import JsonDocument
from gatekeeper.replay.transcripts import span_conventions
from gatekeeper.replay.transcripts.conversation import (
    decode_json,
    parse_recorded_time,
    unquote_json,
    validate_object_list,
)
from gatekeeper.replay.transcripts.runs import TranscriptFormatError
from gatekeeper.replay.transcripts.span_conventions import CONVERSATION_ID, INPUT, OPERATION, OUTPUT, TOOL_NAME

Row = tuple[Any, ...]

_PARSE_ERRORS = (
    TranscriptFormatError,
    KeyError,
    TypeError,
    ValueError,
    AttributeError,
    ArithmeticError,
    RecursionError,
)
_SELECT_SPANS_BY_RUN = """
WITH traces AS (
    SELECT trace, coalesce(min(conversation), trace) AS run, min(start) AS began FROM spans GROUP BY trace
    HAVING max(is_genai)
), runs AS (SELECT run, min(began) AS began FROM traces GROUP BY run)
SELECT run, line, span FROM spans JOIN traces USING (trace) JOIN runs USING (run)
ORDER BY runs.began, run, start, finish, spans.rowid
"""


@dataclass(frozen=True, slots=True)
class Span:
    run: str
    id: tuple[str, str]
    parent: tuple[str, str]
    start: datetime | None
    # None unless it failed.
    error: str | None
    attributes: dict[str, Any]
    end: datetime | None


def is_export(value: Any) -> bool:
    """Return whether `value` holds spans, or is a Langfuse trace or observation."""
    match value:
        case {"resourceSpans": _} | {"batches": _} | {"traceID": _, "spans": _} | {"observations": list()}:
            return True
        case {"context": {"trace_id": _}} | {"context.trace_id": _} | {"schemaType": "ModelInvocationLog"}:
            return True
        case {"data": [inner, *_]} | {"result": dict(inner)} | {"trace": dict(inner)} if is_export(inner):
            return True
    return span_conventions.is_langfuse_observation(value)


def group_spans(file: str, documents: Iterable[JsonDocument | Diagnostic]) -> Iterator[JsonDocument | Diagnostic]:
    """Yield one document of spans per conversation, or per trace without a conversation id, in time order."""
    # With no name, SQLite spills to a private file that is already deleted, so memory stays flat.
    with closing(sqlite3.connect("")) as database:
        database.execute("CREATE TABLE spans (trace, conversation, start, finish, is_genai, line, span)")
        has_errors = False
        try:
            for document in documents:
                if isinstance(document, Diagnostic):
                    yield document
                    continue
                try:
                    database.executemany(
                        "INSERT INTO spans VALUES (?, ?, ?, ?, ?, ?, ?)",
                        list(_generate_span_rows(document.value, document.line)),
                    )
                except _PARSE_ERRORS as error:
                    has_errors = True
                    cause = f"a field {error} is missing" if isinstance(error, KeyError) else error
                    yield Diagnostic(file, document.line, 0, f"cannot be read as OTLP JSON or other spans: {cause}")
            run = None
            for run, group in groupby(database.execute(_SELECT_SPANS_BY_RUN), lambda row: row[0]):
                rows = list(group)
                yield JsonDocument(rows[0][1], [Span(run, *pickle.loads(row[2])) for row in rows])
            if run is None and not has_errors:
                yield Diagnostic(
                    file,
                    0,
                    0,
                    "no span has a gen_ai.operation.name or a gen_ai.tool.name, "
                    "or is a model or tool span of OpenInference, Langfuse or the Vercel AI SDK",
                )
        except sqlite3.Error as error:
            yield Diagnostic(file, 0, 0, f"its spans cannot be sorted in the temporary directory: {error}")


def _generate_span_rows(export: Any, line: int) -> Iterator[Row]:
    """Yield a database row for each span in `export`, which is OTLP, Tempo, Jaeger or Langfuse JSON."""
    match export:
        case list():
            for item in validate_object_list(export, "the value"):
                yield from _generate_span_rows(item, line)
        case {"resourceSpans": resources} | {"batches": resources}:
            for resource in validate_object_list(resources, "resourceSpans"):
                scopes = resource.get("scopeSpans", resource.get("instrumentationLibrarySpans"))
                for scope in validate_object_list(scopes, "scopeSpans"):
                    yield from (
                        _read_otlp_span(span, line) for span in validate_object_list(scope.get("spans"), "spans")
                    )
        case {"traceID": _, "spans": spans}:
            yield from (_read_jaeger_span(span, line) for span in validate_object_list(spans, "spans"))
        case {"context": {"trace_id": _}} | {"context.trace_id": _}:
            yield _read_phoenix_span(export, line)
        case {"schemaType": "ModelInvocationLog"}:
            yield _read_bedrock_invocation(export, line)
        case _ if isinstance(export, dict) and (
            "observations" in export or span_conventions.is_langfuse_observation(export)
        ):
            yield from _read_langfuse_export(export, line)
        case {"data": inner} | {"result": inner} | {"trace": inner}:
            yield from _generate_span_rows(inner, line)
        case _:
            raise KeyError("resourceSpans")


def _read_otlp_span(span: dict[str, Any], line: int) -> Row:
    """Return the database row for the OTLP `span`, which was read from `line`."""
    for field, value in () if "attributes" in span else span.items():
        match value:
            case [{"key": _}, *_]:
                raise TranscriptFormatError(f"a span has its attributes in the unknown field {field!r:.40}")
    attributes, status = _decode_attributes(span.get("attributes")), span.get("status") or {}
    failed = str(status.get("code")) in ("2", "STATUS_CODE_ERROR") or "error.type" in attributes
    return _build_row(
        (span["traceId"], span.get("spanId"), span.get("parentSpanId", "")),
        (int(span.get("startTimeUnixNano", 0)), int(span.get("endTimeUnixNano") or 0)),
        str(status.get("message") or attributes.get("error.type") or "") if failed else None,
        span_conventions.convert_attributes(span.get("name", ""), attributes),
        line,
    )


def _read_jaeger_span(span: dict[str, Any], line: int) -> Row:
    """Return the database row for the Jaeger `span`, which was read from `line`."""
    tags = {tag["key"]: tag.get("value") for tag in validate_object_list(span.get("tags"), "tags")}
    references = validate_object_list(span.get("references"), "references")
    references = [reference for reference in references if reference.get("refType") != "FOLLOWS_FROM"]
    failed = tags.get("error") in (True, "true") or tags.get("otel.status_code") == "ERROR" or "error.type" in tags
    start = int(span.get("startTime", 0)) * 1000
    return _build_row(
        (span["traceID"], span.get("spanID"), references[0].get("spanID") if references else ""),
        (start, start + int(span.get("duration", 0)) * 1000),
        str(tags.get("otel.status_description") or "") if failed else None,
        span_conventions.convert_attributes(span.get("operationName", ""), tags),
        line,
    )


def _read_phoenix_span(span: dict[str, Any], line: int) -> Row:
    """Return the row of `span`, as Phoenix's API or data frame or the OpenTelemetry SDK's `to_json` writes it."""
    fields = dict(_flatten_fields(span))
    attributes = {key.removeprefix("attributes."): value for key, value in fields.items() if key.startswith("attr")}
    attributes.setdefault("openinference.span.kind", fields.get("span_kind"))
    failed = fields.get("status_code", fields.get("status.status_code")) == "ERROR"
    return _build_row(
        (fields["context.trace_id"], fields["context.span_id"], fields.get("parent_id")),
        (_parse_span_time(span, "start"), _parse_span_time(span, "end")),
        str(fields.get("status_message") or fields.get("status.description") or "") if failed else None,
        span_conventions.convert_attributes(span.get("name", ""), attributes),
        line,
    )


def _flatten_fields(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted path and value of each field in `value` that is not null."""
    if isinstance(value, dict | list) and not path.endswith(
        (".messages", ".arguments", ".result", ".value", ".content")
    ):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flatten_fields(item, f"{path}.{key}" if path else str(key))
    elif value is not None:
        yield path, value


def _read_bedrock_invocation(record: dict[str, Any], line: int) -> Row:
    """Return the model span for `record`, one request in Bedrock's model invocation log."""
    reply = None if record.get("errorCode") else record["output"]["outputBodyJson"]
    attributes = span_conventions.convert_model_call(record["input"]["inputBodyJson"], reply)
    # The log names no conversation, but each of its requests repeats the id of the first tool call.
    parts = (part for message in (*attributes[INPUT], *attributes[OUTPUT]) for part in message["parts"])
    attributes[CONVERSATION_ID] = next((part["id"] for part in parts if part["type"] == "tool_call"), None)
    # Timestamps are whole seconds, so the length of the history orders the requests within one.
    start = _parse_span_time({"start_time": record["timestamp"]}, "start") + len(attributes[INPUT])
    return _build_row((record["requestId"], "request", ""), (start, 0), None, attributes, line)


def _read_langfuse_export(export: dict[str, Any], line: int) -> Iterator[Row]:
    """Yield a row for each observation in `export`, after one for the trace's text input if it has one."""
    trace = export.get("trace") or export
    conversation = {CONVERSATION_ID: trace.get("sessionId") or trace.get("session_id")}
    observations = span_conventions.list_langfuse_observations(export)
    prompt = decode_json(unquote_json(trace.get("input")))
    if "observations" in export and observations and isinstance(prompt, str):
        message = {"role": "user", "parts": [{"type": "text", "content": prompt}]}
        start = min(_parse_span_time(observation, "start") for observation in observations)
        yield _build_row((trace["id"], "", "none"), (start, 0), None, {**conversation, INPUT: [message]}, line)
    for observation in observations:
        yield _build_row(
            (
                observation.get("traceId") or observation.get("trace_id") or trace["id"],
                observation["id"],
                observation.get("parentObservationId") or observation.get("parent_observation_id"),
            ),
            (_parse_span_time(observation, "start"), _parse_span_time(observation, "end")),
            str(observation.get("statusMessage") or "") if observation.get("level") == "ERROR" else None,
            span_conventions.convert_langfuse_observation(observation) | conversation,
            line,
        )


def _parse_span_time(span: dict[str, Any], edge: str) -> int:
    """Return the nanoseconds of the `edge`, "start" or "end", of `span`, or 0."""
    recorded = span.get(f"{edge}Time") or span.get(f"{edge}_time")
    if type(recorded) is int:  # pandas writes milliseconds
        return recorded * 10**6
    time = parse_recorded_time(recorded)
    return int(time.replace(tzinfo=time.tzinfo or UTC).timestamp() * 1e9) if time else 0


def _build_row(
    ids: tuple[Any, Any, Any], nanoseconds: tuple[int, int], error: str | None, attributes: dict[str, Any], line: int
) -> Row:
    """Return the row of a span with the (trace, span, parent) `ids` and the (start, end) `nanoseconds`."""
    (trace, span_id, parent_id), (start, end) = map(str, ids), map(_to_datetime, nanoseconds)
    fields = (trace, span_id), (trace, parent_id), start, error, attributes, end
    conversation = str(attributes.get(CONVERSATION_ID) or "") or None
    is_genai = OPERATION in attributes or TOOL_NAME in attributes
    return trace, conversation, *nanoseconds, is_genai, line, pickle.dumps(fields)


def _to_datetime(nanoseconds: int) -> datetime | None:
    """Return the Unix time `nanoseconds` as a UTC datetime, or None for 0."""
    return datetime.fromtimestamp(nanoseconds / 1e9, UTC) if nanoseconds else None


def _decode_attributes(pairs: Any) -> dict[str, Any]:
    """Convert OTLP's list of key and value `pairs` to a dict of plain values."""
    return {pair["key"]: _decode_value(pair.get("value") or {}) for pair in validate_object_list(pairs, "attributes")}


def _decode_value(value: dict[str, Any]) -> Any:
    """Convert the OTLP `AnyValue` object `value` to a plain value."""
    if "kvlistValue" in value:
        return _decode_attributes(value["kvlistValue"].get("values"))
    if "arrayValue" in value:
        return [_decode_value(item) for item in validate_object_list(value["arrayValue"].get("values"), "values")]
    return int(value["intValue"]) if "intValue" in value else next(iter(value.values()), None)
