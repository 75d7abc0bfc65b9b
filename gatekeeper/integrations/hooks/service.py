"""Processes serialized hook events with one gate, in the hook's own process or in the resident worker."""

import json
import os
import shlex
import threading
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

from gatekeeper.errors import GatekeeperError, describe_error
from gatekeeper.execution.drivers import run_sync
from gatekeeper.integrations.deployment import RolloutSettings
from gatekeeper.integrations.guidance import GuidanceMode, Guide
from gatekeeper.integrations.hooks import forks, status
from gatekeeper.integrations.hooks.events import HookEvent
from gatekeeper.integrations.hooks.handler import HookHandler
from gatekeeper.integrations.hooks.hosts import CODEX, HOSTS
from gatekeeper.integrations.hooks.project_store import ProjectStore
from gatekeeper.integrations.hooks.protocol import HookOutput, build_failure_output
from gatekeeper.integrations.protected_files import list_protected_files
from gatekeeper.integrations.state_directory import get_state_directory
from gatekeeper.policy import shipped
from gatekeeper.policy.loader import has_changed_sources

_SQLITE_PREFIX = "sqlite:///"


@dataclass(frozen=True)
class HookSettings:
    """The hook command's options, with every path absolute."""

    host: str
    policy: str
    store: str | None
    trace: str | None
    context: dict[str, Any]
    mcp_servers: list[str]
    prompts_enabled: bool
    use_worker: bool
    # The directory that identifies the project in the default store.
    project: str
    guidance: GuidanceMode
    goal: str | None
    mode: Literal["enforce", "shadow"]
    functions: str | None


def resolve_policy_path(policy: str, directory: str) -> str:
    """Return the shipped policy named `policy`, or else its path resolved against `directory`.

    A shipped policy takes precedence because the agent could create a file with its name.
    """
    return shipped.resolve_name(policy) or resolve_path(policy, directory)


def resolve_path(path: str, directory: str) -> str:
    """Return `path` with `~` expanded, resolved against `directory`."""
    return str(Path(directory, os.path.expanduser(path)))  # noqa: PTH111 (pathlib raises on an unknown ~name)


def resolve_store_url(url: str, directory: str) -> str:
    """Return `url` with a SQLite path resolved against `directory`. Reject `memory://`."""
    if url == "memory://":
        raise GatekeeperError("a hook needs a store that outlasts its process: sqlite:///FILE or postgresql://...")
    return (
        _SQLITE_PREFIX + resolve_path(url.removeprefix(_SQLITE_PREFIX), directory)
        if url.startswith(_SQLITE_PREFIX)
        else url
    )


class HookService:
    """Owns the gate for `settings`, and reloads its policy when a source file changes."""

    def __init__(self, settings: HookSettings, *, is_worker: bool = False) -> None:
        self.settings, self._host = settings, HOSTS[settings.host]
        if not settings.store:
            Path(get_state_directory()).mkdir(0o700, parents=True, exist_ok=True)
        store_url = settings.store or f"{_SQLITE_PREFIX}{get_state_directory()}/hooks.db"
        gate_store = settings.store or ProjectStore(store_url.removeprefix(_SQLITE_PREFIX), settings.project)
        rollout = RolloutSettings(settings.mode, settings.functions, search_cwd=False, delivers_notifications=is_worker)
        self._gate = rollout.open_gate(settings.policy, store=gate_store, trace=settings.trace)
        self._invalidate_inherited_facts()
        self._gate.protect_files([get_state_directory()])  # replacing a worker's socket would bypass the gate
        self._run_marker = status.get_run_marker(self._host, settings.project)
        self._reload_lock = threading.Lock()
        environment_context = {
            "workspace": os.environ.get(self._host.project_variable),
            "tmpdir": os.environ.get("TMPDIR"),
        }
        # Another kind of URL may hold a password.
        store_option = f"--store {shlex.quote(store_url)}" if store_url.startswith(_SQLITE_PREFIX) else "--store URL"
        instructions = (
            f" The user can give it in a terminal of their own: gatekeeper approvals approve {{id}} {store_option}"
        )
        context = {key: value for key, value in environment_context.items() if value}
        guide = Guide(self._gate, settings.guidance, settings.goal)
        self._handler = HookHandler(
            self._gate, context, settings.mcp_servers, settings.prompts_enabled, instructions, guide=guide
        )

    def _invalidate_inherited_facts(self) -> None:
        """In the default store, make the policy's shared state from before per-project rows unknown."""
        if isinstance(store := self._gate.store, ProjectStore):
            store.invalidate_inherited_facts(self._gate.policy)
        self._prepared_policy = self._gate.policy

    def process_event(self, raw_event: bytes, deadline: float) -> HookOutput:
        """Return the exit status and output for the JSON `raw_event`. Any exception becomes a failure output."""
        try:
            self._reload_changed_policy()
            event = HookEvent(self._host, _parse_event_json(raw_event))
            status.record_run(self._run_marker)
            session = forks.resolve_session(event, partial(self._gate.session, context=self.settings.context))
            return 0, json.dumps(run_sync(self._handler.handle_event(event, session, deadline)) if session else {})
        except Exception as error:
            return build_failure_output(self._host, raw_event, describe_error(error))

    def _reload_changed_policy(self) -> None:
        """Reload the policy if a source file has changed, and protect new lock files. Raise while it is invalid."""
        with self._reload_lock:
            if has_changed_sources(self._gate.policy):
                self._gate.reload()
            if new_files := [file for file in list_protected_files() if file not in self._gate.policy.gate_files]:
                self._gate.protect_files(new_files)
            if self._prepared_policy is not self._gate.policy:  # retried after a StoreError
                self._invalidate_inherited_facts()

    def check_host_support(self) -> None:
        """Raise GatekeeperError if the host cannot enforce the policy."""
        if self._host is CODEX and self._gate.policy.redactions:
            raise GatekeeperError(
                "the policy has `redact`, but Codex sends a failed tool's error and a running command's output to the"
                " model without calling a hook. Remove `redact`; to redact an MCP server, put `gatekeeper mcp` in"
                " front of it"
            )

    def has_required_files(self) -> bool:
        """Return whether the policy file and the store's main file still exist."""
        files = [str(shipped.get_path(self.settings.policy)), *self._gate.store.files()[:1]]
        return all(map(os.path.exists, files))

    def close(self) -> None:
        self._gate.close()


def _parse_event_json(raw_event: bytes) -> Any:
    try:
        return json.loads(raw_event)
    except ValueError as error:
        raise GatekeeperError(f"the event is not valid JSON: {error}") from None
