"""The first pass over the runs: statistics on each tool's arguments, results and call order."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gatekeeper.analysis.json_schema.normalization import normalize_arguments
from gatekeeper.drafting.draft import DraftTool
from gatekeeper.drafting.mining import json_paths, names
from gatekeeper.drafting.mining.arguments import ValueStatistics
from gatekeeper.drafting.mining.json_paths import JsonPath
from gatekeeper.drafting.mining.results import ResultStatistics
from gatekeeper.replay.transcripts import Call, Run, UserMessage
from gatekeeper.state.payloads import PayloadError, read_arguments

_TYPES = {str: "string", int: "number", float: "number", bool: "boolean", list: "array", dict: "object"}
# Keys that are data, and every mix of sources, must not make the counts grow with the runs.
_MAX_DISTINCT_KEYS = 256
_MIN_CALLS_TO_REQUIRE = 5


class ValueSource(NamedTuple):
    """The tool and the argument or result path at which a value occurred in an earlier successful call."""

    tool: str
    in_result: bool
    path: JsonPath


@dataclass(slots=True)
class ToolStatistics:
    """Statistics on one tool's calls over all runs."""

    read_only: bool
    # Where its schema is known: whether each argument is required.
    declared: dict[str, bool] | None = None
    calls: int = 0
    runs: int = 0
    max_calls_per_run: int = 0
    results: ResultStatistics = field(default_factory=ResultStatistics)
    # By argument: how often it had each type. `accepted` are those of calls that succeeded.
    types: dict[str, Counter[str]] = field(default_factory=dict)
    accepted: set[str] = field(default_factory=set)
    values: dict[JsonPath, ValueStatistics] = field(default_factory=dict)
    # By path: how many of its values had each set of sources.
    sources: defaultdict[JsonPath, Counter[frozenset[ValueSource]]] = field(
        default_factory=lambda: defaultdict(Counter)
    )
    # The runs in which it was the first to succeed, and in how many of those each other tool succeeded too.
    first_call_count: int = 0
    followed_by: Counter[str] = field(default_factory=Counter)
    # How often a field of its result held an id that the run's first call had returned.
    owners: Counter[tuple[str, ValueSource]] = field(default_factory=Counter)

    @property
    def may_exist(self) -> bool:
        """Whether some call did not fail, so that the model probably did not invent the tool."""
        return self.results.failed < self.calls

    def is_always_passed(self, argument: str) -> bool:
        """Return whether every recorded call had a non-null `argument`."""
        return argument in self.types and self.types[argument].total() == self.calls

    def is_required(self, argument: str) -> bool:
        """Return whether `argument` is required by the schema or, without one, passed in every call.

        Parameters are enforced even in shadow mode, so the inference needs a minimum number of calls.
        """
        if self.declared is not None:
            return self.declared[argument]
        return self.calls >= _MIN_CALLS_TO_REQUIRE and self.is_always_passed(argument)


@dataclass(slots=True)
class RunStatistics:
    """Per-tool statistics over all recorded runs."""

    declared_tools: dict[str, DraftTool]
    runs: int = 0
    # Calls whose arguments no policy would accept.
    malformed: int = 0
    # Calls of tools that a draft cannot name.
    misnamed: int = 0
    tools: dict[str, ToolStatistics] = field(default_factory=dict)

    def add_run(self, run: Run) -> None:
        """Add the valid calls of `run` to the statistics of their tools."""
        self.runs += 1
        calls = list(self._iterate_valid_calls(run))
        for name, count in Counter(call.tool for call, _ in calls).items():
            tool = self.tools[name] = self.tools.get(name) or self._create_tool_statistics(name)
            tool.calls += count
            tool.runs += 1
            tool.max_calls_per_run = max(tool.max_calls_per_run, count)
        user_messages = tuple(step.text for step in run.steps if isinstance(step, UserMessage))
        argument_values = {str(value) for _, args in calls for _, value in _iterate_argument_leaves(args)}
        history = _RunTracker(self.tools, hash(user_messages or self.runs), argument_values)
        for call, args in calls:
            history.add_call(call, args)
        history.finish_run()

    def _iterate_valid_calls(self, run: Run) -> Iterator[tuple[Call, dict[str, Any]]]:
        """Yield (call, arguments) for the calls of `run`, counting and skipping invalid names and arguments."""
        for call in run.calls:
            if not names.is_valid_tool_name(call.tool):
                self.misnamed += 1
                continue
            try:
                yield call, read_arguments(call.args)[0]
            except PayloadError:
                self.malformed += 1

    def _create_tool_statistics(self, name: str) -> ToolStatistics:
        """Return empty statistics for the tool `name`, using its declared schema and `read_only` if any."""
        if not (tool := self.declared_tools.get(name)):
            return ToolStatistics(names.is_read_only(name))
        if tool.schema is None:
            return ToolStatistics(tool.read_only)
        schema = normalize_arguments(tool.schema).schema
        return ToolStatistics(
            tool.read_only,
            {argument_name: argument_name in schema["required"] for argument_name in schema["properties"]},
        )


