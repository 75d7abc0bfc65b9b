"""Read the trajectories of evaluation harnesses: ATIF, SWE-agent and Inspect."""

import re
import shlex
from contextlib import suppress
from typing import Any

from gatekeeper.replay.transcripts import chat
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
from gatekeeper.replay.transcripts.runs import Call, Step, TranscriptFormatError, UserMessage
from gatekeeper.replay.transcripts.unread_calls import reject_unread_calls

_ATIF_HOSTS = {"codex": "codex", "gemini-cli": "gemini"}
_find_fenced_commands = re.compile(
    r"(?:```(?:bash|mswea_bash_command)[ \t]*\n|<mswea_bash_command>)(.*?)(?:\n```|</mswea_bash_command>|\Z)", re.DOTALL
).findall
_match_editor_command = re.compile(r"\s*(create|open|edit|insert)\s+(.+)", re.DOTALL).fullmatch
_match_failed_output = re.compile(r"<returncode>-?[1-9]").match
_ATTACHMENT_PREFIX = "attachment://"


def _require_objects(run: Any, field: str) -> list[dict[str, Any]]:
    """Return the list of objects `run[field]`, or raise TranscriptFormatError if it is missing or malformed."""
    if not isinstance(run, dict) or field not in run:
        raise TranscriptFormatError(f"it has no field {field!r}")
    return validate_object_list(run[field], field)


def is_atif(value: Any) -> bool:
    """Return whether `value` is a trajectory in the Agent Trajectory Interchange Format (ATIF)."""
    return isinstance(value, dict) and str(value.get("schema_version")).startswith("ATIF")


def read_atif(run: Any) -> tuple[str, list[Step]]:
    """Return the session id and the steps of the trajectory `run`, followed by the calls of its subagents."""
    steps = read_messages(_require_objects(run, "steps"), _add_atif_step)
    agent = decode_object(run.get("agent"))
    for step in steps:
        if isinstance(step, Call):
            step.host = _ATIF_HOSTS.get(str(agent.get("name")), "")
    extra = decode_object(agent.get("extra"))
    set_workspace(
        steps, directories[0] if type(directories := extra.get("cwds")) is list and directories else extra.get("cwd")
    )
    for subagent in validate_object_list(run.get("subagent_trajectories"), "subagent_trajectories"):
        steps += (step for step in read_atif(subagent)[1] if isinstance(step, Call))
    reject_unread_calls(run, ("steps", "agent", "extra", "subagent_trajectories"), steps)
    return str(run.get("session_id") or ""), steps


def _add_atif_step(conversation: Conversation, step: dict[str, Any]) -> None:
    """Add the message, calls and results of the ATIF `step` to `conversation`, unless it is copied context."""
    time = parse_recorded_time(step.get("timestamp"))
    if step.get("is_copied_context"):  # an earlier trajectory's step
        return
    if step.get("source") == "user" and not decode_object(step.get("extra")).get("is_sidechain"):
        conversation.add_user_message(extract_text(step.get("message")), time)
    elif step.get("source") == "agent":
        conversation.add_assistant_message(step.get("message"))
    records = validate_object_list(step.get("tool_calls"), "tool_calls")
    conversation.start_turn(
        [
            create_call(call.get("function_name"), call.get("arguments"), call.get("tool_call_id"), time)
            for call in records
        ]
    )
    for result in validate_object_list(decode_object(step.get("observation")).get("results"), "results"):
        if records or result.get("source_call_id"):
            conversation.add_result(result.get("source_call_id"), None, result.get("content"), time=time)
    reject_unread_calls(step, ("tool_calls", "observation", *(["extra"] if records else [])), conversation.steps)


def is_swe_agent(value: Any) -> bool:
    return isinstance(value, dict) and (
        str(value.get("trajectory_format")).startswith("mini-swe-agent")
        or ("trajectory" in value and not value.keys().isdisjoint(("history", "environment")))
        or ("history" in value and "environment" in value)
    )


def read_swe_agent(run: Any) -> tuple[str, list[Step]]:
    """Return the steps of a trajectory of SWE-agent or mini-SWE-agent, whose commands are calls of `bash`."""
    field = "messages" if isinstance(run, dict) and "trajectory_format" in run else "history"
    messages = [m for m in _require_objects(run, field) if not m.get("is_demo") and m.get("role") != "exit"]
    actions = validate_object_list(run.get("trajectory"), "trajectory")
    uses_tool_calls = any(message.get("tool_calls") or "role" not in message for message in messages)
    steps = read_messages(messages, _add_swe_message)
    # Only the task is the user's. The harness writes observations and errors in that role.
    task = next((step for step in steps if isinstance(step, UserMessage)), None)
    steps = [step for step in steps if step is task or isinstance(step, Call)]
    if not uses_tool_calls:
        steps += filter(None, map(_read_text_action, actions or _extract_text_actions(messages)))
    states = [decode_object(action.get("state")) for action in actions if action.get("action")]
    environment = decode_object(decode_object(decode_object(run.get("info")).get("config")).get("environment"))
    set_workspace(steps, states[0].get("working_dir") if states else environment.get("cwd"))
    # Versions that write a state as JSON text record it before the action, and later ones after it.
    is_recorded_before = bool(actions) and isinstance(actions[0].get("state"), str)
    calls = (step for step in steps if isinstance(step, Call))
    for call, state in zip(calls, states if is_recorded_before else states[:1] + states, strict=False):
        context = {
            "cwd": state.get("working_dir"),
            "open_file": call.tool in ("edit", "insert") and state.get("open_file"),
        }
        call.context = (call.context or {}) | {key: value for key, value in context.items() if isinstance(value, str)}
    # `submit` ends the agent's loop, and is no tool call.
    return str(run.get("instance_id") or ""), [s for s in steps if not (isinstance(s, Call) and s.tool == "submit")]


