"""The second pass: evaluate the candidate rules on the recorded runs, and select those with enough support.

A real gate evaluates each candidate at each call, so its support matches a replay.
"""

import copy
import random
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import astuple, dataclass, replace

from gatekeeper.decision.decision import Decision
from gatekeeper.drafting.draft import Draft, DraftRule
from gatekeeper.drafting.mining.candidates import MIN_CALLS, CandidateKind, CandidateRule
from gatekeeper.drafting.mining.run_statistics import RunStatistics
from gatekeeper.drafting.writer import render_policy
from gatekeeper.expr.compiler import compile_condition
from gatekeeper.expr.view import StepLimitError
from gatekeeper.policy.loader import load_policy
from gatekeeper.policy.model import Policy
from gatekeeper.replay.executor import StepExecutor
from gatekeeper.replay.settings import ManualClock
from gatekeeper.replay.transcripts import Run, UserMessage
from gatekeeper.state.evaluation import EvaluationContext

_SAMPLE_SIZE = 2000
_FILE = "proposals.yaml"


@dataclass(slots=True)
class RuleSupport:
    """The calls and runs to which a candidate applied, and how many of them satisfied it."""

    calls: int = 0
    passed_call_count: int = 0
    runs: int = 0
    violating_run_count: int = 0

    @property
    def ratio(self) -> float:
        """The fraction of calls or of runs that passed, whichever is higher: a mistake repeated in a run
        counts once.
        """
        return max(self.passed_call_count / self.calls, 1 - self.violating_run_count / self.runs) if self.calls else 0


class CandidateEvaluation:
    """Replays runs through a gate and measures the support of each candidate rule."""

    def __init__(self, draft: Draft, candidates: list[CandidateRule], runs: Iterable[Run]) -> None:
        self.support = {candidate: RuleSupport() for candidate in candidates}
        # For each run in a uniform reservoir sample, the candidates that it violated.
        self.sample: list[frozenset[CandidateRule]] = []
        self._candidates = {f"p{index}": candidate for index, candidate in enumerate(candidates)}
        self._applied: set[CandidateRule] = set()
        self._violated: set[CandidateRule] = set()
        policy, random_generator = _build_evaluation_policy(draft, self._candidates), random.Random(0)
        for count, run in enumerate(runs, 1):
            self._replay_run(policy, run)
            if count <= _SAMPLE_SIZE:
                self.sample.append(frozenset(self._violated))
            elif (index := random_generator.randrange(count)) < _SAMPLE_SIZE:
                self.sample[index] = frozenset(self._violated)

    def find_blocked_runs(self, candidates: Iterable[CandidateRule]) -> set[int]:
        """Return the indices of the sampled runs that violate any of `candidates`."""
        candidate_set = set(candidates)
        return {index for index, violated in enumerate(self.sample) if not violated.isdisjoint(candidate_set)}

    def _replay_run(self, policy: Policy, run: Run) -> None:
        """Replay `run` under `policy`, and add it to the run counts of each candidate that applied."""
        self._applied, self._violated = set(), set()
        with StepExecutor(policy, ManualClock(0), decision_observer=self._evaluate_candidates) as executor:
            session = executor.gate.session("mining")
            for step in run.steps:
                if isinstance(step, UserMessage):
                    with suppress(ValueError):  # the message exceeds the gate's length limit
                        session.user_said(step.text)
                else:
                    executor.run_transcript_call(session, step)
        for candidate in self._applied:
            self.support[candidate].runs += 1
            self.support[candidate].violating_run_count += candidate in self._violated

    def _evaluate_candidates(self, view: EvaluationContext, decision: Decision) -> None:
        """Evaluate the candidates that apply to the call in `decision`, and update their support."""
        if not decision.allowed:
            return
        for rule in view.policy.get_tool(decision.tool).rules:
            if rule.when and compile_condition(rule.when)(decision.args, view.fork()) is not True:
                continue
            candidate, passed = self._candidates[rule.name], False
            with suppress(StepLimitError):
                passed = compile_condition(rule.condition)(decision.args, view.fork()) is True
            self.support[candidate].calls += 1
            self.support[candidate].passed_call_count += passed
            self._applied.add(candidate)
            if not passed:
                self._violated.add(candidate)


