"""Finds what the application has set up of structlog and OpenTelemetry.

Neither library is imported here: one that the application has not imported cannot have been set up, and
an unconfigured structlog would print.
"""

from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from sys import modules
from types import SimpleNamespace
from typing import Any

from gatekeeper.tracing import spans
from gatekeeper.tracing.conventions import SCOPE
from gatekeeper.tracing.metrics import Instruments

_NOT_IMPORTED = SimpleNamespace(_TRACER_PROVIDER=None, _METER_PROVIDER=None)


def may_be_configured() -> bool:
    """Return False if the application has certainly set up neither library. Every transaction asks this."""
    try:
        return "structlog" in modules or (
            "opentelemetry" in modules
            and not (
                modules.get("opentelemetry.trace", _NOT_IMPORTED)._TRACER_PROVIDER
                is modules.get("opentelemetry.metrics._internal", _NOT_IMPORTED)._METER_PROVIDER
                is None
            )
        )
    except AttributeError:  # another version, or an import in progress
        return True


def get_logger() -> Any:
    """Return a structlog logger if the application has configured structlog; otherwise None."""
    structlog: Any = modules.get("structlog")
    return structlog.get_logger(SCOPE) if structlog and structlog.is_configured() else None


def get_tracer() -> Any:
    """Return an OpenTelemetry tracer if the application has set a provider; otherwise None."""
    trace: Any = modules.get("opentelemetry.trace")
    # While none is set, the public getters search the environment, which takes as long as a rule does.
    if trace is None or getattr(trace, "_TRACER_PROVIDER", True) is None:
        return None
    provider = trace.get_tracer_provider()
    return None if type(provider) in (trace.ProxyTracerProvider, trace.NoOpTracerProvider) else _create_tracer(provider)


def get_instruments() -> Instruments | None:
    """Return the metric instruments if the application has set a meter provider; otherwise None."""
    metrics: Any = modules.get("opentelemetry.metrics._internal")
    if metrics is None or getattr(metrics, "_METER_PROVIDER", True) is None:
        return None
    provider = metrics.get_meter_provider()
    return None if type(provider) is metrics.NoOpMeterProvider else _create_instruments(provider)


def nest_under_caller(traceparent: object) -> AbstractContextManager[None]:
    """Return a context in which spans nest under a request's `traceparent`, if it has one."""
    return (
        spans.attach_parent_span(traceparent)
        if traceparent and type(traceparent) is str and get_tracer()
        else nullcontext()
    )


@lru_cache(1)
def _create_tracer(provider: Any) -> Any:
    return provider.get_tracer(SCOPE)


@lru_cache(1)
def _create_instruments(provider: Any) -> Instruments:
    return Instruments(provider.get_meter(SCOPE))
