"""Read Codex rollouts: one event per line, with the model's traffic as Responses API items."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from typing import Any

import orjson

from gatekeeper.integrations.hooks.transcript import parse_codex_exit_status
from gatekeeper.replay.transcripts import responses
from gatekeeper.replay.transcripts.conversation import (
    Conversation,
    create_call,
    decode_object,
    extract_text,
    parse_recorded_time,
    read_messages,
    set_result,
    validate_object_list,
)
from gatekeeper.replay.transcripts.host_tools import CODEX_SHELL_TOOLS, format_command
from gatekeeper.replay.transcripts.runs import Call, Step, TranscriptFormatError
from gatekeeper.replay.transcripts.unread_calls import reject_unread_calls

# These repeat response items, or describe the session.
_HOST_EVENT_TYPES = ("event_msg", "compacted", "session_meta", "turn_context", "world_state")
_is_generated_text = re.compile(r"\s*(<[a-z]+([_ ][a-z]+)+[ >]|<skill>|</?image\b|# AGENTS\.md instructions)").match
_PATCH_ACTIONS = {"add": "Add File", "delete": "Delete File"}


def is_event(value: Any) -> bool:
    """Return whether `value` is one line of a Codex rollout."""
    match value:
        case {"type": "session_meta" | "response_item" | "turn_context" | "event_msg", "payload": _}:
            return True
        case {"id": _, "timestamp": _, "instructions": _}:  # the header of a rollout whose items have no envelope
            return True
    return False


def read_session(events: Iterable[Any]) -> tuple[str, list[Step]]:
    """Return the session id and the steps in `events`."""
    reader = _RolloutReader()
    steps = read_messages(events, reader.add_event)
    return reader.session_id, [step for step in steps if id(step) not in reader.omitted_calls]


class _RolloutReader:
    """Reads one rollout's events, tracking its id, working directory and exit codes."""

    def __init__(self) -> None:
        self.session_id = ""
        # By `id()`, the calls that no hook sees: polls for output, and scripts whose own calls are recorded.
        self.omitted_calls: set[int] = set()
        self._context: dict[str, str] = {}
        self._is_subagent = False
        self._calls: dict[str | None, Call] = {}
        self._exit_codes: dict[str | None, int] = {}
        self._script: Call | None = None

    def add_event(self, conversation: Conversation, event: Any) -> None:
        """Apply one rollout `event`: session metadata, a response item, a completed item or an exit code."""
        if not isinstance(event, dict):
            raise TranscriptFormatError("it is not an event of a rollout")
        time = parse_recorded_time(event.get("timestamp"))
        match event:
            case {"type": "session_meta" | "turn_context", "payload": dict(payload)}:
                self.session_id = self.session_id or str(payload.get("id") or "")
                self._is_subagent |= isinstance(source := payload.get("source"), dict) and "subagent" in source
                if isinstance(cwd := payload.get("cwd"), str) and cwd:
                    self._context = {"workspace": cwd, **self._context, "cwd": cwd}
            case {"type": "response_item"}:
                self._add_item(conversation, event.get("payload"), time)
                reject_unread_calls(event, ("payload",), conversation.steps)
            case {"type": "event_msg", "payload": {"type": "item_completed", "item": dict(item)}}:
                self._add_completed_item(conversation, item, time)
            case {"type": "event_msg", "payload": {"type": "exec_command_end", "exit_code": int(code)} as payload}:
                self._set_exit_code(str(payload.get("call_id")), code)
            case {"type": kind} if kind in _HOST_EVENT_TYPES:
                pass
            case {"role": _} | {"call_id": _}:
                self._add_item(conversation, event, time)
            case _:
                reject_unread_calls({"event": event}, (), conversation.steps)

    def _add_item(self, conversation: Conversation, item: Any, time: datetime | None) -> None:
        """Add the user message, assistant message, call or result in the Responses API `item` to `conversation`."""
        first_step = len(conversation.steps)
        match item:
            case {"role": "user"}:
                texts = (extract_text([block]) for block in validate_object_list(item.get("content"), "content"))
                typed_text = "\n".join(text for text in texts if text and not _is_generated_text(text))
                conversation.add_user_message("" if self._is_subagent else typed_text, time)
            case {"role": "assistant"}:
                conversation.add_assistant_message(item.get("content"))
                reject_unread_calls(item, (), conversation.steps)
            case {"type": str(kind)} if kind.endswith(("_call", "_output")):
                responses.add_item(conversation, item)
                if kind.endswith("_output") and (call := self._calls.get(str(item.get("call_id")))):
                    call.end_time = time
                    self._classify_result(call)
            case dict():
                reject_unread_calls({"payload": item}, (), conversation.steps)
            case _:
                raise TranscriptFormatError("a response_item has no payload")
        for step in conversation.steps[first_step:]:
            if isinstance(step, Call):
                self._register_call(step, time, item.get("namespace"))

    def _register_call(self, call: Call, time: datetime | None, namespace: Any = None) -> None:
        """Give `call` the name and arguments with which Codex reports it to a hook."""
        call.time, call.context, call.host = time, self._context, "codex"
        self._calls[call.call_id] = call
        args = decode_object(call.args)
        if isinstance(namespace, str) and namespace.startswith("mcp__"):
            call.tool = f"{namespace.removesuffix('__')}__{call.tool}"
        elif isinstance(namespace, str) and namespace != "functions":
            call.tool = namespace + call.tool
        elif call.tool in CODEX_SHELL_TOOLS and (command := args.get("cmd", args.get("command"))):
            call.tool, call.args = "Bash", {"command": format_command(command)}
            if isinstance(directory := args.get("workdir") or args.get("working_directory"), str):
                call.context = {**self._context, "cwd": os.path.join(self._context.get("cwd", ""), directory)}  # noqa: PTH118
            if isinstance(command, list) and command[0] == "apply_patch":
                call.tool, call.args = "apply_patch", {"command": command[-1]}
        elif call.tool == "apply_patch" and "input" in args:
            call.args = {"command": args["input"]}
        elif call.tool == "exec":
            self._script = call
        elif (call.tool == "write_stdin" and not args.get("chars")) or (call.tool == "wait" and "cell_id" in args):
            self.omitted_calls.add(id(call))

    def _add_completed_item(self, conversation: Conversation, item: dict[str, Any], time: datetime | None) -> None:
        """Apply the status of `item` to its call. A call that a script made has no other record, and is added."""
        call_id = str(item.get("id"))
        if call_id not in self._calls and item.get("source") != "user_shell" and (call := _convert_item(item)):
            set_result(call, item.get("aggregated_output", item.get("result")), item.get("status") == "failed")
            conversation.steps.append(call)
            self._register_call(call, time)
            self.omitted_calls.add(id(self._script))
        if isinstance(code := item.get("exit_code"), int):
            self._set_exit_code(call_id, code)
        elif item.get("status") == "failed":
            self._set_exit_code(call_id, 1)
        if item.get("status") == "declined" and call_id in self._calls:
            self._calls[call_id].unfinished = "not_run"

    def _set_exit_code(self, call_id: str, code: int) -> None:
        """Store the exit `code` of `call_id`, and update that call's outcome if it has been read."""
        self._exit_codes[call_id] = code
        if call_id in self._calls:
            self._classify_result(self._calls[call_id])

    def _classify_result(self, call: Call) -> None:
        """Mark `call` as failed, or a command as lost if its exit status is not recorded."""
        is_command = call.tool in ("Bash", "apply_patch")
        if call.unfinished == "not_run" or not (is_command or call.call_id in self._exit_codes):
            return
        code = self._exit_codes.get(call.call_id, parse_codex_exit_status(f"{call.result}\n"))
        with suppress(orjson.JSONDecodeError):
            match orjson.loads(call.result) if code is None else None:
                case {"output": output, "metadata": {"exit_code": int(code)}}:
                    call.result, self._exit_codes[call.call_id] = output, code
        is_applied = call.tool == "apply_patch" and "Success" in str(call.result)
        call.unfinished = "lost" if code is None and not is_applied else None
        if code:
            call.error = str(call.result or f"exit status {code}")


def _convert_item(item: dict[str, Any]) -> Call | None:
    """Return the call that the completed `item` describes, if any."""
    match item:
        case {"type": "CommandExecution"}:
            directory = str(item.get("cwd") or "").removeprefix("file://")
            return create_call("shell", {"command": item.get("command"), "workdir": directory}, item.get("id"))
        case {"type": "McpToolCall", "server": server, "tool": tool}:
            return create_call(f"mcp__{server}__{tool}", item.get("arguments"), item.get("id"))
        case {"type": "FileChange", "changes": dict(changes)}:
            lines = []
            for path, change in changes.items():
                details = decode_object(change)
                lines.append(f"*** {_PATCH_ACTIONS.get(str(details.get('type')), 'Update File')}: {path}")
                lines += [f"*** Move to: {details['move_path']}"] if details.get("move_path") else []
            return create_call("apply_patch", {"input": "\n".join(lines)}, item.get("id"))
    return None
