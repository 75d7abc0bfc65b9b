"""The text that tells the model why a call was not run and what to do.

It quotes only the call's arguments, the policy's constants and what the model has been shown.
"""

from collections.abc import Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any, NamedTuple

import orjson

from gatekeeper.decision.advice import (
    format_advice,
    format_question,
    format_refusal,
    format_repeat_warning,
    format_resumption,
)
from gatekeeper.decision.disclosure import format_json_call, mask_secrets
from gatekeeper.decision.next_action import Guidance, add_delay, build_step_guidance
from gatekeeper.decision.reasons import Reason
from gatekeeper.decision.remedies import Remedy
from gatekeeper.expr.template import escape_unprintable
from gatekeeper.expr.values import EvaluationError
from gatekeeper.expr.view import StepLimitError
from gatekeeper.matchers import secrets
from gatekeeper.regression.plans import Step
from gatekeeper.state.evaluation import EvaluationContext
from gatekeeper.state.pending import get_pending_call
from gatekeeper.state.rows import create_row

MAX_LISTED_REASONS = 30

_MESSAGE, _BOUND = attrgetter("message"), attrgetter("argument", "value")


class Wording(NamedTuple):
    """The parts of a message that do not depend on the call's arguments or on its attempts."""

    reasons: str
    # Empty if the remedy has steps.
    advice: str
    may_have_secrets: bool


def build_wording(tool: str, reasons: Sequence[Reason], remedy: Remedy) -> Wording:
    """Return the sentences for `reasons` and `remedy`, which concern a call of `tool`."""
    words = "\n".join([tool, *map(_MESSAGE, reasons)]).encode(errors="replace")
    has_secrets = secrets.may_contain_secret(words + orjson.dumps([*map(_BOUND, remedy.bounds)], str))
    if has_secrets:
        mask = secrets.mask_with_stars
        reasons = [reason._replace(message=secrets.mask_text(reason.message, mask)) for reason in reasons]
        remedy = _mask_bounds(remedy)
    if len(reasons) > 1:
        # A rule that only lacks a record may well pass, and an approval is irrelevant while another rule denies.
        definite = (reason for reason in reasons if reason.state != "unlearnt")
        reasons = [reason for reason in definite if remedy.kind != "none" or reason.verdict == "deny"] or reasons
    advice = "" if remedy.steps else format_advice(remedy, escape_unprintable(tool[:200]))
    return Wording(format_reasons(reasons), advice, has_secrets)


def compose_message(
    view: EvaluationContext | None, tool: str, args: dict[str, Any], wording: Wording, remedy: Remedy, attempts: int
) -> Guidance:
    """Return the text for the model about a blocked call: why, a warning on repeats, and one next action."""
    reasons, advice, has_secrets = wording
    has_secrets = has_secrets or secrets.may_contain_secret(orjson.dumps(args, str))
    shown_args = secrets.mask_value(args, secrets.mask_with_stars) if has_secrets else args
    text = f"{format_json_call(tool, shown_args)} was not run. {reasons}"
    if attempts > 1:
        text += f"\n{format_repeat_warning(attempts, remedy)}"
    steps: tuple[Step, ...] = ()
    parallel_note = ""
    if remedy.steps:
        assert view is not None
        action = add_delay(build_step_guidance(view, tool, args, remedy.steps), remedy.retry_after)
        advice, steps, parallel_note = action.text, action.steps, action.parallel_note
    elif remedy.kind == "user" and view and (pending := get_pending_call(view.rows)) and tool in pending.step_tools:
        advice = f"{format_resumption(tool, pending.tool)}\n{format_question(remedy.user_arguments)}"
    elif remedy.kind == "arguments" and view and rejects_user_choice(view, tool, args, remedy):
        advice = format_refusal(_mask_bounds(remedy) if has_secrets else remedy)
    text += f"\n{advice}"
    return create_row(Guidance, (mask_secrets(text, args) if has_secrets else text, steps, parallel_note))


def rejects_user_choice(view: EvaluationContext, tool: str, args: dict[str, Any], remedy: Remedy) -> bool:
    """Return whether `tool` writes, and the user wrote a value in `args` that is outside the bounds of `remedy`.

    Told to change such a value, a model makes a write that nobody asked for, such as deleting another file.
    """
    if not view.rows.get("said", "count") or view.policy.get_tool(tool).read_only:
        return False
    values: list[Any] = [args.get(bound.argument) for bound in remedy.bounds]
    with suppress(StepLimitError, EvaluationError):
        return any(type(v) in (str, int, float) and view.fork().is_mentioned("said", v, False) is True for v in values)
    return False


def _mask_bounds(remedy: Remedy) -> Remedy:
    """Return `remedy` with the secrets in the values of its bounds masked."""
    bounds = (bound._replace(value=secrets.mask_value(bound.value, secrets.mask_with_stars)) for bound in remedy.bounds)
    return remedy._replace(bounds=tuple(bounds))


def format_reasons(reasons: Sequence[Reason]) -> str:
    """Return the distinct messages of `reasons` as sentences."""
    messages = list(dict.fromkeys(map(_MESSAGE, reasons)))[:MAX_LISTED_REASONS]
    return " ".join(map(_format_sentence, messages))


def _format_sentence(text: str) -> str:
    """Return `text` with end punctuation, capitalized if it starts with a common lower-case word."""
    text = text[0].upper() + text[1:] if text.startswith(("a ", "it ", "the ", "there ")) else text
    return text if text.endswith((".", "!", "?", ")")) else f"{text}."
