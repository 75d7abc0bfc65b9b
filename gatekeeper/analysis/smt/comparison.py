"""Check whether a new policy allows any call that an old policy blocked.

The proof is by induction over a session. If no single call gets a more permissive verdict in any state, and the same
calls produce the same state, then every sequence that runs under the new policy could have run under the old one.
"""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice, product

import orjson

from gatekeeper.analysis.findings import Proof
from gatekeeper.analysis.smt import schemas, verdicts
from gatekeeper.analysis.smt.expressions import ExpressionEncoder
from gatekeeper.analysis.smt.interning import ExpressionInterner
from gatekeeper.analysis.smt.models import ConcreteScenario, find_model
from gatekeeper.analysis.smt.samples import generate_sample_strings
from gatekeeper.analysis.smt.solver import QUERY_TIMEOUT_SECONDS, Solver, SolverUnknownError
from gatekeeper.analysis.smt.state_changes import StateChange, find_state_changes, get_guard_inputs
from gatekeeper.analysis.smt.symbolic_state import MEDIUM_PRIORITY, SymbolicState
from gatekeeper.analysis.smt.terms import Term, encode_and, encode_or
from gatekeeper.analysis.smt.tools import (
    encode_tool_name,
    format_tool_names,
    generate_sample_tool_names,
    get_callable_tool,
    list_named_tools,
)
from gatekeeper.analysis.smt.trials import DecisionPair
from gatekeeper.analysis.smt.two_call_scenarios import generate_two_call_scenarios
from gatekeeper.analysis.smt.witnesses import APPROVAL_STEP, WitnessSearch, compute_allow_distance
from gatekeeper.analysis.time_budget import TimeBudget
from gatekeeper.errors import Diagnostic
from gatekeeper.formatting import format_count, format_list
from gatekeeper.policy.model import Limit, Policy, Rule, SourceLocation, Tool
from gatekeeper.state.payloads import Json

# How many solver models are tried for each satisfiable query.
MODELS_PER_QUERY = 3
# How many of the tools that read a changed state are tried after the call that changes it.
MAX_READERS = 6
MAX_ARGUMENTS_LENGTH = 300

_PROVED_MESSAGE = (
    "no call that the old policy blocked is allowed, none that it denied can be approved, "
    "and the same calls leave the same state for the rules and limits to read"
)


def compare_policies(new: Policy, old: Policy, budget: TimeBudget) -> Iterator[Proof]:
    """Yield one proof that `new` allows no more than `old`, or else each refuted or undetermined result."""
    return _PolicyComparison(new, old, budget).generate_proofs()


