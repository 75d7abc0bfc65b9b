"""A guardrail for the LiteLLM proxy, which gates the tool calls of any agent behind it."""

import hashlib
import json
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from gatekeeper.errors import GatekeeperError
from gatekeeper.execution.drivers import run_async
from gatekeeper.extras import require_extra
from gatekeeper.gate import Gate
from gatekeeper.integrations import api_streams
from gatekeeper.integrations.api_formats import CHAT, MESSAGES, RESPONSES, ApiFormat
from gatekeeper.integrations.guidance import GuidanceMode
from gatekeeper.integrations.model_api import ModelApiGate
from gatekeeper.session import Session
from gatekeeper.state.payloads import Json

with require_extra("litellm"):
    from fastapi import HTTPException
    from litellm import Message, ModelResponse, ModelResponseStream, stream_chunk_builder
    from litellm.integrations.custom_guardrail import CustomGuardrail
    from litellm.types.guardrails import GuardrailEventHooks
    from litellm.types.llms.openai import GenericEvent, ResponsesAPIResponse

# For each format: the last segment of its URL path, LiteLLM's call type, and the router's method.
_ENDPOINTS = {
    CHAT: ("completions", "acompletion", "acompletion"),
    RESPONSES: ("responses", "aresponses", "aresponses"),
    MESSAGES: ("messages", "anthropic_messages", "aanthropic_messages"),
}
# No reply to these holds a tool call. Every other call type is refused, since the gate cannot read its reply.
_CALL_TYPES_WITHOUT_TOOLS = frozenset(
    prefix + name
    for name in ("embedding", "embeddings", "image_generation", "moderation", "rerank", "speech", "transcription")
    for prefix in ("", "a")
)
# These describe one upstream request, so a retry does not inherit them.
_PER_REQUEST_FIELDS = frozenset({"litellm_call_id", "litellm_logging_obj", "stream", "stream_options"})


