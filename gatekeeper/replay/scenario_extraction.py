"""Find a decision in a trace, and write a scenario that reproduces it."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from gatekeeper.errors import Diagnostic, InputError
from gatekeeper.policy import shipped
from gatekeeper.policy.loader import load_policy
from gatekeeper.replay.files import JsonDocument, read_parts
from gatekeeper.replay.output_files import check_not_input, open_atomic_writer
from gatekeeper.replay.scenarios.trace_conversion import convert_to_scenario
from gatekeeper.replay.scenarios.writing import rename_policy_files, serialize_scenario
from gatekeeper.replay.settings import create_function_stubs
from gatekeeper.replay.traces import is_event, reader
from gatekeeper.replay.work_items import YAML_SUFFIXES
from gatekeeper.tracing.rotation import find_parts

_MAX_LISTED_MATCHES = 8


@dataclass(slots=True)
class SessionHistory:
    """A session's events from its start up to one decision, which is the last."""

    file: str
    line: int
    events: list[reader.Event] = field(default_factory=list)
    policy_texts: dict[str, reader.PolicyText] = field(default_factory=dict)
    # Lines above the decision that could not be read, and may have been this session's.
    invalid_line_count: int = 0

    @property
    def decision(self) -> reader.Decision:
        """The selected decision, which is the last event."""
        last = self.events[-1]
        assert isinstance(last, reader.Decision)
        return last

    @property
    def has_masked_secrets(self) -> bool:
        """Whether any of the session's events or policies had secrets masked in the trace."""
        return any(event.masked for event in self.events) or any(text.masked for text in self._list_policy_texts())

    @property
    def functions(self) -> list[str]:
        """The sorted names of the application functions that the session's policies use."""
        return sorted({name for text in self._list_policy_texts() for name in text.functions})

    def _list_policy_texts(self) -> list[reader.PolicyText]:
        """Return the traced text of each policy that the session's events refer to."""
        return [
            self.policy_texts[digest] for digest in {event.policy for event in self.events} & self.policy_texts.keys()
        ]


@dataclass(frozen=True, slots=True)
class DecisionSelector:
    """Selects the decision that matches every field that is set; with `run`, `call` is an index in that run."""

    seq: int | None = None
    line: int | None = None
    session: str | None = None
    run: int | None = None
    call: str | None = None

    def matches_decision(self, document: JsonDocument, run: int, call_index: int) -> bool:
        """Return whether the decision in `document`, the call at `call_index` of `run`, matches every set field."""
        event = document.value
        names = (str(call_index),) if self.run is not None else (event.get("call"), event.get("call_id"))
        pairs = (self.seq, event.get("seq")), (self.line, document.line), (self.session, event["session"])
        return all(expected in (None, actual) for expected, actual in (*pairs, (self.run, run))) and (
            self.call is None or self.call in names
        )


def read_history(file: str, selector: DecisionSelector) -> SessionHistory:
    """Return the session's events in the trace `file`, up to the decision that `selector` matches.

    The trace is read twice, so that only one session is in memory. Raise InputError unless exactly one decision
    matches.
    """
    match = _find_unique_match(file, selector)
    history = SessionHistory(file, match.line)
    for document in read_parts(find_parts(file)):
        if isinstance(document, Diagnostic) or not is_event(document.value):
            history.invalid_line_count += 1
        elif document.value["event"] == "policy" or document.value.get("session") == match.value["session"]:
            _add_event(history, reader.read_event(file, document))
            if document.line == match.line:
                break
    return history


def _add_event(history: SessionHistory, event: reader.Event | reader.PolicyText | Diagnostic) -> None:
    """Update `history` with `event`; an end event discards the session's earlier events."""
    if isinstance(event, Diagnostic):
        history.invalid_line_count += 1
    elif isinstance(event, reader.PolicyText):
        history.policy_texts[event.policy] = event
    elif isinstance(event, reader.End):
        history.events.clear()
    elif not isinstance(event, reader.Ranking | reader.Completion):  # these change no later decision
        history.events.append(event)


