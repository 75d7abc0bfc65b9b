"""Inputs from the host: user messages, facts and records supplied without a call, and goals."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

import orjson

from gatekeeper.errors import Diagnostic, PolicyError
from gatekeeper.expr.compiler import evaluate_keys
from gatekeeper.expr.nodes import Node, Op
from gatekeeper.expr.parser import ExpressionError, Parser
from gatekeeper.policy.model import Policy
from gatekeeper.state import cells, dialogue, text_index
from gatekeeper.state.evaluation import EvaluationContext
from gatekeeper.state.pending import reset_guidance
from gatekeeper.state.rows import CallRow, Rows


class RunningCall(NamedTuple):
    call: str
    tool: str
    args: dict[str, Any]
    call_id: str | None
    time: float


class Message(NamedTuple):
    role: Literal["user", "assistant"]
    text: str


def _hash_message(message: Message) -> str:
    return hashlib.sha256(message.text.encode()).hexdigest()[:32] + ("" if message.role == "user" else message.role)


def append_user_message(view: EvaluationContext, text: str) -> None:
    """Store and index the user message `text`."""
    text_index.add_text(view.rows, "said", text)
    reset_guidance(view.rows)
    dialogue.begin_user_turn(view)
    _count_message(view.rows, Message("user", text))
    view.increment_epoch()


def append_message(view: EvaluationContext, message: Message) -> None:
    """Store `message` of the user or the assistant."""
    if message.role == "user":
        append_user_message(view, message.text)
    else:
        dialogue.append_assistant_message(view, message.text)
        _count_message(view.rows, message)


def _count_message(rows: Rows, message: Message) -> None:
    """Increment the stored number of occurrences of `message`, which `filter_new_messages` compares."""
    digest = _hash_message(message)
    rows.put("heard", digest, (rows.get("heard", digest) or 0) + 1)


def filter_new_messages(rows: Rows, history: list[Message]) -> list[Message]:
    """Return the messages of `history` that are not yet stored.

    A message is new if `history` holds it more often than it was stored, so a host may trim its history.
    """
    digests = list(map(_hash_message, history))
    occurrences: Counter[str] = Counter()
    new_messages = []
    for message, digest, stored_count in zip(history, digests, rows.get_many("heard", digests), strict=True):
        occurrences[digest] += 1
        if occurrences[digest] > (stored_count or 0):
            new_messages.append(message)
    return new_messages


def list_running_calls(view: EvaluationContext) -> list[RunningCall]:
    call_ids = list(view.header.running)
    calls = zip(call_ids, (CallRow(*row) for row in view.rows.get_many("call", call_ids)), strict=True)
    return [RunningCall(name, call.tool, orjson.loads(call.args), call.call_id, call.time) for name, call in calls]


def parse_goal(policy: Policy, source: str) -> Node:
    """Parse the goal expression `source` against the declarations of `policy`."""
    try:
        goal = Parser(policy.names).parse_condition(source)
        if "args" in goal.referenced_names or "tool" in goal.referenced_names:
            raise ExpressionError("a goal is about the session, so it has no `args` or `tool`")
    except ExpressionError as error:
        raise _to_policy_error(f"goal {source!r}", error) from None
    return goal


def _to_policy_error(subject: str, error: ExpressionError) -> PolicyError:
    """Convert the expression `error` to a PolicyError whose location is `subject`."""
    return PolicyError([Diagnostic(subject, 0, 0, error.message, error.suggestion)])


def write_given_state(view: EvaluationContext, facts: Iterable[str], records: Mapping[str, Any], shown: bool) -> None:
    """Write the `facts` and `records` that the host supplies. `shown` says that the model has seen the records."""
    entries: list[tuple[str, Op, Any]] = [
        *((fact, "fact", None) for fact in facts),
        *((name, "record", value) for name, value in records.items()),
    ]
    for source, op, value in entries:
        keys: Any
        try:
            node = Parser(view.policy.names).parse_effect_target(source, op)
            keys, unknown = evaluate_keys(node, {}, view)
            if unknown is not None or (op == "record" and None in keys):
                raise ExpressionError("its keys must be strings or integers")
        except ExpressionError as error:
            raise _to_policy_error(f"{op} {source!r}", error) from None
        declaration = view.policy.declarations[node.value]
        origin = cells.Source(value, f"{view.header.token}-given", view.now, shown)
        cells.write_cell(view.get_scope(declaration.shared), declaration.table, keys, True, None, origin)
    view.increment_epoch()
