import json
import subprocess
import traceback
from urllib.error import HTTPError

import pydantic
import pytest

from gatekeeper import Gate
from gatekeeper.approvers import format_approval

SECRET = "Zq7Zq7x9"
TOKEN = "ghp_" + "Zq7" * 8
TEMPLATES = [
    "mysql -u root -p@",
    "sshpass -p @ ssh host",
    "docker login -u me -p '@'",
    "redis-cli -a @ ping",
    "ALTER ROLE app PASSWORD '@'",
    "create user app identified by '@'",
    "aws configure set aws_secret_access_key @",
    "AccountName=a;AccountKey=@",
    "https://example.test/a?sv=1&sig=@",
    "OPENAI_KEY=@ run",
    "SET PASSWORD FOR app = '@'",
    "CREATE LOGIN app WITH PASSWORD = N'@'",
    "smbclient //host/share -U app%@",
    "keytool -list -storepass @",
    "echo @ | docker login -u me --password-stdin",
    "printf '%s' '@' | gh auth login --with-token",
    "echo @ | sudo -S ls",
    "htpasswd -b users app @",
    "htpasswd -nbB app @",
    "vault login @",
]
ORDINARY_ARGUMENTS = [
    {"authorization": {"amount": 1250, "status": "approved"}},
    {"from_token": "USDC", "gpio_pin": 17, "not_secret": "*.txt"},
    {"command": "git switch sk-1234-fix-login; mysql -P3306 -p shop; docker run -p 80:80 app"},
    {"command": "SORT_KEY=created_at PRIMARY_KEY=order_id run; vault login -method=oidc; htpasswd -c users app"},
    {"command": "echo $TOKEN | docker login --password-stdin; git clone https://kim@example.test/a; echo hi | cat"},
]


def trace_call(args, redact="[]", session_id="a"):
    events = []
    Gate.from_text(f"tools: {{t: ''}}\nredact: {redact}", trace=events.append).session(session_id).check("t", args)
    return events[-1]


@pytest.mark.parametrize("template", TEMPLATES)
def test_trace_masks_secret_in_command(template):
    assert SECRET not in json.dumps(trace_call({"command": template.replace("@", SECRET)}))


def test_trace_masks_token_used_as_url_user_name():
    assert SECRET not in json.dumps(trace_call({"command": f"git clone https://{SECRET * 3}@example.test/a"}))


@pytest.mark.parametrize("args", ORDINARY_ARGUMENTS)
def test_trace_preserves_ordinary_values(args):
    assert trace_call(args)["args"] == args


def test_trace_masks_secret_once_under_redact():
    assert json.dumps(trace_call({"body": f"use {TOKEN}"}, "[secrets]")["args"]).count("[secret:") == 1


def test_trace_masks_personal_session_id():
    assert "kim@" not in json.dumps(trace_call({}, "[personal]", "kim@example.com"))


def test_masking_in_one_session_preserves_events_of_another():
    events = []
    gate = Gate.from_text("tools: {t: ''}", trace=events.append)
    gate.session("a").check("t", {"pin": "1000", "token": "USDC"})
    gate.session("b").check("t", {"amount": 1000, "currency": "USDC"})
    assert events[-1]["args"] == {"amount": 1000, "currency": "USDC"}


@pytest.mark.parametrize("is_wrapped", [False, True])
@pytest.mark.parametrize(
    "error_factory",
    [
        lambda: subprocess.CalledProcessError(1, ["login", TOKEN]),
        lambda: OSError(2, "missing", TOKEN),
        lambda: SyntaxError(f"invalid {TOKEN}", ("config.py", 1, 1, TOKEN)),
        lambda: HTTPError("http://example.test", 401, TOKEN, {}, None),
        lambda: pydantic.TypeAdapter(int).validate_python(TOKEN),
        lambda: ExceptionGroup("failures", [KeyError(TOKEN)]),
    ],
)
def test_redact_masks_secret_in_any_exception(error_factory, is_wrapped):
    gate = Gate.from_text("tools: {run_task: {}}\nredact: [secrets]")

    @gate.tool
    def run_task():
        try:
            raise error_factory()
        except Exception as error:
            if is_wrapped:
                raise RuntimeError(error) from error
            raise

    with gate.session(), pytest.raises(Exception, match=r"redacted|failures") as caught:
        run_task()
    assert TOKEN not in repr(caught.value) + "".join(traceback.format_exception(caught.value))


def test_approval_description_masks_card_number_unless_revealed():
    gate = Gate.from_text("tools: {t: ''}\nrules: {r: {tools: [t], otherwise: ask}}\nredact: [personal]")
    gate.session().check("t", {"number": "4111111111111111"})
    (approval,) = gate.approvals()
    assert "4111111111111111" not in format_approval(approval)
    assert "4111111111111111" in format_approval(approval, reveal=True)
