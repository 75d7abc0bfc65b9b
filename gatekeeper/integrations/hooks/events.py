"""Parses a host's hook event into a tool call, a user message or an outcome."""

import os
import re
import shlex
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from gatekeeper.errors import GatekeeperError
from gatekeeper.integrations.guidance import GUIDANCE_PREFIX
from gatekeeper.integrations.hooks.claude_code import NON_USER_PROMPT_PREFIXES, classify_bash_result
from gatekeeper.integrations.hooks.hosts import CLAUDE_CODE, CODEX, GEMINI, Host
from gatekeeper.integrations.hooks.tool_names import CLAUDE_TOOL_NAMES, resolve_mcp_name
from gatekeeper.integrations.hooks.transcript import parse_codex_exit_status
from gatekeeper.policy.model import Policy
from gatekeeper.state.outcomes import UnfinishedStatus

_GREP_ARGUMENTS = {"dir_path": "path", "include": "glob", "include_pattern": "glob"}
_PATCHED_FILE = re.compile(r"^\s*\*\*\* (Add File|Update File|Delete File|Move to):(.*)$", re.MULTILINE)
_GEMINI_SHELL_FAILED = re.compile(r"^(Exit Code: -?[1-9]|Signal: (?!\(none\)))", re.MULTILINE)
_GEMINI_SHELL_UNFINISHED = re.compile(r"^Command (was (automatically )?cancelled|moved to background)", re.MULTILINE)
_GEMINI_WRAPPER = re.compile(r"<untrusted_context[^>\n]*>\n(.*?)\n</untrusted_context>", re.DOTALL)
_GEMINI_ATTACHMENTS_START = "\n--- Content from referenced files ---"
_GEMINI_ATTACHMENT = re.compile(r"^Content from @(.+):$", re.MULTILINE)
# `@path` or `@"path"`, with an optional line range after `#`.
_CLAUDE_ATTACHMENT = re.compile(r'(?<![\w@])@(?:"([^"\n#]+)[^"\n]*"|([^\s#]+))')
_CODEX_PATCH_SUCCESS = "Success. Updated the following files:"
_MAX_WRAPPER_LENGTH = 200


