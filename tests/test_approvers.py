import json
import os
import select
import subprocess
import sys
from contextlib import contextmanager

import pytest

from gatekeeper import Gate
from gatekeeper.approvers import format_approval, format_readably

pty = pytest.importorskip("pty")

AGENT = """
import sys, threading, gatekeeper
policy = "{tools: {pay: ''}, rules: {held: {tools: [pay], otherwise: ask}}}"
gate = gatekeeper.Gate.from_text(policy, approver=gatekeeper.ask_in_terminal)

@gate.tool
def pay(to, password): ...

def work(to):
    with gate.session():
        try:
            pay(to, "planted-9")
        except gatekeeper.Blocked:
            pass

threads = [threading.Thread(target=work, args=[to]) for to in sys.argv[1:]]
[thread.start() for thread in threads], [thread.join() for thread in threads]
print(*(f"{a.args['to']}:{a.status}" for a in gate.approvals(None)))
"""


@contextmanager
def start_agent(*payees, typed_ahead=b""):
    master_fd, slave_fd = pty.openpty()
    os.write(master_fd, typed_ahead)
    command = [sys.executable, "-c", AGENT, *payees]
    with subprocess.Popen(command, stdin=slave_fd, stderr=slave_fd, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield master_fd, process.stdout
        finally:
            process.kill()
            os.close(master_fd)
            os.close(slave_fd)


def answer_prompt(master_fd, keys):
    """Wait for the approval prompt, type `keys`, and return the output up to the prompt."""
    output = b""
    while not output.endswith(b"pending] "):
        assert select.select([master_fd], [], [], 60)[0], output
        output += os.read(master_fd, 4096)
    os.write(master_fd, keys)
    return output.decode()


def test_terminal_prompts_are_serialized_and_only_yes_approves():
    answers = {b"yes\n": "used", b"no\n": "rejected", b"\n": "pending", b"yeah\n": "pending", b"\x04": "pending"}
    expected = set()
    with start_agent(*"abcde") as (master_fd, output):
        for keys, status in answers.items():
            _, payee = answer_prompt(master_fd, keys).split('  to = "')
            expected.add(f"{payee[0]}:{status}")
        assert set(output.read().split()) == expected


def test_typed_ahead_input_is_ignored_and_reveal_shows_secrets():
    with start_agent("a", typed_ahead=b"yes\n") as (master_fd, output):
        assert "planted" not in answer_prompt(master_fd, b"reveal\n")
        assert 'password = "planted-9"' in answer_prompt(master_fd, b"\n")
        assert output.read() == "a:pending\n"


def test_approval_without_terminal_stays_pending():
    completed = subprocess.run(
        [sys.executable, "-c", AGENT, "a"], input="yes\n", capture_output=True, text=True, check=True
    )
    assert (completed.stdout, completed.stderr) == ("a:pending\n", "")


@pytest.mark.parametrize(
    "text",
    [
        "Jos\u00e9 N\u00fa\u00f1ez",
        "\u0417\u0430\u043a\u0430\u0437 A1",
        "\u8ba2\u5355A1\uff0c\u9000\u6b3e",
        "\u05e9\u05dc\u05d5\u05dd 5",
        "\u0928\u092e\u0938\u094d\u0924\u0947",
        "\u30b3\u30fc\u30d2\u30fc\u3092\u98f2\u3080",
        "line\n\u0442\u0435\u043a\u0441\u0442",
    ],
)
def test_readable_format_keeps_ordinary_text(text):
    assert format_readably(text) == json.dumps(text, ensure_ascii=False)


@pytest.mark.parametrize(
    "text",
    [
        *("p\u0430ypal", "\u0430\u0440\u0440\u04cf\u0435.com", "\u03bfk", "\uff41dmin", "\U0001d41a", "Jose\u0301"),
        *("a\u200bb", "a\u202eb", "a\u00a0b", "a\u3164b", "a\ufe0f", "\U000e0041", "\x9b2J", "\x7f", "a\u2028b"),
    ],
)
def test_readable_format_escapes_deceptive_characters(text):
    formatted = format_readably(text)
    assert formatted.isascii() and formatted.isprintable()
    assert json.loads(formatted) == text


def test_context_is_formatted_only_with_history():
    gate = Gate.from_text("unlisted_tools: ask")
    approval = gate.get_approval(gate.session(context={"team": "payments"}).check("pay").approval_id)
    assert "payments" not in format_approval(approval)
    assert "payments" in format_approval(approval, gate.get_approval_history(approval))
