"""Tells the model the one action to take next. A small model follows one instruction, but not a whole plan."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

from gatekeeper.decision.advice import format_delay, format_question, format_resumption
from gatekeeper.decision.disclosure import PLACEHOLDERS, DisclosureFilter, mask_secrets
from gatekeeper.expr.nodes import Node
from gatekeeper.expr.template import escape_unprintable, format_value
from gatekeeper.policy.model import Policy
from gatekeeper.regression.plans import Step, Supply
from gatekeeper.state.evaluation import EvaluationContext

MAX_PARALLEL_STEPS = 30
_MAX_LISTED_ARGUMENTS = 12
_MAX_VALUE_LENGTH = 2000


class Guidance(NamedTuple):
    """What the model should do next. It holds only values that the model may see."""

    # The next action is its last sentence.
    text: str
    # The steps that can be taken now, best first. An argument that the model has not been shown is a Supply.
    steps: tuple[Step, ...] = ()
    # Names the steps after the first.
    parallel_note: str = ""

    def format_text(self, *, parallel: bool) -> str:
        """Return the text, with the other ready steps before its last line if the host runs calls in `parallel`."""
        if not (parallel and self.parallel_note):
            return self.text
        *earlier_lines, last_line = self.text.split("\n")
        return "\n".join([*earlier_lines, self.parallel_note, last_line])


def build_step_guidance(
    view: EvaluationContext, tool: str, args: dict[str, Any], steps: Sequence[Step], goal: Node | None = None
) -> Guidance:
    """Return the guidance for the first of `steps`, which lead to the call of `tool` with `args`, or to `goal`."""
    unblocked = [step for step in steps if not step.after]
    # Ask the user last, after every step that needs no person.
    ready = [step for step in unblocked if "user" not in step.awaits][:MAX_PARALLEL_STEPS] or unblocked[:1]
    disclosure = DisclosureFilter(view, tool, args, steps, goal)
    shown = [replace(step, args=disclosure.filter_arguments(step.args), alternatives=()) for step in ready]
    first, *others = (_format_call(view.policy, step.tool, step.args) for step in shown)
    for other_tool, other_args in ready[0].alternatives:
        first += f", or else {_format_call(view.policy, other_tool, disclosure.filter_arguments(other_args))}"
    if "user" in ready[0].awaits:
        missing = [name for name, value in shown[0].args.items() if type(value) is Supply]
        names = missing or list(shown[0].args)
        subject = f"the {' and '.join(names)}" if names else "confirmation"
        resumption = f" {format_resumption(ready[0].tool, tool)}" if tool else ""
        sentence = f"Ask the user for {subject}, which {ready[0].tool} needs.{resumption}\n{format_question(missing)}"
    else:
        sentence = f"Now call {first}{', which needs approval' * ('approval' in ready[0].awaits)}."
    note = f"You can call these in parallel with the next call: {'; '.join(others)}." if others else ""
    return Guidance(mask_secrets(sentence, args), tuple(map(_replace_placeholders, shown)), mask_secrets(note, args))


def add_delay(guidance: Guidance, seconds: float | None) -> Guidance:
    """Return the step `guidance` with an instruction to wait `seconds` first, unless that is None or 0."""
    if not seconds:
        return guidance
    return guidance._replace(text=guidance.text.replace("Now", f"Wait {format_delay(seconds)}, then", 1))


def build_retry_guidance(policy: Policy, tool: str, args: dict[str, Any]) -> Guidance:
    """Return the guidance to repeat the model's own call of `tool` with `args`, which nothing blocks any more."""
    call = _format_call(policy, tool, args)
    # The model has the arguments already, so long ones and secrets are not repeated.
    if len(args) > _MAX_LISTED_ARGUMENTS or len(call) > 400 or mask_secrets(call, args) != call:
        call = f"{escape_unprintable(tool[:200])} again with the same arguments"
    return Guidance(f"Now call {call}.", (Step(tool, args),))


def _format_call(policy: Policy, tool: str, args: dict[str, Any]) -> str:
    """Format a call in prose, as in `get_order with order_id "A1"`."""
    phrases = [
        _format_argument(policy, tool, name[:80], value) for name, value in islice(args.items(), _MAX_LISTED_ARGUMENTS)
    ]
    return escape_unprintable(f"{tool[:200]} with {' and '.join(phrases)}" if phrases else tool[:200])


def _format_argument(policy: Policy, tool: str, name: str, value: Any) -> str:
    """Format the argument `name` of `tool` in prose: with its `value`, or as one that the model must supply."""
    if type(value) is not Supply:
        return f"{name} {value if type(value) in PLACEHOLDERS else format_value(value, _MAX_VALUE_LENGTH)}"
    conditions = (rule.condition for rule in policy.get_tool(tool).rules)
    is_from_user = any("said" in node.referenced_names and name in node.argument_names for node in conditions)
    return f"the user's {name}" if is_from_user else f"the right {name}"


def _replace_placeholders(step: Step) -> Step:
    """Return `step` with each placeholder argument replaced by a plain Supply."""
    return replace(step, args={name: Supply() if type(v) in PLACEHOLDERS else v for name, v in step.args.items()})
