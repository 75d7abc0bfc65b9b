"""The next action for a remedy that has no steps, and the warning on a repeated call."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime

from gatekeeper.decision.remedies import Remedy
from gatekeeper.eligibility.formulas import Bound
from gatekeeper.expr.template import escape_unprintable, format_value
from gatekeeper.regression.sentences import RELATION_PHRASES

# A small model ignores "do not try again", but follows an instruction that gives it the words to say.
_TELL_USER = "Now answer the user with a message. Tell the user"
_REFUSAL = f'{_TELL_USER}: "Sorry, I cannot do that", and give the reason.'


def format_advice(remedy: Remedy, tool: str) -> str:
    """Return the sentence that tells the model what to do about a `remedy` with no steps to list."""
    if remedy.kind == "arguments":
        return f"Change the arguments{_format_bounds(remedy.bounds)}, then call {tool} again."
    if remedy.kind == "wait":
        delay = remedy.retry_after
        until = "for the running calls to finish" if delay is None else format_delay(delay)
        if not all(bound.quotable for bound in remedy.bounds):
            until = "until the rule's time condition holds"
        elif remedy.bounds:
            end = datetime.fromtimestamp(math.ceil(max(bound.value for bound in remedy.bounds)), UTC)
            until += f", until {end:%Y-%m-%d %H:%M:%S} UTC"
        return f"Wait {until}, then call {tool} again."
    if remedy.kind == "steps":
        return f"The search for steps ran out of budget. Meet these conditions, then call {tool} again."
    if remedy.kind == "user":
        need = "Ask the user for this." if remedy.user_arguments else "This needs an answer from the user."
        return f"{need}\n{format_question(remedy.user_arguments)}"
    if remedy.kind == "approval":
        return f"It needs a person's approval. Once that is given, call {tool} again with the same arguments."
    if remedy.tried:
        return f"{' and '.join(remedy.tried)} did not settle this. Do not try again until you have changed something."
    verdict = "The gate proposes no step for this." if remedy.unsuggested else "No step will allow this call."
    return f"{verdict}\n{_REFUSAL}"


def format_question(names: Sequence[str]) -> str:
    """Return the instruction to get the values of the arguments `names` from the user, or else what a rule needs."""
    if not names:
        return f"{_TELL_USER} what the reason above requires."
    return f'{_TELL_USER}: "Please give me the {" and ".join(names)}."'


def format_resumption(step_tool: str, pending_tool: str) -> str:
    """Return what follows the user's answer. The model must be told now, since guidance ends when the user writes."""
    clause = f"use the answer in {step_tool[:200]}, and after that go on to {pending_tool[:200]}."
    return f"Once the user has answered, {escape_unprintable(clause)} But first you must ask the user."


def format_refusal(remedy: Remedy) -> str:
    """Return the advice for an `arguments` `remedy` whose rejected value the user chose."""
    return f"The user chose this value, so do not choose another yourself{_format_bounds(remedy.bounds)}.\n{_REFUSAL}"


def format_delay(seconds: float) -> str:
    """Format `seconds` in the most suitable unit, rounded up, as in `5 minutes`."""
    unit, size = ("second", 1) if seconds <= 120 else ("minute", 60) if seconds <= 7200 else ("hour", 3600)
    unit, size = ("day", 86400) if seconds > 3 * 86400 else (unit, size)
    count = max(math.ceil(seconds / size), 1)
    return f"{count} {unit}{'s' * (count > 1)}"


def _format_bounds(bounds: Sequence[Bound]) -> str:
    """Return the quotable `bounds` in parentheses after a space, or an empty string if there are none."""
    phrases = list({_format_bound(bound): None for bound in bounds if bound.quotable})[:8]
    return f" ({'; '.join(phrases)})" if phrases else ""


def _format_bound(bound: Bound) -> str:
    """Format `bound` for the model, as in `amount must be at most 100`."""
    return f"{bound.argument} must be {RELATION_PHRASES[bound.relation]} {format_value(bound.value, 400)}"


def format_repeat_warning(attempts: int, remedy: Remedy) -> str:
    """Return the warning for a model whose identical call has been blocked `attempts` times."""
    if attempts == 2:
        return "This is the second time: nothing has changed, so the answer has not."
    instead = "" if remedy.kind == "none" else " Do as follows, or tell the user that you are blocked."
    return f"Stop. This same call has now been blocked {attempts} times, and repeating it cannot work.{instead}"
