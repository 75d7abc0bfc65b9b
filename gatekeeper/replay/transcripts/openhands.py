"""Read OpenHands events: actions and observations of version 0, and the typed events of its SDK."""

import re
from contextlib import suppress
from typing import Any

import orjson

from gatekeeper.replay.transcripts.chat import read_call
from gatekeeper.replay.transcripts.conversation import (
    Conversation,
    create_call,
    decode_object,
    extract_text,
    parse_recorded_time,
    read_messages,
    set_result,
    set_workspace,
    validate_object_list,
)
from gatekeeper.replay.transcripts.runs import Call, Step, TranscriptFormatError
from gatekeeper.replay.transcripts.unread_calls import reject_unread_calls
from gatekeeper.tracing.locations import convert_remote_errors, to_path

# These steer the agent's own loop, and are no tool calls.
_CONTROL_ACTIONS = (
    "system", "null", "recall", "change_agent_state", "condensation", "condensation_request", "summarize", "finish",
    "reject", "pause", "resume", "stop", "loop_recovery",
)  # fmt: skip
# A stored conversation has one file per event. The groups are its directory and the event's index.
match_event_file = re.compile(r"((?:.*[/\\])?)events[/\\](?:event-)?(\d{1,9})(?:-[\w-]+)?\.json", re.DOTALL).fullmatch
# The other JSON files in that directory hold settings, or copies of the events.
match_state_file = re.compile(
    r"((?:.*[/\\])?)(?:base_state|meta|metadata|init|event_cache[/\\][\d-]+)\.json", re.DOTALL
).fullmatch


def is_event(value: Any) -> bool:
    """Return whether `value` is an OpenHands action, observation or SDK event."""
    return (
        isinstance(value, dict)
        and value.get("source") in ("user", "agent", "environment")
        and "id" in value
        and ("action" in value or "observation" in value or str(value.get("kind")).endswith("Event"))
    )


def extract_events(run: Any) -> Any:
    """Return the events of `run`, which is a list of them or an object that holds one."""
    if isinstance(run, dict):
        run = next((run[key] for key in ("history", "events", "trajectory", "items") if key in run), None)
    # An older evaluation log pairs each action with its observation.
    is_paired = isinstance(run, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in run)
    return [event for pair in run for event in pair] if is_paired else run


def is_run(value: Any) -> bool:
    """Return whether `value` holds a list of OpenHands events."""
    return isinstance(events := extract_events(value), list) and any(map(is_event, events))


def read_run(run: Any) -> tuple[str, list[Step]]:
    """Return the instance id, if any, and the steps of `run`."""
    if (events := extract_events(run)) is None:
        raise TranscriptFormatError("it holds no events")
    directories: list[Any] = []

    def add_event(conversation: Conversation, event: Any) -> None:
        """Validate `event`, add it to `conversation`, and collect its working directory if it has one."""
        if not isinstance(event, dict) or event.keys().isdisjoint(("id", "source", "kind")):
            raise TranscriptFormatError("it is not an event")
        step_count = len(conversation.steps)
        _add_event(conversation, event)
        for step in conversation.steps[step_count:]:
            if directories and isinstance(step, Call):  # the shell keeps its directory between commands
                step.context = {"cwd": str(directories[-1])}
        details = decode_object(event.get("extras") or event.get("observation"))
        if directory := decode_object(details.get("metadata")).get("working_dir"):
            directories.append(directory)

    steps = read_messages(events, add_event)
    set_workspace(steps, directories[0] if directories else None)
    return str(run.get("instance_id") or "") if isinstance(run, dict) else "", steps


def _add_event(conversation: Conversation, event: dict[str, Any]) -> None:
    """Add the message, call or result in `event` to `conversation`, skipping control actions."""
    time = parse_recorded_time(event.get("timestamp"))
    match event:
        case {"action": "message", "args": dict(message)} | {"kind": "MessageEvent", "llm_message": dict(message)}:
            if event.get("source") == "user":
                conversation.add_user_message(extract_text(message.get("content")), time)
            else:
                conversation.add_assistant_message(message.get("content"))
        case {"kind": "ActionEvent"}:
            recorded_call = decode_object(event.get("tool_call"))
            arguments = read_call(recorded_call).args if recorded_call else event.get("action")
            if event.get("tool_name") != "finish":
                conversation.add_call(create_call(event.get("tool_name"), arguments, event.get("tool_call_id"), time))
        case {"kind": "ACPToolCallEvent"}:
            _update_acp_call(conversation, event)
        case {"kind": "HookExecutionEvent"}:  # it repeats the call that the hook saw
            pass
        case {"kind": "ObservationEvent" | "AgentErrorEvent" | "UserRejectObservation" as kind}:
            details = decode_object(event.get("observation"))
            content = details.get("content", details.get("output", event.get("error")))
            is_error = kind != "ObservationEvent" or details.get("is_error") or _has_failed_command(details)
            call = conversation.add_result(event.get("tool_call_id"), None, content, bool(is_error), time)
            if call and kind == "UserRejectObservation":
                call.unfinished = "not_run"
        case {"action": action} if action in _CONTROL_ACTIONS or event.get("source") == "user":
            pass
        case {"action": str()}:
            conversation.add_call(_read_action(event))
        case {"observation": str(kind)}:
            is_error = kind == "error" or _has_failed_command(decode_object(event.get("extras")))
            if event.get("cause") is not None:
                call = conversation.add_result(event["cause"], None, event.get("content"), is_error, time)
                if call and kind == "user_rejected":
                    call.unfinished = "not_run"
        case _ if "args" in event or "tool_name" in event:
            raise TranscriptFormatError("an event has arguments, but no action")
        case _:
            reject_unread_calls(event, ("tools", "value"), conversation.steps)


def _update_acp_call(conversation: Conversation, event: dict[str, Any]) -> None:
    """Add or update the call of another agent that `event` reports; each change of its status is an event."""
    call_id, time = str(event.get("tool_call_id")), parse_recorded_time(event.get("timestamp"))
    calls = (step for step in reversed(conversation.steps) if isinstance(step, Call))
    if not (call := next((call for call in calls if call.call_id == call_id), None)):
        conversation.add_call(call := create_call(event.get("tool_kind") or event.get("title"), {}, call_id, time))
    call.args = event.get("raw_input") or call.args
    if event.get("status") in ("completed", "failed"):
        set_result(call, event.get("raw_output"), event.get("is_error") or event["status"] == "failed")


def _read_action(event: dict[str, Any]) -> Call:
    """Return the call that the model made for the action `event`, or else the action itself."""
    metadata, time = decode_object(event.get("tool_call_metadata")), parse_recorded_time(event.get("timestamp"))
    call = create_call(metadata.get("function_name") or event["action"], event.get("args"), event.get("id"), time)
    match metadata.get("model_response"):
        case {"choices": [{"message": {"tool_calls": calls}}, *_]}:
            for recorded_call in validate_object_list(calls, "tool_calls"):
                if recorded_call.get("id") == metadata.get("tool_call_id"):
                    call.args = read_call(recorded_call).args
    return call


def find_workspace(events_directory: str) -> str | None:
    """Return the workspace that the SDK records beside `events_directory`, if there is one."""
    if (path := to_path(events_directory).absolute()).name == "events":
        with suppress(OSError), convert_remote_errors():
            return str(orjson.loads(path.with_name("base_state.json").read_bytes())["workspace"]["working_dir"])
    return None


def _has_failed_command(details: dict[str, Any]) -> bool:
    """Return whether the observation's `details` have a nonzero exit code."""
    return decode_object(details.get("metadata")).get("exit_code", details.get("exit_code")) not in (0, None)
