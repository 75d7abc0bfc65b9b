"""Serve the gate over HTTP."""

import argparse
import ipaddress
import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from gatekeeper.cli.options import add_gate_options, create_integer_parser, get_store_url, read_trace_key
from gatekeeper.cli.rollout_options import add_rollout_options, read_rollout_settings
from gatekeeper.extras import require_extra
from gatekeeper.integrations.http.tokens import REQUIRED_ROLES, Tokens, find_token, generate_token, get_token_variable


def configure_parser(parser: argparse.ArgumentParser) -> None:
    add_gate_options(parser)
    add_rollout_options(parser)
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    parser.add_argument("--port", type=_parse_port, default=8477, help="0 takes a free one (default: %(default)s)")
    parser.add_argument(
        "--workers", type=create_integer_parser(1), default=1, metavar="N", help="processes that share the store"
    )
    parser.add_argument(
        "--allow-host", action="append", default=[], metavar="NAME", help="a name that clients reach it by (repeatable)"
    )
    for role in REQUIRED_ROLES:
        summary = f"holds the {role}'s token (default: ${get_token_variable(role)}, or else a new one)"
        parser.add_argument(f"--{role}-token-file", metavar="FILE", help=summary)
    parser.add_argument("--approvers", metavar="FILE", help="a YAML file of named approvers and an OIDC issuer")
    summary = f"holds the token that turns /metrics on (default: ${get_token_variable('monitor')})"
    parser.add_argument("--monitor-token-file", metavar="FILE", help=summary)


def run_command(options: argparse.Namespace) -> int:
    """Read or generate the tokens, then serve the gate over HTTP until it is stopped."""
    with require_extra("serve"):
        from gatekeeper.integrations.http import server
        from gatekeeper.integrations.http.approver_directory import ApproverDirectory

    configured_tokens = {role: find_token(role, getattr(options, f"{role}_token_file")) for role in REQUIRED_ROLES}
    if options.approvers and configured_tokens["approver"] is None:
        del configured_tokens["approver"]  # a shared token would bypass tenant confinement
    tokens = {role: generate_token() if token is None else token for role, token in configured_tokens.items()}
    if (monitor := find_token("monitor", options.monitor_token_file)) is not None:
        tokens["monitor"] = monitor
    settings = server.ServerSettings(
        policy=options.policy,
        tokens=Tokens(tokens),
        approvers=ApproverDirectory(options.approvers, Tokens(tokens)) if options.approvers else None,
        store=get_store_url(options),
        trace=options.trace,
        trace_key=read_trace_key(options),
        context=dict(options.context),
        host_names=(options.host, *options.allow_host),
        workers=options.workers,
        rollout=read_rollout_settings(options),
    )
    with ExitStack() as stack:
        if options.workers > 1:
            directory = stack.enter_context(TemporaryDirectory(prefix="gatekeeper-"))
            rollout = replace(settings.rollout, snapshot_file=Path(directory, "policies"))
            settings = replace(settings, rollout=rollout, metrics_directory=directory if monitor else None)
        settings.validate_options()
        listener = stack.enter_context(server.create_listener(options.host, options.port))
        for role, token in configured_tokens.items():
            if token is None:
                print(f"New token, shown only now: {get_token_variable(role)}={tokens[role].decode()}", file=sys.stderr)
        if not ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
            print("Tokens cross the network unencrypted: put a TLS proxy in front.", file=sys.stderr)
        print(
            f"The gate, and the page of held calls, are at {server.get_listener_url(listener)}",
            file=sys.stderr,
            flush=True,
        )
        server.run_server(settings.build_app, listener, settings.workers)
    return 0


def _parse_port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"expected a port number from 0 to 65535, not {text!r}")
    return int(text)
