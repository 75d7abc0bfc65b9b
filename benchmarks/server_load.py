"""Measures `gatekeeper serve` on the memory store: its memory as calls accumulate, and `/health` under large requests.

    python -m benchmarks.server_load

Linux only. `gatekeeper mcp` uses the same store.
"""

import json
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.event_loop import INDEXING, generate_text
from benchmarks.measuring import format_figure, format_table, get_peak_mebibytes
from benchmarks.serve import TOKEN, start_server

LIMITED = "tools: {fetch: , send: }\nlimits: {once: {tools: send, max: 1}}"
CALL_COUNTS = (100, 5_000, 10_000)


@contextmanager
def serve_policy(policy: str) -> Iterator[tuple[int, HTTPConnection]]:
    """Yield the process id of a server for `policy`, and a connection to it."""
    with TemporaryDirectory() as directory:
        Path(directory, "policy.yaml").write_text(policy)
        with (
            start_server("gatekeeper", "serve", "--policy", f"{directory}/policy.yaml", "--port", "0") as (pid, port),
            closing(HTTPConnection("127.0.0.1", port)) as connection,
        ):
            yield pid, connection


def post_json(connection: HTTPConnection, endpoint: str, body: dict[str, Any]) -> Any:
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
    connection.request("POST", f"/v1/{endpoint}", json.dumps(body).encode(), headers)
    return json.load(connection.getresponse())


def run_call(connection: HTTPConnection, session: str, tool: str, args: Any = None, result: Any = "done") -> bool:
    """Check a call, record it if it is allowed, and return whether it was."""
    decision = post_json(connection, "check", {"session": session, "tool": tool, "args": args or {}})
    if decision["allowed"]:
        assert post_json(connection, "record", {"session": session, "call": decision["call"], "result": result})
    return decision["allowed"]


def measure_memory(calls_per_session: int) -> Iterator[str]:
    """Yield the server's peak MiB after each of CALL_COUNTS calls with 4 KB of arguments."""
    with serve_policy(LIMITED) as (pid, connection):
        assert run_call(connection, "0", "send")
        for index in range(1, CALL_COUNTS[-1] + 1):
            assert run_call(connection, str(index // calls_per_session), "fetch", {"query": f"{index:4000}"})
            if index in CALL_COUNTS:
                yield format_figure(get_peak_mebibytes(pid))
        assert not run_call(connection, "0", "send"), "the first session's limit was forgotten"


def measure_health() -> float:
    """Return the longest `/health` response, in seconds, while 16 results of 1 MB are indexed and then searched."""
    texts, longest = [generate_text(10**6 + index) for index in range(16)], 0.0
    with serve_policy(INDEXING) as (_, connection), ThreadPoolExecutor(1) as pool:
        assert not run_call(connection, "s", "send", {"to": "4417"})

        def run_calls() -> None:
            assert all(run_call(connection, "s", "fetch", result=text) for text in texts)
            assert not run_call(connection, "s", "send", {"to": "4417"})

        with closing(HTTPConnection(connection.host, connection.port)) as probe:
            calls = pool.submit(run_calls)
            while not calls.done():
                start_time = time.perf_counter()
                probe.request("GET", "/health")
                assert json.load(probe.getresponse()) == {"status": "ok"}
                longest = max(longest, time.perf_counter() - start_time)
                time.sleep(0.005)
            calls.result()
    return longest


def main() -> None:
    rows = [["One session", *measure_memory(10**9)], ["A session for each call", *measure_memory(1)]]
    print(format_table(["peak MiB", *(f"{count:,} calls" for count in CALL_COUNTS)], rows))
    print(f"\nLongest /health response while indexing and searching 16 MB: {1000 * measure_health():.0f} ms")


if __name__ == "__main__":
    main()
