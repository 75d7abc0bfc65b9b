"""List, show and answer approvals."""

import argparse
import getpass
import json
from typing import get_args

from gatekeeper.approvers import format_approval, format_name, format_timestamp, format_unambiguously, mask_approval
from gatekeeper.approvers.serialization import serialize_approval
from gatekeeper.cli.options import add_store_options, open_gate
from gatekeeper.errors import ApprovalError, GatekeeperError
from gatekeeper.gate import Gate
from gatekeeper.state.approvals import Approval, ApprovalStatus

_ACTIONS = {
    "list": "list approvals, oldest first",
    "show": "show the whole call, why it is held and what preceded it",
    "approve": "let the call run once",
    "reject": "refuse the call for the rest of its session",
}


def configure_parser(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    for name, summary in _ACTIONS.items():
        action, is_answer = actions.add_parser(name, help=summary), name in ("approve", "reject")
        add_store_options(action, writes=is_answer)
        action.add_argument("--reveal", action="store_true", help="do not mask secrets")
        if name == "list":
            action.add_argument("--status", choices=(*get_args(ApprovalStatus), "all"), default="pending")
        else:
            action.add_argument("id", type=_parse_approval_id, metavar="ID")
        if is_answer:
            action.add_argument("--by", metavar="NAME", help="who answers (default: your user name)")
            action.add_argument("--note", metavar="TEXT", help="why; a rejection's note is passed on to the model")
        if name == "approve":
            action.add_argument("--role", action="append", default=[], help="a role of whoever answers (repeatable)")


def run_command(options: argparse.Namespace) -> int:
    """List approvals, or show, approve or reject one, as `options.action` selects."""
    with open_gate(options) as gate:
        if options.action == "list":
            _print_approvals(gate.approvals(None if options.status == "all" else options.status), options)
            return 0
        approval = gate.get_approval(options.id) if options.action == "show" else _resolve_approval(gate, options)
        history = gate.get_approval_history(approval) if options.action == "show" else None
    if options.format == "json":
        print(json.dumps(serialize_approval(approval, history, options.reveal)))
    else:
        print(format_approval(approval, history, reveal=options.reveal))
    return 0


def _parse_approval_id(text: str) -> str:
    """Return `text`, or raise ArgumentTypeError if it has an unprintable character."""
    if not text.isprintable():
        raise argparse.ArgumentTypeError(f"expected an approval id of printable characters, not {text!r}")
    return text


def _resolve_approval(gate: Gate, options: argparse.Namespace) -> Approval:
    """Approve or reject `options.id`; raise ApprovalError if it already has that status."""
    status = "approved" if options.action == "approve" else "rejected"
    # The gate ignores a repeated response, but the user should know that an earlier one is recorded.
    if (existing := gate.get_approval(options.id)).status == status:
        raise ApprovalError(f"approval {existing.id} was already {status} by {format_unambiguously(existing.by)}")
    name = _get_user_name() if options.by is None else options.by
    if options.action == "approve":
        return gate.approve(options.id, by=name, roles=options.role, note=options.note)
    return gate.reject(options.id, by=name, note=options.note)


def _get_user_name() -> str:
    """Return the operating system's login name, or raise GatekeeperError if there is none."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        raise GatekeeperError("your user has no name: give one with --by") from None


def _print_approvals(approvals: list[Approval], options: argparse.Namespace) -> None:
    """Print `approvals` as JSON or as a table, with secrets masked unless `options.reveal` is set."""
    if options.format == "json":
        print(json.dumps([serialize_approval(approval, None, options.reveal) for approval in approvals]))
    elif not approvals:
        print("No approvals." if options.status == "all" else f"No {options.status} approvals.")
    else:
        rows = [("id", "status", "requested", "session", "tool", "held by")]
        rows += (_format_row(approval if options.reveal else mask_approval(approval)[0]) for approval in approvals)
        widths = [min(max(map(len, column)), 32) for column in zip(*rows, strict=True)]
        for row in rows:
            print("  ".join(map(str.ljust, row, widths)).rstrip())


def _format_row(approval: Approval) -> tuple[str, str, str, str, str, str]:
    """Return the table row for `approval`, without arguments: an excerpt would invite approving it unread."""
    timestamp, rules = format_timestamp(approval.requested), ", ".join(map(format_unambiguously, approval.reasons))
    return (
        approval.id,
        approval.status,
        timestamp,
        format_unambiguously(approval.session),
        format_name(approval.tool),
        rules,
    )
