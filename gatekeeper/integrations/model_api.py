"""Gates an agent from between it and its model, given only the requests and replies of the model API.

The agent runs its own tools. A blocked call is removed from the reply, and results arrive with the next request.
"""

import os
import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import Unpack

from gatekeeper.decision.decision import Decision
from gatekeeper.errors import GatekeeperError
from gatekeeper.execution.drivers import IoGenerator, RunRequest
from gatekeeper.execution.invoke import (
    ToolCall,
    record_outcome,
    reject_direct_run,
    release_call,
    resolve_decision,
    run_store_operation,
)
from gatekeeper.gate import Gate
from gatekeeper.integration_state import StateTable
from gatekeeper.integrations.adapter import Adapter, flatten_text_content
from gatekeeper.integrations.api_formats import SYSTEM_REMINDER, ApiFormat, ToolRequest, extract_dialogue
from gatekeeper.integrations.guidance import GUIDANCE_PREFIX, GuidanceOptions
from gatekeeper.integrations.redaction_cache import RedactionCache
from gatekeeper.session import Session
from gatekeeper.state.payloads import Json

# How often the model is asked again within one request, after its calls were all blocked or it stopped too early.
MAX_RETRIES = 4
# Request fields with which a call would bypass the gate, or the provider would hold a conversation that differs
# from the agent's, and what is expected in their place.
_UNSUPPORTED_FIELDS = {
    "functions": "`tools`",
    "previous_response_id": "the whole conversation in `input`",
    "conversation": "the whole conversation in `input`",
    "prompt": "`instructions` and `tools`",
    "background": "a request that waits for its reply",
}

# How agent frameworks begin the result of a tool that raised: "Error: ...", "An error occurred", "KeyError: ...",
# a traceback, or an object whose first field is an error.
_ERROR_PREFIX = re.compile(
    r"""\s*(?:error|an error occurred|traceback \(|[\w.]{0,80}(?:error|exception):"""
    r"""|\{\s*["']error["']\s*:\s*(?:["'][^"']|\{\s*["']|true))""",
    re.IGNORECASE,
)

# Sends a conversation to the model, and returns the items of its reply.
CallModel = Callable[[list[Json]], Awaitable[list[Json]]]

# The denials of calls that were removed from a reply whose other calls ran. The next request delivers them.
_UNDELIVERED = StateTable[str]("undelivered denials")


