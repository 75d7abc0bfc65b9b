"""`gatekeeper init`: a commented policy and a first scenario."""

import argparse
import shlex
from pathlib import Path

from gatekeeper.analysis.tool_schemas import (
    DEFAULT_TIMEOUT_SECONDS,
    ToolSchema,
    ToolSource,
    format_source_name,
    read_tools,
)
from gatekeeper.cli.options import add_header_option, create_integer_parser
from gatekeeper.drafting.draft import Draft
from gatekeeper.drafting.from_tools import add_review_rules, draft_tools, guess_read_only
from gatekeeper.drafting.labels import propose_labels
from gatekeeper.drafting.mining import mine_policy
from gatekeeper.drafting.scaffold import (
    Scaffold,
    ScaffoldDestination,
    build_draft_scaffold,
    load_shipped_scaffold,
    load_starter_scaffold,
)
from gatekeeper.errors import GatekeeperError, InputError, suggest_name
from gatekeeper.expr.template import escape_unprintable
from gatekeeper.formatting import format_count
from gatekeeper.integrations.mcp.config import is_server_config
from gatekeeper.policy import shipped
from gatekeeper.replay.output_files import check_not_input

_SOURCES_HELP = """\
sources:
  gatekeeper init                        a small starter that explains itself
  gatekeeper init NAME                   a copy of a shipped policy
  gatekeeper init tools.json             OpenAI, Anthropic or MCP tool schemas
  gatekeeper init tools.py               Python functions, which are imported; or a module; add :NAME to choose
  gatekeeper init URL                    an MCP server, over streamable HTTP
  gatekeeper init -- COMMAND...          an MCP server, over stdio
  gatekeeper init .mcp.json              every server in a file with `mcpServers`, which are started
  gatekeeper init --from-runs PATH...    recorded runs, alone or with any source of tools

shipped policies: {shipped}
"""


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = _SOURCES_HELP.format(shipped=", ".join(shipped.list_names()))
    parser.add_argument("source", nargs="*", metavar="SOURCE", help="what to draft from, or after --, a command")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path(),
        metavar="FILE",
        help="the policy, or a directory for it (default: policy.yaml)",
    )
    parser.add_argument("--force", action="store_true", help="replace files that exist")
    parser.add_argument(
        "--from-runs", nargs="+", action="extend", default=[], metavar="PATH", help="mine transcripts or traces"
    )
    tools = parser.add_argument_group("with a source of tools")
    tools.add_argument(
        "--read-only",
        action="append",
        default=[],
        metavar="TOOL",
        help="a name or glob of tools that only read, and need no approval (repeatable)",
    )
    tools.add_argument("--trust-hints", action="store_true", help="believe each tool's own readOnlyHint")
    add_header_option(tools, "a URL")
    tools.add_argument(
        "--timeout",
        type=create_integer_parser(minimum=1),
        metavar="SECONDS",
        help=f"for a server (default: {DEFAULT_TIMEOUT_SECONDS:g})",
    )


def run_command(options: argparse.Namespace) -> int:
    """Write a policy and a first scenario from the selected source, and print the next steps."""
    source, destination = _parse_source(options), ScaffoldDestination.from_path(options.output)
    # Before any code is run or any runs are mined.
    if not options.force:
        destination.check_files_absent()
    for file in (destination.policy, destination.scenario):
        check_not_input(file, [source] if isinstance(source, str) else [])
    scaffold, summary = _build_scaffold(source, options)
    destination.write_scaffold(scaffold, overwrite=options.force)
    print(*map(escape_unprintable, _format_next_steps(destination, summary, source, options)), sep="\n")
    return 0


def _parse_source(options: argparse.Namespace) -> ToolSource | None:
    """Return the tool source in `options`: a name or path, a server command after `--`, or None."""
    arguments: list[str] = options.source
    if "--" in options.words:
        command = list(options.words[options.words.index("--") + 1 :])
        if command and arguments[0] == command[0] and len(arguments) <= len(command):
            return command
    elif len(arguments) <= 1:
        return arguments[0] if arguments else None
    raise GatekeeperError("give one source, or a server's command after --")


