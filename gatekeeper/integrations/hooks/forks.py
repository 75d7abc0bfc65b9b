"""Maps a forked conversation to the gate session of its parent, so that a fork refills no limit and forgets no fact.

The two share one session. A copy would give every fork its own unspent limits, and a trace could not replay it.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import orjson

from gatekeeper.errors import GatekeeperError
from gatekeeper.integration_state import StateTable
from gatekeeper.integrations.hooks.events import HookEvent
from gatekeeper.integrations.hooks.hosts import CODEX
from gatekeeper.session import Session

# Either {"parent": session id}, or {"prompts": [...]} with the prompts that arrived before the parent was known.
_FORK, _KEY = StateTable[dict[str, Any]]("hook fork"), "state"
# Claude Code writes a fork's transcript only after its first model request.
_MAX_WAIT_SECONDS, _POLL_SECONDS = 8.0, 0.05
_HEAD_BYTES = 256 * 1024


def resolve_session(event: HookEvent, open_session: Callable[[str], Session]) -> Session | None:
    """Return the session to which `event` applies, or None if it has no effect until a fork's parent is known.

    Raise GatekeeperError if a fork's parent is needed and cannot be found.
    """
    session = open_session(event.session_id)
    state = session.integration_state
    fork = state.get_value(_FORK, _KEY)
    if fork is None and event.kind == "session start" and event.get_string("source") == "fork":
        state.set_value(_FORK, _KEY, fork := {"prompts": []})
    if fork is None:
        return session
    if "parent" in fork:
        return open_session(fork["parent"])
    is_call = event.kind in ("before", "after")
    if (parent_id := _wait_for_parent(event, open_session, _MAX_WAIT_SECONDS if is_call else 0)) is None:
        if is_call:
            raise GatekeeperError("this conversation is a fork, and its parent's transcript was not found")
        if event.kind == "prompt":
            state.set_value(_FORK, _KEY, {"prompts": [*fork["prompts"], event.fields]})
        return None
    event.earlier_prompts = [HookEvent(event.host, fields) for fields in fork["prompts"]]
    state.set_value(_FORK, _KEY, {"parent": parent_id})
    return open_session(parent_id)


def _wait_for_parent(event: HookEvent, open_session: Callable[[str], Session], timeout_seconds: float) -> str | None:
    """Return the id of the session that the fork in `event` shares, polling for up to `timeout_seconds`."""
    transcript, deadline = Path(event.get_string("transcript_path")), time.monotonic() + timeout_seconds
    find_relatives = _find_codex_relatives if event.host is CODEX else _find_claude_relatives
    while True:
        for relative_id in find_relatives(transcript):
            fork = open_session(relative_id).integration_state.get_value(_FORK, _KEY)
            if fork is None or "parent" in fork:
                return str(fork["parent"]) if fork else relative_id
        if time.monotonic() >= deadline:
            return None
        time.sleep(_POLL_SECONDS)


def _read_first_entries(transcript: Path) -> Iterator[dict[str, Any]]:
    """Yield the JSON lines at the start of `transcript`, stopping at _HEAD_BYTES or at an error."""
    with suppress(OSError, ValueError), transcript.open("rb") as file:
        while file.tell() < _HEAD_BYTES and (line := file.readline()):
            yield orjson.loads(line)


def _find_codex_relatives(transcript: Path) -> list[str]:
    """Return the parent session id in the header of the Codex `transcript` as a list; [] if none."""
    parent_id = next(_read_first_entries(transcript), {}).get("payload", {}).get("forked_from_id")
    return [parent_id] if parent_id else []


def _get_first_uuid(transcript: Path) -> str | None:
    """Return the first `uuid` among the entries at the start of `transcript`, or None."""
    return next((entry["uuid"] for entry in _read_first_entries(transcript) if "uuid" in entry), None)


def _find_claude_relatives(transcript: Path) -> list[str]:
    """Return the session ids of the other transcripts that start with the same entry as `transcript`, oldest first.

    A fork names no parent, but it copies the parent's entries with their ids.
    """
    if (uuid := _get_first_uuid(transcript)) is None:
        return []
    for files in (transcript.parent.glob("*.jsonl"), transcript.parent.parent.glob("*/*.jsonl")):
        if relatives := [file for file in files if file != transcript and _get_first_uuid(file) == uuid]:
            return [file.stem for file in sorted(relatives, key=lambda file: file.stat().st_mtime)]
    return []
