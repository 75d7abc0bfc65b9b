"""`gatekeeper init --from-runs`, on the runs of a made-up lending library."""

import gzip
import json
import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest
import yaml

from gatekeeper import Gate
from tests.support.cli import run_cli

START = datetime(2027, 1, 2, tzinfo=UTC)


def build_call(tool, args, result="done", seconds=None):
    return tool, args, result, seconds


def build_run(user_message, *calls):
    messages = [{"role": "user", "content": user_message}]
    for index, (tool, args, result, seconds) in enumerate(calls):
        call_message = {"role": "assistant", "tool_calls": [{"id": f"c{index}", "name": tool, "arguments": args}]}
        result_message = {
            "role": "tool",
            "id": f"c{index}",
            "content": result if isinstance(result, str) else json.dumps(result),
        }
        if seconds is not None:
            call_message["timestamp"] = START.isoformat()
            result_message["timestamp"] = (START + timedelta(seconds=seconds)).isoformat()
        messages += [call_message, result_message]
    return {"task_id": "t", "messages": messages}


def build_visit(n):
    """Return the user message and the calls of valid run number `n`."""
    member, loan, book = f"mem_{n}77", f"LN{n}31", f"BK{n}59"
    find = (
        ("find_member_by_card", {"card": f"CARD{n}"}) if n % 3 else ("find_member_by_email", {"email": f"p{n}@x.org"})
    )
    renewal = {"loan_id": loan, "book_ids": [book], "days": 7 + n % 8, "reason": ("travel", "illness")[n % 2]}
    return (
        f"I am p{n}@x.org, card CARD{n}. Please renew {loan}.",
        build_call(*find, member),
        build_call("get_loan", {"loan_id": loan}, {"member_id": member, "books": [{"book_id": book}]}),
        build_call("renew_loan", renewal),
    )


def build_visit_runs(run_count=40):
    return [build_run(*build_visit(n)) for n in range(run_count)]


def write_runs(file, runs):
    file.write_text("".join(json.dumps(item) + "\n" for item in runs))
    return file


class MinedDraft:
    def __init__(self, directory, *arguments):
        self.file, self.scenario = directory / "policy.yaml", directory / "scenarios" / "first.yaml"
        result = run_cli("init", *arguments, "-o", self.file)
        assert result.status == 0, result.err
        self.text = self.file.read_text(encoding="utf-8")
        self.tools, self.rules = (yaml.safe_load(self.text).get(key, {}) for key in ("tools", "rules"))
        self.conditions = [rule["require"] for rule in self.rules.values()]
        # Whatever the runs, a draft is sound and passes its own scenario.
        assert "no findings" in (check_result := run_cli("check", self.file)).out + check_result.err, check_result.out
        assert run_cli("replay", self.scenario).status == 0

    def create_enforcing_session(self, user_message=None):
        session = Gate.from_text(self.text.replace("mode: shadow", "mode: enforce")).session()
        if user_message:
            session.user_said(user_message)
        return session


@pytest.fixture
def mine_runs(tmp_path):
    directory_numbers = count()

    def mine_draft(runs, *arguments):
        file = write_runs(tmp_path / "runs.jsonl", runs)
        return MinedDraft(tmp_path / f"draft {next(directory_numbers)}", *arguments, "--from-runs", file)

    return mine_draft


def run_calls(session, *calls):
    for tool, args, result, _ in calls:
        decision = session.check(tool, args)
        assert decision.allowed, decision.message
        session.record(decision, result)


def test_drafts_with_similar_tools_can_be_included_together(mine_runs, tmp_path):
    text = json.dumps(build_visit_runs())
    renamed = (
        text.replace("find_member", "search_member").replace("get_loan", "fetch_loan").replace("renew_", "extend_")
    )
    drafts = [mine_runs(json.loads(runs)) for runs in (text, renamed)]
    (tmp_path / "main.yaml").write_text(json.dumps({"include": [str(draft.file) for draft in drafts]}))
    assert len(Gate(tmp_path / "main.yaml").policy.rules) == 2 * len(drafts[0].rules) > 8


def test_remedy_for_early_write_follows_mined_order(mine_runs):
    user_message, find, read, renew = build_visit(100)
    session = mine_runs(build_visit_runs()).create_enforcing_session(user_message)
    decision = session.check(*renew[:2])
    assert {"find-member-by-card-first", "read-loan-first"} <= set(decision.rules)
    first, second = decision.remedy.steps
    assert first.tool.startswith("find_member_by_") and (second.tool, second.args) == read[:2]
    run_calls(session, find, read, renew)


