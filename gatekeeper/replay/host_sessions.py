"""Find the session files that a coding agent keeps for the current user."""

import os
from pathlib import Path

from gatekeeper.errors import GatekeeperError

# By host: the variable that moves its files, the default under the home directory, and the globs of its sessions.
_LOCATIONS = {
    "claude-code": ("CLAUDE_CONFIG_DIR", ".claude", ("projects/*/*.jsonl", "projects/*/*/subagents/**/agent-*.jsonl")),
    "codex": ("CODEX_HOME", ".codex", ("sessions/**/rollout-*.jsonl*", "archived_sessions/**/rollout-*.jsonl*")),
    "gemini": ("GEMINI_CLI_HOME", "", (".gemini/tmp/*/chats/**/*.json", ".gemini/tmp/*/chats/**/*.jsonl")),
}
HOST_NAMES = tuple(_LOCATIONS)


def find_session_files(host: str) -> list[str]:
    """Return the sorted paths of the sessions of `host`, or raise GatekeeperError if there are none."""
    variable, default, globs = _LOCATIONS[host]
    root = Path(os.environ.get(variable) or Path.home() / default)
    files = {str(path) for glob in globs for path in root.glob(glob) if path.is_file() and path.stat().st_size}
    if not files:
        raise GatekeeperError(f"found no {host} sessions at {root / globs[0]}; set {variable}, or give their path")
    # Gemini CLI keeps a `.json` session after it has converted it to `.jsonl`.
    return sorted(file for file in files if f"{file}l" not in files)
