"""Replay transcripts. Their calls did run, so each outcome is recorded whatever the verdict."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from gatekeeper.errors import Diagnostic
from gatekeeper.replay import transcripts
from gatekeeper.replay.executor import StepExecutor
from gatekeeper.replay.inspection import SessionInspector
from gatekeeper.replay.results import (
    EventEntry,
    Result,
    ResultEntry,
    RunId,
    RunStartEntry,
    add_dimensions,
    create_decision_entry,
)
from gatekeeper.replay.settings import Settings
from gatekeeper.replay.transcripts.host_tools import translate_call

_MAX_EXTERNAL_CACHE_SIZE = 4096
_SESSION_ID = "replay"


def replay_runs(file: str, runs: Iterable[transcripts.Run | Diagnostic], settings: Settings) -> Iterator[Result]:
    """Replay each of the transcript's `runs` from an empty state, with the policy in `settings`."""
    external_cache: dict[bytes, Any] = {}
    executor = None
    for recorded_run in runs:
        if isinstance(recorded_run, Diagnostic):
            yield recorded_run
        elif settings.policy is None:
            yield Diagnostic(file, 0, 0, "a transcript names no policy", "give one with --policy")
            return
        else:
            policy = settings.load_policy(settings.policy)
            clock = settings.create_clock(policy, next((step.time for step in recorded_run.steps if step.time), None))
            executor = executor or StepExecutor(
                policy, clock, coverage=settings.coverage, external_cache=external_cache
            )
            executor.clock.now = clock.now
            yield from _replay_run(file, recorded_run, executor, settings)
            if policy.has_shared_state:
                executor.gate.clear_state()
            else:  # the store still knows which tools have run, so their calls can use its call log
                executor.gate.store.drop(_SESSION_ID)
            if len(external_cache) > _MAX_EXTERNAL_CACHE_SIZE:
                external_cache.clear()


def _replay_run(
    file: str, recorded_run: transcripts.Run, executor: StepExecutor, settings: Settings
) -> Iterator[Result]:
    """Yield an entry for each user message and tool call of `recorded_run`."""
    gate, clock = executor.gate, executor.clock
    run, call_count = RunId("transcript", file, recorded_run.position), 0
    yield RunStartEntry(run, recorded_run.label)
    session, context = gate.session(_SESSION_ID, context=settings.context), None
    inspector = SessionInspector(executor) if settings.inspect else None
    for step in recorded_run.steps:
        if step.time:  # parallel calls may be written out of order, and a clock never goes back
            clock.now = max(clock.now, settings.create_clock(gate.policy, step.time).now)
        for text in step.assistant_texts if inspector or gate.policy.reads_assistant_messages else ():
            with suppress(ValueError):  # past the length limit, so it discloses nothing
                session.add_assistant_message(text)
                if settings.lists_messages:
                    yield EventEntry(run, "agent", text)
        if isinstance(step, transcripts.UserMessage):
            try:
                session.user_said(step.text)
            except ValueError as error:
                yield Diagnostic(file, recorded_run.line, 0, f"run {recorded_run.position}: {error}")
                return
            if settings.lists_messages:
                yield EventEntry(run, "user", step.text)
        else:
            step = translate_call(step, gate.policy)
            if step.context != context:
                context = step.context
                session = gate.session(session.id, context={**(context or {}), **settings.context})
            inspection = inspector.inspect_call(session, step.tool, step.args) if inspector else None
            decision, outcome = executor.run_transcript_call(session, step)
            result = create_decision_entry(run, call_count, decision, clock.now, inspection)
            result.call_id = step.call_id
            add_dimensions(result, session)
            if outcome:
                result.outcome, result.cause = outcome
            call_count += 1
            yield result
            if inspector and (output := step.error if step.result is None else step.result) is not None:
                yield ResultEntry(run, result.call, session.redact(step.tool, output))
        for text in step.closing_texts if inspector else ():
            yield EventEntry(run, "agent", text)