@pytest.mark.parametrize("n", [99, 100])
def test_mined_rule_accepts_either_identification_tool(mine_runs, n):
    user_message, *calls = build_visit(n)
    session = mine_runs(build_visit_runs()).create_enforcing_session(user_message)
    assert session.check(*calls[1][:2]).rules == ["find-member-by-card-first"]
    run_calls(session, *calls)


@pytest.mark.parametrize(
    ("change", "rule", "verdict"),
    [
        ({"loan_id": "LN-other"}, "read-loan-first", "deny"),
        ({"book_ids": ["BK-invented"]}, "renew-loan-book-ids-listed", "deny"),
        ({"book_ids": []}, "renew-loan-book-ids-listed", "deny"),
        ({"days": 9000}, "renew-loan-usual-days", "ask"),
        ({"days": -1}, "renew-loan-usual-days", "ask"),
        ({"reason": "whim"}, "renew-loan-usual-reason", "ask"),
    ],
)
def test_mined_rules_block_atypical_write(mine_runs, change, rule, verdict):
    user_message, find, read, (tool, args, *_) = build_visit(100)
    session = mine_runs(build_visit_runs()).create_enforcing_session(user_message)
    run_calls(session, find, read)
    decision = session.check(tool, args | change)
    assert rule in decision.rules and decision.verdict == verdict


def test_mined_rule_blocks_other_members_record(mine_runs):
    user_message, find, _, _ = build_visit(100)
    _, _, read, renew = build_visit(101)
    session = mine_runs(build_visit_runs()).create_enforcing_session(f"{user_message} And {read[1]['loan_id']}.")
    run_calls(session, find, read)
    assert session.check(*renew[:2]).rules == ["own-loan"]


def test_public_lookup_needs_no_identification(mine_runs):
    browse = build_call("list_titles", {}, ["Emma"])
    draft = mine_runs(
        [build_run(user_message, find, browse, *rest) for user_message, find, *rest in map(build_visit, range(40))]
    )
    assert draft.rules["find-member-by-card-first"]["tools"] == ["get_loan", "renew_loan"]


def test_support_matches_replay_and_shadow_rules_allow(mine_runs, tmp_path):
    user_message, find, _, renew = build_visit(50)
    invalid_runs = [
        build_run(user_message, find, renew),
        build_run(user_message, find, build_call("get_loan", {"id": 5}, "Error: no such argument")),
    ]
    draft = mine_runs(
        [
            *build_visit_runs(),
            *invalid_runs,
            build_run(user_message, find, build_call("invented_tool", {}, "Error: no such tool")),
        ]
    )
    assert "# Support: held in 40 of 41 calls (97%).\n  read-loan-first:" in draft.text
    assert draft.text.count("# Support: ") == len(draft.rules) and "invented_tool" not in draft.text
    assert {rule["mode"] for rule in draft.rules.values()} == {"shadow"}
    rows = run_cli("replay", tmp_path / "runs.jsonl", "--policy", draft.file, "--format", "jsonl").rows
    assert {row["verdict"] for row in rows} == {"allow"}
    assert [row["run"] for row in rows if row["shadow"] and "read-loan-first" in row["shadow"]["rules"]] == [40]


def test_pattern_with_low_support_yields_no_rule(mine_runs):
    runs_without_lookup = [
        build_run(user_message, find, renew) for user_message, find, _, renew in map(build_visit, range(50, 60))
    ]
    assert "read-loan-first" not in mine_runs(build_visit_runs() + runs_without_lookup).rules
    assert list(mine_runs(build_visit_runs(2)).rules) == ["renew-loan-count"]


def test_failed_or_unrelated_lookup_is_not_support(mine_runs):
    def build_renewal_run(n, looked_up, result):
        return build_run(
            "Renew.", build_call("get_loan", {"loan_id": looked_up}, result), build_call("renew", {"loan_id": f"L{n}"})
        )

    assert "read-loan-first" in mine_runs([build_renewal_run(n, f"L{n}", "{}") for n in range(20)]).rules
    assert "read-loan-first" not in mine_runs([build_renewal_run(n, f"M{n}", "{}") for n in range(20)]).rules
    assert (
        "read-loan-first"
        not in mine_runs([build_renewal_run(n, f"L{n}", "Error: gone" if n else "{}") for n in range(20)]).rules
    )


def test_newly_created_resource_needs_no_lookup(mine_runs):
    def build_edit_run(n):
        first = build_call("Write" if n % 4 == 0 else "Read", {"file_path": f"/p/{n}.py"})
        return build_run("Fix it.", first, build_call("Edit", {"file_path": f"/p/{n}.py"}))

    session = mine_runs([build_edit_run(n) for n in range(40)]).create_enforcing_session()
    assert [step.tool for step in session.check("Edit", {"file_path": "/q"}).remedy.steps] == ["Read"]
    run_calls(session, build_call("Write", {"file_path": "/q"}), build_call("Edit", {"file_path": "/q"}))


