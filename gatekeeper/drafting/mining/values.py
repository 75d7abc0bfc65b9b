"""Proposes rules about an argument's value: where it comes from, and what it may be."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

from gatekeeper.drafting.mining import json_paths, names
from gatekeeper.drafting.mining.candidates import (
    MIN_CALLS,
    CandidateRule,
    NameAllocator,
    build_presence_test,
    create_example_value,
    declare_source_fact,
    quantify_over_items,
)
from gatekeeper.drafting.mining.json_paths import ITEMS, JsonPath
from gatekeeper.drafting.mining.run_statistics import RunStatistics, ValueSource, count_sources


def generate_value_candidates(statistics: RunStatistics, allocator: NameAllocator) -> Iterator[CandidateRule]:
    """Yield candidates on the range and the origin of each tool's argument values."""
    for name, tool in statistics.tools.items():
        for path, values in tool.values.items():
            is_plain = path[1:2] in ((), (ITEMS,)) and len(path) <= 3 and json_paths.count_wildcards(path[2:]) == 0
            if is_plain and path[0] in tool.accepted:
                if not tool.read_only:
                    yield from _generate_range_candidate(statistics, name, path)
                if not values.choices:
                    yield from _generate_origin_candidates(statistics, allocator, name, path)


def _generate_range_candidate(statistics: RunStatistics, name: str, path: JsonPath) -> Iterator[CandidateRule]:
    """Yield at most one candidate that limits the argument at `path` to its usual choices or range."""
    values, value, label = (
        statistics.tools[name].values[path],
        json_paths.build_access_expression("args", path)[0],
        json_paths.format_path(path),
    )
    example: str | int
    if choices := values.choices:
        test, example = f"{value} in {choices}", choices[0]
    elif values.is_quantity and values.min_sign >= 0:
        test, example = f"0 {'<' if values.min_sign else '<='} {value} <= {values.upper_bound}", 1
    else:
        return
    yield CandidateRule(
        "range",
        f"usual-{label}",
        name,
        quantify_over_items(path, test),
        f"This {label} is unusual.",
        when=build_presence_test(statistics.tools[name], path),
        requires_approval=True,
        path=path,
        example=example,
    )


def _generate_origin_candidates(
    statistics: RunStatistics, allocator: NameAllocator, name: str, path: JsonPath
) -> Iterator[CandidateRule]:
    """Yield candidates on where the argument of the tool `name` at `path` comes from, strictest first."""
    tool = statistics.tools[name]
    values, value, label = (
        tool.values[path],
        json_paths.build_access_expression("args", path)[0],
        json_paths.format_path(path),
    )
    is_traceable, example = values.is_traceable, create_example_value(tool, path)
    if values.is_quantity and (tool.read_only or not is_traceable or not values.is_varied):
        return

    def prepare_candidate(suffix: str, test: str, origin: str) -> partial[CandidateRule]:
        """Return a factory for the origin candidate that requires `test`, with `origin` named in its message."""
        positional_fields = (
            f"{label}-{suffix}",
            name,
            quantify_over_items(path, test),
            f"{label} must come from {origin}.",
        )
        return partial(
            CandidateRule,
            "origin",
            *positional_fields,
            when=build_presence_test(tool, path),
            path=path,
            example=example,
        )

    if is_traceable and values.is_varied:
        yield prepare_candidate("from-user", f"said({value})", "the user")()
    if not tool.read_only and names.is_id(values.name) and (source := _find_listing_source(statistics, path)):
        fact = declare_source_fact(statistics, allocator, source)
        test, origin = f"said({value}) or {fact.name}({value})", f"the user or a result of {source.tool}"
        yield prepare_candidate("listed", test, origin)(reads=(fact,), prerequisites=((source, example),))
    if is_traceable and not tool.read_only:
        yield prepare_candidate("not-made-up", f"said({value}) or seen({value})", "the user or an earlier result")()


def _find_listing_source(statistics: RunStatistics, path: JsonPath) -> ValueSource | None:
    """Return the similarly named lookup result field that most often supplied the id at `path`, or None."""
    writes = (tool for tool in statistics.tools.values() if not tool.read_only and path in tool.sources)
    source_counts = count_sources(sum((tool.sources[path] for tool in writes), Counter[frozenset[ValueSource]]()))
    expected_stems = names.get_word_stems(json_paths.get_last_field(path))
    for source, count in sorted(source_counts.items(), key=lambda entry: (-entry[1], len(entry[0].path))):
        reader = statistics.tools[source.tool]
        if source.in_result and source.path and reader.read_only and reader.results.is_structured:
            field = names.get_word_stems(json_paths.get_last_field(source.path))
            # A look-up that echoes its own argument is no origin.
            is_echo = len(source.path) == 1 and source.path[0] in reader.types
            if count >= MIN_CALLS and not is_echo and field and field <= expected_stems:
                return source
    return None
