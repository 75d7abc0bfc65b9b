"""Requests per second of `gatekeeper serve`, beside an empty endpoint on the same server. Linux only.

Every side gets the same requests: on each connection, a check that is allowed and then its record. The empty side is
a bare Starlette route under the same uvicorn settings, which checks no token and reads no body.

    python -m benchmarks.serve [--rounds N] [--seconds S]
"""

import argparse
import os
import re
import selectors
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from statistics import median

POLICY = """
facts: {paid(id): }
tools:
  pay: {params: {id: integer, amount: number}, effects: [set: paid(args.id)]}
rules:
  once: {tools: pay, require: not paid(args.id)}
  small: {tools: pay, require: 0 < args.amount <= 200}
limits:
  total: {tools: pay, sum: args.amount, max: 1000000000}
"""
CONNECTIONS = 8
TOKEN = os.urandom(16).hex()
HEAD = (
    f"POST /v1/%b HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {TOKEN}\r\n"
    "Content-Type: application/json\r\nContent-Length: %d\r\n\r\n%b"
).encode()
_CALL = re.compile(rb'"call":"([^"]+)"').search
_numbers = count()


def serve_empty_endpoint() -> None:
    from starlette.applications import Starlette
    from starlette.responses import Response
    from starlette.routing import Route

    from gatekeeper.integrations.http import server

    async def respond_empty(request):
        return Response(b"{}", media_type="application/json")

    app = Starlette(routes=[Route(f"/v1/{name}", respond_empty, methods=["POST"]) for name in ("check", "record")])
    listener = server.create_listener("127.0.0.1", 0)
    print(server.get_listener_url(listener), file=sys.stderr, flush=True)
    server.run_server(lambda: app, listener)


@contextmanager
def start_server(*arguments: str) -> Iterator[tuple[int, int]]:
    """The server's process id and port."""
    variables = {**os.environ, "GATEKEEPER_AGENT_TOKEN": TOKEN, "GATEKEEPER_APPROVER_TOKEN": os.urandom(16).hex()}
    with subprocess.Popen([sys.executable, "-m", *arguments], env=variables, stderr=subprocess.PIPE) as process:
        try:
            yield process.pid, int(process.stderr.readline().rpartition(b":")[2])
        finally:
            process.terminate()


def generate_requests(gated: bool, until: float) -> Iterator[bytes]:
    session = b"s%d" % next(_numbers)
    while time.perf_counter() < until:
        body = b'{"session":"%b","tool":"pay","args":{"id":%d,"amount":40}}' % (session, next(_numbers))
        answer = yield HEAD % (b"check", len(body), body)
        call = _CALL(answer)[1] if gated else b"0123456789ab-0"
        body = b'{"session":"%b","call":"%b","result":"paid"}' % (session, call)
        answer = yield HEAD % (b"record", len(body), body)
        assert b'"succeeded"' in answer if gated else answer.startswith(b"HTTP/1.1 200"), answer


def get_process_cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def apply_load(pid: int, port: int, gated: bool, seconds: float) -> tuple[float, float]:
    """Requests per second, and the server's microseconds of CPU per request."""
    with selectors.DefaultSelector() as selector:
        start_time, server_began, answered = time.perf_counter(), get_process_cpu_seconds(pid), 0
        for _ in range(CONNECTIONS):
            connection, requests = (
                socket.create_connection(("127.0.0.1", port)),
                generate_requests(gated, start_time + seconds),
            )
            selector.register(connection, selectors.EVENT_READ, (requests, bytearray()))
            connection.sendall(next(requests, b""))
        while selector.get_map():
            ready = selector.select(30)
            assert ready, "the server does not answer"
            for key, _ in ready:
                requests, answer = key.data
                answer += (received := key.fileobj.recv(65536))
                assert received, "the server hung up"
                if answer.endswith(b"}"):
                    answered += 1
                    try:
                        key.fileobj.sendall(requests.send(bytes(answer)))
                    except StopIteration:
                        selector.unregister(key.fileobj).fileobj.close()
                    answer.clear()
    return answered / (time.perf_counter() - start_time), 1e6 * (get_process_cpu_seconds(pid) - server_began) / answered


def compare_with_empty_endpoint(rounds: int, seconds: float) -> Iterator[list[str]]:
    """For each server: requests per second, their share of the empty one's, and its microseconds of CPU for each."""
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        Path(directory, "policy.yaml").write_text(POLICY)
        serve = ("gatekeeper", "serve", "--policy", f"{directory}/policy.yaml", "--port", "0", "--store")
        commands = {
            "empty": ("benchmarks.serve", "--empty"),
            "memory": (*serve, "memory://"),
            "SQLite, sync=off": (*serve, f"sqlite:///{directory}/gate.db?sync=off"),
            "SQLite": (*serve, f"sqlite:///{directory}/synced.db"),
        }
        servers = {name: stack.enter_context(start_server(*command)) for name, command in commands.items()}
        # The first round warms up.
        _, *loads = (
            {name: apply_load(*server, name != "empty", seconds) for name, server in servers.items()}
            for _ in range(rounds + 1)
        )
    for name in servers:
        rate, cpu = map(median, zip(*(item[name] for item in loads), strict=True))
        shares = [item[name][0] / item["empty"][0] for item in loads]
        share = f"{median(shares):.0%} ({min(shares):.0%} to {max(shares):.0%})"
        yield [name, f"{rate:,.0f}", "" if name == "empty" else share, f"{cpu:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--seconds", type=float, default=0.5)
    parser.add_argument("--empty", action="store_true", help="serve the empty endpoint")
    options = parser.parse_args()
    if options.empty:
        serve_empty_endpoint()
        return
    for name, rate, share, cpu in compare_with_empty_endpoint(options.rounds, options.seconds):
        print(f"{name}: {rate} requests/s, {share or '100%'} of empty, {cpu} µs of server CPU each")


if __name__ == "__main__":
    main()
