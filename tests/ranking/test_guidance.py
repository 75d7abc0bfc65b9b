"""The pending call, the next step toward it or the goal, and completion rules."""

import pytest

from gatekeeper import Gate, PolicyError, Supply

POLICY = """
facts: {tested(branch): , scanned(branch): , deployed(branch): , edited: , reported: }
records: {"branch[name]": the branch}
tools:
  get_branch: {params: {name: string}, read_only: true, effects: [{learn: "branch[args.name]"}]}
  test: {params: {branch: string}, suggest: true, effects: [set: tested(args.branch)]}
  scan: {params: {branch: string}, suggest: true, effects: [set: scanned(args.branch)]}
  deploy: {params: {branch: string, note: string}, optional: note, effects: [set: deployed(args.branch)]}
  publish: {params: {branch: string}}
  edit: {effects: [set: edited, clear: tested(_)]}
  search: {read_only: true}
rules:
  open: {tools: [test, scan], require: "branch[args.branch].open", message: The branch must be open.}
  checked: {tools: deploy, require: tested(args.branch) and scanned(args.branch), message: Test and scan first.}
  released: {tools: publish, require: scanned(args.branch)}
completion:
  tests-pass: {when: edited, require: tested('main'), message: The tests must pass after an edit.}
"""
MAIN = {"branch": "main"}


@pytest.fixture
def session(open_gate):
    return open_gate(POLICY).session("s")


def follow_steps(session):
    """Take each next step until there is none, and return the tools that were called."""
    tools = []
    while step := session.get_next_step():
        session.record(session.check(step.tool, step.args), {"open": True})
        tools.append(step.tool)
    return tools


def test_next_steps_lead_to_pending_call_and_then_stop(session):
    assert session.get_next_step() is None
    decision = session.check("deploy", MAIN)
    assert decision.message.endswith('Test and scan first.\nNow call get_branch with name "main".')
    assert follow_steps(session) == ["get_branch", "test", "scan", "deploy"]


def test_guidance_after_step_names_one_action_and_offers_parallel_ones_on_request(session):
    session.check("deploy", MAIN)
    session.record(session.check("get_branch", {"name": "main"}), {"open": True})
    guidance = session.get_guidance("get_branch")
    assert guidance.format_text(parallel=False) == 'Now call test with branch "main".'
    note, action = guidance.format_text(parallel=True).splitlines()
    assert ('scan with branch "main"' in note, action) == (True, guidance.text)


def test_pending_call_is_visible_to_another_session_object(open_gate):
    gate = open_gate(POLICY)
    gate.session("s").check("deploy", MAIN)
    assert gate.session("s").get_guidance("search").steps[0].tool == "get_branch"


def test_user_message_clears_pending_call(session):
    session.check("deploy", MAIN)
    session.user_said("Never mind.")
    assert (session.get_next_step(), session.get_guidance("get_branch")) == (None, None)


def test_preview_sets_no_pending_call(session):
    session.preview("deploy", MAIN)
    assert session.get_next_step() is None


def test_other_blocked_call_replaces_pending_call_but_premature_step_does_not(session):
    session.check("deploy", MAIN)
    session.check("publish", MAIN)
    session.check("scan", MAIN)
    assert follow_steps(session) == ["get_branch", "scan", "publish"]


def test_allowed_call_with_changed_arguments_clears_pending_call(session):
    session.check("deploy", MAIN)
    session.given(["tested('main')", "scanned('main')"])
    session.record(session.check("deploy", {**MAIN, "note": "again"}), "ok")
    assert session.get_next_step() is None


def test_obstacle_revealed_by_step_is_reported_and_gives_no_next_step(session):
    session.check("deploy", MAIN)
    session.record(session.check("get_branch", {"name": "main"}), {"open": False})
    assert session.get_next_step() is None
    assert session.get_guidance("get_branch").text.endswith('"Sorry, I cannot do that", and give the reason.')
    assert session.get_guidance("search") is None


def test_goal_guides_only_after_relevant_tool(open_gate):
    session = open_gate(POLICY).session(goal="deployed('main')")
    assert session.get_guidance("search") is None
    assert session.get_guidance("get_branch").steps[0].tool == "get_branch"
    assert follow_steps(session) == ["get_branch", "test", "scan", "deploy"]


def test_next_step_has_lowest_f_when_risk_outweighs_cost():
    policy = """
    facts: {saved: }
    tools:
      overwrite: {suggest: true, cost: 1, risk: 5, effects: [set: saved]}
      copy: {suggest: true, cost: 2, effects: [set: saved]}
      reset:
    rules: {save-first: {tools: reset, require: saved}}
    """
    session = Gate.from_text(policy).session()
    assert session.check("reset").message.endswith("Now call copy.")
    assert session.get_next_step().tool == "copy"
    assert Gate.from_text(policy).session(goal="saved").get_next_step().tool == "copy"


def test_guidance_hides_context_values_and_secrets():
    policy = """
    facts: {unlocked(id): }
    tools:
      unlock: {params: {id: string}, suggest: true, effects: [set: unlocked(args.id)]}
      login: {params: {password: string}}
    rules: {unlocked: {tools: login, require: unlocked(context.account)}}
    """
    session = Gate.from_text(policy).session(context={"account": "acct-77"})
    guidance = session.check("login", {"password": "hunter2-hunter2"}).guidance
    assert "acct-77" not in guidance.text
    assert guidance.steps[0].args == {"id": Supply()}
    session.record(session.check("unlock", session.get_next_step().args), "ok")
    assert session.get_guidance("unlock").text == "Now call login again with the same arguments."


