"""A session's identity, and the inputs that do not come from tool calls: messages, given state and charges."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

from gatekeeper.expr.nodes import Node
from gatekeeper.integration_state import IntegrationState
from gatekeeper.policy.model import Policy
from gatekeeper.runtime import Runtime
from gatekeeper.state import inputs, usage
from gatekeeper.state.evaluation import EvaluationContext
from gatekeeper.state.payloads import (
    PayloadError,
    copy_as_json,
    read_arguments,
    read_result,
)
from gatekeeper.state.pending import get_pending_call
from gatekeeper.state.quorum import Identity
from gatekeeper.state.rows import CallRow
from gatekeeper.tracing import events as trace
from gatekeeper.tracing.events import Event

if TYPE_CHECKING:
    from gatekeeper.state.model import State

Arguments = Mapping[str, Any] | str | bytes | None

T = TypeVar("T")


class _Goal(NamedTuple):
    source: str
    policy: Policy
    node: Node


class BaseSession:
    """The part of `Session` that holds its id, context and goal, and writes the host's inputs to its state."""

    def __init__(self, runtime: Runtime, session_id: str, context: Mapping[str, Any] | None, goal: str | None) -> None:
        self.runtime = runtime
        self.id = session_id
        try:
            self._context = {} if context is None or context == {} else read_arguments(context)[0]
        except PayloadError as error:
            raise ValueError(f"the context is {error}") from None
        self.goal = goal
        # False while the last decision showed none, so that guidance costs such a session no transaction.
        self._may_have_pending_call = True

    @property
    def policy(self) -> Policy:
        return self.runtime.policy

    @property
    def is_shadow(self) -> bool:
        """Whether the gate is in shadow mode, in which it allows every call."""
        return self.runtime.shadow

    @property
    def integration_state(self) -> IntegrationState:
        return IntegrationState(self.runtime, self.id)

    @property
    def context(self) -> dict[str, Any]:
        """A copy of the session's context, which rules read as `context`."""
        return copy_as_json(self._context)[0]  # type: ignore[no-any-return]

    @property
    def goal(self) -> str | None:
        return self._goal.source if self._goal else None

    @goal.setter
    def goal(self, source: str | None) -> None:
        policy = self.runtime.policy
        self._goal = None if source is None else _Goal(source, policy, inputs.parse_goal(policy, source))

    @property
    def is_subagent(self) -> bool:
        """Whether `create_subagent` made this session, so that its context has `parent_agent`."""
        return "parent_agent" in self._context

    def _resolve_goal(self, view: EvaluationContext) -> Node | None:
        """Return the session's goal, parsed against the policy of `view`."""
        goal = self._goal
        if goal is None:
            return None
        return goal.node if goal.policy is view.policy else inputs.parse_goal(view.policy, goal.source)

    @property
    def state(self) -> State:
        """A frozen snapshot of the session's current state."""
        from gatekeeper.state.model import take_snapshot

        return self.runtime.inspect_state(self.id, self._context, lambda view: take_snapshot(view, self.goal))

    def inspect_state(self, read_state: Callable[[EvaluationContext], T]) -> T:
        """Return what `read_state` computes from the session's current state. For replay and analysis."""
        return self.runtime.inspect_state(self.id, self._context, read_state)

    def user_said(self, text: str) -> None:
        """Add the user message `text` to the session."""
        self._store_messages([inputs.Message("user", _validate_message(text))], only_new=False)

    def add_assistant_message(self, text: str) -> None:
        """Add `text`, which the model told the user, for `assistant_messages` and `disclosed`."""
        self._store_messages([inputs.Message("assistant", _validate_message(text))], only_new=False)

    def user_history(self, texts: Iterable[str]) -> None:
        """Add those of the user messages `texts` that are new, for a host that resends the whole conversation."""
        self.add_history(inputs.Message("user", text) for text in texts)

    def add_history(self, history: Iterable[tuple[Literal["user", "assistant"], str]]) -> None:
        """Add those of the (role, text) messages in `history` that are new, in order."""
        messages = [inputs.Message(role, _validate_message(text)) for role, text in history]
        if unknown_roles := {message.role for message in messages} - {"user", "assistant"}:
            raise ValueError(f'a role must be "user" or "assistant", not {unknown_roles.pop()!r}')
        # Usually no message is new, so check in a read-only transaction first.
        if messages and self.runtime.inspect_state(
            self.id, {}, lambda view: inputs.filter_new_messages(view.rows, messages)
        ):
            self._store_messages(messages, only_new=True)

    def _store_messages(self, messages: list[inputs.Message], only_new: bool) -> None:
        """Store and trace `messages` in one transaction. With `only_new`, skip those already stored."""

        def store_messages(view: EvaluationContext, events: list[Event] | None) -> None:
            for message in inputs.filter_new_messages(view.rows, messages) if only_new else messages:
                inputs.append_message(view, message)
                if events is not None:
                    kind = "message" if message.role == "user" else "assistant"
                    events.append(trace.create_event(kind, self.id, view.now, text=message.text))

        self.runtime.run_transaction(self.id, self._context, store_messages)

    def running(self) -> list[inputs.RunningCall]:
        """Return the calls that await an outcome, oldest first. `record` takes the `.call` of one, from any process."""
        return self.runtime.inspect_state(self.id, self._context, inputs.list_running_calls)

    def find_call(self, call: str) -> CallRow | None:
        """Return the stored tool, arguments and status of `call`, the `.call` of a decision, or None."""
        # Guidance usually follows, and needs no transaction of its own if no call is pending.
        row, self._may_have_pending_call = self.runtime.inspect_state(
            self.id, {}, lambda view: (view.rows.get("call", call), get_pending_call(view.rows) is not None)
        )
        return None if row is None else CallRow(*row)

    def answer_approval(self, approval_id: str, approved: bool, identity: Identity, note: str | None) -> None:
        """Approve or reject `approval_id` as `identity`, for an integration that has a session but not its gate."""
        self.runtime.answer_approval(approval_id, approved, identity, note)

    def given(
        self, facts: Iterable[str] = (), records: Mapping[str, Any] | None = None, *, shown: bool = False
    ) -> None:
        """Set facts, as in "refunded('A1')", and records, as in {"order['A1']": ...}, without a call.

        `shown` says that the model has seen the records, so that messages may quote them.
        """
        fact_sources = [facts] if isinstance(facts, str) else list(facts)
        try:
            values = copy_as_json(records or {})[0]
        except PayloadError as error:
            raise ValueError(f"the records are {error}") from None

        def write_state(view: EvaluationContext, events: list[Event] | None) -> None:
            inputs.write_given_state(view, fact_sources, values, shown)
            if events is not None:
                event = trace.create_event("given", self.id, view.now, facts=fact_sources, records=values, shown=shown)
                events.append(trace.add_replay_inputs(event, view))

        self.runtime.run_transaction(self.id, self._context, write_state)

    def charge(self, /, **amounts: float) -> None:
        """Add `amounts`, such as `tokens=1200`, to the usage of the limits with that `meter`."""

        def charge_meters(view: EvaluationContext, events: list[Event] | None) -> None:
            for meter, amount in amounts.items():
                usage.charge_meter(meter, amount, view)
            if events is not None:
                event = trace.create_event("charge", self.id, view.now, amounts=list(amounts.items()))
                events.append(trace.add_replay_inputs(event, view))

        self.runtime.run_transaction(self.id, self._context, charge_meters)


def _validate_message(text: str) -> str:
    """Return the message `text` in a form that can be stored, or raise ValueError if it is too large."""
    try:
        return read_result(text)[1]
    except PayloadError as error:
        raise ValueError(f"the message is {error}") from None
