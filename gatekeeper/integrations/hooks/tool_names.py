"""Translates tool names between a host and a policy that is written for Claude Code or for the MCP server itself."""

import re
from collections.abc import Collection
from fnmatch import fnmatchcase

from gatekeeper.integrations.hooks.hosts import CODEX, GEMINI, Host
from gatekeeper.policy.model import Policy

# Claude Code's names, for a policy that lists those and not the host's own.
CLAUDE_TOOL_NAMES = {
    CODEX: {"apply_patch": "Bash", "update_plan": "TodoWrite", "view_image": "Read"},
    GEMINI: {
        "run_shell_command": "Bash",
        "read_file": "Read",
        "write_file": "Write",
        "replace": "Edit",
        "grep_search": "Grep",
        "search_file_content": "Grep",
        "glob": "Glob",
        "list_directory": "LS",
        "web_fetch": "WebFetch",
        "google_web_search": "WebSearch",
        "write_todos": "TodoWrite",
    },
}
# The tools that the model can call in place of Claude Code's. Codex reports `exec_command` to hooks as Bash.
_HOST_TOOL_NAMES = {
    CODEX: {"Bash": "exec_command"},
    GEMINI: {claude: own for own, claude in reversed(CLAUDE_TOOL_NAMES[GEMINI].items())},
}
# A quoted value, which is left alone, or a tool's name where a message formats or proposes a call.
_STRING_OR_CALL = re.compile(
    r'"(?:\\.|[^"\\\n])*"|\b(?:(?<=call )|(?=\w+\(|\w+ with ))([A-Z]\w+)\b(\(command(?==)| with command\b)?'
)


def _convert_to_codex_name(name: str) -> str:
    """Return `name` as Codex reports it, keeping glob wildcards."""
    return re.sub(r"[^\w*?]", "_", name, flags=re.ASCII)


def resolve_mcp_name(host: Host, name: str, policy: Policy, bare_servers: Collection[str]) -> str:
    """Return the name under which `policy` knows the tool `name`, without its prefix for one of `bare_servers`."""
    if not name.startswith("mcp__"):
        return name
    for server in bare_servers:
        prefix = f"mcp__{_convert_to_codex_name(server) if host is CODEX else server}__"
        if name.startswith(prefix):
            name = name.removeprefix(prefix)
            break
    if host is not CODEX or name in policy.tools:
        return name
    # Codex replaces punctuation with `_`, so restore it from the policy's names, and else from its globs.
    globs = {glob for guard in (*policy.rules.values(), *policy.limits.values()) for glob in guard.tools}
    globs.update(glob for redaction in policy.redactions for glob in redaction.tools)
    patterns = [*policy.tools, *sorted(globs, key=len, reverse=True)]
    for pattern in patterns:
        if (converted := _convert_to_codex_name(pattern)) != pattern and fnmatchcase(name, converted):
            for literal in filter(None, re.split(r"[*?]", pattern)):
                name = name.replace(_convert_to_codex_name(literal), literal, 1)
            break
    return name


def translate_message(host: Host, message: str, *, is_patch: bool = False) -> str:
    """Return `message` with the tools of `host` in place of Claude Code's. `is_patch` marks a blocked Codex patch."""
    names = _HOST_TOOL_NAMES.get(host, {})

    def replace_name(match: re.Match[str]) -> str:
        """Return the host's name for a matched tool name, or the match unchanged if it has none."""
        if match[1] not in names:
            return match[0]
        suffix = match[2] or ""
        if is_patch and (match.start() == 0 or message.startswith(" again", match.end())):
            return f"apply_patch{suffix}"
        return names[match[1]] + (suffix.replace("command", "cmd") if host is CODEX else suffix)

    return _STRING_OR_CALL.sub(replace_name, message) if names else message