def test_mined_remedy_suggests_login(mine_runs):
    runs = [
        build_run(f"I am u{n}x", build_call("login", {"user": f"u{n}x"}), build_call("post_note", {}))
        for n in range(20)
    ]
    remedy = mine_runs(runs).create_enforcing_session("I am u99x").check("post_note", {}).remedy
    assert [step.tool for step in remedy.steps] == ["login"]


def test_mined_rule_requires_lookup_of_each_list_item(mine_runs):
    def build_close_run(n):
        reads = (build_call("getTicket", {"ticketId": item}, {"open": True}) for item in (n + 100, n + 200))
        return build_run("Close them.", *reads, build_call("closeTickets", {"ticket-ids": [n + 100, n + 200]}))

    steps = (
        mine_runs([build_close_run(n) for n in range(20)])
        .create_enforcing_session()
        .check("closeTickets", {"ticket-ids": [7, 8]})
        .remedy.steps
    )
    assert [step.args for step in steps] == [{"ticketId": 7}, {"ticketId": 8}]


@pytest.mark.parametrize(
    ("language", "serialize"),
    [("json", json.dumps), ("python", repr), ("yaml", yaml.safe_dump), (None, lambda value: "It is open.")],
)
def test_mining_detects_result_format(mine_runs, language, serialize):
    runs = [build_run("Hi", build_call("get_loan", {}, serialize({"open": True, "n": n}))) for n in range(5)]
    assert mine_runs(runs).tools["get_loan"].get("parse") == language


@pytest.mark.parametrize(
    ("success", "failure"),
    [
        ({"n": 1}, "Error: no such loan"),
        ({"n": 1}, {"error": "no such loan"}),
        ({"error": ""}, {"error": "no such loan"}),
        ({"ok": True}, {"ok": False}),
        ({"status": "open"}, {"status": "error"}),
    ],
)
def test_mining_detects_failure_format(mine_runs, success, failure):
    draft = mine_runs([build_run("Hi", build_call("get_loan", {}, failure if n < 5 else success)) for n in range(10)])
    session = draft.create_enforcing_session()
    for result in (success, failure):
        session.record(session.check("get_loan", {}), result if isinstance(result, str) else json.dumps(result))
    assert [item.outcome for item in session.state.memory.calls] == ["succeeded", "failed"]
    assert draft.tools["get_loan"]["cost"] == 2 and "no such loan" not in draft.text


def test_mined_cost_follows_typical_duration(mine_runs):
    runs = [
        build_run("Hi", build_call("get_a", {}, seconds=0), build_call("get_b", {}, seconds=4 if n else 900))
        for n in range(9)
    ]
    tools = mine_runs(runs).tools
    assert "cost" not in tools["get_a"] and tools["get_b"]["cost"] == 5


def test_draft_omits_customer_values_repeated_in_every_run(mine_runs):
    def build_payment_run(n):
        payee, town = (("zelda", "ulm"), ("yorick", "graz"))[n % 2]
        args = {"payee": payee, "town": town, "password": "hunter", "pin": 4821, "amount": 7319, "account_id": "acct9f"}
        accounts = {"acct9f": {"account_id": "acct9f", "holder": payee}}
        reads = (
            build_call("list_accounts", {}, accounts),
            build_call("get_payee", {"name": payee}, f"Error for {payee}" if n < 3 else "ok"),
        )
        return build_run(
            f"Pay number {n} to {payee}, password hunter.", *reads, build_call("pay", args | {"split": {payee: 1}})
        )

    draft = mine_runs([build_payment_run(n) for n in range(80)])
    assert {"said(args.password) or seen(args.password)", "0 < args.amount <= 20000"} <= set(draft.conditions)
    output_text = draft.text + draft.scenario.read_text()
    assert [
        item for item in ("zelda", "yorick", "ulm", "graz", "hunter", "4821", "7319", "acct9f") if item in output_text
    ] == []


def test_draft_omits_data_used_as_result_key(mine_runs):
    def build_close_run(n):
        listing = build_call("list_accounts", {}, {"zelda": {"account_id": f"acct{n}"}})
        return build_run("Close mine.", listing, build_call("close_account", {"account_id": f"acct{n}"}))

    draft = mine_runs([build_close_run(n) for n in range(20)])
    assert "close-account-account-id-listed" in draft.rules and "zelda" not in draft.text + draft.scenario.read_text()


