"""The pydantic models of a scenario file, and the shorthand syntax that they accept."""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from gatekeeper.decision.decision import Verdict
from gatekeeper.decision.remedies import RemedyKind
from gatekeeper.policy.document import (
    BOOLEAN,
    MAPPING,
    NULL,
    NUMBER,
    TEXT,
    Document,
    JsonSchema,
    StrictModel,
    accepts_shorthand,
    create_field,
)
from gatekeeper.policy.schema import Names, OptionalSource, PolicyFile, Seconds, Weight
from gatekeeper.ranking.goal_distance import RankingStatus as RankStatus
from gatekeeper.replay.settings import parse_timestamp
from gatekeeper.state.rows import CallStatus as OutcomeStatus

FORMAT_VERSION = 1

PlanStatus = Literal["solved", "unsolvable", "budget"]

# By kind of step, the other keys that it takes, and what it may expect.
STEP_KEYS = {
    "user": (),
    "assistant": (),
    "call": ("args", "id", "result", "error", "outcome", "expect", "look_up", "mode", "runs_anyway"),
    "settle": ("result", "error", "outcome", "expect"),
    "finish": ("expect",),
    "rank": ("expect",),
    "plan": ("expect",),
    "approve": ("by", "id"),
    "reject": ("by", "id"),
    "advance": (),
    "charge": (),
    "given": (),
    "context": (),
    "policy": (),
    "session": (),
    "holds": (),
}
COMMON_KEYS = {"note", "at", "outside"}
EXPECT_KEYS = {
    "call": ("verdict", "remedy", "rules", "rule", "steps", "message", "shadow", "outcome"),
    "settle": ("outcome",),
    "finish": ("verdict", "remedy", "rules", "rule", "steps", "message"),
    "rank": ("best", "status", "order", "blocked"),
    "plan": ("steps", "status", "cost"),
}
# A call as {NAME: {...}}.
_NAMED_CALL = {**MAPPING, "minProperties": 1, "maxProperties": 1, "additionalProperties": MAPPING}


@accepts_shorthand(lambda schema: [{"const": FORMAT_VERSION}])
def _validate_version(value: int) -> int:
    """Return `value`, or raise ValueError if it is not FORMAT_VERSION."""
    if value != FORMAT_VERSION:
        raise ValueError(f"this gatekeeper reads scenario format version {FORMAT_VERSION}, not {value}")
    return value


def _rename_key(mapping: dict[str, Any], old_key: str, new_key: str) -> dict[str, Any]:
    """Return `mapping` with `old_key` renamed to `new_key`, unless it already has `new_key`."""
    return (
        mapping if new_key in mapping else {new_key if key == old_key else key: item for key, item in mapping.items()}
    )


def _add_properties(schema: JsonSchema, **properties: JsonSchema) -> JsonSchema:
    """Return a copy of the object `schema` with `properties` added or replaced."""
    return {**schema, "properties": schema["properties"] | properties}


def _build_single_key_schema(key: str, value: JsonSchema) -> JsonSchema:
    """Return the schema of an object whose only permitted property is `key`, with the schema `value`."""
    return {**MAPPING, "properties": {key: value}, "additionalProperties": False}


def _list_call_shorthands(schema: JsonSchema) -> list[JsonSchema]:
    """Return the JSON Schemas of the forms that `_normalize_call` accepts."""
    keyed = {**_add_properties(schema, call=schema["properties"]["tool"]), "required": ["call"]}
    return [schema, keyed, TEXT, _NAMED_CALL, {"type": "array", "items": [TEXT, MAPPING], "minItems": 2, "maxItems": 2}]


@accepts_shorthand(_list_call_shorthands)
def _normalize_call(value: Any) -> Any:
    """Expand a call written as a name, `[name, args]`, `{name: args}` or with `call` to `tool` and `args`."""
    match value:
        case str():
            return {"tool": value}
        case [str(tool), dict(args)]:
            return {"tool": tool, "args": args}
        case dict() if len(value) == 1 and "args" not in value and isinstance(args := next(iter(value.values())), dict):
            return {"tool": next(iter(value)), "args": args}
    return _rename_key(value, "call", "tool") if isinstance(value, dict) else value


