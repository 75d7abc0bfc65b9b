"""Loopback proxies in front of the test PostgreSQL server."""

import os
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from tests.support.faults.children import FORK


def _forward_bytes(source: socket.socket, target: socket.socket, delay: float, counter: Any) -> None:
    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with suppress(OSError):
        while data := source.recv(2**20):
            if counter is not None:
                counter.value += 1
                time.sleep(delay)
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


@contextmanager
def start_relay(url: str, delay: float = 0.0) -> Iterator[tuple[str, Any]]:
    """Yield a URL that reaches `url` with `delay` seconds added to each request, and a counter of requests."""
    server, counter = urlsplit(url), FORK.RawValue("q")

    def accept_connections() -> None:
        while True:
            client, upstream = listener.accept()[0], socket.create_connection((server.hostname, server.port))
            for arguments in ((client, upstream, delay, counter), (upstream, client, 0, None)):
                threading.Thread(target=_forward_bytes, args=arguments, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = FORK.Process(target=accept_connections, daemon=True)
        process.start()
        try:
            yield url.replace(f"{server.hostname}:{server.port}", f"127.0.0.1:{listener.getsockname()[1]}"), counter
        finally:
            process.kill()
            process.join()


@contextmanager
def start_pgbouncer(program: str, url: str) -> Iterator[str]:
    """Yield a URL that reaches the schema of `url` through PgBouncer, with three connections in transaction mode."""
    server, schema = urlsplit(url), url.rpartition("%3D")[2]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with tempfile.TemporaryDirectory() as directory:
        Path(directory).chmod(0o755)
        configuration = Path(directory, "pgbouncer.ini")
        configuration.write_text(
            f"[databases]\ngate = host={server.hostname} port={server.port} dbname={server.path[1:]}"
            f" user={server.username} connect_query='SET search_path = {schema}'\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
            "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
            "log_connections = 0\nlog_disconnections = 0\n"
        )
        # PgBouncer does not run as root.
        command = [program, *(["--user", "nobody"] if os.getuid() == 0 else []), str(configuration)]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                assert any("process up" in line for line in process.stderr), "PgBouncer did not start"
                yield f"postgresql://{server.username}@127.0.0.1:{port}/gate"
            finally:
                process.terminate()
