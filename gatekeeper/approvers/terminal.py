"""Formats an approval for a terminal, and asks for an answer there."""

import sys
import threading
import unicodedata
from collections.abc import Iterator
from typing import Any, TextIO

from gatekeeper.approvers.escaping import format_name, format_readably, format_timestamp, format_unambiguously
from gatekeeper.approvers.masking import mask_approval, mask_approval_with_history
from gatekeeper.state.approval_history import ApprovalHistory
from gatekeeper.state.approvals import Approval
from gatekeeper.state.quorum import Answer

_WIDTH, _LABEL_WIDTH = 80, 11
_CONTINUATION_PREFIX = "    | "
_LONG_ARGUMENT = 400
_MAX_HISTORY_LENGTH = 1000


def format_approval(approval: Approval, history: ApprovalHistory | None = None, *, reveal: bool = False) -> str:
    """Format `history`, the whole call of `approval` and why it is held. Secrets are masked unless `reveal`.

    Without `history` the context is omitted too, since that form is sent to MCP clients.
    """
    if history is None:
        approval = approval._replace(context={})
    history, masked_length = history or ApprovalHistory([], [], []), 0
    if not reveal:
        approval, history, masked_length = mask_approval_with_history(approval, history)
    arguments = [f"  {format_name(name)} = {format_unambiguously(value)}" for name, value in approval.args.items()]
    # Long arguments go first, so that they cannot push the others off the screen.
    arguments.sort(key=lambda line: len(line) < _LONG_ARGUMENT)
    lines = [
        _format_field("approval", f"{approval.id} ({approval.status})"),
        _format_field("session", format_unambiguously(approval.session)),
        _format_field("requested", format_timestamp(approval.requested)),
        *([_format_field("expires", format_timestamp(approval.expires))] if approval.status != "rejected" else []),
        *_format_history(history),
        *_format_values("context", approval.context),
        *_format_values("shown", approval.shown),
        *(_format_field("answer", _format_answer(answer)) for answer in approval.answers),
        *(
            _format_field("needs", f"{missing_count} more for {format_readably(requirement.rule)}")
            + (f", with a role in {format_readably(requirement.roles)}" if requirement.roles else "")
            for requirement in approval.requirements
            if approval.needed and (missing_count := requirement.count_missing(approval.answers))
        ),
        "held by",
        *(f"  {format_readably(rule)}: {format_readably(text)}" for rule, text in approval.reasons.items()),
        _format_field("tool", format_name(approval.tool)),
        _format_field("arguments", str(len(arguments))),
        *arguments,
    ]
    if masked_length:
        lines.append(
            _format_field("masked", f"{masked_length:,} characters that look secret; reveal them to see the exact call")
        )
    return "\n".join(piece for line in lines for piece in _wrap_line(line))


def _format_answer(answer: Answer) -> str:
    """Return one line with the status, approver and note of `answer`."""
    return f"{answer.status} by {format_readably(answer.by)}" + (
        f": {format_readably(answer.note)}" if answer.note else ""
    )


def _format_values(heading: str, values: dict[str, Any]) -> list[str]:
    """Return `heading` and a line for each of `values`, or nothing if there are none."""
    return _format_section(
        heading, [f"{format_name(name)} = {format_readably(value)}" for name, value in values.items()]
    )


def _format_section(heading: str, lines: list[str], omitted_count: int = 0) -> list[str]:
    """Return `heading`, with `omitted_count` if any, and the indented `lines`; nothing if there are none."""
    suffix = f" ({omitted_count} omitted)" if omitted_count else ""
    return [heading + suffix, *(f"  {line}" for line in lines)] if lines else []


def _format_excerpt(value: Any) -> str:
    """Return `value` as escaped JSON, truncated to _MAX_HISTORY_LENGTH characters."""
    text = format_readably(value)
    return text if len(text) <= _MAX_HISTORY_LENGTH else f"{text[:_MAX_HISTORY_LENGTH]}... (--format json has the rest)"


def _format_history(history: ApprovalHistory) -> list[str]:
    """Return the lines for the user messages, calls and answers in `history`."""
    calls = [f"{call.status}: {format_name(call.tool)} {_format_excerpt(call.args)}" for call in history.calls]
    answers = [
        line
        for earlier in history.approvals
        for line in (
            f"{earlier.status}: {format_name(earlier.tool)} {_format_excerpt(earlier.args)}",
            *(f"  {_format_answer(answer)}" for answer in earlier.answers),
        )
    ]
    return [
        *_format_section("user messages", list(map(_format_excerpt, history.messages)), history.omitted_message_count),
        *_format_section("earlier calls", calls, history.omitted_call_count),
        *_format_section("other approvals in this session", answers),
    ]


def _format_field(label: str, text: str) -> str:
    return f"{label:{_LABEL_WIDTH}}{text}"


def _wrap_line(line: str) -> Iterator[str]:
    """Split `line` at a fixed width with a continuation prefix, so that a value cannot imitate a line of its own."""
    prefix, start, column = "", 0, 0
    for index, character in enumerate(line):
        width = 1 if character.isascii() or unicodedata.east_asian_width(character) not in ("W", "F") else 2
        if column + width > _WIDTH:
            yield prefix + line[start:index]
            prefix, start, column = _CONTINUATION_PREFIX, index, len(_CONTINUATION_PREFIX)
        column += width
    yield prefix + line[start:]


_ANSWERS = {"y": True, "yes": True, "n": False, "no": False}
_prompt_lock = threading.Lock()


def ask_in_terminal(approval: Approval) -> bool | None:
    """Show `approval` in the terminal and read the answer.

    Yes approves and no rejects. Any other answer, the end of input or no terminal leaves it pending.
    """
    output = next(filter(_is_terminal, (sys.stderr, sys.stdout)), None)
    if output is None or not _is_terminal(sys.stdin) or approval.needs_identity:
        return None
    with _prompt_lock:
        try:
            answer = _prompt_for_answer(approval, output, reveal=False)
            if answer == "reveal":
                answer = _prompt_for_answer(approval, output, reveal=True)
        except (OSError, UnicodeDecodeError):  # the terminal has gone, or sent noise
            return None
    return _ANSWERS.get(answer)


def _is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and not stream.closed and stream.isatty()


def _prompt_for_answer(approval: Approval, output: TextIO, reveal: bool) -> str:
    """Print `approval` and a question to `output`; return the lowercase reply, or "" at end of input."""
    masked, masked_length = mask_approval(approval)
    choices = "yes, no, reveal" if masked_length and not reveal else "yes, no"
    question = f"Approve {format_name(masked.tool)}? [{choices}, or Enter to leave it pending] "
    _discard_typed_ahead()
    print(f"\n{format_approval(approval, reveal=reveal)}\n{question}", end="", file=output, flush=True)
    line = sys.stdin.readline()
    return line.strip().lower() if line.endswith("\n") else ""


def _discard_typed_ahead() -> None:
    """Discard buffered input, so that a "yes" typed before the call was shown does not answer it."""
    if sys.platform != "win32":
        import termios

        try:
            termios.tcflush(sys.stdin, termios.TCIFLUSH)
        except termios.error as error:
            raise OSError(*error.args) from None
