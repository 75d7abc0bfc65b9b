"""Interprets the Claude Code fields that appear both in its transcripts and in its hook events."""

from typing import Any

from gatekeeper.state.outcomes import UnfinishedStatus

# Claude Code submits these as prompts, but a background task or another agent wrote them.
NON_USER_PROMPT_PREFIXES = (
    "<task-notification",
    "<teammate-message",
    "<agent-message",
    "<cross-session-message",
    "<channel",
)


def classify_bash_result(args: dict[str, Any], details: dict[str, Any]) -> tuple[bool, UnfinishedStatus | None]:
    """Return `(failed, status)` for a Bash call that Claude Code reports as successful with `details`.

    `status` is "lost" if the command was interrupted or moved to the background, and otherwise None.
    """
    moved_to_background = details.get("backgroundTaskId") and not args.get("run_in_background")
    # Claude Code reports exit status 1 as success if the line ends in grep, diff or similar, whichever command failed.
    has_nonzero_status = bool(details.get("returnCodeInterpretation"))
    return has_nonzero_status, "lost" if moved_to_background or details.get("interrupted") else None