def _add_swe_message(conversation: Conversation, message: dict[str, Any]) -> None:
    """Add `message` to `conversation`. mini-SWE-agent keeps the exit status and raw responses under `extra`."""
    is_response = message.get("object") == "response"
    for item in _require_objects(message, "output") if is_response else [{**message, "extra": None}]:
        if _has_failed_command(message):
            item |= {"error": True, "status": "failed"}
        chat.add_message(conversation, item)


def _has_failed_command(message: dict[str, Any]) -> bool:
    """Return whether `message` reports a command with a non-zero exit status."""
    return_code = decode_object(message.get("extra")).get("returncode")
    return bool(return_code or _match_failed_output(str(message.get("content"))))


def _read_text_action(action: dict[str, Any]) -> Call | None:
    """Return the call for the command text in `action`, or None if it is empty."""
    if "action" not in action:
        raise TranscriptFormatError("a step of the trajectory has no action")
    if not (command := action["action"]):
        return None
    call = Call("submit" if str(command).strip() == "submit" else "bash", {"command": command})
    # Only SWE-agent has a state, and its own editor commands.
    if "state" in action and (match := _match_editor_command(str(command))):
        with suppress(ValueError, IndexError):
            has_path = match[1] in ("create", "open")
            call = Call(match[1], {"path": shlex.split(match[2])[0]} if has_path else {"text": match[2]})
    set_result(call, action.get("observation"), action.get("failed"))
    return call


def _extract_text_actions(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the command in each assistant message of `messages`, with the next message as its observation."""
    actions = []
    for message, reply in zip(messages, [*messages[1:], {}], strict=False):
        match message:
            case {"role": "assistant", "action": command}:
                commands = [command]
            case {"role": "assistant", "extra": {"actions": [{"command": command}]}}:
                commands = [command]
            case {"role": "assistant", "content": content}:
                commands = _find_fenced_commands(extract_text(content))
            case {"role": "assistant"}:
                raise TranscriptFormatError("an assistant message has no content")
            case _:
                continue
        if len(commands) == 1:  # the harness runs none of several
            actions.append(
                {"action": commands[0], "observation": reply.get("content"), "failed": _has_failed_command(reply)}
            )
    return actions


def is_inspect_sample(value: Any) -> bool:
    """Return whether `value` is a sample from an Inspect AI evaluation log."""
    return isinstance(value, dict) and value.keys() >= {"id", "epoch", "target"}


def read_inspect_sample(sample: Any) -> tuple[str, list[Step]]:
    """Return the steps in the messages of `sample`, followed by the calls that only its events record."""
    messages = _require_objects(sample, "messages")
    attachments = decode_object(sample.get("attachments"))
    steps = read_messages(_resolve_attachments(messages, attachments), _add_inspect_message)
    known_ids = {step.call_id for step in steps if isinstance(step, Call)}
    for event in validate_object_list(sample.get("events"), "events"):
        if event.get("event") == "tool" and str(event.get("id")) not in known_ids:
            record = _resolve_attachments(event, attachments)
            steps.append(call := chat.read_call(record))
            set_result(call, record.get("result"), decode_object(record.get("error")).get("message"))
    return f"sample {sample.get('id')} epoch {sample.get('epoch')}", steps


def _add_inspect_message(conversation: Conversation, message: dict[str, Any]) -> None:
    """Add the Inspect `message` to `conversation` as a chat message, mapping its error and function name."""
    error = decode_object(message.get("error")).get("message")
    chat.add_message(conversation, {**message, "error": error, "name": message.get("function")})


def _resolve_attachments(value: Any, attachments: dict[str, Any]) -> Any:
    """Return `value` with each reference to a long string replaced by that string."""
    if isinstance(value, dict):
        return {key: _resolve_attachments(item, attachments) for key, item in value.items()}
    if isinstance(value, list):
        return [_resolve_attachments(item, attachments) for item in value]
    is_reference = isinstance(value, str) and value.startswith(_ATTACHMENT_PREFIX)
    return attachments.get(value.removeprefix(_ATTACHMENT_PREFIX), value) if is_reference else value
