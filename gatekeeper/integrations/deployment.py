"""Opens the gate of a long-running command, and keeps its policy in step with the files."""

import json
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Literal, NamedTuple, Unpack

from gatekeeper.errors import describe_error
from gatekeeper.expr.template import escape_unprintable
from gatekeeper.gate import TEXT_POLICY_NAME, Gate, GateOptions
from gatekeeper.integrations import partial_writes
from gatekeeper.notifications import Notifier
from gatekeeper.policy import shipped
from gatekeeper.policy.loader import Functions, has_changed_sources, load_policy, reread_policy
from gatekeeper.policy.model import Policy
from gatekeeper.stores import Store

POLL_SECONDS = 0.5
# How long any changed file must stay the same before it is loaded.
_SETTLE_SECONDS = 0.25


class _LongRunningGate(Gate):
    """A gate whose `memory://` store has a bounded size in memory."""

    def _open_store(self, url: str) -> Store:
        if url != "memory://":
            return super()._open_store(url)
        from gatekeeper.stores.spilling import SpillingStore

        return SpillingStore()


@dataclass(frozen=True)
class RolloutSettings:
    """The options `--mode`, `--functions` and `--candidate`."""

    mode: Literal["enforce", "shadow"] = "enforce"
    functions: str | None = None
    candidate: str | None = None
    # False for a hook, whose working directory the agent can write to.
    search_cwd: bool = True
    # False for a hook process outside its worker, whose reply must not wait for a notification.
    delivers_notifications: bool = True
    # Holds the policies in use. A replacement worker starts from it, since their own files may be invalid by then.
    snapshot_file: Path | None = None

    def open_gate(self, policy: str, **options: Unpack[GateOptions]) -> Gate:
        """Return a gate for `policy` with these settings and `options`."""
        options["mode"], function_files = self.mode, list[str]()
        if notifier := Notifier.from_environment():
            notifier.delivers, options["notifier"] = self.delivers_notifications, notifier
        if self.functions:
            from gatekeeper.policy.user_modules import load_functions

            options["functions"], function_files = load_functions(self.functions, search_cwd=self.search_cwd)
        snapshot = _load_snapshot(self.snapshot_file, options.get("functions"))
        with ExitStack() as stack:
            gate = stack.enter_context(_LongRunningGate(snapshot.get("policy", policy), **options))
            gate.protect_files(function_files)
            gate.set_candidate(snapshot.get("candidate", self.candidate))
            stack.pop_all()
        return gate


def save_snapshot(file: Path, gate: Gate) -> None:
    """Atomically replace `file` with the source text of the policy and the candidate of `gate`."""
    policies = {"policy": gate.policy, "candidate": gate.candidate}
    temporary_file = file.with_suffix(f".{os.getpid()}")
    temporary_file.write_text(json.dumps({role: policy.sources for role, policy in policies.items() if policy}))
    temporary_file.replace(file)


def _load_snapshot(file: Path | None, functions: Functions | None) -> dict[str, Policy]:
    """Return by role the policies that `save_snapshot` wrote to `file`, or none if there is no such file."""
    policies = {}
    for role, sources in (json.loads(file.read_bytes()) if file and file.exists() else {}).items():
        policy = policies[role] = load_policy(next(iter(sources)), functions, sources)
        policy.gate_files += (str(shipped.get_path(name).absolute()) for name in sources)
    return policies


@contextmanager
def watch_policy(gate: Gate, snapshot_file: Path | None = None) -> Iterator[None]:
    """Reload the policy and the candidate of `gate` when a file changes, and on SIGHUP, while the context is open.

    Each reload is saved to `snapshot_file`.
    """
    watcher = _PolicyWatcher(gate, snapshot_file)
    thread = threading.Thread(target=watcher.poll_until_stopped, name="gatekeeper-reload", daemon=True)
    with ExitStack() as stack:
        if hasattr(signal, "SIGHUP") and threading.current_thread() is threading.main_thread():
            previous_handler = signal.signal(signal.SIGHUP, lambda *_: watcher.requests.put("reload"))
            stack.callback(signal.signal, signal.SIGHUP, previous_handler)
        thread.start()
        stack.callback(thread.join)
        stack.callback(watcher.requests.put, "stop")
        yield


