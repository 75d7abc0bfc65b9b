"""The `gatekeeper` command line.

`main` dispatches to the module named after each entry of `COMMANDS`; `output` formats the results. The exit status is 0
for success, 1 for a finding and 2 for invalid input.
"""

# A hook starts here for every tool call, so whatever it does not need is imported later.
from __future__ import annotations

import gc
import io
import os
import sys

from gatekeeper.integrations.hooks.hosts import HOSTS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from gatekeeper.integrations.hooks.service import HookSettings

# Each is a module here with `configure_parser(parser)` and `run_command(options) -> int`, imported only when used.
COMMANDS = {
    "init": "draft a policy and a first scenario, from tools or from recorded runs",
    "check": "find the errors in a policy, and prove or refute its `never` properties",
    "schema": "print the JSON Schema of policies or of scenarios, for an editor",
    "replay": "evaluate scenarios, recorded transcripts and traces against a policy",
    "diff": "show the decisions that change between two policies",
    "cut": "turn a traced decision into a scenario that reproduces it",
    "export": "send decisions to an OpenTelemetry endpoint, or write them as CSV",
    "report": "write the decisions, with their reasons and state, as one HTML file",
    "plan": "find the steps to a goal, from a policy or from PDDL",
    "mcp": "gate the tools of an MCP server, as a proxy in front of it",
    "lock": "show how the tools of MCP servers differ from their lock file, and accept that",
    "hook": "gate the tools of Claude Code, Codex or Gemini CLI, as their hook",
    "approvals": "list, show, approve and reject the calls that wait for a person",
    "serve": "serve the gate over HTTP, with a page for approvals",
    "expire": "end the sessions that have been idle for a given time",
    "verify": "check that no event of a trace was edited, removed, inserted or reordered",
}

EXIT_FINDING, EXIT_INVALID_INPUT = 1, 2
# What a shell reports for SIGINT and SIGPIPE.
_EXIT_INTERRUPTED, _EXIT_BROKEN_PIPE = 130, 141
_GC_THRESHOLD = 20_000


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments`, or in `sys.argv` if that is None, and return the exit status."""
    if arguments is not None:
        return _run_with_error_handling(list(arguments))
    # Garbage collection during imports and at exit takes a third of a short command.
    gc.set_threshold(_GC_THRESHOLD)
    status = _run_with_error_handling(sys.argv[1:])
    gc.freeze()
    return status


def _run_with_error_handling(arguments: list[str]) -> int:
    """Run the command in `arguments`, converting expected exceptions to an exit status."""
    if (
        len(arguments) > 1
        and arguments[0] == "hook"
        and arguments[1] in HOSTS
        and arguments[2:] not in (["-h"], ["--help"])
    ):
        from gatekeeper.integrations.hooks import client

        return client.run_hook(arguments[1:], _read_hook_settings)
    from gatekeeper.errors import GatekeeperError

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _dispatch_command(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes once more as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _EXIT_BROKEN_PIPE
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED
    except (GatekeeperError, OSError) as error:
        print(error, file=sys.stderr)
        return EXIT_INVALID_INPUT
    return status


def _read_hook_settings(arguments: Sequence[str], directory: str) -> HookSettings:
    """Import the hook's option parser on first use, and parse `arguments` with it."""
    from gatekeeper.cli.hook import parse_hook_settings

    return parse_hook_settings(arguments, directory)


def _dispatch_command(arguments: Sequence[str]) -> int:
    """Parse `arguments`, import and run the command that they name, and return its exit status."""
    import argparse
    from importlib import import_module

    parser = argparse.ArgumentParser(prog="gatekeeper", description="A policy gate for an LLM agent's tool calls.")
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    commands = parser.add_subparsers(metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if name in arguments[:1]:
            module = import_module(f"{__name__}.{name}")
            module.configure_parser(command)
            command.set_defaults(run_command=module.run_command, words=arguments)
    options = parser.parse_args(arguments)
    if options.version:
        from importlib.metadata import version

        print(f"gatekeeper {version('gatekeeper-middleware')}")
        return 0
    if "run_command" not in options:
        parser.error(f"give a command: {', '.join(COMMANDS)}")
    return int(options.run_command(options))
