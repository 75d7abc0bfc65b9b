"""Send spans to an OTLP/HTTP endpoint, and raise on failure; the SDK's batch processor drops them silently."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import requests
from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from gatekeeper.errors import GatekeeperError
from gatekeeper.tracing import otlp
from gatekeeper.tracing.conventions import SCOPE

_BATCH_SIZE = 512


class SpanSender(SpanProcessor):
    """A span processor that exports in batches and raises GatekeeperError if a batch is not accepted."""

    def __init__(self, endpoint: str | None) -> None:
        """Export to `endpoint`, or if it is None, to the one in the OTEL_* environment variables."""
        if otlp.is_disabled():
            raise GatekeeperError("nothing can be sent while OTEL_SDK_DISABLED is true")
        if endpoint is None:
            otlp.check_protocol("TRACES")
        self.sent_count = 0
        self._batch: list[ReadableSpan] = []
        self._response_error = ""
        session = requests.Session()
        session.max_redirects = 0  # after a 302, the POST would be repeated as a GET without the spans
        session.hooks["response"].append(self._check_response)
        try:
            self._exporter = OTLPSpanExporter(endpoint and _build_traces_url(endpoint), session=session)
        except ValueError as error:
            raise GatekeeperError(f"the OTLP settings cannot be used: {error}") from None

    @contextmanager
    def open_tracer(self, id_generator: IdGenerator) -> Iterator[Any]:
        """Yield a tracer, and send its remaining spans when the block ends."""
        provider = TracerProvider(ALWAYS_ON, otlp.create_resource(), shutdown_on_exit=False, id_generator=id_generator)
        provider.add_span_processor(self)
        try:
            yield provider.get_tracer(SCOPE)
            self._send_batch()
        finally:
            self._exporter.shutdown()  # type: ignore[no-untyped-call]

    def on_end(self, span: ReadableSpan) -> None:
        """Add the finished `span` to the batch, and send the batch once it is full."""
        self._batch.append(span)
        if len(self._batch) >= _BATCH_SIZE:
            self._send_batch()

    def _send_batch(self) -> None:
        """Export and clear the batch. Raise GatekeeperError if the endpoint does not accept all of it."""
        batch, self._batch, self._response_error = self._batch, [], ""
        try:
            is_sent = not batch or self._exporter.export(batch) is SpanExportResult.SUCCESS
        except requests.RequestException:  # older exporters do not catch it
            is_sent = False
        if not is_sent or self._response_error:
            cause = self._response_error or "the endpoint could not be reached, or gave no answer"
            raise GatekeeperError(f"the export failed after {self.sent_count:,} spans: {cause}")
        self.sent_count += len(batch)

    def _check_response(self, response: requests.Response, **options: object) -> None:
        """Store the error in `response`; the exporter treats a login page or partial rejection as success."""
        content_type = response.headers.get("content-type", "")
        self._response_error = ""
        if not 200 <= response.status_code < 300:
            self._response_error = f"the endpoint answered with status {response.status_code}"
        elif content_type.startswith("text/html"):
            self._response_error = "the endpoint answered with a web page"
        elif content_type.startswith("application/x-protobuf"):
            try:
                if rejected := ExportTraceServiceResponse.FromString(response.content).partial_success.rejected_spans:
                    self._response_error = f"the endpoint rejected {rejected:,} spans of the next batch"
            except DecodeError:
                self._response_error = "the endpoint's answer is not OTLP"


def _build_traces_url(endpoint: str) -> str:
    """Return `endpoint`, with the path /v1/traces if it has none."""
    parts = urlsplit(endpoint)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("an endpoint is a URL that starts with http:// or https://")
    return endpoint if parts.path.strip("/") else parts._replace(path="/v1/traces").geturl()
