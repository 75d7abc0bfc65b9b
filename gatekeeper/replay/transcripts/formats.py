"""The transcript formats. To add one, write a function from its JSON to a run and list it in FORMATS."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from gatekeeper.replay.transcripts import (
    chat,
    claude_sessions,
    codex_rollouts,
    cursor_sessions,
    gemini_sessions,
    genai_spans,
    langchain,
    openhands,
    otlp,
    parts,
    pydantic_ai,
    responses,
    trajectories,
)
from gatekeeper.replay.transcripts.conversation import Conversation, read_messages
from gatekeeper.replay.transcripts.runs import Step, TranscriptFormatError
from gatekeeper.replay.transcripts.unread_calls import reject_unread_calls

LabelledSteps = tuple[str, list[Step]]
Predicate = Callable[[Any], bool]

_MESSAGE_FIELDS = ("messages", "items", "contents", "automatic_function_calling_history")


@dataclass(frozen=True, slots=True)
class TranscriptFormat:
    """How to detect and read one transcript format."""

    name: str
    title: str
    is_run: Predicate
    # Returns a label, which may be empty, and the steps. Raises TranscriptFormatError.
    read_run: Callable[[Any], LabelledSteps]
    # A file that starts with such a line is one run, and `read_run` gets an iterator over all of its lines.
    is_event: Predicate = lambda value: False
    # For a coding agent's format, the `Call.host` of its calls.
    host: str | None = None
    # Returns the workspace of the session in a file, where the host records it beside that file.
    find_workspace: Callable[[str], str | None] = lambda file: None


def _create_event_format(
    name: str, title: str, is_event: Predicate, read_events: Callable[[Any], LabelledSteps], **settings: Any
) -> TranscriptFormat:
    """Return a format whose runs are files or lists of events, one of which satisfies `is_event`."""
    return TranscriptFormat(
        name,
        title,
        lambda value: isinstance(value, list) and any(map(is_event, value)),
        lambda events: read_events([events] if isinstance(events, dict) else _validate_message_list(events)),
        is_event,
        **settings,
    )


def _create_benchmark_format(
    name: str, title: str, keys: tuple[str, ...], format_label: Callable[[Any], str], add_message: Any
) -> TranscriptFormat:
    """Return a format whose runs are objects with all `keys`, the last of which holds the messages."""

    def read_run(run: Any) -> LabelledSteps:
        """Return the label of `run` and the steps in its messages."""
        steps = read_messages(_validate_message_list(run.get(keys[-1]) if isinstance(run, dict) else None), add_message)
        return format_label(run), steps

    return TranscriptFormat(
        name, title, lambda value: isinstance(value, dict) and all(key in value for key in keys), read_run
    )


def _format_tau_label(run: dict[str, Any]) -> str:
    """Return "task N trial M" for a tau-bench `run`, omitting the parts that it lacks."""
    parts = {"task": run.get("task_id"), "trial": run.get("trial")}
    return " ".join(f"{name} {value}" for name, value in parts.items() if value is not None)


def _format_agentdojo_label(run: dict[str, Any]) -> str:
    """Return the suite name and task ids of an AgentDojo `run`, separated by spaces."""
    return " ".join(str(run[key]) for key in ("suite_name", "user_task_id", "injection_task_id") if run.get(key))


def _create_message_format(
    name: str, title: str, is_message: Predicate, add_message: Callable[[Conversation, Any], None]
) -> TranscriptFormat:
    """Return a format whose runs are message lists with a message that satisfies `is_message`."""

    def is_run(value: Any) -> bool:
        """Return whether `value` holds a list with a message of this format."""
        return isinstance(messages := _extract_messages(value), list) and any(map(is_message, messages))

    def read_run(run: Any) -> LabelledSteps:
        """Return the id and the steps of `run`, rejecting calls outside its messages."""
        label = str(run.get("id") or "") if isinstance(run, dict) else ""
        steps = read_messages(_validate_message_list(_extract_messages(run)), add_message)
        if isinstance(run, dict):
            run = _merge_response(run)
            read_fields = [key for key in _MESSAGE_FIELDS if key in run][:1] or ["input", "output"]
            reject_unread_calls(run, read_fields, steps)
        return label, steps

    return TranscriptFormat(name, title, is_run, read_run, is_message)


def _merge_response(run: dict[str, Any]) -> dict[str, Any]:
    """Return `run` as one object if it pairs a request with its response, as the output of a Gemini batch job does."""
    match run:
        case {"request": {"contents": _} as request, "response": dict(response), **other_fields}:
            return {**other_fields, **request, **response}
    return run


def _extract_messages(run: Any) -> Any:
    """Return the messages of `run`, which is a list of them or an object that holds one."""
    if not isinstance(run, dict):
        return run
    run = _merge_response(run)
    key = next((key for key in _MESSAGE_FIELDS if key in run), None)
    match run, run.get(key) or []:
        case {"output": {"message": reply}} | {"candidates": [{"content": reply}, *_]}, list(history):
            return [*history, reply]
    if key:
        return run[key]
    inputs, output = run.get("input", []), run.get("output", [])  # a Responses request, its response, or both
    inputs = [{"role": "user", "content": inputs}] if isinstance(inputs, str) else inputs
    if "type" in run or not isinstance(inputs, list) or not isinstance(output, list):
        return None
    return inputs + output if isinstance(run.get("input"), list) or output else None


def _validate_message_list(messages: Any) -> Any:
    """Return `messages`, or raise TranscriptFormatError if it is not a list or an iterator."""
    if not isinstance(messages, list | Iterator):
        raise TranscriptFormatError("the messages are not a list")
    return messages


def _is_chat(value: Any) -> bool:
    """Return whether `value` is a run of role-based messages, or any object with `messages`."""
    return _CHAT_FORMAT.is_run(value) or (isinstance(value, dict) and "messages" in value)


_CHAT_FORMAT = _create_message_format("openai", "OpenAI chat", chat.is_message, chat.add_message)
OTLP_FORMAT = TranscriptFormat("otlp", "OTLP JSON", otlp.is_export, genai_spans.read_spans)

FORMATS = (  # the first match wins, so the specific come before the general
    TranscriptFormat("atif", "ATIF", trajectories.is_atif, trajectories.read_atif),
    TranscriptFormat("swe-agent", "SWE-agent", trajectories.is_swe_agent, trajectories.read_swe_agent, host=""),
    TranscriptFormat("inspect", "Inspect", trajectories.is_inspect_sample, trajectories.read_inspect_sample),
    replace(
        _create_event_format("gemini-cli", "Gemini CLI", gemini_sessions.is_header, gemini_sessions.read_session),
        is_run=lambda value: gemini_sessions.is_header(value) and "messages" in value,
        host="gemini",
        find_workspace=gemini_sessions.find_workspace,
    ),
    _create_benchmark_format("tau1", "tau-bench", ("traj",), _format_tau_label, chat.add_message),
    _create_benchmark_format("tau2", "tau2-bench", ("task_id", "messages"), _format_tau_label, chat.add_timed_message),
    _create_benchmark_format(
        "agentdojo", "AgentDojo", ("suite_name", "messages"), _format_agentdojo_label, chat.add_message
    ),
    OTLP_FORMAT,
    _create_event_format("codex", "Codex", codex_rollouts.is_event, codex_rollouts.read_session),
    _create_event_format("claude-code", "Claude Code", claude_sessions.is_event, claude_sessions.read_session),
    _create_event_format("cursor", "Cursor", cursor_sessions.is_event, cursor_sessions.read_session, host=""),
    TranscriptFormat(
        "openhands", "OpenHands", openhands.is_run, openhands.read_run, openhands.is_event, "", openhands.find_workspace
    ),
    _create_message_format("pydantic-ai", "Pydantic AI", pydantic_ai.is_message, pydantic_ai.add_message),
    _create_message_format("langchain", "LangChain", langchain.is_message, langchain.add_message),
    _create_message_format("responses", "OpenAI Responses", responses.is_item, chat.add_message),
    _create_message_format("bedrock", "Bedrock Converse", parts.is_bedrock_message, chat.add_message),
    _create_message_format("gemini", "Gemini API", parts.is_gemini_message, chat.add_message),
    _create_message_format("vercel", "Vercel AI SDK", parts.is_vercel_message, chat.add_message),
    _create_message_format("anthropic", "Anthropic messages", chat.has_tool_blocks, chat.add_message),
    TranscriptFormat(_CHAT_FORMAT.name, _CHAT_FORMAT.title, _is_chat, _CHAT_FORMAT.read_run, _CHAT_FORMAT.is_event),
)
FORMATS_BY_NAME = {format_.name: format_ for format_ in FORMATS}
