"""Each host's event names and reply formats. Imports nothing from gatekeeper, so it can report any failure."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Literal

    EventKind = Literal["session start", "prompt", "before", "after", "batch over", "turn over", "session over"]
    HookReply = dict[str, Any]


class Host:
    """A coding agent's hook protocol. The defaults are those that Claude Code and Codex share."""

    name: str
    settings_file: str
    events: dict[str, EventKind]
    # The environment variable that names the project directory.
    project_variable = ""
    timeout_units_per_second = 1
    # Whether `onFailure: block` makes the host deny when the hook crashes or times out.
    has_on_failure = True

    def deny_call(self, reason: str) -> HookReply:
        """Return the reply that denies a tool call with `reason`."""
        return _build_permission_reply("deny", reason)

    def block_event(self, reason: str) -> HookReply:
        """Return the reply that blocks a prompt or a tool result with `reason`."""
        return {"decision": "block", "reason": reason}

    def replace_result(self, response: Any, masked: Any) -> HookReply:
        """Return the reply that makes the host send `masked` to the model instead of `response`."""
        import json

        return self.block_event(masked if isinstance(masked, str) else json.dumps(masked, ensure_ascii=False))

    def add_context(self, reply: HookReply, event_name: str, text: str) -> HookReply:
        """Return `reply` to the result event `event_name`, with `text` added for the model to read after the result."""
        if "reason" in reply:  # the reason replaces the result
            return {**reply, "reason": f"{reply['reason']}\n\n{text}"}
        output = {**reply.get("hookSpecificOutput", {}), "hookEventName": event_name, "additionalContext": text}
        return {**reply, "hookSpecificOutput": output}

    def build_failure_reply(self, event: Any, cause: str) -> HookReply | None:
        """Return the fail-closed reply to `event` that reports `cause`, or None if the event is unrecognized."""
        kind = self.events.get(str(event.get("hook_event_name"))) if isinstance(event, dict) else None
        if kind == "before":
            return self.deny_call(f"The gate could not decide, so it denies. Tell the user: {cause}")
        if kind == "prompt":
            return self.block_event(f"gatekeeper cannot work: {cause}")
        if kind == "after" and "tool_response" in event:
            notice = f"[The tool ran, but the gate could not check its result: {cause}]"
            return {**self.replace_result(event["tool_response"], notice), "systemMessage": notice}
        # Blocking the end of a turn would make the agent loop forever.
        return {"systemMessage": f"gatekeeper cannot work: {cause}"} if kind else None


class ClaudeCode(Host):
    name = "claude-code"
    settings_file = ".claude/settings.json"
    project_variable = "CLAUDE_PROJECT_DIR"
    events = {
        "SessionStart": "session start",
        "UserPromptSubmit": "prompt",
        "PreToolUse": "before",
        "PostToolUse": "after",
        "PostToolUseFailure": "after",
        "PostToolBatch": "batch over",
        "Stop": "turn over",
        "SessionEnd": "session over",
    }

    def replace_result(self, response: Any, masked: Any) -> HookReply:
        """Return the reply that replaces the tool's output with `masked`, in the shape of `response`."""
        output = _conform_to_shape(response, masked)
        return {"hookSpecificOutput": {"hookEventName": "PostToolUse", "updatedToolOutput": output}}


class Codex(Host):
    name = "codex"
    settings_file = ".codex/hooks.json"
    events = {
        "SessionStart": "session start",
        "UserPromptSubmit": "prompt",
        "PreToolUse": "before",
        "PostToolUse": "after",
        "Stop": "turn over",
        "SubagentStop": "turn over",
        "SessionEnd": "session over",
    }


class Gemini(Host):
    name = "gemini"
    settings_file = ".gemini/settings.json"
    project_variable = "GEMINI_PROJECT_DIR"
    timeout_units_per_second = 1000
    has_on_failure = False
    events = {
        "BeforeAgent": "prompt",
        "BeforeTool": "before",
        "AfterTool": "after",
        "AfterAgent": "turn over",
        "SessionEnd": "session over",
    }

    def deny_call(self, reason: str) -> HookReply:
        return {"decision": "deny", "reason": reason}

    block_event = deny_call


CLAUDE_CODE, CODEX, GEMINI = ClaudeCode(), Codex(), Gemini()
HOSTS = {host.name: host for host in (CLAUDE_CODE, CODEX, GEMINI)}


def build_ask_reply(reason: str) -> HookReply:
    """Return the reply that prompts the user with `reason`. Only Claude Code is known to support it."""
    return _build_permission_reply("ask", reason)


def build_stop_reply(reason: str) -> HookReply:
    """Return the reply that stops Claude Code before it sends a batch's results to the model."""
    return {"continue": False, "stopReason": reason}


def _build_permission_reply(decision: str, reason: str) -> HookReply:
    """Return the PreToolUse reply with the permission `decision` and its `reason`."""
    output = {"hookEventName": "PreToolUse", "permissionDecision": decision, "permissionDecisionReason": reason}
    return {"hookSpecificOutput": output}


def _conform_to_shape(original: Any, masked: Any) -> Any:
    """Return `masked` with the structure and value types of `original`.

    Claude Code sends the original to the model unless the replacement matches the tool's output schema.
    """
    if isinstance(original, dict):
        if isinstance(masked, dict) and masked.keys() != original.keys():  # a key was masked, so no schema fixes it
            return masked
        parts = masked if isinstance(masked, dict) else dict.fromkeys(original, masked)
        return {
            key: value if _is_discriminator(key, value) else _conform_to_shape(value, parts[key])
            for key, value in original.items()
        }
    if isinstance(original, list):
        items = masked if isinstance(masked, list) else [masked]
        return [_conform_to_shape(*pair) for pair in zip(original, items, strict=False)]
    if isinstance(original, str) or masked == original:
        return masked
    return None if original is None else type(original)()


def _is_discriminator(key: str, value: Any) -> bool:
    """Return whether `key` and `value` select a variant of an output schema, and so must not be masked."""
    return key in ("type", "mode", "status", "media_type") and value in _DISCRIMINATOR_VALUES


_DISCRIMINATOR_VALUES = (
    *("text", "image", "notebook", "pdf", "parts", "file_unchanged", "create", "update", "base64"),
    *("content", "files_with_matches", "count", "completed", "async_launched"),
    *("image/png", "image/jpeg", "image/gif", "image/webp"),
)
