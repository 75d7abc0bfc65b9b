"""Reads outcomes that no hook event reports from the host's transcript: declined prompts and Codex failures."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple

import orjson

from gatekeeper.state.outcomes import UnfinishedStatus

# Only the end is read, so that a long session costs no more than a short one.
_TAIL_BYTES = 2 * 1024 * 1024
_CODEX_HEADER_START = r"(?:(?:Chunk ID|Wall time): .*\n)*"
_CODEX_OUTPUT_HEADER = re.compile(_CODEX_HEADER_START + r"(?:Exit code:|Process exited with code) (-?\d{1,10})\n")
_CODEX_RUNNING = re.compile(_CODEX_HEADER_START + "Process running")
_find_script_end = re.compile("Script (completed|failed|terminated)").search
_TIMESTAMP_RESOLUTION_SECONDS = 0.001
# Raised by a truncated line, or by an entry of another shape.
_MALFORMED_ENTRY_ERRORS = (ValueError, LookupError, TypeError, AttributeError)


def get_agent_transcript(main_transcript: str, agent_id: str) -> Path:
    """Return the transcript path of the subagent `agent_id`, or `main_transcript` if the id is empty."""
    main = Path(main_transcript)
    return main.parent / main.stem / "subagents" / f"agent-{agent_id}.jsonl" if agent_id else main


def find_claude_outcome(transcript: Path, call_id: str, start_time: float) -> UnfinishedStatus | None:
    """Return the outcome of `call_id` in a Claude Code `transcript`, or None if it has no result yet.

    The outcome is "not_run" if the call provably never started, and otherwise "lost".
    """
    for entry in _read_entries(transcript, call_id, start_time):
        with suppress(*_MALFORMED_ENTRY_ERRORS):
            (block,) = entry["message"]["content"]
            if block["type"] == "tool_result" and block["tool_use_id"] == call_id:
                return "not_run" if block.get("is_error") and _was_stopped_before_run(entry) else "lost"
    return None


class CodexOutcome(NamedTuple):
    """The outcome of a call as a Codex transcript shows it."""

    status: Literal["succeeded", "failed", "lost", "not_run"]
    text: str = ""


def parse_codex_exit_status(output: str) -> int | None:
    """Return the exit status in the header of a Codex command's `output`, or None."""
    header = _CODEX_OUTPUT_HEADER.match(output)
    return int(header[1]) if header else None


def find_codex_outcome(transcript: Path, call_id: str, since: float) -> CodexOutcome | None:
    """Return the outcome of `call_id` in a Codex `transcript`, or None if it has not ended.

    The first entry after `since` is used, because a later call may reuse the id.
    """
    for entry in reversed(list(_read_entries(transcript, call_id, since))):
        with suppress(*_MALFORMED_ENTRY_ERRORS):
            payload = entry["payload"]
            is_item = payload["type"] == "item_completed" and payload["item"]["id"] == call_id
            if is_item and (outcome := _parse_codex_item(payload["item"])):
                return outcome
            is_output = payload["type"] in ("function_call_output", "custom_tool_call_output")
            if is_output and payload["call_id"] == call_id and not _CODEX_RUNNING.match(text := str(payload["output"])):
                if (status := parse_codex_exit_status(text)) is not None:
                    return CodexOutcome("failed" if status else "succeeded", text.partition("\nOutput:\n")[2])
                return CodexOutcome("not_run" if text.startswith("apply_patch verification failed") else "lost")
    return None


def _parse_codex_item(item: dict[str, Any]) -> CodexOutcome | None:
    """Return the outcome in the completed `item`, or None if a hook event reports it in full."""
    if item["type"] == "CommandExecution" and type(status := item.get("exit_code")) is int:
        # A negative status means that Codex killed the command.
        text = item.get("aggregated_output") or ""
        return CodexOutcome("lost" if status < 0 else "failed" if status else "succeeded", text)
    if item["type"] == "McpToolCall" and item["status"] == "failed" and item.get("result"):
        return CodexOutcome("failed", "\n".join(block.get("text", "") for block in item["result"]["content"]))
    if item["type"] == "FileChange" and item["status"] == "completed":
        return CodexOutcome("succeeded", item.get("stdout") or "")
    if item.get("status", "completed") == "completed":
        return None
    return CodexOutcome("not_run" if item["status"] == "declined" else "lost")


def has_codex_script_ended(transcript: Path, since: float) -> bool:
    """Return whether a script that calls tools has ended after `since`. A patch that fails in one leaves no entry."""
    return any(
        _find_script_end(str(entry["payload"].get("output"))[:60])
        for entry in _read_entries(transcript, "custom_tool_call_output", since)
    )


def _read_entries(transcript: Path, call_id: str, since: float) -> Iterator[dict[str, Any]]:
    """Yield the entries of `transcript` that contain `call_id`, newest first.

    Entries older than `since` are skipped, because an earlier call may have had the same id.
    """
    try:
        with transcript.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
            tail = file.read()
    except (OSError, ValueError):
        return
    encoded_id, start = orjson.dumps(call_id), len(tail)
    while (match_index := tail.rfind(encoded_id, 0, start)) >= 0:
        start, end = tail.rfind(b"\n", 0, match_index) + 1, tail.find(b"\n", match_index)
        with suppress(*_MALFORMED_ENTRY_ERRORS):
            entry = orjson.loads(tail[start : end if end >= 0 else None])
            if datetime.fromisoformat(entry["timestamp"]).timestamp() + _TIMESTAMP_RESOLUTION_SECONDS >= since:
                yield entry


def _was_stopped_before_run(entry: dict[str, Any]) -> bool:
    """Return whether the metadata of `entry` shows that the call never started. Its text could be forged."""
    return (
        entry.get("toolDenialBeforeRun") is True
        or entry.get("toolCallEnded") == "stopped_before_run"
        or (entry.get("permissionDecision") or {}).get("decision") == "reject"
    )