@accepts_shorthand(lambda schema: [schema, schema["items"], NULL])
def _normalize_list(value: Any) -> Any:
    """Return a single string or mapping as a list of one, and None as an empty list."""
    return [value] if isinstance(value, str | dict) else [] if value is None else value


def _list_candidate_shorthands(schema: JsonSchema) -> list[JsonSchema]:
    """Return the JSON Schemas of the forms that `_normalize_candidates` accepts."""
    alternatives = [schema, schema["anyOf"][0]["items"], {"enum": [True, {}]}]
    return [*alternatives, _build_single_key_schema("candidates", {"anyOf": alternatives})]


@accepts_shorthand(_list_candidate_shorthands)
def _normalize_candidates(value: Any) -> Any:
    """Return the `rank` value as a list of calls, or None if it selects the session's own candidates."""
    if isinstance(value, dict) and value.keys() == {"candidates"}:
        value = value["candidates"]
    return None if value in (True, "own", "all", "auto", [], {}, None) else _normalize_list(value)


@accepts_shorthand(lambda schema: [schema, {"const": True}, _build_single_key_schema("goal", schema)])
def _normalize_goal(value: Any) -> Any:
    """Return the goal in the `plan` value, or None if it selects the scenario's goal."""
    if isinstance(value, dict) and value.keys() <= {"goal"}:
        return value.get("goal")
    return None if value is True else value


@accepts_shorthand(lambda schema: [schema, TEXT, {"const": True}])
def _normalize_approval_response(value: Any) -> Any:
    """Expand an `approve` or `reject` value to a mapping; a string is the approver's name."""
    return {} if value in (True, None, "last") else {"by": value} if isinstance(value, str) else value


@accepts_shorthand(lambda schema: [schema, {**MAPPING, "additionalProperties": BOOLEAN}])
def _normalize_facts(value: Any) -> Any:
    """Convert a mapping from facts to booleans into the list of the true ones."""
    if isinstance(value, dict) and all(type(holds) is bool for holds in value.values()):
        return [fact for fact, holds in value.items() if holds]
    return value


def _default_if_null(create_default: Callable[[], Any]) -> BeforeValidator:
    """Return a validator that replaces null with `create_default()`."""
    return BeforeValidator(
        accepts_shorthand(lambda schema: [schema, NULL])(lambda value: create_default() if value is None else value)
    )


@accepts_shorthand(lambda schema: [schema, NUMBER])
def _normalize_text(value: Any) -> Any:
    """Return a number as a string, and any other `value` unchanged."""
    return str(value) if type(value) in (int, float) else value


@accepts_shorthand(lambda schema: [schema, {"type": "array", "items": TEXT}, TEXT, NULL])
def _normalize_given(value: Any) -> Any:
    """Expand a bare fact, a list of facts or None to a mapping with `facts`."""
    return {"facts": value} if isinstance(value, list | str | None) else value


@accepts_shorthand(lambda schema: [MAPPING, TEXT, NULL])
def _validate_arguments(value: Any) -> Any:
    """Return `value`, or raise ValueError unless it is a mapping, a string or None."""
    if value is not None and not isinstance(value, dict | str):
        raise ValueError("expected a mapping, or JSON text")
    return value


def _normalize_expectation(kind: str, value: Any) -> Any:
    """Expand a shorthand `expect` value, such as `allow`, to a mapping for a step of `kind`."""
    match value:
        case str() if kind in ("call", "settle", "finish"):
            return {"outcome" if kind == "settle" else "verdict": value}
        case str():
            is_status = kind == "plan" or value in get_args(RankStatus)
            return {"status" if is_status else "best": value}
        case list():
            return {"order" if kind == "rank" else "steps": value}
        case {"remedy": dict(remedy), **others}:
            return {**others, **_rename_key(remedy, "kind", "remedy")}
    return _rename_key(value, "ranked", "order") if isinstance(value, dict) else value


Text = Annotated[str | None, BeforeValidator(_normalize_text)]
Timestamp = Annotated[datetime | None, BeforeValidator(parse_timestamp)]
Prose = Annotated[str, AfterValidator(lambda text: " ".join(text.split())), _default_if_null(str)]


