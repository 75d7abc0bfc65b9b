"""Sets OpenTelemetry up from the standard variables. For the commands only: the library configures nothing."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gatekeeper.errors import GatekeeperError
from gatekeeper.extras import require_extra

_SECONDS_TO_FLUSH = 2.0


def get_setting(signal: str, name: str) -> str:
    """Return the OTLP variable `name` for `signal` (TRACES or METRICS), falling back to the common variable."""
    return os.environ.get(f"OTEL_EXPORTER_OTLP_{signal}_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")


def is_disabled() -> bool:
    """Return whether OTEL_SDK_DISABLED is true."""
    return os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"


def check_protocol(signal: str) -> None:
    """Raise GatekeeperError if the OTLP protocol set for `signal` is not http/protobuf."""
    if (protocol := get_setting(signal, "PROTOCOL").strip()) not in ("", "http/protobuf"):
        raise GatekeeperError(f"the OTLP protocol is set to {protocol!r}, but only http/protobuf is supported")


def create_resource() -> Any:
    """Create a resource with a unique instance id, so that processes do not overwrite each other's counters."""
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource

    defaults = Resource.create({"service.name": "gatekeeper", "service.instance.id": os.urandom(8).hex()})
    return defaults.merge(OTELResourceDetector().detect())


@contextmanager
def configure_from_environment() -> Iterator[None]:
    """Export spans and metrics from background threads while open. A signal that cannot be set up is reported."""
    providers = []
    for signal, start in (("TRACES", _start_traces), ("METRICS", _start_metrics)):
        if _is_enabled(signal):
            try:
                check_protocol(signal)
                with require_extra("otel"):
                    providers.append(start())
            except Exception as error:  # the variables may be meant for another program
                print(f"gatekeeper sends no {signal.lower()}: {error}", file=sys.stderr)
    try:
        yield
    finally:
        _shut_down_providers(providers)


def _is_enabled(signal: str) -> bool:
    """Return whether the environment selects the OTLP exporter, or sets an endpoint, for `signal`."""
    exporters = os.environ.get(f"OTEL_{signal}_EXPORTER", "").lower().replace(",", " ").split()
    return not is_disabled() and ("otlp" in exporters if exporters else bool(get_setting(signal, "ENDPOINT")))


def _start_traces() -> Any:
    """Create a tracer provider that exports over OTLP, install it globally, and return it."""
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider(resource=create_resource(), shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    return provider


def _start_metrics() -> Any:
    """Create a meter provider that exports over OTLP, install it globally, and return it."""
    from opentelemetry import metrics
    from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

    provider = MeterProvider(
        [PeriodicExportingMetricReader(OTLPMetricExporter())], create_resource(), shutdown_on_exit=False
    )
    metrics.set_meter_provider(provider)
    return provider


def _shut_down_providers(providers: list[Any]) -> None:
    """Shut down `providers` within a short timeout. The SDK alone would wait 30 s for a silent collector."""
    deadline = time.monotonic() + _SECONDS_TO_FLUSH
    threads = [threading.Thread(target=provider.shutdown, daemon=True) for provider in providers]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
