"""Runs the application in one process or several."""

import os
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.supervisors import Multiprocess

from gatekeeper.errors import GatekeeperError
from gatekeeper.gate import Gate
from gatekeeper.integrations.deployment import RolloutSettings, save_snapshot
from gatekeeper.integrations.http.app import create_app
from gatekeeper.integrations.http.approver_directory import ApproverDirectory
from gatekeeper.integrations.http.service import HttpService
from gatekeeper.integrations.http.tokens import Tokens
from gatekeeper.state.payloads import PayloadError, read_arguments

_SHUTDOWN_TIMEOUT_SECONDS = 5
# A worker answers no health check while it imports. Under load uvicorn's 5 s would kill it at every start.
_WORKER_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class ServerSettings:
    """The server's options. Each worker process receives a copy through a pipe and opens its own gate."""

    policy: str
    tokens: Tokens
    store: str | None = field(default=None, repr=False)
    trace: str | None = None
    trace_key: bytes | None = field(default=None, repr=False)
    context: dict[str, Any] = field(default_factory=dict)
    host_names: tuple[str, ...] = ()
    workers: int = 1
    rollout: RolloutSettings = field(default_factory=RolloutSettings)
    metrics_directory: str | None = None
    approvers: ApproverDirectory | None = None

    def validate_options(self) -> None:
        """Raise now any error that would prevent a worker from starting, and save the policy for the workers."""
        if self.workers > 1 and self.store in (None, "memory://"):
            raise GatekeeperError("several workers cannot share memory://: give --store sqlite:///FILE or PostgreSQL")
        try:
            read_arguments(self.context)
        except PayloadError as error:
            raise GatekeeperError(f"the context is {error}") from None
        # A notification links to the page, which is not served yet.
        with replace(self, rollout=replace(self.rollout, delivers_notifications=False))._open_gate() as gate:
            if self.rollout.snapshot_file:
                save_snapshot(self.rollout.snapshot_file, gate)

    def build_app(self) -> ASGIApp:
        """Open the gate and return the ASGI application. Each worker process calls this once."""
        return create_app(
            HttpService(self._open_gate(), self.tokens, self.context, self.approvers),
            self.host_names,
            self.metrics_directory,
            self.rollout.snapshot_file,
        )

    def _open_gate(self) -> Gate:
        return self.rollout.open_gate(self.policy, store=self.store, trace=self.trace, trace_key=self.trace_key)


def create_listener(host: str, port: int) -> socket.socket:
    """Return a listening TCP socket bound to `host` and `port`."""
    listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    # Connections inherit it. Without it, a response's body waits for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def get_listener_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def build_uvicorn_config(app_factory: Callable[[], ASGIApp], workers: int = 1) -> uvicorn.Config:
    """Return the uvicorn settings that serve `app_factory` without WebSockets or an access log."""
    return uvicorn.Config(
        app_factory,
        factory=True,
        workers=workers,
        ws="none",
        log_level="warning",
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
        timeout_worker_healthcheck=_WORKER_TIMEOUT_SECONDS,
    )


class _Supervisor(Multiprocess):
    def handle_hup(self) -> None:
        """Forward SIGHUP to each worker. A restart would drop its connections, and fail on an invalid policy."""
        for process in self.processes:
            if process.pid:
                with suppress(ProcessLookupError):
                    os.kill(process.pid, signal.SIGHUP)


def run_server(app_factory: Callable[[], ASGIApp], listener: socket.socket, workers: int = 1) -> None:
    """Serve the application from `app_factory` on `listener` until interrupted or terminated."""
    config = build_uvicorn_config(app_factory, workers)
    if workers > 1:
        _Supervisor(config, sockets=[listener]).run()
    else:
        uvicorn.Server(config).run([listener])
