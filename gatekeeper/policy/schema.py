"""The pydantic models of a policy file."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from gatekeeper.errors import suggest_name
from gatekeeper.expr.functions import parse_duration
from gatekeeper.expr.values import EvaluationError
from gatekeeper.matchers import redaction
from gatekeeper.policy.document import (
    BOOLEAN,
    MAPPING,
    NULL,
    NUMBER,
    TEXT,
    JsonSchema,
    StrictModel,
    accepts_shorthand,
    create_field,
)
from gatekeeper.policy.programs import ProgramEntry
from gatekeeper.policy.yaml_reader import YamlPath

FORMAT_VERSION = 1
DEFAULT_POLL_SECONDS = 5.0
TYPES = ("string", "integer", "number", "boolean", "array", "object", "any")


@accepts_shorthand(lambda full_schema: [TEXT, NUMBER, BOOLEAN])
def _parse_expression_source(value: Any) -> str:
    """Return the YAML scalar `value` as expression text; raise ValueError for any other type."""
    if isinstance(value, str | int | float):
        return str(value)
    raise ValueError("expected an expression")


@accepts_shorthand(lambda full_schema: [{**TEXT, "examples": ["90s", "10m", "24h", "7d"]}])
def _parse_seconds(value: Any) -> float:
    """Return the duration `value`, such as `10m`, in seconds. Raise ValueError if it is invalid or zero."""
    try:
        seconds = parse_duration(str(value)).total_seconds()
    except (EvaluationError, OverflowError):
        seconds = 0
    if not seconds:
        raise ValueError("expected a duration such as 90s, 10m, 24h or 7d")
    return seconds


@accepts_shorthand(lambda full_schema: [{"enum": list(TYPES)}, MAPPING])
def _parse_parameter(value: Any) -> dict[str, Any]:
    """Expand the type name `value` to a JSON Schema; a mapping is already one."""
    if isinstance(value, dict):
        return value
    if value not in TYPES:
        hint = suggest_name(str(value), TYPES) or f"expected one of {', '.join(TYPES)}, or a JSON Schema"
        raise ValueError(f"unknown type '{value}' ({hint})")
    return {} if value == "any" else {"type": value}


@accepts_shorthand(lambda full_schema: [{"const": FORMAT_VERSION}])
def _check_version(value: int) -> int:
    """Return `value`, or raise ValueError if it is not FORMAT_VERSION."""
    if value != FORMAT_VERSION:
        raise ValueError(f"this gatekeeper reads format version {FORMAT_VERSION}, not {value}")
    return value


def _default_to_empty(value: Any) -> Any:
    """Return {} for None: a bare `params:` declares that there are no arguments."""
    return {} if value is None else value


@accepts_shorthand(lambda full_schema: [full_schema, full_schema["items"]])
def _wrap_in_list(value: Any) -> Any:
    """Return `[value]` for a single string or mapping, or else `value`."""
    return [value] if isinstance(value, str | dict) else value


@accepts_shorthand(lambda full_schema: [full_schema, TEXT])
def _wrap_name_in_list(value: Any) -> Any:
    """Return `[value]` for a single string, or else `value`."""
    return [value] if isinstance(value, str) else value


@accepts_shorthand(lambda full_schema: [full_schema, TEXT, NULL])
def _expand_description(value: Any) -> Any:
    """Expand the shorthand of a bare description, or of nothing, into a mapping."""
    return {} if value is None else {"about": value} if isinstance(value, str) else value


@accepts_shorthand(lambda full_schema: [full_schema, TEXT, {"type": "array", "items": TEXT}])
def _expand_labels(value: Any) -> Any:
    """Expand the shorthand of a label, or a list of labels, into a mapping from each to true."""
    names = [value] if isinstance(value, str) else value
    return dict.fromkeys(names, True) if isinstance(names, list) and all(type(n) is str for n in names) else value


@accepts_shorthand(lambda full_schema: [BOOLEAN, TEXT, {"type": "array", "items": TEXT, "minItems": 1}])
def _parse_label_scope(value: Any) -> list[str] | None:
    """Return the names that a label lists: none for true, and None for false, which removes a default label."""
    if isinstance(value, bool):
        return [] if value else None
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list) or not names or not all(type(name) is str for name in names):
        raise ValueError("expected true, false, or the names of one or more fields or arguments")
    return names


@accepts_shorthand(lambda full_schema: [{"type": "boolean"}, TEXT])
def _parse_poll_interval(value: Any) -> Any:
    """Return the `volatile` setting in seconds: the default for true, None for false, or a duration."""
    if type(value) is bool:
        return DEFAULT_POLL_SECONDS if value else None
    return _parse_seconds(value)


Source = Annotated[str, BeforeValidator(_parse_expression_source)]
OptionalSource = Annotated[str | None, BeforeValidator(_parse_expression_source)]
Seconds = Annotated[float | None, BeforeValidator(_parse_seconds)]
Version = Annotated[int, AfterValidator(_check_version)]
Names = Annotated[list[str], BeforeValidator(_wrap_name_in_list)]
ToolNames = Annotated[Names, Field(min_length=1)]
Param = Annotated[dict[str, Any], BeforeValidator(_parse_parameter)]
LabelScope = Annotated[list[str] | None, BeforeValidator(_parse_label_scope)]
Weight = Annotated[float, Field(ge=0)]
Mode = Literal["enforce", "shadow"]


class FactSpec(StrictModel):
    about: str = create_field("What it means. A remedy may quote this.", "")
    shared: bool = create_field("Whether every session sees it. That needs a `store`.", False)


class RecordSpec(FactSpec):
    max_age: Seconds = create_field("How long it stays known, such as 10m.", None)
    volatile: Annotated[float | None, BeforeValidator(_parse_poll_interval)] = create_field(
        "Its value changes by itself, so a remedy reads it again. true, or the time between reads, such as 30s.", None
    )


class EffectSpec(StrictModel):
    set: OptionalSource = create_field("A fact that becomes true, such as refunded(args.order_id).", None)
    clear: OptionalSource = create_field("A fact that becomes false. A key of `_` means every key.", None)
    learn: OptionalSource = create_field("A record that becomes known, such as order[args.order_id].", None)
    forget: OptionalSource = create_field("A record that becomes unknown. A key of `_` means every key.", None)
    loop: OptionalSource = create_field("Apply it to each item, as in `item in result`.", None, alias="for")
    condition: OptionalSource = create_field("Apply it only if this holds.", None, alias="if")
    value: OptionalSource = create_field("What `learn` stores. Default: result.", None)
    even_on_error: bool = create_field("Apply it when the call fails, too.", False)
    planning_only: bool = create_field("A remedy may count on it, but no outcome stores it.", False)
    example: dict[str, Any] = create_field("Arguments that trigger it, for remedies.", {})

    @property
    def actions(self) -> list[str]:
        """The keys among `set`, `clear`, `learn` and `forget` that this effect has."""
        return [action for action in ("set", "clear", "learn", "forget") if getattr(self, action) is not None]

    @model_validator(mode="after")
    def _check_one_action(self) -> "EffectSpec":
        """Raise ValueError unless there is exactly one action, and `value` is used only with `learn`."""
        if len(self.actions) != 1:
            raise ValueError("an effect has exactly one of set, clear, learn and forget")
        if self.value is not None and self.learn is None:
            raise ValueError("`value` goes only with `learn`")
        return self


class ToolSpec(StrictModel):
    about: str = create_field("What the tool does.", "")
    params: Annotated[dict[str, Param] | None, BeforeValidator(_default_to_empty)] = create_field(
        "Each argument's type, or its JSON Schema.", None
    )
    optional: Names = create_field("The `params` that a call may leave out.", [])
    json_schema: Annotated[dict[str, Any] | None, BeforeValidator(_default_to_empty)] = create_field(
        "One JSON Schema, in place of `params`.", None, alias="schema"
    )
    extra_args: Literal["deny", "allow"] = create_field("The verdict on an undeclared argument.", "deny")
    read_only: bool = create_field("It changes nothing, so a remedy may propose it.", False)
    auto: bool = create_field("The gate may make this call itself.", False)
    suggest: bool = create_field("A remedy may propose it although it is not read_only.", False)
    parse: Literal["text", "json", "yaml", "python"] = create_field("How to read a result that is text.", "text")
    failed_if: OptionalSource = create_field("A condition on `text` or `result` that marks the call as failed.", None)
    labels: Annotated[dict[str, LabelScope], BeforeValidator(_expand_labels)] = create_field(
        "`untrusted` and `private` may list fields of the result; `external` and `destructive`, arguments.", {}
    )
    cost: OptionalSource = create_field("An expression for ranking. Default: 1.", None)
    risk: OptionalSource = create_field("An expression for ranking. Default: 0.", None)
    effects: list[EffectSpec] = create_field("What a call that succeeds does to facts and records.", [])

    @model_validator(mode="after")
    def _check_params_or_schema(self) -> "ToolSpec":
        """Raise ValueError if both `params` and `schema` are given."""
        if self.params is not None and self.json_schema is not None:
            raise ValueError("give either `params` or `schema`")
        return self


class ApprovalSpec(StrictModel):
    count: Annotated[int, Field(ge=1, le=100)] = create_field("How many distinct people must approve.", 1)
    roles: Names = create_field("Each approver needs one of these roles.", [])
    exclude: OptionalSource = create_field("The name or names that may not approve, such as context.user.", None)
    show: dict[str, Source] = create_field("By label, values for the approver. The model never sees them.", {})


class GuardSpec(StrictModel):
    about: str = create_field("What it is for.", "")
    override: bool = create_field("Whether it replaces the included entry of the same name.", False)
    tools: ToolNames = create_field("The tools, by name or by glob. Required unless `labels` is given.", ["*"])
    labels: Annotated[list[str] | None, BeforeValidator(_wrap_name_in_list), Field(min_length=1)] = create_field(
        "It applies only to tools that have one of these labels.", None
    )
    when: OptionalSource = create_field("It applies only where this holds.", None)
    otherwise: Literal["deny", "ask"] = create_field(
        "The verdict on a call that violates it. `ask` goes to a person.", "deny"
    )
    message: str | None = create_field("Text for the model, with {expression} filled in.", None)
    mode: Mode = create_field("In shadow mode it traces what it would do, and blocks nothing.", "enforce")
    approval: ApprovalSpec | None = create_field("With `otherwise: ask`: who must approve, and what they see.", None)

    @model_validator(mode="after")
    def _check_approval_asks(self) -> "GuardSpec":
        """Raise ValueError if `approval` is given without `otherwise: ask`."""
        if self.approval is not None and self.otherwise != "ask":
            raise ValueError("`approval` needs `otherwise: ask`")
        return self

    @model_validator(mode="after")
    def _check_selection(self) -> "GuardSpec":
        """Raise ValueError if neither `tools` nor `labels` is given."""
        if "tools" not in self.model_fields_set and self.labels is None:
            raise ValueError("`tools` is missing: give `tools`, `labels` or both")
        return self


class RuleSpec(GuardSpec):
    require: OptionalSource = create_field("What must be true. With none, the rule always gives its `otherwise`.", None)
    penalty: Weight | None = create_field(
        "In place of `otherwise`: never block, and add this to the call's risk.", None
    )

    @model_validator(mode="after")
    def _check_penalty_or_otherwise(self) -> "RuleSpec":
        """Raise ValueError if both `penalty` and `otherwise` are given."""
        if self.penalty is not None and "otherwise" in self.model_fields_set:
            raise ValueError("give either `penalty` or `otherwise`")
        return self


class LimitSpec(GuardSpec):
    sum: OptionalSource = create_field("What each call adds. Default: 1.", None)
    max: Source = create_field("The maximum total.")
    per: Seconds = create_field("A sliding window, such as 24h.", None)
    by: OptionalSource = create_field("A key to count by, such as context.user_id.", None)
    shared: bool = create_field("Whether sessions count together. That needs a `store`.", False)
    meter: str | None = create_field("In place of `sum`: a quantity that the host gives to session.charge.", None)

    @model_validator(mode="after")
    def _check_sum_or_meter(self) -> "LimitSpec":
        """Raise ValueError if both `sum` and `meter` are given."""
        if self.meter is not None and self.sum is not None:
            raise ValueError("give either `sum` or `meter`")
        return self


@accepts_shorthand(lambda full_schema: [{"enum": list(redaction.KINDS)}])
def _check_kind(value: str) -> str:
    """Return `value`, or raise ValueError if it is not a built-in redaction kind."""
    if value not in redaction.KINDS:
        hint = suggest_name(value, redaction.KINDS) or f"expected one of {', '.join(redaction.KINDS)}"
        raise ValueError(f"unknown kind '{value}' ({hint})")
    return value


def _check_pattern(value: str) -> str:
    """Return `value`, or raise ValueError if it is not a valid redaction pattern."""
    redaction.compile_pattern(value)
    return value


class RedactSpec(StrictModel):
    about: str = create_field("What it is for.", "")
    tools: ToolNames = create_field("The tools, by name or by glob.", ["*"])
    kinds: Annotated[list[Annotated[str, AfterValidator(_check_kind)]], BeforeValidator(_wrap_in_list)] = create_field(
        "Built-in kinds of value to mask.", []
    )
    fields: Names = create_field("The names of fields whose values are masked.", [])
    patterns: Annotated[list[Annotated[str, AfterValidator(_check_pattern)]], BeforeValidator(_wrap_in_list)] = (
        create_field("Regular expressions (RE2) to mask.", [])
    )

    @model_validator(mode="before")
    @classmethod
    @accepts_shorthand(lambda full_schema: [full_schema, {"enum": list(redaction.KINDS)}])
    def _expand_kind(cls, data: Any) -> Any:
        """Expand the shorthand of a bare kind into a mapping with `kinds`."""
        return {"kinds": [data]} if isinstance(data, str) else data


class Weights(StrictModel):
    cost: Weight = create_field("The weight of a call's own cost.", 1)
    distance: Weight = create_field("The weight of the cost from there to the goal.", 1)
    risk: Weight = create_field("The weight of risk and penalties.", 1)

    def combine_scores(self, cost: float, distance: float, risk: float) -> float:
        """Return F, the weighted sum of G, H and R. A term with zero weight is ignored, even an infinite one."""
        terms = ((self.cost, cost), (self.distance, distance), (self.risk, risk))
        return sum(weight * term for weight, term in terms if weight)


class CompletionSpec(StrictModel):
    override: bool = create_field("Whether it replaces the included entry of the same name.", False)
    about: str = create_field("What it is for.", "")
    when: OptionalSource = create_field("It applies only where this holds.", None)
    require: Source = create_field("What must be true before the agent stops.")
    message: str | None = create_field("Text for the model, with {expression} filled in.", None)


def _allow_null_sections(full_schema: JsonSchema) -> list[JsonSchema]:
    """Return the JSON Schema of a policy file with null allowed for each list or mapping section."""
    sections = {key: full_schema["properties"][key] for key in _SECTIONS}
    nullable = {key: {"description": full["description"], "anyOf": [full, NULL]} for key, full in sections.items()}
    return [{**full_schema, "properties": full_schema["properties"] | nullable}]


# The labels and CSV columns that gatekeeper or Prometheus already uses.
_RESERVED_DIMENSIONS = (
    "policy tool verdict rule mode outcome limit used status le job instance time file run session position rules "
    "remedy shadow_verdict shadow_rules recorded_verdict recorded_rules args message"
)


def _check_dimension(name: str) -> str:
    """Return the telemetry label `name`, or raise ValueError if it is reserved or not an identifier."""
    if not (name.isascii() and name.isidentifier()) or name.startswith("_") or name in _RESERVED_DIMENSIONS.split():
        raise ValueError(f"'{name}' is reserved or is not a label name; give it another, as in {{tenant: {name}}}")
    return name


@accepts_shorthand(lambda full_schema: [full_schema, {"type": "array", "items": TEXT}])
def _expand_keys(value: Any) -> Any:
    """Expand a list of context keys into a mapping in which each is its own label."""
    is_key_list = isinstance(value, list) and all(isinstance(key, str) for key in value)
    return {key: key for key in value} if is_key_list else value


class PolicyFile(StrictModel):
    version: Version = create_field("The version of the format.", FORMAT_VERSION)
    name: str = create_field("A name for the policy.", "")
    about: str = create_field("What the policy is for.", "")
    include: Names = create_field("Files to merge, or the names of shipped policies.", [])
    disable: Names = create_field("The names of included rules and limits to leave out.", [])
    unlisted_tools: Literal["deny", "ask", "allow"] = create_field(
        "The verdict on a tool that is not under `tools`.", "deny"
    )
    timezone: str = create_field("The default time zone.", "UTC")
    locale: str | None = create_field("The locale in which `said` and `seen` parse numbers, such as de or en-US.", None)
    dimensions: Annotated[
        dict[Annotated[str, AfterValidator(_check_dimension)], str], BeforeValidator(_expand_keys)
    ] = create_field("The context keys that telemetry may hold: a list, or a mapping from label to key.", {})
    constants: dict[str, Any] = create_field("Named values.", {})
    facts: dict[str, Annotated[FactSpec, BeforeValidator(_expand_description)]] = create_field(
        "What has happened, as name(keys). A fact is false until set.", {}
    )
    records: dict[str, Annotated[RecordSpec, BeforeValidator(_expand_description)]] = create_field(
        "What tools have reported, as name[keys]. A record is unknown until `learn` sets it.", {}
    )
    define: dict[str, Source] = create_field("Named expressions. name(a, b) takes parameters.", {})
    defaults: ToolSpec | None = create_field("Settings for every tool.", None)
    tools: dict[str, Annotated[ToolSpec, BeforeValidator(_expand_description)]] = create_field(
        "Each tool's arguments and effects.", {}
    )
    rules: dict[str, RuleSpec] = create_field("What must hold for a call to run. Deny beats ask beats allow.", {})
    completion: dict[str, CompletionSpec] = create_field("What must hold before the agent stops.", {})
    limits: dict[str, LimitSpec] = create_field("Bounds on counts and sums of calls.", {})
    redact: Annotated[list[RedactSpec], BeforeValidator(_wrap_in_list)] = create_field(
        "What to mask in results and traces.", []
    )
    programs: dict[str, ProgramEntry] = create_field("The options and hazards of programs, for `shell()`.", {})
    ranking: Weights | None = create_field("The weights by which allowed calls are ranked.", None)
    never: dict[str, Source] = create_field("name(parameters): a condition that no calls may make true.", {})
    intended: dict[str, Names] = create_field(
        "By the code of a finding of `check`, the entries in which to ignore it.", {}
    )

    @model_validator(mode="before")
    @classmethod
    @accepts_shorthand(_allow_null_sections)
    def _drop_null_sections(cls, data: Any) -> Any:
        """Return `data` without its empty list and mapping sections, so that they take their defaults."""
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if value is not None or key not in _SECTIONS}


# The lists and mappings, which may be left with nothing under them.
_SECTIONS = tuple(key for key, field in PolicyFile.model_fields.items() if field.default in ([], {}))


def get_placeholder(location: YamlPath) -> Any:
    """Return a substitute for the invalid value at `location`, so that references to it are not reported too."""
    match location:
        case ("facts" | "records" | "tools", _):
            return {}
        case ("define", _):
            return "context.anything"
        case ("tools", _, "params", _):
            return "any"
        case ("rules" | "limits", _, "tools"):
            return ["*"]
        case ("limits", _, "max"):
            return 0
    return None
