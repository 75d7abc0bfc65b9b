"""Adds the hook to a host's settings file or removes it, preserving all other settings."""

import json
import math
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gatekeeper.errors import GatekeeperError
from gatekeeper.integrations.hooks.hosts import Host

# The host must wait longer than the hook does, so that the hook's own denial can name the cause.
_MARGIN_SECONDS = 10
# A host without `onFailure` runs the tool after a timeout, so it gets the longest delay of a JavaScript timer: 24 days.
_MAX_TIMEOUT_SECONDS = (2**31 - 1) // 1000
# -P keeps the agent's own files from being imported in place of gatekeeper's. -m would make each event a third slower.
COMMAND = (sys.executable, "-P", "-c", "import gatekeeper.__main__", "hook")


def install_hook(file: Path, host: Host, options: Sequence[str], timeout: float) -> bool:
    """Add the hook, with `options`, for each event of `host` to `file`. Return whether the file changed."""
    words = [*COMMAND, host.name, *options]
    command = subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)
    gate_hooks = {}
    for event, kind in host.events.items():
        can_block = kind in ("before", "after", "prompt")
        seconds = _MAX_TIMEOUT_SECONDS if can_block and not host.has_on_failure else timeout + _MARGIN_SECONDS
        host_timeout = math.ceil(seconds) * host.timeout_units_per_second
        hook = gate_hooks[event] = {"type": "command", "command": command, "timeout": host_timeout}
        if can_block and sys.platform != "win32":
            hook["command"] = f"{command} || {{ echo 'gatekeeper failed, so it denies' >&2; exit 2; }}"
        if kind in ("before", "prompt") and host.has_on_failure:
            hook["onFailure"] = "block"
    return _update_settings(file, host, gate_hooks)


def uninstall_hook(file: Path, host: Host) -> bool:
    """Remove the gate's hooks for `host` from `file`. Return whether the file changed."""
    return _update_settings(file, host, {})


def find_commands(settings: dict[str, Any], host: Host) -> dict[str, str]:
    """Return the gate's command for each event for which `settings` runs it on every tool."""
    try:
        return {
            event: hook["command"]
            for event in host.events
            for group in settings.get("hooks", {}).get(event, [])
            for hook in group.get("hooks", [])
            if group.get("matcher") in (None, "", "*") and _is_gate_hook(hook, host)
        }
    except (AttributeError, TypeError):  # the host cannot read such hooks either
        return {}


def _is_gate_hook(hook: dict[str, Any], host: Host) -> bool:
    """Return whether the command of `hook` runs `gatekeeper hook` for `host`."""
    pattern = rf"""( -m gatekeeper|import gatekeeper\.__main__['"]) hook {host.name} """
    return bool(re.search(pattern, hook.get("command", "")))


def _update_settings(file: Path, host: Host, gate_hooks: dict[str, dict[str, Any]]) -> bool:
    """Replace the gate's hooks in `file` with `gate_hooks`, by event. Return whether the file changed."""
    try:
        text = file.read_text("utf-8") if file.exists() else ""
        settings = json.loads(text, object_pairs_hook=_reject_duplicate_keys) if text.strip() else {}
        original_json = json.dumps(settings)
        hooks = settings.get("hooks", {})
        was_empty = not hooks
        for event in {**hooks, **gate_hooks}:
            groups = hooks.get(event, [])
            if isinstance(groups, list) or event in gate_hooks:  # Gemini CLI keeps switches here too
                hooks[event] = _replace_gate_hook(groups, host, gate_hooks.get(event))
                if groups and not hooks[event]:
                    del hooks[event]
    except ValueError as error:
        raise GatekeeperError(f"{file} is left as it is, since it is not plain JSON: {error}") from None
    except (AttributeError, TypeError):
        raise GatekeeperError(f"{file} is left as it is, since its hooks are not in {host.name}'s format") from None
    if hooks:
        settings["hooks"] = hooks
    elif not was_empty:
        del settings["hooks"]
    if json.dumps(settings) == original_json:
        return False
    _write_atomically(file.resolve(), json.dumps(settings, indent=2, ensure_ascii=False) + "\n")
    return True


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return the JSON object `pairs` as a dict, or raise ValueError if a key is repeated."""
    if len(dict(pairs)) < len(pairs):
        raise ValueError("a key appears twice")
    return dict(pairs)


def _replace_gate_hook(groups: list[Any], host: Host, gate_hook: dict[str, Any] | None) -> list[Any]:
    """Return an event's hook `groups` with `gate_hook` as the gate's only hook, or with none if it is None."""
    if not isinstance(groups, list):
        raise TypeError
    groups_to_add = [{"hooks": [gate_hook]}] if gate_hook else []
    updated_groups = []
    for group in groups:
        hooks = group.get("hooks", []) if isinstance(group, dict) else []
        other_hooks = [hook for hook in hooks if not _is_gate_hook(hook, host)]
        if len(other_hooks) == len(hooks):
            updated_groups.append(group)
        elif other_hooks:
            updated_groups.append({**group, "hooks": other_hooks})
        elif groups_to_add:
            updated_groups.append(groups_to_add.pop())
    return updated_groups + groups_to_add


def _write_atomically(file: Path, text: str) -> None:
    """Replace `file` with `text` through a synced temporary file, keeping its permissions."""
    file.parent.mkdir(parents=True, exist_ok=True)
    descriptor, temporary_path = tempfile.mkstemp(dir=file.parent, prefix=f".{file.name}.")
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8", errors="backslashreplace") as stream:
            stream.write(text)
            stream.flush()
            os.fsync(descriptor)
        if file.exists():
            shutil.copymode(file, temporary_path)
        Path(temporary_path).replace(file)
    finally:
        Path(temporary_path).unlink(missing_ok=True)