class _PolicyComparison:
    """The solver and caches for one comparison of a new policy with an old one."""

    def __init__(self, new: Policy, old: Policy, budget: TimeBudget) -> None:
        self.new, self.old, self.budget = new, old, budget
        self.solver, self.interner, self.witness_search = (
            Solver(budget),
            ExpressionInterner(),
            WitnessSearch(new, old, budget),
        )
        self.tool_names = list_named_tools(new, old)
        self._allowed_scenarios: dict[str | None, ConcreteScenario | None] = {}

    def generate_proofs(self) -> Iterator[Proof]:
        """Yield each refuted or undetermined claim, or a single proved result if there is none."""
        proved = True
        for proof in self._find_unproved_claims():
            proved = False
            yield proof
        if proved:
            yield Proof("no looser than the old policy", "proved", self._create_diagnostic(None, _PROVED_MESSAGE))

    def _find_unproved_claims(self) -> Iterator[Proof]:
        """Yield a refuted or undetermined result for each tool or state change that may be more permissive."""
        names: list[str | None] = [*self.tool_names, None]
        for index, name in enumerate(names):
            tool, old_tool = get_callable_tool(self.new, name), get_callable_tool(self.old, name)
            if tool and old_tool and (guard := _find_relaxed_approval(tool, old_tool)):
                cause = f"the approvers that '{guard.name}' required may no longer be required"
                diagnostic = self._create_diagnostic(tool.location, cause, "review the change to its `approval`")
                yield Proof(f"no looser for {format_tool_names([name])}", "undetermined", diagnostic)
            if tool is None or not (changed_guards := self._find_changed_guards(tool, old_tool, name)):
                continue
            self.budget.report_progress(f"comparing {format_tool_names([name])} ({index + 1} of {len(names)})")
            claim = f"no looser for {format_tool_names([name])}"
            try:
                with self.solver.push_scope():
                    proof = self._compare_calls(claim, tool, old_tool, name, changed_guards)
            except SolverUnknownError:
                self.budget.unfinished.append(f"the comparison of {format_tool_names([name])}")
                proof = Proof(
                    claim, "undetermined", self._create_diagnostic(tool.location, "the solver found no answer in time")
                )
            if proof:
                yield proof
        for change in find_state_changes(self.new, self.old, self.interner):
            self.budget.report_progress(f"comparing what {format_tool_names([change.tool])} leaves behind")
            yield self._check_state_change(change)

    def _find_changed_guards(self, tool: Tool, old_tool: Tool | None, name: str | None) -> list[Rule | Limit | None]:
        """Return the guards of `old_tool` that have no equivalent in `tool`.

        A None entry stands for the admission check: the parameter schema and whether the tool is listed.
        """
        if old_tool is None:
            return [None]
        new_signatures: set[Hashable] = {
            verdicts.compute_guard_signature(guard, self.new, self.interner, name) for guard in tool.enforced_guards
        }
        changed = [
            g
            for g in old_tool.enforced_guards
            if verdicts.compute_guard_signature(g, self.old, self.interner, name) not in new_signatures
        ]
        old_asks, new_asks = (
            verdicts.requires_unlisted_approval(self.old, old_tool),
            verdicts.requires_unlisted_approval(self.new, tool),
        )
        admits_no_more = schemas.compute_schema_signature(old_tool.parameters) in (
            "",
            schemas.compute_schema_signature(tool.parameters),
        )
        return [*changed] if admits_no_more and (new_asks or not old_asks) else [*changed, None]

    def _encode_tool(self, tool: Tool, name: str | None) -> tuple[SymbolicState, Term, list[verdicts.GuardEncoding]]:
        """Return a new symbolic state, the tool's term, and the new policy's guard encodings for `tool`."""
        state = SymbolicState(self.solver, detailed=True)
        term = encode_tool_name(state, name)
        if name is None:
            for listed in self.tool_names:
                state.add_axiom(f"(not (= {term} {state.encode_constant(listed)}))")
        encoder = ExpressionEncoder(state, self.interner, self.new, term)
        admission = verdicts.encode_admission(encoder, tool)
        encodings = [verdicts.encode_guard(encoder, guard, name) for guard in tool.enforced_guards]
        return state, term, [admission, *encodings]

    def _compare_calls(
        self, claim: str, tool: Tool, old_tool: Tool | None, name: str | None, changed_guards: list[Rule | Limit | None]
    ) -> Proof | None:
        """Search for a call that one of `changed_guards` blocked and the new policy allows or asks about.

        Return None if the solver proves that there is none.
        """
        state, term, encodings = self._encode_tool(tool, name)
        encoder = ExpressionEncoder(state, self.interner, self.old, term)
        old = [
            verdicts.encode_guard(encoder, g, name) if g else verdicts.encode_admission(encoder, old_tool)
            for g in changed_guards
        ]
        allowed = state.create_assumption(encode_and(encoding.passes for encoding in encodings))
        approvable = state.create_assumption(f"(not {encode_or(encoding.denies for encoding in encodings)})")
        cases = [
            (guard, allowed, f"(not {encoding.passes})") for guard, encoding in zip(changed_guards, old, strict=True)
        ]
        cases += [(guard, approvable, encoding.denies) for guard, encoding in zip(changed_guards, old, strict=True)]
        queries = [
            (guard, [new_assumption, state.create_assumption(old_formula)])
            for guard, new_assumption, old_formula in cases
        ]
        for encoding in old:
            state.add_soft_constraint(encoding.is_definite, MEDIUM_PRIORITY)
        state.finalize_encoding()
        satisfiable_queries = [
            (guard, claims) for guard, claims in queries if self.solver.find_unsat_core(claims) is None
        ]
        if not satisfiable_queries:
            return None
        with suppress(SolverUnknownError), self._limit_search_time():
            texts = self._generate_samples([tool, *filter(None, [old_tool])], name)
            for variation, (_, claims) in product(range(MODELS_PER_QUERY), satisfiable_queries):
                model = find_model(state, self.new, claims, term, variation)
                if decisions := model and self.witness_search.confirm_model(model, texts):
                    return self._build_refutation(claim, decisions, tool.location)
        blocking_guards = format_list(
            dict.fromkeys(
                f"'{guard.name}'" if guard else "its parameters or listing" for guard, _ in satisfiable_queries
            )
        )
        cause = (
            f"a call of {format_tool_names([name])} that the old policy "
            f"stopped by {blocking_guards} may now get further"
        )
        fix = "no such call was found, but none was ruled out: review the change, or replay recorded runs with `diff`"
        return Proof(claim, "undetermined", self._create_diagnostic(tool.location, cause, fix))

    @contextmanager
    def _limit_search_time(self) -> Iterator[None]:
        """Use a shorter time budget in the block, so that one witness search leaves time for other tools."""
        self.solver.budget = self.witness_search.budget = TimeBudget(
            min(QUERY_TIMEOUT_SECONDS, self.budget.seconds_left)
        )
        try:
            yield
        finally:
            self.solver.budget = self.witness_search.budget = self.budget

    def _generate_samples(self, tools: list[Tool], name: str | None) -> list[str]:
        """Return candidate strings derived from the guards and schemas of `tools`."""
        guards = [guard for tool in tools for guard in tool.enforced_guards]
        nodes = (node for guard in guards for node in guard.iterate_expressions())
        return [*(generate_sample_tool_names(guards) if name is None else ()), *generate_sample_strings(tools, nodes)]

    def _find_allowed_scenario(self, name: str | None) -> ConcreteScenario | None:
        """Return a cached scenario that ends in a call of `name` that the new policy allows, or None."""
        if name not in self._allowed_scenarios and (tool := get_callable_tool(self.new, name)):
            with self.solver.push_scope():
                state, term, encodings = self._encode_tool(tool, name)
                allowed = state.create_assumption(encode_and(encoding.passes for encoding in encodings))
                state.finalize_encoding()
                model = find_model(state, self.new, [allowed], term)
            decisions = (
                model
                and self.witness_search.choose_strings(
                    model, self._generate_samples([tool], name), compute_allow_distance
                )[1]
            )
            self._allowed_scenarios[name] = decisions.scenario if decisions and decisions.new.allowed else None
        return self._allowed_scenarios.get(name)

    def _check_state_change(self, change: StateChange) -> Proof:
        """Return a refutation if `change` is shown to allow a later call, or else an undetermined result."""
        subject = format_tool_names([change.tool])
        claim = f"no looser after {subject}"
        with suppress(SolverUnknownError), self._limit_search_time():
            if decisions := self._find_two_call_witness(change):
                return self._build_refutation(claim, decisions, change.location)
        parts = format_list(f"`{part.removeprefix('limit:')}`" for part in change.parts)
        cause = (
            f"{subject} changed in {format_list(f'`{key}`' for key in change.settings)}, so {parts} may differ after it"
        )
        fix = "later calls may get further: review the change, or replay recorded runs with `diff`"
        return Proof(claim, "undetermined", self._create_diagnostic(change.location, cause, fix))

    def _find_two_call_witness(self, change: StateChange) -> DecisionPair | None:
        """Search for a call of `change.tool` followed by a call that only the new policy allows."""
        tool, old_tool = get_callable_tool(self.new, change.tool), get_callable_tool(self.old, change.tool)
        if not tool or not old_tool or not (first := self._find_allowed_scenario(change.tool)):
            return None
        readers = (
            name for name, reader in self.old.tools.items() if not get_guard_inputs(reader).isdisjoint(change.parts)
        )
        for reader in islice(readers, MAX_READERS):
            if not (second := self._find_allowed_scenario(reader)):
                continue
            for scenario in generate_two_call_scenarios(first, second, (tool, old_tool), set(change.parts)):
                self.solver.check_deadline()
                if decisions := self.witness_search.finalize_witness(self.witness_search.run_scenario(scenario)):
                    return decisions
        return None

    def _build_refutation(self, claim: str, decisions: DecisionPair, location: SourceLocation | None) -> Proof:
        """Return a refuted `Proof` of `claim`, with a message and a scenario file for `decisions`."""
        *earlier, last = decisions.scenario.steps
        new_verdict_text = "a person can now approve" if APPROVAL_STEP in earlier else "the new policy allows"
        old_verdict_text = "asked about" if decisions.old.verdict == "ask" else "denied"
        blocking_guards = format_list(f"'{name}'" for name in decisions.old.rules)
        cause = (
            f"{new_verdict_text} {_format_call(last)}{_format_setup(decisions.scenario)}, "
            f"which the old policy {old_verdict_text} by {blocking_guards}"
        )
        guards = (self.new.rules.get(name) or self.new.limits.get(name) for name in decisions.old.rules)
        location = next((guard.location for guard in guards if guard), location)
        scenario = self.witness_search.build_scenario_file(
            decisions, f"The old policy {old_verdict_text} the last call, by {blocking_guards}."
        )
        return Proof(claim, "refuted", self._create_diagnostic(location, cause), scenario)

    def _create_diagnostic(self, location: SourceLocation | None, cause: str, fix: str = "") -> Diagnostic:
        """Return a diagnostic at `location`, or for the new policy's file as a whole if it is None."""
        if location is None:
            return Diagnostic(self.new.documents[0].file, 0, 0, cause, fix)
        return location.create_diagnostic(cause, fix, on_key=True)


