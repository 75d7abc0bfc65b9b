"""The ASGI application: authenticates, validates and dispatches each request, and maps errors to responses."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Iterable
from contextlib import asynccontextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from gatekeeper.errors import ApprovalError, PolicyError, StoreError, TraceError
from gatekeeper.execution.offloading import MAX_INLINE_CHARACTERS, run_in_thread, slow_operations
from gatekeeper.expr.inline_limit import try_inline
from gatekeeper.integrations.deployment import watch_policy
from gatekeeper.integrations.http import (
    approvals,
    authzen,
    calls,
    metrics,
    openapi,
    page,
    request_models,
    response_models,
)
from gatekeeper.integrations.http.approver_directory import authenticate_approver
from gatekeeper.integrations.http.auth import SameOriginMiddleware, require_role
from gatekeeper.integrations.http.service import Endpoint, HttpService
from gatekeeper.integrations.http.wire import HttpError, JsonResponse, parse_body, read_body, validate_fields
from gatekeeper.state.payloads import Json
from gatekeeper.tracing import otlp, telemetry
from gatekeeper.tracing.prometheus import MetricTotals


def check_health(service: HttpService, query: request_models.Query) -> Json:
    """Report whether the store can be read, and whether a changed policy failed to load."""
    try:
        if service.gate.store.blocks or not slow_operations:  # a slow operation holds a memory store's lock
            service.gate.check_store()
    except StoreError:
        # This needs no token, so it does not say where the store is.
        raise HttpError(503, "the store cannot be read") from None
    # The old policy still decides, so this is no reason for a load balancer to remove the server.
    return {"status": "stale-policy" if service.gate.reload_errors else "ok"}


@cache
def _build_cached_document() -> Json:
    return openapi.build_document(ENDPOINTS)


def get_openapi_document(service: HttpService, query: request_models.Query) -> Json:
    """Return this OpenAPI document."""
    return _build_cached_document()


ENDPOINTS = [
    *calls.ENDPOINTS,
    *authzen.ENDPOINTS,
    *approvals.ENDPOINTS,
    Endpoint("GET", "/health", None, request_models.Query, response_models.Health, check_health, "health"),
    Endpoint("GET", "/openapi.json", None, request_models.Query, Json, get_openapi_document, "description"),
]


def create_app(
    service: HttpService,
    host_names: Iterable[str] = (),
    metrics_directory: str | None = None,
    snapshot_file: Path | None = None,
) -> ASGIApp:
    """Return the application for `service`, which closes the gate on shutdown.

    It accepts `host_names` in the Host header. Worker processes aggregate their metrics in `metrics_directory`,
    and save each reloaded policy to `snapshot_file`.
    """
    totals = MetricTotals(metrics_directory)

    @asynccontextmanager
    async def manage_lifespan(app: Starlette) -> AsyncIterator[None]:
        """Keep the gate, policy watcher, shared metrics and OTLP export open while the server runs."""
        with (
            service.gate,
            watch_policy(service.gate, snapshot_file),
            totals.share_totals(),
            otlp.configure_from_environment(),
        ):
            yield

    endpoint_apps = {(endpoint.method, endpoint.path): _EndpointApp(service, endpoint) for endpoint in ENDPOINTS}
    api_routes = [Route(path, app, methods=[method]) for (method, path), app in endpoint_apps.items()]
    # Non-JSON routes. Each one that needs a token calls `require_role` itself.
    other_routes = [*page.create_routes(), metrics.create_route(service, totals)]
    router = Starlette(
        routes=[*api_routes, *other_routes],
        exception_handlers={
            HttpError: _handle_exception,
            HTTPException: _handle_exception,
            Exception: _handle_exception,
        },
        lifespan=manage_lifespan,
    )
    fixed_path_apps: dict[Any, ASGIApp] = {route: app for route, app in endpoint_apps.items() if "{" not in route[1]}

    def route_request(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        """Call the endpoint with exactly the method and path of `scope`, or else `router`, which is slower."""
        return fixed_path_apps.get((scope.get("method"), scope.get("path")), router)(scope, receive, send)

    return SameOriginMiddleware(route_request, host_names)


class _EndpointApp:
    """The ASGI application for one endpoint."""

    def __init__(self, service: HttpService, endpoint: Endpoint) -> None:
        self._service, self._endpoint = service, endpoint
        self._is_async = inspect.iscoroutinefunction(endpoint.handler)
        # Formatting long arguments for an approver is slow with any store.
        self._runs_in_thread = service.gate.store.blocks or endpoint.role == "approver"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Handle one request, and send its JSON response or error with the request id and cache headers."""
        headers = dict(scope["headers"])
        try:
            with telemetry.nest_under_caller(headers.get(b"traceparent", b"").decode("latin-1")):
                response: Response = JsonResponse(await self._dispatch_request(scope, receive, headers))
        except ClientDisconnect:
            return
        except (HttpError, ApprovalError, PolicyError, StoreError, TraceError) as error:
            response = _to_http_error(error).to_response()
        except Exception as error:
            await _to_http_error(error).to_response()(scope, receive, send)
            raise  # for the server's log
        if self._endpoint.method == "GET":
            response.raw_headers += [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]
        if b"x-request-id" in headers:
            response.raw_headers.append((b"x-request-id", headers[b"x-request-id"]))
        await response(scope, receive, send)

    async def _dispatch_request(self, scope: Scope, receive: Receive, headers: dict[bytes, bytes]) -> Any:
        """Authenticate and validate the request in `scope`, and return the result of the endpoint's handler."""
        service, endpoint = self._service, self._endpoint
        arguments = scope.get("path_params", {})
        if endpoint.role == "approver":
            approver = await run_in_thread(partial(authenticate_approver, service.approvers, service.tokens, headers))
            arguments = {**arguments, "approver": approver}
        elif endpoint.role:
            require_role(endpoint.role, service.tokens, headers)
        if endpoint.method != "POST":
            fields, is_large = dict(QueryParams(scope["query_string"])), False
        elif is_large := len(body := await read_body(receive, headers)) > MAX_INLINE_CHARACTERS:
            fields = await run_in_thread(partial(parse_body, body), is_slow=True)
        else:
            fields = parse_body(body)
        payload = validate_fields(endpoint.request_model, fields)
        if self._is_async:
            return await endpoint.handler(service, payload, Request(scope, receive))
        is_slow = endpoint.is_slow or is_large or (bool(endpoint.role) and service.gate.policy.has_slow_functions)
        handle = partial(endpoint.handler, service, payload, **arguments)
        # A group would hold the write lock while a large result is redacted.
        if endpoint.shares_commit and service.commit_queue and not is_large:
            return await service.commit_queue.submit_request(handle, is_slow=is_slow)
        if is_slow or self._runs_in_thread or (slow_operations and endpoint.role):
            return await run_in_thread(handle, is_slow=is_slow)
        return (try_inline(handle) or await run_in_thread(handle, is_slow=True)) if endpoint.is_repeatable else handle()


async def _handle_exception(request: Request, error: Exception) -> Response:
    return _to_http_error(error).to_response()


def _to_http_error(error: Exception) -> HttpError:
    """Return the HttpError for `error`. An unexpected exception is a 500 that reveals only its type."""
    match error:
        case HttpError():
            return error
        case HTTPException():
            return HttpError(error.status_code, f"{error.detail}: /openapi.json lists the endpoints", error.headers)
        case PolicyError():
            return HttpError(400, str(error))
        case ApprovalError():
            return HttpError(409, str(error))
        case StoreError() | TraceError():
            return HttpError(503, str(error), {"retry-after": "1"})
    return HttpError(500, f"the gate failed: it raised {type(error).__name__}")
