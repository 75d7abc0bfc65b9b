"""`gatekeeper mcp`: a proxy that gates an MCP server's tools."""

import argparse
import asyncio
import ipaddress
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from gatekeeper.cli.options import (
    add_gate_options,
    add_guidance_options,
    add_header_option,
    get_store_url,
    read_trace_key,
)
from gatekeeper.cli.rollout_options import add_rollout_options, read_rollout_settings
from gatekeeper.errors import GatekeeperError
from gatekeeper.integrations.deployment import watch_policy
from gatekeeper.integrations.guidance import Guide
from gatekeeper.integrations.http.tokens import Tokens, find_token, get_token_variable
from gatekeeper.integrations.mcp.calls import call_tool, redact_response
from gatekeeper.integrations.mcp.config import read_server_config
from gatekeeper.integrations.mcp.conversations import ConversationRegistry
from gatekeeper.integrations.mcp.server_group import ServerGroup
from gatekeeper.integrations.mcp.stdio_server import serve_stdio
from gatekeeper.integrations.mcp.tool_lock import ToolLock, get_default_lock_path
from gatekeeper.integrations.mcp.upstream import ProcessUpstream, Upstream
from gatekeeper.policy.model import Policy
from gatekeeper.tracing import otlp


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("command", nargs="*", metavar="COMMAND", help="after --, the server's command")
    add_gate_options(parser)
    add_rollout_options(parser)
    add_guidance_options(parser)
    parser.add_argument("--session", metavar="KEY", help="the session of every call")
    parser.add_argument("--upstream", metavar="URL", help="a streamable HTTP server, in place of COMMAND")
    add_header_option(parser, "--upstream")
    parser.add_argument("--oauth", action="store_true", help="log in to --upstream in a browser when it requires that")
    parser.add_argument("--config", metavar="FILE", help="a JSON file with `mcpServers`, in place of COMMAND")
    parser.add_argument(
        "--lock", type=Path, metavar="FILE", help="pins the tools (default: NAME.lock.json by --config)"
    )
    parser.add_argument("--http", type=_parse_address, metavar="[HOST:]PORT", help="serve HTTP, in place of stdio")
    parser.add_argument(
        "--allow-host", action="append", default=[], metavar="NAME", help="another name for this host (repeatable)"
    )
    parser.add_argument(
        "--agent-token-file",
        metavar="FILE",
        help=f"holds the token that --http needs (default: ${get_token_variable('agent')})",
    )


def run_command(options: argparse.Namespace) -> int:
    """Run the MCP proxy over stdio or HTTP until it is stopped."""
    connect, tokens = _create_upstream_factory(options, lambda: gate.policy), _read_tokens(options)
    store, rollout = get_store_url(options), read_rollout_settings(options)
    with (
        rollout.open_gate(options.policy, store=store, trace=options.trace, trace_key=read_trace_key(options)) as gate,
        watch_policy(gate),
        otlp.configure_from_environment(),
    ):
        if options.config:
            files = (Path(options.config), options.lock or get_default_lock_path(options.config))
            gate.protect_files([str(file.absolute()) for file in files])
        open_session = partial(gate.session, context=dict(options.context), goal=options.goal)
        guide = Guide(gate, options.guidance)
        try:
            session = open_session(options.session)
        except ValueError as error:
            raise GatekeeperError(str(error)) from None
        if options.http:
            from gatekeeper.integrations.mcp.http_server import serve_http

            host, port = options.http
            serve_http(
                gate,
                ConversationRegistry(connect, open_session, options.session, guide),
                host,
                port,
                options.allow_host,
                tokens,
            )
        else:
            asyncio.run(serve_stdio(connect(), partial(call_tool, session, guide), partial(redact_response, session)))
    return 0


def _read_tokens(options: argparse.Namespace) -> Tokens | None:
    """Return the token that `--http` requires, or None for stdio or a loopback address without one."""
    if not options.http:
        if options.agent_token_file is not None or options.allow_host:
            raise GatekeeperError("--agent-token-file and --allow-host need --http")
        return None
    if (token := find_token("agent", options.agent_token_file)) is not None:
        return Tokens({"agent": token})
    if not _is_loopback(options.http[0]):
        raise GatekeeperError(
            f"beyond loopback, --http needs a token: set {get_token_variable('agent')} or --agent-token-file"
        )
    return None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _create_upstream_factory(options: argparse.Namespace, get_policy: Callable[[], Policy]) -> Callable[[], Upstream]:
    """Validate the upstream options and return a function that connects to that server."""
    if sum(map(bool, (options.command, options.upstream, options.config))) != 1:
        raise GatekeeperError("give either the server's command after --, or --upstream URL, or --config FILE")
    for option in ("header", "oauth"):
        if getattr(options, option) and not options.upstream:
            raise GatekeeperError(f"--{option} needs --upstream")
    if options.config:
        factories = read_server_config(options.config)
        lock = ToolLock(options.lock or get_default_lock_path(options.config))
        lock.read_pins()
        return partial(ServerGroup, factories, lock, get_policy)
    if options.lock:
        raise GatekeeperError("--lock needs --config")
    if options.command:
        if shutil.which(options.command[0]) is None:
            raise GatekeeperError(f"cannot run the server: {options.command[0]!r} is not a program")
        return partial(ProcessUpstream, options.command)
    if not options.upstream.startswith(("http://", "https://")):
        raise GatekeeperError("--upstream takes a URL that starts with http:// or https://")
    from gatekeeper.integrations.mcp.http_upstream import HttpUpstream
    from gatekeeper.integrations.mcp.oauth import create_auth_factory

    create_auth = create_auth_factory(options.upstream, {}) if options.oauth else None
    return partial(HttpUpstream, options.upstream, dict(options.header), create_auth)


def _parse_address(text: str) -> tuple[str, int]:
    """Parse `[HOST:]PORT` into a host, by default 127.0.0.1, and a port."""
    host, _, port = text.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not [HOST:]PORT")
    return host or "127.0.0.1", int(port)
