"""The gate: a policy, with the store and the trace that its sessions use."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict, TypeVar, Unpack, get_args, overload

from gatekeeper.decision.decision import Decision
from gatekeeper.errors import PolicyError
from gatekeeper.execution.decorator import GatedFunction, wrap_function
from gatekeeper.execution.invoke import Approver
from gatekeeper.execution.offloading import wait_for_abandoned
from gatekeeper.notifications import NotificationDelivery, Notifier
from gatekeeper.policy import shipped
from gatekeeper.policy.loader import Functions, load_policy, reread_policy
from gatekeeper.policy.model import Policy
from gatekeeper.runtime import ReplayOptions, Runtime
from gatekeeper.session import Outcome, Session, get_current_session
from gatekeeper.state import approvals
from gatekeeper.state.approval_history import ApprovalHistory, read_history
from gatekeeper.state.approvals import Approval
from gatekeeper.state.outcomes import UnfinishedStatus
from gatekeeper.state.payloads import replace_surrogates
from gatekeeper.state.quorum import Identity, create_identity
from gatekeeper.stores import MemoryStore, Store, open_store
from gatekeeper.stores.base import NO_SESSION
from gatekeeper.stores.limit_partitions import register_partitions
from gatekeeper.tracing.metrics import Meter, Sample
from gatekeeper.tracing.tracer import TraceDestination, Tracer

F = TypeVar("F", bound=Callable[..., Any])

MAX_SESSION_ID = 512
TEXT_POLICY_NAME = "<policy>"


class GateOptions(TypedDict, total=False):
    store: str | Store | None
    trace: TraceDestination | None
    trace_key: str | bytes | None
    mode: Literal["enforce", "shadow"]
    functions: Functions | None
    approver: Approver | None
    notifier: Notifier | None
    log_content: bool
    clock: Callable[[], float]


class Gate:
    """Decides tool calls under one policy. It creates sessions, wraps functions and answers approvals."""

    def __init__(
        self,
        policy: Policy | str | os.PathLike[str],
        *,
        store: str | Store | None = None,
        trace: TraceDestination | None = None,
        trace_key: str | bytes | None = None,
        mode: Literal["enforce", "shadow"] = "enforce",
        functions: Functions | None = None,
        approver: Approver | None = None,
        notifier: Notifier | None = None,
        log_content: bool = False,
        clock: Callable[[], float] = time.time,
    ) -> None:
        """Load `policy`: a file, a shipped policy's name or another gate's `.policy`. PolicyError lists every error."""
        if mode not in ("enforce", "shadow"):
            raise ValueError(f'mode must be "enforce" or "shadow", not {mode!r}')
        if not (store is None or isinstance(store, str | Store)):
            raise TypeError(f'store must be a URL such as "sqlite:///gate.db", not a {type(store).__name__}')
        if not (approver is None or callable(approver)):
            raise TypeError(f"approver must be a function that takes an Approval, not a {type(approver).__name__}")
        if not (notifier is None or isinstance(notifier, Notifier)):
            raise TypeError(f"notifier must be a gatekeeper.Notifier, not a {type(notifier).__name__}")
        if isinstance(policy, str) and "\n" in policy:
            raise ValueError("this takes a policy's file; for its text, use Gate.from_text")
        self._store_is_explicit = store is not None
        loaded_policy = self._require_store(policy if isinstance(policy, Policy) else load_policy(policy, functions))
        key = trace_key or os.environ.get("GATEKEEPER_TRACE_KEY")
        tracer = Tracer(trace, key.encode() if isinstance(key, str) else key, log_content)
        opened_store = store if isinstance(store, Store) else self._open_store("memory://" if store is None else store)
        self.runtime = Runtime(loaded_policy, opened_store, tracer, clock, mode == "shadow")
        self._own_files = [*opened_store.files(), *tracer.list_files()]
        try:
            register_partitions(loaded_policy, opened_store, clock())
        except BaseException:
            if opened_store is not store:
                opened_store.close()
            raise
        self._install_policy(loaded_policy)
        self.approver = approver
        self._functions: dict[str, GatedFunction] = {}
        self.runtime.notification_target_ids = list(notifier.senders) if notifier else []
        self._delivery = NotificationDelivery(self.runtime, notifier) if notifier and notifier.delivers else None

    def _open_store(self, url: str) -> Store:
        """Open the store at `url`. For subclasses."""
        return open_store(url)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], **options: Unpack[GateOptions]) -> Gate:
        """Create a gate from the policy file at `path`."""
        return cls(path, **options)

    @classmethod
    def from_text(cls, text: str, **options: Unpack[GateOptions]) -> Gate:
        """Create a gate from the YAML policy in `text`."""
        if not isinstance(text, str):
            raise TypeError(f"from_text takes a str, not a {type(text).__name__}; for a file, use Gate.from_file")
        return cls(load_policy(TEXT_POLICY_NAME, options.get("functions"), {TEXT_POLICY_NAME: text}), **options)

    @property
    def policy(self) -> Policy:
        return self.runtime.policy

    @property
    def store(self) -> Store:
        return self.runtime.store

    def _require_store(self, policy: Policy) -> Policy:
        """Return `policy`, or raise PolicyError if it shares state and no store was given."""
        if policy.has_shared_state and not self._store_is_explicit:
            message = "the policy shares state between sessions, so it needs an explicit store"
            hint = 'pass store="memory://" for one process, or a database that all workers use'
            raise PolicyError.from_line(next(iter(policy.sources)), 0, message, hint)
        return policy

    def reload(self, path: Policy | str | os.PathLike[str] | None = None) -> None:
        """Reload the policy file, or load `path`. An invalid file raises PolicyError and the old policy stays."""
        if not path and self._file == TEXT_POLICY_NAME:
            raise ValueError("this gate was made from text, so give reload the file to read")
        policy = path if isinstance(path, Policy) else reread_policy(self.policy, path or self._file)
        register_partitions(self._require_store(policy), self.runtime.store, self.runtime.clock())
        self._install_policy(policy)

    @property
    def candidate(self) -> Policy | None:
        return self.runtime.candidate

    def set_candidate(self, path: Policy | str | os.PathLike[str] | None) -> None:
        """Run the policy at `path` in shadow beside the enforced one, and trace where they differ. None stops it."""
        candidate = path if path is None or isinstance(path, Policy) else reread_policy(self.policy, path)
        if candidate:
            candidate.gate_files += [file for file in self.policy.gate_files if file not in candidate.gate_files]
        self.runtime.candidate = candidate

    @property
    def reload_errors(self) -> dict[str, str]:
        """By "policy" or "candidate", why its latest automatic reload failed."""
        return self.runtime.reload_errors

    def protect_files(self, files: Sequence[str]) -> None:
        """Add `files` to `gate_files()`, for this policy and any that replaces it."""
        self._own_files += files
        self._install_policy(self.policy)

    def _install_policy(self, policy: Policy) -> None:
        """Make `policy` the one in force, and register the gate's own files with it."""
        policy.gate_files += [file for file in self._own_files if file not in policy.gate_files]
        file = next(iter(policy.sources))
        self._file = file if file == TEXT_POLICY_NAME or file.startswith(shipped.PREFIX) else str(Path(file).absolute())
        self.runtime.policy = policy

    def session(
        self, session_id: str | None = None, *, context: Mapping[str, Any] | None = None, goal: str | None = None
    ) -> Session:
        """Return the session `session_id`, new or resumed. `context` and `goal` belong to the returned object."""
        if session_id is None:
            session_id = os.urandom(12).hex()
        is_valid = (
            isinstance(session_id, str) and "\0" not in session_id and session_id == replace_surrogates(session_id)
        )
        if not is_valid or not 0 < len(session_id) <= MAX_SESSION_ID:
            raise ValueError(f"a session's id must be text of 1 to {MAX_SESSION_ID} characters")
        return Session(self.runtime, session_id, context, goal)

    def get_current_session(self) -> Session | None:
        """Return the session of the innermost `with session:` block that belongs to this gate."""
        return get_current_session(self.runtime)

    @overload
    def tool(self, function: F, /, *, name: str | None = None, ignore: Iterable[str] = ()) -> F: ...
    @overload
    def tool(self, /, *, name: str | None = None, ignore: Iterable[str] = ()) -> Callable[[F], F]: ...
    def tool(self, function: Any = None, /, *, name: str | None = None, ignore: Iterable[str] = ()) -> Any:
        """Gate a function, sync or async. A call that is not allowed raises Blocked."""
        if function is None:
            return lambda function: self.tool(function, name=name, ignore=ignore)
        if not callable(function) or not (name or hasattr(function, "__name__")):
            raise TypeError('gate.tool takes a function; to name the tool, write gate.tool(name="...")')
        gated = GatedFunction(function, name or function.__name__, [ignore] if isinstance(ignore, str) else ignore)
        self._functions[gated.name] = gated
        return wrap_function(gated, self.runtime, self._functions, lambda: self.approver)

    def approve(
        self, approval_id: str | None, *, by: str, roles: Sequence[str] = (), note: str | None = None
    ) -> Approval:
        """Approve `approval_id` as `by`, who has `roles`, or raise ApprovalError.

        The approval stays pending until it has its quorum. The call is decided again at its next check.
        """
        return self.answer_approval(str(approval_id), True, create_identity(by, roles), note)

    def reject(self, approval_id: str | None, *, by: str, note: str | None = None) -> Approval:
        """Reject the approval `approval_id`. `note` is passed on to the model."""
        return self.answer_approval(str(approval_id), False, create_identity(by), note)

    def answer_approval(self, approval_id: str, approved: bool, identity: Identity, note: str | None) -> Approval:
        """Approve or reject `approval_id` as `identity`, for an integration that authenticates its approvers."""
        return self.runtime.answer_approval(approval_id, approved, identity, note)

    def get_approval_history(self, approval: Approval) -> ApprovalHistory:
        """Return the user messages, calls and answered approvals that preceded `approval` in its session."""
        with self.store.transaction(approval.session, None, writes=False) as (rows, shared):
            return read_history(rows, shared, approval, self.runtime.clock())

    def get_approval(self, approval_id: str) -> Approval:
        """Return the approval `approval_id`, or raise ApprovalError if there is none."""
        with self.store.transaction(NO_SESSION, None, writes=False) as (_, shared):
            return approvals.get_approval(shared, approval_id, self.runtime.clock())

    def approvals(self, status: approvals.ApprovalStatus | None = "pending") -> list[Approval]:
        """Return the approvals with `status`, oldest first. None returns all."""
        if status not in (None, *get_args(approvals.ApprovalStatus)):
            raise ValueError(
                f"status must be one of {', '.join(get_args(approvals.ApprovalStatus))}, or None; not {status!r}"
            )
        return self.runtime.list_approvals(status)

    def settle(
        self,
        call: Decision | str,
        result: Any = None,
        *,
        session: str | None = None,
        error: object = None,
        outcome: UnfinishedStatus | None = None,
    ) -> Outcome | None:
        """Record the real outcome of a lost or running `call`: a Decision, or its `.call` with its `session`."""
        session = call.session if isinstance(call, Decision) else session
        if session is None:
            raise ValueError("give the decision that `check` returned, or its `call` and `session`")
        return self.session(session).record(call, result, error=error, outcome=outcome)

    def expire(self, idle_for: float) -> int:
        """End the sessions unused for `idle_for` seconds, unless they hold state in force. Return how many."""
        if not (isinstance(idle_for, int | float) and idle_for >= 0):
            raise ValueError(f"idle_for must be a number of seconds, 0 or more, not {idle_for!r}")
        return self.runtime.expire_sessions(self.runtime.clock() - idle_for)

    def check_store(self) -> None:
        """Raise StoreError if the store cannot be read."""
        with self.store.transaction(NO_SESSION, None, writes=False) as (_, shared):
            shared.get("approval", "")

    def add_meter(self, meter: Meter) -> None:
        """Report the metrics of every later event to `meter`."""
        self.runtime.tracer.meters.append(meter)

    def read_gauges(self) -> list[Sample]:
        """Return the current values of the approval and store gauges."""
        return self.runtime.read_gauges()

    def close(self) -> None:
        """Send due notifications and write unsaved outcomes, then close the store and the trace."""
        if self._delivery:
            self._delivery.close()
        wait_for_abandoned(self.runtime)
        self.runtime.retry_unsaved_outcomes(None)
        self.runtime.store.close()
        self.runtime.tracer.close()

    def __enter__(self) -> Gate:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()


class ReplayGate(Gate):
    """An in-memory gate for recorded steps, between which its policy, mode and state can be replaced."""

    def __init__(self, policy: Policy, clock: Callable[[], float], options: ReplayOptions) -> None:
        super().__init__(policy, store="memory://", clock=clock)
        self.runtime.replay_options = options

    def set_policy(self, policy: Policy) -> None:
        """Use `policy`, without the checks of `reload`. Each session migrates to it in its next transaction."""
        self.runtime.policy = policy

    def set_mode(self, mode: Literal["enforce", "shadow"]) -> None:
        self.runtime.shadow = mode == "shadow"

    def clear_state(self) -> None:
        """Discard every session and all shared state."""
        self.runtime.store = MemoryStore()