def _build_scaffold(source: ToolSource | None, options: argparse.Namespace) -> tuple[Scaffold, str]:
    """Return the files to write for `source`, and a one-line summary of them."""
    name = shipped.resolve_name(source) if isinstance(source, str) and not Path(source).is_file() else None
    if source is None or name:
        tool_options = ["read_only", "trust_hints", "header", "timeout"]
        for option in [*tool_options, "from_runs"] if name else tool_options:
            if getattr(options, option):
                raise GatekeeperError(f"--{option.replace('_', '-')} goes with a source of tools, such as tools.json")
    if name:
        return load_shipped_scaffold(name), f"a copy of the shipped policy {name.removeprefix(shipped.PREFIX)}"
    if source is None and not options.from_runs:
        return load_starter_scaffold(), "a starter, with two made-up tools"
    draft = _draft_policy(source, options)
    return build_draft_scaffold(draft), _summarize_draft(draft)


def _draft_policy(source: ToolSource | None, options: argparse.Namespace) -> Draft:
    """Return a draft from the tools of `source`, from recorded runs, or from both."""
    if source is None:
        draft = mine_policy(options.from_runs)
        propose_labels(draft, [], enforce=False)
        return draft
    tools = _read_source_tools(source, options)
    draft = draft_tools(tools, options.read_only, trust_hints=options.trust_hints)
    draft.comments.append(f"Drafted from {format_source_name(source)}. Descriptions are the tools' own.")
    if options.from_runs:
        if not (options.read_only or options.trust_hints):
            guess_read_only(draft, tools)
        draft = mine_policy(options.from_runs, draft)
    add_review_rules(draft, tools, "shadow" if options.from_runs else "enforce")
    propose_labels(draft, tools, enforce=not options.from_runs)
    return draft


def _read_source_tools(source: ToolSource, options: argparse.Namespace) -> list[ToolSchema]:
    """Return the tools of `source`. On failure, suggest a shipped policy with a similar name if any."""
    try:
        return read_tools(
            source, headers=dict(options.header), timeout_seconds=options.timeout or DEFAULT_TIMEOUT_SECONDS
        )
    except InputError as error:
        if (
            isinstance(source, str)
            and source.isidentifier()
            and (hint := suggest_name(source, shipped.list_names(), 0.8))
        ):
            raise GatekeeperError(f"{error}\nFor a shipped policy, {hint}") from None
        raise


def _summarize_draft(draft: Draft) -> str:
    """Return a phrase with the number of tools in `draft`, and of its shadow rules or held tools."""
    tools = format_count(len(draft.tools), "tool")
    if shadow := sum(rule.mode == "shadow" for rule in draft.rules.values()):
        return f"{tools}, and {format_count(shadow, 'rule')} in shadow mode, which blocks nothing"
    approval_count = sum(len(rule.tools) for rule in draft.rules.values())
    return f"{tools}, with {approval_count:,} held for approval until you review them" if approval_count else tools


def _format_next_steps(
    destination: ScaffoldDestination, summary: str, source: ToolSource | None, options: argparse.Namespace
) -> list[str]:
    """Return the lines that name the written files and the commands to run next."""
    policy, scenario = _quote_path(destination.policy), _quote_path(destination.scenario)
    commands = [f"check {policy}", f"replay {scenario}"]
    if options.from_runs:
        runs = " ".join(map(_quote_path, options.from_runs)) if len(options.from_runs) <= 3 else "PATH..."
        commands.append(f"replay {runs} --policy {policy}")
    if isinstance(source, list):
        commands.append(f"mcp --policy {policy} -- {shlex.join(source)}")
    elif isinstance(source, str) and is_server_config(source):
        commands.append(f"mcp --policy {policy} --config {_quote_path(source)}")
    elif isinstance(source, str) and source != (origin := format_source_name(source)):
        commands.append(f"mcp --policy {policy} {'--upstream URL' if '://' in origin else f'-- {source}'}")
    return [
        f"Wrote {destination.policy}: {summary}.",
        f"Wrote {destination.scenario}: a first test of it.",
        "",
        "Read the policy, and edit it. Next:",
        *(f"  gatekeeper {command}" for command in commands),
    ]


def _quote_path(path: Path | str) -> str:
    """Quote `path` for a shell, so that it cannot be parsed as an option."""
    return shlex.quote(f"./{path}" if str(path).startswith("-") else str(path))
