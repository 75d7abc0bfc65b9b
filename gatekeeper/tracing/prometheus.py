"""The metrics in Prometheus's text format, summed over the processes that share a directory."""

import os
import threading
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import orjson

from gatekeeper.tracing.metrics import BUCKETS, METRICS, Metric, Sample

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_SAVE_INTERVAL_SECONDS = 1.0
_BOUNDS = (*map(str, BUCKETS), "+Inf")
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})

# By a metric's name and its labels' values: the sum, and for a histogram then the count in each bucket.
Table = dict[tuple[str, ...], list[float]]


class MetricTotals:
    """One process's totals. They are saved to a file that outlives it, so that no counter ever decreases."""

    def __init__(self, directory: str | None = None) -> None:
        self._file = Path(directory, f"{os.urandom(8).hex()}.json") if directory else None
        self._table: Table = {}
        self._unsaved = False
        self._count_lock, self._save_lock = threading.Lock(), threading.Lock()

    def add_samples(self, samples: Iterable[Sample]) -> None:
        with self._count_lock:
            _accumulate_samples(self._table, samples)
            self._unsaved = True

    @contextmanager
    def share_totals(self) -> Iterator[None]:
        """Save the totals for other processes every second, while the context is open."""
        stop = threading.Event()

        def save_periodically() -> None:
            """Save the totals at each interval, and once more when `stop` is set."""
            stopped = False
            while self._file and not stopped:
                stopped = stop.wait(_SAVE_INTERVAL_SECONDS)
                with suppress(OSError):  # a scrape reports it
                    self._save_totals(self._file)

        thread = threading.Thread(target=save_periodically, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def _save_totals(self, file: Path) -> None:
        """Atomically write this process's totals to `file`, if they have changed or it is missing."""
        with self._save_lock:
            if self._unsaved or not file.exists():
                temporary_file = file.with_suffix(".draft")
                try:
                    temporary_file.write_bytes(self._encode_totals())
                    temporary_file.replace(file)
                except OSError:
                    self._unsaved = True
                    raise

    def _encode_totals(self) -> bytes:
        """Return the totals as JSON, and mark them as saved."""
        with self._count_lock:
            self._unsaved = False
            return orjson.dumps(list(self._table.items()))

    def format_exposition(self, extra_samples: Iterable[Sample]) -> str:
        """Return the totals of all processes plus `extra_samples`, such as gauges. Raise OSError if unreadable."""
        if self._file:
            self._save_totals(self._file)
        parts = (
            [file.read_bytes() for file in self._file.parent.glob("*.json")] if self._file else [self._encode_totals()]
        )
        table: Table = {}
        _accumulate_samples(table, extra_samples)
        for part in parts:
            for key, row in orjson.loads(part):
                previous = table.get(tuple(key), [0] * len(row))
                table[tuple(key)] = [a + b for a, b in zip(previous, row, strict=True)]
        return "".join(f"{line}\n" for line in _format_lines(table))


def _accumulate_samples(table: Table, samples: Iterable[Sample]) -> None:
    """Add each of `samples` to its series in `table`, and to its bucket if it is a histogram."""
    for metric, labels, amount in samples:
        is_histogram = metric.kind == "histogram"
        row = table.setdefault((metric.name, *labels), [0] * (1 + is_histogram * len(_BOUNDS)))
        row[0] += amount
        if is_histogram:
            row[1 + bisect_left(BUCKETS, amount)] += 1


def _get_prometheus_name(metric: Metric) -> str:
    """Return the name of `metric` as OpenTelemetry translates it, so that one dashboard serves both exporters."""
    return metric.name.replace(".", "_") + "_seconds" * (metric.unit == "s") + "_total" * (metric.kind == "counter")


def _format_lines(table: Table) -> Iterator[str]:
    """Yield the Prometheus exposition lines for every metric in `table`."""
    series = defaultdict(list)
    for (metric_name, *values), row in sorted(table.items()):
        series[metric_name].append((values, row))
    for metric in METRICS:
        name = _get_prometheus_name(metric)
        yield f"# HELP {name} {metric.about}"
        yield f"# TYPE {name} {metric.kind}"
        for values, (total, *counts) in series[metric.name]:
            labels = ",".join(
                f'{label}="{value.translate(_ESCAPES)}"' for label, value in metric.build_label_mapping(values).items()
            )
            if not counts:
                yield f"{name}{{{labels}}} {total}"
                continue
            for index, bound in enumerate(_BOUNDS, 1):
                yield f'{name}_bucket{{{labels},le="{bound}"}} {sum(counts[:index])}'
            yield f"{name}_sum{{{labels}}} {total}"
            yield f"{name}_count{{{labels}}} {sum(counts)}"
