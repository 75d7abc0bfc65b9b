"""Validates a policy's files against each other, and merges them into one Policy."""

import ast
import fnmatch
import glob
import hashlib
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from datetime import UTC, tzinfo
from typing import Any

import orjson

from gatekeeper.errors import Diagnostic, suggest_name
from gatekeeper.expr.nodes import Node
from gatekeeper.locales import get_separators
from gatekeeper.matchers.programs.catalog import index_shipped_entries
from gatekeeper.policy.approval import ApprovalSettings
from gatekeeper.policy.checker import ArgumentNames, LoadedFile, PolicyChecker, collect_argument_names
from gatekeeper.policy.declarations import declare_names, parse_signature
from gatekeeper.policy.labels import BUILT_IN_LABELS, suggest_label
from gatekeeper.policy.model import COMPLETION, Limit, NeverProperty, Policy, Rule, SourceLocation, Tool
from gatekeeper.policy.schema import ApprovalSpec, GuardSpec, LimitSpec, RedactSpec, RuleSpec, ToolSpec, Weights
from gatekeeper.policy.tools import build_tool

is_glob = re.compile(r"[*?\[]").search
_FALSE = Node("const", False, (), ast.Constant(False), False)


class PolicyBuilder:
    """Builds a Policy from `policy_files`, of which the main file is last. `diagnostics` holds earlier errors."""

    def __init__(
        self, policy_files: list[LoadedFile], functions: Mapping[str, Callable[..., Any]], diagnostics: list[Diagnostic]
    ) -> None:
        self.policy_files = policy_files
        self.main_file = policy_files[-1]
        self.checker = PolicyChecker(policy_files, diagnostics)
        self.tools: dict[str, Tool] = {}
        self._tools_by_pattern: dict[str, list[str]] = {}
        declare_names(self.checker, functions)

    def build_policy(self) -> Policy:
        """Return the Policy, or raise PolicyError with every diagnostic."""
        self._build_tools()
        programs = self._collect_programs()
        # Calling a model would generate a schema for it, which takes milliseconds.
        self.unlisted = build_tool(self.checker, "", ToolSpec.model_construct(), None)
        rules = {
            name: self._build_rule(name, spec, location)
            for name, spec, location in self.checker.iterate_unique_entries("rules")
        }
        limits = {
            name: self._build_limit(name, spec, location)
            for name, spec, location in self.checker.iterate_unique_entries("limits")
        }
        for name, _, location in self.checker.iterate_entries("limits"):
            if name in rules:
                self.checker.add_error(location, f"a rule is also named '{name}'", "rename one", on_key=True)
        never = [
            self._build_never_property(key, source, location)
            for key, source, location in self.checker.iterate_unique_entries("never")
        ]
        completion = self._build_completion(self.unlisted)
        redactions = self._build_redactions()
        timezone = self._resolve_timezone()
        locale = self._validate_locale()
        self.checker.check_unused_definitions()
        self.checker.raise_if_errors()
        content = orjson.dumps(
            [[policy_file.document.data, *policy_file.document.unfolded.values()] for policy_file in self.policy_files]
        )
        return Policy(
            name=self.main_file.spec.name,
            digest=hashlib.sha256(content).hexdigest()[:16],
            sources={
                policy_file.document.file: policy_file.document.text for policy_file in reversed(self.policy_files)
            },
            unlisted_tools=self.main_file.spec.unlisted_tools,
            timezone=timezone,
            locale=locale,
            dimensions={name: key for file in self.policy_files for name, key in file.spec.dimensions.items()},
            names=self.checker.names,
            declarations=self.checker.declarations,
            tools=self.tools,
            unlisted=self.unlisted,
            rules=rules,
            completion=completion,
            limits=limits,
            weights=self._find_defining_file("ranking").spec.ranking or Weights.model_construct(),
            redactions=redactions,
            programs=programs,
            never={entry.name: entry for entry in never},
            documents=tuple(policy_file.document for policy_file in reversed(self.policy_files)),
        )

    def _build_tools(self) -> None:
        """Build each listed tool. An entry with only `effects` adds them to the tool of an earlier file."""
        entries: dict[str, list[tuple[ToolSpec, SourceLocation]]] = {}
        for name, spec, location in self.checker.iterate_entries("tools"):
            if name in entries and spec.model_fields_set != {"effects"}:
                message = f"'{name}' is already in {entries[name][0][1].document.file}"
                self.checker.add_error(location, message, "rename one", on_key=True)
            else:
                entries.setdefault(name, []).append((spec, location))
        for name, ((spec, location), *extensions) in entries.items():
            self.tools[name] = build_tool(self.checker, name, spec, location, extensions)

    def _collect_programs(self) -> list[tuple[str, dict[str, Any]]]:
        """Return the settings of each entry under `programs`, reporting references to programs that have no entry."""
        entries = list(self.checker.iterate_entries("programs"))
        own_names = {name for names, _, _ in entries for name in names.split()}
        for _, spec, location in entries:
            for setting in spec.model_fields_set & {"alias_of", "extends"}:
                known_names = own_names | index_shipped_entries().keys()
                if (parent := getattr(spec, setting)) not in known_names:
                    self.checker.add_error(
                        location / setting, f"unknown program '{parent}'", suggest_name(parent, known_names)
                    )
        return [(names, spec.model_dump(exclude_unset=True)) for names, spec, _ in entries]

    def _build_redactions(self) -> list[RedactSpec]:
        """Attach each `redact` entry to the tools that it matches, and return all entries."""
        redactions = []
        for document, spec in self.policy_files:
            for index, redaction in enumerate(spec.redact):
                redactions.append(redaction)
                for tool in self._match_tools(redaction.tools, SourceLocation(document, ("redact", index)))[0]:
                    tool.redactions.append(redaction)
        return redactions

    def _find_defining_file(self, setting: str) -> LoadedFile:
        """Return the last file that sets `setting`, or the main file if none does."""
        return next(
            (
                policy_file
                for policy_file in reversed(self.policy_files)
                if setting in policy_file.spec.model_fields_set
            ),
            self.main_file,
        )

    def _validate_locale(self) -> str | None:
        """Return the policy's `locale`, adding a diagnostic if it is unsupported."""
        document, spec = self._find_defining_file("locale")
        if spec.locale is not None:
            try:
                get_separators(spec.locale)
            except ValueError as error:
                self.checker.add_error(SourceLocation(document, ("locale",)), str(error))
        return spec.locale

    def _resolve_timezone(self) -> tzinfo:
        """Return the policy's time zone, or UTC after adding a diagnostic if its name is unknown."""
        document, spec = self._find_defining_file("timezone")
        if spec.timezone == "UTC":
            return UTC
        import zoneinfo

        try:
            return zoneinfo.ZoneInfo(spec.timezone)
        except (LookupError, ValueError, OSError):
            hint = suggest_name(spec.timezone, zoneinfo.available_timezones())
            self.checker.add_error(
                SourceLocation(document, ("timezone",)), f"unknown time zone '{spec.timezone}'", hint
            )
            return UTC

    def _match_tools(
        self, patterns: list[str], location: SourceLocation
    ) -> tuple[Iterable[Tool], frozenset[str] | None]:
        """Return the listed tools that match `patterns`, and the union of their declared argument names."""
        matched: dict[str, Tool] = {}
        reaches_unlisted = False
        for index, pattern in enumerate(patterns):
            if pattern in self.tools:
                matched[pattern] = self.tools[pattern]
                continue
            if pattern not in self._tools_by_pattern:
                globbed = self.tools if is_glob(pattern) else ()
                self._tools_by_pattern[pattern] = [name for name in globbed if fnmatch.fnmatchcase(name, pattern)]
            names = self._tools_by_pattern[pattern]
            matched.update((name, self.tools[name]) for name in names)
            reaches_unlisted = self.main_file.spec.unlisted_tools != "deny"
            if not names and pattern != "*":
                self.checker.check_tool_name(pattern, location / "tools" / index)
        declared_args = (
            None if reaches_unlisted or not matched else collect_argument_names(t.parameters for t in matched.values())
        )
        return matched.values(), declared_args

    def _select_tools(
        self, spec: GuardSpec, location: SourceLocation
    ) -> tuple[Iterable[Tool], frozenset[str] | None, list[str]]:
        """Return the listed tools that `spec` selects, their argument names, and name patterns that select the same."""
        tools, declared_args = self._match_tools(spec.tools, location)
        if spec.labels is None:
            return tools, declared_args, spec.tools
        declared_labels = {label for tool in (*self.tools.values(), self.unlisted) for label in tool.labels}
        for label in spec.labels:
            if label not in BUILT_IN_LABELS and label not in declared_labels:
                hint = suggest_label(label, declared_labels, "a label that a tool has")
                self.checker.add_error(location / "labels", f"unknown label '{label}'", hint)
        tools = [tool for tool in tools if not tool.labels.keys().isdisjoint(spec.labels)]
        if not self.unlisted.labels.keys().isdisjoint(spec.labels):
            return tools, declared_args, spec.tools
        declared_args = collect_argument_names(tool.parameters for tool in tools) if tools else None
        return tools, declared_args, [glob.escape(tool.name) for tool in tools]

    def _build_rule(self, name: str, spec: RuleSpec, location: SourceLocation) -> Rule:
        """Compile the rule `name`, and attach it to each listed tool that it selects."""
        tools, declared_args, patterns = self._select_tools(spec, location)
        rule = self._compile_rule(name, spec, location, declared_args, patterns)
        for tool in tools:
            tool.rules.append(rule)
        return rule

    def _build_completion(self, template: Tool) -> Tool:
        """Return the `completion` rules as those of a tool with no arguments, so that remedies apply to them too."""
        rules = [
            self._compile_rule(
                name, RuleSpec(tools=[COMPLETION], **spec.model_dump(exclude_none=True)), location, frozenset(), []
            )
            for name, spec, location in self.checker.iterate_unique_entries("completion")
        ]
        return replace(template, name=COMPLETION, parameters=None, effects=(), rules=rules, limits=[], redactions=[])

    def _compile_rule(
        self, name: str, spec: RuleSpec, location: SourceLocation, declared_args: ArgumentNames, patterns: list[str]
    ) -> Rule:
        """Parse `spec` into a Rule whose condition is `not when or require`, without attaching it to tools."""
        parse = self.checker.create_parser().parse_condition
        condition = require = self.checker.parse_expression(location / "require", parse, spec.require, declared_args)
        if when := self.checker.parse_expression(location / "when", parse, spec.when, declared_args):
            exempt = Node("not", None, (when,), ast.UnaryOp(ast.Not(), when.syntax), when.is_argument_derived)
            disjunction = condition and ast.BoolOp(ast.Or(), [exempt.syntax, condition.syntax])
            condition = (
                Node("or", None, (exempt, condition), disjunction, False) if condition and disjunction else exempt
            )
        message = self.checker.parse_message(location / "message", spec.message, declared_args)
        asks, shadow = spec.otherwise == "ask", spec.mode == "shadow"
        rule = Rule(name, patterns, asks, shadow, message, location, condition or _FALSE, spec.penalty, when, require)
        rule.approval = self._build_approval(spec.approval, location / "approval", declared_args)
        return rule

    def _build_limit(self, name: str, spec: LimitSpec, location: SourceLocation) -> Limit:
        """Compile the limit `name`, and attach it to each listed tool that it selects."""
        tools, declared_args, patterns = self._select_tools(spec, location)
        parser = self.checker.create_parser()
        limit = Limit(
            name=name,
            tools=patterns,
            asks=spec.otherwise == "ask",
            shadow=spec.mode == "shadow",
            message=self.checker.parse_message(location / "message", spec.message, declared_args),
            location=location,
            when=self.checker.parse_expression(location / "when", parser.parse_condition, spec.when, declared_args),
            amount=self.checker.parse_expression(location / "sum", parser.parse_value, spec.sum, declared_args),
            maximum=self.checker.parse_expression(location / "max", parser.parse_value, spec.max, declared_args)
            or _FALSE,
            window=spec.per,
            by=self.checker.parse_expression(location / "by", parser.parse_value, spec.by, declared_args),
            shared=spec.shared,
            meter=spec.meter,
            approval=self._build_approval(spec.approval, location / "approval", declared_args),
        )
        for setting, node in (("sum", limit.amount), ("max", limit.maximum)):
            constant = node is not None and node is not _FALSE and node.op == "const"
            if node and constant and (type(node.value) not in (int, float) or node.value < 0):
                self.checker.add_error(location / setting, f"{setting}: expected a number that is not negative")
        for tool in tools:
            tool.limits.append(limit)
        return limit

    def _build_approval(
        self, spec: ApprovalSpec | None, location: SourceLocation, declared_args: frozenset[str] | None
    ) -> ApprovalSettings | None:
        """Parse the `exclude` and `show` expressions of `spec`, or return None if there is no `spec`."""
        if spec is None:
            return None
        parse = self.checker.create_parser().parse_value
        exclude = self.checker.parse_expression(location / "exclude", parse, spec.exclude, declared_args)
        show = {
            label: node
            for label, source in spec.show.items()
            if (node := self.checker.parse_expression(location / "show" / label, parse, source, declared_args))
        }
        return ApprovalSettings(spec.count, spec.roles, exclude, show)

    def _build_never_property(self, key: str, source: str, location: SourceLocation) -> NeverProperty:
        """Parse the `never` entry with the signature `key` and the condition `source`."""
        name, params = parse_signature(self.checker, key, location)
        parser = self.checker.create_parser()
        slots = parser.declare_parameters(params)
        return NeverProperty(
            name,
            slots,
            self.checker.parse_expression(location, parser.parse_condition, source, frozenset()) or _FALSE,
            location,
        )
