"""Delivers next-step guidance, goals and completion rules. Every integration uses a `Guide` for them."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, TypedDict, get_args

from gatekeeper.decision.decision import Decision
from gatekeeper.decision.next_action import Guidance
from gatekeeper.execution.drivers import IoGenerator
from gatekeeper.execution.invoke import run_store_operation
from gatekeeper.gate import Gate
from gatekeeper.regression.plans import Step
from gatekeeper.session import Session
from gatekeeper.state.payloads import Json

GuidanceMode = Literal["next-step", "off"]
GUIDANCE_MODES: tuple[GuidanceMode, ...] = get_args(GuidanceMode)
# Starts every text that the gate adds to a conversation, so that it is not read back as the user's or a tool's.
GUIDANCE_PREFIX = "[gatekeeper] "


class GuidanceOptions(TypedDict, total=False):
    """The keyword arguments of `Guide`, which the adapters accept."""

    guidance: GuidanceMode
    goal: str | None
    constrain: bool


class ToolConstraint(NamedTuple):
    """The only calls that the next model request admits."""

    steps: tuple[Step, ...]
    # Whether the model may be forced to make one, because all are `read_only`.
    may_force: bool

    @property
    def tools(self) -> list[str]:
        """The distinct tools of the steps, in order."""
        return list(dict.fromkeys(step.tool for step in self.steps))

    def restrict_schema(self, tool: str, schema: Json) -> Json:
        """Return the parameter `schema` of `tool`, with each known scalar argument limited to the steps' values."""
        calls = [step.args for step in self.steps if step.tool == tool]
        properties = dict(schema.get("properties", {}))
        for name, definition in properties.items():
            values = [args.get(name) for args in calls]
            if calls and isinstance(definition, dict) and all(isinstance(v, str | int | float) for v in values):
                properties[name] = {**definition, "enum": list(dict.fromkeys(values))}
        return {**schema, "properties": properties} if properties else schema


class Guide:
    """An integration's guidance settings, and the texts that they produce for the model."""

    def __init__(
        self, gate: Gate, guidance: GuidanceMode = "next-step", goal: str | None = None, constrain: bool = False
    ) -> None:
        if guidance not in GUIDANCE_MODES:
            raise ValueError(f'guidance is "next-step" or "off", not {guidance!r}')
        if goal is not None:
            gate.session(goal=goal)  # raises now if the goal is invalid
        self._is_enabled, self.goal, self._constrains = guidance != "off", goal, constrain

    def apply_goal(self, session: Session) -> Session:
        """Set the goal of `session` unless it has one, and return `session`."""
        if self.goal is not None and session.goal is None:
            session.goal = self.goal
        return session

    def format_denial(self, decision: Decision) -> str:
        """Return the message of `decision`, naming the steps that can run in parallel unless guidance is off."""
        guidance = decision.guidance if self._is_enabled else None
        return guidance.format_text(parallel=True) if guidance else decision.message

    def get_next_action(self, session: Session, finished_tool: str) -> IoGenerator[str]:
        """Return the text to add to a successful result of `finished_tool`, or an empty string."""
        if not (self._is_enabled and session.may_have_guidance):
            return ""
        return format_guidance((yield from run_store_operation(session, session.get_guidance, finished_tool)))

    def request_continuation(self, session: Session) -> IoGenerator[str]:
        """Return the text that sends the agent back to work, or an empty string if it may stop."""
        if session.goal is None and not session.policy.completion.rules:
            return ""
        return format_guidance((yield from run_store_operation(session, session.request_continuation)))

    def get_constraint(self, session: Session, tool_names: Iterable[str]) -> IoGenerator[ToolConstraint | None]:
        """Return the ready steps among `tool_names` if `constrain` is set and the model repeated a blocked call."""
        if not self._constrains:
            return None
        available = set(tool_names)
        ready_steps = yield from run_store_operation(session, session.get_steps_after_repeat)
        steps = tuple(step for step in ready_steps if step.tool in available)
        may_force = all(session.policy.get_tool(step.tool).read_only for step in steps)
        return ToolConstraint(steps, may_force) if steps else None


def format_guidance(guidance: Guidance | None) -> str:
    """Return `guidance` as text to add to a conversation, or an empty string for None."""
    return GUIDANCE_PREFIX + guidance.format_text(parallel=True) if guidance else ""


def append_guidance(text: str, guidance: str) -> str:
    """Return `text` followed by `guidance`, for a host whose results have no blocks."""
    return f"{text}\n\n{guidance}" if guidance else text


def strip_guidance(text: str) -> str:
    """Return the recorded result `text` without the guidance that follows it, if any."""
    result, separator, _ = text.rpartition(f"\n{GUIDANCE_PREFIX}")
    return result.removesuffix("\n") if separator else text
