"""The hook, the server and replay, each beside the least that such a program could do."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks import hooks, replay, serve
from benchmarks.measuring import format_figure, format_table


def generate_baseline_tables(data: Path) -> Iterator[tuple[str, str]]:
    processes = hooks.compare_with_interpreter(calls=1000, samples=24).items()
    yield (
        "hook",
        format_table(["process", "ms", "ratio"], ([name, *map(format_figure, result)] for name, result in processes)),
    )
    header = ["server", "requests/s", "of empty (range)", "server CPU, µs/request"]
    yield "serve", format_table(header, serve.compare_with_empty_endpoint(rounds=11, seconds=0.25))
    header = ["suite", "calls", "parse, s", "replay, s", "ratio", "parse, CPU s", "replay, CPU s", "ratio"]
    yield "replay", format_table(header, replay.compare_with_parsing(data))