class NamedCall(StrictModel):
    """A candidate to rank. As an expectation, it matches any call that has at least these arguments."""

    tool: str = create_field("The tool's name.")
    args: Annotated[dict[str, Any], _default_if_null(dict)] = create_field("Its arguments.", {})


OneCall = Annotated[NamedCall, BeforeValidator(_normalize_call)]
Calls = Annotated[list[OneCall], BeforeValidator(_normalize_list)]


class Expect(StrictModel):
    """Only the keys that are written are compared."""

    verdict: Verdict | None = create_field("The call's verdict.", None)
    remedy: RemedyKind | None = create_field("The kind of its remedy.", None)
    rules: Names = create_field("All the rules that block it, in any order.", [])
    rule: str = create_field("One of the rules that block it.", "")
    steps: Calls = create_field("The steps of the remedy or the plan, in order.", [])
    message: Text = create_field("A fragment of the text for the model.", None)
    shadow: Verdict | None = create_field("The verdict if shadow mode were off.", None)
    outcome: OutcomeStatus | None = create_field("How the policy reads the result.", None)
    best: OneCall | None = create_field("The call that ranks first.", None)
    status: Literal[RankStatus, PlanStatus] | None = create_field("The status of the ranking or the plan.", None)
    order: Calls = create_field("The allowed calls, best first.", [])
    blocked: Calls = create_field("The blocked calls, in any order.", [])
    cost: Weight | None = create_field("The plan's cost.", None)


class Answer(StrictModel):
    by: str = create_field("Who answers. The default supplies every approval that the call needs.", "a person")
    roles: Names = create_field("The approver's roles.", [])
    note: str | None = create_field("A note, which a rejection passes to the model.", None)
    id: Text = create_field("The call's id. Default: the last call that asked.", None)


class Given(StrictModel):
    facts: Annotated[Names, BeforeValidator(_normalize_facts), _default_if_null(list)] = create_field(
        "Facts that hold, such as refunded('A1').", []
    )
    records: Annotated[dict[str, Any], _default_if_null(dict)] = create_field(
        "Known records, such as order['A1'], with their values.", {}
    )
    shown: bool = create_field("Whether messages to the model may quote the records.", False)


GivenState = Annotated[Given, BeforeValidator(_normalize_given)]


def _list_step_shorthands(schema: JsonSchema) -> list[JsonSchema]:
    """Return the JSON Schemas of the forms that `_normalize_step` and `_normalize_expectation` accept."""
    keys = schema["properties"]
    expect = keys["expect"]["anyOf"][0]
    expected = expect["properties"]
    remedy = {
        **expected["remedy"],
        "anyOf": [*expected["remedy"]["anyOf"], _add_properties(expect, kind=expected["remedy"])],
    }
    expect = _add_properties(expect, ranked=expected["order"], remedy=remedy)
    keywords = {
        "enum": sorted({word for kind in (Verdict, OutcomeStatus, RankStatus, PlanStatus) for word in get_args(kind)})
    }
    nested = {**MAPPING, "propertyNames": {"enum": ["tool", *keys]}}
    step = _add_properties(
        schema,
        tool=keys["call"],
        call={"description": keys["call"]["description"], "anyOf": [TEXT, nested, _NAMED_CALL]},
        expect={**keys["expect"], "anyOf": [expect, keywords, TEXT, expected["order"]["anyOf"][0], NULL]},
    )
    # Only a ranking may expect any word, which is the name of its best tool.
    step |= {"if": {"required": ["rank"]}, "else": {"properties": {"expect": {"if": TEXT, "then": keywords}}}}
    return [step, {"enum": ["rank", "plan", "approve", "reject"]}]


