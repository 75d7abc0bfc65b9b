"""Remedies and rankings for records whose value may have changed."""

import pytest

from gatekeeper import Gate

POLICY = """
facts:
  deployed(sha): the commit is live
records:
  ci[sha]: {about: the CI run, volatile: VOLATILE}
  account: the account
tools:
  get_ci: {params: {sha: string}, read_only: true, effects: [{learn: "ci[args.sha]"}]}
  log_in: {params: {name: string}, read_only: true, effects: [{learn: account}]}
  get_time: {params: , read_only: true}
  deploy: {params: {sha: string}, effects: [{set: deployed(args.sha)}]}
  release: {params: {sha: string}}
  tag: {params: {sha: string}}
  administer:
rules:
  green: {tools: deploy, require: "ci[args.sha].status == 'passed'"}
  live: {tools: release, require: deployed(args.sha)}
  jobs: {tools: tag, require: "all(job.ok for job in ci[args.sha].jobs)"}
  admin: {tools: administer, require: account.is_admin}
"""
SHA = {"sha": "abc"}


class Pipeline:
    def __init__(self, volatile, policy=POLICY):
        self.now = 1000.0
        self.gate = Gate.from_text(policy.replace("VOLATILE", volatile), clock=lambda: self.now)
        self.session = self.gate.session(goal="deployed('abc')")

    def read_status(self, status):
        self.session.record(self.session.check("get_ci", SHA), {"status": status, "jobs": [{"ok": status == "passed"}]})

    def get_remedy(self, tool="deploy"):
        remedy = self.session.check(tool, SHA).remedy
        return remedy.kind, [step.tool for step in remedy.steps], remedy.retry_after


@pytest.mark.parametrize("tool", ["deploy", "tag"])
def test_volatile_record_alternates_wait_and_read_until_it_passes(tool):
    pipeline = Pipeline("30s")
    for _ in range(5):
        pipeline.read_status("pending")
        assert pipeline.get_remedy(tool) == ("wait", ["get_ci"], 30)
        assert pipeline.session.preview(tool, SHA).message.endswith('Wait 30 seconds, then call get_ci with sha "abc".')
        pipeline.now += 30
        assert pipeline.get_remedy(tool) == ("steps", ["get_ci"], None)
        assert "Stop" not in pipeline.session.check(tool, SHA).message
    pipeline.read_status("passed")
    pipeline.now += 3600
    assert pipeline.session.check(tool, SHA).allowed


def test_volatile_record_in_rule_of_step_is_read_again():
    pipeline = Pipeline("true", POLICY.replace("effects: [{set", "suggest: true, effects: [{set"))
    pipeline.read_status("pending")
    pipeline.now += 5
    assert pipeline.get_remedy("release") == ("steps", ["get_ci", "deploy"], None)


def test_volatile_record_without_reader_gives_wait():
    pipeline = Pipeline("true", POLICY.replace('effects: [{learn: "ci[args.sha]"}]', "cost: 1"))
    pipeline.session.given(records={"ci['abc']": {"status": "pending"}})
    assert pipeline.get_remedy() == ("wait", [], 5)


def test_user_message_gives_exactly_one_fresh_read():
    pipeline = Pipeline("false")
    pipeline.session.user_said("Deploy it.")
    pipeline.read_status("pending")
    assert pipeline.get_remedy() == ("none", [], None)
    pipeline.session.user_said("It has passed now.")
    assert pipeline.get_remedy() == ("steps", ["get_ci"], None)
    assert [step.tool for step in pipeline.session.plan()] == ["get_ci", "deploy"]
    pipeline.read_status("pending")
    assert pipeline.get_remedy() == ("none", [], None)
    assert pipeline.session.rank().status == "stuck"


def test_fresh_read_is_not_proposed_if_model_would_choose_its_arguments():
    session = Pipeline("false").session
    session.record(session.check("log_in", {"name": "kim"}), {"is_admin": False})
    session.user_said("Try again.")
    assert session.check("administer", {}).remedy.kind == "none"


def test_best_is_none_between_polls_and_reaches_goal():
    pipeline, statuses, actions = Pipeline("30s"), ["pending", "pending", "passed"], []
    while (ranking := pipeline.session.rank()).status != "done" and len(actions) < 10:
        actions.append(ranking.best.tool if ranking.best else ranking.status)
        if ranking.best is None:
            assert pipeline.session.get_next_step() is None
            pipeline.now += ranking.retry_after
        elif ranking.best.tool == "get_ci":
            pipeline.read_status(statuses.pop(0))
        else:
            pipeline.session.record(pipeline.session.check(ranking.best.tool, ranking.best.args))
    assert actions == ["get_ci", "wait", "get_ci", "wait", "get_ci", "deploy"]


def test_ranking_without_goal_waits_between_polls():
    pipeline = Pipeline("10s")
    pipeline.session.goal = None
    candidates = [("get_ci", SHA), ("deploy", SHA)]
    pipeline.read_status("pending")
    ranking = pipeline.session.rank(candidates)
    assert (ranking.status, ranking.best, ranking.retry_after) == ("wait", None, 10)
    pipeline.now += 10
    assert pipeline.session.rank(candidates).best.tool == "get_ci"
