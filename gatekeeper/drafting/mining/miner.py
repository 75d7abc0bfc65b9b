"""From recorded runs to a draft."""

import os
import re
from collections.abc import Iterable, Iterator

from gatekeeper.drafting.draft import Draft, DraftRule, format_literal
from gatekeeper.drafting.mining import names, ordering
from gatekeeper.drafting.mining.arguments import round_up_number
from gatekeeper.drafting.mining.candidates import CandidateRule, NameAllocator
from gatekeeper.drafting.mining.evaluation import CandidateEvaluation, CandidateGroup, select_rules, sum_support
from gatekeeper.drafting.mining.run_statistics import RunStatistics, ToolStatistics
from gatekeeper.drafting.mining.runs import spool_runs
from gatekeeper.drafting.mining.scenario import build_scenario_steps
from gatekeeper.drafting.mining.tools import describe_tools
from gatekeeper.drafting.mining.values import generate_value_candidates
from gatekeeper.errors import InputError
from gatekeeper.formatting import format_count

_MIN_CALL_LIMIT = 5
_MALFORMED = "Left out: {} with arguments that are not a JSON object, which the gate denies under any policy."
# Such a name may be any text that a model wrote, so it is not quoted.
_MISNAMED = (
    "Left out: {} of tools whose names are not plain (up to 128 letters, digits, spaces and _.:/-, with no emoji, "
    "control character or separate accent). Nothing is mined from them, so write rules for any real one."
)
_SEEN_IS_WEAK = "A rule that reads `seen` stops a made-up value, but not one that injected text supplied."


def mine_policy(paths: Iterable[str | os.PathLike[str]], draft: Draft | None = None) -> Draft:
    """Add the tools and rules inferred from the runs in `paths` to `draft`, or a new one, and return it.

    `draft` may already list tools from their schemas. Raise InputError if the runs are unusable.
    """
    draft, files = draft or Draft(), [os.fspath(path) for path in paths]
    declared = dict(draft.tools)
    statistics = RunStatistics(declared)
    with spool_runs(files) as runs:
        for run in runs:
            statistics.add_run(run)
        # A name that never worked is more likely the model's invention than a tool.
        statistics.tools = {name: tool for name, tool in statistics.tools.items() if name in declared or tool.may_exist}
        if not statistics.tools:
            cause = "every recorded call failed, has unreadable arguments, or is of a tool whose name is not plain"
            raise InputError.from_line(", ".join(files), 0, cause)
        describe_tools(draft, statistics)
        evaluation = CandidateEvaluation(draft, _generate_candidates(draft, statistics), runs)
    rules = select_rules(statistics, evaluation)
    for rule in rules:
        _add_rule(draft, evaluation, rule)
    _limit_unguarded_writes(draft, statistics)
    selected = [candidate for rule in rules for candidate in rule]
    draft.unlisted_tools = "allow"
    draft.comments += _generate_header_comments(
        statistics, evaluation, selected, has_inferred_tools=bool(statistics.tools.keys() - declared)
    )
    # Made-up values might not fit a schema that came from elsewhere.
    if not declared:
        draft.steps = build_scenario_steps(statistics, selected)
    return draft


def _generate_candidates(draft: Draft, statistics: RunStatistics) -> list[CandidateRule]:
    """Return all candidate rules that `statistics` suggest: on the opening call, lookups and values."""
    allocator = NameAllocator(draft)
    opening = ordering.find_opening_call(statistics, allocator)
    return [
        *(ordering.generate_opening_candidates(statistics, opening) if opening else ()),
        *ordering.generate_lookup_candidates(statistics, allocator, opening),
        *generate_value_candidates(statistics, allocator),
    ]


def _add_rule(draft: Draft, evaluation: CandidateEvaluation, rule: CandidateGroup) -> None:
    """Add `rule` to `draft`, with the facts and records that it reads and a comment on its support."""
    first, support = rule[0], sum_support(evaluation, rule)
    for declaration in first.reads:
        declaration.add_to_draft(draft)
    if first.kind == "opening":  # a remedy must be able to propose logging in
        for name, _ in first.reads[0].effects:
            draft.tools[name].suggest = not draft.tools[name].read_only
    support_comment = (
        f"Support: held in {support.passed_call_count:,} of {support.calls:,} "
        f"calls ({support.passed_call_count * 100 // support.calls}%)."
    )
    tools = sorted(candidate.tool for candidate in rule)
    # Another draft may have an argument of the same name, but not the same tool.
    is_named_for_argument = first.kind != "look-up" and bool(first.path)
    name = _allocate_rule_name(draft, f"{tools[0]} {first.name}" if is_named_for_argument else first.name, first.tool)
    draft.rules[name] = first.to_draft_rule(tools, [support_comment])


def _limit_unguarded_writes(draft: Draft, statistics: RunStatistics) -> None:
    """Add a call-count rule to `draft` for each tool that is not read-only and has no rule."""
    guarded = draft.tools_with_rules
    for name in draft.tools:
        tool = statistics.tools.get(name) or ToolStatistics(draft.tools[name].read_only)
        if not tool.read_only and name not in guarded:
            call_limit = max(round_up_number(2 * tool.max_calls_per_run), _MIN_CALL_LIMIT)
            draft.rules[_allocate_rule_name(draft, f"{name}-count", name)] = DraftRule(
                [name],
                require=f"calls({format_literal(name)}) < {call_limit}",
                otherwise="ask",
                message=f"{name} has been called unusually often.",
                mode="shadow",
                comments=[
                    f"Support: held in {tool.calls:,} of {format_count(tool.calls, 'call')}. "
                    f"No run made more than {tool.max_calls_per_run:,}. The runs show no other rule, so write one.",
                ],
            )


def _allocate_rule_name(draft: Draft, preferred_name: str, tool: str) -> str:
    """Return `preferred_name` in kebab case, suffixed with `tool` or a number if `draft` already uses it."""
    name = "-".join(re.findall("[a-z0-9]+", " ".join(names.split_words(preferred_name))))
    return _allocate_rule_name(draft, f"{name} {tool} " if tool else f"{name} 2", "") if name in draft.rules else name


def _generate_header_comments(
    statistics: RunStatistics,
    evaluation: CandidateEvaluation,
    selected: list[CandidateRule],
    *,
    has_inferred_tools: bool,
) -> Iterator[str]:
    """Yield the comments for the top of a mined policy: its sources, its effect and its caveats."""
    calls, sampled = sum(tool.calls for tool in statistics.tools.values()), len(evaluation.sample)
    sample_description = f"those {sampled:,}" if sampled == statistics.runs else f"a sample of {sampled:,}"
    yield (
        f"Mined from {format_count(statistics.runs, 'recorded run')} with {format_count(calls, 'call')}. "
        "It shows what the agent did, which may not be what it should do."
    )
    yield (
        "Every mined rule is in shadow mode: it is traced and blocks nothing. To enforce one, delete its `mode`. "
        f"Enforced together, they would have stopped a call in "
        f"{len(evaluation.find_blocked_runs(selected)):,} of {sample_description} runs."
    )
    if has_inferred_tools:
        yield "`read_only` is a guess from each tool's name. Check it: remedies propose such tools."
    if statistics.malformed:
        yield _MALFORMED.format(format_count(statistics.malformed, "call"))
    if statistics.misnamed:
        yield _MISNAMED.format(format_count(statistics.misnamed, "call"))
    if any(" or seen(" in candidate.require for candidate in selected):
        yield _SEEN_IS_WEAK
    yield (
        "Tools and arguments that the runs do not show are allowed. Once the lists are whole, delete "
        "`unlisted_tools` and each `extra_args`."
    )
