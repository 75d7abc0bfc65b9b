"""Translate the calls of coding agents to the tool names that a policy lists."""

import os
import shlex
from dataclasses import replace
from typing import Any

from gatekeeper.errors import GatekeeperError
from gatekeeper.integrations.hooks.events import HookEvent
from gatekeeper.integrations.hooks.hosts import HOSTS
from gatekeeper.policy.model import Policy
from gatekeeper.replay.transcripts.conversation import decode_json
from gatekeeper.replay.transcripts.runs import Call

CODEX_SHELL_TOOLS = ("exec_command", "shell", "shell_command", "local_shell", "container.exec")
# Claude Code's names for the tools of agents that have no hook.
_TOOL_NAMES = {
    **dict.fromkeys((*CODEX_SHELL_TOOLS, "Shell", "bash", "bash_command", "execute_bash", "terminal", "run"), "Bash"),
    "execute": "Bash",
    **dict.fromkeys(("Read", "ReadFile", "read", "open"), "Read"),
    **dict.fromkeys(("Write", "write", "create"), "Write"),
    **dict.fromkeys(("StrReplace", "edit", "insert"), "Edit"),
    **dict.fromkeys(("think", "task_tracker", "task_tracking"), "TodoWrite"),
    "rg": "Grep",
    "Delete": "Bash",
}
_EDITOR_TOOLS = ("str_replace_editor", "str_replace_based_edit_tool", "file_editor")
_ARGUMENT_NAMES = {
    **dict.fromkeys(("path", "filename"), "file_path"),
    **dict.fromkeys(("cmd", "keystrokes"), "command"),
    "old_str": "old_string",
}


def format_command(command: Any) -> Any:
    """Return `command` as shell text if it is a list of arguments."""
    return shlex.join(map(str, command)) if isinstance(command, list) else command


def translate_call(call: Call, policy: Policy) -> Call:
    """Return `call` as its host's hook would present it to `policy`, or under Claude Code's name if that is listed."""
    if call.host is None or not isinstance(args := decode_json(call.args), dict):
        return call
    if call.host in HOSTS:
        call = _translate_hook_call(call, args, policy)
    tool = _TOOL_NAMES.get(call.tool)
    if call.tool in _EDITOR_TOOLS:
        is_write = args.get("command") == "create"
        tool = "Write" if is_write else "Read" if args.get("command", "view") == "view" else "Edit"
    if tool is None or tool not in policy.tools or (call.tool != tool and call.tool in policy.tools):
        return call
    if tool != "Grep":
        args = {_ARGUMENT_NAMES.get(name, name): value for name, value in args.items()}
    if call.context and "open_file" in call.context:  # SWE-agent edits the file that it opened last
        args.setdefault("file_path", call.context["open_file"])
    if call.tool == "Delete":
        args["command"] = ["rm", "--", args.get("file_path")]
    if tool == "Bash":
        args["command"] = format_command(args.get("command"))
        if isinstance(directory := args.get("working_directory") or args.get("workdir"), str):
            context = call.context or {}
            call = replace(call, context={**context, "cwd": os.path.join(context.get("cwd", ""), directory)})  # noqa: PTH118
    return replace(call, tool=tool, args=args)


def _translate_hook_call(call: Call, args: dict[str, Any], policy: Policy) -> Call:
    """Return `call` with the tool name, arguments and directory that its host's hook would give `policy`."""
    host, context = HOSTS[str(call.host)], call.context or {}
    event_name = next(name for name, kind in host.events.items() if kind == "before")
    directory = context.get("cwd") or "."
    fields = {"hook_event_name": event_name, "session_id": "replay", "cwd": directory}
    event = HookEvent(host, {**fields, "tool_name": call.tool, "tool_input": args})
    try:
        event.parse_call(policy, ())
    except (GatekeeperError, LookupError, TypeError):  # malformed arguments, which the policy checks as recorded
        return call
    if os.path.normpath(event.cwd) != os.path.normpath(directory):
        context = {**context, "cwd": event.cwd}
    return replace(call, tool=event.tool, args=event.args, context=context or None)
