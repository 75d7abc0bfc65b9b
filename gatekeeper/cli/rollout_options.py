"""The options with which `serve`, `mcp` and `hook` roll a policy out."""

import argparse

from gatekeeper.cli.options import add_functions_option
from gatekeeper.errors import GatekeeperError
from gatekeeper.integrations.deployment import RolloutSettings


def add_rollout_options(parser: argparse.ArgumentParser, *, with_candidate: bool = True) -> None:
    """Add --mode, --functions and, if `with_candidate`, --candidate to `parser`."""
    summary = "shadow allows every call and traces the real verdict (default: %(default)s)"
    parser.add_argument("--mode", choices=("enforce", "shadow"), default="enforce", help=summary)
    add_functions_option(parser)
    if with_candidate:
        parser.add_argument("--candidate", metavar="FILE", help="also run this policy, and trace where it differs")


def read_rollout_settings(options: argparse.Namespace) -> RolloutSettings:
    """Return the rollout settings in `options`. Raise GatekeeperError for --candidate without --trace."""
    if options.candidate and not options.trace:
        raise GatekeeperError("--candidate needs --trace, to which it writes the differences")
    return RolloutSettings(options.mode, options.functions, options.candidate)
