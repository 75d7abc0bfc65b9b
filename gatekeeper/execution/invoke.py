"""The invocation loop that every integration shares: look up, wait, ask, run and record.

It is a generator that does no I/O itself. A sync or an async driver performs its requests.
"""

import inspect
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple, TypeVar

from gatekeeper.decision.decision import Decision
from gatekeeper.errors import ApprovalError, GatekeeperError, ToolFailed
from gatekeeper.execution.drivers import IoGenerator, RunRequest, async_generators
from gatekeeper.execution.exception_redaction import redact_exception
from gatekeeper.execution.offloading import BlockingOperation, is_large, slow_operations
from gatekeeper.expr.inline_limit import try_inline
from gatekeeper.runtime import Runtime
from gatekeeper.session import Arguments, Session, get_current_session
from gatekeeper.state import approvals
from gatekeeper.state.approvals import Approval
from gatekeeper.state.outcomes import OutcomeReport
from gatekeeper.state.payloads import PayloadError, compute_fingerprint, read_arguments
from gatekeeper.state.quorum import Identity

MAX_WAIT_SECONDS = 60.0
MAX_LOOKUPS = 256
MAX_ROUNDS = 16
# Errors in recording an outcome. The tool has run, so the caller still gets its result; the write is retried.
_UNRECORDED_ERRORS = (GatekeeperError, LookupError)

T = TypeVar("T")
# True approves, False rejects, and None leaves the approval pending.
Approver = Callable[[Approval], bool | Awaitable[bool | None] | None]

# (session, decision, unredacted results) of the call that an adapter is running. A decorated tool pops and reuses it.
_AdapterCall = tuple[Session, Decision, list[Any]]
# The calls whose tools are running in this context, outermost first, and the innermost if an adapter runs it.
_running_calls: ContextVar[tuple[tuple[str | None, ...], list[_AdapterCall] | None]] = ContextVar(
    "gatekeeper calls", default=((), None)
)


class Blocked(GatekeeperError):
    """A gated call was not run. Its text is the message for the model."""

    def __init__(self, decision: Decision) -> None:
        self.args = (decision.message,)
        self.decision = decision

    def __reduce__(self) -> tuple[Any, ...]:
        return Blocked, (self.decision,)


def reject_direct_run(args: dict[str, Any]) -> None:
    """Raise NotImplementedError. This is the `run` of a call that the host executes itself."""
    raise NotImplementedError


class ToolCall(NamedTuple):
    """A call to run through the gate, with the function that executes it."""

    tool: str
    args: Arguments
    # Runs the tool, sync or async, given the arguments as they were checked.
    run: Callable[[dict[str, Any]], Any]
    is_async: bool = False
    call_id: str | None = None
    # The exceptions by which the host suspends a tool, to start it again later.
    suspend_errors: tuple[type[BaseException], ...] = ()
    # The caller keeps the tool's output and redacts that, so `invoke` returns None.
    keeps_output: bool = False
    # `run` is the body of a decorated function, so any gated function that it calls is another call.
    is_decorated: bool = False


# Converts a remedy's step into a call, or returns None if the host cannot run that tool.
LookupFactory = Callable[[str, dict[str, Any]], ToolCall | None]


def invoke_call(
    session: Session, call: ToolCall, lookups: LookupFactory | None, approver: Approver | None
) -> IoGenerator[Any]:
    """Run `call` through the gate and return its redacted result. Raise Blocked if it is not allowed."""
    # A stage that cannot suspend is called directly, since each nested generator costs as much as several rules.
    if not async_generators:
        decision = session.decide_call(call.tool, call.args, call.call_id)
    elif may_stall_loop(session, call.args):
        decision = yield from run_store_operation(session, session.decide_call, call.tool, call.args, call.call_id)
    else:
        check = partial(session.decide_call, call.tool, call.args, call.call_id)
        decision = result if (result := try_inline(check)) is not None else (yield _build_slow_check(session, check))
    if decision.violations and not (decision.template and decision.template.is_final):
        decision = yield from apply_remedies(session, call, decision, lookups, approver)
    if decision.repeated:
        # The host has reused a running call's id. This run is a second one, so it needs an allow of its own.
        decision = yield from resolve_decision(
            session, call._replace(args=decision.args, call_id=None), lookups, approver
        )
    if decision.verdict != "allow":
        raise Blocked(decision)
    result = yield from _run_and_record(session, call, decision)
    if call.keeps_output:
        return None
    return (yield from redact_value(session, call.tool, result)) if session.runtime.policy.redactions else result


