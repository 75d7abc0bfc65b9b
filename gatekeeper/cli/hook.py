"""`gatekeeper hook`: its options, and `install`, `uninstall` and `status`. Events go to the hooks' client."""

import argparse
import json
import os
from collections.abc import Sequence
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import NoReturn

from gatekeeper.cli.options import add_context_option, add_guidance_options, get_store_url
from gatekeeper.cli.rollout_options import add_rollout_options
from gatekeeper.errors import GatekeeperError
from gatekeeper.integrations.hooks import install, status, trust
from gatekeeper.integrations.hooks.hosts import HOSTS, Host
from gatekeeper.integrations.hooks.project_store import find_project_root
from gatekeeper.integrations.hooks.protocol import DEFAULT_TIMEOUT_SECONDS
from gatekeeper.integrations.hooks.service import (
    HookService,
    HookSettings,
    resolve_path,
    resolve_policy_path,
    resolve_store_url,
)

_MAX_TIMEOUT_SECONDS = 3600


class _RaisingParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Raise GatekeeperError instead of printing usage and exiting."""
        raise GatekeeperError(f"the hook's options are wrong: {message}")


def configure_parser(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    for name in HOSTS:
        _add_gate_options(actions.add_parser(name, help="answer one event of this host, read from standard input"))
    install_parser = actions.add_parser("install", help="add the hook to a host's settings")
    _add_gate_options(install_parser)
    for action in (install_parser, actions.add_parser("uninstall", help="remove it from them")):
        action.add_argument("host", choices=HOSTS)
        location = action.add_mutually_exclusive_group()
        location.add_argument("--user", action="store_true", help="the user's settings, not the current directory's")
        location.add_argument("--settings", type=Path, metavar="FILE", help="this settings file")
    status_parser = actions.add_parser("status", help="show whether a host would run the hook here; exit 1 if not")
    status_parser.add_argument("host", nargs="?", choices=HOSTS, help="default: each host that has the hook")


def _add_gate_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--policy", required=True, help="a file, or a shipped policy such as coding")
    parser.add_argument("--store", metavar="URL", help="default: $GATEKEEPER_STORE, or SQLite in the state directory")
    parser.add_argument("--trace", metavar="FILE", help="its key is taken from $GATEKEEPER_TRACE_KEY")
    add_context_option(parser)
    add_rollout_options(parser, with_candidate=False)
    add_guidance_options(parser)
    parser.add_argument(
        "--mcp-server",
        action="append",
        default=[],
        metavar="NAME",
        help="the policy lists this server's tools without mcp__NAME__ (repeatable)",
    )
    parser.add_argument("--no-prompt", action="store_true", help="hold calls for `gatekeeper approvals` instead")
    parser.add_argument("--no-worker", action="store_true", help="start no resident process")
    parser.add_argument(
        "--timeout",
        type=_parse_timeout,
        default=DEFAULT_TIMEOUT_SECONDS,
        metavar="SECONDS",
        help="deny after this (default: %(default)g)",
    )


def _parse_timeout(text: str) -> float:
    if not 0 < float(text) <= _MAX_TIMEOUT_SECONDS:
        raise argparse.ArgumentTypeError(f"give more than 0 seconds and at most {_MAX_TIMEOUT_SECONDS}")
    return float(text)


def parse_hook_settings(arguments: Sequence[str], directory: str) -> HookSettings:
    """Parse `arguments`, a host name followed by options, resolving relative paths against `directory`."""
    parser = _RaisingParser(add_help=False, allow_abbrev=False)
    parser.add_argument("host")
    _add_gate_options(parser)
    return _build_settings(parser.parse_args(arguments), directory)


def _build_settings(options: argparse.Namespace, directory: str) -> HookSettings:
    """Convert the parsed `options` to HookSettings, resolving relative paths against `directory`."""
    store, host, functions = get_store_url(options), HOSTS[options.host], options.functions
    return HookSettings(
        host=options.host,
        policy=resolve_policy_path(options.policy, directory),
        store=store and resolve_store_url(store, directory),
        trace=options.trace and resolve_path(options.trace, directory),
        context=dict(options.context),
        mcp_servers=options.mcp_server,
        prompts_enabled=not options.no_prompt,
        use_worker=not options.no_worker,
        guidance=options.guidance,
        goal=options.goal,
        mode=options.mode,
        functions=resolve_path(functions, directory) if functions and functions.endswith(".py") else functions,
        project=os.environ.get(host.project_variable) or find_project_root(directory, host.settings_file),
    )


def _format_hook_arguments(options: argparse.Namespace, settings: HookSettings) -> list[str]:
    """Return the command-line options that reproduce `settings` in the installed hook."""
    pairs = [
        ("--policy", settings.policy),
        ("--store", options.store and settings.store),  # one from the environment may hold a password
        ("--trace", settings.trace),
        *(("--context", f"{key}={json.dumps(value)}") for key, value in settings.context.items()),
        *(("--mcp-server", server) for server in settings.mcp_servers),
        ("--guidance", settings.guidance == "off" and settings.guidance),
        ("--goal", settings.goal),
        ("--mode", settings.mode == "shadow" and settings.mode),
        ("--functions", settings.functions),
        ("--timeout", options.timeout != DEFAULT_TIMEOUT_SECONDS and f"{options.timeout:g}"),
    ]
    flags = {"--no-prompt": options.no_prompt, "--no-worker": options.no_worker}
    return [*(f"{name}={value}" for name, value in pairs if value), *filter(flags.get, flags)]


def run_command(options: argparse.Namespace) -> int:
    """Install or uninstall the hook, or print its status. Return 1 if a host would not run it."""
    if options.action in HOSTS:
        raise GatekeeperError("the host's name must come straight after `gatekeeper hook`")
    if options.action == "status":
        return _print_statuses([HOSTS[options.host]] if options.host else list(HOSTS.values()))
    host = HOSTS[options.host]
    file = options.settings or (trust.get_user_settings_file(host) if options.user else Path.cwd() / host.settings_file)
    if options.action == "uninstall":
        print(f"Removed the hook from {file}" if install.uninstall_hook(file, host) else f"{file} holds no such hook")
        return 0
    settings = _build_settings(options, str(Path.cwd()))
    with closing(HookService(settings)) as service:  # a hook that cannot start would deny everything
        service.check_host_support()
    changed = install.install_hook(file, host, _format_hook_arguments(options, settings), options.timeout)
    if step := status.read_status(host, Path.cwd(), [file]).required_step:
        print(f"The hook is in {file}, but {host.name} will not run it yet, so nothing is gated.\n{step}")
        print(f"Then confirm it with `gatekeeper hook status {host.name}`.")
        return 1
    print(f"Installed the hook in {file}" if changed else f"{file} holds this hook already")
    return 0


def _print_statuses(hosts: list[Host]) -> int:
    """Print the status of those `hosts` that have the hook, or of all if none has. Return 1 if one would not run it."""
    projects = {host: Path(find_project_root(str(Path.cwd()), host.settings_file)) for host in hosts}
    statuses = {host: status.read_status(host, project) for host, project in projects.items()}
    statuses = {host: entry for host, entry in statuses.items() if entry.files} or statuses
    for host, (files, required_step, last_run_time) in statuses.items():
        last_run = last_run_time and datetime.fromtimestamp(last_run_time).astimezone().isoformat(timespec="seconds")
        print(f"{host.name}: {'would NOT run the hook' if required_step else 'runs the hook'}")
        print(f"  installed: {', '.join(map(str, files)) or 'no'}\n  last ran:  {last_run or 'never in this project'}")
        if required_step:
            print(f"  to do:     {required_step}")
    return int(any(entry.required_step for entry in statuses.values()))