class _RunTracker:
    """Tracks the sources of values within one run and updates the tool statistics."""

    def __init__(self, tools: dict[str, ToolStatistics], conversation: int, argument_values: set[str]) -> None:
        self._tools, self._conversation = tools, conversation
        # Only the values that some call passes need their sources kept.
        self._sources: dict[str, set[ValueSource]] = {value: set() for value in argument_values}
        self._succeeded: dict[str, None] = {}
        self._identity: dict[str, ValueSource] = {}

    def add_call(self, call: Call, args: dict[str, Any]) -> None:
        """Count the result, argument types, values and value sources of `call`, and record it as a source."""
        tool = self._tools[call.tool]
        if tool.declared is not None:
            args = {name: value for name, value in args.items() if name in tool.declared}
        empty = tool.results.empty
        succeeded, result = tool.results.add_call(call)
        for name, value in args.items():
            if value is not None and json_paths.is_field_name(name) and _has_capacity(tool.types, name):
                tool.types.setdefault(name, Counter())[_TYPES[type(value)]] += 1
                if succeeded:
                    tool.accepted.add(name)
        for path, value in _iterate_argument_leaves(args):
            if _has_capacity(tool.values, path):
                values = tool.values.setdefault(path, ValueStatistics(json_paths.get_last_field(path)))
                values.add_value(value, succeeded, self._conversation)
                if _has_capacity(tool.sources[path], sources := frozenset(self._sources[str(value)])):
                    tool.sources[path][sources] += 1
        # A look-up that returns nothing, such as a note to self, is nothing to wait for.
        if succeeded and not (tool.read_only and tool.results.empty > empty):
            self._record_sources(call.tool, args, result)

    def finish_run(self) -> None:
        """Count the tool that succeeded first in the run, and the tools that followed it."""
        if self._succeeded:
            first, *others = self._succeeded
            self._tools[first].first_call_count += 1
            self._tools[first].followed_by.update(others)

    def _record_sources(self, name: str, args: dict[str, Any], result: Any) -> None:
        """Record a successful call of the tool `name` as a source of the values in `args` and `result`."""
        for path, value in _iterate_argument_leaves(args):
            if len(path) == 1:
                self._sources[str(value)].add(ValueSource(name, False, path))
        owners = self._tools[name].owners
        for path, value in json_paths.iterate_leaves(result, self._sources):
            text, source = str(value), ValueSource(name, True, path)
            if text in self._sources:
                self._sources[text].add(source)
            if not path or (len(path) == 1 and names.is_id(path[0])):
                if not self._succeeded:
                    self._identity[text] = source
                elif path and text in self._identity and _has_capacity(owners, key := (path[0], self._identity[text])):
                    owners[key] += 1
        self._succeeded[name] = None


def count_sources(cases: Counter[frozenset[ValueSource]]) -> Counter[ValueSource]:
    """Count each source over the sets in `cases`, in sorted order so that ties are deterministic."""
    source_counts: Counter[ValueSource] = Counter()
    for sources, count in cases.items():
        source_counts.update(dict.fromkeys(sorted(sources), count))
    return source_counts


def _iterate_argument_leaves(args: dict[str, Any]) -> Iterator[tuple[JsonPath, str | float]]:
    """Yield (path, value) for each string and number in `args`, skipping arguments with odd names."""
    for name, value in args.items():
        if json_paths.is_field_name(name):
            yield from json_paths.iterate_leaves(value, path=(name,))


def _has_capacity(counts: dict[Any, Any], key: object) -> bool:
    """Return whether `key` is already in `counts`, or `counts` has room for another key."""
    return key in counts or len(counts) < _MAX_DISTINCT_KEYS