def reuse_adapter_decision(runtime: Runtime, call: ToolCall) -> IoGenerator[Any] | None:
    """If an adapter has already admitted exactly this `call`, return a loop that runs it without a second check.

    The adapter's decision can be reused only once.
    """
    _, pending = _running_calls.get()
    if not pending:
        return None
    with suppress(PayloadError, IndexError):  # another thread may claim it meanwhile
        session, allowed, unredacted = pending[0]
        if session.runtime is not runtime or allowed.tool != call.tool:
            return None
        current_session = get_current_session(runtime) or session
        if current_session is not session and (current_session.id, current_session.context) != (
            session.id,
            session.context,
        ):
            return None
        if compute_fingerprint(call.tool, read_arguments(call.args)[0]) == compute_fingerprint(call.tool, allowed.args):
            pending.pop()
            return _run_preadmitted(session, call, unredacted)
    return None


def _run_preadmitted(session: Session, call: ToolCall, unredacted: list[Any]) -> IoGenerator[Any]:
    """Run a call that an adapter has admitted, and return its redacted result.

    It redacts here because the adapter may receive the result as prose, in which no field can be found.
    """
    result = yield RunRequest(partial(call.run, {}), call.is_async)
    if (redacted := (yield from redact_value(session, call.tool, result))) is not result:
        unredacted.append(result)
    return redacted


def resolve_decision(
    session: Session,
    call: ToolCall,
    lookups: LookupFactory | None,
    approver: Approver | None,
    max_wait: float = float("inf"),
) -> IoGenerator[Decision]:
    """Check `call`, apply automatic look-ups, waiting and the approver, and return the final decision."""
    decision = yield from run_store_operation(session, session.decide_call, call.tool, call.args, call.call_id)
    if not decision.violations:
        return decision
    return (yield from apply_remedies(session, call, decision, lookups, approver, max_wait))


def apply_remedies(
    session: Session,
    call: ToolCall,
    decision: Decision,
    lookups: LookupFactory | None,
    approver: Approver | None,
    max_wait: float = float("inf"),
) -> IoGenerator[Decision]:
    """Run look-ups, wait or ask `approver` for the blocked `decision` on `call`, and return the final decision."""
    tried_fingerprints: set[str] = set()
    # A host that allows less time has spent the difference.
    waited_seconds = MAX_WAIT_SECONDS - max_wait if max_wait < MAX_WAIT_SECONDS else 0.0
    rounds = 0
    while (remedy := decision.remedy) and rounds < MAX_ROUNDS:
        if remedy.kind == "steps" and lookups:
            rounds += 1
            if not (yield from _run_lookups(session, decision, lookups, tried_fingerprints)):
                break
        elif remedy.kind == "wait" and _should_wait(decision, waited_seconds):
            waited_seconds = yield from _wait_for_remedy(session, decision, waited_seconds)
        elif decision.verdict == "ask" and approver:
            rounds += 1
            if not (yield from _ask_approver(session, decision, approver)):
                break
        else:
            break
        decision = yield from run_store_operation(
            session, session.decide_call, call.tool, decision.args, call.call_id, retry=True
        )
    return decision


def preview_after_lookups(session: Session, call: ToolCall, lookups: LookupFactory) -> IoGenerator[Decision]:
    """Preview `call` after its automatic look-ups, for a host that asks a person before it starts the call."""
    tried_fingerprints: set[str] = set()
    for _ in range(MAX_ROUNDS):
        decision = yield from run_store_operation(session, session.preview, call.tool, call.args)
        if not (decision.remedy and (yield from _run_lookups(session, decision, lookups, tried_fingerprints))):
            break
    return decision