class Guardrail(CustomGuardrail):  # type: ignore[misc]
    """Configured by the `litellm_params` of a guardrail in the proxy's configuration file."""

    def __init__(
        self,
        *,
        policy: str,
        session_from: str,
        store: str | None = None,
        trace: str | None = None,
        goal: str | None = None,
        guidance: GuidanceMode = "next-step",
        ungated: Iterable[str] = (),
        **litellm_params: Any,
    ) -> None:
        """`session_from` says where a request names its session: `header:NAME`, `metadata:NAME` or `user`."""
        source, _, name = session_from.partition(":")
        if session_from != "user" and not (source in ("header", "metadata") and name):
            raise ValueError(f"session_from is {session_from!r}; expected header:NAME, metadata:NAME or user")
        # With only one of the hooks, or only on request, calls would reach the agent unchecked.
        hooks = [GuardrailEventHooks.pre_call, GuardrailEventHooks.post_call]
        super().__init__(guardrail_name=litellm_params.get("guardrail_name"), event_hook=hooks, default_on=True)
        self._session_from = session_from
        self._gate = Gate(policy, store=store, trace=trace)
        self._api_gates = {
            api_format: ModelApiGate("LiteLLM", self._gate, api_format, ungated, goal=goal, guidance=guidance)
            for api_format in _ENDPOINTS
        }

    async def async_pre_call_hook(self, user_api_key_dict: Any, cache: Any, data: Json, call_type: str) -> Json:
        """Record the request's results and user messages, redact it and add guidance.

        Respond with status 400 to a request that the gate cannot check.
        """
        if call_type in _CALL_TYPES_WITHOUT_TOOLS:
            return data
        api_gate = self._api_gates[_get_format(user_api_key_dict)]
        with _convert_errors():
            # A WebSocket has the call type of a POST to its path, but its replies reach no hook.
            method = (data.get("proxy_server_request") or {}).get("method")
            if (method, call_type) != ("POST", _ENDPOINTS[api_gate.format][1]):
                raise GatekeeperError(
                    f"the gate cannot read a {method} request of type {call_type}; "
                    "expected a POST to /chat/completions, /responses or /v1/messages"
                )
            # LiteLLM sends such a request to each model, and returns a list of replies.
            if "," in str(data.get("model")):
                raise GatekeeperError(f"the gate cannot check replies from {data['model']!r}; expected one model")
            api_gate.check_request(data)
            if api_gate.involves_tools(data):
                await run_async(api_gate.prepare_request(self._get_session(user_api_key_dict, data), data))
        return data

    async def async_post_call_success_hook(self, data: Json, user_api_key_dict: Any, response: Any) -> Any:
        """Return `response` with a reply that holds only allowed calls."""
        api_format = _get_format(user_api_key_dict)
        if api_format is not CHAT:
            checked_body = await self._check_body(user_api_key_dict, data, _to_json(response))
            return ResponsesAPIResponse(**checked_body) if api_format is RESPONSES else checked_body
        if not (isinstance(response, ModelResponse) or data.get("tools")):  # such as an embedding
            return response
        for choice in response.choices:
            (checked,) = await self._check_reply(user_api_key_dict, data, [_to_json(choice.message)])
            if checked != _to_json(choice.message):
                choice.message, choice.finish_reason = Message(**checked), _get_finish_reason(checked)
        return response

    async def async_post_call_streaming_iterator_hook(
        self, user_api_key_dict: Any, response: AsyncIterator[Any], request_data: Json
    ) -> AsyncIterator[Any]:
        """Yield the chunks of the stream `response`, with only the allowed calls."""
        api_format = _get_format(user_api_key_dict)
        if api_format is CHAT:
            async for chunk in self._check_chat_stream(user_api_key_dict, request_data, response):
                yield chunk
            return
        is_responses = api_format is RESPONSES
        async for event in self._check_event_stream(user_api_key_dict, request_data, response):
            yield GenericEvent(**event) if is_responses else f"event: {event['type']}\ndata: {json.dumps(event)}\n\n"

    async def _check_event_stream(self, api_key: Any, request: Json, chunks: AsyncIterator[Any]) -> AsyncIterator[Json]:
        """Yield the events of a checked Responses or Messages reply.

        With tools, nothing is sent before the check: a reply that replaces this one must not follow its reasoning.
        """
        events = []
        with _convert_errors():
            async for event in api_streams.parse_events(chunks):
                if request.get("tools"):
                    events.append(event)
                elif api_streams.contains_call(event):
                    raise GatekeeperError("the reply holds a tool call, but the request has no `tools`")
                else:
                    yield event
            if not request.get("tools"):
                return
            is_responses = _get_format(api_key) is RESPONSES
            body = (api_streams.assemble_response if is_responses else api_streams.assemble_message)(events)
        generate_events = api_streams.generate_response_events if is_responses else api_streams.generate_message_events
        for event in generate_events(await self._check_body(api_key, request, body)):
            yield event

    async def _check_chat_stream(self, api_key: Any, request: Json, response: AsyncIterator[Any]) -> AsyncIterator[Any]:
        """Stream text as it arrives, and withhold tool calls until the reply is complete and checked."""
        chunks: list[Any] = []
        withheld: list[Any] = []
        async for chunk in response:
            chunks.append(chunk)
            if withheld or any(c.delta.tool_calls or c.delta.function_call or c.finish_reason for c in chunk.choices):
                withheld.append(chunk)
            else:
                yield chunk
        if not withheld:
            return
        reply = _to_json(stream_chunk_builder(chunks).choices[0].message)
        (checked,) = await self._check_reply(api_key, request, [reply])
        deltas = (choice.delta for chunk in withheld for choice in chunk.choices)
        if checked is reply and not any(delta.tool_calls or delta.function_call for delta in deltas):
            for chunk in withheld:
                yield chunk
            return
        # The calls are sent as they were checked, since a client could assemble the original deltas differently.
        calls = [{**call, "index": index} for index, call in enumerate(checked.get("tool_calls") or ())]
        is_same_text = checked.get("content") == reply.get("content")
        unsent_text = "".join(choice.delta.content or "" for chunk in withheld for choice in chunk.choices)
        text = unsent_text if is_same_text else "\n\n" * bool(reply.get("content")) + (checked.get("content") or "")
        delta = {"role": "assistant", "content": text or None, "tool_calls": calls or None}
        header = {"id": chunks[0].id, "model": chunks[0].model}
        yield ModelResponseStream(**header, choices=[{"index": 0, "delta": delta}])
        finish = {"index": 0, "delta": {}, "finish_reason": _get_finish_reason(checked)}
        yield ModelResponseStream(**header, choices=[finish])
        if usage := getattr(chunks[-1], "usage", None):
            yield ModelResponseStream(**header, choices=[], usage=usage)

    async def _check_body(self, api_key: Any, request: Json, body: Json) -> Json:
        """Return the Responses or Messages reply `body` with only the allowed calls."""
        api_format = _get_format(api_key)
        reply = _get_items(api_format, body)
        if (checked := await self._check_reply(api_key, request, reply)) is reply:
            return body
        if api_format is RESPONSES:
            return {**body, "output": checked}
        stop_reason = "tool_use" if MESSAGES.list_calls(checked) else "end_turn"
        return {**body, "content": checked[0]["content"], "stop_reason": stop_reason}

    async def _check_reply(self, api_key: Any, request: Json, reply: list[Json]) -> list[Json]:
        """Return the items of `reply`, or of a later reply, with only the allowed calls."""
        api_format = _get_format(api_key)

        async def call_model(conversation: list[Json]) -> list[Json]:
            from litellm.proxy.proxy_server import llm_router

            fields = {name: value for name, value in request.items() if name not in _PER_REQUEST_FIELDS}
            fields[api_format.conversation_field] = conversation
            return _get_items(api_format, _to_json(await getattr(llm_router, _ENDPOINTS[api_format][2])(**fields)))

        if not (request.get("tools") or api_format.list_calls(reply) or api_format.find_hosted_calls(reply)):
            return reply
        with _convert_errors():
            session = self._get_session(api_key, request)
            return await run_async(self._api_gates[api_format].check_reply(session, request, reply, call_model))

    def _get_session(self, api_key: Any, request: Json) -> Session:
        """Return the session that `request` names. Clients with different API keys never share one."""
        source, _, name = self._session_from.partition(":")
        if source == "header":
            headers = request["proxy_server_request"]["headers"]
            key = next((value for header, value in headers.items() if header.lower() == name.lower()), None)
        else:
            key = (request.get("metadata") or {}).get(name) if name else request.get("user")
        if not key or not isinstance(key, str):
            raise GatekeeperError(f"the request names no session; expected text in {self._session_from}")
        key_digest = hashlib.sha256(str(api_key.api_key).encode()).hexdigest()[:16]
        context = {field: value for field in ("user_id", "team_id") if (value := getattr(api_key, field))}
        return self._gate.session(f"{key_digest}:{key}", context=context)

    # The proxy's hooks above see every request. The router's would check a retry, and reserve for it, a second time.
    async def async_pre_call_deployment_hook(self, *args: Any, **kwargs: Any) -> None:
        """Do nothing."""

    async def async_post_call_success_deployment_hook(self, *args: Any, **kwargs: Any) -> None:
        """Do nothing."""


def _get_format(api_key: Any) -> ApiFormat:
    """Return the format of the endpoint that the request authenticated as `api_key` was sent to."""
    segment = str(api_key.request_route).rstrip("/").rpartition("/")[2]
    return next((api_format for api_format, endpoint in _ENDPOINTS.items() if endpoint[0] == segment), CHAT)


def _get_items(api_format: ApiFormat, body: Json) -> list[Json]:
    """Return the conversation items in the reply `body`."""
    if api_format is MESSAGES:
        return [{"role": "assistant", "content": body["content"]}]
    return list(body["output"]) if api_format is RESPONSES else [body["choices"][0]["message"]]


def _to_json(value: Any) -> Json:
    return value if isinstance(value, dict) else dict(value.model_dump(mode="json", exclude_none=True))


def _get_finish_reason(reply: Json) -> str:
    return "tool_calls" if reply.get("tool_calls") else "stop"


@contextmanager
def _convert_errors() -> Iterator[None]:
    """Report a request that cannot be gated with status 400, which clients do not retry."""
    try:
        yield
    except (GatekeeperError, ValueError) as error:
        raise HTTPException(400, str(error)) from error