class ModelApiGate:
    """Checks the requests that an agent sends to its model in `api_format`, and the tool calls that come back."""

    def __init__(
        self, host: str, gate: Gate, api_format: ApiFormat, ungated: Iterable[str], **options: Unpack[GuidanceOptions]
    ) -> None:
        self.format = api_format
        self._adapter = Adapter(host, gate, None, ungated, **options)
        self._redaction_cache = RedactionCache()

    def check_request(self, request: Json) -> None:
        """Raise GatekeeperError if the reply to `request` could hold a call that the gate would not see."""
        tools = request.get("tools") or ()
        hosted = self.format.find_hosted_tools(tools)
        self._adapter.reject_ungated_tools([*hosted, *filter(request.get, ["web_search_options", "mcp_servers"])])
        for field in filter(request.get, _UNSUPPORTED_FIELDS):
            raise GatekeeperError(
                f"the gate cannot check a request with `{field}`; expected {_UNSUPPORTED_FIELDS[field]}"
            )
        if tools and (request.get("n") or 1) != 1:
            raise GatekeeperError(f"n is {request['n']}, but with tools the gate can reserve for only one choice")

    def get_conversation(self, request: Json) -> list[Json]:
        """Return the items of the conversation in `request`."""
        items = request.get(self.format.conversation_field) or []
        return [{"role": "user", "content": items}] if isinstance(items, str) else items

    def involves_tools(self, request: Json) -> bool:
        """Return whether `request` offers tools or holds their results."""
        return bool(request.get("tools")) or any(map(self.format.list_results, self.get_conversation(request)))

    def prepare_request(self, session: Session, request: Json) -> IoGenerator[None]:
        """Record the new results and messages of `request`, then redact its results and add guidance, in place."""
        self._adapter.guide.apply_goal(session)
        items = self.get_conversation(request)
        finished_tool = yield from self._record_results(session, items)
        yield from run_store_operation(session, self._redact_results, session, items)
        if not request.get("tools"):  # such as a request for a summary, whose "user" is the agent
            return
        dialogue = [(role, SYSTEM_REMINDER.sub("", text).strip()) for role, text in extract_dialogue(items)]
        yield from self._adapter.record_history(session, dialogue)
        if items and (results := self.format.list_results(items[-1])):
            notes = [(yield from run_store_operation(session, _pop_undelivered_denials, session))]
            if finished_tool:
                notes.append((yield from self._adapter.guide.get_next_action(session, finished_tool)))
            self.format.append_to_result(results[-1], "\n".join(filter(None, notes)))

    def _record_results(self, session: Session, items: Sequence[Json]) -> IoGenerator[str | None]:
        """Record the outcome of each running call in `items`, and return the tool of the last call."""
        # Some models reuse ids, so only the latest call with an id, and a result that follows it, count.
        calls: dict[str, ToolRequest] = {}
        results: dict[str, Json] = {}
        for item in items:
            for call in self.format.list_calls([item]):
                calls.pop(call.id, None)
                results.pop(call.id, None)
                calls[call.id] = call
            results.update((str(r.get(self.format.result_id_field)), r) for r in self.format.list_results(item))
        if not calls:
            return None
        running = {(c.tool, c.call_id): c.call for c in (yield from run_store_operation(session, session.running))}
        for call in calls.values():
            if (running_call := running.get((call.tool, call.id))) is None:
                continue
            fields = results.get(call.id, {})
            result = flatten_text_content(fields.get(self.format.result_content_field))
            # Not every format has an error flag, so without `failed_if` an apparent error is not taken for a success.
            looks_failed = "is_error" not in fields and _ERROR_PREFIX.match(str(result))
            if not fields or (looks_failed and not session.policy.get_tool(call.tool).failed_if):
                yield from record_outcome(session, running_call, error="the agent reported no success", outcome="lost")
            else:
                yield from record_outcome(session, running_call, result, error=fields.get("is_error") is True)
        return call.tool

    def _redact_results(self, session: Session, items: Sequence[Json]) -> None:
        """Redact every tool result in `items`, since the agent resends its unredacted conversation each time."""
        tools_by_call_id: dict[str | None, str] = {}
        field = self.format.result_content_field
        for item in items:
            tools_by_call_id.update((call.id, call.tool) for call in self.format.list_calls([item]))
            for result in self.format.list_results(item):
                tool = tools_by_call_id.get(result.get(self.format.result_id_field)) or str(result.get("name"))
                if field in result:
                    redactor = session.policy.get_tool(tool).redactor
                    result[field] = self._redaction_cache.redact_result(redactor, result[field])

    def check_reply(
        self, session: Session, request: Json, reply: list[Json], call_model: CallModel
    ) -> IoGenerator[list[Json]]:
        """Return the items for the agent: those of `reply`, or of a later reply, with only the allowed calls."""
        self._adapter.guide.apply_goal(session)
        conversation = list(self.get_conversation(request))
        for retries_left in range(MAX_RETRIES, -1, -1):
            self._adapter.reject_ungated_tools(self.format.find_hosted_calls(reply))
            yield from run_store_operation(session, self._replace_reused_ids, session, conversation, reply)
            calls = self.format.list_calls(reply)
            denials = yield from self._check_calls(session, calls)
            if len(denials) < len(calls):
                if not denials:
                    return reply
                reasons = "\n".join(self._format_late_denial(decision) for _, decision in denials)
                yield from run_store_operation(session, session.integration_state.set_value, _UNDELIVERED, "", reasons)
                return self.format.remove_calls(reply, [call for call, _ in denials])
            texts = [self._format_denial(decision) for _, decision in denials]
            if not retries_left:
                break
            results = [self.format.format_result(call.id, text, True) for call, text in zip(calls, texts, strict=True)]
            feedback = self.format.build_result_items(results)
            if not calls:
                if not (guidance := (yield from self._adapter.request_continuation(session))):
                    break
                feedback = [{"role": "user", "content": guidance}]
            conversation += [*reply, *feedback]
            reply = yield RunRequest(partial(call_model, conversation), True)
        return [self.format.build_assistant_item("\n".join(texts))] if texts else reply

    def _replace_reused_ids(self, session: Session, conversation: Sequence[Json], reply: Sequence[Json]) -> None:
        """Give a new id, in place, to each call in `reply` whose id is empty, in `conversation` or still running.

        Otherwise the result of an earlier call would be recorded for it when the agent retries a request.
        """
        if not (calls := self.format.list_calls(reply)):
            return
        used_ids = {call.id for call in self.format.list_calls(conversation)} | {c.call_id for c in session.running()}
        for call in calls:
            if not call.id or call.id in used_ids:
                call.source[self.format.call_id_field] = f"call_{os.urandom(12).hex()}"
            used_ids.add(call.id)

    def _format_denial(self, decision: Decision) -> str:
        """Return the message of `decision` for the model, after the approval's id if the verdict is "ask"."""
        approval = f"The approval's id is {decision.approval_id}.\n" if decision.verdict == "ask" else ""
        return approval + self._adapter.guide.format_denial(decision)

    def _format_late_denial(self, decision: Decision) -> str:
        """Format a denial that follows the results of other calls, after which its step may be out of date."""
        text, has_steps = self._format_denial(decision), decision.remedy and decision.remedy.steps
        return GUIDANCE_PREFIX + (decision.message.rpartition("\n")[0] if has_steps else text)

    def _check_calls(
        self, session: Session, calls: Sequence[ToolRequest]
    ) -> IoGenerator[list[tuple[ToolRequest, Decision]]]:
        """Return each blocked one of `calls` with its decision. The others are now reserved."""
        decisions: list[Decision] = []
        try:
            for call in calls:
                decisions.append((yield from self._check_call(session, call)))
        except GeneratorExit:
            raise
        except BaseException:  # as on a cancellation, the agent gets none of the calls
            yield from run_store_operation(session, _release_calls, session, decisions)
            raise
        return [(call, decision) for call, decision in zip(calls, decisions, strict=True) if not decision.allowed]

    def _check_call(self, session: Session, call: ToolRequest) -> IoGenerator[Decision]:
        tool_call = ToolCall(call.tool, call.args, reject_direct_run, call_id=call.id or None)
        # A sibling cannot finish before this reply is delivered, so waiting for one is futile.
        decision = yield from resolve_decision(session, tool_call, None, self._adapter.gate.approver, max_wait=0)
        if decision.repeated:  # a concurrent request reused the id, and each call needs a reservation of its own
            return (yield from resolve_decision(session, tool_call._replace(call_id=None), None, None, max_wait=0))
        return decision


def _release_calls(session: Session, decisions: Iterable[Decision]) -> None:
    """Record as not run the call that each of `decisions` has reserved."""
    for decision in decisions:
        release_call(session, decision)


def _pop_undelivered_denials(session: Session) -> str:
    """Remove and return the stored denial text of `session` that the model has not yet received."""
    if denials := session.integration_state.get_value(_UNDELIVERED, ""):
        session.integration_state.set_value(_UNDELIVERED, "", None)
    return denials or ""