class Step(StrictModel):
    note: Prose = create_field("A remark that replay prints.", "")
    user: Text = create_field("The user writes this.", "")
    assistant: Text = create_field("The model tells the user this.", "")
    call: str = create_field("Check a call of this tool. If it is allowed, record its outcome.", "")
    args: Annotated[Any, AfterValidator(_validate_arguments)] = create_field(
        "The call's arguments: a mapping, or JSON text.", None
    )
    id: Text = create_field("The call's id, for a later `settle`, `approve` or `reject`.", None)
    result: Any = create_field("What the tool returns.", None)
    error: Any = create_field("The tool fails with this message.", None)
    outcome: OutcomeStatus | None = create_field("How the call ends. Default: succeeded.", None)
    settle: Text = create_field("Give the outcome of the call with this id.", None)
    finish: Literal[True] | None = create_field(
        "Check the completion rules and the goal, as when the agent stops.", None
    )
    rank: Annotated[list[OneCall] | None, BeforeValidator(_normalize_candidates)] = create_field(
        "Rank these calls, or the session's own candidates.", None
    )
    plan: Annotated[str | None, BeforeValidator(_normalize_goal)] = create_field(
        "Plan toward this goal, or the scenario's.", None
    )
    approve: Annotated[Answer | None, BeforeValidator(_normalize_approval_response)] = create_field(
        "Approve the last call that asked.", None
    )
    reject: Annotated[Answer | None, BeforeValidator(_normalize_approval_response)] = create_field(
        "Reject the last call that asked.", None
    )
    by: str | None = create_field("Who approves or rejects.", None)
    advance: Seconds = create_field("Advance the clock, such as by 10m.", None)
    charge: dict[str, Weight] = create_field("Charge the limits that have these meters.", {})
    given: GivenState | None = create_field("Set facts and records.", None)
    context: Annotated[dict[str, Any], _default_if_null(dict)] = create_field("Replace the context from here on.", {})
    policy: str = create_field("Reload with this policy file.", "")
    session: Text = create_field("Switch to the session with this name. The first is `scenario`.", None)
    holds: OptionalSource = create_field("A condition on the state that must now be true.", None)
    at: Timestamp = create_field("Set the clock first.", None)
    outside: dict[str, Any] = create_field("Recorded results of external calls, keyed as in a trace.", {})
    look_up: bool = create_field("The gate made the call itself, so it sets records but no facts.", False)
    mode: Literal["enforce", "shadow"] = create_field("The gate's mode for this call.", "enforce")
    runs_anyway: bool = create_field("The call runs even if it is blocked.", False)
    expect: Expect | None = create_field("The expected result. Only the keys that are written are compared.", None)

    @property
    def kinds(self) -> list[str]:
        """The step kinds that are set; a valid step has one, or none if it is only a note."""
        return [kind for kind in STEP_KEYS if kind in self.model_fields_set]

    @model_validator(mode="before")
    @classmethod
    @accepts_shorthand(_list_step_shorthands)
    def _normalize_step(cls, step: Any) -> Any:
        """Expand the shorthands in `step`: a bare keyword, `tool`, a nested call and a short `expect`."""
        if step in ("rank", "plan", "approve", "reject"):
            return {step: True}
        if not isinstance(step, dict):
            return step
        step = _rename_key(step, "tool", "call")
        if isinstance(inner := step.get("call"), dict):
            step = {
                **{key: step[key] for key in step if key != "call"},
                **_rename_key(_normalize_call(inner), "tool", "call"),
            }
        kind = next((kind for kind in EXPECT_KEYS if kind in step), "call")
        return {**step, "expect": _normalize_expectation(kind, step["expect"])} if "expect" in step else step


class ScenarioFile(StrictModel):
    version: Annotated[int, AfterValidator(_validate_version)] = create_field(
        "The version of the format.", FORMAT_VERSION
    )
    name: Prose = create_field("A title for the output.", "")
    about: Prose = create_field("What the scenario shows.", "")
    policy: str | None = create_field("The policy file, relative to this one.", None)
    functions: Names = create_field("The application's functions, whose results are under each step's `outside`.", [])
    now: Timestamp = create_field("The clock, such as 2027-01-02T10:00:00Z.", None)
    context: Annotated[dict[str, Any], _default_if_null(dict)] = create_field("What the host gives the session.", {})
    goal: OptionalSource = create_field("A condition over facts, for `rank`, `plan` and `finish`.", None)
    given: GivenState | None = create_field("The facts and records at the start.", None)
    steps: Annotated[list[Step], Field(min_length=1)] = create_field("What happens, in order.")


def is_policy(document: Document) -> bool:
    """Return whether `document` is a policy or a policy fragment, which may share a directory with scenarios."""
    keys = document.data.keys() if isinstance(document.data, dict) else set[str]()
    return "steps" not in keys and not keys.isdisjoint(
        PolicyFile.model_fields.keys() - ScenarioFile.model_fields.keys()
    )
