"""Generates candidate ordering rules: the call that opens a run, and the lookup before a write."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from gatekeeper.drafting.draft import format_argument_access, format_member_access
from gatekeeper.drafting.mining import json_paths, names
from gatekeeper.drafting.mining.candidates import (
    CandidateRule,
    MinedDeclaration,
    NameAllocator,
    build_presence_test,
    create_example_value,
    create_synthetic_value,
    declare_lookup_record,
    declare_source_fact,
    quantify_over_items,
)
from gatekeeper.drafting.mining.json_paths import ITEMS, JsonPath
from gatekeeper.drafting.mining.run_statistics import RunStatistics, ValueSource, count_sources

_MAX_ALTERNATIVES = 3
# Above the first share, a write is pooled with others that follow the same look-up. Below the second it is left alone.
_MIN_POOLING_RATIO, _MIN_LOOKUP_RATIO = 0.9, 0.5
_TARGET_COVERAGE = 0.98


@dataclass(frozen=True, slots=True)
class OpeningCall:
    """Alternative tools, one of which is called first in a run, and the record of their result."""

    tools: list[str]
    record: MinedDeclaration

    def build_id_expression(self, statistics: RunStatistics, source: ValueSource) -> str | None:
        """Return the expression for the id that the opening call returned at `source`, or None."""
        if source.tool != self.tools[0] or not source.in_result or len(source.path) > 1:
            return None
        if not source.path:
            return self.record.name
        is_readable = names.is_id(source.path[0]) and statistics.tools[source.tool].results.is_structured
        return format_member_access(self.record.name, source.path[0]) if is_readable else None


def find_opening_call(statistics: RunStatistics, allocator: NameAllocator) -> OpeningCall | None:
    """Find the tools that start at least half of the runs, or return None.

    Such a tool succeeds about once per run, and its alternatives replace it rather than accompany it.
    """
    single_use_tools = {
        name: tool for name, tool in statistics.tools.items() if 0 < tool.results.succeeded <= 1.5 * tool.runs
    }
    alternatives: list[str] = []
    for name, tool in sorted(single_use_tools.items(), key=lambda entry: -entry[1].first_call_count):
        is_alternative = all(
            2 * tool.followed_by[alternative] < tool.first_call_count and _are_similar_tools(alternative, name)
            for alternative in alternatives
        )
        if tool.first_call_count >= 2 and is_alternative and len(alternatives) < _MAX_ALTERNATIVES:
            alternatives.append(name)
    if 2 * sum(single_use_tools[alternative].first_call_count for alternative in alternatives) < statistics.runs:
        return None
    first = alternatives[0]
    subject = names.get_result_name(first)
    # The plain name is left for a record that is looked up by id.
    is_object = single_use_tools[first].results.object_count and not subject.endswith("_result")
    preferred_name = f"current_{subject}" if is_object else subject
    description = f"what {' or '.join(alternatives)} returned"
    record = allocator.get_or_create_declaration(
        "opening", [preferred_name, f"{first}_result"], (), description, is_record=True
    )
    record.effects = [(alternative, {"learn": record.name}) for alternative in alternatives]
    return OpeningCall(alternatives, record)


def _are_similar_tools(first_tool: str, second_tool: str) -> bool:
    """Return whether both tools identify the user, or their names have the same subject."""
    both_identify = names.is_identity_tool(first_tool) and names.is_identity_tool(second_tool)
    return both_identify or names.get_subject(first_tool) == names.get_subject(second_tool)


def generate_opening_candidates(statistics: RunStatistics, opening: OpeningCall) -> Iterator[CandidateRule]:
    """Yield candidates that require the `opening` call first, and ids that match its result."""
    first, alternatives = opening.tools[0], " or ".join(opening.tools)
    name, message = f"{first}-first", f"Call {alternatives} before anything else."
    if names.is_identity_tool(first):
        message = f"Identify the user first, with {alternatives}."
    earlier = ((ValueSource(first, True, ()), None),)
    others = {tool: tool_statistics for tool, tool_statistics in statistics.tools.items() if tool not in opening.tools}
    same_ids = [
        candidate
        for tool, tool_statistics in others.items()
        for path, sources in tool_statistics.sources.items()
        if len(path) == 1 and names.is_id(path[0])
        for candidate in _generate_same_id_candidate(statistics, opening, tool, path, count_sources(sources))
    ]
    # Where the runs tell which look-ups are of the user's own things, the rest, such as a catalogue's, are for anyone.
    user_specific_tools = {entry.tool for entry in same_ids} | {
        tool for tool, tool_statistics in others.items() if tool_statistics.owners
    }
    has_user_specific_lookup = any(others[tool].read_only for tool in user_specific_tools)
    requirement = f"known({opening.record.name})"
    for tool, tool_statistics in others.items():
        if tool in user_specific_tools or not (tool_statistics.read_only and has_user_specific_lookup):
            yield CandidateRule(
                "opening", name, tool, requirement, message, reads=(opening.record,), prerequisites=earlier
            )
    yield from same_ids


def _generate_same_id_candidate(
    statistics: RunStatistics, opening: OpeningCall, tool: str, path: JsonPath, source_counts: Counter[ValueSource]
) -> Iterator[CandidateRule]:
    """Yield at most one candidate: the argument at `path` must equal an id that `opening` returned."""
    for source, _ in source_counts.most_common():
        if value := opening.build_id_expression(statistics, source):
            example = create_synthetic_value(path[0])
            yield CandidateRule(
                "owner",
                f"same-{path[0]}",
                tool,
                f"{format_argument_access(path[0])} == {value}",
                f"{path[0]} must be the one that {' or '.join(opening.tools)} returned.",
                when=build_presence_test(statistics.tools[tool], path),
                reads=(opening.record,),
                path=path,
                example=example,
                prerequisites=((source, example),),
            )
            return


def generate_lookup_candidates(
    statistics: RunStatistics, allocator: NameAllocator, opening: OpeningCall | None
) -> Iterator[CandidateRule]:
    """Yield candidates that require a write's target to be looked up first and to belong to the user."""
    pools: defaultdict[tuple[ValueSource, JsonPath, str], list[str]] = defaultdict(list)
    for name, tool in statistics.tools.items():
        for path, sources in tool.sources.items():
            if not tool.read_only and path[1:] in ((), (ITEMS,)):
                ranked_sources = count_sources(sources).most_common()
                best, count = next(
                    (entry for entry in ranked_sources if _is_lookup_key(statistics, entry[0], path)), (None, 0)
                )
                if best and count >= _MIN_LOOKUP_RATIO * sources.total():
                    pools[best, path, "" if count >= _MIN_POOLING_RATIO * sources.total() else name].append(name)
    for (best, path, _), tools in pools.items():
        alternatives = _find_alternative_sources(statistics, best, path, tools)
        for name in tools:
            yield _build_lookup_candidate(statistics, allocator, name, path, alternatives)
            if opening and len(path) == len(alternatives) == 1:
                yield from _generate_ownership_candidate(
                    statistics, declare_lookup_record(statistics, allocator, best), opening, name, path, best
                )