def _run_and_record(session: Session, call: ToolCall, decision: Decision) -> IoGenerator[Any]:
    """Run the allowed `call`, record its outcome, and return its unredacted result."""
    runtime, outer_entry = session.runtime, _running_calls.get()
    outer_calls = outer_entry[0]
    unredacted: list[Any] = []
    pending = None if call.is_decorated else [(session, decision, unredacted)]
    _running_calls.set(((*outer_calls, decision.call), pending))
    try:
        if runtime.tracer.emits_spans and (
            span := runtime.tracer.create_tool_span(decision, runtime.policy, session.context, call.suspend_errors)
        ):
            with span:
                result = yield RunRequest(partial(call.run, decision.args), call.is_async)
        elif async_generators or call.is_async:
            result = yield RunRequest(partial(call.run, decision.args), call.is_async)
        else:
            result = call.run(decision.args)
    except GeneratorExit:
        raise
    except call.suspend_errors:
        yield from record_outcome(session, decision, outcome="not_run")
        raise
    except BaseException as error:
        try:
            masked = yield from _record_and_redact_error(session, decision, error, outer_calls)
        except BaseException as interruption:  # such as a cancellation, which would chain the unredacted `error`
            interruption.__context__ = None
            raise
        if masked is None:
            raise
        context = masked.__context__
        try:
            raise masked
        finally:
            masked.__context__ = context  # `raise` chains the unmasked `error` to a substitute
    finally:
        _running_calls.set(outer_entry)
        if pending:
            pending.clear()  # a task that the tool started may outlive it
    reported = unredacted[0] if unredacted else result
    if async_generators and may_stall_loop(session, reported):
        yield from record_outcome(session, decision, reported)
        return result
    try:  # noqa: SIM105 (`suppress` would add a tenth to the call)
        session.record(decision, reported)
    except _UNRECORDED_ERRORS:
        pass
    return result


def _record_and_redact_error(
    session: Session, decision: Decision, error: BaseException, outer_calls: tuple[str | None, ...]
) -> IoGenerator[BaseException | None]:
    """Record that the tool of `decision` raised `error`. Return `error` redacted, or None if no redaction applies."""
    if isinstance(error, ToolFailed) and decision.call not in error.enclosing_calls:
        error.enclosing_calls = outer_calls
        yield from record_outcome(session, decision, error=error)
    else:
        yield from record_outcome(session, decision, error=f"the tool raised {type(error).__name__}", outcome="lost")
    # Hosts show the model an error's text.
    if session.runtime.policy.get_tool(decision.tool).redactor is None:
        return None
    return (yield from redact_value(session, decision.tool, error, redact_exception))  # type: ignore[no-any-return]


def may_stall_loop(session: Session, payload: object) -> bool:
    """Return whether a store operation of `session` on `payload` could take too long for an event loop."""
    runtime = session.runtime
    return runtime.store.blocks or runtime.policy.has_slow_functions or bool(slow_operations) or is_large(payload)


def run_store_operation(session: Session, function: Callable[..., T], *args: Any, **options: Any) -> IoGenerator[T]:
    """Call `function` with `args` and `options`, through the driver if it could stall an event loop.

    If the caller is cancelled meanwhile, a call that `function` has reserved is released.
    """
    if not async_generators:
        return function(*args, **options)
    operation, is_check = partial(function, *args, **options), function in (session.decide_call, session.check)
    if may_stall_loop(session, (args, options)):
        undo = partial(release_call, session) if is_check else None
        is_slow = session.policy.has_slow_functions or is_large((args, options))
        return (yield BlockingOperation(operation, session, is_slow, undo))  # type: ignore[no-any-return]
    if not is_check:
        return operation()
    return (
        decision if (decision := try_inline(operation)) is not None else (yield _build_slow_check(session, operation))
    )


def _build_slow_check(session: Session, check: Callable[[], Any]) -> BlockingOperation:
    """Return the request to repeat `check` in a thread, after it has exceeded the limit for an event loop."""
    return BlockingOperation(check, session, is_slow=True, undo=partial(release_call, session))


def release_call(session: Session, decision: Decision) -> None:
    """Undo the reservation and the use of an approval by `decision`, unless a repeated check has allowed its call."""
    if decision.call and not decision.repeated:
        with suppress(GatekeeperError, LookupError):  # the outcome is queued for a retry, or the session has ended
            report = OutcomeReport("not_run", is_undo=True, approval_id=decision.approval_id)
            session.runtime.finish_call(session.id, decision.call, report)


