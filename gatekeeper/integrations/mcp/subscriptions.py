"""Translates change notifications between protocol versions.

A handshake server pushes them, whereas a stateless server requires a `subscriptions/listen` request.
"""

import asyncio
from collections import Counter
from contextlib import suppress
from typing import Any

from gatekeeper.integrations.mcp import messages as rpc
from gatekeeper.integrations.mcp.client import Exchange
from gatekeeper.integrations.mcp.messages import RpcError, UpstreamError, get_object
from gatekeeper.integrations.mcp.upstream import Upstream
from gatekeeper.state.payloads import Json

ACKNOWLEDGED = "notifications/subscriptions/acknowledged"
_LIST_KINDS = ("tools", "prompts", "resources")
_FILTER_BY_METHOD = {f"notifications/{kind}/list_changed": f"{kind}ListChanged" for kind in _LIST_KINDS}
_RESOURCE_FILTER = "resourceSubscriptions"


class Subscriptions:
    """The change subscriptions of a client whose protocol version differs from the upstream's."""

    def __init__(self, upstream: Upstream, tasks: rpc.BackgroundTasks) -> None:
        self._upstream, self._tasks = upstream, tasks
        self._listeners: dict[Exchange, Json] = {}
        self._subscriber_counts = Counter[str]()
        self._request_meta: Json = {}
        self._streams: dict[str | None, asyncio.Task[None]] = {}
        # By resource, whether the server has agreed to report on it.
        self._acknowledgements: dict[str, asyncio.Future[bool]] = {}
        self._update_lock = asyncio.Lock()

    async def serve_listen_request(self, exchange: Exchange) -> Json:
        """Serve a stateless client's `subscriptions/listen` until it is cancelled or the upstream closes."""
        filters = get_object(exchange.params, "notifications")
        accepted_filters: Json = {name: True for name in _FILTER_BY_METHOD.values() if filters.get(name)}
        uris = filters.get(_RESOURCE_FILTER) or []
        if type(uris) is not list or not all(type(uri) is str for uri in uris):
            raise RpcError(rpc.INVALID_PARAMS, f"{_RESOURCE_FILTER} must be a list of strings")
        self._subscriber_counts.update(uris)
        try:
            for uri in uris:
                with suppress(RpcError):
                    await self._upstream.send_request("resources/subscribe", {"uri": uri})
                    accepted_filters.setdefault(_RESOURCE_FILTER, []).append(uri)
            exchange.send_notification(
                ACKNOWLEDGED, {"notifications": accepted_filters, "_meta": {rpc.SUBSCRIPTION_KEY: exchange.id}}
            )
            self._listeners[exchange] = accepted_filters
            await self._upstream.closed_event.wait()
            raise UpstreamError(str(self._upstream.close_reason))
        finally:
            self._listeners.pop(exchange, None)
            self._subscriber_counts -= Counter(uris)
            for uri in accepted_filters.get(_RESOURCE_FILTER, ()):
                self._tasks.start_task(self._unsubscribe_if_unused(uri))

    async def _unsubscribe_if_unused(self, uri: str) -> None:
        """Unsubscribe upstream from the resource `uri` if no listener subscribes to it any more."""
        if uri not in self._subscriber_counts:
            with suppress(RpcError):
                await self._upstream.send_request("resources/unsubscribe", {"uri": uri})

    def publish_change(self, method: str, params: Json) -> bool:
        """Send the notification to the matching listeners. Return whether `method` is a change notification."""
        updated = method == "notifications/resources/updated"
        for exchange, accepted_filters in self._listeners.items():
            if (
                params.get("uri") in accepted_filters.get(_RESOURCE_FILTER, ())
                if updated
                else _FILTER_BY_METHOD.get(method) in accepted_filters
            ):
                exchange.send_notification(method, rpc.merge_meta(params, {rpc.SUBSCRIPTION_KEY: exchange.id}))
        return updated or method in _FILTER_BY_METHOD

    def subscribe_to_lists(self, capabilities: Json, request_meta: Json) -> None:
        """Subscribe, for a handshake client, to the list changes in a stateless server's `capabilities`."""
        self._request_meta = request_meta
        self._replace_stream(
            None, {f"{k}ListChanged": True for k in _LIST_KINDS if get_object(capabilities, k).get("listChanged")}
        )

    async def set_resource_subscription(self, uri: str, subscribe: bool) -> None:
        """Subscribe to the resource `uri` on a stateless server, or unsubscribe if `subscribe` is false.

        Wait for the acknowledgement, so that the next change is not missed. Raise RpcError if the server declines.
        """
        async with self._update_lock:
            self._replace_stream(uri, {_RESOURCE_FILTER: [uri]} if subscribe else {})
            if not subscribe:
                return
            acknowledgement = self._acknowledgements[uri] = asyncio.get_running_loop().create_future()
            try:
                futures: list[asyncio.Future[Any]] = [acknowledgement, self._streams[uri]]
                await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
            finally:
                del self._acknowledgements[uri]
            if not (acknowledgement.done() and acknowledgement.result()):
                self._replace_stream(uri, {})
                raise RpcError(rpc.INVALID_PARAMS, "the server does not report changes to this resource")

    def handle_acknowledgement(self, request_id: Any, accepted_filters: Json) -> None:
        """Report to each subscriber of the request `request_id` whether `accepted_filters` has its resource."""
        pending = self._upstream.pending.get(request_id)
        for uri in get_object(pending.params, "notifications").get(_RESOURCE_FILTER, ()) if pending else ():
            if (acknowledgement := self._acknowledgements.get(uri)) and not acknowledgement.done():
                acknowledgement.set_result(uri in (accepted_filters.get(_RESOURCE_FILTER) or ()))

    def _replace_stream(self, key: str | None, filters: Json) -> None:
        """Cancel the listen request under `key`, and start one for `filters` unless they are empty."""
        if stream := self._streams.pop(key, None):
            stream.cancel()
        if filters:
            self._streams[key] = self._tasks.start_task(self._send_listen_request(filters))

    async def _send_listen_request(self, filters: Json) -> None:
        with suppress(RpcError):
            await self._upstream.send_request(
                "subscriptions/listen", {"notifications": filters, "_meta": self._request_meta}
            )
