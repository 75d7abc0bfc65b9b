"""The context values that a policy names under `dimensions`, by which telemetry can be split."""

import threading
from collections.abc import Iterable, Mapping
from typing import Any

from gatekeeper.policy.model import Policy

MAX_VALUE_LENGTH = 128
MAX_LABEL_SETS = 200
OTHER = "(other)"


def select_dimensions(policy: Policy, context: Mapping[str, Any]) -> dict[str, str]:
    """Return the value in `context` of each dimension of `policy`. Any value but a short scalar becomes OTHER."""
    values = {name: context.get(key) for name, key in policy.dimensions.items()}
    return {name: _format_value(value) for name, value in values.items() if value is not None}


def add_dimensions(events: Iterable[dict[str, Any]], policy: Policy, context: Mapping[str, Any]) -> None:
    """Add to each of `events` the dimensions of `policy` that `context` has a value for."""
    if dimensions := select_dimensions(policy, context):
        for event in events:
            event["dimensions"] = dimensions


def _format_value(value: Any) -> str:
    """Return the scalar `value` as label text, or OTHER if it is long or not a scalar."""
    text = str(value).lower() if type(value) is bool else str(value)
    # A truncated secret could not be masked.
    return text if type(value) in (str, int, float, bool) and len(text) <= MAX_VALUE_LENGTH else OTHER


class LabelLimiter:
    """Bounds the number of metric series: after MAX_LABEL_SETS combinations of values, each value is OTHER."""

    def __init__(self) -> None:
        self._label_sets: set[tuple[tuple[str, str], ...]] = set()
        self._lock = threading.Lock()

    def build_labels(self, dimensions: Mapping[str, str]) -> tuple[str, ...]:
        """Return `dimensions` as alternating names and values."""
        label_set = tuple(sorted(dimensions.items()))
        with self._lock:
            if len(self._label_sets) < MAX_LABEL_SETS:
                self._label_sets.add(label_set)
            is_admitted = label_set in self._label_sets
        return tuple(part for name, value in label_set for part in (name, value if is_admitted else OTHER))