@dataclass
class _SoftRule(DraftRule):
    """A penalty rule. It never blocks, so the gate computes no remedy when it fails."""

    penalty: float | None = None


def _build_evaluation_policy(draft: Draft, candidates: dict[str, CandidateRule]) -> Policy:
    """Load `draft` as a policy whose only rules are `candidates`, as penalty rules."""
    draft = replace(copy.deepcopy(draft), unlisted_tools="allow", rules={})
    for name, candidate in candidates.items():
        draft.rules[name] = _SoftRule([candidate.tool], candidate.when, candidate.require, penalty=1)
        for declaration in candidate.reads:
            declaration.add_to_draft(draft)
    return load_policy(_FILE, sources={_FILE: render_policy(draft)})


MIN_SHARE = 0.95
MIN_RUNS = 3
# One tool's few calls may fall a little short, where the same rule holds for others.
_MIN_POOLED_SHARE = 0.9
# A wrong guess at a look-up does little harm, so a rule on one must have more to show.
_READ_SHARE, _READ_CALLS = 0.99, 30
# Rules that each stop a few runs add up. Those on values may bring the total to the first share of the runs,
# or to the second above what the rules on order stop.
_MAX_BLOCKED_RATIO, _MARGIN = 0.02, 0.005
# A call comes "before everything else" only if it does so for this share of the other calls.
_MIN_OPENING_COVERAGE = 0.7
_MIN_READ_OPENING_SUPPORT = 0.98
# An origin that explains this share of what the best one does is as good.
_NEAR_BEST_RATIO = 0.99

# One proposal for each of a rule's tools.
CandidateGroup = list[CandidateRule]


def select_rules(statistics: RunStatistics, evaluation: CandidateEvaluation) -> list[CandidateGroup]:
    """Return the groups of candidates that have enough support and together block few runs."""

    def filter_by_kind(kind: CandidateKind) -> list[CandidateRule]:
        return [member for member in evaluation.support if member.kind == kind]

    ordering = list(_select_opening_rules(statistics, evaluation, filter_by_kind("opening")))
    ordering += _pool_candidates(evaluation, filter_by_kind("look-up"))
    owners = list(_pool_candidates(evaluation, filter_by_kind("owner")))
    # An id that was looked up, or is the user's own, needs no other origin.
    covered_arguments = {(member.tool, member.path) for rule in (*ordering, *owners) for member in rule}
    origins = _select_strictest_origins(
        statistics,
        evaluation,
        [member for member in filter_by_kind("origin") if (member.tool, member.path) not in covered_arguments],
    )
    value_rules = [*owners, *origins, *_pool_candidates(evaluation, filter_by_kind("range"))]
    affordable = _filter_by_block_budget(evaluation, ordering, value_rules)
    return ordering + _group_candidates(
        (member for rule in value_rules if rule in affordable for member in rule), _get_condition_key
    )


def sum_support(evaluation: CandidateEvaluation, rule: CandidateGroup) -> RuleSupport:
    """Sum the support of the candidates in `rule`. A run counts once per tool that it calls."""
    return RuleSupport(*map(sum, zip(*(astuple(evaluation.support[member]) for member in rule), strict=True)))


def _has_enough_support(evaluation: CandidateEvaluation, rule: CandidateGroup) -> bool:
    """Return whether `rule` meets the minimum pass ratio, call count and run count."""
    support, runs = sum_support(evaluation, rule), max(evaluation.support[member].runs for member in rule)
    return support.ratio >= MIN_SHARE and support.calls >= MIN_CALLS and runs >= MIN_RUNS


