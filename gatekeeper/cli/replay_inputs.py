"""Input options and error reporting for the commands that replay files."""

import argparse
import sys
from functools import partial

from gatekeeper.cli.options import add_context_option, add_functions_option, add_now_option, create_integer_parser
from gatekeeper.cli.output.progress import Progress
from gatekeeper.errors import Diagnostic
from gatekeeper.expr.template import escape_unprintable
from gatekeeper.replay.cluster_settings import ClusterSettings
from gatekeeper.replay.results import DiagnosticEntry
from gatekeeper.replay.settings import Settings
from gatekeeper.replay.transcripts.formats import FORMATS_BY_NAME


def add_input_options(parser: argparse.ArgumentParser, *, requires_paths: bool = True) -> None:
    """Add the input paths and the --now, --context, --from, --jobs and --scheduler options to `parser`."""
    parser.add_argument(
        "paths",
        nargs="+" if requires_paths else "*",
        metavar="PATH",
        help="a scenario, a transcript, a trace or a directory; or its URL",
    )
    add_now_option(parser)
    add_context_option(parser)
    add_functions_option(parser)
    parser.add_argument(
        "--from",
        dest="source_format",
        choices=FORMATS_BY_NAME,
        metavar="NAME",
        help=f"the transcripts' format, if their shape is not to decide: {', '.join(FORMATS_BY_NAME)}",
    )
    parser.add_argument(
        "--jobs",
        type=create_integer_parser(minimum=1),
        default=0,
        metavar="N",
        help="processes that share the work (default: one a core)",
    )
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster, as in tcp://10.0.0.5:8786")


def build_replay_settings(options: argparse.Namespace, policy: str | None) -> Settings:
    """Return the replay settings for `options` and `policy`: cluster settings if --scheduler is given."""
    create_settings = partial(ClusterSettings, scheduler=options.scheduler) if options.scheduler else Settings
    return create_settings(
        policy,
        options.now,
        dict(options.context),
        options.source_format,
        options.jobs,
        functions_module=options.functions,
    )


def print_diagnostic(item: Diagnostic | DiagnosticEntry, progress: Progress | None = None) -> None:
    """Print `item` to standard error, after clearing the `progress` line."""
    if progress:
        progress.clear_line()
    sys.stdout.flush()
    diagnostic = item if isinstance(item, Diagnostic) else Diagnostic(item.run.file, item.line, 0, item.text)
    print(escape_unprintable(str(diagnostic)), file=sys.stderr)