def test_completion_rule_blocks_stop_and_names_step(session):
    assert session.check_completion().allowed
    session.record(session.check("edit"), "ok")
    decision = session.check_completion()
    assert decision.rules == ["tests-pass"]
    assert [step.tool for step in decision.remedy.steps] == ["get_branch", "test"]
    assert decision.message.endswith('pass after an edit.\nNow call get_branch with name "main".')
    session.given(["tested('main')"])
    assert session.check_completion().allowed


def test_continuations_are_bounded_until_user_writes(session):
    session.record(session.check("edit"), "ok")
    assert [bool(session.request_continuation()) for _ in range(5)] == [True] * 3 + [False] * 2
    session.user_said("Go on.")
    assert session.request_continuation()


@pytest.mark.parametrize(("goal", "continues"), [("deployed('main')", True), ("reported", False)])
def test_unmet_goal_denies_completion_and_continues_only_if_reachable(goal, continues):
    session = Gate.from_text(POLICY).session(goal=goal)
    assert session.check_completion().rules == ["gate.goal"]
    assert bool(session.request_continuation()) is continues


def test_shadow_mode_gives_no_guidance_and_no_continuation():
    session = Gate.from_text(POLICY, mode="shadow").session(goal="deployed('main')")
    assert (session.get_guidance("get_branch"), session.request_continuation()) == (None, None)


def test_completion_rule_that_reads_arguments_is_load_error():
    with pytest.raises(PolicyError, match="unknown argument 'x'"):
        Gate.from_text("completion: {done: {require: args.x}}")


PHARMACY = """
facts: {checked(id): , counted(id): , dispensed(id): }
records: {"rx[id]": the prescription, "lab[id]": {about: the lab result, volatile: 1h}}
tools:
  get_lab: {params: {id: string}, read_only: true, effects: [{learn: "lab[args.id]"}]}
  check: {params: {id: string}, read_only: true, effects: [set: checked(args.id)]}
  count: {params: {id: string}, suggest: true, effects: [set: counted(args.id)]}
  dispense: {params: {id: string, dose: number}, effects: [set: dispensed(args.id)]}
rules:
  checked: {tools: dispense, require: checked(args.id)}
  high-dose: {tools: dispense, require: args.dose < 10, otherwise: ask}
  overdose: {tools: dispense, require: args.dose < 100}
"""
R1 = {"id": "R1"}


@pytest.mark.parametrize("dose", [20, 500])
def test_blocked_call_with_other_arguments_supersedes_pending_call(open_gate, dose):
    session = open_gate(PHARMACY).session("s")
    session.check("dispense", {**R1, "dose": 2})
    session.record(session.check("check", R1), "ok")
    assert not session.check("dispense", {**R1, "dose": dose}).allowed
    assert session.get_next_step() is None


def test_subagent_gets_no_guidance_toward_pending_call_of_parent(open_gate):
    session = open_gate(PHARMACY).session("s")
    session.check("dispense", {**R1, "dose": 2})
    subagent = session.create_subagent("researcher")
    subagent.record(subagent.check("check", R1), "ok")
    assert subagent.get_guidance("check") is None
    assert session.get_next_step().tool == "dispense"


@pytest.mark.parametrize(("dose", "is_rejected"), [(20, False), (20, True), (500, False)])
def test_goal_does_not_propose_refused_call_until_user_writes(open_gate, dose, is_rejected):
    gate = open_gate(PHARMACY)
    session = gate.session("s", goal="dispensed('R1')")
    session.user_said(f"Dispense {dose} of R1.")
    session.record(session.check("check", R1), "ok")
    decision = session.check("dispense", {**R1, "dose": dose})
    if is_rejected:
        gate.reject(decision.approval_id, by="pharmacist")
    assert (session.get_guidance("check"), session.request_continuation()) == (None, None)
    assert not session.check_completion().allowed
    session.user_said("Then dispense 5.")
    assert session.request_continuation().steps[0].tool == "dispense"


@pytest.mark.parametrize(
    ("section", "goal"),
    [
        ("", "checked(context.patient + '-1')"),
        ("completion: {c: {require: checked(context.patient + '-1')}}", None),
        ("  twin: {tools: count, require: \"checked(rx[args.id].patient + '-1')\"}", "counted('R1')"),
        ("  twin: {tools: count, require: checked(context.patient + '-1')}", "counted('R1')"),
    ],
)
def test_continuation_omits_value_derived_from_hidden_input(open_gate, section, goal):
    session = open_gate(PHARMACY + section).session("s", context={"patient": "P77"}, goal=goal)
    session.given(records={"rx['R1']": {"patient": "P77"}})
    assert session.request_continuation().text.endswith("Now call check with the right id.")


def test_continuation_waits_until_volatile_record_is_due(open_gate):
    session = open_gate(PHARMACY + "completion: {c: {require: \"lab['R1'].clear\"}}").session("s")
    session.record(session.check("get_lab", R1), {"clear": False})
    assert session.request_continuation().text.endswith('Wait 60 minutes, then call get_lab with id "R1".')


def test_refused_shell_command_does_not_disable_completion_rule(open_gate):
    session = open_gate("""
facts: {tested: }
tools:
  shell: {params: {command: string}, suggest: true, effects: [{set: tested, if: "contains(args.command, 'test')"}]}
rules: {no-root: {tools: shell, require: "not contains(args.command, 'sudo')", otherwise: ask}}
completion: {tests-pass: {require: tested}}
""").session("s")
    assert session.check("shell", {"command": "sudo ls"}).verdict == "ask"
    assert session.request_continuation().steps[0].tool == "shell"
