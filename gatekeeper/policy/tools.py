"""Builds a tool from its own settings and the defaults, with its arguments and effects."""

import ast
from collections.abc import Callable, Iterable
from itertools import islice

from gatekeeper.errors import suggest_name
from gatekeeper.expr.functions import ExpressionFunction
from gatekeeper.expr.nodes import Callee, Node
from gatekeeper.policy.checker import PolicyChecker, collect_argument_names
from gatekeeper.policy.labels import ARGUMENT_LABELS, BUILT_IN_LABELS, RESULT_LABELS, suggest_label
from gatekeeper.policy.model import Effect, SourceLocation, Tool
from gatekeeper.policy.parameters import Parameters, find_unknown_keywords
from gatekeeper.policy.schema import EffectSpec, ToolSpec
from gatekeeper.policy.yaml_reader import MAX_DIAGNOSTICS


def build_tool(
    checker: PolicyChecker,
    name: str,
    own_spec: ToolSpec,
    location: SourceLocation | None,
    extensions: Iterable[tuple[ToolSpec, SourceLocation]] = (),
) -> Tool:
    """Build the tool `name` from `own_spec` layered over each file's `defaults`. `location` is None if unlisted.

    `extensions` are the entries of later files, which add effects.
    """
    layers = [
        (spec.defaults, SourceLocation(document, ("defaults",)))
        for document, spec in checker.policy_files
        if spec.defaults
    ]
    if location:
        layers.sort(key=lambda layer: layer[1].document is location.document)
        layers.append((own_spec, location))
    locations = {setting: layer for spec, layer in layers for setting in spec.model_fields_set}
    spec = own_spec
    if len(layers) > bool(location):
        spec = own_spec.model_copy(update={key: getattr(s, key) for s, _ in layers for key in s.model_fields_set})
        if "params" in own_spec.model_fields_set:
            spec = spec.model_copy(update={"json_schema": None})
    parameters = _build_parameters(checker, spec, locations)
    declared_args = collect_argument_names([parameters])

    def parse_setting(setting: str, parse: Callable[..., Node]) -> Node | None:
        """Parse the tool's expression `setting` with `parse`; return None if it is unset or invalid."""
        source = getattr(spec, setting)
        return (
            None
            if source is None
            else checker.parse_expression(locations[setting] / setting, parse, source, declared_args)
        )

    # A tool's own effects come on top of the default ones, so that none is lost by accident.
    effects = [
        _build_effect(checker, effect, layer / "effects" / index, declared_args)
        for layer_spec, layer in (*layers, *extensions)
        for index, effect in enumerate(layer_spec.effects)
    ]
    return Tool(
        name=name,
        location=location,
        about=spec.about,
        parameters=parameters,
        read_only=spec.read_only,
        auto=spec.auto,
        suggest=spec.suggest,
        parse=spec.parse,
        failed_if=parse_setting("failed_if", checker.create_parser(outcome=True).parse_condition),
        cost=parse_setting("cost", checker.create_parser().parse_value),
        risk=parse_setting("risk", checker.create_parser().parse_value),
        effects=tuple(filter(None, effects)),
        labels=_merge_labels(checker, layers, declared_args),
        declares_result_labels=any(label in s.labels for s, _ in layers for label in RESULT_LABELS),
    )


def _merge_labels(
    checker: PolicyChecker, layers: list[tuple[ToolSpec, SourceLocation]], declared_args: frozenset[str] | None
) -> dict[str, tuple[str, ...]]:
    """Return the labels of `layers`, of which a later one overrides an earlier one label by label."""
    labels = {label: (names, layer) for spec, layer in layers for label, names in spec.labels.items()}
    for label, (names, layer) in labels.items():
        if label not in BUILT_IN_LABELS and label not in checker.selected_labels:
            hint = suggest_label(label, checker.selected_labels, "a label that a rule or limit selects")
            checker.add_error(layer / "labels", f"unknown label '{label}'", hint)
        if label in ARGUMENT_LABELS and declared_args is not None and layer.path != ("defaults",):
            for name in (name for name in names or () if name not in declared_args):
                checker.add_error(
                    layer / "labels" / label, f"unknown argument '{name}'", suggest_name(name, declared_args)
                )
    return {label: tuple(names) for label, (names, _) in labels.items() if names is not None}


