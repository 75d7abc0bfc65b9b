"""`gatekeeper lock`: show how MCP servers' tools differ from the lock file, and accept the difference."""

import argparse
import difflib
import hashlib
import shlex
from collections.abc import Iterator
from pathlib import Path

from gatekeeper.analysis.tool_schemas import DEFAULT_TIMEOUT_SECONDS
from gatekeeper.analysis.tool_schemas.servers import fetch_configured_definitions
from gatekeeper.cli import EXIT_FINDING
from gatekeeper.cli.options import create_integer_parser
from gatekeeper.errors import GatekeeperError
from gatekeeper.expr.template import escape_unprintable
from gatekeeper.integrations.mcp.tool_lock import (
    Definitions,
    Pins,
    ToolLock,
    add_pins,
    format_definition,
    get_default_lock_path,
)


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG", help="a JSON file with `mcpServers`")
    parser.add_argument("--lock", type=Path, metavar="FILE", help="the lock file (default: NAME.lock.json by CONFIG)")
    parser.add_argument("--accept", metavar="DIGEST", help="accept the difference that was shown with this digest")
    parser.add_argument(
        "--timeout",
        type=create_integer_parser(minimum=1),
        default=DEFAULT_TIMEOUT_SECONDS,
        metavar="SECONDS",
        help="for each server (default: %(default)g)",
    )


def run_command(options: argparse.Namespace) -> int:
    """Print how the servers' tools differ from the lock file and return 1, or accept that difference."""
    lock = ToolLock(options.lock or get_default_lock_path(options.config))
    pins, definitions = lock.read_pins(), fetch_configured_definitions(options.config, options.timeout)
    lines = list(_generate_diff_lines(pins, definitions))
    # The digest ties the acceptance to what the person read, although a server may change again meanwhile.
    digest = hashlib.sha256("\n".join(lines).encode()).hexdigest()[:32]
    if not lines:
        print(escape_unprintable(f"Every tool matches {lock.path}."))
    elif options.accept is None:
        arguments = [options.config, *(["--lock", str(options.lock)] if options.lock else []), "--accept", digest]
        print(*map(escape_unprintable, [*lines, "", f"To accept: gatekeeper lock {shlex.join(arguments)}"]), sep="\n")
        return EXIT_FINDING
    elif options.accept != digest:
        raise GatekeeperError("the difference no longer has this digest; run the command without --accept to see it")
    else:
        with lock.update_pins() as pins:
            add_pins(pins, definitions)
        print(escape_unprintable(f"Wrote {lock.path}."))
    return 0


def _generate_diff_lines(pins: Pins, definitions: Definitions) -> Iterator[str]:
    """Yield a unified diff for each tool in `definitions` that is new or differs from `pins`."""
    for server, tools in definitions.items():
        for tool, definition in sorted(tools.items()):
            pinned = pins.get(server, {}).get(tool, {}).get("definition")
            old_lines, new_lines = format_definition(pinned).splitlines(), format_definition(definition).splitlines()
            label = f"{server!a}, tool {tool!a}"
            yield from difflib.unified_diff(old_lines, new_lines, f"{label} (pinned)", f"{label} (now)", lineterm="")