@pytest.mark.parametrize("name", ["now", "said", "class", "2fa", "données", "a.b: c"])
def test_reserved_or_non_ascii_name_yields_valid_draft(mine_runs, name):
    def build_usage_run(n):
        return build_run(
            "Hi",
            build_call(f"get_{name}", {"from": f"id{n}"}),
            build_call(f"set {name}", {"from": f"id{n}", "a'b\n": 1}),
        )

    decision = (
        mine_runs([build_usage_run(n) for n in range(20)])
        .create_enforcing_session()
        .check(f"set {name}", {"from": "x"})
    )
    assert [(step.tool, step.args) for step in decision.remedy.steps] == [(f"get_{name}", {"from": "x"})]


@pytest.mark.parametrize("name", ["send_\U0001f4e8", "send\x1b[2K", "cafe\u0301_order", "send*", "s" * 129])
def test_draft_counts_calls_skipped_for_unsafe_names(mine_runs, name):
    draft = mine_runs([*build_visit_runs(), build_run("Hello", build_call(name, {}), build_call(name, {}))])
    assert "Left out: 2 calls of tools whose names are not plain" in draft.text
    assert name not in draft.text


def test_mined_scenario_has_denied_then_allowed_write(mine_runs):
    first, *_, last = (
        step for step in yaml.safe_load(mine_runs(build_visit_runs()).scenario.read_text())["steps"] if "call" in step
    )
    assert first["call"] == last["call"] == "renew_loan"
    assert (
        first["expect"]["shadow"] == "deny" and "deny" not in str(last["expect"]) and "ask" not in str(last["expect"])
    )


def test_mining_preserves_schemas_and_adds_rules(mine_runs, tmp_path):
    def build_tool_schema(name, *required):
        properties = {item: {"type": "string", "minLength": 2} for item in required}
        return {"name": name, "inputSchema": {"type": "object", "properties": properties, "required": list(required)}}

    (schemas := tmp_path / "tools.json").write_text(
        json.dumps([build_tool_schema("get_loan", "loan_id"), build_tool_schema("waive", "fee_id")])
    )
    draft = mine_runs(build_visit_runs(), schemas)
    assert draft.tools["get_loan"]["params"]["loan_id"]["minLength"] == 2
    assert {"read-loan-first", "waive-count"} <= draft.rules.keys()


def test_trace_and_transcript_yield_same_rules(mine_runs, tmp_path):
    with Gate.from_text("unlisted_tools: allow", trace=tmp_path / "trace.jsonl") as gate:
        sessions = [(gate.session(f"s{n}"), build_visit(n)) for n in range(40)]
        for session, (user_message, *_) in sessions:
            session.user_said(user_message)
        for turn in (1, 2, 3):
            for session, calls in sessions:
                run_calls(session, calls[turn])
    assert (
        MinedDraft(tmp_path / "traced", "--from-runs", tmp_path / "trace.jsonl").rules
        == mine_runs(build_visit_runs()).rules
    )


def test_bom_crlf_and_gzip_yield_same_draft(mine_runs, tmp_path):
    (directory := tmp_path / "my runs é").mkdir()
    (directory / "a.jsonl").write_bytes(
        b"\xef\xbb\xbf" + "\r\n".join(map(json.dumps, build_visit_runs()[:20])).encode()
    )
    (directory / "b.json.gz").write_bytes(gzip.compress(json.dumps(build_visit_runs()[20:]).encode()))
    (directory / "notes.yaml").write_text("not: runs")
    assert MinedDraft(tmp_path / "other", "--from-runs", directory).text == mine_runs(build_visit_runs()).text


def test_piped_input_yields_same_draft_under_other_hash_seed(mine_runs, tmp_path):
    expected = mine_runs(build_visit_runs()).text
    command = [sys.executable, "-m", "gatekeeper", "init", "--from-runs", "/dev/stdin", "-o", tmp_path / "piped"]
    runs, environment = (tmp_path / "runs.jsonl").read_bytes(), os.environ | {"PYTHONHASHSEED": "7"}
    subprocess.run(command, input=runs, env=environment, capture_output=True, check=True)
    assert (tmp_path / "piped" / "policy.yaml").read_text() == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "cannot be read"),
        ("", "the file is empty"),
        (json.dumps(build_run(*build_visit(1))) + "\n{torn\n", "runs.jsonl:2"),
        (json.dumps(build_run("Hello")), "no run holds a tool call"),
        (json.dumps(build_run("Hello", build_call("get", {}, "Error: down"))), "every recorded call failed"),
        (json.dumps(build_run("Hello", build_call("get_\U0001f4e8", {}))), "whose name is not plain"),
    ],
)
def test_invalid_runs_are_reported_and_nothing_is_written(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "runs.jsonl").write_text(content)
    result = run_cli("init", "--from-runs", tmp_path / "runs.jsonl", "-o", tmp_path / "policy.yaml")
    assert result.status == 2 and cause in result.err and not (tmp_path / "policy.yaml").exists()
