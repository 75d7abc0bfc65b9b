"""Locates per-user state. The hook's client imports this for every event, so it avoids pathlib."""

# ruff: noqa: PTH111, PTH117, PTH118
import os
import sys


def get_state_directory() -> str:
    """Return the per-user directory of the hooks' default store and worker sockets, and of OAuth tokens."""
    configured = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_STATE_HOME", "")
    return os.path.join(configured if os.path.isabs(configured) else os.path.expanduser("~/.local/state"), "gatekeeper")
