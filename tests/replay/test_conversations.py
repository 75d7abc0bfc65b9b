import json

import pytest

from tests.support.cli import SHOP, FakeTerminal, run_cli

ORDER = json.dumps({"id": "A1", "customer_id": "c7", "total": 900})
PREREQUISITE_CALLS = [
    ("find_customer", {"email": "kim@example.com"}, "c7"),
    ("get_order", {"order_id": "A1"}, ORDER),
    ("print_label", {"order_id": "A1"}, "ok"),
]


def build_refund_call(amount=40, result="ok"):
    return "refund", {"order_id": "A1", "amount": amount}, result


def build_chat_json(*calls, user_text="I am kim@example.com"):
    messages = [{"role": "user", "content": user_text}]
    for tool, args, result in calls:
        function = {"name": tool, "arguments": args if isinstance(args, str) else json.dumps(args)}
        messages.append({"role": "assistant", "tool_calls": [{"id": "same", "function": function}]})
        if result is not None:
            messages.append({"role": "tool", "tool_call_id": "same", "content": result})
    return json.dumps({"messages": messages})


@pytest.fixture
def replay(tmp_path):
    def replay(runs, *options, policy=SHOP, **more):
        file = tmp_path / "runs.jsonl"
        file.write_text("\n".join(runs) + "\n")
        context = ["--context", "role=agent", "--context", "agent_id=7"]
        return run_cli("replay", file, "--policy", policy, *context, *options, **more)

    return replay


def test_blocked_transcript_call_is_applied_and_is_not_finding(replay):
    completed = replay(
        [build_chat_json(build_refund_call(), *PREREQUISITE_CALLS, build_refund_call())], "--format", "jsonl"
    )
    first, *_, last = completed.rows
    assert completed.status == 0
    assert [step["tool"] for step in first["remedy"]["steps"]] == [call[0] for call in PREREQUISITE_CALLS]
    assert (last["run"], last["call"], last["rules"]) == (0, 4, ["refund-once"])


def test_each_run_starts_on_an_empty_store(replay):
    rows = replay([build_chat_json(*PREREQUISITE_CALLS, build_refund_call())] * 2, "--format", "jsonl").rows
    assert [(row["run"], row["verdict"], row["remedy"]) for row in rows[3::4]] == [(n, "allow", None) for n in (0, 1)]


def test_call_without_result_is_lost(replay):
    assert (
        replay([build_chat_json(*PREREQUISITE_CALLS, build_refund_call(result=None))], "--format", "jsonl").rows[-1][
            "outcome"
        ]
        == "lost"
    )


@pytest.mark.parametrize(
    ("amount", "level", "status"), [(40, "ask", 0), (300, "ask", 1), (300, "deny", 0), (0, "ask", 1)]
)
def test_fail_on_option_sets_exit_status(replay, amount, level, status):
    assert (
        replay([build_chat_json(*PREREQUISITE_CALLS, build_refund_call(amount))], "--fail-on", level).status == status
    )


def test_replay_continues_after_invalid_lines_and_arguments(replay):
    completed = replay(
        [
            build_chat_json(("get_order", '{"order_id":', "Error"), *PREREQUISITE_CALLS),
            build_chat_json()[:30],
            build_chat_json(*PREREQUISITE_CALLS),
        ],
        "--format",
        "jsonl",
    )
    assert completed.status == 2
    assert "runs.jsonl:2:" in completed.err
    assert [row["verdict"] for row in completed.rows] == ["deny", *["allow"] * 6]
    assert completed.rows[-1]["run"] == 2


def test_shadow_rule_is_reported_separately_from_verdict(replay, tmp_path):
    policy = tmp_path / "trial.yaml"
    policy.write_text("tools: {send: {}}\nrules: {trial: {tools: send, require: args.n < 5, mode: shadow}}")
    runs = [build_chat_json(("send", {"n": 9}, "ok"))]
    [row] = replay(runs, "--format", "jsonl", policy=policy).rows
    assert (row["verdict"], row["rules"], row["shadow"]["rules"]) == ("allow", [], ["trial"])
    assert "it would be deny" in replay(runs, policy=policy).out


