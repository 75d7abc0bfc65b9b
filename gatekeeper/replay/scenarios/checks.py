"""Find the errors in a scenario that schema validation does not detect, before any step runs."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from gatekeeper.errors import Diagnostic, InputError, suggest_name
from gatekeeper.policy.document import Document
from gatekeeper.policy.model import Policy, SourceLocation
from gatekeeper.replay.executor import StepExecutor
from gatekeeper.replay.scenarios.schema import COMMON_KEYS, EXPECT_KEYS, STEP_KEYS, Expect, Given, ScenarioFile, Step
from gatekeeper.session import Session
from gatekeeper.state.inputs import parse_goal

# The gate's own checks, which no policy lists.
_BUILTIN_RULE_PREFIX = "gate."


def validate_scenario(
    document: Document,
    scenario: ScenarioFile,
    executor: StepExecutor,
    scratch_session: Session,
    policies_by_step: Mapping[int, Policy],
) -> list[Diagnostic]:
    """Return a diagnostic for each invalid key, id, name or expression in `scenario`.

    `executor` and its `scratch_session` are modified. `policies_by_step` maps a step's index to its new policy.
    """
    root, call_ids = SourceLocation(document, ()), set[str]()
    diagnostics = list(_check_given(root / "given", scenario.given, scratch_session))
    diagnostics += _check_goal(root / "goal", scenario.goal, scratch_session)
    for index, step in enumerate(scenario.steps):
        location = root / "steps" / index
        executor.gate.set_policy(policies_by_step.get(index, scratch_session.policy))
        diagnostics += list(_check_step_keys(location, step)) or [
            *_check_outcome_keys(location, step),
            *_check_call_ids(location, step, call_ids),
            *_check_step_names(location, step, scratch_session),
        ]
        if step.kinds == ["plan"] and not (step.plan or scenario.goal):
            diagnostics.append(
                (location / "plan").create_diagnostic("there is no goal to plan for", "write one here, or under `goal`")
            )
    return diagnostics


def _check_step_keys(location: SourceLocation, step: Step) -> Iterator[Diagnostic]:
    """Report a `step` without exactly one kind, or with a key or expectation that its kind does not take."""
    keys = step.model_fields_set - COMMON_KEYS
    if len(step.kinds) != 1:
        if keys or not (step.note or step.at):
            yield location.create_diagnostic(
                f"a step has exactly one of: {', '.join(STEP_KEYS)}", "start each step with a dash"
            )
        return
    kind = step.kinds[0]
    for key in sorted(keys - {kind, *STEP_KEYS[kind]}):
        yield (location / key).create_diagnostic(f"'{key}' does not go with '{kind}'", on_key=True)
    if kind in ("user", "assistant", "settle", "session", "holds") and getattr(step, kind) is None:
        yield (location / kind).create_diagnostic(f"'{kind}' has no value", on_key=True)
    if step.expect and kind in EXPECT_KEYS:
        for key in sorted(step.expect.model_fields_set - set(EXPECT_KEYS[kind])):
            hint = f"expected one of: {', '.join(EXPECT_KEYS[kind])}"
            yield (location / "expect" / key).create_diagnostic(f"'{kind}' cannot expect '{key}'", hint, on_key=True)


def _check_outcome_keys(location: SourceLocation, step: Step) -> Iterator[Diagnostic]:
    """Report a `step` whose `result`, `error` and `outcome` contradict each other."""
    if step.result is not None and step.error is not None:
        yield (location / "error").create_diagnostic("give either `result` or `error`", on_key=True)
    elif step.result is not None and step.outcome not in (None, "succeeded"):
        yield (location / "result").create_diagnostic(
            f"a call whose outcome is {step.outcome} has no `result`", on_key=True
        )
    elif step.error is not None and step.outcome in ("succeeded", "running"):
        yield (location / "error").create_diagnostic(
            f"a call whose outcome is {step.outcome} has no `error`", on_key=True
        )


def _check_call_ids(location: SourceLocation, step: Step, call_ids: set[str]) -> Iterator[Diagnostic]:
    """Add the id that `step` defines to `call_ids`, and report a reference to an undefined id."""
    if step.call and step.id:
        call_ids.add(step.id)
    approval_response = step.approve or step.reject
    referenced_id = step.settle or step.id or (approval_response.id if approval_response else None)
    if referenced_id and referenced_id not in call_ids:
        yield (location / step.kinds[0]).create_diagnostic(
            f"no earlier call has the id '{referenced_id}'", suggest_name(referenced_id, call_ids)
        )


def _check_step_names(location: SourceLocation, step: Step, scratch_session: Session) -> Iterator[Diagnostic]:
    """Report the facts, records, meters, rules and tools in `step` that the policy does not define."""
    yield from _check_given(location / "given", step.given, scratch_session)
    yield from _check_goal(location / "plan", step.plan, scratch_session)
    yield from _check_goal(location / "holds", step.holds, scratch_session)
    meters = [limit.meter for limit in scratch_session.policy.limits.values() if limit.meter]
    for meter in step.charge:
        if meter not in meters:
            hint = suggest_name(meter, meters)
            yield (location / "charge" / meter).create_diagnostic(f"no limit has `meter: {meter}`", hint, on_key=True)
    if step.expect:
        yield from _check_expected_names(location / "expect", step.expect, scratch_session)


def _check_expected_names(location: SourceLocation, expect: Expect, scratch_session: Session) -> Iterator[Diagnostic]:
    """Report each rule, limit or tool in `expect` that the policy does not define."""
    policy = scratch_session.policy
    guard_names = [*policy.rules, *policy.limits, *(rule.name for rule in policy.completion.rules)]
    rules = [(location / "rules" / index, rule) for index, rule in enumerate(expect.rules)]
    for name_location, rule in [*rules, (location / "rule", expect.rule)]:
        if rule and rule not in guard_names and not rule.startswith(_BUILTIN_RULE_PREFIX):
            yield name_location.create_diagnostic(
                f"the policy has no rule or limit '{rule}'", suggest_name(rule, guard_names)
            )
    calls = [
        (location / key / index, call) for key in ("steps", "order") for index, call in enumerate(getattr(expect, key))
    ]
    for name_location, call in [*calls, (location / "best", expect.best)]:
        if call and call.tool not in policy.tools and policy.unlisted_tools == "deny":
            yield name_location.create_diagnostic(
                f"the policy has no tool '{call.tool}'", suggest_name(call.tool, policy.tools)
            )


def _check_goal(location: SourceLocation, goal: str | None, scratch_session: Session) -> Iterator[Diagnostic]:
    """Report the errors in the condition `goal`, if there is one."""
    if goal is not None:
        yield from _collect_errors(location, partial(parse_goal, scratch_session.policy, goal))


def _check_given(location: SourceLocation, given: Given | None, scratch_session: Session) -> Iterator[Diagnostic]:
    """Apply each fact and record of `given` to `scratch_session`, and report those that it rejects."""
    for index, fact in enumerate(given.facts if given else ()):
        yield from _collect_errors(location / "facts" / index, partial(scratch_session.given, [fact]))
    for record, value in given.records.items() if given else ():
        yield from _collect_errors(
            location / "records" / record, partial(scratch_session.given, records={record: value}), on_key=True
        )


def _collect_errors(
    location: SourceLocation, operation: Callable[[], object], *, on_key: bool = False
) -> Iterator[Diagnostic]:
    """Call `operation` and yield its input errors as diagnostics at `location`."""
    try:
        operation()
    except InputError as error:
        yield from (
            location.create_diagnostic(diagnostic.message, diagnostic.suggestion, on_key=on_key)
            for diagnostic in error.faults
        )
    except ValueError as error:
        yield location.create_diagnostic(str(error), on_key=on_key)