def redact_value(
    session: Session, tool: str, value: Any, apply_redaction: Callable[[Any, Callable[[Any], Any]], Any] | None = None
) -> IoGenerator[Any]:
    """Return `value`, an output of `tool`, redacted. A large one is redacted through the driver.

    `apply_redaction` takes a `value` that is not plain data, and the function that redacts each of its parts.
    """
    has_redactor = session.runtime.policy.get_tool(tool).redactor is not None
    if not (has_redactor or apply_redaction):
        return value
    redact = partial(session.redact, tool)
    operation = partial(apply_redaction, value, redact) if apply_redaction else partial(redact, value)
    if has_redactor and async_generators and is_large(value):
        return (yield BlockingOperation(operation, is_slow=True))
    return operation()


def record_outcome(session: Session, decision: Decision | str, result: Any = None, **options: Any) -> IoGenerator[None]:
    """Record the outcome of `decision`, suppressing store and trace errors."""
    try:
        yield from run_store_operation(session, session.record, decision, result, **options)
    except _UNRECORDED_ERRORS:
        return


def _run_lookups(
    session: Session, blocked: Decision, lookups: LookupFactory, tried_fingerprints: set[str]
) -> IoGenerator[bool]:
    """Run the ready automatic steps in the remedy of `blocked`, and return whether any ran."""
    assert blocked.remedy
    any_ran = False
    for step in blocked.remedy.steps:
        if not (step.auto and step.ready) or len(tried_fingerprints) >= MAX_LOOKUPS:
            continue
        call_fingerprint = compute_fingerprint(step.tool, step.args)
        if call_fingerprint in tried_fingerprints or (call := lookups(step.tool, step.args)) is None:
            continue
        tried_fingerprints.add(call_fingerprint)
        decision = yield from run_store_operation(
            session, session.decide_call, call.tool, call.args, None, is_lookup=True
        )
        if decision.allowed:
            any_ran = True
            # Its failure is recorded, and leaves the step for the model to take and see for itself.
            with suppress(Exception):
                yield from _run_and_record(session, call, decision)
    return any_ran


def _should_wait(decision: Decision, waited_seconds: float) -> bool:
    """Return whether `decision` has a wait remedy that can end within the time limit, without deadlock."""
    remedy = decision.remedy
    if remedy is None or remedy.kind != "wait" or decision.error or waited_seconds >= MAX_WAIT_SECONDS:
        return False
    if remedy.waiting_on:
        return set(remedy.waiting_on).isdisjoint(_running_calls.get()[0])
    return waited_seconds + (remedy.retry_after or 0) <= MAX_WAIT_SECONDS


def _wait_for_remedy(session: Session, decision: Decision, waited_seconds: float) -> IoGenerator[float]:
    """Sleep until the wait remedy of `decision` ends, and return the total seconds waited.

    It polls, because the awaited call may be in another process.
    """
    start_time, poll_interval = time.monotonic() - waited_seconds, 0.001
    while decision.remedy and _should_wait(decision, waited_seconds):
        delay = poll_interval if decision.remedy.waiting_on else max(decision.remedy.retry_after or 0, poll_interval)
        yield delay
        waited_seconds, poll_interval = (
            max(time.monotonic() - start_time, waited_seconds + delay),
            min(poll_interval * 1.5, 0.1),
        )
        decision = yield from run_store_operation(session, session.preview, decision.tool, decision.args)
    return waited_seconds


def _ask_approver(session: Session, decision: Decision, approver: Approver) -> IoGenerator[bool]:
    """Pass the decision's approval to `approver`, and return whether the call is to be checked again."""
    assert decision.approval_id
    approval_id, runtime = decision.approval_id, session.runtime
    read_approval = partial(
        runtime.inspect_state, session.id, {}, lambda view: approvals.get_approval(view.shared, approval_id, view.now)
    )
    approval = yield from run_store_operation(session, read_approval)
    answer = yield RunRequest(partial(approver, approval), inspect.iscoroutinefunction(approver))
    if inspect.isawaitable(answer):
        answer = yield RunRequest(lambda: answer, True)
    if answer is not True and answer is not False:
        return False
    identity = Identity(getattr(approver, "__name__", type(approver).__name__), is_verified=False)
    with suppress(ApprovalError):
        with suppress(ApprovalError):  # somebody else answered first, or the rule needs an identified approver
            yield from run_store_operation(session, runtime.answer_approval, approval_id, answer, identity, None)
        return (yield from run_store_operation(session, read_approval)).status != "pending"
    return True  # another request has replaced the approval
