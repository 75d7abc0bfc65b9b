"""Hands a gate's events to its trace, inside the transaction, and to telemetry afterwards."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Any, NamedTuple

import orjson

from gatekeeper.decision.decision import Decision
from gatekeeper.errors import TraceError
from gatekeeper.expr.inline_limit import suspend_inline_limit
from gatekeeper.matchers import secrets
from gatekeeper.policy.model import Policy
from gatekeeper.tracing import metrics, spans, telemetry
from gatekeeper.tracing.chain import ChainFile
from gatekeeper.tracing.dimensions import LabelLimiter, add_dimensions
from gatekeeper.tracing.events import CONTENT_FREE_FIELDS, Event, create_event
from gatekeeper.tracing.masking import Masker

TraceDestination = str | os.PathLike[str] | Callable[[Event], object]


class Listeners(NamedTuple):
    """The telemetry sinks that the application has configured."""

    logger: Any = None
    tracer: Any = None
    instruments: metrics.Instruments | None = None


class Tracer:
    """Writes one gate's events to its trace and its telemetry."""

    def __init__(self, trace: TraceDestination | None, key: bytes | None, log_content: bool) -> None:
        self._callback = trace if callable(trace) else None
        self._masker = Masker(key)
        describe_policy = partial(_encode_policy_event, self._masker)
        self._file = None if trace is None or callable(trace) else ChainFile(trace, key, describe_policy)
        self._log_content = log_content
        self.keeps_trace = trace is not None
        self.has_callback = callable(trace)
        # These count besides OpenTelemetry's.
        self.meters: list[metrics.Meter] = []
        self._label_limiter = LabelLimiter()
        # Whether the latest `get_listeners` found a tracer. A call's check refreshes it before the tool runs.
        self.emits_spans = False
        self.closed = False

    def get_listeners(self) -> Listeners | None:
        """Return the telemetry sinks that take events, or None if there are none."""
        if telemetry.may_be_configured():
            try:
                logger = telemetry.get_logger()
                tracer, instruments = telemetry.get_tracer(), telemetry.get_instruments()
            except Exception:  # as while another thread is still importing one of them
                logger = tracer = instruments = None
            self.emits_spans = tracer is not None
            if logger is not None or tracer is not None or instruments is not None:
                return Listeners(logger, tracer, instruments)
        return Listeners() if self.meters else None

    def write_event(self, event_data: Event, policy: Policy, context: dict[str, Any]) -> None:
        """Write `event_data` with the dimensions in `context`, as `write_events` does, to a trace that is a file."""
        assert self._file is not None
        if policy.dimensions:
            add_dimensions([event_data], policy, context)
        self._file.append_events((self._masker.encode_event(event_data, policy.redactor),), policy, event_data["time"])

    def write_events(self, events: Sequence[Event], policy: Policy) -> None:
        """Mask `events` and write them to the trace, or raise TraceError."""
        if self._file is not None:
            lines = []
            for event_data in events:
                lines.append(self._masker.encode_event(event_data, policy.redactor))
            self._file.append_events(lines, policy, events[0]["time"])
        elif self._callback:
            for event_data in events:
                try:
                    with suspend_inline_limit():
                        self._callback(self._mask_event(event_data, policy))
                except Exception as error:
                    raise TraceError(f"the trace callback raised {type(error).__name__}") from error

    def publish_events(
        self,
        events: Sequence[Event],
        policy: Policy,
        listeners: Listeners,
        started: int | None,
        source: metrics.GaugeSource,
    ) -> None:
        """Send `events` to metrics, logs and spans, suppressing errors so that telemetry changes no decision."""
        ended = time.time_ns()
        if listeners.instruments:
            listeners.instruments.add_gauge_source(source)
        seconds = None if started is None else max(ended - started, 0) / 1e9
        for event_data in events:
            for meter in (*self.meters, listeners.instruments) if listeners.instruments else self.meters:
                with suppress(Exception):
                    labels = self.build_labels(event_data, policy) if "dimensions" in event_data else ()
                    meter.add_samples(metrics.generate_samples(event_data, policy, seconds, labels))
            if listeners.logger is None and listeners.tracer is None:
                continue
            with suppress(Exception), suspend_inline_limit():
                public = self._mask_event(
                    event_data if self._log_content else strip_content(event_data, policy), policy
                )
                if listeners.logger is not None:
                    with suppress(Exception):
                        fields = {name: value for name, value in public.items() if name != "event"}
                        listeners.logger.info(f"gatekeeper.{public['event']}", **fields)
                if listeners.tracer is not None:
                    spans.emit_event_span(listeners.tracer, public, started or ended, ended)

    def build_labels(self, event_data: Event, policy: Policy) -> tuple[str, ...]:
        """Return the dimensions of `event_data` as metric labels, masked and bounded."""
        masked = self._mask_event({name: event_data[name] for name in ("session", "dimensions")}, policy)
        return self._label_limiter.build_labels(masked["dimensions"])

    def create_tool_span(
        self,
        decision: Decision,
        policy: Policy,
        context: dict[str, Any],
        suspend_errors: tuple[type[BaseException], ...],
    ) -> AbstractContextManager[None] | None:
        """Return a context that wraps the tool's run in a span, or None if spans are not collected."""
        try:
            if (tracer := telemetry.get_tracer()) is None:
                return None
            call = {name: getattr(decision, name) for name in ("session", "tool", "call", "call_id")}
            add_dimensions([call], policy, context)
            return spans.open_tool_span(tracer, self._mask_event(call, policy), suspend_errors)
        except Exception:
            return None

    def _mask_event(self, event_data: Event, policy: Policy) -> Event:
        """Return a masked copy of `event_data`, with the digest of `policy` added."""
        return {**orjson.loads(self._masker.encode_event(event_data, policy.redactor)), "policy": policy.digest}

    def list_files(self) -> list[str]:
        """Return the trace file's path in a list, or [] if the trace is not a file."""
        return [self._file.path] if self._file else []

    def close(self) -> None:
        self.closed = True
        if self._file:
            self._file.close()