def _find_unique_match(file: str, selector: DecisionSelector) -> JsonDocument:
    """Return the one decision in the trace `file` that `selector` matches.

    Raise InputError if there is not exactly one, or if it is damaged or records a gate failure.
    """
    matches: list[JsonDocument] = []
    for document, run, call_index in _iterate_decisions(file):
        if selector.matches_decision(document, run, call_index) and len(matches) <= _MAX_LISTED_MATCHES:
            matches.append(document)
    if not matches:
        hint = 'only an event with "event":"decision" can be cut'
        if selector.call and selector.call.isdecimal() and selector.run is None:
            hint = "--call is a position only together with --run"
        raise InputError.from_line(file, 0, "no decision in this trace matches", hint)
    if len(matches) > 1:
        lines = ", ".join(str(match.line) for match in matches[:_MAX_LISTED_MATCHES]) + ", ..." * (
            len(matches) > _MAX_LISTED_MATCHES
        )
        raise InputError.from_line(file, 0, f"several decisions match, on lines {lines}", "choose one with --line")
    if isinstance(diagnostic := reader.read_event(file, matches[0]), Diagnostic):
        raise InputError([diagnostic])
    if "revokes" in matches[0].value:
        raise InputError.from_line(
            file, matches[0].line, "the gate itself failed here, which no scenario can reproduce"
        )
    return matches[0]


def _iterate_decisions(file: str) -> Iterator[tuple[JsonDocument, int, int]]:
    """Yield each decision in the trace `file` with its run index and its call index in that run."""
    runs: dict[str, int] = {}
    call_counts, run_indexes = Counter[int](), count()
    first_error: Diagnostic | None = None
    is_trace = False
    for document in read_parts(find_parts(file)):
        if isinstance(document, Diagnostic) or not is_event(document.value):
            first_error = first_error or (document if isinstance(document, Diagnostic) else None)
            continue
        is_trace, session = True, document.value.get("session")
        if isinstance(session, str) and document.value["event"] != "policy":
            run = runs[session] = runs[session] if session in runs else next(run_indexes)
            if document.value["event"] == "decision":
                yield document, run, call_counts[run]
                call_counts[run] += 1
            elif document.value["event"] == "end":
                del runs[session]
    if not is_trace:
        raise InputError([first_error or Diagnostic(file, 0, 0, "this is not a trace, with one event a line")])


def write_scenario(history: SessionHistory, output: Path, policy: str | None, *, overwrite: bool) -> list[Path]:
    """Write `history` as the scenario `output` and return the paths written.

    The trace's policies are written next to it unless `policy` names a file. Raise InputError on failure.
    """
    if output.suffix.lower() not in YAML_SUFFIXES:
        raise InputError.from_line(str(output), 0, "a scenario's name ends in .yaml")
    sources = list(load_policy(policy, create_function_stubs(history.functions)).sources) if policy else []
    files = _render_files(history, output, _get_relative_policy_path(output, sources[0]) if sources else None)
    for file in files:
        check_not_input(file, [history.file, *sources])
        if file.exists() and not overwrite:
            raise InputError.from_line(str(file), 0, "the file exists", "replace it with --force")
    for file, text in files.items():
        with open_atomic_writer(file) as stream:
            stream.write(text)
    return list(files)


def _render_files(history: SessionHistory, output: Path, policy: str | None) -> dict[Path, str]:
    """Return the text of each file to write; the scenario is last, so it never exists without its policy."""
    files: dict[Path, str] = {}
    names: dict[str, str] = {}

    def add_policy_files(digest: str) -> str:
        """Add the traced files of the policy `digest` to the output once, and return its main file's name."""
        if digest not in names:
            text = history.policy_texts.get(digest)
            if not text or not text.sources:
                raise InputError.from_line(
                    history.file, history.line, "the trace does not hold this session's policy", "give --policy"
                )
            load_policy(next(iter(text.sources)), create_function_stubs(text.functions), text.sources)
            renamed_sources = rename_policy_files(
                text.sources, f"{output.stem}.policy{len(names) + 1 if names else ''}"
            )
            files.update({output.with_name(name): source for name, source in renamed_sources.items()})
            names[digest] = next(iter(renamed_sources))
        return names[digest]

    decision = history.decision
    header: dict[str, Any] = {
        "name": f"{decision.tool} gets {decision.verdict}",
        "about": f"Cut from line {history.line} of {Path(history.file).name}, session {decision.session}.",
        **({"functions": history.functions} if history.functions else {}),
    }
    try:
        scenario = convert_to_scenario(history.events, lambda digest: policy or add_policy_files(digest))
    except (ValueError, OverflowError) as error:
        raise InputError.from_line(
            history.file, history.line, f"this session's events cannot be converted to a scenario: {error}"
        ) from None
    return {**files, output: serialize_scenario(header | scenario)}


def _get_relative_policy_path(scenario: Path, policy: str) -> str:
    """Return the path of `policy` relative to the directory of `scenario`; a shipped name is unchanged."""
    if policy.startswith(shipped.PREFIX):
        return policy
    return Path(os.path.relpath(Path(policy).resolve(), scenario.parent.resolve())).as_posix()
