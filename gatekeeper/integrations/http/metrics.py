"""`/metrics`, for Prometheus."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from gatekeeper.integrations.http.auth import require_role
from gatekeeper.integrations.http.service import HttpService
from gatekeeper.integrations.http.tokens import get_token_variable
from gatekeeper.integrations.http.wire import HttpError
from gatekeeper.tracing.metrics import generate_zero_samples
from gatekeeper.tracing.prometheus import CONTENT_TYPE, MetricTotals


def create_route(service: HttpService, totals: MetricTotals) -> Route:
    """Return the `/metrics` route. Collect into `totals` only if the monitor role has a token."""
    gate, is_enabled = service.gate, service.tokens.has_role("monitor")
    if is_enabled:
        gate.add_meter(totals)

    def serve_metrics(request: Request) -> Response:
        """Return the metrics in Prometheus's format to the monitor role, or raise HttpError."""
        if not is_enabled:
            raise HttpError(404, f"metrics are off: start the server with {get_token_variable('monitor')} set")
        require_role("monitor", service.tokens, dict(request.scope["headers"]))
        text = totals.format_exposition([*generate_zero_samples(gate.policy), *gate.read_gauges()])
        return Response(text, headers={"cache-control": "no-store"}, media_type=CONTENT_TYPE)

    return Route("/metrics", serve_metrics)