def _encode_policy_event(masker: Masker, policy: Policy, now: float) -> bytes:
    """Encode the event that holds the text of `policy`, so that a trace can be replayed by itself."""
    sources = {
        file: secrets.mask_text(text, masker.digest_secret, labelled=False) for file, text in policy.sources.items()
    }
    policy_event = create_event(
        "policy", None, now, name=policy.name, sources=sources, functions=list(policy.names.functions)
    )
    return orjson.dumps(policy_event if sources == policy.sources else {**policy_event, "masked": True})


def strip_content(event_data: Event, policy: Policy | None = None) -> Event:
    """Return the fields of `event_data` that hold no text from a user, a model or a tool."""
    public = {name: event_data[name] for name in (*CONTENT_FREE_FIELDS, "dimensions") if name in event_data}
    if event_data.get("remedy"):
        public["remedy"] = event_data["remedy"]["kind"]
    if event_data.get("shadow"):
        public["shadow_verdict"], public["shadow_rules"] = (
            event_data["shadow"]["verdict"],
            event_data["shadow"]["rules"],
        )
    if candidate := event_data.get("candidate"):
        public["candidate_verdict"], public["candidate_rules"] = candidate["verdict"], candidate["rules"]
    if event_data.get("best") is not None:
        best = event_data["ranked"][event_data["best"]]
        shown = ("tool", "f", "g", "h", "r") if policy and _has_constant_scores(policy) else ("tool",)
        public.update({name: best[name] for name in shown})
    return public


def _has_constant_scores(policy: Policy) -> bool:
    """Return whether every cost and risk is constant. With `risk: args.amount`, a score reveals an argument."""
    tools = (*policy.tools.values(), policy.unlisted)
    return all(score is None or score.op == "const" for tool in tools for score in (tool.cost, tool.risk))