@dataclass
class HookEvent:
    """A validated event from `host`. `fields` is its JSON object."""

    host: Host
    fields: dict[str, Any]
    tool: str = ""
    args: dict[str, Any] = field(default_factory=dict)
    # The prompts of a fork that arrived before its parent was known.
    earlier_prompts: "list[HookEvent]" = field(default_factory=list)

    def __post_init__(self) -> None:
        """Validate the event's name, session id and directory, and set its kind and ids."""
        if not isinstance(self.fields, dict):
            raise GatekeeperError("the event is not a JSON object")
        name = self.require_string("hook_event_name")
        if name not in self.host.events:
            raise GatekeeperError(f"{name[:40]!r} is none of {self.host.name}'s events: {', '.join(self.host.events)}")
        self.kind = self.host.events[name]
        self.session_id, self.cwd = self.require_string("session_id"), self.require_string("cwd")
        self.call_id = self.get_string("tool_use_id") or None
        self.agent_id, self.turn_id = self.get_string("agent_id"), self.get_string("turn_id")

    def get_string(self, key: str) -> str:
        """Return the field `key` if it is a string, and otherwise the empty string."""
        value = self.fields.get(key)
        return value if isinstance(value, str) else ""

    def require_string(self, key: str) -> str:
        """Return the field `key`. Raise GatekeeperError unless it is a non-empty string."""
        if not self.get_string(key):
            raise GatekeeperError(f"the event has no {key}")
        return self.get_string(key)

    def parse_call(self, policy: Policy, mcp_servers: Collection[str]) -> None:
        """Set `tool` and `args` from the event, translated to the names that `policy` uses."""
        name, args = self.require_string("tool_name"), self.fields.get("tool_input")
        if not isinstance(args, dict):
            raise GatekeeperError("the event's tool_input is not a JSON object")
        if mcp_context := self.fields.get("mcp_context"):
            name = f"mcp__{mcp_context['server_name']}__{mcp_context['tool_name']}"
        self.tool, self.args = name, args
        if name in policy.tools:
            return
        self.tool = resolve_mcp_name(self.host, name, policy, mcp_servers)
        if (claude_name := CLAUDE_TOOL_NAMES.get(self.host, {}).get(name)) in policy.tools:
            self.tool = str(claude_name)
            if name == "apply_patch":
                self.args = {"command": _convert_patch_to_command(args["command"]), "patch": args["command"]}
            elif name == "view_image":
                self.args = {"file_path": args.get("path")}
            elif claude_name == "Grep":
                self.args = {_GREP_ARGUMENTS.get(key) or key: value for key, value in args.items()}
            elif claude_name == "Bash":
                self.args = {**args, "run_in_background": True} if args.get("is_background") else args
                self.cwd = os.path.join(self.cwd, args.get("dir_path") or "")  # noqa: PTH118

    @property
    def user_message(self) -> str:
        """The prompt if the user wrote it, and otherwise the empty string."""
        prompt = self.get_string("prompt")
        if self.host is GEMINI:
            prompt = prompt.partition(_GEMINI_ATTACHMENTS_START)[0]
        by_user = not self.agent_id and self.get_string("source") in ("", "user", "sdk")
        # A host may submit the reason of a blocked stop as a prompt, wrapped in text of its own.
        by_user = by_user and GUIDANCE_PREFIX not in prompt[:_MAX_WRAPPER_LENGTH]
        return prompt if by_user and not prompt.lstrip().startswith(NON_USER_PROMPT_PREFIXES) else ""

    def list_attached_files(self) -> list[str]:
        """Return the files that the host sends to the model because the prompt names them after `@`."""
        prompt = self.get_string("prompt")
        if self.host is GEMINI:
            names = _GEMINI_ATTACHMENT.findall(prompt.partition(_GEMINI_ATTACHMENTS_START)[2])
        else:
            mentions = _CLAUDE_ATTACHMENT.findall(prompt) if self.host is CLAUDE_CODE else []
            names = [name for quoted, bare in mentions for name in (quoted or bare, re.sub(r"\b\W+$", "", bare))]
        paths = (os.path.join(self.cwd, os.path.expanduser(name)) for name in names)  # noqa: PTH111, PTH118
        return list(filter(os.path.isfile, dict.fromkeys(paths)))

    def starts_interpreter(self, policy: Policy) -> bool:
        """Return whether this is a Codex command that runs its later input. No hook sees what `write_stdin` sends."""
        if self.host is not CODEX or self.get_string("tool_name") != "Bash":
            return False
        from gatekeeper.matchers import shell

        environment = shell.ShellEnvironment(self.cwd, shell.UNKNOWN, shell.UNKNOWN)
        line = shell.analyze_command_line(str(self.args.get("command")), environment, policy.program_catalog)
        return line.is_interactive

    @property
    def assistant_message(self) -> str:
        """The text with which the main agent ended its turn, or the empty string."""
        if self.kind != "turn over" or self.agent_id:
            return ""
        return self.get_string("prompt_response" if self.host is GEMINI else "last_assistant_message")

    @property
    def can_prompt(self) -> bool:
        """Whether the host is guaranteed to prompt the user for an "ask" reply, or else to deny the call."""
        return self.host is CLAUDE_CODE and self.get_string("permission_mode") in ("default", "acceptEdits", "plan")

    @property
    def response(self) -> Any:
        """The tool response that the host is about to send to the model."""
        response = self.fields.get("tool_response")
        if self.host is not GEMINI or not isinstance(response, dict):
            return response
        content, error = response.get("llmContent"), response.get("error")
        message = error.get("message") if isinstance(error, dict) else error
        return content if not message or str(message) in str(content) else f"{content or ''}\n{message}".lstrip()

    @property
    def lacks_exit_status(self) -> bool:
        """Whether this is a Codex command result with no sign of failure.

        Codex reports success and failure alike, and an exit status of 0 in the text may be the command's own output.
        """
        tool, text = self.get_string("tool_name"), str(_flatten_text_blocks(self.response))
        is_command = tool == "Bash" or (tool == "apply_patch" and _CODEX_PATCH_SUCCESS not in text)
        return self.host is CODEX and is_command and not parse_codex_exit_status(text)

    def parse_outcome(self) -> tuple[Any, bool, UnfinishedStatus | None]:
        """Return `(result, is_error, status)`, where `status` is "lost" if the outcome is unknown."""
        if self.fields["hook_event_name"] == "PostToolUseFailure":
            return self.get_string("error"), True, "lost" if self.fields.get("is_interrupt") else None
        response = self.fields.get("tool_response")
        details = response if isinstance(response, dict) else {}
        result, tool = _flatten_text_blocks(self.response), self.get_string("tool_name")
        if self.host is GEMINI:
            result = _GEMINI_WRAPPER.sub(r"\1", result) if isinstance(result, str) else result
            exited_nonzero = tool == "run_shell_command" and _GEMINI_SHELL_FAILED.search(str(result))
            unfinished = tool == "run_shell_command" and _GEMINI_SHELL_UNFINISHED.search(str(result))
            return result, bool(details.get("error") or exited_nonzero), "lost" if unfinished else None
        if self.host is CODEX and tool in ("Bash", "apply_patch"):
            return result, bool(parse_codex_exit_status(str(result))), "lost" if self.lacks_exit_status else None
        if tool == "Bash":
            return result, *classify_bash_result(self.args, details)
        if details.get("structuredContent") is not None:
            from gatekeeper.integrations.mcp.results import extract_value  # it imports asyncio

            result = extract_value(details)
        return result, details.get("isError") is True, None


def _flatten_text_blocks(response: Any) -> Any:
    """Return the text of `response` if it has only MCP text blocks, so that a tool's `parse` applies to it."""
    blocks = response.get("content") if isinstance(response, dict) else response
    if blocks and isinstance(blocks, list) and all(isinstance(b, dict) and type(b.get("text")) is str for b in blocks):
        return "\n".join(block["text"] for block in blocks)
    return response


def _convert_patch_to_command(patch: str) -> str:
    """Return a shell command that writes and deletes the same files as the Codex `patch`."""
    files = _PATCHED_FILE.findall(patch)
    if not files:
        raise GatekeeperError("the patch names no file")
    # Joined to "." so that no name reads as an option or a home directory.
    paths = [(action, shlex.quote(os.path.join(".", file.strip()))) for action, file in files]  # noqa: PTH118
    return "; ".join(f"{'rm' if action == 'Delete File' else 'tee'} {path}" for action, path in paths)
