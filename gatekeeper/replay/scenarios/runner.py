"""Execute a scenario. A blocked call does not run, unlike in a transcript."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from gatekeeper.decision.decision import Decision
from gatekeeper.errors import ApprovalError, InputError
from gatekeeper.expr.compiler import compile_condition
from gatekeeper.expr.view import StepLimitError
from gatekeeper.policy import shipped
from gatekeeper.policy.document import Document
from gatekeeper.policy.model import Policy
from gatekeeper.policy.yaml_reader import YamlPath
from gatekeeper.replay import results
from gatekeeper.replay.executor import StepExecutor
from gatekeeper.replay.inspection import SessionInspector
from gatekeeper.replay.results import DiagnosticEntry, Entry, EventEntry, RunId, RunStartEntry
from gatekeeper.replay.scenarios import expectations
from gatekeeper.replay.scenarios.checks import validate_scenario
from gatekeeper.replay.scenarios.schema import Answer, Given, ScenarioFile, Step
from gatekeeper.replay.settings import Settings, to_epoch_seconds
from gatekeeper.replay.traces.session_replayer import EXTERNAL_VALUE_ERRORS
from gatekeeper.session import Outcome, Session
from gatekeeper.state.inputs import parse_goal
from gatekeeper.state.payloads import Json


def replay_scenario(document: Document, settings: Settings) -> Iterator[Entry]:
    """Validate the scenario in `document`, execute it and yield its entries. Raise InputError if it is invalid."""
    scenario = document.validate_as(ScenarioFile)
    if not settings.expectations:
        steps = [step.model_copy(update={"expect": None}) if step.expect else step for step in scenario.steps]
        scenario = scenario.model_copy(update={"steps": steps})
    load = partial(_load_scenario_policy, document, scenario.functions, settings)
    policy = load(scenario.policy, ("policy",))
    policies_by_step = {
        index: load(step.policy, ("steps", index, "policy"))
        for index, step in enumerate(scenario.steps)
        if "policy" in step.kinds
    }
    clock = settings.create_clock(policy, scenario.now)
    context = {**scenario.context, **settings.context}
    with StepExecutor(policy, clock) as executor:
        try:
            scratch_session = executor.gate.session(context=context)
        except ValueError as error:
            raise InputError([document.create_diagnostic(("context",), str(error))]) from None
        if diagnostics := validate_scenario(document, scenario, executor, scratch_session, policies_by_step):
            raise InputError(diagnostics)
    with StepExecutor(policy, clock, coverage=settings.coverage) as executor:
        yield from _ScenarioRunner(document, scenario, executor, settings).run_steps(policies_by_step, settings.inspect)


def is_passing_scenario(text: str, policy: Policy) -> bool:
    """Return whether the scenario `text` is valid and meets its expectations under `policy`."""
    try:
        entries = replay_scenario(Document("the scenario", text), Settings.from_policy(policy))
        return not any(isinstance(entry, DiagnosticEntry) and entry.finding for entry in entries)
    except InputError:
        return False


def _load_scenario_policy(
    document: Document, functions: list[str], settings: Settings, name: str | None, yaml_path: YamlPath
) -> Policy:
    """Load `settings.policy` if it is set, or else the policy `name` relative to `document`."""
    if settings.policy:
        return settings.load_policy(settings.policy, functions)
    if name is None:
        raise InputError([document.create_diagnostic((), "'policy' is missing", "name one here, or with --policy")])
    try:
        file = name if name.startswith(shipped.PREFIX) else str(Path(document.file).parent / name)
        return settings.load_policy(file, functions)
    except InputError as error:
        diagnostics = (
            f if f.line else document.create_diagnostic(yaml_path, f"{f.file}: {f.message}") for f in error.faults
        )
        raise InputError(diagnostics) from None


class _ScenarioRunner:
    """Executes the steps of one validated scenario."""

    def __init__(self, document: Document, scenario: ScenarioFile, executor: StepExecutor, settings: Settings) -> None:
        self._document, self._scenario, self._settings = document, scenario, settings
        self._executor, self._gate, self._clock = executor, executor.gate, executor.clock
        self._session = self._open_session("scenario", scenario.context)
        # With --now, each step's `at` moves as far as the scenario's `now` has.
        self._clock_offset = self._clock.now - to_epoch_seconds(scenario.now, self._gate.policy) if scenario.now else 0
        self._run = RunId("scenario", document.file, 0)
        self._decisions: list[Decision] = []
        self._deferred_call_ids = {step.settle for step in scenario.steps if step.settle}
        self._step_path: YamlPath = ()
        self._inspector: SessionInspector | None = None

    def _open_session(self, name: str, context: Json) -> Session:
        """Return the session `name` with the scenario's goal, and `context` overridden by the settings."""
        return self._gate.session(name, context={**context, **self._settings.context}, goal=self._scenario.goal)

    def run_steps(self, policies_by_step: Mapping[int, Policy], inspect: bool) -> Iterator[Entry]:
        """Execute every step and yield its entries, switching policy at the indexes in `policies_by_step`."""
        self._inspector = SessionInspector(self._executor) if inspect else None
        yield RunStartEntry(self._run, self._scenario.name, self._scenario.about)
        if self._scenario.given:
            yield self._apply_given(self._scenario.given)
        for index, step in enumerate(self._scenario.steps):
            self._step_path = ("steps", index)
            if step.note:
                yield EventEntry(self._run, "note", step.note)
            self._gate.set_policy(policies_by_step.get(index, self._gate.policy))
            self._executor.set_external_values(step.outside)
            if step.at:
                self._clock.now = to_epoch_seconds(step.at, self._gate.policy) + self._clock_offset
            try:
                yield from self._run_step(step)
            except EXTERNAL_VALUE_ERRORS:
                if not step.outside:
                    raise
                raise self._create_external_value_error() from None
            except ValueError as error:
                raise InputError([self._document.create_diagnostic(self._step_path, str(error))]) from None

    def _create_external_value_error(self) -> InputError:
        """Return the error for a value of the wrong type under the current step's `outside`."""
        return InputError(
            [
                self._document.create_diagnostic(
                    (*self._step_path, "outside"), "a value here has the wrong type for its query"
                )
            ]
        )

    def _run_step(self, step: Step) -> Iterator[Entry]:
        """Execute `step` according to its kind, and yield its entries and failed expectations."""
        session, run = self._session, self._run
        match step.kinds:
            case ["user"]:
                session.user_said(step.user or "")
                yield EventEntry(run, "user", (step.user or "").strip())
            case ["assistant"]:
                session.add_assistant_message(step.assistant or "")
                yield EventEntry(run, "agent", (step.assistant or "").strip())
            case ["call"]:
                yield from self._run_call(step)
            case ["settle"]:
                yield from self._settle_call(step)
            case ["finish"]:
                decision = session.check_completion()
                yield results.create_completion_entry(run, decision.verdict, decision.rules)
                entry = results.create_decision_entry(run, 0, decision, self._clock.now)
                yield from self._check_expectations(step, expectations.get_actual_values(entry))
            case ["rank"]:
                candidates = [(call.tool, call.args) for call in step.rank] if step.rank else None
                ranking = results.create_ranking_entry(run, session.rank(candidates), session)
                best = None if ranking.best is None else ranking.ranked[ranking.best]
                yield ranking
                yield from self._check_expectations(
                    step, {**results.get_entry_fields(ranking), "best": best, "order": ranking.ranked}
                )
            case ["plan"]:
                plan = results.build_plan_fields(session.plan(step.plan))
                yield results.PlanEntry(run, plan)
                yield from self._check_expectations(step, plan)
            case ["approve" | "reject"]:
                yield self._resolve_approval(step, step.approve or step.reject or Answer())
            case ["advance"]:
                self._clock.now += step.advance or 0
                yield EventEntry(run, "clock", f"moves on by {results.format_duration(step.advance or 0)}")
            case ["charge"]:
                session.charge(**step.charge)
                yield results.create_charge_entry(run, step.charge)
            case ["given"]:
                yield self._apply_given(step.given or Given())
            case ["context"]:
                self._session = self._open_session(session.id, step.context)
                yield EventEntry(run, "note", "The context changes.")
            case ["session"]:
                self._session = self._open_session(step.session or "", session.context)
                yield EventEntry(run, "note", f"In session {step.session}:")
            case ["holds"] if self._settings.expectations:
                yield self._check_condition(step.holds or "")
            case ["policy"] if not self._settings.policy:
                yield EventEntry(run, "note", f"The policy changes to {step.policy}.")

    def _check_condition(self, source: str) -> Entry:
        """Evaluate `source` on the current state, and return a finding unless it is true."""
        condition, session = compile_condition(parse_goal(self._gate.policy, source)), self._session
        try:
            truth = session.inspect_state(lambda view: condition({}, view))
        except StepLimitError as error:
            raise ValueError(str(error)) from None
        if truth is True:
            return EventEntry(self._run, "note", f"Now this holds: {source}")
        return self._create_finding(
            ("holds",), f"expected {source} to hold, but it is {'unknown' if truth is not False else 'false'}"
        )

    def _apply_given(self, given: Given) -> EventEntry:
        """Write the facts and records of `given` to the session, and return the entry for it."""
        self._session.given(given.facts, given.records, shown=given.shown)
        return results.create_given_entry(self._run, given.facts, given.records)

    def _run_call(self, step: Step) -> Iterator[Entry]:
        """Decide the call in `step`, record its outcome if it runs, and yield its entries and failed expectations."""
        inspection = self._inspector.inspect_call(self._session, step.call, step.args) if self._inspector else None
        decision = self._executor.decide_call(
            self._session,
            step.call,
            step.args,
            step.id,
            runs_anyway=step.runs_anyway,
            is_lookup=step.look_up,
            mode=step.mode,
        )
        if decision.error and step.outside:
            raise self._create_external_value_error()
        result = results.create_decision_entry(self._run, len(self._decisions), decision, self._clock.now, inspection)
        results.add_dimensions(result, self._session)
        self._decisions.append(decision)
        if decision.call:
            has_no_outcome = step.model_fields_set.isdisjoint(("result", "error", "outcome"))
            if has_no_outcome and step.id in self._deferred_call_ids:
                result.outcome = "running"
            elif outcome := self._record_outcome(decision, step):
                result.outcome, result.cause = outcome
        yield result
        if inspection and decision.call and step.result is not None:
            yield results.ResultEntry(self._run, result.call, self._session.redact(step.call, step.result))
        yield from self._check_expectations(step, expectations.get_actual_values(result))

    def _record_outcome(self, decision: Decision, step: Step) -> Outcome | None:
        """Record the outcome in `step` for the started call `decision`, which may belong to an earlier session."""
        assert decision.call
        session = self._gate.session(decision.session)
        return self._executor.record_outcome(session, decision.call, step.outcome, step.result, step.error)

    def _settle_call(self, step: Step) -> Iterator[Entry]:
        """Record the outcome of the earlier call that `step.settle` names, and yield its entry or a finding."""
        decision = next((d for d in reversed(self._decisions) if d.call and d.call_id == step.settle), None)
        outcome = self._record_outcome(decision, step) if decision else None
        if decision is None or outcome is None:
            yield self._create_finding(
                (), f"the call '{step.settle}' is neither running nor lost, so it cannot be settled"
            )
        else:
            yield results.create_outcome_entry(self._run, f"{decision.tool} ({step.settle})", *outcome)
            yield from self._check_expectations(step, {"outcome": outcome.status})

    def _resolve_approval(self, step: Step, answer: Answer) -> Entry:
        """Approve or reject the call that `step` names, or else the last call that asked."""
        call_id = step.id or answer.id
        asks = [d for d in self._decisions if d.verdict == "ask" and call_id in (None, d.call_id)]
        if not asks:
            return self._create_finding((), f"no call has asked for approval, so there is none to {step.kinds[0]}")
        try:
            approval = self._executor.resolve_approval(
                asks[-1].approval_id, bool(step.approve), step.by or answer.by, answer.note, answer.roles
            )
            return results.convert_approval(self._run, approval)
        except ApprovalError as error:
            return self._create_finding((), str(error))

    def _check_expectations(self, step: Step, actual: Json) -> Iterator[DiagnosticEntry]:
        """Yield a finding for each key of `step.expect` that `actual` does not satisfy."""
        for key, text in expectations.find_failed_expectations(step.expect, actual) if step.expect else ():
            yield self._create_finding(("expect", key), text)

    def _create_finding(self, relative_path: YamlPath, text: str) -> DiagnosticEntry:
        """Return a failure entry with `text`, at the line of `relative_path` within the current step."""
        return DiagnosticEntry(
            self._run,
            self._document.create_diagnostic((*self._step_path, *relative_path), text).line,
            text,
            finding=True,
        )
