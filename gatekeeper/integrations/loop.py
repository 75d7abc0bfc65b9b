"""Runs the tool calls in an OpenAI or Anthropic API reply through the gate. Needs neither SDK."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Unpack

from gatekeeper.errors import ToolFailed
from gatekeeper.execution.decorator import GatedFunction
from gatekeeper.execution.drivers import IoGenerator, run_async, run_sync
from gatekeeper.execution.invoke import ToolCall, redact_value
from gatekeeper.gate import Gate
from gatekeeper.integrations.adapter import Adapter, AdapterReply, SessionSource
from gatekeeper.integrations.api_formats import CHAT, MESSAGES, RESPONSES, ApiFormat, ToolRequest, extract_dialogue
from gatekeeper.integrations.guidance import GuidanceOptions, ToolConstraint
from gatekeeper.session import Session
from gatekeeper.state.payloads import PayloadError, read_arguments, read_result

Functions = Iterable[Callable[..., Any]] | Mapping[str, Callable[..., Any]]
Message = dict[str, Any]


class _ToolRunner:
    """Runs `functions` through `gate` for one API format. A callable `session` receives the model's reply."""

    _format: ApiFormat

    def __init__(
        self,
        gate: Gate,
        functions: Functions,
        *,
        session: SessionSource = None,
        ungated: Iterable[str] = (),
        **guidance_options: Unpack[GuidanceOptions],
    ) -> None:
        functions_by_name = functions if isinstance(functions, Mapping) else {f.__name__: f for f in functions}
        self._functions = {name: GatedFunction(function, name, ()) for name, function in functions_by_name.items()}
        self._adapter = Adapter("a tool loop", gate, session, ungated, filter_tools=True, **guidance_options)

    def run(self, reply: Any) -> list[Message]:
        """Run the calls in `reply` in order. Return the messages to append, which are none if the agent is done.

        A reply without calls gets a message that sends the agent back if a completion rule or the goal is unmet.
        """
        return run_sync(self._run_calls(reply))

    async def arun(self, reply: Any) -> list[Message]:
        """Run the calls in `reply` as `run` does, asynchronously."""
        return await run_async(self._run_calls(reply))

    def offer(self, definitions: Iterable[Message]) -> list[Message]:
        """Return the API's tool `definitions` without the hidden tools. Raise Ungated for a hosted tool."""
        definitions = list(definitions)
        self._adapter.reject_ungated_tools(self._find_hosted_tools(definitions))
        hidden_tools = run_sync(self._adapter.get_hidden_tools(self._adapter.get_session(None)))
        return [d for d in definitions if d.get("function", d).get("name") not in hidden_tools]

    def build_request(self, definitions: Iterable[Message]) -> Message:
        """Return the `tools` field of the next request, and its `tool_choice` if `constrain` applies to it."""
        definitions = list(definitions)
        self._adapter.reject_ungated_tools(self._find_hosted_tools(definitions))
        names = (definition.get("function", definition).get("name") for definition in definitions)
        constraint = run_sync(self._adapter.guide.get_constraint(self._adapter.get_session(None), names))
        if constraint is None:
            return {"tools": definitions}
        return self._format.constrain_request([_restrict_definition(d, constraint) for d in definitions], constraint)

    def _find_hosted_tools(self, definitions: list[Message]) -> Iterable[str]:
        """Return the names of the built-in tools in `definitions` that the provider runs."""
        return self._format.find_hosted_tools(definitions)

    def _run_calls(self, reply: Any) -> IoGenerator[list[Message]]:
        """Run the tool calls in the model's `reply`, and return the messages to append to the conversation."""
        session = self._adapter.get_session(reply)
        items = self._get_items(dict(reply) if isinstance(reply, Mapping) else reply.model_dump())
        self._adapter.reject_ungated_tools(self._format.find_hosted_calls(items))
        requests = self._format.list_calls(items)
        texts = (text for role, text in extract_dialogue(items) if role == "assistant")
        yield from self._adapter.record_message(session, "assistant", texts)
        if not requests:
            continuation = yield from self._adapter.request_continuation(session)
            return [{"role": "user", "content": continuation}] if continuation else []
        results = []
        for request in requests:
            outcome = yield from self._run_call(session, request)
            results.append(self._format.format_result(request.id, _serialize_result(outcome.value), outcome.is_error))
        # Guidance after an earlier call could name a call that this reply has already made.
        if not outcome.is_error:
            guidance = yield from self._adapter.guide.get_next_action(session, request.tool)
            self._format.append_to_result(results[-1], guidance)
        return self._format.build_result_items(results)

    def _run_call(self, session: Session, request: ToolRequest) -> IoGenerator[AdapterReply]:
        """Run `request` through the gate. An exception becomes an error reply."""

        def raise_unknown_tool(_: dict[str, Any]) -> None:
            raise ToolFailed(f"there is no tool {request.tool} that takes these arguments")

        # A call that matches no function is still checked, so that it is traced and the denial names the cause.
        call = self._bind_call(request.tool, request.args) or ToolCall(request.tool, request.args, raise_unknown_tool)
        try:
            return (yield from self._adapter.run_call(session, call._replace(call_id=request.id), self._bind_call))
        except Exception as error:  # the API requires a result for every call, and the others have run
            text = f"{request.tool} raised {type(error).__name__}: {error}"
            return AdapterReply((yield from redact_value(session, request.tool, text)), True)

    def _bind_call(self, tool: str, args: Any) -> ToolCall | None:
        """Return a ToolCall for the function `tool`, or None if there is none or `args` do not fit it."""
        try:
            return self._functions[tool].build_lookup(read_arguments(args)[0], {}) if tool in self._functions else None
        except PayloadError:
            return None

    def _get_items(self, reply: Message) -> list[Message]:
        """Return the conversation items in `reply`."""
        return [reply]


class ChatTools(_ToolRunner):
    """For OpenAI's Chat Completions. The reply is the assistant's message, `completion.choices[0].message`."""

    _format = CHAT

    def _get_items(self, reply: Message) -> list[Message]:
        if "role" not in reply:
            raise TypeError("give the assistant's message, such as completion.choices[0].message")
        return [reply]


class ResponsesTools(_ToolRunner):
    """For OpenAI's Responses. The reply is the response."""

    _format = RESPONSES

    def _get_items(self, reply: Message) -> list[Message]:
        return list(reply["output"])


class AnthropicTools(_ToolRunner):
    """For Anthropic's Messages. The reply is the message."""

    _format = MESSAGES

    def _find_hosted_tools(self, definitions: list[Message]) -> Iterable[str]:
        """Return the names of Anthropic's built-in tools in `definitions`, except those that the application runs."""
        return (name for name in MESSAGES.find_hosted_tools(definitions) if name not in self._functions)


def _restrict_definition(definition: Message, constraint: ToolConstraint) -> Message:
    """Return the tool `definition` with the known arguments of `constraint` fixed in its schema."""
    if "function" in definition:
        return {**definition, "function": _restrict_definition(definition["function"], constraint)}
    schema_keys = (key for key in ("parameters", "input_schema") if definition.get(key))
    return definition | {key: constraint.restrict_schema(definition["name"], definition[key]) for key in schema_keys}


def _serialize_result(result: Any) -> str:
    """Return a tool's `result` as text for the model, or an explanation if it cannot be serialized."""
    try:
        return read_result(result)[1]
    except PayloadError as error:
        return f"The tool ran, but its result is {error}."