def _format_call(step: Json) -> str:
    """Return the scenario call `step` as `tool(name=value, ...)`, with long arguments truncated."""
    text = ", ".join(f"{name}={orjson.dumps(value).decode()}" for name, value in step["args"].items())
    return f"{step['call']}({text if len(text) <= MAX_ARGUMENTS_LENGTH else text[: MAX_ARGUMENTS_LENGTH - 3] + '...'})"


def _format_setup(scenario: ConcreteScenario) -> str:
    """Return a phrase that describes what precedes the last call of `scenario`."""
    calls = [step["call"] for step in scenario.steps[:-1] if "call" in step]
    if scenario.steps[-2:-1] == [APPROVAL_STEP]:
        del calls[-1:]  # the call that requested approval is the same as the final call
    if calls:
        return f" after {format_count(len(calls), 'call')} of {format_list(dict.fromkeys(calls))}"
    return " in the scenario's setting" if scenario.context or any("given" in step for step in scenario.steps) else ""


def _find_relaxed_approval(tool: Tool, old_tool: Tool) -> Rule | Limit | None:
    """Return a guard of `old_tool` whose `approval` settings the same guard of `tool` may not imply."""
    guards_by_name = {guard.name: guard for guard in tool.enforced_guards}
    for old_guard in old_tool.enforced_guards:
        guard, old = guards_by_name.get(old_guard.name), old_guard.approval
        if old is None or (guard and not guard.asks):
            continue
        new = guard.approval if guard else None
        if (
            new is None
            or new.count < old.count
            or (old.roles and not (new.roles and set(new.roles) <= set(old.roles)))
            or (old.exclude and not (new.exclude and new.exclude.text == old.exclude.text))
        ):
            return old_guard
    return None