def _pool_candidates(evaluation: CandidateEvaluation, candidates: list[CandidateRule]) -> Iterator[CandidateGroup]:
    """Group `candidates` by condition, dropping the weakest of each group until it has enough support."""
    likely = (member for member in candidates if evaluation.support[member].ratio >= _MIN_POOLED_SHARE)
    for rule in _group_candidates(likely, _get_condition_key):
        while rule and not _has_enough_support(evaluation, rule):
            rule.remove(min(rule, key=lambda member: evaluation.support[member].ratio))
        if rule:
            yield rule


def _select_opening_rules(
    statistics: RunStatistics, evaluation: CandidateEvaluation, candidates: list[CandidateRule]
) -> Iterator[CandidateGroup]:
    """Yield the opening rules that cover most calls. A read-only tool needs higher support than a write."""

    def is_supported(member: CandidateRule) -> bool:
        """Return whether `member` is for a writing tool, or has the higher support that a read-only tool needs."""
        support = evaluation.support[member]
        return not statistics.tools[member.tool].read_only or (
            support.ratio >= _MIN_READ_OPENING_SUPPORT and support.calls >= MIN_CALLS
        )

    for rule in _pool_candidates(evaluation, candidates):
        if sum_support(evaluation, rule).calls >= _MIN_OPENING_COVERAGE * sum_support(
            evaluation, candidates
        ).calls and any(map(is_supported, rule)):
            yield list(filter(is_supported, rule))


def _select_strictest_origins(
    statistics: RunStatistics, evaluation: CandidateEvaluation, origins: list[CandidateRule]
) -> Iterator[CandidateGroup]:
    """Yield, per argument, the strictest of `origins` that passes nearly as many calls as the best."""
    for competitors in _group_candidates(
        origins, lambda member: (member.path, statistics.tools[member.tool].read_only and member.tool)
    ):
        explained = {member.tool for member in competitors if evaluation.support[member].ratio >= _MIN_POOLED_SHARE}
        options = _group_candidates(
            (member for member in competitors if member.tool in explained), lambda member: member.require
        )
        pass_counts = [sum_support(evaluation, option).passed_call_count for option in options]
        near_best = (
            option
            for option, count in zip(options, pass_counts, strict=True)
            if count >= _NEAR_BEST_RATIO * max(pass_counts)
        )
        for rule in _pool_candidates(evaluation, next(near_best, [])):
            support = sum_support(evaluation, rule)
            is_strong = support.ratio >= _READ_SHARE and support.calls >= _READ_CALLS
            if is_strong or not statistics.tools[rule[0].tool].read_only:
                yield rule


def _filter_by_block_budget(
    evaluation: CandidateEvaluation, accepted_rules: list[CandidateGroup], rules: list[CandidateGroup]
) -> list[CandidateGroup]:
    """Return those of `rules` that can join `accepted_rules` without blocking too many sampled runs."""
    blocked_runs = evaluation.find_blocked_runs(member for rule in accepted_rules for member in rule)
    max_blocked, affordable = (
        max(_MAX_BLOCKED_RATIO * len(evaluation.sample), len(blocked_runs) + _MARGIN * len(evaluation.sample)),
        [],
    )
    for rule, rule_blocked_runs in sorted(
        ((rule, evaluation.find_blocked_runs(rule)) for rule in rules), key=lambda member: len(member[1])
    ):
        if len(blocked_runs | rule_blocked_runs) <= max_blocked:
            blocked_runs |= rule_blocked_runs
            affordable.append(rule)
    return affordable


def _get_condition_key(candidate: CandidateRule) -> Hashable:
    """Return the key by which `candidate` is merged with others into one rule."""
    return candidate.require, candidate.when


def _group_candidates(
    candidates: Iterable[CandidateRule], key: Callable[[CandidateRule], Hashable]
) -> list[CandidateGroup]:
    groups: defaultdict[Hashable, CandidateGroup] = defaultdict(list)
    for candidate in candidates:
        groups[key(candidate)].append(candidate)
    return list(groups.values())