class _PendingPolicy(NamedTuple):
    """A changed policy that is not installed yet, and the monotonic time at which it was read."""

    policy: Policy
    read_time: float


def _get_settle_seconds(current: Policy, changed: Policy) -> float:
    """Return how long the files of `changed` must stay the same before it replaces `current`."""
    old_data, new_data = ({item.file: item.data for item in policy.documents} for policy in (current, changed))
    is_truncated = partial_writes.may_be_truncated(old_data, new_data)
    return partial_writes.get_debounce_seconds(map(shipped.get_path, changed.sources), is_truncated)


class _PolicyWatcher:
    """Polls the files of a gate's policy and candidate, and reloads them."""

    def __init__(self, gate: Gate, snapshot_file: Path | None) -> None:
        self._gate, self._snapshot_file = gate, snapshot_file
        self._pending_by_role: dict[str, _PendingPolicy] = {}
        # Unlike an Event, it is safe to use in a signal handler.
        self.requests: SimpleQueue[Literal["reload", "stop"]] = SimpleQueue()

    def poll_until_stopped(self) -> None:
        """Reload the policy and the candidate when they change or on request, until "stop" is requested."""
        gate = self._gate
        while True:
            request = None
            with suppress(Empty):
                request = self.requests.get(timeout=POLL_SECONDS)
            if request == "stop":
                return
            self._reload_if_changed("policy", gate.policy, gate.reload, is_requested=bool(request))
            if gate.candidate:
                self._reload_if_changed("candidate", gate.candidate, gate.set_candidate, is_requested=bool(request))

    def _reload_if_changed(
        self, role: str, current: Policy, install: Callable[[Policy], None], *, is_requested: bool
    ) -> None:
        """Reread the files of `current` and `install` the result, or record and log why that failed."""
        if TEXT_POLICY_NAME in current.sources:
            return  # it has no file to reread
        errors = self._gate.reload_errors
        try:
            # After a failure it always rereads: the cause may be in a newly included file, or in the store.
            if not (is_requested or role in errors or has_changed_sources(current)):
                self._pending_by_role.pop(role, None)
                return
            policy = reread_policy(current) if is_requested else self._read_settled_policy(role, current)
            if policy is None:
                return
            install(policy)
        except Exception as error:
            previous_cause, errors[role] = errors.get(role), describe_error(error)
            if is_requested or errors[role] != previous_cause:
                write_log(f"the {role} was not reloaded, so {current.digest} stays in use: {errors[role]}")
        else:
            errors.pop(role, None)
            if self._snapshot_file:
                try:
                    save_snapshot(self._snapshot_file, self._gate)
                except OSError as error:
                    write_log(f"cannot write {self._snapshot_file}, from which new workers start: {error.strerror}")
            write_log(f"reloaded the {role}: {policy.digest}")

    def _read_settled_policy(self, role: str, current: Policy) -> Policy | None:
        """Return the policy in the files of `current`, or None while they may be partly written."""
        pending = self._pending_by_role.pop(role, None)
        is_new = pending is None or has_changed_sources(pending.policy)
        if pending is None or is_new:
            pending = _PendingPolicy(reread_policy(current), time.monotonic())
            time.sleep(_SETTLE_SECONDS)
        # This precedes the comparison of the text, which then sees the last part from a writer that has just closed.
        settle_seconds = _get_settle_seconds(current, pending.policy)
        if has_changed_sources(pending.policy):
            return None
        if time.monotonic() - pending.read_time >= settle_seconds:
            return pending.policy
        if is_new:
            write_log(f"the changed {role} may be partly written; waiting up to {settle_seconds:g} s, or for SIGHUP")
        self._pending_by_role[role] = pending
        return None


def write_log(message: str) -> None:
    """Write `message` to standard error with a prefix and unprintable characters escaped, ignoring I/O errors."""
    with suppress(OSError):  # a closed terminal must not stop the reloads
        sys.stderr.write("gatekeeper: " + "".join(f"{escape_unprintable(line)}\n" for line in message.splitlines()))
        sys.stderr.flush()
