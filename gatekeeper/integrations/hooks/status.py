"""Reports whether a host would run the hook in a project, and when it last did."""

import hashlib
import os
import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gatekeeper.integrations.hooks.hosts import Host
from gatekeeper.integrations.state_directory import get_state_directory


class HookStatus(NamedTuple):
    """The state of the hook for one host and project."""

    # The settings files that hold it.
    files: list[Path]
    # What the user must do before the host runs it, or None.
    required_step: str | None
    last_run_time: float | None


def get_run_marker(host: Host, project: str) -> Path:
    """Return the file whose modification time is that of the last event from `host` in `project`."""
    digest = hashlib.sha256(os.fsencode(os.path.realpath(project))).hexdigest()[:16]
    return Path(get_state_directory(), "last-run", f"{host.name}-{digest}")


def record_run(marker: Path) -> None:
    """Set the modification time of `marker`. A failure must not change a decision."""
    with suppress(OSError):
        try:
            marker.touch()
        except FileNotFoundError:
            marker.parent.parent.mkdir(0o700, parents=True, exist_ok=True)
            marker.parent.mkdir(exist_ok=True)
            marker.touch()


def read_status(host: Host, project: Path, extra_files: Sequence[Path] = ()) -> HookStatus:
    """Return the status of the hook of `host` in `project`, looking in its usual settings files and `extra_files`."""
    from gatekeeper.integrations.hooks import install, trust  # events do not need these

    files = dict.fromkeys([*trust.list_settings_files(host, project), *extra_files])
    installed = {file: hooks for file in files if (hooks := install.find_commands(trust.read_settings(file), host))}
    commands = {command for hooks in installed.values() for command in hooks.values()}
    reinstall = f"Run `gatekeeper hook install {host.name} --policy POLICY`."
    step: str | None
    if not installed:
        step = reinstall
    elif missing_events := set(host.events).difference(*installed.values()):
        step = f"The installation lacks the events {', '.join(sorted(missing_events))}. {reinstall}"
    elif missing := [p for c in commands if not Path(p := shlex.split(c, posix=os.name == "posix")[0]).exists()]:
        step = f"The hook's interpreter, {missing[0]}, does not exist. {reinstall}"
    else:
        step = trust.find_required_step(host, project, commands)
    marker = get_run_marker(host, str(project))
    return HookStatus(list(installed), step, marker.stat().st_mtime if marker.exists() else None)