def test_text_output_includes_values_remedy_and_summary(replay):
    out = replay([build_chat_json(*PREREQUISITE_CALLS, build_refund_call(950))]).out
    assert "this_order.total = 900" in out
    assert "remedy: change the arguments" in out
    assert "4 calls in 1 run: 3 allow, 0 ask, 1 deny" in out
    assert (
        "get_order"
        not in replay([build_chat_json(*PREREQUISITE_CALLS, build_refund_call(950))], "--show", "blocked").out
    )


@pytest.mark.parametrize("form", ["text", "jsonl"])
def test_control_characters_are_escaped_and_secrets_masked(replay, form):
    call = ("log\x1b[2Jin", {"password": "hunter22", "note": "hunter22\n\u202e\x9b"}, "ok")
    out = replay([build_chat_json(call, user_text="\x1b[31m my password is swordfish")], "--format", form).out
    assert "***" in out
    assert not any(part in out for part in ("hunter22", "swordfish", "\x1b", "\u202e", "\x9b"))


def test_color_requires_terminal_and_respects_no_color(replay, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert "\x1b[" in replay([build_chat_json(*PREREQUISITE_CALLS)], stream=FakeTerminal).out
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b[" not in replay([build_chat_json(*PREREQUISITE_CALLS)], stream=FakeTerminal).out


def test_progress_is_shown_only_on_terminal(replay, monkeypatch):
    monkeypatch.setattr("gatekeeper.cli.output.progress._INITIAL_DELAY_SECONDS", 0)
    assert "replaying:" in replay([build_chat_json(*PREREQUISITE_CALLS)], stream=FakeTerminal).err
    assert replay([build_chat_json(*PREREQUISITE_CALLS)]).err == ""


def test_file_system_cache_is_reset_between_replays(replay, tmp_path):
    policy, work = tmp_path / "paths.yaml", tmp_path / "work"
    policy.write_text(
        f"tools: {{read: {{}}}}\nrules: {{inside: {{tools: read, require: path(args.f).under('{work}')}}}}"
    )
    work.mkdir()
    runs = [build_chat_json(*[("read", {"f": f"{work}/{name}/x"}, "ok") for name in ("link", "plain")])] * 2

    def verdicts():
        return [row["verdict"] for row in replay(runs, "--format", "jsonl", policy=policy).rows]

    assert verdicts() == ["allow"] * 4
    (work / "link").symlink_to(tmp_path)
    assert verdicts() == ["deny", "allow"] * 2


@pytest.mark.parametrize("form", ["text", "jsonl"])
def test_redacted_values_are_omitted_from_output(replay, tmp_path, form):
    policy = tmp_path / "policy.yaml"
    policy.write_text("""
records: {user: }
tools: {get_user: {parse: json, effects: [learn: user]}, verify: }
rules: {born: {tools: verify, require: args.date == user.born}}
redact: {kinds: email, fields: born}
""")
    calls = ("get_user", {"email": "kim@example.com"}, '{"born": "1990-04-01"}'), ("verify", {"date": "2000"}, "ok")
    completed = replay([build_chat_json(*calls)], "--format", form, policy=policy)
    assert (completed.status, "born" in completed.out) == (0, True)
    assert "kim@" not in completed.out
    assert "1990" not in completed.out


def test_repeated_runs_each_apply_their_own_effects_and_shared_limit(replay, tmp_path):
    (tmp_path / "policy.yaml").write_text("""
facts: {opened(id): , listed(id): }
tools:
  open: {effects: [set: opened(args.id)]}
  list: {parse: yaml, effects: [{set: listed(id), for: id in result}]}
  use:
rules:
  is-open: {tools: use, require: opened(args.id)}
  is-listed: {tools: use, require: listed(args.id)}
limits: {once: {tools: use, max: 1, shared: true}}
""")
    runs = [
        build_chat_json(("open", {"id": opened}, "ok"), ("list", {}, f"- {listed}"), ("use", {"id": "a"}, "ok"))
        for opened, listed in ("aa", "ba", "ab", "aa")
    ]
    rows = replay(runs, "--format", "jsonl", policy=tmp_path / "policy.yaml").rows
    assert [row["rules"] for row in rows[2::3]] == [[], ["is-open"], ["is-listed"], []]