def _is_lookup_key(statistics: RunStatistics, source: ValueSource, path: JsonPath) -> bool:
    """Return whether `source` is a read-only tool's argument that identifies the entity at `path`.

    A search that only shares a date or a town with a write does not count.
    """
    tool, key = statistics.tools[source.tool], source.path
    if source.in_result or not tool.read_only:
        return False
    if names.is_id(path[0]) or names.is_id(key[0]):
        return True
    return [name for name in tool.types if tool.is_always_passed(name)] == [key[0]] and not tool.values[
        key
    ].number_count


def _find_alternative_sources(
    statistics: RunStatistics, best: ValueSource, path: JsonPath, tools: list[str]
) -> list[ValueSource]:
    """Return `best` and the other lookups or creating writes needed to cover the values at `path`."""
    cases = sum((statistics.tools[name].sources[path] for name in tools), Counter[frozenset[ValueSource]]())
    alternatives = [best]
    while len(alternatives) < _MAX_ALTERNATIVES:
        uncovered = Counter({sources: count for sources, count in cases.items() if sources.isdisjoint(alternatives)})
        others = (
            entry
            for entry in count_sources(uncovered).most_common()
            if _is_alternative_source(statistics, entry[0], path, tools)
        )
        other, count = next(others, (best, 0))
        if uncovered.total() <= (1 - _TARGET_COVERAGE) * cases.total() or count < 2:
            break
        alternatives.append(other)
    return alternatives


def _is_alternative_source(statistics: RunStatistics, source: ValueSource, path: JsonPath, tools: list[str]) -> bool:
    """Return whether `source` is a lookup of the entity at `path`, or a write that creates it."""
    tool = statistics.tools[source.tool]
    if tool.read_only:
        return _is_lookup_key(statistics, source, path)
    is_readable = tool.results.is_structured or not source.in_result
    return (
        is_readable
        and source.tool not in tools
        and source.path == path[:1]
        and names.may_create_entity(source.tool, path[0])
    )


def _build_lookup_candidate(
    statistics: RunStatistics, allocator: NameAllocator, tool: str, path: JsonPath, alternatives: list[ValueSource]
) -> CandidateRule:
    """Build the candidate that the argument of `tool` at `path` occurred at one of `alternatives`."""
    value, best = json_paths.build_access_expression("args", path)[0], alternatives[0]
    reads = tuple(
        declare_lookup_record(statistics, allocator, alternative)
        if statistics.tools[alternative.tool].read_only
        else declare_source_fact(statistics, allocator, alternative)
        for alternative in alternatives
    )
    tests = (f"known({entry.name}[{value}])" if entry.is_record else f"{entry.name}({value})" for entry in reads)
    example = create_example_value(statistics.tools[tool], path)
    return CandidateRule(
        "look-up",
        f"read-{reads[0].name}-first",
        tool,
        quantify_over_items(path, " or ".join(tests)),
        f"Read it with {best.tool} first, using the same {path[0]}.",
        when=build_presence_test(statistics.tools[tool], path),
        reads=reads,
        path=path,
        example=example,
        prerequisites=((best, example),),
    )


def _generate_ownership_candidate(
    statistics: RunStatistics,
    record: MinedDeclaration,
    opening: OpeningCall,
    tool: str,
    path: JsonPath,
    lookup: ValueSource,
) -> Iterator[CandidateRule]:
    """Yield at most one candidate: a field of the looked-up `record` must equal the id from `opening`."""
    reader = statistics.tools[lookup.tool]
    if not reader.results.is_structured:
        return
    for (field, source), _ in reader.owners.most_common():
        if field != lookup.path[0] and (value := opening.build_id_expression(statistics, source)):
            owner = create_synthetic_value(field)
            yield CandidateRule(
                "owner",
                f"own-{record.name}",
                tool,
                f"{format_member_access(f'{record.name}[{format_argument_access(path[0])}]', field)} == {value}",
                f"Its {field} must be the one that {' or '.join(opening.tools)} returned.",
                when=build_presence_test(statistics.tools[tool], path),
                reads=(opening.record, record),
                prerequisites=((source, owner), (ValueSource(lookup.tool, True, (field,)), owner)),
            )
            return
