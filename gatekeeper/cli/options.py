"""Options that several commands take, and the values that they select."""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import orjson

from gatekeeper.errors import GatekeeperError, StoreError, TraceError

if TYPE_CHECKING:
    from gatekeeper.gate import Gate

_EMPTY_POLICY = "name: gatekeeper-command"


def add_context_option(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--context",
        type=_parse_context_entry,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="an entry of the session's context; VALUE is JSON, or else text (repeatable)",
    )


def add_gate_options(parser: argparse.ArgumentParser) -> None:
    """Add the policy, store, trace and context options of a long-running gate to `parser`."""
    # Or `--agent-token TOKEN` would be taken for the name of a file.
    parser.allow_abbrev = False
    parser.add_argument("--policy", required=True, metavar="FILE")
    parser.add_argument("--store", metavar="URL", help="default: $GATEKEEPER_STORE, or else memory")
    parser.add_argument("--trace", metavar="FILE", help="write the trace here")
    add_key_file_option(parser)
    add_context_option(parser)


def add_functions_option(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--functions", metavar="MODULE", help="a module or .py file whose functions rules may call")


def add_guidance_options(parser: argparse.ArgumentParser) -> None:
    """Add --guidance and --goal to `parser`."""
    parser.add_argument(
        "--guidance",
        choices=("next-step", "off"),
        default="next-step",
        help="whether a step's result is followed by the next action (default: %(default)s)",
    )
    parser.add_argument("--goal", metavar="CONDITION", help="the goal of each session, such as \"refunded('A1')\"")


def reject_options(options: argparse.Namespace, names: Sequence[str], conflicting_option: str) -> None:
    """Raise GatekeeperError if any option in `names` is set, since `conflicting_option` makes it ineffective."""
    for name in names:
        if getattr(options, name):
            raise GatekeeperError(f"--{name.replace('_', '-')} has no effect with {conflicting_option}")


def get_store_url(options: argparse.Namespace) -> str | None:
    """Return the store URL from --store or $GATEKEEPER_STORE, or None."""
    return options.store or os.environ.get("GATEKEEPER_STORE") or None


def add_key_file_option(parser: argparse.ArgumentParser) -> None:
    """Add --key-file to `parser`. The key itself is never an argument, since other users can read those."""
    parser.add_argument("--key-file", metavar="FILE", help="holds the trace's key (default: $GATEKEEPER_TRACE_KEY)")


def read_trace_key(options: argparse.Namespace) -> bytes | None:
    """Return the key from `options.key_file` or $GATEKEEPER_TRACE_KEY, or None if neither is set."""
    if options.key_file is None:
        return os.environ.get("GATEKEEPER_TRACE_KEY", "").encode() or None
    try:
        key = Path(options.key_file).read_bytes().removesuffix(b"\n").removesuffix(b"\r")
    except OSError as error:
        # The name is left out, in case it is the key itself.
        raise GatekeeperError(f"cannot read the key file: {error.strerror}") from None
    if not key:
        raise GatekeeperError("the key file is empty")
    return key


def add_store_options(parser: argparse.ArgumentParser, *, writes: bool) -> None:
    """Add the store and format options to `parser`, and the trace options if the command `writes`."""
    parser.add_argument("--store", metavar="URL", help="the gates' store (default: $GATEKEEPER_STORE)")
    parser.add_argument("--format", choices=("text", "json"), default="text")
    if writes:
        parser.add_argument("--trace", metavar="FILE", help="add what is done to this trace's chain")
        add_key_file_option(parser)
    else:
        parser.set_defaults(trace=None, key_file=None)


def open_gate(options: argparse.Namespace) -> Gate:
    """Return a gate with an empty policy on the existing store in `options`, appending to its trace if it has one.

    Raise GatekeeperError if no store is given, or it is `memory://` or a missing file.
    """
    # Imported here, so that commands without a store do not load the engine.
    from gatekeeper.gate import Gate
    from gatekeeper.stores import open_store
    from gatekeeper.tracing.verification import verify_trace

    if not (store := get_store_url(options)):
        raise GatekeeperError("give the store with --store URL, or in GATEKEEPER_STORE")
    trace, key = options.trace, read_trace_key(options)
    if store == "memory://":
        raise StoreError("a memory:// store cannot be reached from outside its process")
    if store.startswith("sqlite:///"):
        path_text = store.removeprefix("sqlite:///").partition("?")[0]
        file = Path(os.path.expanduser(path_text)).absolute()  # noqa: PTH111 (pathlib raises on an unknown ~name)
        if not file.is_file():
            raise StoreError(f"there is no store at {file}")
    # An event under another key would break the chain for good.
    if trace and Path(trace).is_file():
        for problem in verify_trace(trace, key, lines=2).problems:
            if problem.damage == "key":
                raise TraceError(f"cannot add to the trace {trace}: {problem.detail}")
    return Gate.from_text(_EMPTY_POLICY, store=open_store(store, create=False), trace=trace, trace_key=key)


def add_header_option(parser: argparse._ActionsContainer, server: str) -> None:
    """Add the repeatable --header option to `parser`. `server` names its recipient in the help text."""
    parser.add_argument(
        "--header",
        type=_parse_header,
        action="append",
        default=[],
        metavar="NAME=VARIABLE",
        help=f"a header for {server}, whose value is in this environment variable (repeatable)",
    )


def add_now_option(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--now", type=_parse_now, metavar="TIME", help="the clock, such as 2027-01-02T10:00:00Z")


def create_integer_parser(minimum: int) -> Callable[[str], int]:
    """Return an argparse type that accepts integers of at least `minimum`."""

    def parse_integer(text: str) -> int:
        if not text.isdecimal() or int(text) < minimum:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of {minimum} or more")
        return int(text)

    return parse_integer


def _parse_context_entry(text: str) -> tuple[str, Any]:
    """Parse `KEY=VALUE` into a pair whose value is JSON if it parses, or else text."""
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    try:
        return key, orjson.loads(value)
    except orjson.JSONDecodeError:
        return key, value


def _parse_header(text: str) -> tuple[str, str]:
    """Parse `text` as NAME=VARIABLE, and return NAME with that environment variable's value."""
    name, _, variable = text.partition("=")
    if not re.fullmatch(r"[\w-]+", name, re.ASCII) or variable not in os.environ:
        raise argparse.ArgumentTypeError("give NAME=VARIABLE, with an environment variable that is set")
    if not re.fullmatch("[ -~]+", value := os.environ[variable].strip()):
        raise argparse.ArgumentTypeError(f"{variable} must hold one line of ASCII")
    return name, value


def _parse_now(text: str) -> datetime:
    from gatekeeper.replay.settings import parse_timestamp

    try:
        return parse_timestamp(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{text!r}: {error}") from None
