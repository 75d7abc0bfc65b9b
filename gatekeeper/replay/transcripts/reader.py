"""Convert JSON documents to runs: detect the format, flatten collections and number the runs."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from gatekeeper.errors import Diagnostic, GatekeeperError
from gatekeeper.replay.files import MAX_CONSECUTIVE_ERRORS, JsonDocument, limit_consecutive_errors, read_documents
from gatekeeper.replay.transcripts import otlp
from gatekeeper.replay.transcripts.conversation import set_workspace
from gatekeeper.replay.transcripts.formats import FORMATS, FORMATS_BY_NAME, OTLP_FORMAT, TranscriptFormat
from gatekeeper.replay.transcripts.runs import Call, Run, TranscriptFormatError

_MAX_LABEL_LENGTH = 60
_KNOWN_FORMATS = f"gatekeeper reads {', '.join(FORMATS_BY_NAME)}; name one with --from to see what does not fit"


def read_runs(path: str | os.PathLike[str], format_name: str | None = None) -> Iterator[Run | Diagnostic]:
    """Stream the runs in the transcript `path`, with a Diagnostic for each run that cannot be read."""
    return parse_runs(os.fspath(path), read_documents(path), format_name)


def parse_runs(
    file: str, documents: Iterable[JsonDocument | Diagnostic], format_name: str | None = None
) -> Iterator[Run | Diagnostic]:
    """Like `read_runs`, for `documents` already read from `file`. Always yields at least one item."""
    return limit_consecutive_errors(_generate_runs(file, documents, format_name))


def _generate_runs(
    file: str, documents: Iterable[JsonDocument | Diagnostic], format_name: str | None
) -> Iterator[Run | Diagnostic]:
    """Detect the format of `documents` unless `format_name` is given, and yield their runs and diagnostics."""
    if format_name and format_name not in FORMATS_BY_NAME:
        raise GatekeeperError(f"{format_name!r} is none of the formats: {', '.join(FORMATS_BY_NAME)}")
    remaining, run_index = iter(documents), 0
    for first in remaining:
        if isinstance(first, JsonDocument):
            break
        yield first
        run_index += 1
    else:
        if not run_index:
            yield Diagnostic(file, 0, 0, "the file is empty")
        return

    selected_format, items = FORMATS_BY_NAME.get(format_name or ""), chain([first], remaining)
    first_element = first.value[0] if isinstance(first.value, list) and first.value else first.value
    if (selected_format or _detect_run_format(first_element)) is OTLP_FORMAT:
        selected_format, runs = OTLP_FORMAT, otlp.group_spans(file, items)
    elif not _detect_run_format(first.value) and (
        event_format := next((f for f in FORMATS if f.is_event(first.value)), None)
    ):
        if event_format.name == "openai":  # Anthropic and Responses write a plain first message the same way
            event_format = replace(event_format, title="chat messages")
        yield from _parse_event_stream(file, selected_format or event_format, first, remaining)
        return
    else:
        runs = _flatten_collections(items)
    # Until one run is recognized, the whole file may be in an unknown format, which takes one message.
    unknown_runs: list[Diagnostic] | None = []
    for index, item in enumerate(runs, run_index):
        if isinstance(item, Diagnostic):
            yield item
            continue
        format_ = selected_format or _detect_line_format(item.value)
        run = _parse_run(file, index, item, format_)
        if unknown_runs is not None and format_ is None and isinstance(run, Diagnostic):
            unknown_runs.append(run)
            if len(unknown_runs) > MAX_CONSECUTIVE_ERRORS:
                break
            continue
        yield from unknown_runs or ()
        unknown_runs = None
        yield run
    if unknown_runs:
        message = f"the file is in no known format: {_describe_value(first.value)}"
        yield Diagnostic(file, first.line, 0, message, _KNOWN_FORMATS)


def _describe_value(value: Any) -> str:
    """Return the shape of `value`, the first JSON value of a file, for an error message."""
    match value:
        case {"eval": _, "status": _}:
            return "it is an Inspect log without samples"
        case dict() if value:
            return f"it begins with an object whose fields are {', '.join(f'{key!r:.30}' for key in list(value)[:8])}"
        case [dict() as element, *_] if element:
            return _describe_value(element).replace("an object whose", "a list of objects whose")
    return "it begins with no message, event or span"


def _parse_event_stream(
    file: str, format_: TranscriptFormat, first: JsonDocument, remaining: Iterable[JsonDocument | Diagnostic]
) -> Iterator[Run | Diagnostic]:
    """Parse `first` and the `remaining` documents as the events of a single run."""
    diagnostics, line = [], first.line

    def iterate_events() -> Iterator[Any]:
        """Yield each document's value, collecting diagnostics and tracking the current line."""
        nonlocal line
        for item in chain([first], remaining):
            if isinstance(item, Diagnostic):
                diagnostics.append(item)
            else:
                line = item.line
                yield item.value

    run = _parse_run(file, 0, JsonDocument(first.line, iterate_events()), format_)
    yield from diagnostics
    yield Diagnostic(file, line, 0, run.message) if isinstance(run, Diagnostic) else run


def _flatten_collections(documents: Iterable[JsonDocument | Diagnostic]) -> Iterator[JsonDocument | Diagnostic]:
    """Yield one document per run; the runs of a collection share its first line number."""
    for item in documents:
        match item:
            case JsonDocument(line, [_, *_] as runs) | JsonDocument(
                line, {"simulations": [_, *_] as runs} | {"samples": [_, *_] as runs} | {"attempts": [_, *_] as runs}
            ) if any(map(_detect_run_format, runs)):
                yield from (JsonDocument(line, run) for run in runs)
            case _:
                yield item


def _parse_run(file: str, run_index: int, document: JsonDocument, format_: TranscriptFormat | None) -> Run | Diagnostic:
    """Read `document` as a run in `format_`; return a diagnostic if that fails or `format_` is None."""
    if format_ is None:
        return Diagnostic(file, document.line, 0, f"run {run_index} is in no known format", _KNOWN_FORMATS)
    try:
        label, steps = format_.read_run(document.value)
    except (TranscriptFormatError, RecursionError) as error:
        cause = error if isinstance(error, TranscriptFormatError) else "it is nested too deeply"
        return Diagnostic(file, document.line, 0, f"run {run_index} cannot be read as {format_.title}: {cause}")
    set_workspace(steps, format_.find_workspace(file))
    for step in steps if format_.host is not None else ():
        if isinstance(step, Call):
            step.host = format_.host
    return Run(run_index, document.line, label[:_MAX_LABEL_LENGTH] or format_.title, tuple(steps))


def _detect_run_format(value: Any) -> TranscriptFormat | None:
    """Return the format in which `value` is a whole run, rather than one event of a run."""
    return next((format_ for format_ in FORMATS if format_.is_run(value)), None)


def _detect_line_format(value: Any) -> TranscriptFormat | None:
    """Like `_detect_run_format`, but exclude OTLP, which is read only from a file of its own."""
    return None if (format_ := _detect_run_format(value)) is OTLP_FORMAT else format_