def _build_parameters(
    checker: PolicyChecker, spec: ToolSpec, locations: dict[str, SourceLocation]
) -> Parameters | None:
    """Build the argument schema from `schema` or `params`, reporting errors. Return None if neither is set."""
    for name in spec.optional:
        if name not in (spec.params or ()):
            hint = suggest_name(name, spec.params or ())
            checker.add_error(locations["optional"] / "optional", f"'{name}' is not under `params`", hint)
    if spec.json_schema is not None:
        schema, location = spec.json_schema, locations["json_schema"] / "schema"
    elif spec.params is not None:
        required = [name for name in spec.params if name not in spec.optional]
        schema, location = {"properties": spec.params, "required": required}, locations["params"] / "params"
    else:
        return None
    parameters = Parameters(schema, extra_allowed=spec.extra_args == "allow")
    if spec.json_schema is None and parameters.has_only_types:
        return parameters  # valid as it is, so the validator need not be built until a call comes
    for keyword_path, hint in islice(find_unknown_keywords(schema), MAX_DIAGNOSTICS):
        keyword_location = SourceLocation(
            location.document, location.path + (keyword_path[1:] if spec.json_schema is None else keyword_path)
        )
        checker.add_error(keyword_location, f"unknown JSON Schema keyword '{keyword_path[-1]}'", hint, on_key=True)
    if schema_error := parameters.get_schema_error():
        checker.add_error(location, f"not a valid JSON Schema: {schema_error}")
    return parameters


def _build_effect(
    checker: PolicyChecker, spec: EffectSpec, location: SourceLocation, declared_args: frozenset[str] | None
) -> Effect | None:
    """Parse the effect `spec`, or return None after reporting its errors."""
    (action,) = spec.actions
    parser = checker.create_parser(outcome=True)
    loop = checker.parse_source(location / "for", parser.parse_loop, spec.loop)
    if loop is None and spec.loop is not None:
        return None
    filters = loop[2] if loop else []
    for part in (loop[1], *filters) if loop else ():
        checker.check_references(part, declared_args, location / "for")
    op = "fact" if action in ("set", "clear") else "record"
    node = checker.parse_expression(
        location / action, parser.parse_effect_target, getattr(spec, action), declared_args, op
    )
    condition = checker.parse_expression(location / "if", parser.parse_condition, spec.condition, declared_args)
    if spec.planning_only:
        filters = [*filters, _create_planning_condition()]
    if filters:
        tests = (*filters, condition) if condition else tuple(filters)
        condition = Node("and", None, tests, ast.BoolOp(ast.And(), [test.syntax for test in tests]), False)
    value = checker.parse_expression(
        location / "value", parser.parse_value, "result" if spec.value is None else spec.value, declared_args
    )
    for name in () if declared_args is None else spec.example.keys() - declared_args:
        checker.add_error(
            location / "example" / name,
            f"unknown argument '{name}'",
            suggest_name(name, declared_args or ()),
            on_key=True,
        )
    if node is None:
        return None
    if action == "learn" and "wildcard" in node.referenced_names:
        checker.add_error(location / action, "a record is learnt by its keys, not by `_`")
    return Effect(
        target=checker.declarations[node.value],
        adds=action in ("set", "learn"),
        node=node,
        loop=loop[:2] if loop else None,
        condition=condition,
        value=value if action == "learn" else None,
        even_on_error=spec.even_on_error,
        example=spec.example,
        location=location,
    )


def _create_planning_condition() -> Node:
    """Return a condition that is unknown until a call has a result, so that a plan assumes it, and false after that."""
    syntax = ast.Name("planning_only")
    callee = Callee("planning_only", ExpressionFunction(lambda text: False, 1, 1))
    return Node("apply", callee, (Node("variable", "text", (), ast.Name("text"), False),), syntax, False)
