"""Route each trace event to its session, with the policy, time and external values recorded for it."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import count

from gatekeeper.errors import Diagnostic, InputError
from gatekeeper.policy.loader import load_policy
from gatekeeper.policy.model import Policy
from gatekeeper.replay.executor import StepExecutor
from gatekeeper.replay.files import JsonDocument, limit_consecutive_errors
from gatekeeper.replay.results import Result, RunId, RunStartEntry
from gatekeeper.replay.settings import ManualClock, Settings, create_function_stubs
from gatekeeper.replay.traces.reader import End, Event, PolicyText, read_event
from gatekeeper.replay.traces.session_replayer import SessionReplayer


def replay_trace(file: str, documents: Iterable[JsonDocument | Diagnostic], settings: Settings) -> Iterator[Result]:
    """Decide each call in the trace `documents` again. Raise InputError if its version or policy is unusable."""
    with closing(TraceReplayer(file, settings)) as replayer:
        yield from limit_consecutive_errors(
            result for document in documents for result in replayer.replay_document(document)
        )


class TraceReplayer:
    """Replays the interleaved sessions of one trace on a shared gate."""

    def __init__(self, file: str, settings: Settings) -> None:
        self._policy_texts: dict[str, PolicyText] = {}
        # A line that cannot be read may have been any session's.
        self._has_invalid_lines = False
        self._file, self._settings = file, settings
        self._policies: dict[str, Policy] = {}
        self._session_replayers: dict[str, SessionReplayer] = {}
        self._run_indexes = count()
        self._executor: StepExecutor | None = None

    def replay_document(self, document: JsonDocument | Diagnostic) -> Iterator[Result]:
        """Parse `document` as a trace event, replay it and return its results."""
        if isinstance(document, Diagnostic):
            return self.replay_parsed(document, 0)
        return self.replay_parsed(read_event(self._file, document), document.line)

    def replay_parsed(
        self, event: Event | PolicyText | Diagnostic, line: int, inspect: bool = True
    ) -> Iterator[Result]:
        """Replay `event`, which `read_event` returned for `line`. A false `inspect` overrides the settings."""
        if isinstance(event, Diagnostic):
            self._has_invalid_lines = True
            yield event
        elif isinstance(event, PolicyText):
            self._policy_texts[event.policy] = event
        else:
            yield from self._replay_event(event, line, inspect and self._settings.inspect)

    def _replay_event(self, event: Event, line: int, inspect: bool) -> Iterator[Result]:
        """Set the policy, time and external values of `event`, and yield its session replayer's results."""
        policy = self.resolve_policy(event.policy, line)
        executor = self._executor = self._executor or StepExecutor(
            policy, ManualClock(0), coverage=self._settings.coverage
        )
        executor.gate.set_policy(policy)
        executor.set_external_values(event.outside)
        executor.clock.now = event.time
        session_replayer = self._session_replayers.get(event.session)
        if session_replayer is None:
            run = RunId("trace", self._file, next(self._run_indexes))
            session_replayer = self._session_replayers[event.session] = SessionReplayer(
                run, executor, self._settings.context
            )
            yield RunStartEntry(run, f"session {event.session}")
        text = self._policy_texts.get(event.policy)
        if self._has_invalid_lines:
            yield from session_replayer.warn_divergence(line, "the trace is damaged above this line")
        if text and text.masked and not self._settings.policy:
            yield from session_replayer.warn_divergence(
                line, "the trace holds its policy with secrets masked (give it with --policy)"
            )
        yield from session_replayer.replay_event(event, line, inspect)
        if isinstance(event, End):
            del self._session_replayers[event.session]

    def resolve_policy(self, digest: str, line: int) -> Policy:
        """Return `settings.policy` if it is set, or else the traced policy with `digest`.

        Raise InputError if neither is available.
        """
        if self._settings.policy:
            functions = sorted({name for text in self._policy_texts.values() for name in text.functions})
            return self._settings.load_policy(self._settings.policy, functions)
        if digest not in self._policies:
            text = self._policy_texts.get(digest)
            if not text or not text.sources:
                message = "the trace does not hold the text of this event's policy"
                raise InputError([Diagnostic(self._file, line, 0, message, "give one with --policy")])
            self._policies[digest] = load_policy(
                next(iter(text.sources)), create_function_stubs(text.functions), text.sources
            )
        return self._policies[digest]

    def close(self) -> None:
        if self._executor:
            self._executor.close()
