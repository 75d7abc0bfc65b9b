"""Finds the reasons for which a host would skip an installed hook. It reads trust records and never writes them."""

import json
import os
import re
import shutil
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from gatekeeper.integrations.hooks.hosts import CLAUDE_CODE, CODEX, GEMINI, Host

_CODEX_TIMEOUT_SECONDS = 30
_STRING_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)


def read_settings(file: Path) -> dict[str, Any]:
    """Return the JSON object in `file`, which may have comments, or an empty one if the file is missing or invalid."""
    with suppress(OSError, ValueError):
        settings = json.loads(_STRING_OR_COMMENT.sub(lambda match: match[1] or "", file.read_text("utf-8-sig")))
        return settings if isinstance(settings, dict) else {}
    return {}


def get_user_settings_file(host: Host) -> Path:
    """Return the settings file of `host` that applies to all of the user's projects."""
    directory, name = host.settings_file.split("/")
    if host is GEMINI:
        return Path(os.environ.get("GEMINI_CLI_HOME") or Path.home(), directory, name)
    return Path(os.environ.get("CODEX_HOME" if host is CODEX else "CLAUDE_CONFIG_DIR") or Path.home() / directory, name)


def list_settings_files(host: Host, project: Path) -> list[Path]:
    """Return the files from which `host` reads hooks in `project`, from the lowest precedence to the highest."""
    local_files = [project / ".claude/settings.local.json"] if host is CLAUDE_CODE else []
    return list(dict.fromkeys([get_user_settings_file(host), project / host.settings_file, *local_files]))


def _get_setting(files: list[Path], *keys: str) -> Any:
    """Return the value under `keys` in the last of `files` that has one, or None."""
    for file in reversed(files):
        value: Any = read_settings(file)
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        if value is not None:
            return value
    return None


def _check_claude_code(project: Path, commands: set[str]) -> str | None:
    """Return what the user must do before Claude Code runs hooks in `project`, or None."""
    if _get_setting(list_settings_files(CLAUDE_CODE, project), "disableAllHooks"):
        return "Hooks are switched off. Remove `disableAllHooks` from Claude Code's settings."
    return None


def _is_trusted_by_gemini(project: Path) -> bool:
    """Return whether Gemini CLI's environment, settings or trust file make it trust `project`."""
    user_settings = get_user_settings_file(GEMINI)
    override = os.environ.get("GEMINI_CLI_TRUST_WORKSPACE")
    if os.environ.get("GEMINI_RESTRICTED_MODE") == "true" or override == "false":
        return False
    if override == "true" or _get_setting([user_settings], "security", "folderTrust", "enabled") is False:
        return True
    file = os.environ.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH") or user_settings.with_name("trustedFolders.json")
    levels = {
        path: level
        for path, level in read_settings(Path(file)).items()
        if project.resolve().is_relative_to((Path(path).parent if level == "TRUST_PARENT" else Path(path)).resolve())
    }
    return bool(levels) and levels[max(levels, key=len)] in ("TRUST_FOLDER", "TRUST_PARENT")


def _check_gemini(project: Path, commands: set[str]) -> str | None:
    """Return what the user must do before Gemini CLI runs `commands` in `project`, or None."""
    files = list_settings_files(GEMINI, project)
    if _get_setting(files, "hooksConfig", "enabled") is False:
        return "Hooks are switched off. Remove `hooksConfig.enabled` from Gemini CLI's settings."
    if any(not commands.isdisjoint(_get_setting([file], "hooksConfig", "disabled") or ()) for file in files):
        return "The hook is disabled. Run `/hooks enable-all` in Gemini CLI."
    if not _is_trusted_by_gemini(project):
        return "Start `gemini` in this directory and choose to trust it. `--skip-trust` skips project hooks."
    return None


def list_codex_hooks(program: str, project: Path) -> list[dict[str, Any]]:
    """Return the hooks that the Codex at `program` finds in `project`. Only Codex can compute their trust hashes."""
    requests = [
        {"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "gatekeeper", "version": "1"}}},
        {"method": "initialized"},
        {"id": 2, "method": "hooks/list", "params": {"cwds": [str(project)]}},
    ]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([program, "app-server"], cwd=project, encoding="utf-8", **pipes) as process:
        assert process.stdin and process.stdout
        timer = threading.Timer(_CODEX_TIMEOUT_SECONDS, process.terminate)
        timer.start()
        try:
            print(*map(json.dumps, requests), sep="\n", file=process.stdin, flush=True)
            messages = map(json.loads, process.stdout)
            reply: dict[str, Any] = next((message for message in messages if message.get("id") == 2), {})
        finally:
            timer.cancel()
            process.terminate()
    return list(reply["result"]["data"][0]["hooks"])


def _check_codex(project: Path, commands: set[str]) -> str | None:
    """Ask Codex whether it trusts `commands` for every event; return what the user must do if not, or None."""
    review = "Start `codex` in this directory, trust the project, then run `/hooks` and trust each gatekeeper hook."
    if not (program := shutil.which("codex")):
        return f"`codex` is not on PATH, so the hook's trust cannot be checked. {review}"
    try:
        hooks = [hook for hook in list_codex_hooks(program, project) if hook.get("command") in commands]
    except (OSError, ValueError, LookupError):
        return f"`codex app-server` did not list its hooks, so their trust cannot be checked. {review}"
    active_events = {
        hook["eventName"].lower() for hook in hooks if hook["enabled"] and hook["trustStatus"] in ("trusted", "managed")
    }
    if active_events >= {event.lower() for event in CODEX.events}:
        return None
    return review if hooks else f"{review} `features.hooks` must not be false."


_CHECKS: dict[Host, Callable[[Path, set[str]], str | None]] = {
    CLAUDE_CODE: _check_claude_code,
    CODEX: _check_codex,
    GEMINI: _check_gemini,
}


def find_required_step(host: Host, project: Path, commands: set[str]) -> str | None:
    """Return what the user must do before `host` runs the hook `commands` in `project`, or None if it would."""
    return _CHECKS[host](project, commands)
