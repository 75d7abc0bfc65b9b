"""The metrics. A label's value is a constant of the gate, a name in the policy, or one of its `dimensions`."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any, Literal, NamedTuple, Protocol, get_args
from weakref import WeakSet

from gatekeeper.decision.decision import Verdict
from gatekeeper.policy.model import Policy
from gatekeeper.tracing.events import USAGE_LEVELS, Event

UNLISTED = "(unlisted)"
BUCKETS = (0.00005, 0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)


class Metric(NamedTuple):
    name: str
    kind: Literal["counter", "histogram", "gauge"]
    about: str
    # After `policy`, which every metric has.
    labels: tuple[str, ...] = ()
    unit: str = ""

    def build_label_mapping(self, values: Sequence[str]) -> dict[str, str]:
        """Return the labels as a mapping. `values` ends with the name and value of each dimension, if any."""
        count = 1 + len(self.labels)
        names = ("policy", *self.labels, *values[count::2])
        return dict(zip(names, (*values[:count], *values[count + 1 :: 2]), strict=True))


DECISIONS = Metric("gatekeeper.decisions", "counter", "Decisions made", ("tool", "verdict"))
BLOCKS = Metric("gatekeeper.blocks", "counter", "Calls that a rule or limit blocked, or would have", ("rule", "mode"))
DURATION = Metric("gatekeeper.decision.duration", "histogram", "Time to decide, with store and trace", unit="s")
OUTCOMES = Metric("gatekeeper.outcomes", "counter", "How allowed calls ended", ("tool", "outcome"))
LIMITS = Metric("gatekeeper.limit.checks", "counter", "Decisions, by the percentage of a limit used", ("limit", "used"))
ANSWERS = Metric("gatekeeper.approval.answers", "counter", "Approvals answered", ("status",))
WAITING = Metric("gatekeeper.approvals.waiting", "gauge", "Approvals that wait for a person")
OLDEST = Metric("gatekeeper.approvals.oldest", "gauge", "How long the oldest approval has waited", unit="s")
STORE_UP = Metric("gatekeeper.store.up", "gauge", "1 if the store can be read, or else 0")
POLICY_STALE = Metric("gatekeeper.policy.stale", "gauge", "1 if a changed policy could not be loaded, or else 0")
DIFFERENCES = Metric(
    "gatekeeper.candidate.differences", "counter", "Calls with another verdict under the candidate", ("tool", "verdict")
)
METRICS = (DECISIONS, BLOCKS, DURATION, OUTCOMES, LIMITS, ANSWERS, WAITING, OLDEST, STORE_UP, POLICY_STALE, DIFFERENCES)

# A metric, its labels' values and an amount.
Sample = tuple[Metric, tuple[str, ...], float]


class Meter(Protocol):
    def add_samples(self, samples: Iterable[Sample]) -> None: ...


class GaugeSource(Protocol):
    def read_gauges(self) -> Sequence[Sample]: ...


def generate_samples(
    event: Event, policy: Policy, seconds: float | None, dimensions: tuple[str, ...] = ()
) -> Iterator[Sample]:
    """Yield the metric samples for `event`, whose decision took `seconds`, each with the labels `dimensions`."""
    name, tool = policy.name, event["tool"] if event.get("tool") in policy.tools else UNLISTED
    if event["event"] == "decision":
        yield DECISIONS, (name, tool, event["verdict"], *dimensions), 1
        if seconds is not None:
            yield DURATION, (name, *dimensions), seconds
        for rule in dict.fromkeys([*event["rules"], *event.get("shadow", event)["rules"]]):
            yield BLOCKS, (name, rule, "enforce" if rule in event["rules"] else "shadow", *dimensions), 1
        if dimensions:  # an alert on `increase` would miss the first failure of a series that starts at 1
            yield BLOCKS, (name, "gate.failure", "enforce", *dimensions), 0
        if "candidate" in event:
            yield DIFFERENCES, (name, tool, event["candidate"]["verdict"], *dimensions), 1
        for limit, level in event.get("used", {}).items():
            yield LIMITS, (name, limit, str(level), *dimensions), 1
    elif event["event"] == "outcome":
        yield OUTCOMES, (name, tool, event["outcome"], *dimensions), 1
    elif event["event"] == "approval":
        yield ANSWERS, (name, event["status"], *dimensions), 1


def generate_zero_samples(policy: Policy) -> Iterator[Sample]:
    """Yield a zero for every series of `policy`. Prometheus sees no increase in a series that starts at 1."""
    tools = [*policy.tools, UNLISTED]
    label_choices: dict[Metric, list[Iterable[str]]] = {
        DECISIONS: [tools, get_args(Verdict)],
        BLOCKS: [[*policy.rules, *policy.limits, "gate.failure", "gate.unlisted-tool"], ("enforce", "shadow")],
        OUTCOMES: [tools, ("succeeded", "failed", "lost", "not_run")],
        LIMITS: [policy.limits, map(str, USAGE_LEVELS)],
        ANSWERS: [("approved", "rejected")],
    }
    for metric, choices in label_choices.items():
        for labels in product([policy.name], *choices):
            yield metric, labels, 0


class Instruments:
    """The metrics of every gate in the process, on one OpenTelemetry meter."""

    def __init__(self, meter: Any) -> None:
        self._sources: WeakSet[GaugeSource] = WeakSet()
        self._lock = threading.Lock()
        self._recorders = {}
        for metric in METRICS:
            options = {"name": metric.name, "unit": metric.unit, "description": metric.about}
            if metric.kind == "gauge":
                meter.create_observable_gauge(callbacks=[partial(self._observe_gauge, metric)], **options)
            elif metric.kind == "counter":
                self._recorders[metric] = meter.create_counter(**options).add
            else:
                histogram = meter.create_histogram(explicit_bucket_boundaries_advisory=BUCKETS, **options)
                self._recorders[metric] = histogram.record

    def add_samples(self, samples: Iterable[Sample]) -> None:
        """Record each of `samples` on its OpenTelemetry counter or histogram."""
        for metric, labels, amount in samples:
            self._recorders[metric](amount, metric.build_label_mapping(labels))

    def add_gauge_source(self, source: GaugeSource) -> None:
        """Register `source`, by weak reference, to be read whenever the gauges are observed."""
        if source not in self._sources:
            with self._lock:
                self._sources.add(source)

    def _observe_gauge(self, observed_metric: Metric, options: object) -> list[Any]:
        """Return the worst value of `observed_metric` among the gates, not the sum: they usually share a store."""
        from opentelemetry.metrics import Observation

        with self._lock:
            sources = list(self._sources)
        aggregate, values = min if observed_metric is STORE_UP else max, dict[tuple[str, ...], float]()
        for source in sources:
            for metric, labels, value in source.read_gauges():
                if metric is observed_metric:
                    values[labels] = aggregate(value, values.get(labels, value))
        return [Observation(value, observed_metric.build_label_mapping(labels)) for labels, value in values.items()]
