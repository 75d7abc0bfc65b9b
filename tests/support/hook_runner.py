"""Run `gatekeeper hook` as a host does, in a temporary home directory, and stop its workers."""

import fcntl
import json
import os
import subprocess
import sys
from pathlib import Path


def stop_workers(home):
    """Delete each worker's socket under `home`, which makes it exit, and wait for its lock to be released."""
    for file in Path(home).glob(".local/state/gatekeeper/workers/*.pid"):
        try:
            with file.open() as lock:
                file.with_suffix(".sock").unlink(missing_ok=True)
                fcntl.flock(lock, fcntl.LOCK_EX)
        except FileNotFoundError:
            pass


class HookEnvironment:
    """Temporary home and project directories in which to run the hook."""

    def __init__(self, directory):
        self.home, self.project = directory / "my home", directory / "the project's folder"
        self.home.mkdir()
        self.project.mkdir()
        self.workers = self.home / ".local/state/gatekeeper/workers"
        self.variables = {"PATH": os.defpath, "HOME": str(self.home)}

    def run_command(self, command, stdin=""):
        options = {"env": self.variables, "cwd": self.project, "shell": isinstance(command, str)}
        return subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=60, **options)

    def run_gatekeeper(self, *arguments, stdin=""):
        return self.run_command([sys.executable, "-P", "-m", "gatekeeper", *map(str, arguments)], stdin)

    def build_event(self, name, tool=None, args=None, call_id="c1", **extra_fields):
        call = {"tool_name": tool, "tool_input": args, "tool_use_id": call_id} if tool else {}
        return {"hook_event_name": name, "session_id": "s1", "cwd": str(self.project), **call, **extra_fields}

    def send_event(self, event, *options, host="claude-code"):
        completed = self.run_gatekeeper("hook", host, *options, stdin=json.dumps(event))
        assert (completed.returncode, completed.stderr) == (0, "")
        return json.loads(completed.stdout)


def get_denial_reason(reply):
    """Assert that `reply` is a denial in any host's format, and return its reason."""
    output = reply.get("hookSpecificOutput", {})
    assert output.get("permissionDecision", reply.get("decision")) == "deny", reply
    return output.get("permissionDecisionReason") or reply["reason"]
